"""The places in a recording at which messages were seen with an id: marks, frames of motion capture, and topics."""

from __future__ import annotations

import functools
from collections import Counter
from typing import Callable, Iterator, NamedTuple, Sequence

import numpy as np

from truelag.core import table_schemas
from truelag.core.errors import TruelagError, unknown_name_message
from truelag.core.lab_run import lab_info
from truelag.core.run import Run
from truelag.core.stream import Ints, Stream
from truelag.core.units import MISSING, MS
from truelag.derive.chains.clocks import Clock, LabClocks, Step, guessed
from truelag.timesync.offset_interpolation import lead_from

_ONE_BOOT_NS = 20 * MS
_NO_TICKS = np.zeros(0, dtype=np.int64)


class Stage(NamedTuple):
    """Its events, in order of time."""

    ids: Ints
    times_ns: Ints  # on the timeline
    own_ns: Ints  # on its own clock, as are the next three
    begin_ns: int  # from when it was watched
    end_ns: int
    ticks_ns: Ints  # of its loop
    clock: Clock
    origin: str
    loop: str | None = None
    is_planned: bool = False  # whether that loop states the planned times of its ticks
    topic: str | None = None
    is_above_floor: bool = False  # its times are late by an unknown constant


class _Place(NamedTuple):
    names: tuple[str, ...]  # from the shortest to the fullest
    read: Callable[[], Stage]


def known_stages(runs: Sequence[Run]) -> dict[str, _Place]:
    """Each under the shortest name that is its alone."""
    places, boots = [], _Boots()
    for run in runs:
        for names, read in _Source(run, boots).places():
            places.append(_Place((*names, f"{run.source}:{names[-1]}"), read))
    uses = Counter(name for place in places for name in set(place.names))
    return {next((name for name in one.names if uses[name] == 1), one.names[-1]): one for one in places}


def find_stages(runs: Sequence[Run], wanted: Sequence[str]) -> list[Stage]:
    known, where, found = known_stages(runs), ", ".join(run.source for run in runs), []
    for name in wanted:
        fitting = [label for label, place in known.items() if name in place.names]
        if len(fitting) > 1:
            raise TruelagError(f"{where}: {name!r} was marked in several places. Name one: {', '.join(fitting)}.")
        if not fitting:
            hint = "" if known else " A stage is a loop's mark, a topic with header stamps, or motion capture's frames."
            raise TruelagError(f"{where}: {unknown_name_message('stage', name, known)}{hint}")
        if fitting[0] in found:
            raise TruelagError(f"{where}: the stage {fitting[0]!r} is named twice. Give each place a mark of its own.")
        found.append(fitting[0])
    return [known[label].read() for label in found]


class _Boots:
    """Runs of loops share their monotonic clock if they come from one host, and it was not started anew between."""

    def __init__(self) -> None:
        self._known: list[tuple[str, int]] = []

    def of(self, run: Run) -> tuple[Clock, int]:
        """Also how far the wall clock is ahead of it."""
        host = str(run.info.get("hosts", {}).get("local", {}).get("name"))
        samples = [table for name, table in run.tables.items() if name.endswith(":host") and ":mark:" not in name]
        leads = [int(table["wall_ns"][0] - table["time_ns"][0]) for table in samples if len(table)]
        own_ns = leads[0] if leads else 0
        lead_ns = next((ns for name, ns in self._known if name == host and abs(ns - own_ns) < _ONE_BOOT_NS), own_ns)
        self._known.append((host, lead_ns))
        return {f"boot {host} {lead_ns}": guessed(lead_ns)}, lead_ns


