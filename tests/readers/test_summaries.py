"""Say what another tool's summary is, and which command records the single messages."""

import os
import re

import pytest
from support import ROOT

import truelag

IROBOT = "node;topic;received_msgs;too_late_msgs;mean_us\narm;joints;3000;0;210\nbase;odom;1500;0;180\n"


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("subscribed to [/scan]\naverage rate: 9.98\n\tmin: 0.09s max: 0.11s std dev: 0.002s window: 9\n", "topic hz"),
        ("$ ros2 topic delay /scan\naverage delay: -0.002\n", "topic delay"),
        ("[77] 1.000  size 4 total 9 lost 0 delta 9 lost 0 rate 0.01 kS/s 0.00 Mb/s\n", "ddsperf"),
        (IROBOT, "iRobot"),
        ("[controller_server]: Control loop missed its desired rate of 20.0000Hz\n", "overrun"),
    ],
)
def test_a_summary_is_named(write, text, message):
    with pytest.raises(truelag.TruelagError, match=rf"{message}.*`truelag probe ros2"):
        truelag.load(write(text))


@pytest.mark.parametrize(
    ("text", "stream"),
    [("average rate: 9.98\n", "/imu"), ("[77] 1.000  size 4 total 9 lost 0\n", "rtt")],
    ids=["topic", "echo"],
)
def test_the_commands_that_are_named_record_single_messages(
    write, namespace, start, ros_python, tmp_path, text, stream
):
    with pytest.raises(truelag.TruelagError) as refusal:
        truelag.load(write(text))
    said = str(refusal.value).replace("/TOPIC", "/imu").replace("run/", f"{tmp_path}/run/")
    *servers, probe = (command.split() for command in re.findall(r"`(truelag .*?)`", said))
    namespace.run("mount -t tmpfs none /dev/shm")
    python, environment = (*namespace.prefix, ros_python), {**os.environ, "PYTHONPATH": str(ROOT)}
    start(*python, ROOT / "tests/ros_peers.py", "publish", "/imu", "sensor_msgs/Imu", 50, "RELIABLE", 1)
    for server in servers:
        start(*python, "-m", *server, env=environment).address()
    start(*python, "-m", *probe, "--duration", "8s", env=environment).result()  # a publisher can take 3 s to be found
    assert len(truelag.load(tmp_path / "run")[stream]) > 10


def test_a_summary_s_column_can_still_be_named(write):
    assert truelag.load(write(IROBOT), delay="mean_us")["delay"].delay_ns.tolist() == [210_000, 180_000]


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("topic_hz.txt", "ros2 topic hz"),
        ("topic_delay.txt", "ros2 topic delay"),
        ("ddsperf.txt", "ddsperf"),
        ("latency_all.txt", "iRobot"),
        ("overruns.log", "ros2_control"),
    ],
)
def test_the_summaries_that_got_an_error_about_columns(cases, name, message):
    with pytest.raises(truelag.TruelagError, match=rf"{message}.*`truelag probe ros2"):
        truelag.load(cases / "summaries" / name)
