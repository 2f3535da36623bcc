"""A chain as a simulator needs it: the way to the policy, and the way on from it.

A simulator has its own policy step and physics step, so the waiting for those two loops is left out. Any other stays.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from truelag.core.chain import COMPUTE, WAITING
from truelag.core.stream import Ints
from truelag.core.units import MISSING
from truelag.derive.chains.tick_schedule import period_of
from truelag.derive.chains.tracing import Journey

_NEVER = np.iinfo(np.int64).max
_MAX_MISSED = 1000  # ticks in a row. A longer silence is a pause


class Way(NamedTuple):
    sent_ns: Ints
    delay_ns: Ints


def likely_policy(journey: Journey) -> int:
    """The slowest stage that keeps a pace, if it is no faster than the source. Else where most computing begins."""
    periods = [leg.pace.period_ns or 0 if WAITING in leg.parts else 0 for leg in journey.legs]
    if max(periods) >= 0.9 * journey.period_ns > 0:
        return 1 + next(at for at, period in enumerate(periods) if period >= 0.9 * max(periods))
    return int(np.argmax([_usual(leg.parts[COMPUTE]) if COMPUTE in leg.parts else 0 for leg in journey.legs]))


def observation(journey: Journey, policy: int) -> Way:
    way, kept = _way(journey, 0, policy, -into_cycle(journey, policy))
    return Way(way.sent_ns[kept], way.delay_ns[kept])


def action(journey: Journey, policy: int) -> Way:
    """From the tick of the policy. A tick that never came counts as a lost action."""
    (sent, delays), kept = _way(journey, policy, len(journey.legs), began := into_cycle(journey, policy))
    sent, delays = (sent - began)[kept], delays[kept]
    if policy and (ticks := journey.legs[policy - 1].pace.ticks_ns) is not None:
        stage, period = journey.visits[policy].stage, period_of(ticks)
        ticks = ticks + (stage.times_ns - stage.own_ns)[np.searchsorted(stage.own_ns[:-1], ticks)]
        room = np.rint(np.diff(ticks) / period).astype(np.int64) - 1
        holes = np.flatnonzero((room > 0) & (room < _MAX_MISSED) & (ticks[1:] > sent.min(initial=_NEVER)))
        missed = [ticks[at] + round(period) * np.arange(1, room[at] + 1) for at in holes]
        sent = np.concatenate((sent, *missed))
        delays = np.append(delays, np.full(len(sent) - len(delays), MISSING))
    order = np.argsort(sent, kind="stable")
    return Way(sent[order], delays[order])


def into_cycle(journey: Journey, policy: int) -> Ints:
    """How long after its tick the policy's mark came. That time is the action's."""
    parts = journey.legs[policy - 1].parts if policy else {}
    if WAITING not in parts:
        return np.zeros(len(journey.ids), dtype=np.int64)
    return np.where(parts[COMPUTE] == MISSING, _usual(parts[COMPUTE]), parts[COMPUTE])


def _way(journey: Journey, begin: int, end: int, added_ns: Ints) -> tuple[Way, Ints]:
    """For every message, and then which of them were watched all the way."""
    sent, last = journey.visits[begin].times_ns, journey.visits[end].stage
    delays, under_way = added_ns.copy(), journey.visits[begin].reached
    passed_over, waiting, lost = np.zeros((3, len(sent)), dtype=bool)
    for at in range(begin, end):
        leg = journey.legs[at]
        stages = (visit.stage for visit in journey.visits[at + 1 : end + 1])
        is_simulated = at + 1 == end or all(last.loop and stage.loop == last.loop for stage in stages)
        came, work = leg.span.delay_ns != MISSING, leg.span.delay_ns
        if is_simulated and WAITING in leg.parts:
            work = np.where(came, work - leg.until_tick_ns, MISSING)
        (waiting if is_simulated else passed_over)[under_way & leg.skipped] = True
        lost |= under_way & leg.lost
        under_way = under_way & came
        delays += np.where(came, work, _usual(work))
    # One that was passed over on the way arrives with the next, and so is never seen.
    arrives = under_way | waiting
    arrivals = np.minimum.accumulate(np.where(arrives, sent + delays, _NEVER)[::-1])[::-1]
    passed_over &= arrivals != _NEVER
    delays = np.where(arrives, delays, np.where(passed_over, arrivals - sent, MISSING))
    return Way(sent, delays), np.flatnonzero(arrives | passed_over | lost)


def _usual(delays_ns: Ints) -> int:
    return int(np.median(delays_ns[delays_ns != MISSING]))
