"""Estimate the floor, or minimum, of one direction's apparent delays: its jumps, and each message's height above it.

Each point is a message's time on the sender's clock, and its lag, which is its arrival time minus that. Both are in ns.
"""

from __future__ import annotations

from typing import Collection, Iterator, NamedTuple

import numpy as np

from truelag.core.columns.lazy import Column, Values
from truelag.core.columns.quantiles import Ranking
from truelag.core.stream import Ints
from truelag.core.units import SECOND
from truelag.timesync.fitting.convex_hull import LazyPoints, Points, UpperBound

# A floor has moved only if it stays at its new level for this long, and for this many messages.
_WINDOW_NS, _WINDOW_MESSAGES = 5 * SECOND, 64
_MIN_MESSAGES = 8


class Jump(NamedTuple):
    """Describe a sudden and lasting change of the floor."""

    row: int  # the first message after the jump
    size_ns: int
    is_clean: bool  # the delays on both sides stay close to their floors
    is_certain: bool  # no change of path explains it


def find_jumps(points: LazyPoints, elapsed_ns: Values, min_size_ns: float, certain: Values) -> list[Jump]:
    """Return the places at which the floor moves by over `min_size_ns` between two messages, and stays.

    `certain` marks each change between messages that no path explains. Any other is ignored if a stall, a slow start or
    a temporary queue explains it well.
    """
    lags = Column.of(points[1])
    indices = np.concatenate(list(_lasting_changes(lags, min_size_ns)))
    if not len(indices):
        return []
    elapsed = Column.of(elapsed_ns).accumulate(np.maximum)
    firsts = np.minimum(elapsed.searchsorted(elapsed[indices - 1] - _WINDOW_NS), indices - _WINDOW_MESSAGES)
    ends = np.maximum(elapsed.searchsorted(elapsed[indices] + _WINDOW_NS), indices + _WINDOW_MESSAGES)
    jumps: list[Jump] = []
    for first, row, end in zip(firsts.tolist(), indices.tolist(), ends.tolist()):
        before, after = lags.read(max(first, jumps[-1].row if jumps else 0), row), lags.read(row, min(end, len(lags)))
        size, change = after.min() - before.min(), after[0] - before[-1]
        if max(after[0] - after.min(), before[-1] - before.min()) >= abs(size) / 2 or size / change < 0.5:
            continue
        spread = max(np.median(side[:_WINDOW_MESSAGES]) - side.min() for side in (before[::-1], after))
        jump = Jump(row, round(size), bool(spread < abs(size) / 5), bool(certain[row - 1]))
        if jump.is_certain and (size > 0 or len(before) >= _MIN_MESSAGES):  # a latched message is old, and comes first
            jumps.append(jump)
        elif jumps and not jumps[-1].is_certain and abs(jumps[-1].size_ns + size) < abs(size) / 5:
            jumps.pop()
        elif (
            min(len(before), len(after)) >= _MIN_MESSAGES
            and not _is_queue_draining(points, row)
            and (row >= _WINDOW_MESSAGES or size > 0)
        ):
            jumps.append(jump)
    return jumps


def _lasting_changes(lags: Column, min_size_ns: float) -> Iterator[Ints]:
    """Yield, in blocks, the rows at which the lag changes by over `min_size_ns` and does not soon change back."""
    for begin, changes in lags.diff().blocks():
        large = np.flatnonzero(np.abs(changes) > min_size_ns)
        indices = begin + large + 1
        nearby = lags[np.clip(indices[:, None] + np.arange(-_MIN_MESSAGES, _MIN_MESSAGES), 0, len(lags) - 1)]
        yield indices[
            (nearby[:, _MIN_MESSAGES:].min(axis=1) - nearby[:, :_MIN_MESSAGES].min(axis=1)) / changes[large] > 0.5
        ]


def _is_queue_draining(points: LazyPoints, row: int) -> bool:
    """Return whether the messages from this row on arrived in a burst, as they do after a stall."""
    times, lags = (np.asarray(values[row : row + _WINDOW_MESSAGES]) for values in points)
    stride = max(len(times) // 8, 1)  # so that jitter does not look like a burst
    sending, arriving = (values[stride:] - values[:-stride] for values in (times, times + lags))
    return bool(np.mean(arriving < sending / 2) > 0.5)


def find_slew(points: LazyPoints, min_size_ns: float) -> list[int] | None:
    """Return the rows around the two corners of a ramp between two levels of the floor, or None if there is none."""
    lags = Column.of(points[1])
    if len(lags) < _WINDOW_MESSAGES:
        return None
    first, last = lags[: -(-len(lags) // 5)], lags[-(len(lags) // 5) :]
    old, new = first.min(), last.min()
    size = new - old
    if abs(size) < min_size_ns:
        return None
    spread = max(Ranking(first).quantile(0.75) - old, Ranking(last).quantile(0.75) - new)
    if abs(size) < 10 * spread or _is_queue_draining(points, len(lags) - len(last)):
        return None
    off_old, off_new = (abs(lags - floor) > spread for floor in (old, new))
    # Queueing can lift a message to the higher level, but never takes one down to the lower.
    if size > 0:
        begin = len(lags) - 1 - off_old[::-1].argmin()
        end = begin + (lags[begin:].suffix_min() < new - spread).argmin()
    else:
        end = off_new.argmin()
        begin = (lags.accumulate(np.minimum) >= old - spread).count() - 1
    if not 0 < begin < end - _MIN_MESSAGES // 2:
        return None
    corner = int((end - begin) * spread / abs(size)) + 2  # this many of the ramp's messages lie within the spread
    edges = (begin - corner, begin + corner, end - corner, end + corner)
    return sorted({min(max(edge, 1), len(lags) - 1) for edge in edges})


def split(points: LazyPoints, breaks: list[int]) -> list[LazyPoints]:
    """Split the points at `breaks`, and return each piece relative to its own first point."""
    times, values = points
    spans = zip([0, *breaks], [*breaks, len(times)])
    return [(times[begin:end] - times[begin], values[begin:end] - values[begin]) for begin, end in spans]


def heights_above_floor(
    points: LazyPoints, breaks: list[int], wander: float, slewed: Collection[int] = ()
) -> tuple[Ints, float]:
    """Return each lag's height in ns above a floor that restarts at each break, and the slope of that floor.

    A piece that starts at one of `slewed` has a slope of its own.
    """
    pieces = [Points(np.asarray(times), np.asarray(values)) for times, values in split(points, breaks)]
    steady = [piece for start, piece in zip([0, *breaks], pieces) if start not in slewed]
    slope = max(steady, key=lambda piece: len(piece.times)).hull_slope() or 0.0
    heights = []
    for start, piece in zip([0, *breaks], pieces):
        piece_slope = (piece.hull_slope() or 0.0) if start in slewed else slope
        heights.append(piece.values - UpperBound(piece, piece_slope - wander, piece_slope + wander)(piece.times))
    return np.maximum(np.rint(np.concatenate(heights)), 0).astype(np.int64), slope
