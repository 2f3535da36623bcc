"""Fit a sender's own clock or counter to the arrival times, where nothing travels in the other direction.

The fastest messages mark a floor. Each message's delay above that floor can be measured, but the floor itself cannot.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from truelag.core import counters
from truelag.core.errors import TruelagError
from truelag.core.stream import Ints
from truelag.core.units import MS
from truelag.timesync.fitting.convex_hull import WANDER_PPM, Points, as_int64_arrays, wander_from_ppm
from truelag.timesync.fitting.minimum_delay import find_jumps, heights_above_floor

_MIN_RESET_NS, _MIN_NOISY_RESET_NS = 10 * MS, 100 * MS  # of a jump in the floor, amid little jitter or much
_BURST_MESSAGES = 8


class CounterFit(NamedTuple):
    """Hold the result of `fit_counter`. `delay_ns` and `unwrapped` have a value for each message, in order."""

    delay_ns: Ints  # above the unknown floor
    unwrapped: Ints  # the counter, continued across wraps
    tick_ns: float  # the local time that one count really takes
    resets: Ints  # the indices of the messages at which the counter restarted


def fit_counter(
    counter: ArrayLike,
    received: ArrayLike,
    *,
    tick_ns: float | None = None,
    wrap: int | None = None,
    wander_ppm: float = WANDER_PPM,
) -> CounterFit:
    """Find each message's delay above the floor, from a sensor's frame number, tick count or own time.

    Args:
        counter, received: int64, in order of arrival. `received` is local time in ns.
        tick_ns: about how long one count takes. Estimated otherwise.
        wrap: the number of values that the counter has. 2**8, 2**16 and 2**32 are recognised.
        wander_ppm: how far the sensor's rate may stray from its mean.
    """
    counts, arrivals = as_int64_arrays(counter=counter, received=received)
    wander = wander_from_ppm(wander_ppm)
    if (tick_ns is not None and not 0 < tick_ns < np.inf) or (wrap is not None and wrap < 2):
        raise TruelagError(f"tick_ns must be above 0 and wrap above 1, not {tick_ns!r} and {wrap!r}.")
    steps, gaps = np.diff(counts), np.diff(arrivals)
    wrap = wrap or counters.infer_size(counts)
    wrap = wrap if wrap and len(counts) and np.ptp(counts) < wrap else None
    if wrap:
        steps = counters.shortest_steps(steps, wrap)
    if not np.any(steps > 0):
        raise TruelagError("counter never goes up. Give at least two messages, in order of arrival.")
    tick = tick_ns or _estimate_tick_ns(steps, gaps)
    if wrap:
        # An outage can hide whole wraps. A stall hides none, and its messages then arrive in a burst.
        counted, ahead = np.cumsum(steps), np.minimum(np.arange(len(steps)) + _BURST_MESSAGES, len(steps) - 1)
        is_burst = arrivals[ahead + 1] - arrivals[1:] < (counted[ahead] - counted) * tick / 2
        may_be_outage = (steps != np.median(steps)) & ~is_burst
        steps = steps + wrap * counters.hidden_wraps(steps, gaps / tick, wrap) * may_be_outage
    counts = counters.rebuild(counts[0], steps)

    lags = np.append(0, np.cumsum(gaps - steps * tick))
    floor = Points(np.append(0, np.cumsum(steps * tick)), lags)
    jumps = find_jumps(floor, arrivals, _MIN_RESET_NS, certain=steps < 0)
    resets = [jump.row for jump in jumps if jump.is_clean or abs(jump.size_ns) > _MIN_NOISY_RESET_NS]
    delays, slope = heights_above_floor(floor, resets, wander)
    return CounterFit(delays, counts, tick * (1 + slope), np.array(resets, dtype=np.int64))


def _estimate_tick_ns(steps: Ints, gaps: Ints) -> float:
    """Return the median time per count over spans of many messages, so that neither bursts nor resets affect it."""
    starts = np.arange(0, len(steps), max(len(steps) // 32, 1))
    counted, elapsed = np.add.reduceat(steps, starts), np.add.reduceat(gaps, starts)
    ticks = elapsed[counted > 0] / counted[counted > 0]
    if not len(ticks) or np.median(ticks) <= 0:
        raise TruelagError("received does not go up with counter. Give the messages in order of arrival.")
    return float(np.median(ticks))
