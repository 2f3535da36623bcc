"""Place a stream's messages in time, and find its pauses, its stalls and the age of the data at the receiver."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property, partial
from typing import NamedTuple

import numpy as np

from truelag.analysis.stats.age import AgeDistribution
from truelag.core.columns.lazy import Column, Values, apply, block_ranges
from truelag.core.columns.quantiles import Ranking
from truelag.core.stalls import Stalls, find_stalls, served_times, stall_threshold_ns
from truelag.core.stream import Ints, make_monotonic
from truelag.core.units import MISSING, MS

_MIN_PAUSE_NS = 50 * MS


class Pauses(NamedTuple):
    """Hold the periods in which the sender sent nothing and was not waiting for a reply."""

    resumed_ns: Ints
    lengths_ns: Ints

    def remove_from(self, times_ns: Column) -> Column:
        """Return non-decreasing times as they would be if the recording had not paused."""
        removed = np.concatenate(([0], np.cumsum(self.lengths_ns)))

        def shift(times: Ints) -> Ints:
            shifted: Ints = times - np.repeat(
                removed, np.diff(np.searchsorted(times, self.resumed_ns), prepend=0, append=len(times))
            )
            return shifted

        return apply(shift, times_ns) if len(self.lengths_ns) else times_ns


NO_PAUSES = Pauses(np.empty(0, dtype=np.int64), np.empty(0, dtype=np.int64))


def find_pauses(sent_ns: Column, delay_ns: Column) -> Pauses:
    """Return the gaps between sends that exceed both 50 ms and 8 times the 90th percentile of gaps.

    A Poisson sender never leaves such a gap. Time that the sender spent waiting for a reply is caused by the link, and
    does not count as a pause.
    """
    gaps = sent_ns.diff()
    if not (gaps > _MIN_PAUSE_NS).any():
        return NO_PAUSES
    ranked = Ranking(gaps[gaps > 0])
    median_gap, p90_gap = ranked[[(len(ranked) - 1) // 2, (len(ranked) - 1) * 9 // 10]]
    idle = gaps - apply(np.maximum, delay_ns[:-1], median_gap)
    paused = (idle > max(8.0 * p90_gap, _MIN_PAUSE_NS)).flatnonzero()
    return Pauses(sent_ns[paused + 1], idle[paused])


@dataclass(frozen=True, eq=False)
class Timeline:
    """Hold messages in send order, at non-decreasing times that start at 0 and leave out the recording's pauses."""

    sent_ns: Column
    delay_ns: Column
    pauses: Pauses = NO_PAUSES
    known_ranks: Ranking | None = None  # the sorted delays of the received messages, if the caller has them

    @classmethod
    def of(
        cls, sent_ns: Values, delay_ns: Values, known_ranks: Ranking | None = None, *, can_pause: bool = True
    ) -> Timeline:
        """Return the timeline of messages with these send times and delays. A lost message's delay is `MISSING`."""
        sent, delays = make_monotonic(sent_ns), Column.of(delay_ns)
        pauses = find_pauses(sent, delays) if can_pause else NO_PAUSES
        return cls(pauses.remove_from(sent) - sent[0], delays, pauses, known_ranks)

    @cached_property
    def duration_ns(self) -> int:
        """Return the last send time, plus one mean gap for the last message."""
        return int(self.sent_ns[-1]) + int(self.sent_ns[-1]) // max(len(self.sent_ns) - 1, 1)

    @cached_property
    def lost(self) -> Column:
        """Return whether each message was lost."""
        lost: Column = self.delay_ns == MISSING
        return lost

    @cached_property
    def ranked_ns(self) -> Ranking:
        """Return the sorted delays of the messages that arrived."""
        return Ranking(self.delay_ns[~self.lost]) if self.known_ranks is None else self.known_ranks

    @cached_property
    def _served_ns(self) -> Column:
        """Return when each message or a newer one first arrived, or the end of the recording if none did."""
        return served_times(self.sent_ns, self.delay_ns, self.duration_ns)

    @property
    def waits_ns(self) -> Column:
        """Return the time from each message's sending until it, or a newer one, arrived."""
        waits: Column = self._served_ns - self.sent_ns
        return waits

    @cached_property
    def age(self) -> AgeDistribution | None:
        """Return the distribution of the age at the receiver, or None if no time passed between arrivals."""
        served_ns = self._served_ns.evaluated_if_short()  # the quantiles take several passes
        return AgeDistribution.of(partial(_age_segments, self.sent_ns, self.delay_ns, served_ns))

    @cached_property
    def stalls(self) -> Stalls:
        """Return the runs of late or lost messages in which the receiver waited for longer than the threshold."""
        return find_stalls(self.delay_ns, stall_threshold_ns(self.ranked_ns), lambda: self.waits_ns)


def _age_segments(sent_ns: Column, delay_ns: Column, served_ns: Column) -> Iterator[tuple[Ints, Ints]]:
    """Yield the start and end ages of the age's segments, in batches.

    A segment lasts from a message's arrival until a newer one's. A message that was overtaken or lost has none.
    """
    for begin, end in block_ranges(len(sent_ns) - 1):
        served, sent = served_ns.read(begin, end + 1), sent_ns.read(begin, end)
        start_age, end_age = served[:-1] - sent, served[1:] - sent
        used = np.flatnonzero((end_age > start_age) & (start_age == delay_ns.read(begin, end)))
        yield start_age[used], end_age[used]
