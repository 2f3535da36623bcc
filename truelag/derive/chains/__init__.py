"""The streams of a chain. Every delay is that of one message, between two of its own events."""

from __future__ import annotations

from dataclasses import replace
from typing import Any, Iterator, Sequence

import numpy as np

from truelag.core.chain import ACTION, AGE, COMPUTE, END_TO_END, OBSERVATION, TRANSPORT, WAITING, Chain
from truelag.core.errors import TruelagError
from truelag.core.findings import ChainNotFollowed, Finding
from truelag.core.run import Run
from truelag.core.stream import ORIGINS, Ints, Stream, make_records
from truelag.core.units import MISSING, SECOND
from truelag.derive.chains import channels, findings
from truelag.derive.chains.clocks import Shift
from truelag.derive.chains.matching import NONE
from truelag.derive.chains.stages import find_stages
from truelag.derive.chains.tick_schedule import held_through
from truelag.derive.chains.tracing import Journey, Leg, Visit


def as_run(runs: Sequence[Run], chain: Chain) -> Run:
    """With what is known to be missing from the recordings."""
    notes = [
        note for run in runs for note in run.notes if note.marks_incomplete and not isinstance(note, ChainNotFollowed)
    ]
    return Run(runs[0].source, follow(runs, chain), {"sources": [run.name for run in runs]}, dict.fromkeys(notes))


def follow_declared(run: Run, name: str, chain: Chain) -> tuple[list[Stream], list[Finding]]:
    """A chain that cannot be followed must not keep the rest of a lab's run from opening."""
    try:
        return follow([run], chain), []
    except TruelagError as error:
        return [], [ChainNotFollowed.of(name, error)]


def follow(runs: Sequence[Run], chain: Chain) -> list[Stream]:
    """The runs are worked out already."""
    journey = Journey(chain.stages, find_stages(runs, chain.stages), ", ".join(run.source for run in runs))
    policy = channels.likely_policy(journey) if chain.policy is None else chain.stages.index(chain.policy)
    maker = _Maker(journey, chain)
    legs = (stream for at, leg in enumerate(journey.legs) for stream in maker.of_leg(leg, *journey.visits[at : at + 2]))
    return [maker.end_to_end(policy), maker.age(), *legs, *maker.channels(policy)]


