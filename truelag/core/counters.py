"""Unwrap message counters: turn numbers that wrap or restart into numbers that keep rising.

A step is the difference between two consecutive numbers, and a counter's size is the number of values that it has.
Every caller finds its steps here, marks the restarts by whatever evidence its source offers, and calls `rebuild`.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from truelag.core.stream import Bools, Floats, Ints
from truelag.core.units import MISSING

COMMON_SIZES = (2**8, 2**16, 2**32)
MAX_REORDERING = 50
"""The number of messages by which one may overtake others. A longer step back is not reordering."""

_ROWS_TO_CONFIRM_RESTART = 3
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


def unwrap(seq: Ints, delay_ns: Ints, *, in_send_order: bool = False) -> tuple[Ints, int]:
    """Return a log's sequence numbers continued across wraps and restarts, and the number of restarts.

    `delay_ns` is MISSING in the rows of messages that did not arrive. If the rows are `in_send_order`, none can be
    late, so every step back that is not a wrap is a restart.
    """
    if not len(seq):
        return seq, 0
    steps, counter = np.diff(seq), CounterRange.smallest_holding(seq)
    if counter and counter.low == 0:
        # A wrap goes from near the top to near the bottom. A late message from before a wrap goes the other way.
        shortest = shortest_steps(steps, counter.size)
        is_short = np.abs(shortest) <= counter.size // 8
        has_wrapped = np.cumsum(is_short & forward_wraps(steps, counter.size)) > 0
        steps = np.where(is_short & has_wrapped, shortest, steps)
    numbers = rebuild(seq[0], steps)
    if np.all(steps >= 0):
        return numbers, 0
    restart_steps = _find_restarts(numbers.tolist(), (delay_ns != MISSING).tolist(), in_send_order)
    return rebuild(seq[0], steps, restart_steps > 0, restart_steps), int(np.count_nonzero(restart_steps))


def _find_restarts(numbers: list[int], arrived: list[bool], in_send_order: bool) -> Ints:
    """Return a value for each step: 0, or at a restart, the step to the number after the highest so far."""
    restart_steps = np.zeros(len(numbers) - 1, dtype=np.int64)
    seen: set[int] = set()  # arrivals only, because a time-out may be followed by its late reply
    first = highest = numbers[0]
    for row, number in enumerate(numbers):
        if row and number < numbers[row - 1]:
            # A late message fills a gap, and a duplicate comes alone. After a restart, the count rises from there.
            following = numbers[row : row + _ROWS_TO_CONFIRM_RESTART]
            rises = len(following) == _ROWS_TO_CONFIRM_RESTART and following == sorted(set(following))
            if in_send_order or (rises and (len(seen.intersection(following)) > 1 or number < first - MAX_REORDERING)):
                restart_steps[row - 1] = highest + 1 - numbers[row - 1]
                seen, first, highest = set(), number, number
        if arrived[row]:
            seen.add(number)
        highest = max(highest, number)
    return restart_steps
