"""Other tools' files, read as runs."""

from __future__ import annotations

import re
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

from truelag.core.errors import TruelagError, UnknownNameError
from truelag.core.files import PathLike, as_text, read_bytes
from truelag.core.lab_run import in_phase
from truelag.core.recording import MANIFEST
from truelag.core.run import Run, open_run
from truelag.core.stream import KINDS, Stream
from truelag.core.units import UNITS, parse_duration, parse_unit, to_ns
from truelag.readers import capture, daemon_log, ping, table
from truelag.readers import phase as phase_data
from truelag.readers.bags.files import Bag
from truelag.readers.closed_loop import restore
from truelag.readers.corrections import correct, correct_feeds
from truelag.readers.options import Options
from truelag.readers.unpack import unpacked
from truelag.timesync.lab import worked_out

__all__ = ["load"]

_PHASE = "phase"
_WHAT = "a run folder, a ROS bag, ping's output, a table of delays, a sync daemon's log or a capture"

# How to know a format by its text, and how to read it. The first that fits is taken.
_READERS: list[tuple[Callable[[str], bool], Callable[[str, str, Options], Stream]]] = [
    (ping.recognises, ping.read),
    (table.recognises, table.read),
]


def load(
    source: PathLike | Run,
    *,
    delay: str | None = None,
    sent: str | None = None,
    received: str | None = None,
    seq: str | None = None,
    unit: str | None = None,
    period: float | str | None = None,
    kind: str | None = None,
    closed_loop: bool = False,
    clock_offset: float | str | None = None,
    floor: float | str | None = None,
    phase: str | None = None,
) -> Run:
    """Open a run folder, a ROS bag, ping's output, a table, a sync daemon's log or a capture, told apart by content.

    Args:
        delay, sent, received, seq: a table's columns, by name or by number from 1. Guessed from the header otherwise.
        unit: "s", "ms", "us" or "ns", for columns that state none.
        period: the time between messages, in seconds or like "100ms", for a file without send times.
        kind: "one_way", "round_trip", "compute" or "phase", where the file does not say.
        closed_loop: the sender waited for each reply, so restore the messages that stalls kept it from sending.
        clock_offset: the receiver's clock minus the sender's, in seconds or like "-37s", to take out of every delay.
        floor: take out offset, drift and steps, and give the fastest messages this delay.
        phase: only this phase of a lab's run.
    """
    if isinstance(source, Run):
        return source if phase is None else in_phase(source, phase)
    if kind is not None and (kind := kind.replace("-", "_")) not in (*KINDS, _PHASE):
        raise UnknownNameError("--kind", "kind", kind, (*KINDS, _PHASE))
    columns = (delay, sent, received, seq, parse_unit(unit))
    spans = _ns(clock_offset, "--clock-offset", signed=True), _ns(floor, "--floor", least_ns=0)
    options = Options(
        *columns, _ns(period, "--period"), None if kind == _PHASE else kind, closed_loop, *spans, kind == _PHASE
    )
    path = Path(source)
    if not (path / MANIFEST).exists() and (bag := Bag.at(path)):
        from truelag.readers.bags import timing

        run = correct_feeds(timing.read(bag), *spans)
    elif path.is_dir() or (path.name == MANIFEST and path.exists()):
        run = correct_feeds(worked_out(open_run(path if path.is_dir() else path.parent)), *spans)
    else:
        run = _read(str(source), options)
    return run if phase is None else in_phase(run, phase)


def _ns(span: float | str | None, flag: str, *, least_ns: int = 1, signed: bool = False) -> int | None:
    if span is None:
        return None
    if signed:
        size = span.strip().lstrip("+-") if isinstance(span, str) else abs(span)
        return (-1 if str(span).strip().startswith("-") else 1) * (_ns(size, flag, least_ns=0) or 0)
    if isinstance(span, str):
        span = 0 if span.strip() == "0" else parse_duration(span, flag) / UNITS["s"]
    return to_ns(span, flag, least_ns=least_ns)


def _read(path: str, options: Options) -> Run:
    data = unpacked(read_bytes(path), path)
    if capture.recognises(data):
        run = capture.read(data, path)
        return correct_feeds(run, options.clock_offset_ns, options.floor_ns) if run else run
    text = as_text(data)
    if not text.strip():
        raise TruelagError(f"{path}: the file is empty. Give {_WHAT}.")
    if re.match(r'\s*\{\s*"format":\s*"truelag-profile"', text):
        raise TruelagError(f'{path}: a profile, not a recording. Its figures stand in its own "summary".')
    if daemon_log.recognises(text):
        return Run(path, [], clock_log=daemon_log.read(text, path))
    if phase_data.recognises(text, options):
        return Run(path, [], clock_log=phase_data.read(text, path, options))
    for recognises, read in _READERS:
        if recognises(text):
            return Run(path, [_as_told(read(text, path, options), options, path)])
    raise TruelagError(f"{path}: not a format that truelag reads. Give {_WHAT}. Unpack a compressed file first.")


def _as_told(stream: Stream, options: Options, path: str) -> Stream:
    kind = options.kind
    if options.closed_loop:
        stream = restore(stream, options.period_ns, path)
        kind = kind or stream.kind or "round_trip"  # what else would a sender wait for
    if kind:
        stream = replace(stream, kind=kind, error_bound_s=None if kind == "one_way" else 0.0)
    return correct(stream, options.clock_offset_ns, options.floor_ns, path)
