"""Test against real rclpy and Fast DDS, always in a namespace, because discovery multicasts."""

import json
import os
import time

import numpy as np
import pytest
from labs import Clock, Wiring, lasting, probes, toml
from overlap import overlapped
from support import ROOT, codes, refusal

import truelag

AS_ON_CYCLONE = """
import rclpy.utilities
rclpy.utilities.get_rmw_implementation_identifier = lambda: "rmw_cyclonedds_cpp"
"""
STRINGS_AS_TRANSFORMS = """
import truelag.wire.ros
truelag.wire.ros.TRANSFORM_TYPES += ("std_msgs/msg/String",)  # there is no wheel of tf2_msgs
"""
AS_ON_KILTED = """
from truelag.probes.ros.node import Node
take = Node.take
Node.take = lambda *given: (one._replace(received_ns=one.published_ns + 100_000) for one in take(*given))
"""


class Host:
    """Run ROS programs and truelag in a namespace."""

    def __init__(self, namespace, start, python, folder):
        self.prefix, self._start, self.python, self.folder = namespace.prefix, start, python, folder
        self.environment = {**os.environ, "PYTHONPATH": str(ROOT)}

    def peer(self, command, topic, *arguments, words=()):
        """Start a publisher of ros_peers.py behind the command prefix `words`, and wait until it is ready."""
        script = (self.python, ROOT / "tests/ros_peers.py", command, topic, *arguments)
        program = self._start(*self.prefix, *words, *script, env={**os.environ, "PUBLISH_LOG": self._log(topic)})
        assert program.process.stdout.readline(), program.process.stderr.read()
        return program

    def published_ns(self, topic):
        """Return the publisher's wall times just before and just after each message, with shape (2, messages)."""
        *lines, _ = self._log(topic).read_text().split("\n")
        return np.array([line.split() for line in lines], dtype=np.int64).T

    def check_stamp_to_publish(self, topic, age_ns):
        """Check each recorded delay from stamp to publication against the publisher's own log."""
        stream = truelag.load(self.folder / "run")[f"{topic}:stamp_to_publish"]
        table = truelag.load(self.folder / "run").tables[f"topic:{topic}"]
        before_ns, after_ns = self.published_ns(topic)
        rows = np.searchsorted(before_ns, table["stamp_ns"] + age_ns)
        assert np.array_equal(before_ns[rows], table["stamp_ns"] + age_ns)
        delays_ns = stream.delay_ns[~stream.lost]
        assert np.all((age_ns < delays_ns) & (delays_ns <= age_ns + (after_ns - before_ns)[rows]))

    def customise(self, code):
        """Have each of truelag's processes run this code first."""
        (self.folder / "sitecustomize.py").write_text(code)
        self.environment["PYTHONPATH"] += f":{self.folder}"

    def truelag(self, *arguments):
        return self._start(*self.prefix, self.python, "-m", "truelag", *arguments, env=self.environment)

    def probe(self, target, *options):
        """Probe into the folder `run`, for 3 s unless the options say otherwise, and return the printed JSON."""
        arguments = ("probe", target, "--duration", "3s", *options, "-o", self.folder / "run", "--force", "--json")
        return json.loads(self.truelag(*arguments).result()[0])

    def _log(self, topic):
        return self.folder / f"{topic.replace('/', '_')}.log"


def ros_host(namespace, start, ros_python, tmp_path):
    """Return the namespace as a `Host`, with shared memory of its own."""
    namespace.run("mount -t tmpfs none /dev/shm")
    return Host(namespace, start, ros_python, tmp_path)


@overlapped
def test_topics_by_name_and_pattern_with_either_qos(namespace, start, ros_python, tmp_path):
    ros = ros_host(namespace, start, ros_python, tmp_path)
    ros.peer("publish", "/imu", "sensor_msgs/Imu", 200, "BEST_EFFORT", 15)
    ros.peer("publish", "/arm/state", "sensor_msgs/JointState", 100, "RELIABLE", 4)
    ros.peer("publish", "/arm/gain", "std_msgs/Float64", 50, "RELIABLE", 0)
    result = ros.probe("ros2:/imu,/arm/*,/imy", "--duration", "10s")  # a publisher can take 3 s to be found
    streams = result["streams"]
    assert {name: one["details"]["covers"] for name, one in streams.items() if ":" not in name} == {
        "/arm/gain": "publish_to_receipt",
        "/arm/state": "stamp_to_receipt",
        "/imu": "stamp_to_receipt",
    }
    for topic, age_ns in (("/imu", 15_000_000), ("/arm/state", 4_000_000)):
        ros.check_stamp_to_publish(topic, age_ns)
        # The fastest of hundreds of messages meets no noise.
        assert 0 < streams[f"{topic}:publish_to_receipt"]["min_s"] < 0.002
        assert streams[topic]["error_bound_s"] is None
    assert set(np.diff(truelag.load(ros.folder / "run").tables["topic:/arm/state"]["seq"])) == {1}
    assert streams["/arm/state"]["lost"] == 0 or "silence" in codes(result["findings"])  # if its publisher was held up
    assert streams["/imu"]["period_s"] == pytest.approx(0.005, rel=0.5)
    (missing,) = [finding["message"] for finding in result["findings"] if finding["code"] == "not-recorded"]
    assert "Did you mean '/imu'" in missing


