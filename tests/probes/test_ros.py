"""Test against real rclpy and Fast DDS.

Starting the programs takes most of the time, so each test checks all that one graph can show. The longest come first.
"""

import functools
import json
import os
import subprocess

import numpy as np
import pytest
from labs import Clock, Wiring, lasting, probes, toml
from overlap import overlapped
from ros_hosts import Host, ros_host
from support import ROOT, codes, concurrently, refusal, wait_until

import truelag
from truelag.readers.bags.batch import Channel
from truelag.readers.bags.types import find_field_offsets

JAZZY = os.environ.get("TRUELAG_ROS_PYTHON") or str(ROOT / ".venv-ros/bin/python")
KILTED = os.environ.get("TRUELAG_KILTED_PYTHON") or str(ROOT / ".venv-ros-kilted/bin/python")
OVER_UDP = ("env", "FASTDDS_BUILTIN_TRANSPORTS=UDPv4")

# There is no wheel of Humble. Its rclpy says only this much about a message.
AS_ON_HUMBLE = """
from rclpy.impl.implementation_singleton import rclpy_implementation as native
take = native.Subscription.take_message
def take_message(*given):
    taken = take(*given)
    return taken and (taken[0], {key: taken[1][key] for key in ("source_timestamp", "received_timestamp")})
native.Subscription.take_message = take_message
"""
AS_ON_CYCLONE = """
import rclpy.utilities
rclpy.utilities.get_rmw_implementation_identifier = lambda: "rmw_cyclonedds_cpp"
"""
AS_ON_WINDOWS = """
import time, truelag.system.clocks
time.time_ns = lambda: truelag.system.clocks.wall_ns() // 15_625_000 * 15_625_000
"""
STRINGS_AS_TRANSFORMS = """
import truelag.wire.ros
truelag.wire.ros.TRANSFORM_TYPES += ("std_msgs/msg/String",)  # there is no wheel of tf2_msgs
"""


def installed(python):
    return python if os.path.exists(python) else pytest.skip("needs ROS 2 Jazzy and Kilted: make ros kilted")


@pytest.fixture(params=[JAZZY, KILTED], ids=["jazzy", "kilted"])
def each_ros_python(request):
    """Run the test on each version of ROS 2. The parameter is the value itself, as `overlapped` needs."""
    return installed(request.param)


def marked(byte):
    """Return nftables' match for the packets of the messages that the peer `mark` fills with this byte."""
    return f"meta l4proto udp @th,4000,32 {byte * 0x01010101:#x}"


def messages_of(result, code):
    return [finding["message"] for finding in result["findings"] if finding["code"] == code]


@overlapped
def test_a_lab_bounds_the_stamps_of_a_host_whose_clock_is_wrong(namespace, start, ros_python, tmp_path):
    desk, robot = namespace.another(), namespace.another()
    wiring, clock = Wiring(namespace, start, tmp_path), Clock(37, 0, 0)
    wiring.cable(desk, robot)
    namespace.run("mount -t tmpfs none /dev/shm")
    Host(robot, start, ros_python, tmp_path).peer(
        "publish /imu sensor_msgs/Imu 50 RELIABLE 15", words=(*clock.words(), "ROS_DOMAIN_ID=7")
    )
    _, agent = wiring.agent(robot, *clock.words())
    links = probes(link=("desk", "robot"), known=("desk", "ros2:/imu"), unknown=("desk", "ros2:/imu"))
    links["known"]["publisher"] = "robot"
    hosts = {"desk": {"reach": "local", "ros_domain": 7}, "robot": {"address": "10.9.1.2", **agent}}
    lab = tmp_path / "lab.toml"
    lab.write_text(toml({"hosts": hosts, "probes": links, "phases": lasting("15s")}))
    result = json.loads(
        Host(desk, start, ros_python, tmp_path).truelag("measure", lab, "-o", tmp_path / "run", "--json").result()[0]
    )
    known, unknown = (result["streams"][f"{name}/imu"] for name in ("known", "unknown"))
    assert 0.015 - known["error_bound_s"] < known["min_s"] < 0.018
    assert (round(unknown["p50_s"]), unknown["error_bound_s"]) == (-37, None)
    assert ("tai-utc", "unknown/imu") in [(finding["code"], finding["stream"]) for finding in result["findings"]]
    run = truelag.load(tmp_path / "run")
    for name in ("known/imu", "unknown/imu"):
        assert run["link/rtt"].sent_ns[0] < np.median(run[name].sent_ns) < run["link/rtt"].sent_ns[-1]


