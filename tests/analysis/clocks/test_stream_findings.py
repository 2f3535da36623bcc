"""Check tables whose timestamps come from two clocks, with the mistakes that people report."""

import itertools

import numpy as np
import pytest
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