class _Maker:
    def __init__(self, journey: Journey, chain: Chain) -> None:
        self._journey, self._chain = journey, chain
        self._before_ns, self._after_ns = sum(chain.before_ns.values()), sum(chain.after_ns.values())
        self._whole = journey.span(0, len(journey.legs))
        self._origin = max((visit.stage.origin for visit in journey.visits), key=ORIGINS.index)

    def end_to_end(self, policy: int) -> Stream:
        journey, chain, (delays, shift) = self._journey, self._chain, self._whole
        rows = np.flatnonzero((delays != MISSING) | journey.lost_in_all())
        delays = _plus(delays[rows], self._before_ns + self._after_ns)
        sent = journey.visits[0].times_ns[rows] - self._before_ns
        columns = {"id": journey.ids[rows], "waiting_ns": np.sum([leg.until_tick_ns[rows] for leg in journey.legs], 0)}
        stream = self._stream(END_TO_END, END_TO_END, rows, sent, delays, shift, rows, **columns)
        details: dict[str, Any] = {
            **{key: value for key, value in stream.details.items() if key != "same_messages_as"},
            "stages": list(chain.stages),
            "policy": chain.stages[policy],
            "source_period_s": journey.period_ns / SECOND,
            "before_s": {name: ns / SECOND for name, ns in chain.before_ns.items()},
            "after_s": {name: ns / SECOND for name, ns in chain.after_ns.items()},
        }
        return replace(stream, details=details, notes=tuple(findings.of_chain(journey, chain)))

    def age(self) -> Stream:
        journey, shift = self._journey, self._whole.shift
        last, leg = journey.visits[-1], journey.legs[-1]
        times, messages = held_through(last.stage, last.messages, leg.pace.ticks_ns)
        times, messages = times[messages != NONE], messages[messages != NONE]
        ages = times - (journey.visits[0].own_ns + shift.estimate)[messages]
        sent = journey.visits[0].times_ns[messages] + ages + self._after_ns
        stream = self._stream(
            AGE, AGE, np.arange(len(ages)), sent, ages + self._before_ns + self._after_ns, shift, messages
        )
        return replace(stream, kind=AGE, blind_to=("lost", *stream.blind_to))

    def of_leg(self, leg: Leg, before: Visit, after: Visit) -> Iterator[Stream]:
        rows = np.flatnonzero((leg.span.delay_ns != MISSING) | leg.lost)
        sent, skipped = before.times_ns[rows], np.diff(np.cumsum(leg.skipped)[rows], prepend=0)
        skipped[-1] += np.count_nonzero(leg.skipped[rows[-1] :])
        stream = self._stream(
            after.name, "stage", rows, sent, leg.span.delay_ns[rows], leg.span.shift, rows, skipped=skipped
        )
        period_s = leg.pace.period_ns / SECOND if WAITING in leg.parts and leg.pace.period_ns else None
        details = {**stream.details, "stage": after.name, "parts": list(leg.parts), "pace_s": period_s}
        kind = "one_way" if TRANSPORT in leg.parts or not leg.span.shift.is_exact else COMPUTE
        yield replace(stream, kind=kind, details=details, notes=tuple(findings.of_leg(leg, before, after)))
        rest = TRANSPORT if TRANSPORT in leg.parts else COMPUTE  # what the others leave, with all the clocks' error
        for part, delays in leg.parts.items() if len(leg.parts) > 1 else ():
            shift = leg.span.shift if part == rest else None
            stream = self._stream(f"{after.name}:{part}", "part", rows, sent, delays[rows], shift, rows)
            details = {**stream.details, "stage": after.name, "part": part}
            yield replace(stream, kind=kind if part == rest else COMPUTE, details=details)

    def channels(self, policy: int) -> Iterator[Stream]:
        journey, end = self._journey, len(self._journey.legs)
        ways = []
        if policy or self._before_ns:
            sent, delays = channels.observation(journey, policy)
            ways.append((OBSERVATION, sent - self._before_ns, _plus(delays, self._before_ns), journey.span(0, policy)))
        if policy < end or self._after_ns or channels.into_cycle(journey, policy).any():
            sent, delays = channels.action(journey, policy)
            ways.append((ACTION, sent, _plus(delays, self._after_ns), journey.span(policy, end)))
        for name, sent, delays, span in ways:
            stream = self._stream(name, name, np.arange(len(sent)), sent, delays, None)
            bound_s = _bound_s(span.shift, np.flatnonzero(span.delay_ns != MISSING))
            said = findings.of_policy(journey, self._chain, policy) if name == ways[-1][0] else ()
            yield replace(stream, error_bound_s=bound_s, notes=tuple(said))

    def _stream(
        self,
        name: str,
        role: str,
        seq: Ints,
        sent_ns: Ints,
        delay_ns: Ints,
        shift: Shift | None,
        messages: Ints | None = None,
        **columns: Ints,
    ) -> Stream:
        """`shift` is for all messages, and `messages` says which one each row is of."""
        bound_s: float | None = 0.0
        if shift is not None and messages is not None and not shift.is_exact:
            bound_s = _bound_s(shift, messages[delay_ns != MISSING])
            if shift.is_bounded:
                columns["low_ns"] = _plus(delay_ns, (shift.estimate - shift.high)[messages])
                columns["high_ns"] = _plus(delay_ns, (shift.estimate - shift.low)[messages])
        records = make_records(seq=seq, sent_ns=sent_ns, delay_ns=delay_ns, **columns)
        details = {"chain": END_TO_END, "role": role, "same_messages_as": END_TO_END}
        blind_to = ("duplicates", "reordered")
        return Stream(name, records, "one_way", self._origin, bound_s, blind_to=blind_to, details=details)


def _bound_s(shift: Shift, messages: Ints) -> float | None:
    if not shift.is_bounded:
        return None
    return int(np.maximum(shift.high - shift.estimate, shift.estimate - shift.low)[messages].max(initial=0)) / SECOND


def _plus(delay_ns: Ints, added_ns: Ints | int) -> Ints:
    return np.where(delay_ns == MISSING, MISSING, delay_ns + added_ns)