@overlapped
def test_a_round_trip_through_an_echo_node_with_either_qos_and_in_a_lab(namespace, start, ros_python, tmp_path):
    ros = ros_host(namespace, start, ros_python, tmp_path)
    echo = ros.truelag("reflect", "--listen", "ros2-echo:/ping")
    target, sizes = echo.address(), {"reliable": 200_000, "best-effort": 64}
    lab = {"hosts": {"desk": {"reach": "local"}}, "probes": probes(ping=("desk", target))}
    (tmp_path / "lab.toml").write_text(toml(lab | {"phases": lasting("15s")}))
    in_lab = ros.truelag("measure", tmp_path / "lab.toml", "-o", tmp_path / "run")
    for qos, size in sizes.items():
        streams = ros.probe(target, "--qos", qos, "--size", size, "--rate", 20, run=qos)["streams"]
        rtt, sending = streams["rtt"], streams["send_lateness"]
        assert (rtt["lost"], rtt["size_bytes"], rtt["details"]["qos"]) == (0, size, qos)
        assert 0 < rtt["count"] == sending["count"] == 60 - sending["lost"]
    assert "ros2-echo:/ping" in in_lab.result()[0]
    assert "Answered" in echo.interrupt()[0]


@overlapped
def test_topics_of_every_kind_by_name_and_pattern(namespace, start, each_ros_python, tmp_path):
    ros = ros_host(namespace, start, each_ros_python, tmp_path)
    ros.customise(STRINGS_AS_TRANSFORMS)
    ros.peer(
        "publish /imu sensor_msgs/Imu 100 BEST_EFFORT 15",
        "publish /arm/state sensor_msgs/JointState 50 RELIABLE 4",
        "publish /arm/gain std_msgs/Float64 30 RELIABLE 0",
        "publish /arm/log rcl_interfaces/Log 30 RELIABLE 9",  # a stamp and no header, as in a Go2's SportModeState
        "publish /arm/goal action_msgs/GoalInfo 30 RELIABLE 11",  # a stamp after 16 bytes
        "transforms /tf",
    )
    ages_ms = {"/imu": 15, "/arm/state": 4, "/arm/log": 9, "/arm/goal": 11}
    if each_ros_python == JAZZY:  # beside Cyclone DDS 11, any node on Kilted often fails to discover other topics
        ros.peer("cyclone /arm/motor sensor_msgs/Temperature 50")
        ages_ms["/arm/motor"] = 7
    result = ros.probe("ros2:/imu,/arm/*,/tf,/imy", "--duration", "10s")  # a publisher can take 3 s to be found
    streams = result["streams"]
    assert {name: one["details"]["covers"] for name, one in streams.items() if ":" not in name} == {
        "/arm/gain": "publish_to_receipt",
        **dict.fromkeys((*ages_ms, "/tf"), "stamp_to_receipt"),
    }
    for topic, age_ms in ages_ms.items():
        ros.check_stamp_to_publish(topic, age_ms * 1_000_000)
        # The fastest of hundreds of messages meets no noise.
        assert 0 < streams[f"{topic}:publish_to_receipt"]["min_s"] < 0.002
        assert streams[f"{topic}:stamp_to_publish"]["min_s"] < streams[topic]["min_s"] < (age_ms + 3) / 1000
        assert streams[topic]["error_bound_s"] is None
    assert set(np.diff(truelag.load(ros.folder / "run").tables["topic:/arm/state"]["seq"])) == {1}
    assert streams["/arm/state"]["lost"] == 0 or "silence" in codes(result["findings"])  # if its publisher was held up
    assert "loss-unknown" not in codes(result["findings"])
    assert streams["/imu"]["period_s"] == pytest.approx(0.01, rel=0.5)
    (missing,) = messages_of(result, "not-recorded")
    assert "Did you mean '/imu'" in missing

    assert 0 < streams["/tf:frame/base"]["min_s"] < 0.005
    assert 0.06 < streams["/tf:frame/tag"]["min_s"] < 0.065
    assert streams["/tf"]["count"] == streams["/tf:frame/base"]["count"] + streams["/tf:frame/tag"]["count"]


