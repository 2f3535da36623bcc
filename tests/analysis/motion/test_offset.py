import numpy as np
import pytest
from bags import START_NS, Message, write_mcap
from hypothesis import given, settings
from hypothesis import strategies as st
from motions import as_signal, body, csv_of
from support import ROOT, cli, cli_json, codes, refusal

from truelag import Profile
from truelag.analysis.motion.offset import offset_between
from truelag.readers.signals import read_signals


@settings(max_examples=10)
@given(st.floats(-0.3, 0.3), st.integers(0, 10**6), st.sampled_from([100, 120, 360]), st.sampled_from([200, 1000]))
@pytest.mark.slow
def test_the_offset_is_inside_its_interval(offset_s, seed, mocap_hz, gyro_hz):
    result = offset_between(*body(offset_s, seed, mocap_hz, gyro_hz))
    assert result["reliable"]
    assert offset_s - 0.001 < result["low_s"] <= offset_s <= result["high_s"] < offset_s + 0.001


def test_occlusions_and_swapped_markers_do_not_move_it():
    seen, felt = body(0.02)
    for at, one in enumerate(seen):
        one.values[500:620] = one.values[2000:2003] = 0
        one.values[1000::400] = at == 0
    result = offset_between(seen, felt)
    assert (result["offset_s"], result["reliable"]) == (pytest.approx(0.02, abs=3e-4), True)


def test_a_joint_s_angle_stands_in_for_a_gyro():
    times_s = np.arange(0, 20, 0.005)
    angle, late = (np.sin(3 * t) * np.sin(t**2 / 9) for t in (times_s, times_s - 0.011))
    seen = [as_signal("q", times_s, values) for values in (np.cos(late / 2), 0 * late, np.sin(late / 2), 0 * late)]
    assert offset_between(seen, [as_signal("hip", times_s, angle)])["offset_s"] == pytest.approx(0.011, abs=2e-4)


@pytest.mark.parametrize(
    ("signals", "why"),
    [
        (lambda: (body(0, seed=1)[0], body(0, seed=2)[1]), "agree poorly"),
        (lambda: body(1.7), "agree poorly"),
        (lambda: body(0.2, tones=1), "repeats itself"),
        (lambda: (body(0)[0], [one._replace(values=0 * one.values) for one in body(0)[1]]), "agree poorly"),
    ],
)
@pytest.mark.slow
def test_a_motion_that_cannot_tell_says_why(signals, why):
    result = offset_between(*signals())
    assert not result["reliable"]
    assert why in result["findings"][0]["message"]


def test_two_tables_and_into_a_profile(write, tmp_path):
    seen, felt = body(0.0123)
    arguments = ("offset", write(csv_of(seen), "vicon.csv"), write(csv_of(felt), "imu.csv"), "--robot", "gyro_*")
    assert "trails the robot by 12.3 ms" in cli(*arguments, "--mocap", "q?").stdout
    floor = write(cli(*arguments, "--mocap", "2,3,4,5", "--json").stdout, "floor.json")
    cli(
        "profile",
        ROOT / "tests/formats/run-1",
        "--channel",
        "pose=back",
        "--add",
        f"pose={floor}",
        "-o",
        tmp_path / "p",
    )
    assert "the offset of motion capture of 12.3 ms" in Profile.load(tmp_path / "p")["pose"].assumed
    assert "the 4 of a quaternion" in refusal(*arguments, "--mocap", "qx,qy")


@pytest.mark.slow
def test_two_topics_of_a_bag_by_their_stamps(tmp_path):
    def messages(topic, name, signals, fields, late_ns):
        for time_ns, *values in zip(START_NS + signals[0].times_ns, *(one.values for one in signals)):
            yield Message(
                topic, name, {"header": {"stamp": time_ns}, **fields(dict(zip("xyzw", values)))}, int(time_ns) + late_ns
            )

    seen, felt = body(0.009, gyro_hz=100)
    poses = messages("/vicon", "geometry_msgs/msg/PoseStamped", seen, lambda q: {"pose": {"orientation": q}}, 5_000_000)
    rates = messages("/imu", "sensor_msgs/msg/Imu", felt, lambda w: {"angular_velocity": w}, 1_000_000)
    bag = write_mcap(tmp_path / "turn.mcap", [*poses, *rates])
    arguments = ("offset", bag, "--mocap", "/vicon.pose.orientation", "--robot", "/imu.angular_velocity")
    assert cli_json(*arguments)["offset_s"] == pytest.approx(0.009, abs=3e-4)
    assert cli_json(*arguments, "--time", "receipt")["offset_s"] == pytest.approx(0.013, abs=3e-4)


@pytest.mark.parametrize("shift_ms", [0, 25])
def test_a_real_gyro_beside_real_motion_capture(corpus, shift_ms):
    path = corpus / "mocap/broad/trial07_gyro_mocap.csv"
    seen, felt = read_signals(str(path), ("q?", "gyr_*"), None, None, "stamp").groups
    result = offset_between([one._replace(times_ns=one.times_ns + shift_ms * 10**6) for one in seen], felt)
    assert (1000 * result["offset_s"], result["reliable"]) == (pytest.approx(shift_ms - 4.2, abs=0.15), True)
    assert result["correlation"] > 0.999


@pytest.mark.parametrize("names", [("primesense2_vicon", "primesense2_camera"), ("arm_kinematics", "arm_camera")])
@pytest.mark.slow
def test_a_real_camera_s_noisy_poses_are_flagged_as_weak(corpus, names):
    files = (corpus / f"mocap/handeye/{name}.csv" for name in names)
    result = cli_json("offset", *files, "--mocap", "5,6,7,8", "--robot", "5,6,7,8")
    assert (result["reliable"], "unreliable" in codes(result["findings"])) == (False, True)
    assert result["high_s"] - result["low_s"] > 0.01


@pytest.mark.parametrize("days", [12, 20.6])
def test_an_uptime_that_looks_like_a_date_takes_the_unit_that_is_given(write, days):
    seen, felt = ([one._replace(times_ns=one.times_ns + int(days * 864e11)) for one in side] for side in body(0.03))
    files = write(csv_of(seen, "t"), "mocap.csv"), write(csv_of(felt), "gyro.csv")
    result = cli_json("offset", *files, "--mocap", "q*", "--robot", "gyro_*", "--unit", "ns")
    assert result["offset_s"] == pytest.approx(0.03, abs=5e-4)


def test_the_uptimes_that_began_decades_apart(cases):
    files = cases / "tables/uptime_mocap.csv", cases / "tables/uptime_gyro.csv"
    result = cli_json("offset", *files, "--mocap", "2,3,4,5", "--robot", "g*", "--unit", "ns")
    assert result["offset_s"] == pytest.approx(0.03, abs=1e-4)
