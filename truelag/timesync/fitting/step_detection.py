"""Detect from timestamps alone where a clock may have been stepped or slewed.

A clock that moves makes one direction look slower and the other faster. Queueing only ever makes them slower.
"""

from __future__ import annotations

from typing import Iterator, NamedTuple

import numpy as np

from truelag.core.stream import Floats, Ints, true_runs
from truelag.timesync.fitting.convex_hull import Points
from truelag.timesync.fitting.segment import MAX_SKEW, Exchanges

_FIRST_BLOCK, _GROWTH, _MIN_BLOCKS = 8, 4, 5
_NOISE_FACTOR = 4  # multiplies the median roughness of a floor
_RAMP_BLOCKS = 4
_MIN_BLOCKS_FOR_MATCH = 16  # with fewer, the estimate of a floor's roughness is too uncertain
_CONTEXT_BLOCKS = 8  # on each side of a move. Their floor is rarely all queued
_MAX_MARGIN = 4  # exchanges


class SuspectedStep(NamedTuple):
    """Mark that a clock may have moved after the exchange with index `first`, and before that with index `last`."""

    first: int
    last: int
    is_gradual: bool


def median_skew(exchanges: Exchanges) -> float:
    """Return the median slope between consecutive blocks of exchanges, which steps do not disturb."""
    above, below = exchanges.constraints()
    size = max(len(above.times) // 32, 1)
    skew = 0.0
    for _ in range(2):  # the first round's slope removes the bias from the second's choice of points
        floors = ((1, above.block_minima(size, skew)), (-1, below.block_minima(size, -skew)))
        slopes = np.concatenate([sign * np.diff(v) / np.maximum(np.diff(t), 1) for sign, (t, v) in floors])
        skew = float(np.median(slopes)) if len(slopes) > 4 else 0.0
    return skew


def contradictions_ns(exchanges: Exchanges, skew: float) -> Floats:
    """Return how far each exchange contradicts the next, beyond what any rate explains. It is negative if not."""
    sent, received, low, high = exchanges
    rise = (low[1:] - high[:-1]) - skew * (received[1:] - sent[:-1])
    fall = (low[:-1] - high[1:]) - skew * (received[:-1] - sent[1:])
    excess: Floats = np.maximum(rise, fall) - MAX_SKEW * (np.maximum(received[1:], received[:-1]) - sent[:-1])
    return excess


def find_suspected_steps(exchanges: Exchanges, wander: float) -> list[SuspectedStep]:
    """Return the clearest steps and slews, in order. Smaller ones may lie between them."""
    skew = median_skew(exchanges)
    first, end = true_runs(contradictions_ns(exchanges, skew) > 0)
    steps = [SuspectedStep(int(start), int(stop), is_gradual=False) for start, stop in zip(first, end)]
    above, below = exchanges.constraints()
    forward, back = above.detrended(skew), below.detrended(-skew)
    size = _FIRST_BLOCK if len(forward) >= 20 * _FIRST_BLOCK else _FIRST_BLOCK // _GROWTH
    while not steps and len(forward) >= _MIN_BLOCKS * size:  # longer blocks have smoother floors, but blur the time
        starts = np.arange(0, len(forward), size)
        steps = sorted(
            step
            for pair in ((forward, back), (back, forward))
            for step in _opposite_moves(*pair, above, starts, wander)
        )
        size *= _GROWTH
    if not steps:
        return []
    # The start of a slew is invisible, and a queue can hide a step. So each range is widened by a margin, and then on
    # to exchanges that met no queue.
    widths, last_row = exchanges.high - exchanges.low, len(forward) - 1
    unqueued = np.concatenate(([0], np.flatnonzero(widths <= np.quantile(widths, 0.75)), [last_row]))
    margin = min(max(last_row // 50, 1), _MAX_MARGIN)
    return [
        SuspectedStep(
            int(unqueued[np.searchsorted(unqueued, max(start - margin, 0), side="right") - 1]),
            int(unqueued[np.searchsorted(unqueued, min(stop + margin, last_row))]),
            is_gradual,
        )
        for start, stop, is_gradual in steps
    ]


def _opposite_moves(
    rising: Floats, falling: Floats, points: Points, starts: Ints, wander: float
) -> Iterator[SuspectedStep]:
    """Yield the ranges in which one direction's floor rises while the other's falls, for blocks at `starts`."""
    ups, downs = np.minimum.reduceat(rising, starts), np.minimum.reduceat(falling, starts)
    up_noise, down_noise = (_NOISE_FACTOR * float(np.median(np.abs(np.diff(floor, 2)))) + 2 for floor in (ups, downs))
    # Each block is judged by its neighbours, because a step inside it gives it the lower floor in both directions.
    # Beyond the ends, nothing counts against a step.
    ups, downs = (np.pad(floor, 1, constant_values=np.inf) for floor in (ups, downs))
    edges = np.concatenate(([0], starts, [len(rising)] * 2))
    times = points.times[np.minimum(edges, len(rising) - 1)]
    allowed = wander * (times[3:] - times[:-3]) / 3  # per block, as a false alarm costs little
    rise = ups[2:] - np.minimum(ups[:-2], ups[1:-1]) - allowed
    fall = downs[:-2] - np.minimum(downs[2:], downs[1:-1]) - allowed
    # Both moves must be significant, or one must be very significant and the other of about the same size.
    significance = np.minimum(rise / up_noise, fall / down_noise), np.maximum(rise / up_noise, fall / down_noise)
    matched = (significance[0] > 0.5) & (significance[1] > 2) & (np.minimum(rise, fall) > np.maximum(rise, fall) / 2)
    for start, stop in zip(*true_runs((significance[0] > 1) | (matched & (len(starts) >= _MIN_BLOCKS_FOR_MATCH)))):
        begin, end = edges[start], edges[stop + 2]
        rising_part, falling_part = rising[begin:end], falling[begin:end]
        half = min(ups[stop + 1] - rising_part.min(), downs[start] - falling_part.min()) / 2
        before = begin + np.flatnonzero(rising_part <= rising_part.min() + min(up_noise, half))[-1]
        after = begin + np.flatnonzero(falling_part <= falling_part.min() + min(down_noise, half))[0]
        if before > after:  # both floors were low at once, which no clock can cause
            continue
        first, last = edges[max(start - _CONTEXT_BLOCKS, 0)], edges[min(stop + 2 + _CONTEXT_BLOCKS, len(edges) - 1)]
        lasting = max(
            _floor_rise(rising[first:last], after - first), _floor_rise(falling[first:last][::-1], last - 1 - before)
        )
        if lasting > np.minimum(rise, fall)[start:stop].max() / 2:
            yield SuspectedStep(int(before), int(after), is_gradual=stop - start >= _RAMP_BLOCKS)


def _floor_rise(values: Floats, at: int) -> float:
    """Return how much higher the lowest value from index `at` on is than the lowest one up to it.

    Queues can lift the floor of a block or two, which looks like a move. Over a longer time, only a real move shows.
    """
    return float(values[at:].min() - values[: at + 1].min())
