"""A stream in time: the recording's own pauses, the age of the data at the receiver, and stalls."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property, partial
from typing import NamedTuple

import numpy as np

from truelag.analysis.stats.age import Age
from truelag.core.columns.lazy import Column, Values, apply, block_ranges, where
from truelag.core.columns.quantiles import Ranking
from truelag.core.stream import Ints, make_monotonic
from truelag.core.units import MISSING, MS

_LOSSES_OF_A_STALL = 3
_SHORTEST_PAUSE_NS = 50 * MS


class Pauses(NamedTuple):
    """Times in which the sender sent nothing, and was waiting for nothing."""

    resumed_ns: Ints
    lengths_ns: Ints

    def closed_up(self, times_ns: Column) -> Column:
        """Times that never go back, as they would be had the recording not paused."""
        removed = np.concatenate(([0], np.cumsum(self.lengths_ns)))

        def close(times: Ints) -> Ints:
            closed: Ints = times - np.repeat(
                removed, np.diff(np.searchsorted(times, self.resumed_ns), prepend=0, append=len(times))
            )
            return closed

        return apply(close, times_ns) if len(self.lengths_ns) else times_ns


NO_PAUSES = Pauses(np.empty(0, dtype=np.int64), np.empty(0, dtype=np.int64))


class Stalls(NamedTuple):
    threshold_ns: int
    first: Ints  # each stall's first message, and one past its last
    end: Ints
    lengths_ns: Ints  # the longest that the receiver waited in each


def find_pauses(sent_ns: Column, delay_ns: Column) -> Pauses:
    """A pause is a gap of over 50 ms and 8 times the 90th percentile of gaps, which a Poisson sender never leaves.

    Time that a sender spent waiting for a reply is the link's doing, and no pause.
    """
    gaps = sent_ns.diff()
    if not (gaps > _SHORTEST_PAUSE_NS).any():
        return NO_PAUSES
    ranked = Ranking(gaps[gaps > 0])
    usual, long = ranked[[(len(ranked) - 1) // 2, (len(ranked) - 1) * 9 // 10]]
    idle = gaps - apply(np.maximum, delay_ns[:-1], usual)
    paused = (idle > max(8.0 * long, _SHORTEST_PAUSE_NS)).flatnonzero()
    return Pauses(sent_ns[paused + 1], idle[paused])


@dataclass(frozen=True, eq=False)
class Timeline:
    """Messages in send order, at times from 0 that never go back and leave the recording's pauses out."""

    sent_ns: Column
    delay_ns: Column
    pauses: Pauses = NO_PAUSES
    known_ranks: Ranking | None = None  # of the delays that arrived, if someone has ranked them already

    @classmethod
    def of(cls, sent_ns: Values, delay_ns: Values, known_ranks: Ranking | None = None) -> Timeline:
        sent, delays = make_monotonic(sent_ns), Column.of(delay_ns)
        pauses = find_pauses(sent, delays)
        return cls(pauses.closed_up(sent) - sent[0], delays, pauses, known_ranks)

    @cached_property
    def duration_ns(self) -> int:
        """With one mean gap for the last message."""
        return int(self.sent_ns[-1]) + int(self.sent_ns[-1]) // max(len(self.sent_ns) - 1, 1)

    @cached_property
    def lost(self) -> Column:
        lost: Column = self.delay_ns == MISSING
        return lost

    @cached_property
    def ranked_ns(self) -> Ranking:
        """The delays of the messages that arrived."""
        return Ranking(self.delay_ns[~self.lost]) if self.known_ranks is None else self.known_ranks

    @cached_property
    def _served_ns(self) -> Column:
        """When each message, or a newer one, first arrived. The end of the recording, if none did."""
        arrivals = self.sent_ns + self.delay_ns
        unanswered = self.lost[::-1].argmin()  # at the end
        last = len(arrivals) - 1 - unanswered
        end_ns = self.duration_ns if self.lost[last] else max(self.duration_ns, int(arrivals[last]))
        return where(self.lost, end_ns, arrivals).suffix_min()

    @property
    def waits_ns(self) -> Column:
        waits: Column = self._served_ns - self.sent_ns
        return waits

    @cached_property
    def age(self) -> Age | None:
        """None if no time passed between arrivals."""
        return Age.of(partial(_teeth, self.sent_ns, self.delay_ns, self._served_ns))

    @cached_property
    def stalls(self) -> Stalls:
        """Runs of late or lost messages in which the receiver waited longer than the threshold.

        One or two losses in a row are no stall, however slow the sender.
        """
        threshold = _threshold(self.ranked_ns)
        late, waits = self.delay_ns > threshold, self.waits_ns
        found = []
        for first, end in (late | self.lost).runs():
            notable = late.reduce_runs(np.logical_or, first, end) | (end - first >= _LOSSES_OF_A_STALL)
            first, end = first[notable], end[notable]
            longest = waits.reduce_runs(np.maximum, first, end)
            found.append(np.array([first, end, longest])[:, longest > threshold])
        return Stalls(threshold, *np.hstack(found))


def _teeth(sent_ns: Column, delay_ns: Column, served_ns: Column) -> Iterator[tuple[Ints, Ints]]:
    """A tooth lasts from a message's arrival until a newer one's. A message that was overtaken, or lost, has none."""
    for begin, end in block_ranges(len(sent_ns) - 1):
        served, sent = served_ns.read(begin, end + 1), sent_ns.read(begin, end)
        feet, tops = served[:-1] - sent, served[1:] - sent
        shown = np.flatnonzero((tops > feet) & (feet == delay_ns.read(begin, end)))
        yield feet[shown], tops[shown]


def stall_threshold(delay_ns: Ints) -> int:
    """Three times the median delay, and at least 20 ms more than it."""
    return _threshold(Ranking(delay_ns[delay_ns != MISSING]))


def _threshold(ranked_ns: Ranking) -> int:
    usual = int(ranked_ns.median()) if len(ranked_ns) else 0
    return usual + max(2 * usual, 20 * MS)
