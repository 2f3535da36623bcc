import json

import numpy as np
import pyarrow.parquet
import pytest
from bags import JOINTS, START_NS, Message, write_mcap, write_ros1
from hypothesis import given, settings
from hypothesis import strategies as st
from motions import as_signal, csv_of, excitation, joint, random_joint, rough_joint
from support import ROOT, cli, cli_json, refusal

from truelag import Profile
from truelag.analysis.motion.response import fit_response

RUN = ROOT / "tests/formats/run-1"
PENDULUM = """
<mujoco><option timestep="0.0002" integrator="RK4"/>
  <worldbody><body><joint name="hip" axis="0 1 0" damping="0.1"/>
    <geom type="capsule" fromto="0 0 0 0 0 -0.3" size="0.03" mass="1"/></body></worldbody>
  <actuator><position joint="hip" kp="60" kv="1.5" delay="{}" nsample="200"/></actuator>
</mujoco>"""


@settings(max_examples=16)
@given(st.integers(0, 10**6))
@pytest.mark.slow
def test_dead_time_is_right_to_a_millisecond_and_inside_its_interval(seed):
    dead_s, lag_s, signals = random_joint(seed)
    result = fit_response(*signals).to_json()
    interval = result["intervals"]["dead_time_s"]
    assert result["reliable"]
    assert result["dead_time_s"] == pytest.approx(dead_s, abs=0.001)
    assert result["time_constant_s"] == pytest.approx(lag_s, abs=0.001)
    assert interval["low_s"] <= dead_s <= interval["high_s"]


@pytest.mark.parametrize(("damping", "order"), [(None, 1), (0.5, 2)])
def test_the_order_the_gain_and_the_offset_are_found(damping, order):
    result = fit_response(*joint(0.012, 0.03, damping)).to_json()
    assert (result["order"], result["damping"]) == (order, damping and pytest.approx(damping, rel=0.02))
    assert (result["gain"], result["offset"]) == pytest.approx((0.9, 0.3), abs=0.005)


@pytest.mark.parametrize("delay_s", [0.004, 0.0174])
def test_a_mujoco_actuator_under_gravity(extra, delay_s):
    mujoco = extra("mujoco")
    model = mujoco.MjModel.from_xml_string(PENDULUM.format(delay_s))
    data, (times_s, commands), angles = mujoco.MjData(model), excitation(), []
    for command in commands:
        data.ctrl[0] = 0.5 + command
        angles.append(round(data.qpos[0], 4))  # as an encoder would
        mujoco.mj_step(model, data, 25)
    result = fit_response(as_signal("command", times_s, 0.5 + commands), as_signal("hip", times_s, angles)).to_json()
    assert (result["reliable"], result["order"]) == (True, 2)
    assert result["dead_time_s"] == pytest.approx(delay_s, abs=0.001)


@pytest.mark.parametrize(
    ("signals", "why"),
    [
        (lambda: joint(0.02, 0.05, shape=lambda t: 0.1 * np.sin(2 * t)), "cannot tell dead time from lag"),
        (lambda: joint(0.02, 0.05, shape=lambda t: 0.01 * t), "cannot tell dead time from lag"),
        (lambda: joint(0.02, 0.05, shape=lambda t: 0 * t), "never changes"),
        (lambda: joint(0.02, 0.05, gain=0, noise=0), "never moves"),
        (lambda: joint(0.02, 0.05, gain=0), "explain only"),
        (lambda: joint(-0.02, 0.01), "moves before its command"),
        (lambda: joint(0.9, 0.01), ""),
    ],
)
@pytest.mark.slow
def test_a_motion_that_cannot_tell_says_why(signals, why):
    response = fit_response(*signals())
    assert not response.reliable
    assert why in response.findings[0].message


@pytest.mark.parametrize("fault", [{"friction": 0.3}, {"most_torque": 1.5}, {"most_speed": 0.8}, {"backlash": 0.003}])
def test_a_joint_that_is_not_linear_gets_an_interval_that_still_holds_the_truth(fault):
    interval = fit_response(*rough_joint(0.01, **fault)).to_json()["intervals"]["dead_time_s"]
    assert -0.01 < interval["low_s"] <= 0.01 <= interval["high_s"] < 0.03


