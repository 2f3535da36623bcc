"""Tell in which direction a round trip's messages were lost, from the reflector's own reply counter."""

from __future__ import annotations

from typing import Iterator, NamedTuple

import numpy as np

from truelag.core.columns.lazy import Column, Selection
from truelag.core.columns.send_order import Batches
from truelag.core.stream import Bools, Ints, Stream
from truelag.core.units import MISSING

LOST_FORWARD, LOST_BACK = 1, 2
"""The values of the column `lost_way`, which holds the direction of each loss if another tool reported it."""


class _CountRange(NamedTuple):
    """Describe a range of probes over which the reflector's counter did not restart."""

    min_seq: int
    max_seq: int
    before_gaps: Ints  # the probe's seq of each reply that precedes missing replies
    gaps: Ints  # the number of missing replies after each of those


def lost_by_direction(stream: Stream) -> tuple[Bools, Bools] | None:
    """Return masks of the messages lost forward and lost back, or None if the reflector does not count replies.

    A gap in the reflector's counter is a loss on the return path. Among consecutive losses, the first ones are assigned
    to it. Losses before the first reply, after the last, or across a restart of the reflector are in neither mask.
    """
    if stream.has("lost_way"):
        return stream.column("lost_way") == LOST_FORWARD, stream.column("lost_way") == LOST_BACK
    if not stream.has("reflector_seq"):
        return None
    counts = _count_ranges(stream)
    if not counts:
        return None
    lost_rows = np.flatnonzero(stream.lost)
    lost_seq = stream.lazy("seq")[lost_rows]
    forward, back = np.zeros((2, len(stream)), dtype=bool)
    for count in counts:
        first, end = np.searchsorted(lost_seq, [count.min_seq, count.max_seq])
        skipped = np.minimum(count.gaps, end - first)
        preceding = np.sort(np.repeat(count.before_gaps, skipped)[: end - first])  # the reply before each gap
        rank = np.arange(len(preceding))
        # Each missing reply is assigned the next free loss, leaving enough losses for the later ones.
        assigned = (
            np.minimum(np.maximum.accumulate(np.searchsorted(lost_seq, preceding) - rank), end - len(preceding)) + rank
        )
        back[lost_rows[assigned]] = True
        forward[lost_rows[first:end]] = True
    forward[back] = False
    return forward, back


def _count_ranges(stream: Stream) -> list[_CountRange]:
    """Return the ranges between restarts of the reflector's counter, reading the stream in batches."""
    parts: list[list[_CountRange]] = []
    counted = seq = np.empty(0, dtype=np.int64)
    for batch in _replies(stream):
        continues = len(counted) > 0  # if so, this batch starts with the last reply of the one before
        counted, seq = (np.append(old[-1:], new) for old, new in zip((counted, seq), batch))
        breaks = np.flatnonzero(np.diff(counted) < 0) + 1
        for index, (numbers, probe_seq) in enumerate(zip(np.split(counted, breaks), np.split(seq, breaks))):
            gaps = np.diff(numbers) - 1
            if index or not continues:
                parts.append([])
            parts[-1].append(_CountRange(probe_seq.min(), probe_seq.max(), probe_seq[:-1][gaps > 0], gaps[gaps > 0]))
    return [
        _CountRange(min(min_seqs), max(max_seqs), np.concatenate(before), np.concatenate(gaps))
        for min_seqs, max_seqs, before, gaps in (zip(*pieces) for pieces in parts)
    ]


def _replies(stream: Stream) -> Iterator[tuple[Ints, Ints]]:
    """Yield batches of the reflector's counter and the probe's seq for each reply, in the reflector's order."""
    counted, seq, times = (Column.of(stream.records[name]) for name in ("reflector_seq", "seq", "t2_ns"))
    replies = Selection((counted != MISSING).to_array())
    counted, seq, batches = replies.of(counted), replies.of(seq), Batches(replies.of(times))
    for index in range(len(batches)):
        rows, arrival_ns = batches[index]
        numbers = counted[rows]
        order = np.lexsort((numbers, arrival_ns))
        yield numbers[order], seq[rows][order]
