"""Check tables whose timestamps come from two clocks, with the mistakes that people report."""

import itertools
import json
import re

import numpy as np
import pytest
from bags import points, write_mcap
from clocks import START
from hypothesis import given
from hypothesis import strategies as st
from support import cli, cli_json, codes, refusal, stream_of

import truelag
from truelag.analysis.clocks.stream_findings import clock_faults
from truelag.analysis.findings.analyse import analyse

CLOCK_CODES = {"clock-offset", "clock-drift", "clock-step", "tai-utc", "sim-time"}
TIMES = np.arange(6000) / 100
LATER = TIMES >= 40
JITTER = np.random.default_rng(0).exponential(0.0005, len(TIMES))


@pytest.fixture
def table(write):
    def table(sender=0.0, receiver=0.0, floor=0.003, numbered=True):
        """Write a table of sent and received times with these clock errors in seconds, and return its path."""
        sent, received = (
            START + np.rint(t * 1e9).astype(np.int64) for t in (TIMES + sender, TIMES + floor + JITTER + receiver)
        )
        rows = [("seq", "sent_ns", "received_ns"), *zip(range(len(sent)), sent, received)]
        return write("".join(",".join(map(str, row[not numbered :])) + "\n" for row in rows))

    return table


def clock_findings_and_stats(path, **options):
    analysis = analyse(truelag.load(path, **options))
    return {one.code: one for one in analysis.findings if one.code in CLOCK_CODES}, analysis.streams["delay"]


def advised_flags(message):
    """Return each option with a value that a message advises, as command-line arguments."""
    return [flag.split(" ") for flag in re.findall(r"--(?:floor|clock-offset)[ =]-?\d\w*", message)]


def clock_warnings(*arguments):
    findings = cli_json("stats", *arguments)["findings"]
    return [one for one in findings if one["code"] in CLOCK_CODES and one["severity"] == "warning"]


def assert_every_remedy_works(*arguments, given=()):
    """Assert that a source has a clock warning, and that each option which it advises clears them all."""
    warnings = clock_warnings(*arguments, *given)
    assert warnings
    for warning in warnings:
        assert advised_flags(warning["message"])
        assert not given or "in place of --clock-offset" in warning["message"]
    for flag in {tuple(flag) for warning in warnings for flag in advised_flags(warning["message"])}:
        assert clock_warnings(*arguments, *flag) == [], flag


@pytest.mark.parametrize(
    ("errors", "given"),
    [
        ({"receiver": 3600}, ()),
        ({"sender": 3600}, ()),
        ({"sender": 37}, ()),
        ({"sender": 0.0032}, ()),
        ({"sender": -START / 1e9 + 100}, ()),
        ({"receiver": 0.05 * LATER}, ()),
        ({"receiver": -5 * LATER}, ()),
        ({"sender": 100e-6 * TIMES}, ()),
        ({"receiver": 0.02 * TIMES}, ()),
        ({"receiver": 0.5 * TIMES}, ()),
        ({"sender": 0.0032}, ("--clock-offset", "0")),
        ({"receiver": 37 + 40e-6 * TIMES}, ("--clock-offset", "37s")),
    ],
)
def test_every_option_that_a_finding_advises_works(table, errors, given):
    assert_every_remedy_works(table(**errors), given=given)


def test_the_advised_options_work_on_a_file_that_also_holds_round_trips(write):
    ping = [{"seq": seq, "t": 1.8e9 + t, "val": 3 + 1000 * JITTER[seq]} for seq, t in enumerate(TIMES[:500])]
    one_way = [{**row, "val": row["val"] - 500, "size": 100} for row in ping]
    assert_every_remedy_works(write(json.dumps({"x_values": [], "raw_values": {"ping": ping, "voip": one_way}})))


@pytest.mark.parametrize("offset_s", [37, 3600])
@pytest.mark.parametrize("wrong_clock", ["sensor", "publisher"])
def test_the_advised_options_mend_each_leg_of_a_topic(tmp_path, wrong_clock, offset_s):
    messages = points()[0]
    for at, message in enumerate(messages):
        stamp = message.fields["header"]["stamp"]
        message.fields["header"]["stamp"] = stamp + offset_s * 10**9
        messages[at] = message._replace(published_ns=int(stamp) + 10**6 + offset_s * 10**9 * (wrong_clock != "sensor"))
    assert_every_remedy_works(write_mcap(tmp_path / "topic.mcap", messages))


