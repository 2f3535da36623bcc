"""A sender's own clock or counter against arrival times, where nothing travels the other way.

The fastest messages mark a floor, and each message's delay above that floor can be known. The floor itself cannot.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from truelag.core.errors import TruelagError
from truelag.core.stream import Floats, Ints
from truelag.core.units import MS, SECOND
from truelag.timesync.envelope import WANDER_PPM, Ceiling, Points, checked_wander, whole_numbers

_RESET_NS = 100 * MS
_WINDOW_NS, _WINDOW_MESSAGES = 5 * SECOND, 64  # how long a floor must stay away, to have moved
_FEWEST = 8
_WRAPS = (2**8, 2**16, 2**32)


class CounterFit(NamedTuple):
    """Get one from `fit_counter`. The arrays have a value for each message, as given."""

    delay_ns: Ints  # above the unknown floor
    unwrapped: Ints  # the counter
    tick_ns: float  # the local time that one count really takes
    resets: Ints  # the places of the messages with which the counter started anew


class Jump(NamedTuple):
    at: int  # the first message after it
    size_ns: int
    clean: bool  # the delays on both sides keep close to their floors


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
    wrap = wrap or next((size for size in _WRAPS if len(steps) and 0.9 * size < -steps.min() < size), None)
    if wrap and np.ptp(counts) < wrap:
        steps = (steps + wrap // 2) % wrap - wrap // 2
    if not np.any(steps > 0):
        raise TruelagError("counter never goes up. Give at least two messages, in order of arrival.")
    tick = tick_ns or _rough_tick(steps, gaps)
    if wrap and np.ptp(counts) < wrap:  # an outage can hide whole turns. A stall, which skips no count, does not
        skipped = steps != np.median(steps)
        steps = steps + skipped * wrap * np.maximum(np.rint((gaps / tick - steps) / wrap), 0).astype(np.int64)
    counts = counts[0] + np.append(0, np.cumsum(steps))

    lags = np.append(0, np.cumsum(gaps - steps * tick))
    resets = [jump.at for jump in find_jumps(arrivals, lags, _RESET_NS, certain=steps < 0)]
    delays, slope = above_floor(np.append(0, np.cumsum(steps * tick)), lags, resets, wander)
    return CounterFit(delays, counts, tick * (1 + slope), np.array(resets, dtype=np.int64))


def find_jumps(times_ns: Ints, lags: Floats, least_ns: float, certain: ArrayLike = False) -> list[Jump]:
    """Where the floor of `lags` moves from one message to the next, and stays. After a stall it comes back.

    A few messages at either end show no floor, unless the change to or from them is `certain` to be a clock's.
    """
    changes = np.diff(lags)
    excused = np.broadcast_to(certain, changes.shape)
    times_ns = np.maximum.accumulate(times_ns)
    jumps: list[Jump] = []
    places = np.flatnonzero(np.abs(changes) > least_ns) + 1
    nearby = lags[np.clip(places[:, None] + np.arange(-_FEWEST, _FEWEST), 0, len(lags) - 1)]
    lasting = (nearby[:, _FEWEST:].min(axis=1) - nearby[:, :_FEWEST].min(axis=1)) / changes[places - 1] > 0.5
    for at in places[lasting].tolist():
        since = jumps[-1].at if jumps else 0
        first = min(int(np.searchsorted(times_ns, times_ns[at - 1] - _WINDOW_NS)), at - _WINDOW_MESSAGES)
        end = max(int(np.searchsorted(times_ns, times_ns[at] + _WINDOW_NS)), at + _WINDOW_MESSAGES)
        before, after = lags[max(first, since) : at], lags[at:end]
        size, change = after.min() - before.min(), changes[at - 1]
        sudden = max(lags[at] - after.min(), lags[at - 1] - before.min()) < abs(size) / 2
        if sudden and size / change > 0.5 and (min(len(before), len(after)) >= _FEWEST or excused[at - 1]):
            spread = max(np.median(side[:_WINDOW_MESSAGES]) - side.min() for side in (before[::-1], after))
            jumps.append(Jump(at, round(size), bool(spread < abs(size) / 5)))
    return jumps


def above_floor(times: Floats, lags: Floats, breaks: list[int], wander: float) -> tuple[Ints, float]:
    """Each lag's height above a floor that starts anew at each break, and that floor's slope."""
    pieces = [Points(t - t[0], v - v[0]) for t, v in zip(np.split(times, breaks), np.split(lags, breaks))]
    slope = max(pieces, key=lambda piece: len(piece.times)).hull_slope() or 0.0
    heights = [piece.values - Ceiling(piece, slope - wander, slope + wander)(piece.times) for piece in pieces]
    return np.maximum(np.rint(np.concatenate(heights)), 0).astype(np.int64), slope


def _rough_tick(steps: Ints, gaps: Ints) -> float:
    """The median over spans of many messages, so that neither bursts nor resets count."""
    starts = np.arange(0, len(steps), max(len(steps) // 32, 1))
    counted, elapsed = np.add.reduceat(steps, starts), np.add.reduceat(gaps, starts)
    ticks = elapsed[counted > 0] / counted[counted > 0]
    if not len(ticks) or np.median(ticks) <= 0:
        raise TruelagError("received does not go up with counter. Give the messages in order of arrival.")
    return float(np.median(ticks))
