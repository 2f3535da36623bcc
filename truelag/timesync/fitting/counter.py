"""A sender's own clock or counter against arrival times, where nothing travels the other way.

The fastest messages mark a floor, and each message's delay above that floor can be known. The floor itself cannot.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from truelag.core.errors import TruelagError
from truelag.core.stream import Ints
from truelag.core.units import MS
from truelag.timesync.fitting.convex_hull import WANDER_PPM, Points, checked_wander, whole_numbers
from truelag.timesync.fitting.minimum_delay import PLAIN_NS, above_floor, find_jumps

_RESET_NS = 100 * MS
_HEAP = 8
_WRAPS = (2**8, 2**16, 2**32)


class CounterFit(NamedTuple):
    """Get one from `fit_counter`. The arrays have a value for each message, as given."""

    delay_ns: Ints  # above the unknown floor
    unwrapped: Ints  # the counter
    tick_ns: float  # the local time that one count really takes
    resets: Ints  # the places of the messages with which the counter started anew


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
    counts, arrivals = whole_numbers(counter=counter, received=received)
    wander = checked_wander(wander_ppm)
    if (tick_ns is not None and not 0 < tick_ns < np.inf) or (wrap is not None and wrap < 2):
        raise TruelagError(f"tick_ns must be above 0 and wrap above 1, not {tick_ns!r} and {wrap!r}.")
    steps, gaps = np.diff(counts), np.diff(arrivals)
    wrap = wrap or _wrap_of(counts)
    wrap = wrap if wrap and len(counts) and np.ptp(counts) < wrap else None
    if wrap:
        steps = (steps + wrap // 2) % wrap - wrap // 2
    if not np.any(steps > 0):
        raise TruelagError("counter never goes up. Give at least two messages, in order of arrival.")
    tick = tick_ns or _rough_tick(steps, gaps)
    if wrap:  # an outage can hide whole turns. A stall hides none, and its messages then come in a heap
        counted, ahead = np.cumsum(steps), np.minimum(np.arange(len(steps)) + _HEAP, len(steps) - 1)
        heap = arrivals[ahead + 1] - arrivals[1:] < (counted[ahead] - counted) * tick / 2
        turns = np.maximum(np.rint((gaps / tick - steps) / wrap), 0).astype(np.int64)
        steps = steps + wrap * turns * ((steps != np.median(steps)) & ~heap)
    counts = counts[0] + np.append(0, np.cumsum(steps))

    lags = np.append(0, np.cumsum(gaps - steps * tick))
    floor = Points(np.append(0, np.cumsum(steps * tick)), lags)
    jumps = find_jumps(floor, arrivals, PLAIN_NS, certain=steps < 0)
    resets = [jump.at for jump in jumps if jump.clean or abs(jump.size_ns) > _RESET_NS]
    delays, slope = above_floor(floor, resets, wander)
    return CounterFit(delays, counts, tick * (1 + slope), np.array(resets, dtype=np.int64))


def _wrap_of(counts: Ints) -> int | None:
    """A usual size, if the counter's falls are ordinary steps but for it."""
    steps = np.diff(counts)
    for size in _WRAPS if np.any(steps > 0) else ():
        falls = steps[steps < -size // 2] + size
        if len(falls) and 0 < np.median(falls) <= max(size / 10, 2 * np.median(steps[steps > 0])):
            return size
    return None


def _rough_tick(steps: Ints, gaps: Ints) -> float:
    """The median over spans of many messages, so that neither bursts nor resets count."""
    starts = np.arange(0, len(steps), max(len(steps) // 32, 1))
    counted, elapsed = np.add.reduceat(steps, starts), np.add.reduceat(gaps, starts)
    ticks = elapsed[counted > 0] / counted[counted > 0]
    if not len(ticks) or np.median(ticks) <= 0:
        raise TruelagError("received does not go up with counter. Give the messages in order of arrival.")
    return float(np.median(ticks))