@pytest.mark.parametrize("unit", ["s", "us"])
def test_floor_refuses_the_drift_of_a_wrong_unit_and_its_remedies_work(write, unit):
    stalled = np.maximum(TIMES + 0.003 + JITTER, 30.15 * (TIMES >= 30))
    rows = "".join(f"{round(sent * 1000) + 10**6},{1.8e9 + at:.6f}\n" for sent, at in zip(TIMES, stalled))
    path, columns = write(f"tick,arrived\n{rows}"), ("--sent", "1", "--received", "2")
    error = refusal("stats", path, *columns, "--unit", unit, "--floor", "3ms")
    assert all(words in error for words in ("1,000 times as fast", "--unit", "`_ms`"))
    (warning,) = clock_warnings(path, *columns, "--unit", unit)
    assert ("1,000 times as fast" in warning["message"], "--floor" in warning["message"]) == (True, False)
    for mended in ((path, "--unit", "ms"), (write(f"tick_ms,arrived\n{rows}"), "--unit", unit)):
        stats = cli_json("stats", *mended, *columns, "--floor", "3ms")["streams"]["delay"]
        assert stats["max_s"] == pytest.approx(0.15, abs=0.001)


def test_a_tick_against_the_epoch(cases):
    arguments = "stats", cases / "tables/tick_and_epoch.csv", "--sent", "tick", "--received", "recv_time"
    stats = cli_json(*arguments, "--unit", "ms", "--floor", "1ms")["streams"]["delay"]
    assert (stats["max_s"], stats["stalls"]["count"]) == (pytest.approx(0.151, abs=0.0005), 13)
    assert "--unit" in refusal(*arguments, "--unit", "s", "--floor", "1ms")


def test_floor_takes_out_the_drift_of_a_cheap_oscillator_and_says_how_large_it_was(table):
    stream = truelag.load(table(receiver=0.02 * TIMES), floor="3ms")["delay"]
    assert np.abs(stream.delay_ns / 1e9 - 0.003 - JITTER).max() < 30e-6
    assert "+2.00%" in stream.notes[-1].message
    assert stream.notes[-1].is_warning


def test_rounding_of_coarse_timestamps_is_no_clock_fault(write):
    sent, received = (np.float32(300_000 + t).tolist() for t in (TIMES[:800:2], (TIMES + 0.006 + JITTER)[:800:2]))
    rows = "".join(f"{seq},{one!r},{other!r}\n" for seq, (one, other) in enumerate(zip(sent, received)))
    assert clock_warnings(write(f"seq,sent_s,received_s\n{rows}")) == []


def test_float32_timestamps_show_no_clock_step(cases):
    assert clock_warnings(cases / "tables/float32_stamps.csv") == []


@pytest.mark.parametrize("flag", [("--floor", "0"), ("--clock-offset", "0"), ("--clock-offset", "5ms")])
def test_a_correction_that_cannot_apply_is_never_ignored(write, flag):
    log = write("ptp4l[1.000]: master offset 5 s2 freq +1 path delay 800\n")
    assert "unused-option" in codes(cli_json("clock", log, *flag)["findings"])
    events = write("time_s\n" + "".join(f"{t}\n" for t in TIMES))
    assert "unused-option" in codes(cli_json("stats", events, "--events", "time_s", *flag)["findings"])
    assert "one clock" in refusal("stats", write("rtt_ms\n1\n2\n"), *flag)
    assert flag[0] in refusal("clock", *flag)


def test_clock_warns_of_unused_options_but_not_of_its_own_default(table, corpus):
    assert cli_json("clock", table())["findings"] == []
    assert codes(cli_json("clock", table(), "--period", "1s")["findings"]) == {"unused-option"}
    assert "unused-option" in codes(
        cli_json("clock", corpus / "captures/ntp_exchange.pcap", "--floor", "0")["findings"]
    )


def test_clock_does_not_overlook_timestamps_that_the_reader_left_out(table):
    result = cli_json("clock", table(sender=-1.0 * (np.abs(TIMES - 30) < 1)))
    assert (result["synchronised"], codes(result["findings"])) == (False, {"bad-stamps"})


def test_ages_of_minus_an_hour(table):
    findings, stats = clock_findings_and_stats(table(sender=3600, floor=2.4))
    assert set(findings) == {"clock-offset"}
    assert "sender's clock is ahead by about 60 min" in findings["clock-offset"].message
    assert "no latency can be stated" in findings["clock-offset"].message
    assert (stats["max_s"], stats["age"]) == (pytest.approx(-3597.6, abs=0.01), None)


@pytest.mark.parametrize(("clock", "offset"), [("sender", -37), ("receiver", 37)])
def test_tai_against_utc_is_named_and_corrected_only_when_asked(table, tmp_path, clock, offset):
    path = table(floor=0.1, **{clock: 37})
    findings, stats = clock_findings_and_stats(path)
    assert set(findings) == {"tai-utc"}
    assert "100 ms remains" in findings["tai-utc"].message
    assert stats["min_s"] == pytest.approx(offset + 0.1, abs=1e-5)
    flag = f"--clock-offset={offset}s"
    assert flag in refusal("profile", path, "-o", tmp_path / "lab.json")
    made = cli_json("profile", path, flag, "-o", tmp_path / "lab.json")
    assert made["channels"]["delay"]["p50_s"] == pytest.approx(0.1 + np.median(JITTER))
    assert "clock offset" in made["channels"]["delay"]["assumed"]