@pytest.mark.parametrize(("is_sent_again", "stamps_arrival"), [(True, False), (False, False), (False, True)])
@overlapped
def test_a_reliable_topic_s_delays_are_a_plain_subscriber_s_when_packets_are_dropped(
    namespace, start, ros_python, tmp_path, is_sent_again, stamps_arrival
):
    """Fast DDS 3.2.3 (Kilted) stamps a packet's arrival, and 2.14.5 (Jazzy) the release. Run this with either."""
    ros = ros_host(namespace, start, ros_python, tmp_path)
    if stamps_arrival:
        ros.customise(AS_ON_KILTED)
    over_udp = ("env", "FASTDDS_BUILTIN_TRANSPORTS=UDPv4")
    marked = "meta l4proto udp @th,4000,32 0x55555555"
    if is_sent_again:  # each subscriber loses its first copy, and gets one that is sent 0.3 s later or more
        namespace.run("nft 'add table inet t; add set inet t lost { type inet_service; flags dynamic, timeout; }'")
        namespace.run("nft 'add set inet t losing { type inet_service; flags dynamic, timeout; }'")
        first = "add @lost { udp dport timeout 1200ms } add @losing { udp dport timeout 300ms }"
        namespace.filter(f"{marked} udp dport != @lost {first}")
    namespace.filter(f"{marked} {'udp dport @losing' * is_sent_again} drop")
    ros.peer("mark", "/arm", 100, words=over_udp)
    ros.peer("listen", "/arm", tmp_path / "seen.log", words=over_udp)
    result = ros.probe("ros2:/arm", "--duration", "10s")

    *lines, _ = (tmp_path / "seen.log").read_text().split("\n")
    stamps_ns, seen_ns = np.array([line.split() for line in lines], dtype=np.int64).T
    stream = truelag.load(tmp_path / "run")["/arm"]
    # The message behind a dropped one is the first of its burst, so a busy subscriber has no backlog before it.
    behind = np.intersect1d(ros.published_ns("/arm")[0][150::150], np.intersect1d(stamps_ns, stream.column("stamp_ns")))
    plain_ns = (seen_ns - stamps_ns)[np.isin(stamps_ns, behind)]
    own_ns = stream.delay_ns[np.isin(stream.column("stamp_ns"), behind)]
    assert np.median(plain_ns) > 100_000_000
    assert np.median(own_ns / plain_ns) == pytest.approx(1, abs=0.5)
    assert np.abs(own_ns / plain_ns - 1).min() < 0.1
    assert result["streams"]["/arm"]["reordered"] == 0
    assert not codes(result["findings"]) & {"reordering", "clock-step", "bad-stamps"}


@overlapped
def test_each_frame_of_a_topic_of_transforms_has_its_own_delays(namespace, start, ros_python, tmp_path):
    ros = ros_host(namespace, start, ros_python, tmp_path)
    ros.customise(STRINGS_AS_TRANSFORMS)
    ros.peer("transforms", "/tf")
    streams = ros.probe("ros2:/tf")["streams"]
    assert 0 < streams["/tf:frame/base"]["min_s"] < 0.005
    assert 0.06 < streams["/tf:frame/tag"]["min_s"] < 0.065
    assert streams["/tf"]["count"] == streams["/tf:frame/base"]["count"] + streams["/tf:frame/tag"]["count"]


@pytest.mark.parametrize(("target", "is_warned"), [("ros2:/i*", True), ("ros2:/imu,/arm", True), ("ros2:/imu", False)])
@overlapped
def test_a_run_too_short_to_find_every_topic_says_so(namespace, start, ros_python, tmp_path, target, is_warned):
    ros = ros_host(namespace, start, ros_python, tmp_path)
    ros.peer("publish", "/imu", "sensor_msgs/Imu", 100, "RELIABLE", 0)
    findings = ros.probe(target, "--duration", "1s")["findings"]
    assert any("Record for 5 s or more" in finding["message"] for finding in findings) == is_warned


@overlapped
def test_a_topic_whose_type_is_not_installed_is_left_out_and_counts_as_found(namespace, start, ros_python, tmp_path):
    ros = ros_host(namespace, start, ros_python, tmp_path)
    ros.peer("cyclone", "/motor", 100, "unknown_msgs")
    ros.peer("publish", "/imu", "sensor_msgs/Imu", 100, "RELIABLE", 0)
    message = " ".join(finding["message"] for finding in ros.probe("ros2:/imu,/motor")["findings"])
    assert ("/motor was left out" in message) != ("Record for 5 s or more" in message)  # found in time, or not


