"""Which streams a gate looks at, and whether they can be believed."""

from __future__ import annotations

import fnmatch
import re
from collections.abc import Collection, Iterable, Iterator, Sequence

from truelag.analysis.clocks.stream_findings import clock_warnings
from truelag.analysis.loops.summary import planned_elsewhere
from truelag.core.findings import Finding
from truelag.core.run import Run
from truelag.core.stream import Stream
from truelag.core.units import count_of


def matching(pattern: str, names: Iterable[str]) -> list[str]:
    """By name or as a shell's pattern. A name also covers further loops of that name, such as `arm#2/period`."""
    plain = {name: re.sub(r"#\d+/", "/", name, count=1) for name in names}
    exact = [name for name in plain if pattern in (name, plain[name])]
    return exact or [name for name in plain if any(fnmatch.fnmatchcase(one, pattern) for one in (name, plain[name]))]


def main_streams(run: Run) -> list[str]:
    """Those that say something of their own: of a link's streams only `rtt`, and not the probe's own lateness."""
    return [name for name, one in run.items() if (one.loop or one.is_delay) and "same_messages_as" not in one.details]


def is_empty(stream: Stream) -> bool:
    return bool(stream.lost.all())


def samples(stream: Stream) -> int:
    """How many arrived."""
    return stream.histogram.total if stream.histogram else len(stream.arrived_ns)


def too_few(count: int, needed: int) -> str:
    return f"With {count_of(count, 'sample')}, nothing can be said of this: it needs {needed:,}. Record for longer."


def gaps(run: Run, stream: Stream) -> list[Finding]:
    """Why the stream may lack its worst moments. It can still fail, and cannot pass."""
    return [note for note in (*run.notes, *stream.notes) if note.marks_incomplete]


def cautions(runs: Sequence[Run], names: Collection[str]) -> Iterator[Finding]:
    """What the readers and recorders warned of, in these runs and these streams. It changes no verdict.

    A warning that several runs share is given once. Gaps and clocks are left out, since a verdict allows for them.
    """
    said: dict[Finding, list[str]] = {}
    for run in runs:
        judged = [run[name] for name in names if name in run]
        behind = {name for stream in judged for name in (stream.name, stream.details.get("same_messages_as"))}
        notes = [note for note in run.notes if not run.clock_log or note not in run.clock_log.notes]
        notes += [note._replace(stream=name) for name in run if name in behind for note in run[name].notes]
        for note in dict.fromkeys(notes):
            if note.severity == "warning" and not note.marks_incomplete and note.stream in (None, *behind):
                said.setdefault(note, []).append(run.source)
    for note, (first, *others) in said.items():
        where = f"{first}, as in {count_of(len(others), 'other run')}: " if others else f"{first}: " * (len(runs) > 1)
        yield note._replace(message=where + note.message)


def faults(stream: Stream) -> list[Finding]:
    """Why its figures mean nothing, good or bad."""
    return planned_elsewhere(stream) if stream.loop else clock_warnings(stream)


def clock_error_s(stream: Stream) -> float | None:
    """None for a one-way delay that nothing bounds, unless its owner vouches for the clocks."""
    vouched = stream.kind not in ("one_way", "age") or {"clocks_trusted", "corrected"} & set(stream.details)
    return 0.0 if stream.error_bound_s is None and vouched else stream.error_bound_s
