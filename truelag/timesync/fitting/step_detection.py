"""Finding, from bare stamps, where a clock may have been stepped or slewed.

A clock that moves makes one direction look slower and the other faster. Queueing only ever makes them slower.
"""

from __future__ import annotations

from typing import Iterator, NamedTuple

import numpy as np

from truelag.core.stream import Floats, Ints, true_runs
from truelag.timesync.fitting.convex_hull import Points
from truelag.timesync.fitting.segment import MAX_SKEW, Exchanges

_FIRST_BLOCK, _GROWTH, _MIN_BLOCKS = 8, 4, 5
_SIGNIFICANT = 4  # times the usual roughness of a floor
_RAMP_BLOCKS = 4
_MANY_BLOCKS = 16  # with fewer, a floor's roughness is itself too roughly known
_GUARD = 4  # exchanges


class Shift(NamedTuple):
    """The clock moved after the exchange `first`, and before `last`."""

    first: int
    last: int
    gradual: bool


def usual_skew(exchanges: Exchanges) -> float:
    """The median slope from block to block, which steps do not disturb."""
    above, below = exchanges.sides()
    size = max(len(above.times) // 32, 1)
    skew = 0.0
    for _ in range(2):  # the first round's slope makes the second's choice of points a fair one
        floors = ((1, above.lowest(size, skew)), (-1, below.lowest(size, -skew)))
        slopes = np.concatenate([sign * np.diff(v) / np.maximum(np.diff(t), 1) for sign, (t, v) in floors])
        skew = float(np.median(slopes)) if len(slopes) > 4 else 0.0
    return skew


def jumps(exchanges: Exchanges, skew: float) -> Floats:
    """By how much each exchange contradicts the next, beyond anything that a rate could explain. Negative if not."""
    sent, received, low, high = exchanges
    rise = (low[1:] - high[:-1]) - skew * (received[1:] - sent[:-1])
    fall = (low[:-1] - high[1:]) - skew * (received[:-1] - sent[1:])
    excess: Floats = np.maximum(rise, fall) - MAX_SKEW * (np.maximum(received[1:], received[:-1]) - sent[:-1])
    return excess


def find_shifts(exchanges: Exchanges, wander: float) -> list[Shift]:
    """The plainest shifts, in order. Subtler ones may lie between them."""
    skew = usual_skew(exchanges)
    first, end = true_runs(jumps(exchanges, skew) > 0)
    shifts = [Shift(int(one), int(other), gradual=False) for one, other in zip(first, end)]
    above, below = exchanges.sides()
    out, back = above.level(skew), below.level(-skew)
    size = _FIRST_BLOCK if len(out) >= 20 * _FIRST_BLOCK else _FIRST_BLOCK // _GROWTH
    while not shifts and len(out) >= _MIN_BLOCKS * size:  # longer blocks have smoother floors, and show less
        starts = np.arange(0, len(out), size)
        shifts = sorted(
            shift for pair in ((out, back), (back, out)) for shift in _opposed(*pair, above, starts, wander)
        )
        size *= _GROWTH
    if not shifts:
        return []
    # A slew begins unseen, and a queue can hide a step. So a shift reaches out a little, and on to exchanges that
    # met no queue.
    widths, most = exchanges.high - exchanges.low, len(out) - 1
    calm = np.concatenate(([0], np.flatnonzero(widths <= np.quantile(widths, 0.75)), [most]))
    guard = min(max(most // 50, 1), _GUARD)
    return [
        Shift(
            int(calm[np.searchsorted(calm, max(one - guard, 0), side="right") - 1]),
            int(calm[np.searchsorted(calm, min(other + guard, most))]),
            gradual,
        )
        for one, other, gradual in shifts
    ]


def _opposed(rising: Floats, falling: Floats, points: Points, starts: Ints, wander: float) -> Iterator[Shift]:
    """Where the floor of one direction rises while that of the other falls."""
    ups, downs = np.minimum.reduceat(rising, starts), np.minimum.reduceat(falling, starts)
    up_noise, down_noise = (_SIGNIFICANT * float(np.median(np.abs(np.diff(floor, 2)))) + 2 for floor in (ups, downs))
    # Each block is judged by its neighbours, since a step inside it leaves it the lower floor of both directions.
    # Beyond the ends nothing speaks against a shift.
    ups, downs = (np.pad(floor, 1, constant_values=np.inf) for floor in (ups, downs))
    edges = np.concatenate(([0], starts, [len(rising)] * 2))
    times = points.times[np.minimum(edges, len(rising) - 1)]
    allowed = wander * (times[3:] - times[:-3]) / 3  # over a block; a needless doubt costs little
    rise = ups[2:] - np.minimum(ups[:-2], ups[1:-1]) - allowed
    fall = downs[:-2] - np.minimum(downs[2:], downs[1:-1]) - allowed
    # Both moves must be plain. Or one is very plain, and the other about matches it.
    plain = np.minimum(rise / up_noise, fall / down_noise), np.maximum(rise / up_noise, fall / down_noise)
    matched = (plain[0] > 0.5) & (plain[1] > 2) & (np.minimum(rise, fall) > np.maximum(rise, fall) / 2)
    for one, other in zip(*true_runs((plain[0] > 1) | (matched & (len(starts) >= _MANY_BLOCKS)))):
        begin, end = edges[one], edges[other + 2]
        was, became = rising[begin:end], falling[begin:end]
        half = min(ups[other + 1] - was.min(), downs[one] - became.min()) / 2
        before = begin + np.flatnonzero(was <= was.min() + min(up_noise, half))[-1]
        after = begin + np.flatnonzero(became <= became.min() + min(down_noise, half))[0]
        if before <= after:  # else both floors were low together, which no clock can bring about
            yield Shift(int(before), int(after), gradual=other - one >= _RAMP_BLOCKS)