@overlapped
def test_where_the_middleware_stamps_no_receipt_each_message_is_taken_at_once(namespace, start, ros_python, tmp_path):
    ros = ros_host(namespace, start, ros_python, tmp_path)
    ros.customise(AS_ON_CYCLONE)
    ros.peer("publish", "/imu", "sensor_msgs/Imu", 100, "RELIABLE", 0)
    stream = ros.probe("ros2:/imu")["streams"]["/imu:publish_to_receipt"]
    assert stream["details"]["receipt_stamped_by"] == "user"
    # Fetching every 20 ms would leave no two receipts about one period apart.
    table = truelag.load(tmp_path / "run").tables["topic:/imu"]
    published, received = (np.sum(abs(np.diff(table[key]) - 1e7) < 4e6) for key in ("published_ns", "received_ns"))
    assert received > published / 4


@overlapped
def test_a_publisher_on_cyclone_with_no_ros(namespace, start, ros_python, tmp_path):
    ros = ros_host(namespace, start, ros_python, tmp_path)
    ros.peer("cyclone", "/motor", 100)
    streams = ros.probe("ros2:/motor")["streams"]
    ros.check_stamp_to_publish("/motor", 7_000_000)
    assert streams["/motor:stamp_to_publish"]["min_s"] < streams["/motor"]["min_s"] < 0.01


@pytest.mark.parametrize(("qos", "size"), [("reliable", 200_000), ("best-effort", 64)])
@overlapped
def test_a_round_trip_through_an_echo_node(namespace, start, ros_python, tmp_path, qos, size):
    ros = ros_host(namespace, start, ros_python, tmp_path)
    echo = ros.truelag("reflect", "--listen", "ros2-echo:/ping")
    streams = ros.probe(echo.address(), "--qos", qos, "--size", size, "--rate", 20)["streams"]
    rtt, sending = streams["rtt"], streams["send_lateness"]
    assert (rtt["lost"], rtt["size_bytes"], rtt["details"]["qos"]) == (0, size, qos)
    assert 0 < rtt["count"] == sending["count"] == 60 - sending["lost"]
    assert "Answered" in echo.interrupt()[0]


@overlapped
def test_an_echo_in_a_lab(namespace, start, ros_python, tmp_path):
    ros = ros_host(namespace, start, ros_python, tmp_path)
    ros.truelag("reflect", "--listen", "ros2-echo:/ping").address()
    lab = {"hosts": {"desk": {"reach": "local"}}, "probes": probes(ping=("desk", "ros2-echo:/ping"))}
    path = tmp_path / "lab.toml"
    path.write_text(toml(lab | {"phases": lasting("15s")}))
    assert "ros2-echo:/ping" in ros.truelag("measure", path, "-o", tmp_path / "run").result()[0]


@overlapped
def test_the_injector_gives_a_topic_a_channel_s_delays_and_losses(namespace, start, ros_python, tmp_path):
    ros = ros_host(namespace, start, ros_python, tmp_path)
    truelag.Profile.from_delays({"state": [0.04] * 4 + [np.nan]}, period=0.1).save(tmp_path / "lab.json")
    ros.peer("publish", "/raw", "sensor_msgs/Imu", 100, "BEST_EFFORT", 0)
    topics = ("--listen", "ros2:/raw", "--to", "ros2:/imu")
    relay = ros.truelag("emulate", tmp_path / "lab.json", "--channel", "state", *topics, "--json")
    relay.address()
    imu = ros.probe("ros2:/imu")["streams"]["/imu"]
    ended_ns = time.time_ns()
    counts = json.loads(relay.interrupt()[0])["forward"]
    assert 0.04 < imu["min_s"] < 0.045
    # The channel loses 0.1 s of every 0.5 s, from an unknown phase, so the times of publishing give the share.
    times_ns = ros.published_ns("/raw")[0]
    times_ns = times_ns[times_ns < ended_ns][-counts["received"] :]
    shares = [np.mean((times_ns + phase_ns) % (5 * 10**8) < 10**8) for phase_ns in range(0, 5 * 10**8, 10**7)]
    assert min(shares) - 0.03 < counts["lost"] / counts["received"] < max(shares) + 0.03


@overlapped
def test_a_lab_bounds_the_stamps_of_a_host_whose_clock_is_wrong(namespace, start, ros_python, tmp_path):
    desk, robot = namespace.another(), namespace.another()
    wiring, clock = Wiring(namespace, start, tmp_path), Clock(37, 0, 0)
    wiring.cable(desk, robot)
    namespace.run("mount -t tmpfs none /dev/shm")
    Host(robot, start, ros_python, tmp_path).peer(
        "publish", "/imu", "sensor_msgs/Imu", 100, "RELIABLE", 15, words=(*clock.words(), "ROS_DOMAIN_ID=7")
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
def test_nothing_to_hear_replaces_no_run(namespace, start, ros_python, tmp_path):
    ros = ros_host(namespace, start, ros_python, tmp_path)
    _, errors = ros.truelag("probe", "ros2:/imu", "-o", tmp_path / "run").result(status=2)
    assert "In ROS domain 0 there is no topic '/imu'" in errors
    assert not (tmp_path / "run").exists()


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