class _Source:
    def __init__(self, run: Run, boots: _Boots) -> None:
        self._run, self._boots, self._lab = run, boots, lab_info(run)

    def places(self) -> Iterator[_Place]:
        for key, table in self._run.tables.items():
            loop, _, stage = key.partition(":mark:")
            if stage and len(table):
                names = stage, f"{loop.rpartition('/')[2]}:{stage}", f"{loop}:{stage}"
                yield _Place(names, functools.partial(self._marks, loop, key))
        for name, stream in self._run.items():
            if "same_messages_as" in stream.details or not stream.has("time_ns") or stream.lost.all():
                continue
            if stream.has("frame"):
                exposure = f"{name[: -len(table_schemas.FRAMES)]}exposure"
                yield _Place((table_schemas.FRAMES, name), functools.partial(self._messages, stream, "frame"))
                yield _Place(("exposure", exposure), functools.partial(self._messages, stream, "frame", stream))
            elif stream.has("stamp_ns"):
                ways = {"": None, ":stamp": stream, ":published": self._run.get(f"{name}:publish_to_receipt")}
                for ending, way in ways.items():
                    if way is not None or not ending:
                        read = functools.partial(self._messages, stream, "stamp_ns", way)
                        yield _Place((stream.details["topic"] + ending, name + ending), read)

    @functools.cached_property
    def _clocks(self) -> LabClocks | None:
        return LabClocks(self._run, self._lab) if self._lab else None

    def _clock(self, name: str, *, of_loops: bool) -> tuple[Clock, Callable[[Ints], Ints], int]:
        """That of whatever recorded this, the way to it from the run's times, and those times' lag on the timeline."""
        timeline = {f"timeline of {self._run.source}": guessed()}
        if self._lab and self._clocks:
            host = self._lab.probes[name.partition("/")[0]].host
            steps = self._clocks.of_loops(host) if of_loops else self._clocks.of(host)
            clock = {**timeline, **{f"{key} in {self._run.source}": step for key, step in steps.items()}}
            return clock, functools.partial(self._clocks.raw, host), 0
        clock, lag_ns = self._boots.of(self._run) if of_loops else (timeline, 0)
        return clock, np.asarray, lag_ns

    def _marks(self, loop: str, key: str) -> Stage:
        run, (clock, own, lag_ns) = self._run, self._clock(loop, of_loops=True)
        order = np.argsort(run.tables[key]["time_ns"], kind="stable")  # several threads may mark
        times, ids = (run.tables[key][column][order] for column in ("time_ns", "id"))
        periods, lateness, samples = (
            run.get(f"{loop}/period"),
            run.get(f"{loop}/lateness"),
            run.tables.get(f"{loop}:host"),
        )
        ticks = _NO_TICKS
        if periods is not None and len(periods):
            ticks = np.sort(periods.column("sent_ns"))
            ticks = np.append(ticks, ticks[-1] + periods.delay_ns[-1])
        signs = (times, ticks, _NO_TICKS if samples is None else samples["time_ns"])
        return Stage(
            ids,
            times + lag_ns,
            own(times),
            *_watched(signs, own),
            own(ticks),
            clock,
            "measured" if periods is None else periods.origin,
            loop=f"{run.source}:{loop}",
            is_planned=lateness is not None and bool(lateness.details.get("planned")),
        )

    def _messages(self, stream: Stream, column: str, way: Stream | None = None) -> Stage:
        """At their arrival, or else where a `way` of theirs began. Both streams hold the same rows."""
        clock, own, _ = self._clock(stream.name, of_loops=False)
        rows = np.flatnonzero(stream.records["time_ns"] != MISSING)
        times = stream.records["time_ns"][rows] - (0 if way is None else way.records["delay_ns"][rows])
        order = np.argsort(times, kind="stable")
        rows, times = rows[order], times[order]
        is_vouched_for = way is None or bool({"clocks_trusted", "corrected"} & set(way.details))
        is_above_floor = way is not None and way.details["covers"] == "above_floor" and not is_vouched_for
        if way is not None and way.has("low_ns"):
            delay, low, high = (way.records[name][rows] for name in ("delay_ns", "low_ns", "high_ns"))
            step = Step(lead_from(times, 0 * delay, delay - high, delay - low, most_skew=0))
            clock = {**clock, f"sender of {self._run.source}:{stream.name}": step}
        elif way is not None and not is_above_floor and not is_vouched_for:
            clock = {**clock, f"sender of {self._run.source}:{way.name}": guessed()}
        beside = [one for one in self._run.values() if one.has("time_ns")]
        if self._lab:
            beside = [one for one in beside if one.name.partition("/")[0] == stream.name.partition("/")[0]]
        watched = _watched([one.records["time_ns"] for one in beside], own)
        ids, topic = stream.records[column][rows], stream.details.get("topic")
        return Stage(
            ids,
            times,
            own(times),
            *watched,
            _NO_TICKS,
            clock,
            stream.origin,
            topic=topic,
            is_above_floor=is_above_floor,
        )


def _watched(signs_of_life: Sequence[Ints], own: Callable[[Ints], Ints]) -> tuple[int, int]:
    times = np.concatenate(signs_of_life)
    begin_ns, end_ns = own(np.array([times[times != MISSING].min(), times.max()]))
    return int(begin_ns), int(end_ns)
