"""Check the stability statistics against allantools and against closed forms.

tests/test_real_clock_recordings.py checks them against the values that NIST and Stable32 publish.
"""

import numpy as np
import pytest

from truelag.core.units import MS
from truelag.timesync.stability import stability

PERIOD_NS, PERIOD_S = 125 * MS, 0.125


def column(curve, key):
    return [point[key] for point in curve]


@pytest.mark.parametrize("name", ["adev", "oadev", "mdev", "tdev", "mtie"])
def test_each_curve_agrees_with_allantools(extra, name):
    oracle, rng = getattr(extra("allantools"), name), np.random.default_rng(0)
    for count in (12, 13, 41, 1000, 4097):
        white = rng.normal(0, 1e-6, count)
        for phase in (white, white.cumsum(), white.cumsum().cumsum(), 37 + white + 80e-6 * np.arange(count)):
            curve = stability(np.arange(count) * PERIOD_NS, phase)[name]
            taus, values, *_ = oracle(phase - phase[0], rate=1 / PERIOD_S, taus=np.array(column(curve, "tau_s")))
            assert column(curve, "tau_s") == list(taus)
            np.testing.assert_allclose(column(curve, "value"), values, rtol=1e-7)


def test_a_linear_frequency_drift_has_the_textbook_deviations():
    drift, times_s = 1e-9, np.arange(1001) * PERIOD_S
    result = stability(np.arange(1001) * PERIOD_NS, drift * times_s**2 / 2)
    taus = np.array([1, 2, 4, 8, 10, 16, 32, 64, 100, 128]) * PERIOD_S
    allan = drift * taus / np.sqrt(2)
    for name, expected in {"adev": allan, "oadev": allan, "mdev": allan, "tdev": taus * allan / np.sqrt(3)}.items():
        assert column(result[name], "tau_s") == list(taus)
        np.testing.assert_allclose(column(result[name], "value"), expected, rtol=1e-6)


def test_short_gaps_are_filled_and_a_long_gap_ends_the_segment():
    slots = np.delete(np.arange(300), [50, 51, *range(200, 210)])
    result = stability(slots * PERIOD_NS, slots * 1e-6)
    assert (result["count"], result["period_s"]) == (200, PERIOD_S)
    assert column(result["mtie"], "value") == pytest.approx([1e-6 * (2**power - 1) for power in range(1, 8)])
    assert stability(slots[:11] * PERIOD_NS, slots[:11] * 1e-6) is None
