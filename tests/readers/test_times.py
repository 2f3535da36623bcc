"""Read a table's event times, units, wrapping clocks and coarse timestamps, and run the remedies that messages name."""

import re
import shlex

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import cli, cli_json, codes, refusal

import truelag
from truelag.analysis.findings.analyse import analyse
from truelag.core.units import MS, SECOND, US

EPOCH = 1_781_000_000 * SECOND
PERIODS = 2 * MS + US * np.random.default_rng(0).integers(0, 300, 999)
TICKS = np.cumsum(np.append(5 * MS, PERIODS))


def seconds(ns):
    return f"{ns // SECOND}.{ns % SECOND:09}"


def time_of_day(ns):
    whole = ns // SECOND % 86_400
    return f"{whole // 3600:02}:{whole // 60 % 60:02}:{whole % 60:02}.{ns % SECOND:09}"


def table(header, row, *columns):
    return header + "".join(row(*values) + "\n" for values in zip(*(column.tolist() for column in columns)))


@pytest.mark.parametrize(
    ("header", "row", "options"),
    [
        ("time_s\n", seconds, {}),
        ("", seconds, {"unit": "s"}),
        ("", lambda ns: str(EPOCH + ns), {}),
        ("t\n", lambda ns: time_of_day(ns - SECOND), {}),
        ("micros_us\n", lambda ns: str((ns // US - 10**6) % 2**32), {}),
        (
            "# timestamp tx ty tz qx qy qz qw\n",
            lambda ns: f"{seconds(EPOCH + ns)} {ns / 1e9} 1 1 0 0 0 1",
            {"unit": "s"},
        ),
        ("tick_ns,rtt_ms\n", lambda ns: f"{ns},5", {"events": "tick"}),
        ("", lambda ns: f"7,{ns},7", {"events": "2", "unit": "ns"}),
    ],
)
def test_event_times_are_read_as_periods(write, header, row, options):
    run = truelag.load(write(table(header, row, TICKS)), **options)
    assert (list(run), run["period"].kind, run["period"].delay_ns.tolist()) == (["period"], "period", PERIODS.tolist())
    assert not [finding for finding in analyse(run).findings if finding.is_warning]


def test_events_with_the_newest_first_or_in_several_runs_keep_their_periods(write):
    for ticks, repeats in ((TICKS[::-1], 1), (np.tile(TICKS, 3), 3)):
        stream = truelag.load(write(table("time_ns\n", str, ticks)), events="1")["period"]
        assert stream.delay_ns.tolist() == PERIODS.tolist() * repeats


@given(st.integers(30, 900), st.integers(1, 2000), st.sampled_from([-SECOND, -3600 * SECOND, -(10**18)]))
def test_a_clock_that_falls_back_gives_no_period(write, first, length, jump):
    ticks = EPOCH + TICKS
    ticks[first : first + length] += jump
    stream = truelag.load(write(table("time_ns\n", str, ticks)), events="1")["period"]
    assert codes(stream.notes) == {"bad-stamps"}
    assert set(stream.delay_ns.tolist()) <= set(PERIODS.tolist())


def test_sorted_delays_are_no_events(write):
    delays = np.sort(np.random.default_rng(0).lognormal(15, 1, 500).astype(int))
    for header in ("latency_ns\n", ""):
        assert truelag.load(write(table(header, str, delays)), unit="ns")["delay"].delay_ns.tolist() == delays.tolist()


def test_irregular_rising_values_with_no_telling_title_get_a_warning_whose_remedy_works(write):
    path = write(table("x_ns\n", str, np.cumsum(np.random.default_rng(0).exponential(10 * MS, 500).astype(int))))
    assert [note for note in truelag.load(path)["delay"].notes if note.is_warning and "--events 1" in note.message]
    assert truelag.load(path, events="1")["period"].ranked_ns.median() < 10 * MS


def test_events_are_gated_and_reported_and_never_replayed(write, tmp_path):
    good, budget = write(table("time_ns\n", str, TICKS)), tmp_path / "budget.toml"
    slow = write(table("time_ns\n", str, TICKS + 50 * MS * (TICKS > SECOND)), "slow.csv")
    cli("budget", good, "-o", budget)
    assert cli_json("check", good, "--budget", budget)["verdict"] == "pass"
    assert cli_json("check", slow, "--budget", budget, status=1)["verdict"] == "fail"
    base, new = (
        [write(table("time_ns\n", str, TICKS * (scale + run) // 1000), f"{scale}-{run}.csv") for run in range(4)]
        for scale in (1000, 1500)
    )
    assert truelag.compare(base, new).verdict == "fail"
    cli("report", slow, "-o", tmp_path / "report.html")
    assert (
        f"period was usually {np.median(PERIODS) / MS:.2f} ms, and at most 52" in (tmp_path / "report.html").read_text()
    )
    refusal("profile", good, "-o", tmp_path / "profile.json")


@given(st.integers(-20, 1100), st.booleans())
def test_midnight_and_a_32_bit_wrap_change_no_delay(write, wrap_row, is_time_of_day):
    delays = 3 * MS + PERIODS
    sent = TICKS[1:] - wrap_row * 2 * MS - 7 * US
    text = time_of_day if is_time_of_day else lambda ns: str(ns // US % 2**32)
    path = write(table("sent,received\n", lambda *times: ",".join(map(text, times)), sent, sent + delays))
    stream = truelag.load(path, **({} if is_time_of_day else {"unit": "us"}))["delay"]
    assert (stream.delay_ns.tolist(), np.diff(stream.sent_ns).tolist()) == (delays.tolist(), PERIODS[1:].tolist())


def test_an_epoch_keeps_its_unit_beside_a_tick_in_another(write):
    ticks = 10**6 + 2 * np.arange(1000)
    late = 100 * MS * (ticks == ticks[500])
    path = write(table("tick,recv\n", lambda tick, ns: f"{tick},{seconds(ns)}", ticks, EPOCH + ticks * MS + late))
    stream = truelag.load(path, sent="tick", received="recv", unit="ms", floor="1ms")["delay"]
    np.testing.assert_allclose(stream.delay_ns, MS + late, atol=US)


def test_a_column_of_seconds_keeps_its_name_once_its_nanoseconds_are_merged(write):
    path = write("secs,nsecs,got_ns\n5,1000,5000003000\n6,1000,6000004000\n")
    assert truelag.load(path, sent="secs", received="got")["delay"].delay_ns.tolist() == [2000, 3000]


@pytest.mark.parametrize("units", ["-,-", "ms,ms"])
def test_a_row_of_units_is_no_loss_and_changes_no_title_that_has_its_own(write, units):
    path = write(f"a_ms,b_ms\n{units}\n0,5\n10,16\n")
    assert truelag.load(path, sent="a_ms", received="b_ms")["delay"].delay_ns.tolist() == [5 * MS, 6 * MS]


def test_timestamps_rounded_to_32_bit_floats_pass_no_gate_and_show_no_false_cause(write):
    sent = 500_000 + np.arange(1000) * 0.02
    rounded = (times.astype(np.float32).astype(float) for times in (sent, sent + 0.0066))
    path = write(table("sent_s,received_s\n", "{},{}".format, *rounded))
    findings = analyse(truelag.load(path)).findings
    assert [(one.code, "steps of 31" in one.message) for one in findings if one.is_warning] == [("coarse-stamps", True)]
    budget = write('[streams.delay]\np50 = "5ms"\n', "budget.toml")
    assert "coarse timestamps" in cli("check", path, "--budget", budget, "--clock-offset", "0", status=3).stdout


def test_timestamps_that_hide_most_delays_are_refused(write):
    rows = "".join(f"{EPOCH + row * MS},{EPOCH + (row + 100 * (row == 4)) * MS}\n" for row in range(5))
    with pytest.raises(truelag.TruelagError, match="too coarse for any delay to show"):
        truelag.load(write(f"sent,received\n{rows}"))


@pytest.mark.parametrize(
    ("text", "options", "flag"),
    [
        ("sent_ms,rtt_ms\n0,1\n10,1\n20,1\n", {"period": "1s"}, "--period"),
        ("rtt_ms\n1\n", {"kind": "phase", "delay": "1"}, "--kind phase"),
        ("rtt_ms\n1\n", {"sheet": "a"}, "--sheet"),
        ("rtt\n1 ms\n", {"unit": "s"}, "--unit"),
        (f"sent,received\n{EPOCH},{EPOCH + 5}\n", {"unit": "ms"}, "--unit"),
        ("t_ms\n1\n2\n", {"events": "1", "floor": 0}, "--floor"),
        ("t_ms\n1\n2\n", {"events": "1", "closed_loop": True, "kind": "one-way"}, "--kind, --closed-loop"),
    ],
)
def test_an_option_that_cannot_apply_gets_a_warning(write, text, options, flag):
    findings = analyse(truelag.load(write(text), **options)).findings
    assert [one for one in findings if one.is_warning and one.code.startswith("un") and flag in one.message]


def test_options_on_an_open_run_are_applied_or_reported(write):
    run = truelag.load(write("sent_ms,received_ms\n0,5\n10,16\n"))
    assert truelag.load(run) is run
    assert truelag.load(run, clock_offset="2ms")["delay"].delay_ns.tolist() == [3 * MS, 4 * MS]
    assert truelag.load(run, kind="round-trip")["delay"].kind == "round_trip"
    (note,) = truelag.load(run, unit="s", delay="1", period=1).notes
    assert (note.code, "--delay, --unit, --period" in note.message, run.notes) == ("unused-option", True, ())


@pytest.mark.parametrize(
    ("text", "flag", "stream"),
    [
        (
            table("seq,sent_ns,received_ns\n", f"{{}},{EPOCH},{{}}".format, np.arange(1000), EPOCH + TICKS),
            "events",
            "period",
        ),
        (table("wall time,torque\n", "{},0.5".format, EPOCH + TICKS), "events", "period"),
        (table("", "{},0.5,3".format, EPOCH + TICKS), "events", "period"),
        (table("seq,rtt_ms\n", "{},5".format, np.arange(100) // 2), "seq", "rtt"),
        (table("seq,rtt_ms\n", "{},5".format, np.arange(100) * 37 % 100 * (-1) ** np.arange(100)), "seq", "rtt"),
    ],
    ids=["frozen", "named times", "unnamed times", "repeats", "unsorted"],
)
def test_the_option_that_a_refusal_names_works(write, text, flag, stream):
    path = write(text)
    remedy = re.search(rf"--{flag} ('.*?'|\w+)(?=\.)", " ".join(refusal("stats", path).split()))
    assert cli_json("stats", path, *shlex.split(remedy[0]))["streams"][stream]["count"]


@pytest.mark.parametrize(
    ("text", "code", "flags"),
    [
        ("rtt_ms\n5\n6\n", "no-send-times", {"period": "10ms"}),
        ("sent_ms,received_ms,delay_s\n0,5,5\n9,14,5\n", "columns-disagree", {"sent": "1", "received": "2"}),
        ("time_s,rtt_ms\n0,5\n1,6\n2,5\n", "guessed-column", {"received": "time"}),
        (table("time_ns\n", str, TICKS), "guessed-column", {"delay": "1"}),
        (table("seq,rtt_ms\n", "{},5".format, 20 * np.arange(50)), "loss-unknown", {"seq": "none"}),
        ("rtt_ms\n" + "5\n" * 50 + "900\n" + "5\n" * 50, "closed-loop", {"closed_loop": True, "period": "10ms"}),
    ],
    ids=lambda value: value if isinstance(value, str) and "\n" not in value else "",
)
def test_the_options_that_a_finding_names_remove_it(write, text, code, flags):
    (finding,) = (one for one in analyse(truelag.load(write(text))).findings if one.code == code)
    assert all(f"--{flag.replace('_', '-')}" in finding.message for flag in flags)
    assert not codes(analyse(truelag.load(write(text), **flags)).findings) & {code, "unused-option"}


def test_cases(cases):
    def stats(name, *flags):
        (only,) = cli_json("stats", cases / "tables" / name, *flags)["streams"].values()
        return only

    ticks, poses = stats("tick_times.csv"), stats("trajectory_tum.txt", "--unit", "s")
    assert (ticks["kind"], ticks["p50_s"], ticks["max_s"]) == ("period", 0.002143, 0.002281)
    assert (poses["kind"], round(poses["rate_hz"], 1)) == ("period", 60)
    mixed = stats("tick_and_epoch.csv", *shlex.split("--sent tick --received recv_time --unit ms --floor 1ms"))
    assert (round(mixed["max_s"], 3), mixed["stalls"]["count"]) == (0.151, 13)
    assert [stats(name)["max_s"] for name in ("midnight.csv", "micros_wrap.csv")] == [0.021257] * 2
    assert "never changes" in refusal("stats", cases / "tables" / "frozen_stamp.csv")
    assert "steps of 31" in cli("stats", cases / "tables" / "float32_stamps.csv").stdout


@pytest.mark.parametrize(
    "row",
    [
        lambda ns: str(np.datetime64(int(ns), "ns")).replace("T", " "),
        lambda ns: f"{ns // SECOND}.{ns % SECOND:09} 1.5 -0.2 0.3 0.6 0.0 0.0 0.8",
    ],
    ids=["KITTI", "TUM"],
)
def test_data_sets_with_no_header_are_events(write, row):
    stream = truelag.load(write(table("", row, EPOCH + TICKS)))["period"]
    assert stream.delay_ns.tolist() == np.diff(TICKS).tolist()


def test_frozen_event_times_are_no_stall_and_a_burst_after_a_stall_is_one(write):
    frozen, stalled = TICKS.copy(), TICKS.copy()
    frozen[50:70], stalled[50:70] = TICKS[49], TICKS[70]
    frozen, stalled = (truelag.load(write(table("time_ns\n", str, ticks)))["period"] for ticks in (frozen, stalled))
    assert frozen.delay_ns.tolist() == np.delete(np.diff(TICKS), range(49, 70)).tolist()
    assert "bad-stamps" in {note.code for note in frozen.notes}
    assert stalled.delay_ns.max() == TICKS[70] - TICKS[49]
