"""Other tools' files, read as runs."""

from __future__ import annotations

import os
import re
from dataclasses import replace
from pathlib import Path

from truelag.core.errors import TruelagError, UnknownNameError
from truelag.core.files import PathLike, decode_text
from truelag.core.findings import Finding
from truelag.core.lab_run import select_phase
from truelag.core.recording import MANIFEST
from truelag.core.run import Run, open_run
from truelag.core.stream import KINDS, Stream
from truelag.core.units import UNITS, parse_duration, parse_unit, to_ns
from truelag.derive.lab import derive_streams
from truelag.readers import capture, cyclictest, daemon_log, flent, irtt, ping, rttest, sockperf, tables
from truelag.readers import phase as phase_data
from truelag.readers.bags.files import Bag
from truelag.readers.closed_loop import restore
from truelag.readers.corrections import correct, correct_feeds
from truelag.readers.options import Options
from truelag.readers.ping import fping
from truelag.readers.tables import join as joining
from truelag.readers.tables import workbook
from truelag.readers.unpack import STANDARD_INPUT, name_of, unpacked, whole

__all__ = ["load"]

_PHASE = "phase"
_WHAT = "a run folder, a ROS bag, a table, a capture, a sync daemon's log, or the output of a tool in docs/reading.md"

# Fields of `Options`.
_OF_COLUMNS = ("delay", "sent", "received", "seq", "stamps", "sheet")
_OF_TABLES = (*_OF_COLUMNS, "unit_ns")
_OF_LOGS = (*_OF_TABLES, "period_ns", "kind", "closed_loop")

# Each has `recognises(text)` and `read(text, path, options)`, and stands with the options that it does not take.
# The first that fits is used.
_READERS = (
    (irtt, _OF_TABLES),
    (flent, _OF_TABLES),
    (cyclictest, _OF_COLUMNS),
    (rttest, _OF_TABLES),
    (sockperf, _OF_TABLES),
    (fping, _OF_TABLES),
    (ping, _OF_TABLES),
    (tables, ("sheet",)),
)


def load(
    source: PathLike | Run,
    *,
    delay: str | None = None,
    sent: str | None = None,
    received: str | None = None,
    seq: str | None = None,
    stamps: str | None = None,
    join: PathLike | None = None,
    sheet: str | None = None,
    unit: str | None = None,
    period: float | str | None = None,
    kind: str | None = None,
    closed_loop: bool = False,
    clock_offset: float | str | None = None,
    floor: float | str | None = None,
    phase: str | None = None,
) -> Run:
    """Open a run folder, a ROS bag, a table, a capture, a sync daemon's log or another tool's output,
    told apart by content. "-" is standard input.

    Args:
        delay, sent, received, seq: a table's columns, by name or by number from 1. Guessed from the header otherwise.
        stamps: its four columns of an exchange's stamps, like "t1,t2,t3,t4".
        join: a table of arrivals, whose ids are those of the sendings in `source`.
        sheet: the name of a workbook's sheet.
        unit: "s", "ms", "us" or "ns", for columns that state none.
        period: the time between messages, in seconds or like "100ms", for a file without send times.
        kind: "one_way", "round_trip", "compute" or "phase", where the file does not say.
        closed_loop: the sender waited for each reply, so restore the messages that stalls kept it from sending.
        clock_offset: the receiver's clock minus the sender's, in seconds or like "-37s", to take out of every delay.
        floor: take out offset, drift and steps, and give the fastest messages this delay.
        phase: only this phase of a lab's run.
    """
    if isinstance(source, Run):
        return source if phase is None else select_phase(source, phase)
    if kind is not None and (kind := kind.replace("-", "_")) not in (*KINDS, _PHASE):
        raise UnknownNameError("--kind", "kind", kind, (*KINDS, _PHASE))
    options = Options(
        delay=delay,
        sent=sent,
        received=received,
        seq=seq,
        stamps=stamps,
        sheet=sheet,
        unit_ns=parse_unit(unit),
        period_ns=_ns(period, "--period"),
        kind=None if kind == _PHASE else kind,
        clock=kind == _PHASE,
        closed_loop=closed_loop,
        clock_offset_ns=_ns(clock_offset, "--clock-offset", signed=True),
        floor_ns=_ns(floor, "--floor", min_ns=0),
    )
    run = _open(os.fspath(source), options) if join is None else _joined(os.fspath(source), os.fspath(join), options)
    return run if phase is None else select_phase(run, phase)


