"""Making a long recording small without losing its rare stalls.

The recording is cut into pieces of equal length, and pieces that a stall runs across are joined into one episode.
Episodes are ranked by the longest wait in them. The worst are all kept. Further down the ranks, ever larger groups of
like episodes share one member, which is played in the place of each. So every stall stays whole and where it was, and
each severity keeps its probability.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from truelag.analysis.profiling.draft import Draft
from truelag.core.channel import Channel, Segments
from truelag.core.columns.lazy import Column, reduce_together, where
from truelag.core.stream import Bools, Floats, Ints, fill_ranges
from truelag.core.units import SECOND

_MAX_PIECES = 40_000  # each costs a few bytes in the file, as a place in the order of play
_MIN_STORED = 256


class _Survey(NamedTuple):
    """A value for each piece."""

    bridged: Bools  # trouble runs into it from the last
    severity: Floats  # its worst wait, in stall thresholds
    sums: Floats  # of lost messages, stalled ones, the delays of the others, and the waits in stalls


class Reduction:
    """Of channels that share one time axis. They stay aligned."""

    def __init__(self, drafts: Sequence[Draft]) -> None:
        self._drafts = drafts
        self._surveys: dict[int, list[_Survey]] = {}  # by the length of a piece

    def to(self, kept_ticks: int) -> list[Channel]:
        """The channels, with about so much of their time stored."""
        total, tick_ns = self._drafts[0].ticks, self._drafts[0].labels.tick_ns
        length = max(math.ceil(total / _MAX_PIECES), min(SECOND // tick_ns, kept_ticks // _MIN_STORED), 1)
        if length not in self._surveys:
            self._surveys[length] = [_survey(draft, np.arange(0, total, length)) for draft in self._drafts]
        stored, order = np.unique(_played(self._surveys[length], max(kept_ticks // length, 4)), return_inverse=True)
        return [_excerpts(draft, stored * length, Segments(length, order.astype(np.int64))) for draft in self._drafts]


def _played(surveys: list[_Survey], room: int) -> Ints:
    """The pieces in the order of play. About `room` of them are different."""
    bridged = np.logical_or.reduce([bridged for bridged, _, _ in surveys])
    pieces = np.arange(len(bridged))
    since_start = pieces - np.maximum.accumulate(np.where(bridged, 0, pieces))
    firsts = np.flatnonzero(since_start % max(room // 4, 1) == 0)  # an outage too long to store is cut after all
    sizes = np.diff(firsts, append=len(pieces))
    severity = np.maximum.reduceat(np.max([severity for _, severity, _ in surveys], axis=0), firsts)
    totals = np.add.reduceat(np.hstack([np.ones((len(pieces), 1)), *(sums for _, _, sums in surveys)]), firsts)

    lossy = np.add.reduceat(sum(sums[:, 0] for _, _, sums in surveys), firsts) > 0

    stand_in = _stand_ins(severity, lossy, totals, sizes, room)
    return np.concatenate([np.arange(firsts[episode], firsts[episode] + sizes[episode]) for episode in stand_in])


def _survey(draft: Draft, begins: Ints) -> _Survey:
    starts, delays, lost, waits = draft.starts[:-1], draft.delays_ns, draft.lost, draft.timeline.waits_ns
    threshold, first, end, _ = draft.timeline.stalls
    stalled = Column.of(fill_ranges(len(delays), first, end, np.ones(len(first), dtype=bool)))
    troubled = stalled | lost

    before, ruling = starts.searchsorted(np.append(begins - 1, begins), side="right").reshape(2, -1) - 1
    bridged = troubled[np.array([ruling, np.maximum(before, 0)])].all(axis=0) & (begins > 0)
    summed = (lost, stalled, where(troubled, 0, delays), where(stalled, waits, 0))
    jobs = [(waits, np.maximum), *((column.astype(np.float64), np.add) for column in summed)]
    longest, *sums = reduce_together(jobs, ruling)
    return _Survey(bridged, longest / threshold, np.column_stack(sums))


def _stand_ins(severity: Floats, lossy: Bools, totals: Floats, sizes: Ints, room: int) -> Ints:
    """For each episode, the one that is played in its place. Those chosen have about `room` pieces in all."""
    # No group mixes episodes with a stall, those with only some loss, and calm ones.
    tier = np.where(severity > 1, 0, np.where(lossy, 1, 2))
    ranked = np.lexsort((-severity, tier))
    tier_ends = np.cumsum(np.bincount(tier))[tier[ranked]]
    shares = totals / np.maximum(totals.sum(axis=0), 1)
    growth, largest = 1 / room, max(math.ceil(3 * len(ranked) / room), 2)
    while True:
        stand_in = np.empty(len(ranked), dtype=np.int64)
        error = np.zeros(shares.shape[1])
        at = 0
        while at < len(ranked):
            size = min(max(int(at * growth), 1), largest, tier_ends[at] - at)
            group = ranked[at : at + size]
            # The member that best makes up for the groups before, so that loss and mean delay come out right overall.
            errors = error + len(group) * shares[group] - shares[group].sum(axis=0)
            best = int(np.argmin((errors**2).sum(axis=1)))
            stand_in[group], error = group[best], errors[best]
            at += size
        if sizes[np.unique(stand_in)].sum() <= room or growth > len(ranked):
            return stand_in
        growth *= 1.25
        largest = math.ceil(largest * 1.25) if growth > 0.5 else largest


def _excerpts(draft: Draft, begins: Ints, segments: Segments) -> Channel:
    """The stored pieces end to end. The recording's last piece is filled up from its start, as replay would do."""
    ticks = (begins[:, None] + np.arange(segments.ticks)).ravel() % draft.ticks
    if draft.uneven_starts is None:
        return replace(draft.labels, delays_ns=draft.delays_ns[ticks], segments=segments)
    ruling = draft.starts.searchsorted(ticks, side="right") - 1
    starts = np.flatnonzero((np.diff(ruling, prepend=-1) != 0) | (np.arange(len(ticks)) % segments.ticks == 0))
    # Samples sent within one tick rule no time, but for the last. They are kept, as they count in the percentiles.
    sharing = ruling[starts] - draft.starts.searchsorted(draft.starts[ruling[starts]])
    last = np.cumsum(sharing + 1) - 1
    rows = np.repeat(ruling[starts] - last, sharing + 1) + np.arange(last[-1] + 1)
    gaps = np.zeros(len(rows), dtype=np.int64)
    gaps[last] = np.diff(starts, append=len(ticks))
    return replace(draft.labels, delays_ns=draft.delays_ns[rows], gaps=gaps, segments=segments)