@pytest.fixture(scope="module")
def two_joints():
    """On one grid of times, with dead times of 8 and 21 ms."""
    times_s, commands = excitation()
    signals = [as_signal(f"cmd_{name}", times_s, commands) for name in ("hip", "knee")]
    for name, dead_s in (("hip", 0.008), ("knee", 0.021)):
        steps = np.flatnonzero(np.diff(commands)) + 1
        since = np.maximum(times_s[:, None] - times_s[steps] - dead_s, 0)
        signals.append(as_signal(f"pos_{name}", times_s, -np.expm1(-since / 0.03) @ np.diff(commands)[steps - 1]))
    return signals


@pytest.mark.slow
def test_all_joints_of_a_table_with_a_plot_and_into_a_profile(two_joints, write, tmp_path):
    arguments = ("response", write(csv_of(two_joints)), "--command", "cmd_*", "--measured", "pos_*")
    result = cli_json(*arguments, "-o", tmp_path / "joints.png")
    dead_s = {name: one["dead_time_s"] for name, one in result["joints"].items()}
    assert dead_s == pytest.approx({"pos_hip": 0.008, "pos_knee": 0.021}, abs=2e-4)
    assert (result["joint"], result["reliable"]) == ("pos_hip", True)
    assert (tmp_path / "joints.png").read_bytes().startswith(b"\x89PNG")
    assert "21 ms" in cli(*arguments, "-o", tmp_path / "joints.png").stdout

    making = ("profile", RUN, "--channel", "action=forward", "-o", tmp_path / "lab.json")
    cli(*making)
    plain = Profile.load(tmp_path / "lab.json")["action"]
    cli(*making, "--add", f"action={write(json.dumps(result), 'hip.json')}", "--add", "action=1ms")
    longer = Profile.load(tmp_path / "lab.json")["action"]
    assert longer.delays_s - plain.delays_s == pytest.approx(result["dead_time_s"] + 0.001, abs=1e-6)
    assert "an actuator's dead time of" in longer.assumed
    weak = write(json.dumps(result | {"reliable": False}), "weak.json")
    assert "unreliable" in refusal(*making, "--add", f"action={weak}")
    assert "Did you mean 'action'" in refusal(*making, "--add", "acton=1ms")
    assert "response --json" in refusal(*making, "--add", f"action={RUN / 'run.json'}")


@pytest.mark.parametrize("writer", [write_mcap, write_ros1])
@pytest.mark.slow
def test_a_bag_s_joints_are_paired_by_name(two_joints, tmp_path, writer):
    messages = [
        Message(topic, JOINTS, {"header": {"stamp": at}, "name": names, "position": values}, at + late_ns)
        for time_ns, (hip, knee, *moved) in zip(two_joints[0].times_ns, zip(*(one.values for one in two_joints)))
        for at in [START_NS + int(time_ns)]
        for topic, names, values, late_ns in (
            ("/command", ["knee", "hip"], [knee, hip], 0),
            ("/joint_states", ["hip", "knee"], moved, 3_000_000),
        )
    ]
    arguments = ("response", writer(tmp_path / "walk", messages), "--command")
    joints = cli_json(*arguments, "/command.position", "--measured", "/joint_states.position")["joints"]
    assert joints["/joint_states.position[knee]"]["dead_time_s"] == pytest.approx(0.024, abs=2e-4)
    one = ("/command.position[hip]", "--measured", "/joint_states.position[0]")
    assert cli_json(*arguments, *one, "--time", "stamp")["dead_time_s"] == pytest.approx(0.008, abs=2e-4)
    assert "Did you mean 'position'" in refusal(*arguments, "/command.postion", "--measured", "/joint_states.position")
    assert "Did you mean '/command'" in refusal(*arguments, "/comand.position", "--measured", "/joint_states.position")