def _ns(span: float | str | None, flag: str, *, min_ns: int = 1, signed: bool = False) -> int | None:
    if span is None:
        return None
    if signed:
        size = span.strip().lstrip("+-") if isinstance(span, str) else abs(span)
        return (-1 if str(span).strip().startswith("-") else 1) * (_ns(size, flag, min_ns=0) or 0)
    if isinstance(span, str):
        span = 0 if span.strip() == "0" else parse_duration(span, flag) / UNITS["s"]
    return to_ns(span, flag, min_ns=min_ns)


def _open(source: str, options: Options) -> Run:
    path = Path(source)
    if source == STANDARD_INPUT:
        return _read(source, options)
    if not os.path.exists(path / MANIFEST) and (bag := Bag.at(path)):
        return _read_bag(bag, options)
    if path.is_dir() or (path.name == MANIFEST and path.exists()):
        return _as_recorded(derive_streams(open_run(path if path.is_dir() else path.parent)), options)
    return _read(source, options)


def _joined(sendings: str, arrivals: str, options: Options) -> Run:
    first, second = (tables.open_grid(source, options.sheet) for source in (sendings, arrivals))
    stream = joining.read(first, second, options)
    return _unmoved_by(("delay", "stamps"), _as_told(Run(name_of(sendings), [stream]), options), options)


def _read(source: str, options: Options) -> Run:
    name = name_of(source)
    with unpacked(source) as path:
        if bag := Bag.at(path):
            bag.source = Path(name)
            return _read_bag(bag, options)
        data = whole(path, name)
    if capture.recognises(data):
        run = capture.read(data, name)
        is_mocap = "feed" in run.info
        return _as_recorded(run, options) if is_mocap else _unmoved_by(_OF_TABLES, _as_told(run, options), options)
    if tables.is_binary(data):
        not_taken = () if workbook.recognises(data) else ("sheet",)
        return _unmoved_by(not_taken, _as_told(tables.read(data, name, options), options), options)
    text = decode_text(data)
    del data
    text = text if "\n" in text else text.replace("\r", "\n")
    if not text or text.isspace():
        raise TruelagError(f"{name}: it is empty. Give {_WHAT}.")
    if own := re.match(r'\s*\{\s*"format":\s*"truelag-(profile|run)"', text):
        remedy = 'Its figures stand in its own "summary".' if own[1] == "profile" else "Give the whole folder."
        raise TruelagError(f"{name}: a {own[1].replace('run', 'manifest')}, not a recording. {remedy}")
    if daemon_log.recognises(text):
        return _unmoved_by(_OF_LOGS, Run(name, [], clock_log=daemon_log.read(text, name)), options)
    if phase_data.recognises(text, options):
        return Run(name, [], clock_log=phase_data.read(text, name, options))
    for reader, fields in _READERS:
        if reader.recognises(text):
            return _unmoved_by(fields, _as_told(reader.read(text, name, options), options), options)
    raise TruelagError(f"{name}: not a format that truelag reads. Give {_WHAT}.")


def _read_bag(bag: Bag, options: Options) -> Run:
    from truelag.readers.bags import timing

    return _as_recorded(timing.read(bag), options)


def _as_recorded(run: Run, options: Options) -> Run:
    return _unmoved_by(_OF_LOGS, correct_feeds(run, options.clock_offset_ns, options.floor_ns), options)


def _unmoved_by(fields: tuple[str, ...], run: Run, options: Options) -> Run:
    """Names those of these options that were given. It is no error, since they may be meant for another source."""
    if flags := ["--" + name.removesuffix("_ns").replace("_", "-") for name in fields if getattr(options, name)]:
        message = f"{run.name} was read without {', '.join(flags)}, which a source of its kind does not take."
        note = Finding("unused-option", "warning", message)
        if run.clock_log and not run:
            run.clock_log.notes.append(note)
        else:
            run.notes += (note,)
    return run


def _as_told(run: Run, options: Options) -> Run:
    """One-way streams that were worked out from a round trip go where the options change that."""
    kind, streams = options.kind, []
    for stream in run.values():
        if (kind or options.closed_loop) and stream.histogram:
            raise TruelagError(f"{run.source}: holds no single messages. Leave out --kind and --closed-loop.")
        if (kind or options.closed_loop) and "same_messages_as" in stream.details:
            continue
        if options.closed_loop:
            stream = restore(stream, options.period_ns, run.source)
            stream = _of_kind(stream, stream.kind or "round_trip")  # what else would a sender wait for
        stream = _of_kind(stream, kind) if kind else stream
        streams.append(correct(stream, options.clock_offset_ns, options.floor_ns, run.source))
    return Run(run.source, streams, run.info, run.notes, run.clock_log)


def _of_kind(stream: Stream, kind: str) -> Stream:
    return replace(stream, kind=kind, error_bound_s=None if kind == "one_way" else 0.0)
