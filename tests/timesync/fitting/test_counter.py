"""Check the fit of a sensor's counter on simulated frames whose delays are known."""

import numpy as np
import pytest
from clocks import START
from hypothesis import given
from hypothesis import strategies as st

import truelag
from truelag.timesync import fit_counter


def frames(seed=0, count=30_000, skew_ppm=80, loss=0.05, stall_s=0.0):
    """Return a 500 Hz sensor's frame numbers, arrival times and true delays above the floor, in order of arrival."""
    rng = np.random.default_rng(seed)
    numbers = np.flatnonzero(rng.random(count) >= loss)
    sent = numbers * 2e6 * (1 + skew_ppm * 1e-6)
    delays = rng.exponential(5e5, len(sent)) + np.where(sent > 20e9, np.maximum(20e9 + stall_s * 1e9 - sent, 0), 0)
    order = np.argsort(sent + delays)
    return numbers[order], START + (sent + delays + 7e6)[order].astype(np.int64), delays[order]


@given(st.integers(0, 1000), st.floats(-100, 100), st.sampled_from([None, 2**8, 2**16, 2**32]), st.integers(0, 2**32))
def test_delays_above_the_floor_are_recovered_through_skew_loss_and_wrap(seed, skew_ppm, wrap, first):
    numbers, received, delays = frames(seed, 4000, skew_ppm)
    result = fit_counter((numbers + first) % wrap if wrap else numbers, received)
    assert np.abs(result.delay_ns - delays).max() < 20_000
    assert result.tick_ns == pytest.approx(2e6 * (1 + skew_ppm * 1e-6), rel=2e-6)
    assert (np.ptp(result.unwrapped - numbers), len(result.resets)) == (0, 0)


def test_a_long_stall_is_delay_and_no_reset():
    numbers, received, delays = frames(stall_s=8)
    result = fit_counter(numbers, received, tick_ns=2e6)
    assert len(result.resets) == 0
    assert np.abs(result.delay_ns - delays).max() < 20_000


def test_an_outage_of_several_turns_of_a_small_counter():
    numbers, received, _ = frames()
    kept = (numbers < 5000) | (numbers > 6000)
    result = fit_counter(numbers[kept] % 100, received[kept], wrap=100)
    assert np.ptp(result.unwrapped - numbers[kept]) == 0


def test_a_stall_of_several_turns_with_a_frame_lost_as_it_begins():
    numbers, received, _ = frames(loss=0)
    received = np.where((numbers >= 5000) & (numbers < 6500), received[6500], received)
    kept = numbers != 5000
    assert np.ptp(fit_counter(numbers[kept] % 256, received[kept]).unwrapped - numbers[kept]) == 0


def test_a_counter_that_wraps_every_few_messages():
    numbers, received, delays = frames(loss=0)
    assert np.abs(fit_counter(numbers * 10_000 % 2**16, received).delay_ns - delays).max() < 20_000


@pytest.mark.parametrize("jump", [-10_000, 10**9, -25, 25])
@pytest.mark.parametrize("wrap", [2**16, 2**62])
def test_a_reset_starts_a_new_floor(jump, wrap):
    numbers, received, delays = frames()
    kept = (numbers < 10_000) | (numbers > 10_100)
    numbers, received, delays = numbers[kept], received[kept], delays[kept]
    result = fit_counter((numbers + jump * (numbers > 10_000)) % wrap, received, wrap=wrap)
    assert result.resets.tolist() == [np.argmax(numbers > 10_000)]
    assert np.abs(result.delay_ns - delays).max() < 20_000


@pytest.mark.parametrize(("counter", "received"), [([], []), ([3, 3], [0, 1]), ([1, 2], [5, 0])])
def test_bad_input(counter, received):
    with pytest.raises(truelag.TruelagError, match="order of arrival"):
        fit_counter(counter, received)
