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

import numpy as np

from truelag.analysis.timeline import Pauses, Timeline
from truelag.core.channel import Channel, Segments
from truelag.core.stream import Bools, Floats, Ints
from truelag.core.units import MISSING, SECOND

_MOST_PIECES = 40_000  # each costs a few bytes in the file, as a place in the order of play
_FEWEST_STORED = 256


def reduce(channels: Sequence[Channel], kept_ticks: int) -> list[Channel]:
    """The channels, which share one time axis, with about `kept_ticks` of it stored. They stay aligned."""
    total, tick_ns = channels[0].ticks, channels[0].tick_ns
    length = max(math.ceil(total / _MOST_PIECES), min(SECOND // tick_ns, kept_ticks // _FEWEST_STORED), 1)
    edges = np.append(np.arange(0, total, length), total)
    room = max(kept_ticks // length, 4)

    surveys = [_survey(channel, edges) for channel in channels]
    bridged = np.logical_or.reduce([bridged for bridged, _, _ in surveys])
    pieces = np.arange(len(bridged))
    since_start = pieces - np.maximum.accumulate(np.where(bridged, 0, pieces))
    firsts = np.flatnonzero(since_start % max(room // 4, 1) == 0)  # an outage too long to store is cut after all
    sizes = np.diff(firsts, append=len(pieces))
    severity = np.maximum.reduceat(np.max([severity for _, severity, _ in surveys], axis=0), firsts)
    totals = np.add.reduceat(np.hstack([np.ones((len(pieces), 1)), *(sums for _, _, sums in surveys)]), firsts)

    lossy = np.add.reduceat(sum(sums[:, 0] for _, _, sums in surveys), firsts) > 0

    stand_in = _stand_ins(severity, lossy, totals, sizes, room)
    played = np.concatenate([np.arange(firsts[episode], firsts[episode] + sizes[episode]) for episode in stand_in])
    stored, order = np.unique(played, return_inverse=True)
    return [_excerpts(channel, stored * length, Segments(length, order.astype(np.int64))) for channel in channels]


def _survey(channel: Channel, edges: Ints) -> tuple[Bools, Floats, Floats]:
    """For each piece: whether trouble runs into it from the last, its worst wait in stall thresholds, and its sums.

    The sums are of lost messages, stalled ones, the delays of the others, and the waits in stalls.
    """
    starts, delays = channel.starts[:-1], channel.delays_ns
    timeline = Timeline(starts * channel.tick_ns, delays, Pauses(starts[:0], starts[:0]))
    threshold, first, end, _ = timeline.stalls
    change = np.zeros(len(delays) + 1, dtype=np.int8)
    change[first], change[end] = 1, -1
    stalled = np.cumsum(change[:-1], dtype=np.int8) > 0
    lost = delays == MISSING

    ruling = np.searchsorted(starts, edges[:-1], side="right") - 1
    before = np.searchsorted(starts, edges[:-1] - 1, side="right") - 1
    bridged = (stalled | lost)[ruling] & (stalled | lost)[before] & (edges[:-1] > 0)
    severity = np.maximum.reduceat(timeline.waits_ns, ruling) / threshold
    columns = (lost, stalled, np.where(lost | stalled, 0, delays), np.where(stalled, timeline.waits_ns, 0))
    return bridged, severity, np.column_stack([np.add.reduceat(column, ruling, dtype=np.float64) for column in columns])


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


def _excerpts(channel: Channel, begins: Ints, segments: Segments) -> Channel:
    """The stored pieces end to end. The recording's last piece is filled up from its start, as replay would do."""
    ticks = (begins[:, None] + np.arange(segments.ticks)).ravel() % channel.ticks
    if channel.gaps is None:
        return replace(channel, delays_ns=channel.delays_ns[ticks], segments=segments)
    ruling = np.searchsorted(channel.starts, ticks, side="right") - 1
    starts = np.flatnonzero((np.diff(ruling, prepend=-1) != 0) | (np.arange(len(ticks)) % segments.ticks == 0))
    # Samples sent within one tick rule no time, but for the last. They are kept, as they count in the percentiles.
    sharing = ruling[starts] - np.searchsorted(channel.starts, channel.starts[ruling[starts]])
    last = np.cumsum(sharing + 1) - 1
    rows = np.repeat(ruling[starts] - last, sharing + 1) + np.arange(last[-1] + 1)
    gaps = np.zeros(len(rows), dtype=np.int64)
    gaps[last] = np.diff(starts, append=len(ticks))
    return replace(channel, delays_ns=channel.delays_ns[rows], gaps=gaps, segments=segments)
