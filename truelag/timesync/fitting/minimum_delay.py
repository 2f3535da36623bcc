"""The floor under one direction's apparent delays: where it moves, and how far each message is above it.

Each point is a message's time on the sender's clock, and its arrival's lag behind that.
"""

from __future__ import annotations

from typing import Collection, Iterator, NamedTuple

import numpy as np

from truelag.core.columns.lazy import Column, Values
from truelag.core.columns.quantiles import Ranking
from truelag.core.stream import Ints
from truelag.core.units import MS, SECOND
from truelag.timesync.fitting.convex_hull import Ceiling, Points, Trace

PLAIN_NS = 10 * MS
"""A smaller move of the floor is left to the path, unless something else speaks for a clock."""

_WINDOW_NS, _WINDOW = 5 * SECOND, 64  # for how long, and for how many messages, a floor must stay away to have moved
_FEWEST = 8


class Jump(NamedTuple):
    at: int  # the first message after it
    size_ns: int
    clean: bool  # the delays on both sides keep close to their floors
    certain: bool


def find_jumps(points: Trace, elapsed_ns: Values, least_ns: float, certain: Values) -> list[Jump]:
    """Where the floor moves from one message to the next, and stays. `certain` marks changes that no path explains.

    Any other is let pass if a path explains it well: a stall, a slow start, or a queue that later goes away.
    """
    lags = Column.of(points[1])
    places = np.concatenate(list(_lasting_changes(lags, least_ns)))
    if not len(places):
        return []
    elapsed = Column.of(elapsed_ns).accumulate(np.maximum)
    firsts = np.minimum(elapsed.searchsorted(elapsed[places - 1] - _WINDOW_NS), places - _WINDOW)
    ends = np.maximum(elapsed.searchsorted(elapsed[places] + _WINDOW_NS), places + _WINDOW)
    jumps: list[Jump] = []
    for first, at, end in zip(firsts.tolist(), places.tolist(), ends.tolist()):
        before, after = lags.read(max(first, jumps[-1].at if jumps else 0), at), lags.read(at, min(end, len(lags)))
        size, change = after.min() - before.min(), after[0] - before[-1]
        if max(after[0] - after.min(), before[-1] - before.min()) >= abs(size) / 2 or size / change < 0.5:
            continue
        spread = max(np.median(side[:_WINDOW]) - side.min() for side in (before[::-1], after))
        jump = Jump(at, round(size), bool(spread < abs(size) / 5), bool(certain[at - 1]))
        if jump.certain and (size > 0 or len(before) >= _FEWEST):  # a latched message is old, and comes first
            jumps.append(jump)
        elif jumps and not jumps[-1].certain and abs(jumps[-1].size_ns + size) < abs(size) / 5:
            jumps.pop()
        elif min(len(before), len(after)) >= _FEWEST and not _draining(points, at) and (at >= _WINDOW or size > 0):
            jumps.append(jump)
    return jumps


def _lasting_changes(lags: Column, least_ns: float) -> Iterator[Ints]:
    """The messages with which the lag changes by so much, and does not change back within the next few."""
    for begin, changes in lags.diff().blocks():
        large = np.flatnonzero(np.abs(changes) > least_ns)
        places = begin + large + 1
        nearby = lags[np.clip(places[:, None] + np.arange(-_FEWEST, _FEWEST), 0, len(lags) - 1)]
        yield places[(nearby[:, _FEWEST:].min(axis=1) - nearby[:, :_FEWEST].min(axis=1)) / changes[large] > 0.5]


def _draining(points: Trace, at: int) -> bool:
    """Whether the messages from here on arrived in a heap, as they do after a stall."""
    times, lags = (np.asarray(values[at : at + _WINDOW]) for values in points)
    apart = max(len(times) // 8, 1)  # so that jitter does not pass for it
    sending, arriving = (values[apart:] - values[:-apart] for values in (times, times + lags))
    return bool(np.mean(arriving < sending / 2) > 0.5)


def find_slew(points: Trace) -> list[int] | None:
    """Where the floor goes from one level to another: the messages around each of the two corners of its slope."""
    lags = Column.of(points[1])
    if len(lags) < _WINDOW:
        return None
    first, last = lags[: -(-len(lags) // 5)], lags[-(len(lags) // 5) :]
    old, new = first.min(), last.min()
    size = new - old
    if abs(size) < PLAIN_NS:
        return None
    spread = max(Ranking(first).quantile(0.75) - old, Ranking(last).quantile(0.75) - new)
    if abs(size) < 10 * spread or _draining(points, len(lags) - len(last)):
        return None
    off_old, off_new = (abs(lags - floor) > spread for floor in (old, new))
    # Queueing can lift a message to the higher level, but never takes one down to the lower.
    if size > 0:
        begin = len(lags) - 1 - off_old[::-1].argmin()
        end = begin + (lags[begin:].suffix_min() < new - spread).argmin()
    else:
        end = off_new.argmin()
        begin = (lags.accumulate(np.minimum) >= old - spread).count() - 1
    if not 0 < begin < end - _FEWEST // 2:
        return None
    corner = int((end - begin) * spread / abs(size)) + 2  # so many messages of the slope lie within the spread
    edges = (begin - corner, begin + corner, end - corner, end + corner)
    return sorted({min(max(edge, 1), len(lags) - 1) for edge in edges})


def split(points: Trace, breaks: list[int]) -> list[Trace]:
    """Each piece from its own first point."""
    times, values = points
    spans = zip([0, *breaks], [*breaks, len(times)])
    return [(times[begin:end] - times[begin], values[begin:end] - values[begin]) for begin, end in spans]


def above_floor(points: Trace, breaks: list[int], wander: float, slewed: Collection[int] = ()) -> tuple[Ints, float]:
    """Each lag's height above a floor that starts anew at each break, and that floor's slope.

    A piece that starts at one of `slewed` has a slope of its own.
    """
    pieces = [Points(np.asarray(times), np.asarray(values)) for times, values in split(points, breaks)]
    steady = [piece for start, piece in zip([0, *breaks], pieces) if start not in slewed]
    slope = max(steady, key=lambda piece: len(piece.times)).hull_slope() or 0.0
    heights = []
    for start, piece in zip([0, *breaks], pieces):
        own = (piece.hull_slope() or 0.0) if start in slewed else slope
        heights.append(piece.values - Ceiling(piece, own - wander, own + wander)(piece.times))
    return np.maximum(np.rint(np.concatenate(heights)), 0).astype(np.int64), slope