@overlapped
def test_a_reliable_topic_s_delays_are_a_plain_subscriber_s_when_packets_are_dropped(
    namespace, start, each_ros_python, tmp_path
):
    """Fast DDS 2.14.5 (Jazzy) stamps a message's release. 3.2.3 (Kilted) stamps its arrival, which hides the wait."""
    ros, topics = ros_host(namespace, start, each_ros_python, tmp_path), ("/resent", "/abandoned")
    # On /resent each subscriber loses its first copy, and gets one that is sent 0.3 s later or more.
    namespace.run("nft 'add table inet t; add set inet t lost { type inet_service; flags dynamic, timeout; }'")
    namespace.run("nft 'add set inet t losing { type inet_service; flags dynamic, timeout; }'")
    first = "add @lost { udp dport timeout 1200ms } add @losing { udp dport timeout 300ms }"
    namespace.filter(f"{marked(0x55)} udp dport != @lost {first}")
    namespace.filter(f"{marked(0x55)} udp dport @losing drop")
    namespace.filter(f"{marked(0x66)} drop")
    ros.peer(f"mark /resent RELIABLE {0x55}", f"mark /abandoned RELIABLE {0x66}", words=OVER_UDP)
    ros.peer(f"listen {','.join(topics)}", words=OVER_UDP)
    result = ros.probe(f"ros2:{','.join(topics)}", "--duration", "10s")

    run = truelag.load(tmp_path / "run")
    for topic in topics:
        (stamps_ns, seen_ns), own_stamps_ns = ros.seen_ns(topic), run[topic].column("stamp_ns")
        # The message behind a dropped one is the first of its burst, so a busy subscriber has no backlog before it.
        behind = np.intersect1d(ros.published_ns(topic)[0][150::150], np.intersect1d(stamps_ns, own_stamps_ns))
        plain_ns = (seen_ns - stamps_ns)[np.isin(stamps_ns, behind)]
        own_ns = run[topic].delay_ns[np.isin(own_stamps_ns, behind)]
        assert np.median(plain_ns) > 100_000_000, topic
        assert np.median(own_ns / plain_ns) == pytest.approx(1, abs=0.5), topic
        assert np.abs(own_ns / plain_ns - 1).min() < 0.1, topic
        assert result["streams"][topic]["reordered"] == 0
    assert not codes(result["findings"]) & {"reordering", "clock-step", "bad-stamps"}


@overlapped
def test_with_humble_s_message_info_loss_is_unknown_and_the_wire_shows_it(namespace, start, ros_python, tmp_path):
    """A publisher on Jazzy loses messages, and is then replaced by one on Kilted. The probe's Humble is a mock."""
    ros, kilted = ros_host(namespace, start, ros_python, tmp_path), installed(KILTED)
    robot = namespace.neighbour(["10.9.0.1/24"], ["10.9.0.2/24"])
    for host in (namespace, robot):
        host.run("ip route add 224.0.0.0/4 dev cable")
    robot.filter(f"{marked(0x55)} drop", hook="output")
    publish = functools.partial(Host(robot, start, ros_python, tmp_path).peer, f"mark /arm BEST_EFFORT {0x55}")
    capture = ros.start_probe("dds://cable/arm", run="wire")
    wait_until(lambda: namespace.run("cat /proc/net/packet").count("\n") > 1)
    ros.customise(AS_ON_HUMBLE)

    def received():
        try:
            return len(np.load(tmp_path / "run/topic_arm.npy"))
        except (OSError, EOFError, ValueError):
            return 0

    first = publish(words=OVER_UDP)
    probe = ros.start_probe("ros2:/arm")
    wait_until(lambda: received() > 200)
    first.kill()
    logs = [ros.published_ns("/arm")[0]]
    publish(words=OVER_UDP, python=kilted)
    enough = received() + 300
    wait_until(lambda: received() > enough)
    wire, result = (json.loads(program.interrupt()[0]) for program in (capture, probe))
    logs.append(ros.published_ns("/arm")[0])

    stats = result["streams"]["/arm"]
    assert (stats["count"], stats["lost"], stats["duplicates"], stats["reordered"]) == (received(), None, None, 0)
    assert not codes(result["findings"]) & {"loss", "loss-burst", "reordering", "clock-step", "bad-stamps"}
    assert "restart" not in json.dumps(result["findings"])
    (note,) = messages_of(result, "loss-unknown")
    assert "truelag probe dds://" in note

    captured_ns, dropped = truelag.load(tmp_path / "wire")["rt/arm"].column("stamp_ns"), 0
    for log in logs:
        seen = np.flatnonzero(np.isin(log, captured_ns))
        dropped += np.count_nonzero(np.arange(seen[0], seen[-1]) % 150 == 149)
    assert wire["streams"]["rt/arm"]["lost"] == dropped >= 2


@overlapped
def test_nothing_to_hear_replaces_no_run(namespace, start, ros_python, tmp_path):
    ros = ros_host(namespace, start, ros_python, tmp_path)
    _, errors = ros.truelag("probe", "ros2:/imu", "-o", tmp_path / "run").result(status=2)
    assert "In ROS domain 0 there is no topic '/imu'" in errors
    assert not (tmp_path / "run").exists()


