"""A stream in time: the recording's own pauses, the age of the data at the receiver, and stalls."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from truelag.core.stream import Ints, never_back, runs
from truelag.core.units import MISSING, MS

_NEVER = np.iinfo(np.int64).max
_LOSSES_OF_A_STALL = 3


class Pauses(NamedTuple):
    """Times in which the sender sent nothing, and was waiting for nothing."""

    resumed_ns: Ints
    lengths_ns: Ints

    def closed_up(self, times_ns: Ints) -> Ints:
        """The times as they would be had the recording not paused."""
        removed = np.concatenate(([0], np.cumsum(self.lengths_ns)))
        closed: Ints = times_ns - removed[np.searchsorted(self.resumed_ns, times_ns, side="right")]
        return closed


class Stalls(NamedTuple):
    threshold_ns: int
    first: Ints  # each stall's first message, and one past its last
    end: Ints
    lengths_ns: Ints  # the longest that the receiver waited in each


def find_pauses(sent_ns: Ints, delay_ns: Ints) -> Pauses:
    """A pause is a gap of over 50 ms and 8 times the 90th percentile of gaps, which a Poisson sender never leaves.

    Time that a sender spent waiting for a reply is the link's doing, and no pause.
    """
    gaps = np.diff(sent_ns)
    if not gaps.any():
        return Pauses(gaps[:0], gaps[:0])
    ranked = np.sort(gaps[gaps > 0])
    usual, long = ranked[(len(ranked) - 1) // 2], ranked[(len(ranked) - 1) * 9 // 10]
    busy = np.maximum(delay_ns[:-1], usual)
    paused = np.flatnonzero(gaps - busy > max(8 * long, 50 * MS))
    return Pauses(sent_ns[paused + 1], gaps[paused] - busy[paused])


@dataclass(frozen=True)
class Timeline:
    """Messages in send order, at times from 0 that never go back and leave the recording's pauses out."""

    sent_ns: Ints
    delay_ns: Ints
    pauses: Pauses

    @classmethod
    def of(cls, sent_ns: Ints, delay_ns: Ints) -> Timeline:
        sent_ns = never_back(sent_ns)
        pauses = find_pauses(sent_ns, delay_ns)
        return cls(pauses.closed_up(sent_ns) - sent_ns[0], delay_ns, pauses)

    @property
    def duration_ns(self) -> int:
        """With one mean gap for the last message."""
        return int(self.sent_ns[-1]) + int(self.sent_ns[-1]) // max(len(self.sent_ns) - 1, 1)

    @cached_property
    def _served_ns(self) -> Ints:
        """When each message, or a newer one, first arrived. The end of the recording, if none did."""
        arrivals = np.where(self.delay_ns == MISSING, _NEVER, self.sent_ns + self.delay_ns)
        served: Ints = np.minimum.accumulate(arrivals[::-1])[::-1]
        return np.where(served == _NEVER, max(self.duration_ns, served[served < _NEVER].max(initial=0)), served)

    @property
    def waits_ns(self) -> Ints:
        return self._served_ns - self.sent_ns

    @cached_property
    def _ramps(self) -> tuple[Ints, Ints]:
        """Age is a saw-tooth. These are its values at the foot and at the top of each tooth, each sorted."""
        served = self._served_ns
        shown = np.flatnonzero((served == self.sent_ns + self.delay_ns) & (self.delay_ns != MISSING))
        until = served[np.minimum(shown + 1, len(served) - 1)]
        kept = until > served[shown]
        sent = self.sent_ns[shown][kept]
        return np.sort(served[shown][kept] - sent), np.sort(until[kept] - sent)

    @property
    def has_age(self) -> bool:
        return len(self._ramps[0]) > 0

    def mean_age_ns(self) -> float:
        feet, tops = (ramp.astype(np.float64) for ramp in self._ramps)
        return float(((tops - feet) * (tops + feet)).sum() / 2 / (tops - feet).sum())

    def age_quantiles_ns(self, shares: list[float]) -> list[float]:
        """Exact over continuous time, since the time spent below an age is piecewise linear in that age."""
        feet, tops = self._ramps
        corners = np.concatenate((feet, tops))
        order = np.argsort(corners, kind="stable")
        corners = corners[order].astype(np.float64)
        teeth = np.cumsum(np.where(order < len(feet), 1, -1))[:-1]
        below = np.concatenate(([0], np.cumsum(teeth * np.diff(corners))))
        return [float(age) for age in np.interp(np.multiply(shares, below[-1]), below, corners)]

    @cached_property
    def stalls(self) -> Stalls:
        """Runs of late or lost messages in which the receiver waited longer than the threshold.

        One or two losses in a row are no stall, however slow the sender.
        """
        lost = self.delay_ns == MISSING
        threshold = stall_threshold(self.delay_ns)
        late = self.delay_ns > threshold
        first, end = runs(late | lost)
        if not len(first):
            return Stalls(threshold, first, end, first)
        longest = np.maximum.reduceat(np.where(late | lost, self.waits_ns, 0), first)
        real = (longest > threshold) & (np.logical_or.reduceat(late, first) | (end - first >= _LOSSES_OF_A_STALL))
        return Stalls(threshold, first[real], end[real], longest[real])


def stall_threshold(delay_ns: Ints) -> int:
    """Three times the median delay, and at least 20 ms more than it."""
    arrived = delay_ns[delay_ns != MISSING]
    median = int(np.median(arrived)) if len(arrived) else 0
    return median + max(2 * median, 20 * MS)
