"""Every message's way through the stages. Its arrays have a value for each message of the first stage."""

from __future__ import annotations

from typing import NamedTuple, Sequence

import numpy as np

from truelag.core.chain import COMPUTE, TRANSPORT, WAITING
from truelag.core.errors import TruelagError
from truelag.core.stream import Bools, Ints
from truelag.core.units import MISSING, MS, SECOND, format_duration
from truelag.derive.chains.clocks import Shift, shift_between
from truelag.derive.chains.matching import NONE, first_sightings, match
from truelag.derive.chains.stages import Stage
from truelag.derive.chains.tick_schedule import Pace, period_of

_MANY_EVENTS = 100
_SIDE_BY_SIDE_NS = MS  # by which a node may have a message before a recorder does


class Visit(NamedTuple):
    """When each message was first at a stage. MISSING if it never was."""

    name: str
    stage: Stage
    messages: Ints  # which one each of the stage's events is of
    own_ns: Ints
    times_ns: Ints

    @property
    def reached(self) -> Bools:
        reached: Bools = self.own_ns != MISSING
        return reached


class Span(NamedTuple):
    """From one stage to a later one."""

    delay_ns: Ints  # MISSING unless the message was at both
    shift: Shift


class Leg(NamedTuple):
    """The way to a stage from the one before. A message that neither came nor was skipped or lost was not watched."""

    span: Span
    parts: dict[str, Ints]  # they add up to its delay, and come in this order
    until_tick_ns: Ints  # of its waiting
    skipped: Bools
    lost: Bools
    pace: Pace
    is_in_step: bool


class Journey:
    """`legs[k]` leads from `visits[k]` to `visits[k + 1]`."""

    def __init__(self, names: Sequence[str], stages: Sequence[Stage], where: str) -> None:
        first = stages[0]
        rows = first_sightings(first.ids)
        self.ids = first.ids[rows]
        self.visits = [Visit(names[0], first, np.arange(len(rows)), first.own_ns[rows], first.times_ns[rows])]
        self.period_ns = period_of(first.own_ns[rows])
        self.visits += [self._visit(name, stage) for name, stage in zip(names[1:], stages[1:])]
        try:
            self.legs = [self._leg(at) for at in range(len(stages) - 1)]
        except TruelagError as error:
            raise TruelagError(f"{where}: {error}") from None

    def lost_in_all(self) -> Bools:
        """Of those lost before a slower stage, only as many as it would have taken."""
        lost, taken = np.zeros(len(self.ids), dtype=bool), 1.0
        for leg, before in zip(self.legs[::-1], self.visits[-2::-1]):
            rows = np.flatnonzero(leg.lost)
            if leg.skipped.any() and leg.pace.period_ns:
                rows = rows[np.diff(before.own_ns[rows] // round(leg.pace.period_ns), append=MISSING) != 0]
            lost[rows[np.diff(np.rint(taken * np.arange(len(rows) + 1))) > 0]] = True
            came = np.count_nonzero(leg.span.delay_ns != MISSING)
            taken *= came / (came + np.count_nonzero(leg.skipped))
        return lost

    def span(self, begin: int, end: int) -> Span:
        before, after = self.visits[begin], self.visits[end]
        times = np.where(before.reached, before.times_ns, self.visits[0].times_ns)
        shift = shift_between(before.stage.clock, after.stage.clock, times)
        return Span(
            np.where(before.reached & after.reached, after.own_ns - before.own_ns - shift.estimate, MISSING), shift
        )

    def _visit(self, name: str, stage: Stage) -> Visit:
        first = self.visits[0]
        shift = shift_between(first.stage.clock, stage.clock, first.times_ns)
        messages = match(self.ids, first.own_ns + shift.estimate, stage.ids, stage.own_ns, is_bounded=shift.is_bounded)
        own, times = np.full((2, len(self.ids)), MISSING)
        known = np.flatnonzero(messages != NONE)
        reached, earliest = np.unique(messages[known], return_index=True)
        own[reached], times[reached] = stage.own_ns[known[earliest]], stage.times_ns[known[earliest]]
        return Visit(name, stage, messages, own, times)

    def _leg(self, at: int) -> Leg:
        before, after, span = self.visits[at], self.visits[at + 1], self.span(at, at + 1)
        came, left = span.delay_ns != MISSING, before.own_ns + span.shift.estimate
        _check(before, after, span)
        offered = np.sort(left[before.reached])
        pace = Pace(after.stage, before.stage, after.messages, offered, left[came], after.own_ns[came])

        # Not those from before the stage was watched, nor those still on their way, nor those that turn up later on.
        missing = before.reached & ~np.any([visit.reached for visit in self.visits[at + 1 :]], axis=0)
        first, last = np.flatnonzero(came)[[0, -1]]
        missing[:first] &= left[:first] > left[first] - (pace.period_ns or 0)
        missing[last:] &= left[last:] + span.delay_ns.max() + (pace.period_ns or 0) < after.stage.end_ns
        skipped = np.zeros_like(missing)
        skipped[missing] = pace.skipped(np.flatnonzero(missing), left[missing])
        missing[:first] = False

        own = COMPUTE if _is_one_program(before.stage, after.stage) else TRANSPORT
        parts, waits, until_tick = {own: span.delay_ns}, pace.waits(), np.zeros_like(left)
        if waits is not None:
            parts = {part: np.where(came, 0, MISSING) for part in (TRANSPORT, WAITING, COMPUTE)[own == COMPUTE :]}
            parts[WAITING][came], parts[COMPUTE][came] = waits.waiting_ns, waits.compute_ns
            parts[own][came] += span.delay_ns[came] - waits.waiting_ns - waits.compute_ns
            until_tick[came] = waits.until_tick_ns
        return Leg(span, parts, until_tick, skipped, missing & ~skipped, pace, waits is not None and waits.is_in_step)


def _check(before: Visit, after: Visit, span: Span) -> None:
    remedy, came = "Every stage must pass on the id that the first one had.", span.delay_ns != MISSING
    for name, stage, *_ in (before, after):
        if len(stage.ids) >= _MANY_EVENTS and not np.ptp(stage.ids):
            raise TruelagError(f"{name!r} always has the id {stage.ids[0]}. Give each message its own. {remedy}")
    if not came.any():
        raise TruelagError(
            f"no message of {before.name!r} ({_range(before.stage)}) reached {after.name!r} "
            f"({_range(after.stage)}). {remedy}"
        )
    longest_ns = np.median((span.delay_ns + span.shift.estimate - span.shift.low)[came])
    if span.shift.is_bounded and not before.stage.is_above_floor and longest_ns < -_SIDE_BY_SIDE_NS:
        raise TruelagError(
            f"messages are at {after.name!r} {format_duration(-np.median(span.delay_ns[came]) / SECOND)} before they "
            f"are at {before.name!r}. List the stages in order. {remedy}"
        )


def _is_one_program(before: Stage, after: Stage) -> bool:
    """Between two topics there is a node."""
    if before.topic and after.topic:
        return before.topic != after.topic
    return after.loop is not None and before.loop == after.loop


def _range(stage: Stage) -> str:
    return f"ids {stage.ids.min()} to {stage.ids.max()}"