@pytest.mark.parametrize("clock", ["sender", "receiver"])
def test_ages_of_billions_of_seconds(write, clock):
    rows = [(f"{t:.3f}", f"{1.6e9 + t + 0.002:.3f}")[:: 1 if clock == "sender" else -1] for t in TIMES]
    findings, _ = clock_findings_and_stats(
        write("sent_s,received_s\n" + "".join(f"{one},{other}\n" for one, other in rows))
    )
    assert set(findings) == {"sim-time"}


@pytest.mark.parametrize("numbered", [True, False])
def test_wall_time_steps_back_5_s_in_a_loop(table, tmp_path, numbered):
    path = table(-5 * LATER, -5 * LATER, numbered=numbered)
    findings, stats = clock_findings_and_stats(path)
    assert [(one.severity, "1 time, by up to 5 s" in one.message) for one in findings.values()] == [("info", True)]
    assert (stats["period_s"], stats["count"], stats["reordered"]) == (0.01, 6000, 0)
    assert stats["duration_s"] == pytest.approx(60, abs=0.05)
    cli("profile", path, "-o", tmp_path / "lab.json")


@pytest.mark.parametrize(
    ("errors", "expected"),
    [
        ({"receiver": 3600}, {"clock-offset"}),
        ({"sender": 0.02}, {"clock-offset"}),
        ({"receiver": 40e-6 * TIMES}, {"clock-drift"}),
        ({"sender": 20e-6 * TIMES}, {"clock-drift"}),
        ({"sender": 5 + 80e-6 * TIMES}, {"clock-offset", "clock-drift"}),
        ({"receiver": 0.05 * LATER}, {"clock-step"}),
        ({"receiver": -5 * LATER}, {"clock-step"}),
        ({"sender": -5 * LATER}, {"clock-step"}),
        ({"sender": 0.5 * LATER}, {"clock-step"}),
        ({"receiver": np.clip(TIMES - 30, 0, 6) / 12}, {"clock-step"}),
        ({"receiver": 1 - np.clip(TIMES - 30, 0, 6) / 12}, {"clock-step"}),
        ({"sender": -0.006 * LATER}, {"clock-step"}),
        ({"receiver": 2 * LATER + 50e-6 * TIMES}, {"clock-step", "clock-drift"}),
    ],
)
def test_each_fault_is_named_and_the_flag_in_its_message_mends_it(table, errors, expected):
    path = table(**errors)
    findings, _ = clock_findings_and_stats(path)
    assert set(findings) == expected
    assert all("--floor" in one.message and one.severity == "warning" for one in findings.values())
    assert clock_findings_and_stats(path, floor="3ms")[0].keys() <= {"clock-step"}
    corrected = truelag.load(path, floor="3ms")["delay"]
    off = np.abs(corrected.delay_ns / 1e9 - 0.003 - JITTER)
    assert np.count_nonzero(off > 30e-6) <= 12 * ("little by little" in str(findings))  # at a slew's corners
    assert off.max() < 0.003
    assert not [one for one in clock_faults(corrected) if one.severity == "warning"]


@pytest.mark.parametrize(
    "errors",
    [{"receiver": 0.03 * (TIMES < 0.15)}, {"receiver": 0.03 * (LATER & (TIMES < 50))}, {"sender": -100 * (TIMES == 0)}],
    ids=["a slow start", "a queue that goes away", "a latched message"],
)
def test_what_the_path_explains_is_not_blamed_on_a_clock(table, errors):
    assert clock_findings_and_stats(table(**errors))[0] == {}


def test_a_user_may_vouch_for_delays_that_look_like_a_clocks(table, tmp_path):
    path = table(floor=15)
    assert "--clock-offset 0" in refusal("profile", path, "-o", tmp_path / "lab.json")
    assert cli_json("clock", path)["synchronised"] is False
    cli("profile", path, "--clock-offset", "0", "-o", tmp_path / "lab.json")


@given(
    st.integers(0, 10**6),
    st.sampled_from([30, 300, 5000]),
    st.floats(0.05, 200),
    st.floats(0.01, 20),
    st.sampled_from([0, 0.9, 0.99]),
)
def test_a_healthy_stream_raises_none(seed, count, floor_ms, jitter_ms, memory):
    rng = np.random.default_rng(seed)
    noise = rng.exponential(jitter_ms, count + 500).tolist()
    queue = np.array(list(itertools.accumulate(noise, lambda before, new: new + memory * (before - new))))
    delays = floor_ms + queue[500:]
    for begin, length in zip(rng.integers(0, count, 3), rng.uniform(20, 3000, 3)):
        delays[begin:] = np.maximum(delays[begin:], length - 10 * np.arange(count - begin))
    delays[rng.random(count) < 0.03] = np.nan
    assert not codes(clock_faults(stream_of(delays, kind="one_way")))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"floor": 0, "clock_offset": 1}, "not both"),
        ({"floor": "-1ms"}, "not a duration"),
        ({"clock_offset": "37"}, "a unit"),
    ],
)
def test_bad_flags(table, options, message):
    with pytest.raises(truelag.TruelagError, match=message):
        truelag.load(table(), **options)
