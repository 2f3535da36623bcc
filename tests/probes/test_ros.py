"""Against real rclpy and Fast DDS, always in a namespace, since discovery multicasts."""

import json
import os

import numpy as np
import pytest
from labs import Clock, Wiring, lasting, probes, toml
from support import ROOT, codes, refusal

import truelag

AS_ON_CYCLONE = """
import rclpy.utilities
rclpy.utilities.get_rmw_implementation_identifier = lambda: "rmw_cyclonedds_cpp"
"""


class Host:
    def __init__(self, namespace, start, python, folder):
        self.prefix, self._start, self.python, self.folder = namespace.prefix, start, python, folder
        self.environment = {**os.environ, "PYTHONPATH": str(ROOT)}

    def peer(self, *arguments, words=()):
        program = self._start(*self.prefix, *words, self.python, ROOT / "tests/ros_peers.py", *arguments)
        assert program.process.stdout.readline(), program.process.stderr.read()
        return program

    def truelag(self, *arguments):
        return self._start(*self.prefix, self.python, "-m", "truelag", *arguments, env=self.environment)

    def probe(self, target, *options):
        arguments = ("probe", target, "--duration", "3s", *options, "-o", self.folder / "run", "--force", "--json")
        return json.loads(self.truelag(*arguments).result()[0])


@pytest.fixture
def ros(namespace, start, ros_python, tmp_path):
    namespace.run("mount -t tmpfs none /dev/shm")
    return Host(namespace, start, ros_python, tmp_path)


def test_topics_by_name_and_pattern_with_either_qos(ros):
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
    for topic, age_s in (("/imu", 0.015), ("/arm/state", 0.004)):
        assert age_s < streams[f"{topic}:stamp_to_publish"]["min_s"] < age_s + 0.002
        assert 0 < streams[f"{topic}:publish_to_receipt"]["min_s"] < 0.002
        assert streams[topic]["error_bound_s"] is None
    assert set(np.diff(truelag.load(ros.folder / "run").tables["topic:/arm/state"]["seq"])) == {1}
    assert streams["/arm/state"]["lost"] == 0 or "silence" in codes(result["findings"])  # if its publisher was held up
    assert streams["/imu"]["period_s"] == pytest.approx(0.005, rel=0.5)
    (missing,) = [finding["message"] for finding in result["findings"] if finding["code"] == "not-recorded"]
    assert "Did you mean '/imu'" in missing


@pytest.mark.parametrize(("target", "is_warned"), [("ros2:/i*", True), ("ros2:/imu,/arm", True), ("ros2:/imu", False)])
def test_a_run_too_short_to_find_every_topic_says_so(ros, target, is_warned):
    ros.peer("publish", "/imu", "sensor_msgs/Imu", 100, "RELIABLE", 0)
    findings = ros.probe(target, "--duration", "1s")["findings"]
    assert any("Record for 5 s or more" in finding["message"] for finding in findings) == is_warned


def test_a_topic_whose_type_is_not_installed_is_left_out_and_counts_as_found(ros):
    ros.peer("cyclone", "/motor", 100, "unknown_msgs")
    ros.peer("publish", "/imu", "sensor_msgs/Imu", 100, "RELIABLE", 0)
    said = " ".join(finding["message"] for finding in ros.probe("ros2:/imu,/motor")["findings"])
    assert ("/motor was left out" in said) != ("Record for 5 s or more" in said)  # found in time, or not


def test_where_the_middleware_stamps_no_receipt_each_message_is_taken_at_once(ros, write, tmp_path):
    write(AS_ON_CYCLONE, "sitecustomize.py")
    ros.environment["PYTHONPATH"] += f":{tmp_path}"
    ros.peer("publish", "/imu", "sensor_msgs/Imu", 100, "RELIABLE", 0)
    stream = ros.probe("ros2:/imu")["streams"]["/imu:publish_to_receipt"]
    assert stream["details"]["receipt_stamped_by"] == "user"
    assert np.mean(np.diff(truelag.load(tmp_path / "run")["/imu"].column("received_ns")) < 1e6) < 0.4


def test_a_publisher_on_cyclone_with_no_ros(ros):
    ros.peer("cyclone", "/motor", 100)
    streams = ros.probe("ros2:/motor")["streams"]
    assert 0.007 < streams["/motor:stamp_to_publish"]["min_s"] < streams["/motor"]["min_s"] < 0.01


@pytest.mark.parametrize(("qos", "size"), [("reliable", 200_000), ("best-effort", 64)])
def test_a_round_trip_through_an_echo_node(ros, qos, size):
    echo = ros.truelag("reflect", "--listen", "ros2-echo:/ping")
    rtt = ros.probe(echo.address(), "--qos", qos, "--size", size, "--rate", 20)["streams"]["rtt"]
    assert (rtt["lost"], rtt["size_bytes"], rtt["details"]["qos"], rtt["count"] > 30) == (0, size, qos, True)
    assert "Answered" in echo.interrupt()[0]


def test_an_echo_in_a_lab(ros, write, tmp_path):
    ros.truelag("reflect", "--listen", "ros2-echo:/ping").address()
    lab = {"hosts": {"desk": {"reach": "local"}}, "probes": probes(ping=("desk", "ros2-echo:/ping"))}
    path = write(toml(lab | {"phases": lasting("15s")}), "lab.toml")
    assert "ros2-echo:/ping" in ros.truelag("measure", path, "-o", tmp_path / "run").result()[0]


def test_the_injector_gives_a_topic_a_channel_s_delays_and_losses(ros, tmp_path):
    truelag.Profile.from_delays({"state": [0.04] * 4 + [np.nan]}, period=0.1).save(tmp_path / "lab.json")
    ros.peer("publish", "/raw", "sensor_msgs/Imu", 100, "BEST_EFFORT", 0)
    topics = ("--listen", "ros2:/raw", "--to", "ros2:/imu")
    relay = ros.truelag("emulate", tmp_path / "lab.json", "--channel", "state", *topics, "--json")
    relay.address()
    imu = ros.probe("ros2:/imu")["streams"]["/imu"]
    counts = json.loads(relay.interrupt()[0])["forward"]
    assert 0.04 < imu["min_s"] < 0.045
    assert counts["lost"] / counts["received"] == pytest.approx(0.2, abs=0.06)


def test_a_lab_bounds_the_stamps_of_a_host_whose_clock_is_wrong(namespace, start, ros_python, write, tmp_path):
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
    lab = write(toml({"hosts": hosts, "probes": links, "phases": lasting("15s")}), "lab.toml")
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


def test_nothing_to_hear_replaces_no_run(ros, tmp_path):
    _, errors = ros.truelag("probe", "ros2:/imu", "-o", tmp_path / "run").result(status=2)
    assert "In ROS domain 0 there is no topic '/imu'" in errors
    assert not (tmp_path / "run").exists()


@pytest.mark.parametrize(
    ("arguments", "said"),
    [
        (("ros2:/imu",), "Source your ROS 2 setup file"),
        (("ros2:imu",), "like ros2:/"),
        (("ros2:/imu", "--rate", 5), "no --rate"),
    ],
)
def test_without_ros_or_with_a_bad_target_there_is_one_line(tmp_path, write, arguments, said):
    write("raise ModuleNotFoundError(name='rclpy')", "rclpy.py")
    environment = {**os.environ, "PYTHONPATH": str(tmp_path)}
    assert said in refusal("probe", *arguments, "-o", tmp_path / "run", env=environment)
