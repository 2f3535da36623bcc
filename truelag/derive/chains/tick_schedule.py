"""Model a stage that polls for its input at its own ticks: how long each message waited, and which it skipped.

Marks do not show when a message arrived, unless its arrival is a stage. The model rests on two facts: the fastest
messages did not wait, and a poll takes a message that has arrived, or else a newer one.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from truelag.core.stream import Bools, Ints
from truelag.derive.chains.matching import UNMATCHED, id_changes
from truelag.derive.chains.stages import Stage
from truelag.derive.chains.ticks import cycle_of, iqr, is_synchronous, median_period_ns

_SLOWER_RATIO = 1.08  # three quarters of a slower stage's gaps exceed this many periods of its input
_MIN_REPEAT_SHARE = 0.1
_MAX_LATE_JITTERS = 8  # a message that is later than this many jitters counts as lost
_SIGMAS = 4
_NEIGHBOURS = 8  # marks on either side, the earliest of which show the tick times
_NEGLIGIBLE_LOSSES = 0.25  # expected losses among the skipped messages that need no significance test


class Waits(NamedTuple):
    """Split the delay of each received message, in arrays of shape (n,)."""

    waiting_ns: Ints
    until_tick_ns: Ints  # the waiting until the first tick. The rest is spent in a queue
    compute_ns: Ints  # from the tick to the mark
    is_phase_locked: bool  # the two rates keep one phase, so waiting looks like transport


class TickSchedule:
    """Find the ticks at which a stage polls. `ticks_ns` and `period_ns` are None if it does not poll.

    All times are on the stage's clock.

    Args:
        messages: the message index of each of the stage's events.
        input_ns: when every message was at the stage before.
        departed_ns, received_ns: when each received message was at the stage before, and at this one.
    """

    def __init__(
        self, stage: Stage, before: Stage, messages: Ints, input_ns: Ints, departed_ns: Ints, received_ns: Ints
    ):
        self._stage, self._messages, self._departed, self._received = stage, messages, departed_ns, received_ns
        self._in_one_loop = stage.loop is not None and stage.loop == before.loop
        self._repeats_input = self._in_one_loop and len(stage.ids) <= len(before.ids) + 1 and _repeats(before)
        self._input_period = median_period_ns(input_ns)
        may_poll = len(received_ns) > 2 and self._input_period and not stage.takes_all
        self.ticks_ns = self._find_ticks() if may_poll else None
        self.period_ns = None if self.ticks_ns is None else median_period_ns(self.ticks_ns)
        # A loop's other threads may go on marking after the one that polls has stopped.
        self.end_ns = stage.end_ns
        if self.ticks_ns is not None:
            self.end_ns = max(int(stage.own_ns[-1]), int(stage.ticks_ns.max(initial=stage.begin_ns)))

    def waits(self) -> Waits | None:
        """Return each received message's waiting and compute time, or None if the stage does not poll."""
        if self.ticks_ns is None:
            return None
        cycle = cycle_of(self.ticks_ns, self._received)
        cycle_start, last = np.minimum(self.ticks_ns[cycle], self._received), self.ticks_ns[np.maximum(cycle - 1, 0)]
        spans = cycle_start - self._departed
        if self._in_one_loop and np.median(spans) <= 0:
            return None  # both marks belong to the same cycle
        compute = self._received - np.maximum(cycle_start, self._departed)
        if self._in_one_loop and (
            np.median(self._departed - last) >= 0 or not is_synchronous(self._departed, self.ticks_ns)
        ):
            first = self.ticks_ns[np.searchsorted(self.ticks_ns[:-1], self._departed)]
            return Waits(waiting := np.maximum(spans, 0), np.clip(first - self._departed, 0, waiting), compute, False)
        floor, jitter = self._transit_ns(spans, bias=-1)
        arrived = self._departed + floor + jitter
        arrived = np.where(arrived < last, (last + cycle_start) // 2, np.minimum(arrived, cycle_start))
        low, high = np.quantile(spans, [0.02, 0.9])
        return Waits(cycle_start - arrived, cycle_start - arrived, compute, high - low < self._max_wait_ns / 2)

    def skipped(self, missing: Ints, departed_ns: Ints) -> Bools:
        """Return which messages from another loop were skipped: the first poll after each one took a newer one."""
        stage = self._stage
        if self.ticks_ns is None or self.drains_queue():
            return np.zeros(len(missing), dtype=bool)
        polls, cycles = self.ticks_ns, cycle_of(self.ticks_ns, stage.own_ns)
        newest = np.full(len(polls), UNMATCHED)
        np.maximum.at(newest, cycles, self._messages)
        floor, jitter = self._transit_ns(polls[cycle_of(self.ticks_ns, self._received)] - self._departed, bias=1)
        replaced = np.searchsorted(np.maximum.accumulate(newest), missing, side="right")
        overdue = np.where(replaced > 0, polls[replaced - 1] - departed_ns - floor, -1)  # at the last poll without it
        is_skipped: Bools = (replaced < len(polls)) & (
            overdue <= self._jitter_allowance_ns(overdue, _MAX_LATE_JITTERS * jitter)
        )
        return is_skipped

    def _jitter_allowance_ns(self, overdue_ns: Ints, max_ns: int) -> int:
        """Return how overdue a message may be, up to `max_ns`, and still count as skipped. It is -1 if none may.

        Messages that jitter made miss a poll are barely overdue, but lost ones are spread evenly over a period.
        """
        near = np.sort(overdue_ns[(overdue_ns >= 0) & (overdue_ns <= max_ns)])
        far = np.count_nonzero((overdue_ns > max_ns) & (overdue_ns <= self._input_period))
        by_loss = near * far / max(self._input_period - max_ns, 1)
        # The square root of a count has a standard deviation of a half, and `by_loss` is only as precise as `far`.
        margin = _SIGMAS / 2 * np.sqrt(1 + by_loss / max(far, 1))
        surplus = np.arange(1, len(near) + 1) - np.where(
            by_loss < _NEGLIGIBLE_LOSSES, 0, (np.sqrt(by_loss) + margin) ** 2
        )
        return int(near[surplus.argmax()]) if surplus.max(initial=0) > 0 else -1

    @property
    def _max_wait_ns(self) -> float:
        """Return the longest that a received message can have waited, unless it was queued."""
        return min(self._input_period, self.period_ns or 0)

    def _transit_ns(self, spans: Ints, bias: int) -> tuple[int, int]:
        """Return the minimum transit time, and the median's excess over it, assuming evenly spread waits.

        The excess is an upper estimate if `bias` is 1, and a lower one if it is -1.
        """
        floor = _min_span_ns(spans)
        return floor, int(max(np.median(spans) - floor - self._max_wait_ns * (0.5 - bias * len(spans) ** -0.5), 0))

    def drains_queue(self) -> bool:
        """Return whether the stage takes every queued message in each cycle, and so skips none."""
        ticks = self._stage.ticks_ns if self.ticks_ns is None else self.ticks_ns
        if len(ticks) < 3 or len(self._received) < 2:
            return False
        return bool(np.mean(np.diff(np.sort(cycle_of(ticks, self._received))) == 0) > 0.25)

    @property
    def follows_input(self) -> bool:
        """Return whether messages take equally long to reach the stage, as when it waits for each one."""
        return iqr(self._received - self._departed) < self._input_period / 4

    def _has_dead_time(self) -> bool:
        """Return whether the stage takes consecutive messages far more rarely than any random loss would let it."""
        gaps = np.diff(self._stage.own_ns)
        expected = len(gaps) * self._input_period / gaps.mean()
        return bool(np.count_nonzero(gaps < 1.5 * self._input_period) < expected / 2 - np.sqrt(expected))

    def _find_ticks(self) -> Ints | None:
        """Return the times at which the stage polls, or None if it takes each message as that arrives."""
        stage = self._stage
        marks, ticks = stage.own_ns, stage.ticks_ns
        is_slower = min(np.quantile(np.diff(marks), 0.25), median_period_ns(marks)) > _SLOWER_RATIO * self._input_period
        delay_iqr = iqr(self._received - self._departed)
        # Heavy loss also makes marks rare, but they are then uneven, follow their input, and can come back to back.
        if is_slower and self.follows_input and iqr(np.diff(marks)) > self._input_period / 2:
            is_slower = self._has_dead_time() or (
                self._in_one_loop and len(ticks) < 1.5 * len(marks) and len(ticks) > 2
            )
        is_polling = is_slower or (_repeats(stage) and not self._repeats_input)
        if len(ticks) < 3:
            return self._infer_ticks(marks) if is_polling else None
        cycles, period = cycle_of(ticks, marks), median_period_ns(ticks)
        phases = marks - ticks[cycles]
        computes_unevenly = np.ptp(np.quantile(phases, [0.01, 0.99])) < 0.8 * period and iqr(phases) < 0.8 * delay_iqr
        follows_ticks = is_synchronous(marks, ticks) or computes_unevenly
        if is_polling:
            if not 0.67 < (ratio := median_period_ns(marks) / period) < 1.5:  # as when it acts in every tenth cycle
                return np.unique(ticks[cycles]) if follows_ticks and ratio > 1 else self._infer_ticks(marks)
            return ticks
        # A loop that ticks for each message has no empty cycle, and leaves none of them waiting.
        has_idled = np.count_nonzero(np.diff(cycles) > 1) > len(marks) / 1000
        has_waited = iqr(ticks[cycle_of(ticks, self._received)] - self._departed) > self._input_period / 4
        return ticks if follows_ticks and (stage.is_planned or has_idled or has_waited) else None

    def _infer_ticks(self, marks: Ints) -> Ints:
        """Infer ticks from marks. A late mark took longer to compute, as far as its message's age allows."""
        lags = marks - marks[0] - median_period_ns(marks) * np.arange(len(marks), dtype=np.int64)
        minima = sliding_window_view(np.pad(lags, _NEIGHBOURS, "edge"), _NEIGHBOURS + 1).min(axis=1)
        late = lags - np.maximum(minima[: len(marks)], minima[_NEIGHBOURS:])
        late = np.maximum(late, np.diff(lags, prepend=lags[0]))  # a missed tick delays all the later ones
        late = np.minimum(late, np.diff(marks, prepend=marks[0]) - 1)
        spans, rows = self._received - self._departed, np.searchsorted(marks, self._received)
        late[rows] = np.minimum(late[rows], spans - _min_span_ns(spans))
        ticks: Ints = marks - np.maximum(late, 0).astype(np.int64)
        return ticks


def actuations(stage: Stage, messages: Ints, ticks_ns: Ints | None) -> tuple[Ints, Ints]:
    """Return the time and message index of each actuation: every mark, and every later tick whose cycle has none."""
    if ticks_ns is None:
        return stage.own_ns, messages
    cycles = cycle_of(ticks_ns, stage.own_ns)
    is_empty = np.arange(len(ticks_ns)) > cycles[0]
    is_empty[cycles] = False
    idle = ticks_ns[is_empty] + int(np.median(stage.own_ns - ticks_ns[cycles]))
    times = np.sort(np.concatenate((stage.own_ns, idle)), kind="stable")
    return times, messages[cycle_of(stage.own_ns, times)]


def _repeats(stage: Stage) -> bool:
    """Return whether a stage often marks the same message again."""
    return bool(np.mean(~id_changes(stage.ids)) > _MIN_REPEAT_SHARE)


def _min_span_ns(spans_ns: Ints) -> int:
    """Return the minimum span, ignoring the lowest 0.2% as outliers."""
    return int(np.partition(spans_ns, rank := len(spans_ns) // 500)[rank])
