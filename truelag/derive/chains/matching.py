"""Which message of the first stage each later event is of, though ids repeat, wrap and begin anew."""

from __future__ import annotations

import numpy as np

from truelag.core.counters import CounterRange, forward_wraps
from truelag.core.stream import Bools, Ints

NONE = -1

_NEARBY = 16  # events, within which an id that comes again is a duplicate
_EARLY = 0.1  # of the time until an id is used again: how far an event may seem to come before its message


def changes(ids: Ints) -> Bools:
    """Where a stage turns to another id."""
    return np.append(True, ids[1:] != ids[:-1])


def first_sightings(ids: Ints) -> Ints:
    """The first stage's events that begin a message."""
    rows = np.flatnonzero(changes(ids))
    order = np.argsort(ids[rows], kind="stable")
    duplicates = order[1:][(np.diff(ids[rows][order]) == 0) & (np.diff(order) <= _NEARBY)]
    return np.delete(rows, duplicates) if 4 * len(duplicates) < len(rows) else rows  # else a very short counter


def match(first_ids: Ints, first_ns: Ints, ids: Ints, times_ns: Ints, *, is_bounded: bool) -> Ints:
    """For each event, the latest message that had its id, or NONE. Both times are on one clock, or nearly."""
    fresh = changes(ids)
    messages = _Messages(_as_wide_as(first_ids, ids), first_ns)
    ids, times_ns = ids[fresh], times_ns[fresh]
    if messages.cycle_ns and not is_bounded and (found := messages.latest(ids, times_ns, early=0.5) != NONE).any():
        nearest = messages.latest(ids[found], times_ns[found], early=0.5)
        times_ns = times_ns - min(int(np.median(times_ns[found] - first_ns[nearest])), 0)
    matched: Ints = messages.latest(ids, times_ns, early=_EARLY)[np.cumsum(fresh) - 1]
    return matched


def _as_wide_as(first_ids: Ints, ids: Ints) -> Ints:
    """A later stage may have kept only the low bits of a counter, with or without a sign."""
    counter = CounterRange.smallest_holding(ids)
    if counter is None or len(first_ids) < 2 or first_ids.max() < counter.end:
        return first_ids
    is_counter = 0 < np.median(np.diff(first_ids)) < counter.size // 16
    has_wrapped = forward_wraps(np.diff(ids), counter.size).any() or first_ids.min() >= counter.end
    return counter.wrap(first_ids) if is_counter and has_wrapped else first_ids


class _Messages:
    def __init__(self, ids: Ints, times_ns: Ints) -> None:
        self._times = times_ns
        self._order = np.argsort(ids, kind="stable")
        self._ids = ids[self._order]
        fresh = changes(self._ids)
        self._keys = np.maximum.accumulate(np.where(fresh, np.arange(len(ids)), 0)) * len(ids) + self._order
        cycles = np.diff(times_ns[self._order])[~fresh[1:]]
        self.cycle_ns = float(np.median(cycles)) if 4 * len(cycles) >= len(ids) else 0

    def latest(self, ids: Ints, times_ns: Ints, early: float) -> Ints:
        count = len(self._ids)
        first = np.searchsorted(self._ids, ids)
        place = np.searchsorted(self._keys, first * count + np.searchsorted(np.sort(self._times), times_ns, "right"))
        before, after = np.maximum(place - 1, 0), np.minimum(place, count - 1)
        has_before, has_after = (place > 0) & (self._ids[before] == ids), (place < count) & (self._ids[after] == ids)
        since, until = times_ns - self._times[self._order[before]], self._times[self._order[after]] - times_ns
        if self.cycle_ns:  # one from another turn of the counter is no match
            has_before &= since < (1 - early) * self.cycle_ns
            has_after &= until < early * self.cycle_ns
        has_before &= ~has_after | (until >= early * (since + until))
        return np.where(has_before, self._order[before], np.where(has_after, self._order[after], NONE))
