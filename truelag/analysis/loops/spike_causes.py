"""A loop's worst cycles, and what they coincided with.

For each suspect and each worst cycle, we know whether the two met, and how likely that would be had the cycle lain
anywhere in the recording. A suspect is named only if so many meetings are very unlikely, allowing for all that was
tried. That is evidence and no proof: two things may share a cause.
"""

from __future__ import annotations

import functools
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from truelag.core.columns.lazy import Column, Values
from truelag.core.columns.quantiles import Ranking
from truelag.core.run import Run
from truelag.core.stream import Bools, Floats, Ints, Stream
from truelag.core.units import MISSING, MS, SECOND, format_duration

_FALSE_ALARMS = 0.005  # for each of the two kinds of suspect
_TOPS = (1, 3, 8, 20)  # a cause may lie behind only the very worst cycles
_LEVELS = (0.6, 0.9, 0.99)  # and be common or rare
_APART_NS = 150 * MS  # nearer cycles are one spike, and would share a sample of the host
_MAX_SEARCHED = 1_000_000  # of the latest cycles, for the worst spikes
_NOTABLE = 1.25  # times its median, for a reading of the host to be high

# A column of the host's table, whose rate may be high, and what to call that.
_COUNTERS = {
    "cpu_wait_ns": ("cpu-wait", "waiting for a core that another thread held"),
    "involuntary_switches": ("preemption", "being preempted"),
    "voluntary_switches": ("blocking", "blocking more often than usual"),
    "major_faults": ("major-faults", "page faults that went to disk"),
    "minor_faults": ("minor-faults", "page faults on fresh memory"),
    "memory_stall_ns": ("memory-pressure", "memory pressure"),
    "cpu_stolen_ns": ("cpu-stolen", "the hypervisor withholding the CPU"),
    "cpu_busy_ns": ("cpu-load", "high CPU load"),
}


class Cycles(NamedTuple):
    """Each reaches from the tick before to its own, which was late."""

    number: Ints
    begin_ns: Ints
    end_ns: Ints
    lateness_ns: Ints


class Suspect(NamedTuple):
    code: str
    words: str
    met: Bools  # by worst cycle
    chance: Floats
    remarks: Sequence[str] = ()  # by worst cycle, where there is more to say than `words`
    overran: Bools | None = None  # it alone took longer than a period, so chance has no part in it


class Coincidence(NamedTuple):
    suspect: Suspect
    met: int
    of: int
    expected: float


def worst_cycles(run: Run, loop: str) -> Cycles:
    """The latest cycle of each of the worst spikes, worst first: misses, or the top 1%."""
    stream, periods = run[f"{loop}/lateness"], run[f"{loop}/period"]
    late, planned = Column.of(stream.delay_ns), stream.lazy("sent_ns")
    rows = (late > _bar_ns(stream)).flatnonzero()
    lateness, ticks = late[rows], (planned + late)[rows]
    left = np.argsort(-lateness, kind="stable")
    picked: list[int] = []
    while len(left) and len(picked) < max(_TOPS):
        picked.append(left[0])
        left = left[np.abs(ticks[left] - ticks[left[0]]) > _APART_NS]
    numbers, begins = stream.lazy("seq")[rows[picked]], planned[rows[picked]]
    counted = periods.lazy("seq")
    places = counted.searchsorted(numbers)
    timed = places < counted.searchsorted(numbers, side="right")
    begins[timed] = periods.lazy("sent_ns")[places[timed]]
    return Cycles(numbers, begins, ticks[picked], lateness[picked])


def _bar_ns(lateness: Stream) -> float:
    ranked = lateness.ranked_ns
    if not len(ranked):
        return 0
    bar = min(ranked.quantile(0.99), lateness.details["deadline_s"] * SECOND)
    return float(max(bar, 0, ranked[-_MAX_SEARCHED - 1] if len(ranked) > _MAX_SEARCHED else 0))


def explain(run: Run, loop: str, worst: Cycles) -> tuple[list[Coincidence], list[list[str]]]:
    """What is beyond chance, and for each worst cycle what of that it met."""
    if not len(worst.number):
        return [], []
    stream = run[f"{loop}/lateness"]
    ticks = stream.lazy("sent_ns") + stream.delay_ns
    period_ns = stream.details["period_s"] * SECOND
    inside = list(_inside(run, loop, worst, max(float(ticks.max() - ticks.min()), period_ns), period_ns))
    beside = list(_beside(run.tables.get(f"{loop}:host"), worst))
    found: dict[str, Coincidence] = {}
    for suspects in (inside, beside):
        judged = sorted((_least_likely(one) for one in suspects), key=lambda pair: pair[0])
        for likelihood, coincidence in judged:
            if likelihood < _FALSE_ALARMS / len(_TOPS) / len(suspects):
                found.setdefault(coincidence.suspect.words, coincidence)

    def said_of(at: int) -> Iterator[str]:
        for one in inside:
            if one.met[at] and (one.words in found or (one.overran is not None and one.overran[at])):
                yield one.remarks[at]
        for one, *_ in found.values():
            if one.met[at] and not one.remarks:
                yield one.words

    return list(found.values()), [list(said_of(at)) for at in range(len(worst.number))]


