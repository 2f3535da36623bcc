"""What a person should know about how a chain was followed."""

from __future__ import annotations

from typing import Iterator

import numpy as np

from truelag.core.chain import WAITING, Chain
from truelag.core.findings import Finding
from truelag.core.units import MISSING, SECOND, count_of, format_duration
from truelag.derive.chains.tracing import Journey, Leg, Visit

_SILENT_NS = 2 * SECOND
_MIN_GROWTH = 0.002  # seconds a second, which is more than any two clocks drift


def of_chain(journey: Journey, chain: Chain) -> Iterator[Finding]:
    for leg, before, after in zip(journey.legs, journey.visits, journey.visits[1:]):
        yield from _silent_ends(leg, before, after)
        yield from _ever_later(leg, before, after, journey.period_ns)
    if constants := {**chain.before_ns, **chain.after_ns}:
        listed = ", ".join(f"{name} of {_said(ns)}" for name, ns in constants.items())
        yield Finding("assumed", "info", f"It includes constants that were not measured here: {listed}.")
    if (first := journey.visits[0]).stage.is_above_floor and not chain.before_ns:
        message = (
            f"The time of {first.name!r} is known only from the fastest frames, so what those took is missing "
            "here. Measure it with `truelag offset`, and begin the stages with it, like floor=5ms."
        )
        yield Finding("above-floor", "warning", message)


def of_leg(leg: Leg, before: Visit, after: Visit) -> Iterator[Finding]:
    came = np.flatnonzero(leg.span.delay_ns != MISSING)
    if unseen := int(np.count_nonzero((after.reached & ~before.reached)[came[0] : came[-1]])):
        message = (
            f"{count_of(unseen, 'message')} came with no mark at {before.name!r}, which was missed or lies on another "
            "path. They are left out of these two stages."
        )
        yield Finding("unmatched", "warning" if unseen > len(came) / 100 else "info", message)
    if leg.is_in_step:
        message = (
            f"Its ticks keep in step with {before.name!r}, so some waiting may count as transport, in a profile too. "
            "Mark each message's arrival in this loop, as a stage before this one."
        )
        yield Finding("in-step", "info", message)


def of_policy(journey: Journey, chain: Chain, policy: int) -> Iterator[Finding]:
    name, leg = chain.stages[policy], journey.legs[policy - 1]
    if policy == len(journey.legs) and not chain.after_ns:
        message = (
            f"The chain ends at its policy, {name!r}, so a profile lacks the way on to the actuator. Add a later "
            "stage, or a constant like motor=2ms."
        )
        yield Finding("no-actuator", "info", message)
    elif policy and WAITING in leg.parts and (leg.pace.period_ns or 0) < 0.9 * journey.period_ns:
        message = (
            f"{name!r} ticks more often than messages come, so several actions share an id. Only the first of them "
            "is followed, and the loss of the others is not seen."
        )
        yield Finding("shared-ids", "info", message)


def _silent_ends(leg: Leg, before: Visit, after: Visit) -> Iterator[Finding]:
    left, came = before.own_ns + leg.span.shift.estimate, leg.span.delay_ns != MISSING
    offered, least_ns = left[before.reached], int(leg.span.delay_ns[came].min())
    if (late_ns := int(left[came].min()) - max(int(offered.min()), after.stage.begin_ns - least_ns)) > _SILENT_NS:
        message = (
            f"For the first {_said(late_ns)} that {after.name!r} was watched, no message of {before.name!r} got there. "
            "They are left out, as it may have been starting up. Begin the recording when everything runs."
        )
        yield Finding("stage-late", "warning", message)
    if (early_ns := int(offered.max()) + least_ns - after.stage.end_ns) > _SILENT_NS:
        message = (
            f"The recording of {after.name!r} ends {_said(early_ns)} before that of {before.name!r}. The messages "
            "after that are left out."
        )
        yield Finding("stage-stopped", "warning", message)


def _ever_later(leg: Leg, before: Visit, after: Visit, period_ns: float) -> Iterator[Finding]:
    came = leg.span.delay_ns != MISSING
    if np.count_nonzero(came) < 50:
        return
    levels = np.array([np.median(part) for part in np.array_split(leg.span.delay_ns[came], 5)])
    steps, growth_ns = np.diff(levels), levels[-1] - levels[0]
    is_steady = np.all(steps * growth_ns > growth_ns**2 / 8)
    if is_steady and abs(growth_ns) > max(5 * period_ns, _MIN_GROWTH * np.ptp(before.own_ns[came])):
        message = (
            f"The delay to {after.name!r} goes steadily from {_said(levels[0])} to {_said(levels[-1])}. Either it "
            "counts ids of its own, and these figures mean nothing, or a queue before it never empties."
        )
        yield Finding("ever-later", "warning", message)


def _said(time_ns: float) -> str:
    return format_duration(time_ns / SECOND)