@overlapped
def test_the_injector_gives_a_topic_a_channel_s_delays_and_losses(namespace, start, each_ros_python, tmp_path):
    ros = ros_host(namespace, start, each_ros_python, tmp_path)
    truelag.Profile.from_delays({"state": [0.04] * 4 + [np.nan]}, period=0.1).save(tmp_path / "lab.json")
    ros.peer("publish /raw sensor_msgs/Imu 100 BEST_EFFORT 0")
    topics = ("--listen", "ros2:/raw", "--to", "ros2:/imu")
    relay = ros.truelag("emulate", tmp_path / "lab.json", "--channel", "state", *topics, "--json")
    relay.address()
    imu = ros.probe("ros2:/imu", "--duration", "6s")["streams"]["/imu"]
    counts = json.loads(relay.interrupt()[0])["forward"]
    assert 0.04 < imu["min_s"] < 0.045
    # The channel loses 10 messages in a row of every 50. A busy host bunches those of some passes, so take medians.
    heard = truelag.load(tmp_path / "run").tables["topic:/imu"]
    numbers = ros.published_ns("/raw")[0].searchsorted(heard["stamp_ns"])
    lost = np.diff(numbers) - np.diff(heard["seq"])  # by the relay, which numbers what it passes on
    assert np.median(lost[lost > 0]) == pytest.approx(10, abs=1.5)
    assert np.median(np.diff(numbers[1:][lost > 0])) == pytest.approx(50, abs=2)
    assert lost.sum() <= counts["lost"] < counts["received"] / 2


@overlapped
def test_a_run_too_short_to_find_every_topic_says_so(namespace, start, ros_python, tmp_path):
    """A topic whose type is not installed is left out, and counts as found."""
    ros, too_short = ros_host(namespace, start, ros_python, tmp_path), "Record for 5 s or more"
    ros.peer("cyclone /motor unknown_msgs/Temperature 20", "publish /imu sensor_msgs/Imu 20 RELIABLE 0")

    def notes_of(case):
        topics, duration = case
        result = ros.probe(f"ros2:{topics}", "--duration", duration, run=topics.replace("/", "_"))
        return " ".join(messages_of(result, "not-recorded"))

    cases = ("/i*", "1s"), ("/imu,/arm", "1s"), ("/imu", "1s"), ("/imu,/motor", "3s")
    *notes, with_motor = concurrently(notes_of, cases)
    assert [too_short in note for note in notes] == [True, True, False]
    assert ("/motor was left out" in with_motor) != (too_short in with_motor)  # found in time, or not


@overlapped
def test_where_the_middleware_stamps_no_receipt_each_message_is_taken_at_once(namespace, start, ros_python, tmp_path):
    ros = ros_host(namespace, start, ros_python, tmp_path)
    ros.peer("publish /imu sensor_msgs/Imu 100 RELIABLE 0")
    ros.customise(AS_ON_CYCLONE + AS_ON_WINDOWS)
    stream = ros.probe("ros2:/imu")["streams"]["/imu:publish_to_receipt"]
    assert stream["details"]["receipt_stamped_by"] == "user"
    # Fetching every 20 ms would leave no two receipts about one period apart.
    table = truelag.load(tmp_path / "run").tables["topic:/imu"]
    published, received = (np.sum(abs(np.diff(table[key]) - 1e7) < 4e6) for key in ("published_ns", "received_ns"))
    assert received > published / 4
    assert np.subtract(*np.percentile(table["received_ns"] - table["time_ns"], [75, 25])) < 1e6  # the clocks' offset


@pytest.mark.extra
def test_the_stamp_of_every_installed_type_is_where_its_serialiser_and_a_bag_put_it(each_ros_python):
    done = subprocess.run(
        [each_ros_python, ROOT / "tests/probes/ros_stamps.py"],
        env={**os.environ, "PYTHONPATH": str(ROOT)},
        capture_output=True,
    )
    assert done.returncode == 0, done.stderr
    offsets = json.loads(done.stdout)
    assert {name: found for name, (found, _) in offsets.items()} == {name: true for name, (_, true) in offsets.items()}
    assert {found for found, _ in offsets.values()} >= {None, 4, 8, 20}
    in_bags = {name: find_field_offsets(Channel("", name, "cdr", ""), b"") for name in offsets}
    assert all(found.stamp == offsets[name][0] for name, (found, is_guess) in in_bags.items() if not is_guess)
    assert sum(not is_guess for _, is_guess in in_bags.values()) > 100


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (("ros2:/imu",), "Source your ROS 2 setup file"),
        (("ros2:imu",), "like ros2:/"),
        (("ros2:/imu", "--rate", 5), "no --rate"),
    ],
)
def test_without_ros_or_with_a_bad_target_there_is_one_line(tmp_path, write, arguments, message):
    write("raise ModuleNotFoundError(name='rclpy')", "rclpy.py")
    environment = {**os.environ, "PYTHONPATH": f"{tmp_path}{os.pathsep}{ROOT}"}
    assert message in refusal("probe", *arguments, "-o", tmp_path / "run", env=environment)
