"""In which direction a round trip's messages were lost, from the reflector's own count."""

from __future__ import annotations

from typing import Iterator, NamedTuple

import numpy as np

from truelag.core.columns.lazy import Column, Selection
from truelag.core.columns.send_order import Batches
from truelag.core.stream import Bools, Ints, Stream
from truelag.core.units import MISSING

OUT, BACK = 1, 2
"""In the column `lost_way`, where another tool has told the direction itself."""


class _Count(NamedTuple):
    """A stretch in which the reflector counted without starting again."""

    least_seq: int
    most_seq: int
    before_gaps: Ints  # the seq of each reply that is followed by some that never came
    gaps: Ints  # and how many


def lost_by_direction(stream: Stream) -> tuple[Bools, Bools] | None:
    """Which messages were lost on the way out, and which on the way back. None if the reflector does not count.

    A number that the reflector gave to a reply that never came is a loss on the way back. Among losses in a row, the
    first are taken to be those. Losses before the first reply, after the last, or across a restart of the reflector
    are in neither direction.
    """
    if stream.has("lost_way"):
        return stream.column("lost_way") == OUT, stream.column("lost_way") == BACK
    if not stream.has("reflector_seq"):
        return None
    counts = _counts(stream)
    if not counts:
        return None
    places = np.flatnonzero(stream.lost)
    lost_seq = stream.lazy("seq")[places]
    out, back = np.zeros((2, len(stream)), dtype=bool)
    for count in counts:
        first, end = np.searchsorted(lost_seq, [count.least_seq, count.most_seq])
        skipped = np.minimum(count.gaps, end - first)
        follows = np.sort(np.repeat(count.before_gaps, skipped)[: end - first])  # the reply before each unreturned one
        turn = np.arange(len(follows))
        # Each takes the next loss that is not taken, and leaves enough for those after it.
        taken = np.minimum(np.maximum.accumulate(np.searchsorted(lost_seq, follows) - turn), end - len(follows)) + turn
        back[places[taken]] = True
        out[places[first:end]] = True
    out[back] = False
    return out, back


def _counts(stream: Stream) -> list[_Count]:
    parts: list[list[_Count]] = []
    counted = seq = np.empty(0, dtype=np.int64)
    for batch in _replies(stream):
        goes_on = len(counted) > 0  # then it starts with the last reply of the batch before
        counted, seq = (np.append(old[-1:], new) for old, new in zip((counted, seq), batch))
        breaks = np.flatnonzero(np.diff(counted) < 0) + 1
        for at, (numbers, own) in enumerate(zip(np.split(counted, breaks), np.split(seq, breaks))):
            gaps = np.diff(numbers) - 1
            if at or not goes_on:
                parts.append([])
            parts[-1].append(_Count(own.min(), own.max(), own[:-1][gaps > 0], gaps[gaps > 0]))
    return [
        _Count(min(least), max(most), np.concatenate(before), np.concatenate(gaps))
        for least, most, before, gaps in (zip(*pieces) for pieces in parts)
    ]


def _replies(stream: Stream) -> Iterator[tuple[Ints, Ints]]:
    """The reflector's count and the probe's of each reply, in batches, in the order that the reflector met them."""
    counted, seq, times = (Column.of(stream.records[name]) for name in ("reflector_seq", "seq", "t2_ns"))
    replies = Selection((counted != MISSING).to_array())
    counted, seq, batches = replies.of(counted), replies.of(seq), Batches(replies.of(times))
    for at in range(len(batches)):
        rows, met_ns = batches[at]
        numbers = counted[rows]
        order = np.lexsort((numbers, met_ns))
        yield numbers[order], seq[rows][order]
