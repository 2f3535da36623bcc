"""Test a loop's findings, and the attribution of its spikes."""

import numpy as np
import pytest
from loops import correlated, lateness_us, loop_run, stalled
from support import codes

from truelag.analysis.findings.analyse import analyse
from truelag.analysis.loops.summary import describe_loops

CYCLES = 20_000
SAMPLES = CYCLES // 50


def with_stalls(rng, cycles, length_ms=8):
    """Return a loop's lateness in microseconds, with a stall at each of these cycles."""
    late = lateness_us(rng, CYCLES)
    for cycle in cycles:
        late = stalled(late, cycle, length_ms)
    return late


def busy_host(rng):
    """Return host readings that wander and spike, independently of the loop."""
    return {
        "cpu_busy_ns": 1e7 * np.exp(0.5 * correlated(rng, SAMPLES, 0.97)),
        "cpu_wait_ns": 1e4 * np.exp(2 * correlated(rng, SAMPLES, 0.5)),
        "involuntary_switches": rng.poisson(0.3, SAMPLES),
        "voluntary_switches": rng.poisson(50, SAMPLES),
        "minor_faults": 100 * (rng.random(SAMPLES) < 0.02),
        "cpu_stolen_ns": 1e7 * (correlated(rng, SAMPLES) > 1),
    }


def causes(run):
    """Return the codes of the causes that the loop's spikes coincided with."""
    return [one["code"] for one in describe_loops(run)["arm"]["coincidences"]]


def test_one_stall_is_located_in_its_span():
    rng = np.random.default_rng(0)
    spans = {name: np.c_[np.arange(CYCLES) + 0.4, np.full(CYCLES, 0.01)] for name in ("policy", "estimator")}
    spans["policy"][6999, 1] = 30
    run = loop_run(with_stalls(rng, [7000], 30), spans=spans, host=busy_host(rng))
    worst, second = describe_loops(run)["arm"]["worst_cycles"][:2]
    assert (worst["cycle"], worst["time"]) == (7000, "1970-01-01T00:00:07.000+00:00")
    assert worst["at_s"] == pytest.approx(7, abs=0.001)
    assert (worst["coincided_with"], second["coincided_with"]) == (["'policy' took 30 ms, usually 10 µs"], [])
    assert abs(second["cycle"] - 7000) > 30  # the cycles that catch up are the same spike
    assert {"missed-deadlines", "spike-cause"} <= codes(analyse(run).findings)


@pytest.mark.parametrize(("name", "command"), [("arm", "truelag reference"), ("reference", "truelag doctor")])
def test_misses_with_no_cause_lead_to_the_next_command(name, command):
    findings = analyse(loop_run(with_stalls(np.random.default_rng(0), [7000], 200), name)).findings
    assert command in next(one.remedy for one in findings if one.code == "missed-deadlines")


def test_long_collections_are_named_and_harmless_ones_are_not():
    rng = np.random.default_rng(1)
    cycles = np.arange(1000, CYCLES, 2000)
    harmless = np.c_[np.arange(0, CYCLES, 3) + 0.3, np.full(CYCLES // 3 + 1, 0.02)]
    assert causes(loop_run(with_stalls(rng, cycles), collections=harmless)) == []
    long = np.c_[cycles - 0.5, np.full(len(cycles), 8.0)]
    assert causes(loop_run(with_stalls(rng, cycles), collections=np.r_[harmless, long])) == ["gc"]


def test_a_span_that_another_thread_always_has_open_is_not_blamed():
    rng = np.random.default_rng(2)
    lengths = rng.uniform(20, 60, 490)
    spans = {"inference": np.c_[np.cumsum(lengths) - lengths, lengths]}
    assert causes(loop_run(with_stalls(rng, range(1000, CYCLES, 1000)), spans=spans)) == []


@pytest.mark.parametrize(
    ("column", "code"), [("major_faults", "major-faults"), ("cpu_wait_ns", "cpu-wait"), ("cpu_busy_ns", "cpu-load")]
)
def test_a_cause_on_the_host_is_found_among_bystanders(column, code):
    rng = np.random.default_rng(3)
    cycles = rng.choice(np.arange(510, CYCLES - 500, 500), 8, replace=False)
    host = {"major_faults": np.zeros(SAMPLES), **busy_host(rng)}
    host[column][cycles // 50] += 5e7
    assert causes(loop_run(with_stalls(rng, cycles), host=host)) == [code]


@pytest.mark.slow
def test_chance_is_seldom_taken_for_a_cause():
    def trial(seed):
        rng = np.random.default_rng(seed)
        late = with_stalls(rng, rng.integers(100, CYCLES - 100, seed % 25), 2 + seed % 30)
        return bool(causes(loop_run(late, host=busy_host(rng))))

    assert sum(map(trial, range(300))) <= 3


def test_the_longest_run_tells_misses_in_a_row_from_scattered_ones():
    scattered, together = np.full((2, 10_000), 50.0)
    scattered[100:8700:200] = together[5000:5043] = 900
    one, other = (analyse(loop_run(late)).streams["arm/lateness"] for late in (scattered, together))
    assert one["p99_s"] == other["p99_s"]
    assert [(stats["misses"]["count"], stats["misses"]["longest_run"]) for stats in (one, other)] == [(43, 1), (43, 43)]


@pytest.mark.parametrize(
    ("late", "expected"),
    [
        (np.full(1000, 50), set()),
        (np.arange(1000) * 0.1 + 50, set()),
        (np.arange(1000) * 80, {"off-rate", "missed-deadlines"}),
        ([], {"no-cycles"}),
        ([50, 60, 50], {"short-recording"}),
    ],
)
def test_findings(late, expected):
    assert codes(analyse(loop_run(late)).findings) == expected
