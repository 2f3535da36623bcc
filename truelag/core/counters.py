"""Unwrap message counters: turn numbers that wrap or restart into numbers that keep rising.

A step is the difference between two consecutive numbers, and a counter's size is the number of values that it has.
Every caller finds its steps here, marks the restarts by whatever evidence its source offers, and calls `rebuild`.
"""

from __future__ import annotations

from typing import NamedTuple, Sequence

import numpy as np

from truelag.core.columns.lazy import apply
from truelag.core.stream import Bools, Floats, Ints
from truelag.core.units import MISSING

COMMON_SIZES = (2**8, 2**16, 2**32)
MAX_REORDERING = 50
"""The number of messages by which one may overtake others. A longer step back is not reordering."""

_ROWS_TO_CONFIRM_RESTART = 3
_MAX_PLAIN_WRAP_STEP = 8  # a step this short across the top of the range is a wrap, whatever the time says
_HIGHEST_FIRST_NUMBER = 1
_MAX_SAMPLED_GAPS = 50_000
_FILTER_SIZE = 1 << 22
_MIN_PING_WRAP_FALL = 60_001  # of ICMP's 65,536 sequence numbers


class CounterRange(NamedTuple):
    """Describe the values that a counter can have: `size` integers from `low`."""

    low: int
    size: int

    @classmethod
    def smallest_holding(cls, numbers: Ints) -> CounterRange | None:
        """Return the smallest common range that holds these numbers, signed if any is negative, or None."""
        least, greatest = numbers.min(), numbers.max()
        ranges = (cls(-size // 2 if least < 0 else 0, size) for size in COMMON_SIZES)
        return next((one for one in ranges if one.low <= least and greatest < one.end), None)

    @property
    def end(self) -> int:
        """Return the first number above the range."""
        return self.low + self.size

    def wrap(self, numbers: Ints) -> Ints:
        """Return what a counter with this range would show for each number."""
        return (numbers - self.low) % self.size + self.low


def shortest_steps(steps: Ints, size: int) -> Ints:
    """Return each step as the equivalent one, modulo `size`, that is nearest to zero."""
    return CounterRange(-(size // 2), size).wrap(steps)


def skipped_numbers(steps: Ints, size: int) -> Ints:
    """Return how many numbers each step skips, taking every step as one forward modulo `size`."""
    return (steps - 1) % size


def forward_wraps(steps: Ints, size: int) -> Bools:
    """Return which steps fall by over half of the counter's size, and so are shorter as a step forward."""
    return steps < -size // 2


def is_ping_wrap(previous: int, number: int) -> bool:
    """Return whether an ICMP sequence number has wrapped since the previous one."""
    return previous - number >= _MIN_PING_WRAP_FALL


def infer_size(numbers: Ints) -> int | None:
    """Return the common size that turns the counter's large falls into ordinary steps, or None if none does."""
    steps = np.diff(numbers)
    for size in COMMON_SIZES if np.any(steps > 0) else ():
        across = steps[forward_wraps(steps, size)] + size
        if len(across) and 0 < np.median(across) <= max(size / 10, 2 * np.median(steps[steps > 0])):
            return size
    return None


def hidden_wraps(steps: Ints, expected_steps: Floats, size: int) -> Ints:
    """Return how many whole wraps each step lacks, given the steps that the elapsed time predicts."""
    wraps: Ints = np.maximum(np.rint((expected_steps - steps) / size), 0).astype(np.int64)
    return wraps


def steps_for_elapsed(gaps_ns: Ints, period_ns: float) -> Ints:
    """Return the step that a steady counter would take in each gap. It is at least 1."""
    steps: Ints = np.maximum(np.rint(gaps_ns / period_ns), 1).astype(np.int64)
    return steps


def rebuild(first: int, steps: Ints, restarts: Bools | bool = False, restart_steps: Ints | int = 1) -> Ints:
    """Return the counter of shape (n + 1,) that starts at `first` and takes these n steps.

    Wherever `restarts` is true, the logged step is meaningless, and that of `restart_steps` is taken instead.
    """
    numbers: Ints = first + np.append(0, np.cumsum(np.where(restarts, restart_steps, steps)))
    return numbers


def unwrap(
    seq: Ints, delay_ns: Ints, *, in_send_order: bool = False, times_ns: Sequence[Ints] = ()
) -> tuple[Ints, int]:
    """Return a log's sequence numbers continued across wraps and restarts, and the number of restarts.

    `delay_ns` is MISSING in the rows of messages that did not arrive. If the rows are `in_send_order`, none can be
    late, so every step back that is not a wrap is a restart. `times_ns` holds the rows' send times and then any
    other times, MISSING where unknown. They only explain a fall or a gap: a step of 1 is never overruled.
    """
    if not np.any((steps := np.diff(seq)) < 0):
        return seq, 0
    numbers, rows = seq, np.flatnonzero((steps < 0) | (steps > 1))
    counter = CounterRange.smallest_holding(seq)
    if counter and counter.low == 0 and (wraps := _count_wraps(seq, rows, counter.size, times_ns)).any():
        # A wrap goes from near the top to near the bottom. A late message from before a wrap goes the other way.
        is_late = (np.cumsum(wraps) > 0) & (steps[rows] >= counter.size - counter.size // 8)
        steps[rows] += counter.size * np.where(is_late, -1, wraps)
        numbers = rebuild(seq[0], steps)
    falls = rows[steps[rows] < 0] + 1
    restarts = _find_restarts(numbers, falls, delay_ns != MISSING, in_send_order, next(iter(times_ns), None))
    for row, step in restarts.items():
        steps[row - 1] = step
    return rebuild(seq[0], steps) if restarts else numbers, len(restarts)


def usual_gaps(seq: Ints, times_ns: Ints) -> Floats:
    """Return a sample of the times between consecutive rows whose numbers are consecutive too."""
    rows = np.arange(0, len(seq) - 1, len(seq) // _MAX_SAMPLED_GAPS | 1)
    first, second = times_ns[rows], times_ns[rows + 1]
    is_usual = (seq[rows + 1] - seq[rows] == 1) & (first != MISSING) & (second >= first)
    gaps: Floats = (second - first)[is_usual].astype(np.float64)
    return gaps


def _count_wraps(seq: Ints, rows: Ints, size: int, times_ns: Sequence[Ints]) -> Ints:
    """Return how often the counter wraps after each of these rows, by whether the time fits the numbers skipped.

    With no times, a wrap starts near the top. A long fall to 0 or 1 is a restart in either case.
    """
    steps = seq[rows + 1] - seq[rows]
    falls, forward = steps < 0, steps % size
    is_from_start = falls & (seq[rows + 1] <= _HIGHEST_FIRST_NUMBER)
    is_plain = falls & (forward <= np.where(is_from_start, _MAX_PLAIN_WRAP_STEP, min(MAX_REORDERING, size // 8)))
    # A byte's only fall, if it skips numbers to land on 0 or 1, may well be a restart. The time decides.
    is_doubtful = is_plain & is_from_start & (forward > 1) & (size == COMMON_SIZES[0] and is_plain.sum() == 1)
    is_plain &= ~is_doubtful
    (is_timed, fits), hidden = np.zeros((2, len(rows)), dtype=bool), np.zeros(len(rows), dtype=np.int64)
    for times in times_ns:
        usual = usual_gaps(seq, times)
        if len(usual) < _MAX_PLAIN_WRAP_STEP or not (usual := usual[usual <= 10 * np.quantile(usual, 0.9)]).any():
            continue
        is_known = (times[rows] != MISSING) & (times[rows + 1] != MISSING)
        expected = (times[rows + 1] - times[rows]) / usual.mean()
        # Only a counter that was seen to wrap has a known size, and can hide whole wraps in an outage.
        more = hidden_wraps(forward, expected, size) * (is_plain.any() & (forward > 1))
        count = forward + more * size
        tolerance = 0.02 * count + 1 + 4 * usual.std() / usual.mean() * np.sqrt(count)
        agrees = is_known & (np.abs(expected - count) <= tolerance) & ((more == 0) | (tolerance < size / 16))
        agrees &= ~is_doubtful | (expected > 1.5)
        hidden = np.where(agrees, np.where(fits, np.minimum(hidden, more), more), hidden)
        is_timed, fits = is_timed | is_known, fits | agrees
    is_restart = is_from_start & (forward > np.where(fits, MAX_REORDERING, _MAX_PLAIN_WRAP_STEP))
    is_wrap = is_plain | (falls & np.where(is_timed, fits, forward <= size // 8) & ~is_restart)
    wraps: Ints = is_wrap + hidden * (is_wrap | ~falls)
    return wraps


def _find_restarts(
    numbers: Ints, falls: Ints, arrived: Bools, in_send_order: bool, sent_ns: Ints | None
) -> dict[int, int]:
    """Return those of the rows `falls` that restart, each with the step to the number after the highest so far.

    A late message fills a gap, and a duplicate comes alone or with its first copy's send time. After a restart, the
    count rises from there, through numbers that were seen before or lie below them all.
    """
    near_falls = np.minimum(falls[:, None] + np.arange(_ROWS_TO_CONFIRM_RESTART), len(numbers) - 1)
    restarts, start = {}, 0
    for row, earlier in zip(falls.tolist(), _earlier_arrivals(numbers, arrived, near_falls).tolist()):
        following = numbers[row : row + _ROWS_TO_CONFIRM_RESTART].tolist()
        seen = [one >= start for one in earlier]
        rises = len(following) == _ROWS_TO_CONFIRM_RESTART and following == sorted(set(following))
        is_restart = rises and (sum(seen) > 1 or following[0] < numbers[start] - MAX_REORDERING)
        if sent_ns is not None and sent_ns[row] != MISSING:
            is_new = sent_ns[row] > sent_ns[row - 1] != MISSING and (seen[0] or following[0] < numbers[start])
            is_copy = seen[0] and sent_ns[row] == sent_ns[earlier[0]]
            stays_low = all(number <= numbers[row - 1] for number in following[1:2])
            is_restart = (is_restart or is_new) and stays_low and not is_copy
        if is_restart or in_send_order:
            restarts[row] = int(numbers[start:row].max() + 1 - numbers[row - 1])
            start = row
    return restarts


def _earlier_arrivals(numbers: Ints, arrived: Bools, rows: Ints) -> Ints:
    """Return for each of these rows the last earlier one in which its number arrived, or -1.

    Only arrivals count, because a time-out may be followed by its late reply.
    """
    is_wanted = np.zeros(_FILTER_SIZE, dtype=bool)  # by a number's low bits, so that few rows need sorting
    is_wanted[numbers[rows] & (_FILTER_SIZE - 1)] = True
    kept = apply(lambda block: is_wanted[block & (_FILTER_SIZE - 1)], numbers).flatnonzero()
    ranks = np.argsort(numbers[kept], kind="stable")
    order = kept[ranks]
    last = np.maximum.accumulate(np.where(arrived[order], np.arange(len(order)), -1))[:-1]
    earlier = np.full(len(order), -1)
    earlier[ranks[1:]] = np.where((last >= 0) & (numbers[order[last]] == numbers[order[1:]]), order[last], -1)
    return earlier[np.searchsorted(kept, rows)]
