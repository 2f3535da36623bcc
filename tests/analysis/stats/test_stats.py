"""Test a stream's statistics against numpy and against known truths."""

from statistics import NormalDist

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import codes, run_of, stream_of

from truelag.analysis.findings.analyse import analyse
from truelag.analysis.stats.intervals import quantile_interval
from truelag.analysis.stats.summary import describe

NAN = np.nan


@given(st.lists(st.one_of(st.just(NAN), st.integers(0, 300)), min_size=1, max_size=50), st.integers(1, 20))
def test_statistics_agree_with_numpy_and_with_age_sampled_densely(delays, period):
    stats = describe(stream_of(delays, period))
    delays, sent = np.array(delays, dtype=float), np.arange(len(delays)) * period
    assert (stats["count"], stats["lost"]) == (np.sum(~np.isnan(delays)), np.sum(np.isnan(delays)))
    if not stats["count"]:
        assert (stats["p50_s"], stats["age"]) == (None, None)
        return
    wanted = np.nanquantile(delays, [0, 0.5, 0.99, 0.999, 1]) / 1000
    assert [stats[f"{key}_s"] for key in ("min", "p50", "p99", "p999", "max")] == pytest.approx(wanted)
    if stats["age"]:
        arrivals = np.nan_to_num(sent + delays, nan=np.inf)
        last = np.flatnonzero(~np.isnan(delays))[-1]
        end = arrivals[last] if last == len(sent) - 1 else max(arrivals[last], len(sent) * period)
        moments = np.arange(arrivals.min(), end, 0.05) + 0.025
        ages = moments - np.where(arrivals <= moments[:, None], sent, -1).max(axis=1)
        assert (stats["age"]["mean_s"], stats["age"]["max_s"]) == pytest.approx(
            (ages.mean() / 1e3, ages.max() / 1e3), abs=1e-4
        )
        assert (ages <= stats["age"]["p99_s"] * 1000).mean() == pytest.approx(0.99, abs=0.03)


def test_a_steady_link_is_half_a_period_older_than_its_delay_and_has_no_findings():
    analysis = analyse(run_of(stream_of(np.tile([4, 6], 500), period_ms=20)))
    stats = analysis.streams["link"]
    assert (stats["age"]["mean_s"], stats["jitter_s"], stats["rate_hz"]) == pytest.approx((0.015, 0.002, 50), rel=1e-3)
    assert analysis.findings == []


def test_stalls_and_loss_bursts():
    delays = np.full(1000, 2.0)
    delays[100:120] = np.arange(200, 0, -10)
    delays[300:330] = delays[500] = delays[600:602] = NAN
    analysis = analyse(run_of(stream_of(delays)))
    stats = analysis.streams["link"]
    assert stats["loss_bursts"] == {"count": 3, "longest": 30, "lengths": {"1": 1, "2": 1, "30": 1}}
    assert (stats["stalls"]["count"], stats["stalls"]["longest_s"]) == (2, 0.302)
    assert stats["age"]["max_s"] == 0.312
    assert codes(analysis.findings) == {"stalls", "loss-burst", "short-recording"}


def test_independent_losses_are_no_burst():
    delays = np.where(np.random.default_rng(0).random(5000) < 0.1, NAN, 2)
    assert "loss-burst" not in codes(analyse(run_of(stream_of(delays))).findings)


def test_a_pause_is_no_stall_and_a_poisson_sender_has_no_pauses():
    sent = np.arange(1000) * 10 + np.where(np.arange(1000) >= 400, 5000, 0)
    stats = describe(stream_of(np.full(1000, 2), sent_ms=sent))
    assert (stats["pauses"], stats["stalls"]["count"], stats["age"]["max_s"]) == ({"count": 1, "total_s": 5}, 0, 0.012)
    poisson = np.cumsum(np.random.default_rng(0).exponential(100, 100_000))
    stats = describe(stream_of(np.full(100_000, 2), sent_ms=poisson))
    assert (stats["pauses"]["count"], stats["stalls"]["count"]) == (0, 0)


def correlated(rho, count, trials):
    """Return `trials` rows of a first-order autoregression, with a standard deviation of a million."""
    series = np.random.default_rng(1).standard_normal((count, trials))
    for at in range(1, count):
        series[at] = rho * series[at - 1] + np.sqrt(1 - rho**2) * series[at]
    return np.ascontiguousarray(np.rint(series.T * 1e6).astype(np.int64))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("rho", "count", "min_share_limited"),
    [(0, 5000, 0.95), (0.9, 20_000, 0.95), (0.99, 10_000, 0), (0.99, 60_000, 0.9)],
)
def test_intervals_hold_the_truth_on_correlated_data(rho, count, min_share_limited):
    rows = [(row, np.sort(row)) for row in correlated(rho, count, 300)]
    for share in (0.5, 0.99):
        truth = NormalDist().inv_cdf(share) * 1e6
        intervals = [quantile_interval(row, ranked, share) for row, ranked in rows]
        covered = [(low is None or low <= truth) and (high is None or truth <= high) for low, high, _ in intervals]
        assert np.mean(covered) >= 0.93
        assert np.mean([interval.high is not None for interval in intervals]) >= min_share_limited


@pytest.mark.parametrize(
    ("count", "key", "limited"), [(298, "p99", False), (299, "p99", True), (2994, "p999", False), (2995, "p999", True)]
)
def test_an_upper_limit_needs_enough_samples(count, key, limited):
    spread_out = np.arange(count) * 0.618034 % 1
    assert (describe(stream_of(spread_out))["intervals"][key]["high_s"] is not None) == limited


def test_a_tail_of_three_bursts_has_no_upper_limit_however_many_samples():
    delays = np.random.default_rng(0).uniform(1, 2, 100_000)
    for start in (10_000, 50_000, 80_000):
        delays[start : start + 1000] += np.arange(1000, 0, -1)
    interval = describe(stream_of(delays, 1))["intervals"]["p99"]
    assert (interval["high_s"], interval["bursts"]) == (None, 3)
