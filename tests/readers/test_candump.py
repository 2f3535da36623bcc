"""Read candump's log files and printed output as a stream of periods for each CAN id."""

import numpy as np
import pytest
from support import cli_json, codes

import truelag

PERIODS_US = [5000, 5003, 35_000, 4990]
TIMES_US = np.cumsum([0, *PERIODS_US]).tolist()


def log_of(line, first_s=1_781_000_000):
    return "".join(line.format(t=f"{first_s:03}.{us:06}", us=us) + "\n" for us in TIMES_US)


def periods_us(run):
    return {name: (stream.delay_ns // 1000).tolist() for name, stream in run.items()}


@pytest.mark.parametrize(
    ("line", "name"),
    [
        ("({t}) can0 141#0011223344556677", "can0/141"),
        ("({t})  can0 141#", "can0/141"),
        ("({t}) vcan1 1ABCDEF0##1001122 R", "vcan1/1ABCDEF0"),
        ("({t}) can0 141#1122334455667788_E T", "can0/141:tx"),
        ("({t}) can0 141#R5", "can0/141:rtr"),
        (" ({t})  can0  141   [2]  01 02   '..'", "can0/141"),
        (" ({t})  can0  TX B -       141  [12]  00 01 02 03 04 05 06 07 08 09 0A 0B", "can0/141:tx"),
        (" ({t})  \x1b[1m\x1b[31mcan0\x1b[0m  141   [0]  remote request", "can0/141:rtr"),
        (" (2026-06-09 10:13:20.{us:06})  can0  141   [1]  01\r", "can0/141"),
    ],
)
@pytest.mark.parametrize("first_s", [0, 1_781_000_000])
def test_each_format(write, line, name, first_s):
    run = truelag.load(write(log_of(line, first_s)))
    assert periods_us(run) == {name: PERIODS_US}
    assert (run[name].kind, run.notes, run[name].notes) == ("period", (), ())


def test_ids_and_interfaces_are_kept_apart_and_nothing_is_left_out_in_silence(write):
    text = log_of("({t}) can0 141#00\n({t}) can1 141#00\n({t}) can0 241#00")
    text += "(1781000001.000000) can0 7DF#00\n(1781000001.000100) can0 20000020#0000000000008000\n"
    text += "DROPCOUNT: dropped 3 CAN frames on 'can0' socket (total drops 3)\n(1781000001.0"
    run = truelag.load(write(text))
    assert periods_us(run) == dict.fromkeys(("can0/141", "can0/241", "can1/141"), PERIODS_US)
    said = " ".join(note.message for note in run.notes)
    for part in ("1 unreadable line, from line 19", "1 error frame, from line 17", "dropped 3 frames", "can0/7DF"):
        assert part in said


def test_an_option_of_tables_is_not_ignored_in_silence(write):
    assert codes(truelag.load(write(log_of("({t}) can0 141#00")), unit="ms").notes) == {"unused-option"}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("  can0  141   [1]  01\n" * 5, "has a timestamp.*candump -l"),
        ("".join(f" (000.{us:06})  can0  141   [1]  01\n" for us in [0, *PERIODS_US * 5]), "-td.*candump -l"),
        (" (000.000000)  can0  141   [1]  01\n" + " (000.005000)  can0  141   [1]  01\n" * 9, "-td"),
        ("(1781000000.000000) can0 141#00\n", "twice"),
    ],
    ids=["no timestamps", "deltas", "equal deltas", "one frame"],
)
def test_a_log_with_no_periods_is_refused(write, text, message):
    with pytest.raises(truelag.TruelagError, match=message):
        truelag.load(write(text))


def test_the_log_that_was_refused(cases):
    stats = cli_json("stats", cases / "tables/candump.log")["streams"]["can0/141"]
    assert (stats["count"], stats["max_s"]) == (399, pytest.approx(0.034954))
    assert stats["p50_s"] == pytest.approx(1 / 200, rel=0.01)
