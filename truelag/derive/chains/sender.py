"""Find when the first stage's messages were sent, by taking their ids as the sender's clock.

A first stage often marks a message's arrival, so a stall or a loss before it shows only in the ids. The fastest
messages mark a floor, whose own delay stays unknown.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from truelag.core.errors import TruelagError
from truelag.core.stream import Bools, Ints
from truelag.core.units import MS, SECOND, US
from truelag.derive.chains.stages import Stage
from truelag.derive.chains.ticks import cycle_of, is_synchronous, median_period_ns
from truelag.timesync.fitting.counter import CounterFit, fit_counter

_BLOCK_MESSAGES, _BLOCK_NS = 32, SECOND // 2  # a clock's delays return to their floor within so many, and so long
_MIN_RISING_SHARE = 0.75
_NEAR_FLOOR_NS = MS // 2
_MAX_REPEAT_SHARE = 0.001  # of the marks of a stage that sees each message once


class Sender(NamedTuple):
    """Describe the path from the sender to the first stage. Arrays have a value for each message."""

    delay_ns: Ints  # above the unknown floor. All 0 if the ids are no clock
    is_clock: bool
    counts_on: Bools  # the sender's clock ran without a break since the message before
    step_ns: float | None  # the sender's period, if a gap in the ids proves a loss

    @property
    def is_above_floor(self) -> bool:
        """Return whether the ids showed any delay before the first stage."""
        return bool(self.delay_ns.any())


def fit_sender(stage: Stage, rows: Ints, done_ns: Ints, *, has_every_mark: bool) -> Sender:
    """Return the sender of the messages that begin at these rows of the first stage's events.

    `done_ns` is when the stage was free again after each message. `has_every_mark` says that no later stage saw a
    message that this one lacks.
    """
    ids, times = stage.ids[rows], stage.own_ns[rows]
    fit = steady_fit(ids, times) if stage.has_sender and not _counts_own_cycles(stage, ids, times) else None
    if fit is None:
        return Sender(np.zeros_like(times), False, np.zeros(len(times), dtype=bool), None)
    counts_on = np.ones(len(times), dtype=bool)
    counts_on[fit.resets] = False
    step = _counter_step(fit, times, done_ns) if has_every_mark and _marks_arrivals(stage, rows) else None
    delays = fit.delay_ns if fit.delay_ns.max() > US else np.zeros_like(times)
    return Sender(delays, True, counts_on, None if step is None else step * fit.tick_ns)


def _counts_own_cycles(stage: Stage, ids: Ints, times_ns: Ints) -> bool:
    """Return whether the ids number the cycles of the stage's own planned loop, which then is the sender."""
    if not stage.is_planned or len(stage.ticks_ns) < 3 or len(ids) < 2:
        return False
    return bool(np.mean(np.diff(ids) == np.diff(cycle_of(stage.ticks_ns, times_ns))) > 0.99) and bool(
        np.diff(cycle_of(stage.ticks_ns, times_ns)).min() > 0
    )


def steady_fit(ids: Ints, times_ns: Ints) -> CounterFit | None:
    """Return the fit of the ids to the times, or None unless the delays keep returning to one floor.

    Those of a sender that sleeps for a period after each message, or that sends on events, wander away from it.
    """
    if len(ids) < _BLOCK_MESSAGES or np.mean(ids[1:] > ids[:-1]) < _MIN_RISING_SHARE or _span(ids) >= 2**62:
        return None
    try:
        fit = fit_counter(ids, times_ns)
    except TruelagError:
        return None
    blocks = max(min(len(ids) // _BLOCK_MESSAGES, _span(times_ns) // _BLOCK_NS), 1)
    minima = np.minimum.reduceat(fit.delay_ns, np.arange(blocks, dtype=np.int64) * len(ids) // blocks)
    jitter_ns = np.median(np.abs(np.diff(fit.delay_ns)))
    is_steady = np.quantile(minima, 0.75) <= max(jitter_ns, _NEAR_FLOOR_NS) and len(fit.resets) <= 1 + blocks // 20
    return fit if is_steady else None


def _marks_arrivals(stage: Stage, rows: Ints) -> bool:
    """Return whether the stage sees every message that arrives: it neither repeats ids nor takes one in each cycle."""
    if len(stage.ids) - len(rows) > _MAX_REPEAT_SHARE * len(stage.ids):
        return False
    if len(stage.ticks_ns) < 3:
        return True
    is_faster = median_period_ns(stage.own_ns) < 0.67 * median_period_ns(stage.ticks_ns)
    return is_faster or not is_synchronous(stage.own_ns, stage.ticks_ns)


def _counter_step(fit: CounterFit, times_ns: Ints, done_ns: Ints) -> int | None:
    """Return by how much the ids rise with each message, or None if a longer step need not be a loss.

    A tick in milliseconds at 750 Hz takes steps of 1, 1 and 2, and its long step takes no longer than the others. A
    stage that takes the newest message when it is free makes its long steps just after it was busy.
    """
    steps = np.diff(fit.unwrapped)
    steps, gaps, idle = (values[steps > 0] for values in (steps, np.diff(times_ns), times_ns[1:] - done_ns[:-1]))
    values, counts = np.unique(steps, return_counts=True)
    step = int(values[0])
    if counts.argmax() or np.mean(steps % step == 0) < 0.99:
        return None
    if not (is_long := steps > step).any():
        return step
    usual_ns = np.median(gaps[~is_long])
    return step if np.median(gaps[is_long]) > 1.4 * usual_ns and np.median(idle[is_long]) > usual_ns else None


def _span(values: Ints) -> int:
    return int(values.max()) - int(values.min())
