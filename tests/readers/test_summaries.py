"""Say what another tool's summary is, and which command records the single messages."""

import pytest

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
