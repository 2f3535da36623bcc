"""Shrink a long recording without losing its rare stalls.

The recording is cut into pieces of equal length, and pieces that a stall runs across are joined into one episode.
Episodes are ranked by the longest wait in them. The worst are all kept. Further down the ranks, ever larger groups of
similar episodes share one member, which is played in the place of each. So every stall stays whole and where it was,
and each severity keeps its probability.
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
    """Hold the statistics of each piece of one channel."""

    bridged: Bools  # a stall or a loss runs into it from the previous piece
    severity: Floats  # its worst wait, in stall thresholds
    sums: Floats  # shape (pieces, 4): lost messages, stalled ones, the delays of the others, the waits in stalls


class Reduction:
    """Reduce channels that share one time axis, keeping them aligned."""

    def __init__(self, drafts: Sequence[Draft]) -> None:
        self._drafts = drafts
        self._surveys: dict[int, list[_Survey]] = {}  # by the length of a piece

    def reduce_to(self, kept_ticks: int) -> list[Channel]:
        """Return the channels, with about `kept_ticks` of their time stored."""
        total, tick_ns = self._drafts[0].ticks, self._drafts[0].labels.tick_ns
        length = max(math.ceil(total / _MAX_PIECES), min(SECOND // tick_ns, kept_ticks // _MIN_STORED), 1)
        if length not in self._surveys:
            self._surveys[length] = [_survey(draft, np.arange(0, total, length)) for draft in self._drafts]
        stored, order = np.unique(_play_order(self._surveys[length], max(kept_ticks // length, 4)), return_inverse=True)
        return [
            _reduced_channel(draft, stored * length, Segments(length, order.astype(np.int64))) for draft in self._drafts
        ]


def _play_order(surveys: list[_Survey], max_pieces: int) -> Ints:
    """Return the index of the piece to play in each place. About `max_pieces` of them are distinct."""
    bridged = np.logical_or.reduce([bridged for bridged, _, _ in surveys])
    pieces = np.arange(len(bridged))
    since_start = pieces - np.maximum.accumulate(np.where(bridged, 0, pieces))
    firsts = np.flatnonzero(since_start % max(max_pieces // 4, 1) == 0)  # an outage too long to store is cut after all
    sizes = np.diff(firsts, append=len(pieces))
    severity = np.maximum.reduceat(np.max([severity for _, severity, _ in surveys], axis=0), firsts)
    totals = np.add.reduceat(np.hstack([np.ones((len(pieces), 1)), *(sums for _, _, sums in surveys)]), firsts)

    lossy = np.add.reduceat(sum(sums[:, 0] for _, _, sums in surveys), firsts) > 0

    representative = _representatives(severity, lossy, totals, sizes, max_pieces)
    return np.concatenate([np.arange(firsts[episode], firsts[episode] + sizes[episode]) for episode in representative])


def _survey(draft: Draft, begins: Ints) -> _Survey:
    """Return the statistics of the pieces that begin at these ticks."""
    starts, delays, lost, waits = draft.starts[:-1], draft.delays_ns, draft.lost, draft.timeline.waits_ns
    threshold, first, end, _ = draft.timeline.stalls
    stalled = Column.of(fill_ranges(len(delays), first, end, np.ones(len(first), dtype=bool)))
    abnormal = stalled | lost

    before, current = starts.searchsorted(np.append(begins - 1, begins), side="right").reshape(2, -1) - 1
    bridged = abnormal[np.array([current, np.maximum(before, 0)])].all(axis=0) & (begins > 0)
    summed = (lost, stalled, where(abnormal, 0, delays), where(stalled, waits, 0))
    jobs = [(waits, np.maximum), *((column.astype(np.float64), np.add) for column in summed)]
    longest, *sums = reduce_together(jobs, current)
    return _Survey(bridged, longest / threshold, np.column_stack(sums))


def _representatives(severity: Floats, lossy: Bools, totals: Floats, sizes: Ints, max_pieces: int) -> Ints:
    """Return the episode to play in the place of each. Those chosen have about `max_pieces` pieces in all."""
    # No group mixes episodes with a stall, those with only some loss, and calm ones.
    tier = np.where(severity > 1, 0, np.where(lossy, 1, 2))
    ranked = np.lexsort((-severity, tier))
    tier_ends = np.cumsum(np.bincount(tier))[tier[ranked]]
    shares = totals / np.maximum(totals.sum(axis=0), 1)
    growth, largest = 1 / max_pieces, max(math.ceil(3 * len(ranked) / max_pieces), 2)
    while True:
        representative = np.empty(len(ranked), dtype=np.int64)
        error = np.zeros(shares.shape[1])
        at = 0
        while at < len(ranked):
            size = min(max(int(at * growth), 1), largest, tier_ends[at] - at)
            group = ranked[at : at + size]
            # The member that best makes up for the groups before, so that loss and mean delay come out right overall.
            errors = error + len(group) * shares[group] - shares[group].sum(axis=0)
            best = int(np.argmin((errors**2).sum(axis=1)))
            representative[group], error = group[best], errors[best]
            at += size
        if sizes[np.unique(representative)].sum() <= max_pieces or growth > len(ranked):
            return representative
        growth *= 1.25
        largest = math.ceil(largest * 1.25) if growth > 0.5 else largest


def _reduced_channel(draft: Draft, begins: Ints, segments: Segments) -> Channel:
    """Return a channel of the stored pieces. The recording's last piece is filled from its start, as in replay."""
    ticks = (begins[:, None] + np.arange(segments.ticks)).ravel() % draft.ticks
    if draft.uneven_starts is None:
        return replace(draft.labels, delays_ns=draft.delays_ns[ticks], segments=segments)
    current = draft.starts.searchsorted(ticks, side="right") - 1
    starts = np.flatnonzero((np.diff(current, prepend=-1) != 0) | (np.arange(len(ticks)) % segments.ticks == 0))
    # Of several samples in one tick, only the last applies. All are kept, as they count in the percentiles.
    sharing = current[starts] - draft.starts.searchsorted(draft.starts[current[starts]])
    last = np.cumsum(sharing + 1) - 1
    rows = np.repeat(current[starts] - last, sharing + 1) + np.arange(last[-1] + 1)
    gaps = np.zeros(len(rows), dtype=np.int64)
    gaps[last] = np.diff(starts, append=len(ticks))
    return replace(draft.labels, delays_ns=draft.delays_ns[rows], gaps=gaps, segments=segments)