def _least_likely(suspect: Suspect) -> tuple[float, Coincidence]:
    """The chance of so many meetings, among as many of the worst cycles as make it least."""
    tries = []
    for top in sorted({min(top, len(suspect.met)) for top in _TOPS}):
        met, chance = int(suspect.met[:top].sum()), np.minimum(suspect.chance[:top], 1)
        odds = functools.reduce(np.convolve, (np.array([1 - one, one]) for one in chance))
        tries.append((float(odds[met:].sum()), Coincidence(suspect, met, top, float(chance.sum()))))
    return min(tries, key=lambda pair: pair[0])


def _inside(run: Run, loop: str, worst: Cycles, duration_ns: float, period_ns: float) -> Iterator[Suspect]:
    """Garbage collections and spans. One meets a cycle if it lies within it, and makes up half of its lateness."""

    def suspect(code: str, words: str, what: str, began: Values, lasted: Values, usual_ns: float) -> Suspect:
        long = (Column.of(lasted) - usual_ns >= worst.lateness_ns.min() / 2).flatnonzero()
        begins, lengths = began[long], lasted[long]
        longest, chance = [], []
        for _, begin, end, lateness in zip(*worst):
            fitting = (lengths - usual_ns >= lateness / 2) & (lengths <= end - begin)
            longest.append(lengths[fitting & (begins >= begin) & (begins + lengths <= end)].max(initial=0))
            chance.append(float((end - begin - lengths[fitting]).sum()) / duration_ns)
        usually = f", usually {format_duration(usual_ns / SECOND)}" if usual_ns else ""
        remarks = [f"{what} took {format_duration(ns / SECOND)}{usually}" for ns in longest]
        took = np.array(longest)
        return Suspect(code, words, took > 0, np.array(chance), remarks, took > period_ns)

    table = run.tables.get(f"{loop}:collections")
    if table is not None and len(table):
        lengths = table["ended_ns"] - table["began_ns"]
        yield suspect("gc", "garbage collection", "garbage collection", table["began_ns"], lengths, 0)
    for name, stream in run.items():
        if stream.loop == loop and stream.kind == "compute" and len(stream):
            span, took = repr(name[len(loop) + 1 :]), stream.lazy("delay_ns")
            usual_ns = float(Ranking(took).quantile(0.5)) if len(stream) > 2 else 0
            yield suspect("span", f"a slow {span}", span, stream.lazy("sent_ns"), took, usual_ns)


def _beside(host: NDArray[np.void] | None, worst: Cycles) -> Iterator[Suspect]:
    """Readings of the host. One meets a cycle if it was high in any interval between samples that the cycle touches."""
    if host is None or len(host) < 3:
        return
    times = host["time_ns"]
    for code, words, readings in _readings(host):
        known = readings[~np.isnan(readings)]
        if not len(known):
            continue
        notable = readings > _NOTABLE * np.median(known)
        for level in np.unique(np.quantile(known, _LEVELS)):
            high = notable & (readings >= level)
            if high.any():
                yield Suspect(code, words, *_meetings(times[:-1][high], times[1:][high], worst, times[-1] - times[0]))


def _readings(host: NDArray[np.void]) -> Iterator[tuple[str, str, Floats]]:
    """A value for each interval between samples, NaN where there is none."""

    def column(name: str) -> Floats:
        return np.where(host[name] == MISSING, np.nan, host[name])

    for name, (code, words) in _COUNTERS.items():
        over = np.diff(column("cpu_total_ns" if name == "cpu_busy_ns" else "time_ns"))
        rise = np.diff(column(name))
        yield code, words, np.where(rise >= 0, rise, np.nan) / np.where(over > 0, over, np.nan)
    yield "cpu-frequency", "a low CPU frequency", 1 / np.maximum(column("cpu_hz")[1:], 1)


def _meetings(begins: Ints, ends: Ints, worst: Cycles, duration_ns: int) -> tuple[Bools, Floats]:
    met = [bool(np.any((begins < end) & (ends >= begin))) for begin, end in zip(worst.begin_ns, worst.end_ns)]
    gaps = begins[1:] - ends[:-1]
    reach = [(ends - begins).sum() + np.minimum(gaps, ns).sum() + ns for ns in worst.end_ns - worst.begin_ns]
    return np.array(met), np.array(reach) / duration_ns
