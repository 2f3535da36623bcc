"""Match each later event to its message of the first stage, though ids repeat, wrap and restart."""

from __future__ import annotations

import numpy as np

from truelag.core.counters import CounterRange, forward_wraps, infer_size, rebuild, shortest_steps
from truelag.core.stream import Bools, Ints

UNMATCHED = -1

_DUPLICATE_WINDOW = 16  # an id that recurs within this many events is a duplicate
_MAX_EARLY_SHARE = 0.1  # how far an event may seem to precede its message, as a share of the time until an id is reused


def id_changes(ids: Ints) -> Bools:
    """Return which events have another id than the event before."""
    return np.append(True, ids[1:] != ids[:-1])


def first_occurrences(ids: Ints) -> Ints:
    """Return the indices of the first stage's events that begin a message."""
    rows = np.flatnonzero(id_changes(ids))
    numbers = ids[rows]
    if size := infer_size(numbers):  # a stage that sees only some of the messages soon meets a short counter again
        numbers = rebuild(numbers[0], shortest_steps(np.diff(numbers), size))
    order = np.argsort(numbers, kind="stable")
    duplicates = order[1:][(np.diff(numbers[order]) == 0) & (np.diff(order) <= _DUPLICATE_WINDOW)]
    # Many repeats mean a very short counter, and not duplicates.
    return np.delete(rows, duplicates) if 4 * len(duplicates) < len(rows) else rows


def match_events(first_ids: Ints, first_ns: Ints, ids: Ints, times_ns: Ints, *, is_bounded: bool) -> Ints:
    """Return, for each event, the index of the latest message that had its id, or UNMATCHED.

    The messages' times `first_ns` and the events' `times_ns` are on one clock, or only nearly so unless `is_bounded`.
    """
    is_new = id_changes(ids)
    messages = _MessageIndex(_wrapped_like(first_ids, ids), first_ns)
    ids, times_ns = ids[is_new], times_ns[is_new]
    if messages.cycle_ns and not is_bounded and (found := messages.latest(ids, times_ns, early=0.5) != UNMATCHED).any():
        nearest = messages.latest(ids[found], times_ns[found], early=0.5)
        times_ns = times_ns - min(int(np.median(times_ns[found] - first_ns[nearest])), 0)
    matched: Ints = messages.latest(ids, times_ns, early=_MAX_EARLY_SHARE)[np.cumsum(is_new) - 1]
    return matched


def _wrapped_like(first_ids: Ints, ids: Ints) -> Ints:
    """Return the first stage's ids as a later stage holds them, if that kept only their low bits, signed or not."""
    counter = CounterRange.smallest_holding(ids)
    if counter is None or len(first_ids) < 2 or first_ids.max() < counter.end:
        return first_ids
    is_counter = 0 < np.median(np.diff(first_ids)) < counter.size // 16
    has_wrapped = forward_wraps(np.diff(ids), counter.size).any() or first_ids.min() >= counter.end
    return counter.wrap(first_ids) if is_counter and has_wrapped else first_ids


class _MessageIndex:
    """Look up messages by id and time. `cycle_ns` is the usual time until an id is reused, or 0 if few are."""

    def __init__(self, ids: Ints, times_ns: Ints) -> None:
        self._times = times_ns
        self._order = np.argsort(ids, kind="stable")
        self._ids = ids[self._order]
        is_new = id_changes(self._ids)
        rows = np.arange(len(ids), dtype=np.int64)
        self._keys = np.maximum.accumulate(np.where(is_new, rows, 0)) * len(ids) + self._order
        cycles = np.diff(times_ns[self._order])[~is_new[1:]]
        self.cycle_ns = float(np.median(cycles)) if 4 * len(cycles) >= len(ids) else 0

    def latest(self, ids: Ints, times_ns: Ints, early: float) -> Ints:
        """Return each event's message, or UNMATCHED. An event may precede it by the share `early` of a cycle."""
        count = len(self._ids)
        first = np.searchsorted(self._ids, ids)
        position = np.searchsorted(self._keys, first * count + np.searchsorted(np.sort(self._times), times_ns, "right"))
        before, after = np.maximum(position - 1, 0), np.minimum(position, count - 1)
        has_before, has_after = (
            (position > 0) & (self._ids[before] == ids),
            (position < count) & (self._ids[after] == ids),
        )
        since, until = times_ns - self._times[self._order[before]], self._times[self._order[after]] - times_ns
        if self.cycle_ns:  # a message from another cycle of the counter is no match
            has_before &= since < (1 - early) * self.cycle_ns
            has_after &= until < early * self.cycle_ns
        has_before &= ~has_after | (until >= early * (since + until))
        return np.where(has_before, self._order[before], np.where(has_after, self._order[after], UNMATCHED))
