"""The floor under one direction's apparent delays: where it moves, and how far each message is above it.

Each point is a message's time on the sender's clock, and its arrival's lag behind that.
"""

from __future__ import annotations

from typing import Collection, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from truelag.core.stream import Ints
from truelag.core.units import MS, SECOND
from truelag.timesync.envelope import Ceiling, Points

PLAIN_NS = 10 * MS
"""A smaller move of the floor is left to the path, unless something else speaks for a clock."""

_WINDOW_NS, _WINDOW = 5 * SECOND, 64  # for how long, and for how many messages, a floor must stay away to have moved
_FEWEST = 8


class Jump(NamedTuple):
    at: int  # the first message after it
    size_ns: int
    clean: bool  # the delays on both sides keep close to their floors
    certain: bool


def find_jumps(points: Points, elapsed_ns: ArrayLike, least_ns: float, certain: ArrayLike) -> list[Jump]:
    """Where the floor moves from one message to the next, and stays. `certain` marks changes that no path explains.

    Any other is let pass if a path explains it well: a stall, a slow start, or a queue that later goes away.
    """
    lags, changes = points.values, np.diff(points.values)
    elapsed, sure = np.maximum.accumulate(elapsed_ns), np.asarray(certain)
    places = np.flatnonzero(np.abs(changes) > least_ns) + 1
    nearby = lags[np.clip(places[:, None] + np.arange(-_FEWEST, _FEWEST), 0, len(lags) - 1)]
    lasting = (nearby[:, _FEWEST:].min(axis=1) - nearby[:, :_FEWEST].min(axis=1)) / changes[places - 1] > 0.5
    jumps: list[Jump] = []
    for at in places[lasting].tolist():
        first = min(int(np.searchsorted(elapsed, elapsed[at - 1] - _WINDOW_NS)), at - _WINDOW)
        end = max(int(np.searchsorted(elapsed, elapsed[at] + _WINDOW_NS)), at + _WINDOW)
        before, after = lags[max(first, jumps[-1].at if jumps else 0) : at], lags[at:end]
        size = after.min() - before.min()
        if max(lags[at] - after.min(), lags[at - 1] - before.min()) >= abs(size) / 2 or size / changes[at - 1] < 0.5:
            continue
        spread = max(np.median(side[:_WINDOW]) - side.min() for side in (before[::-1], after))
        jump = Jump(at, round(size), bool(spread < abs(size) / 5), bool(sure[at - 1]))
        if jump.certain and (size > 0 or len(before) >= _FEWEST):  # a latched message is old, and comes first
            jumps.append(jump)
        elif jumps and not jumps[-1].certain and abs(jumps[-1].size_ns + size) < abs(size) / 5:
            jumps.pop()
        elif min(len(before), len(after)) >= _FEWEST and not _draining(points, at) and (at >= _WINDOW or size > 0):
            jumps.append(jump)
    return jumps


def _draining(points: Points, at: int) -> bool:
    """Whether the messages from here on arrived in a heap, as they do after a stall."""
    times, lags = (values[at : at + _WINDOW] for values in points)
    apart = max(len(times) // 8, 1)  # so that jitter does not pass for it
    sending, arriving = (values[apart:] - values[:-apart] for values in (times, times + lags))
    return bool(np.mean(arriving < sending / 2) > 0.5)


def find_slew(points: Points) -> list[int] | None:
    """Where the floor goes from one level to another: the messages around each of the two corners of its slope."""
    lags = points.values
    if len(lags) < _WINDOW:
        return None
    first, *_, last = np.array_split(lags, 5)
    size = last.min() - first.min()
    spread = max(np.quantile(side, 0.75) - side.min() for side in (first, last))
    if abs(size) < max(PLAIN_NS, 10 * spread) or _draining(points, len(lags) - len(last)):
        return None
    near_old, near_new = (np.abs(lags - side.min()) <= spread for side in (first, last))
    # Queueing can lift a message to the higher level, but never takes one down to the lower.
    if size > 0:
        begin = int(np.flatnonzero(near_old)[-1])
        end = begin + int(np.argmax(np.minimum.accumulate(lags[::-1])[::-1][begin:] >= last.min() - spread))
    else:
        end = int(np.argmax(near_new))
        begin = int(np.count_nonzero(np.minimum.accumulate(lags) >= first.min() - spread)) - 1
    if not 0 < begin < end - _FEWEST // 2:
        return None
    corner = int((end - begin) * spread / abs(size)) + 2  # so many messages of the slope lie within the spread
    edges = (begin - corner, begin + corner, end - corner, end + corner)
    return sorted({min(max(edge, 1), len(lags) - 1) for edge in edges})


def split(points: Points, breaks: list[int]) -> list[Points]:
    pieces = zip(np.split(points.times, breaks), np.split(points.values, breaks))
    return [Points(times - times[0], values - values[0]) for times, values in pieces]


def above_floor(points: Points, breaks: list[int], wander: float, slewed: Collection[int] = ()) -> tuple[Ints, float]:
    """Each lag's height above a floor that starts anew at each break, and that floor's slope.

    A piece that starts at one of `slewed` has a slope of its own.
    """
    pieces = split(points, breaks)
    steady = [piece for start, piece in zip([0, *breaks], pieces) if start not in slewed]
    slope = max(steady, key=lambda piece: len(piece.times)).hull_slope() or 0.0
    heights = []
    for start, piece in zip([0, *breaks], pieces):
        own = (piece.hull_slope() or 0.0) if start in slewed else slope
        heights.append(piece.values - Ceiling(piece, own - wander, own + wander)(piece.times))
    return np.maximum(np.rint(np.concatenate(heights)), 0).astype(np.int64), slope