@pytest.mark.parametrize(
    ("title", "options", "said"),
    [
        ("time_ns", ("--measured", "pos_hop"), "Did you mean 'pos_hip'"),
        ("time_ns", ("--measured", "pos_*"), "Name as many of each"),
        ("clock", ("--measured", "pos_hip"), "--time"),
        ("time", ("--measured", "pos_hip"), "--unit"),
        ("time_ns", ("--measured", "pos_hip", "--time", "cmd_hip", "--unit", "ms"), "record for longer"),
    ],
)
def test_bad_input_gives_one_line(two_joints, write, title, options, said):
    assert said in refusal("response", write(csv_of(two_joints, title)), "--command", "cmd_hip", *options)


def test_the_excitation_stays_within_its_amplitude_and_ends_at_rest(tmp_path):
    arguments = ("excite", "-o", tmp_path / "steps.csv", "--amplitude", 0.08, "--rate", 50, "--duration", "10s")
    cli(*arguments)
    times_s, offsets = np.loadtxt(tmp_path / "steps.csv", delimiter=",", skiprows=1).T
    assert (len(times_s), offsets[:50].any(), offsets[-50:].any()) == (500, False, False)
    assert 0.04 < np.abs(np.diff(offsets)).max() <= 0.08
    assert "--force" in refusal(*arguments)
    assert "--amplitude must be" in refusal(*arguments, "--amplitude", "nan")


@pytest.mark.slow
def test_a_real_go2(corpus):
    arguments = ("--time", "t", "--command", "cmd_*", "--measured", "pos_*")
    joints = cli_json("response", corpus / "go2/go2_traj_0.csv", *arguments)["joints"].values()
    lags_ms = sorted(1000 * one["lag_s"] for one in joints)
    assert (len(lags_ms), lags_ms[0], lags_ms[-1]) == pytest.approx((12, 90, 119), abs=2.5)
    assert not any(one["reliable"] for one in joints)  # its commands are smooth ramps
    assert all(one["dead_time_s"] < one["lag_s"] / 2 for one in joints)


@pytest.mark.slow
@pytest.mark.parametrize("kind", [pyarrow.list_(pyarrow.float32()), pyarrow.list_(pyarrow.float32(), 2)], ids=str)
def test_lerobot_s_episodes_are_separate_motions(tmp_path, kind):
    random, times_s, dead_s = np.random.default_rng(0), np.arange(120) / 30, np.array([2 / 30, 0.1])
    actions, states = [], []
    for start in random.uniform(-9, 9, (5, 2)):  # each far from where the one before ended
        changes = random.normal(0, 0.1, (120, 2)) * (random.random((120, 2)) < 0.3)
        noise = random.normal(0, 2e-4, (120, 2))
        since = np.maximum(times_s[:, None, None] - times_s[:, None] - dead_s, 0)
        actions += (start + changes.cumsum(axis=0)).tolist()
        states += (start + (-np.expm1(-since / 0.06) * changes).sum(axis=1) + noise).tolist()
    columns = {
        "action": pyarrow.array(actions, kind),
        "observation.state": pyarrow.array(states, kind),
        "timestamp": np.tile(times_s, 5).astype(np.float32),
        "episode_index": np.repeat(np.arange(5), 120),
    }
    pyarrow.parquet.write_table(pyarrow.table(columns), path := tmp_path / "file-000.parquet", row_group_size=120)
    joints = cli_json("response", path, "--command", "action", "--measured", "observation.state")["joints"]
    assert list(joints) == ["observation.state[0]", "observation.state[1]"]
    assert [one["dead_time_s"] for one in joints.values()] == pytest.approx(dead_s.tolist(), abs=1e-3)
    for interval, truth_s in zip((one["intervals"]["dead_time_s"] for one in joints.values()), dead_s):
        assert interval["low_s"] <= truth_s <= interval["high_s"]
    assert all(one["reliable"] and one["explained_share"] > 0.9999 for one in joints.values())
    assert "action[1]" in refusal("response", path, "--command", "action[2]", "--measured", "observation.state")
    assert "Did you mean 'action'" in refusal("response", path, "--command", "acton", "--measured", "action")


@pytest.mark.slow
def test_the_lerobot_episode_that_was_refused(cases):
    path = cases / "tables/lerobot_episode.parquet"
    joints = cli_json("response", path, "--command", "action", "--measured", "observation.state")["joints"]
    assert [one["dead_time_s"] for one in joints.values()] == pytest.approx([0.0667, 0.1], abs=2e-4)
