"""A stage that looks for its input on a rhythm of its own: what waited for it, and what it skipped.

Marks do not say when a message arrived, unless its arrival is a stage. But the fastest messages waited for nothing, and
one that arrived before a look was taken by it, or else a newer one was.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from truelag.core.stream import Bools, Ints
from truelag.derive.chains.matching import NONE, changes
from truelag.derive.chains.stages import Stage

_SLOWER = 1.08  # times the period of its input, which three quarters of a slower stage's own gaps exceed
_REPEATS = 0.1
_JITTERS = 8  # the most that a message may be late by, and not be taken for lost
_SIGMAS = 4
_NEIGHBOURS = 8  # marks on either side, the earliest of which show the rhythm
_HARMLESS = 0.25  # losses that may be expected among the excused, without any test


class Waits(NamedTuple):
    """For each message that came."""

    waiting_ns: Ints
    until_tick_ns: Ints  # the part of it until the first tick. The rest is spent in a queue
    compute_ns: Ints  # from the tick to the mark
    is_in_step: bool  # the two rates keep one phase, so that waiting hides in the transport


class Pace:
    """`offered_ns` are when all messages were at the stage before, and `left_ns` when those that came were.

    `came_ns` are when they did, and `messages` which one each of the stage's events is of. All is on its clock.
    """

    def __init__(self, stage: Stage, before: Stage, messages: Ints, offered_ns: Ints, left_ns: Ints, came_ns: Ints):
        self._stage, self._messages, self._left, self._came = stage, messages, left_ns, came_ns
        self._in_one_loop = stage.loop is not None and stage.loop == before.loop
        self._input_period = period_of(offered_ns)
        self.ticks_ns = self._ticks() if len(came_ns) > 2 and self._input_period else None
        self.period_ns = None if self.ticks_ns is None else period_of(self.ticks_ns)

    def waits(self) -> Waits | None:
        """None if it takes each message as that comes."""
        if self.ticks_ns is None:
            return None
        cycle = _cycle_of(self.ticks_ns, self._came)
        began, last = np.minimum(self.ticks_ns[cycle], self._came), self.ticks_ns[np.maximum(cycle - 1, 0)]
        spans = began - self._left
        if self._in_one_loop and np.median(spans) <= 0:
            return None  # both marks are of one cycle
        compute = self._came - np.maximum(began, self._left)
        if self._in_one_loop and (np.median(self._left - last) >= 0 or not _follows(self._left, self.ticks_ns)):
            first = self.ticks_ns[np.searchsorted(self.ticks_ns[:-1], self._left)]
            return Waits(waiting := np.maximum(spans, 0), np.clip(first - self._left, 0, waiting), compute, False)
        floor, jitter = self._transit(spans, doubt=-1)
        arrived = self._left + floor + jitter
        arrived = np.where(arrived < last, (last + began) // 2, np.minimum(arrived, began))
        low, high = np.quantile(spans, [0.02, 0.9])
        return Waits(began - arrived, began - arrived, compute, high - low < self._room / 2)

    def skipped(self, missing: Ints, left_ns: Ints) -> Bools:
        """Whether the first look that each of these was in time for took a newer one."""
        stage = self._stage
        if self.ticks_ns is None or self._takes_all():
            return np.zeros(len(missing), dtype=bool)
        looks, cycles = self.ticks_ns.copy(), _cycle_of(self.ticks_ns, stage.own_ns)
        newest = np.full(len(looks), NONE)
        np.maximum.at(newest, cycles, self._messages)
        if self._in_one_loop:  # what the cycle itself has just marked is there too
            looks[cycles] = stage.own_ns
        floor, jitter = self._transit(looks[_cycle_of(self.ticks_ns, self._came)] - self._left, doubt=1)
        replaced = np.searchsorted(np.maximum.accumulate(newest), missing, side="right")
        overdue = np.where(replaced > 0, looks[replaced - 1] - left_ns - floor, -1)  # at the last look that lacked it
        passed_over: Bools = (replaced < len(looks)) & (overdue <= self._excused(overdue, _JITTERS * jitter))
        return passed_over

    def _excused(self, overdue_ns: Ints, most_ns: int) -> int:
        """Those that jitter made miss a look were barely overdue. Losses are so by any part of a period, evenly."""
        near = np.sort(overdue_ns[(overdue_ns >= 0) & (overdue_ns <= most_ns)])
        far = np.count_nonzero((overdue_ns > most_ns) & (overdue_ns <= self._input_period))
        by_loss = near * far / max(self._input_period - most_ns, 1)
        # The square root of a count is good to a half, and `by_loss` is only as sure as `far`.
        doubt = _SIGMAS / 2 * np.sqrt(1 + by_loss / max(far, 1))
        surplus = np.arange(1, len(near) + 1) - np.where(by_loss < _HARMLESS, 0, (np.sqrt(by_loss) + doubt) ** 2)
        return int(near[surplus.argmax()]) if surplus.max(initial=0) > 0 else -1

    @property
    def _room(self) -> float:
        """The longest that a message which is taken can wait, but in a queue."""
        return min(self._input_period, self.period_ns or 0)

    def _transit(self, spans: Ints, doubt: int) -> tuple[int, int]:
        """The least, and by how much the usual exceeds it: at most, if `doubt` is 1, and at least if it is -1.

        Waits are spread evenly over their room.
        """
        floor = _floor(spans)
        return floor, int(max(np.median(spans) - floor - self._room * (0.5 - doubt * len(spans) ** -0.5), 0))

    def _takes_all(self) -> bool:
        """Whether it empties a queue, in which nothing is passed over."""
        assert self.ticks_ns is not None
        return bool(np.mean(np.diff(np.sort(_cycle_of(self.ticks_ns, self._came))) == 0) > 0.25)

    def _ticks(self) -> Ints | None:
        stage = self._stage
        marks, ticks = stage.own_ns, stage.ticks_ns
        is_slower = min(np.quantile(np.diff(marks), 0.25), period_of(marks)) > _SLOWER * self._input_period
        spread = _spread(self._came - self._left)
        # Heavy loss makes marks rare too. But they are then uneven, and follow their input.
        is_slower &= not (spread < self._input_period / 4 and _spread(np.diff(marks)) > self._input_period / 2)
        has_rhythm = is_slower or np.mean(~changes(stage.ids)) > _REPEATS
        if len(ticks) < 3:
            return self._ticks_behind(marks) if has_rhythm else None
        cycles, period = _cycle_of(ticks, marks), period_of(ticks)
        phases = marks - ticks[cycles]
        computes_unevenly = np.ptp(np.quantile(phases, [0.01, 0.99])) < 0.8 * period and _spread(phases) < 0.8 * spread
        follows_ticks = _follows(marks, ticks) or computes_unevenly
        if has_rhythm:
            if not 0.67 < (ratio := period_of(marks) / period) < 1.5:  # as when it acts in every tenth cycle
                return np.unique(ticks[cycles]) if follows_ticks and ratio > 1 else self._ticks_behind(marks)
            return ticks
        # A loop that ticks for each message has no empty cycle, and leaves none of them waiting.
        has_idled = np.count_nonzero(np.diff(cycles) > 1) > len(marks) / 1000
        has_waited = _spread(ticks[_cycle_of(ticks, self._came)] - self._left) > self._input_period / 4
        return ticks if follows_ticks and (stage.is_planned or has_idled or has_waited) else None

    def _ticks_behind(self, marks: Ints) -> Ints:
        """A mark that is late for its rhythm took longer to compute, as far as its message is old enough for that."""
        lags = marks - marks[0] - period_of(marks) * np.arange(len(marks))
        least = sliding_window_view(np.pad(lags, _NEIGHBOURS, "edge"), _NEIGHBOURS + 1).min(axis=1)
        late = lags - np.maximum(least[: len(marks)], least[_NEIGHBOURS:])
        late = np.maximum(late, np.diff(lags, prepend=lags[0]))  # a tick that was missed puts off all the later ones
        late = np.minimum(late, np.diff(marks, prepend=marks[0]) - 1)
        spans, own = self._came - self._left, np.searchsorted(marks, self._came)
        late[own] = np.minimum(late[own], spans - _floor(spans))
        ticks: Ints = marks - np.maximum(late, 0).astype(np.int64)
        return ticks


def period_of(times_ns: Ints) -> float:
    """Over several gaps at a time, so that messages which come in clumps do not shorten it. 0 if there is no gap."""
    stride = min(8, len(times_ns) // 4) or 1
    return float(np.median(times_ns[stride:] - times_ns[:-stride])) / stride if len(times_ns) > 1 else 0.0


def held_through(stage: Stage, messages: Ints, ticks_ns: Ints | None) -> tuple[Ints, Ints]:
    """The time and the message of each actuation: every mark, and every later tick whose cycle has none."""
    if ticks_ns is None:
        return stage.own_ns, messages
    cycles = _cycle_of(ticks_ns, stage.own_ns)
    is_empty = np.arange(len(ticks_ns)) > cycles[0]
    is_empty[cycles] = False
    idle = ticks_ns[is_empty] + int(np.median(stage.own_ns - ticks_ns[cycles]))
    times = np.sort(np.concatenate((stage.own_ns, idle)), kind="stable")
    return times, messages[_cycle_of(stage.own_ns, times)]


def _cycle_of(ticks_ns: Ints, times_ns: Ints) -> Ints:
    return np.maximum(np.searchsorted(ticks_ns, times_ns, side="right") - 1, 0)


def _follows(times_ns: Ints, ticks_ns: Ints) -> bool:
    return _spread(times_ns - ticks_ns[_cycle_of(ticks_ns, times_ns)]) < period_of(ticks_ns) / 4


def _floor(spans_ns: Ints) -> int:
    return int(np.partition(spans_ns, rank := len(spans_ns) // 500)[rank])


def _spread(values: Ints) -> float:
    return float(np.ptp(np.quantile(values, [0.25, 0.75])))
