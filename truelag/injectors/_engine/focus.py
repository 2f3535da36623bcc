"""Begin a share of the episodes shortly before a stall, for `focus=`.

The starts are found once, for all channels of a profile together, and kept in a table. A focused episode takes its
recording and position from that table in place of its own draws. So lines that are reset together still share both.
"""

from __future__ import annotations

import functools
import numbers
import weakref
from typing import NamedTuple

import numpy as np

from truelag.core.channel import Channel
from truelag.core.columns.quantiles import Ranking
from truelag.core.errors import TruelagError
from truelag.core.stalls import find_stalls, served_times, stall_threshold_ns
from truelag.core.stream import Floats, Ints
from truelag.core.units import MISSING, MS
from truelag.injectors._engine.random_draws import DRAW_BITS
from truelag.injectors._engine.rules import FOCUS_TABLE_BITS

_BIN_NS = 250 * MS
_BINS_AHEAD = np.arange(3, 16)  # from a start to its stall, which is then 0.5 to 4 s away
_SEVERE_NS = 100 * MS  # above the median. Longer stalls weigh no more, so that one outage does not take every episode
_SEVERITY_POWER = 4


class _Starts(NamedTuple):
    """Hold the stretches of a channel's recordings that lie shortly before a stall, each one bin long."""

    recording: Ints
    begin: Floats  # as a share of the recording
    width: Floats  # likewise
    weight: Floats


_STARTS: weakref.WeakKeyDictionary[Channel, _Starts] = weakref.WeakKeyDictionary()


def check_focus(focus: float, start: float | None) -> float:
    """Return `focus` as a float, if it is a share and does not contradict `start`."""
    if isinstance(focus, bool) or not (isinstance(focus, numbers.Real) and 0 <= focus <= 1):
        raise TruelagError(f"focus is the share of episodes that begin before a stall, from 0 to 1, not {focus!r}.")
    if focus and start is not None:
        raise TruelagError("focus= and start= both choose where episodes begin. Give only one of them.")
    return float(focus)


def focus_table(channel: Channel) -> Ints | None:
    """Return equally likely starts before the stalls of a channel and its siblings, or None if they have no stall.

    A row holds a recording's index and a position in it, on the scale of a draw.
    """
    shares = [share for share, _ in channel.parts]
    together = [one for one in channel.siblings if [share for share, _ in one.parts] == shares] or [channel]
    for one in together:
        if one not in _STARTS:
            _STARTS[one] = _channel_starts(one)
    starts = _Starts(*map(np.concatenate, zip(*(_STARTS[one] for one in together))))
    if not len(starts.weight):
        return None
    ends = np.cumsum(starts.weight)
    points = (np.arange(1 << FOCUS_TABLE_BITS) + 0.5) / (1 << FOCUS_TABLE_BITS) * ends[-1]
    chosen = np.searchsorted(ends, points)
    within = 1 - (ends[chosen] - points) / starts.weight[chosen]
    positions = ((starts.begin[chosen] + within * starts.width[chosen]) * 2**DRAW_BITS).astype(np.int64)
    return np.stack([starts.recording[chosen], positions % 2**DRAW_BITS], axis=1)


def _channel_starts(channel: Channel) -> _Starts:
    """Return the starts of one channel. Their weights add up to the severity of its worst stall.

    A sibling that stalls all the time therefore does not crowd out one whose stalls are as long but rare.
    """
    parts, worst = [], 0.0
    for index, (share, part) in enumerate(channel.parts):
        bins, severities = _bins_before_stalls(part)
        width = np.full(len(bins), _BIN_NS / (part.ticks * part.tick_ns))
        parts.append(_Starts(np.full(len(bins), index), bins * width, width, share * width * severities))
        worst = max(worst, severities.max(initial=0))
    starts = _Starts(*map(np.concatenate, zip(*parts)))
    return starts._replace(weight=starts.weight * worst / starts.weight.sum())


def _bins_before_stalls(recording: Channel) -> tuple[Ints, Floats]:
    """Return the bins of time that lie shortly before a stall, and the severity of the worst stall ahead of each.

    A bin is negative if it wraps to the recording's end. Severity rises steeply with a stall's length, up to 1, since a
    busy link has many stalls that barely pass the threshold.
    """
    sent_ns, delays_ns = recording.played()
    ranked = Ranking(delays_ns[delays_ns != MISSING])
    if not len(ranked):
        return np.empty(0, dtype=np.int64), np.empty(0)
    duration_ns = recording.ticks * recording.tick_ns
    waits_ns = functools.lru_cache(maxsize=1)(lambda: served_times(sent_ns, delays_ns, duration_ns) - sent_ns)
    stalls = find_stalls(delays_ns, stall_threshold_ns(ranked), waits_ns)
    severities = np.minimum((stalls.lengths_ns - ranked.median()) / _SEVERE_NS, 1) ** _SEVERITY_POWER
    bins, severities = _worst_by_bin(sent_ns[stalls.first] // _BIN_NS, severities)
    return _worst_by_bin((bins[:, None] - _BINS_AHEAD).ravel(), np.repeat(severities, len(_BINS_AHEAD)))


def _worst_by_bin(bins: Ints, severities: Floats) -> tuple[Ints, Floats]:
    """Return the distinct bins, and the greatest severity in each."""
    distinct, inverse = np.unique(bins, return_inverse=True)
    worst = np.zeros(len(distinct))
    np.maximum.at(worst, inverse, severities)
    return distinct, worst
