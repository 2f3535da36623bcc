"""Split a chain as a simulator needs it: the observation path to the policy, and the action path from it.

A simulator has its own policy step and physics step, so the waiting for those two loops is left out. Any other stays.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from truelag.core.chain import COMPUTE, WAITING
from truelag.core.stream import Ints
from truelag.core.units import MISSING
from truelag.derive.chains.tick_schedule import median_period_ns
from truelag.derive.chains.tracing import ChainTrace

_NEVER = np.iinfo(np.int64).max
_MAX_MISSED_TICKS = 1000  # in a row. A longer silence is a pause


class Delays(NamedTuple):
    """Hold the send time and the delay of each message on a path. A lost message's delay is MISSING."""

    sent_ns: Ints
    delay_ns: Ints


def infer_policy(trace: ChainTrace) -> int:
    """Return the index of the stage that is most likely the policy.

    That is the slowest polling stage, if it is no faster than the source, or else where the longest computing begins.
    """
    periods = [hop.schedule.period_ns or 0 if WAITING in hop.parts else 0 for hop in trace.hops]
    if max(periods) >= 0.9 * trace.period_ns > 0:
        return 1 + next(index for index, period in enumerate(periods) if period >= 0.9 * max(periods))
    return int(np.argmax([_median_ns(hop.parts[COMPUTE]) if COMPUTE in hop.parts else 0 for hop in trace.hops]))


def observation(trace: ChainTrace, policy: int) -> Delays:
    """Return the delays from the first stage until each message is ready for the policy's tick."""
    path, kept = _path_delays(trace, 0, policy, -time_into_cycle(trace, policy))
    return Delays(path.sent_ns[kept], path.delay_ns[kept])


def action(trace: ChainTrace, policy: int) -> Delays:
    """Return the delays from the policy's tick to the last stage. A missed tick counts as a lost action."""
    (sent, delays), kept = _path_delays(trace, policy, len(trace.hops), cycle_time := time_into_cycle(trace, policy))
    sent, delays = (sent - cycle_time)[kept], delays[kept]
    if policy and (ticks := trace.hops[policy - 1].schedule.ticks_ns) is not None:
        stage, period = trace.visits[policy].stage, median_period_ns(ticks)
        ticks = ticks + (stage.times_ns - stage.own_ns)[np.searchsorted(stage.own_ns[:-1], ticks)]
        missed_counts = np.rint(np.diff(ticks) / period).astype(np.int64) - 1
        gaps = np.flatnonzero(
            (missed_counts > 0) & (missed_counts < _MAX_MISSED_TICKS) & (ticks[1:] > sent.min(initial=_NEVER))
        )
        missed = [ticks[index] + round(period) * np.arange(1, missed_counts[index] + 1) for index in gaps]
        sent = np.concatenate((sent, *missed))
        delays = np.append(delays, np.full(len(sent) - len(delays), MISSING))
    order = np.argsort(sent, kind="stable")
    return Delays(sent[order], delays[order])


def time_into_cycle(trace: ChainTrace, policy: int) -> Ints:
    """Return the ns from the policy's tick to its mark, for each message. That time belongs to the action."""
    parts = trace.hops[policy - 1].parts if policy else {}
    if WAITING not in parts:
        return np.zeros(len(trace.ids), dtype=np.int64)
    return np.where(parts[COMPUTE] == MISSING, _median_ns(parts[COMPUTE]), parts[COMPUTE])


def _path_delays(trace: ChainTrace, begin: int, end: int, added_ns: Ints) -> tuple[Delays, Ints]:
    """Return every message's delay between two stages, plus `added_ns`, and the indices of those with a known fate."""
    sent, last = trace.visits[begin].times_ns, trace.visits[end].stage
    delays, in_flight = added_ns.copy(), trace.visits[begin].reached
    superseded, waiting, lost = np.zeros((3, len(sent)), dtype=bool)
    for index in range(begin, end):
        hop = trace.hops[index]
        stages = (visit.stage for visit in trace.visits[index + 1 : end + 1])
        is_simulated = index + 1 == end or all(last.loop and stage.loop == last.loop for stage in stages)
        received, work = hop.span.delay_ns != MISSING, hop.span.delay_ns
        if is_simulated and WAITING in hop.parts:
            work = np.where(received, work - hop.until_tick_ns, MISSING)
        (waiting if is_simulated else superseded)[in_flight & hop.skipped] = True
        lost |= in_flight & hop.lost
        in_flight = in_flight & received
        delays += np.where(received, work, _median_ns(work))
    # A message that a newer one superseded on the path arrives together with that one, and so is never used.
    arrives = in_flight | waiting
    arrivals = np.minimum.accumulate(np.where(arrives, sent + delays, _NEVER)[::-1])[::-1]
    superseded &= arrivals != _NEVER
    delays = np.where(arrives, delays, np.where(superseded, arrivals - sent, MISSING))
    return Delays(sent, delays), np.flatnonzero(arrives | superseded | lost)


def _median_ns(delays_ns: Ints) -> int:
    """Return the median of the delays that are not MISSING."""
    return int(np.median(delays_ns[delays_ns != MISSING]))
