"""Select the part of a recording that `--start` and `--end` ask for, as if only that part had been recorded.

The raw timestamps are cut first and the streams are derived from what is left, wherever a source still has them. So
bounds, losses and notes are the part's own.
"""

from __future__ import annotations

import copy
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from truelag.core.clock_log import ClockLog, Track
from truelag.core.columns.records import select_rows
from truelag.core.errors import TruelagError
from truelag.core.run import Run
from truelag.core.stream import Stream, make_monotonic_array, make_records
from truelag.core.stream_info import FORWARD, RTT
from truelag.core.table_schemas import ALIVE, LOAD_COLUMNS
from truelag.core.time_range import Part, origin_ns, sent_between, with_origin, with_records
from truelag.core.units import MISSING, SECOND
from truelag.derive.feeds import with_feed
from truelag.derive.link import IMPORTED_OWNERS, add_one_way_streams
from truelag.derive.link_clock_findings import ClockOwners
from truelag.derive.link_offsets import fit_link_offsets
from truelag.derive.part_notes import with_notes_of_part

_MIN_LOAD_NS = 5 * SECOND


def select_part(run: Run, part: Part) -> Run:
    """Return a part of a run whose streams are derived already. Those of a link or a feed are derived again."""
    streams = list(run.values())
    if run.info.get("feed") and not any(one.info.corrected or one.info.clocks_trusted for one in streams):
        cut_run = cut(Run(run.source, [], run.info, run.notes, run.clock_log, run.tables), part)
        return check_not_empty(with_feed(cut_run), run, part)
    if RTT not in run or FORWARD not in run or not run[FORWARD].info.clock:
        return check_not_empty(cut(run, part), run, part)
    log = run.clock_log
    notes = [note for note in run.notes if not log or note not in log.notes]
    own_log = log if log and log.format != "run" else None  # a capture's
    raw = cut(
        Run(run.source, [one for one in streams if not one.info.clock], run.info, notes, own_log, run.tables), part
    )
    if offsets := fit_link_offsets(raw):
        derived = add_one_way_streams(raw, offsets, IMPORTED_OWNERS if raw[RTT].origin == "imported" else ClockOwners())
        derived.clock_log = raw.clock_log or derived.clock_log
        return derived
    return check_not_empty(raw, run, part)


def cut(run: Run, part: Part) -> Run:
    """Return what a run holds of a part: its streams' messages, tables' rows, clocks' samples, phases and notes."""
    _check_has_times(run)
    run, origin = with_origin(run), origin_ns(run)
    assert origin is not None
    begin_ns, end_ns = part.on_clock(origin)
    streams = _cut_streams(run, part)
    info = {**run.info, **part.describe(origin)}
    tables = {name: _cut_table(name, table, begin_ns, end_ns) for name, table in run.tables.items()}
    if "lab" in info:
        info["lab"] = {**info["lab"], "phases": _cut_phases(run, tables, begin_ns, end_ns)}
    log = run.clock_log and _cut_clock_log(run.clock_log, origin, part)
    return with_notes_of_part(Run(run.source, streams, info, run.notes, log, tables), run, part)


def check_not_empty(cut_run: Run, whole: Run, part: Part) -> Run:
    """Return the part of a run, or raise an error that says how long the whole is if the part holds nothing."""
    tracks = cut_run.clock_log.tracks.values() if cut_run.clock_log else ()
    events = (table for table in cut_run.tables.values() if "id" in (table.dtype.names or ()))  # marks and stages
    if any(len(one.records) for one in cut_run.values()) or any(map(len, events)) or any(one.samples for one in tracks):
        return cut_run
    raise part.empty_error(whole.source, _length_ns(whole))


def _length_ns(run: Run) -> int:
    """Return the time from a run's origin to its last message, mark, frame or clock sample."""
    run, origin = with_origin(run), origin_ns(run) or 0
    streams = (
        one
        for one in run.values()
        if len(one.records) and not (one.kind == "lateness" and one.info.loop and one.info.loop.is_planned)
    )
    timed = (table for table in run.tables.values() if len(table) and "time_ns" in (table.dtype.names or ()))
    of_messages = {"id", "seq", "frame", "codes", "event"}  # a table of a host's readings has none of these columns
    tables = (table for table in timed if of_messages & set(table.dtype.names or ()))
    tracks = run.clock_log.tracks.values() if run.clock_log and not run else ()
    ends = [
        *(int(one.logged("sent_ns").max()) - (one.origin_ns or 0) for one in streams),
        *(int(table["time_ns"].max()) - origin for table in tables),
        *(int(times[-1]) - origin for track in tracks if len(times := _sample_times(track))),
    ]
    return max(ends, default=0)


def _check_has_times(run: Run) -> None:
    """Raise an error unless everything in the run can be placed in time."""
    if any(stream.histogram for stream in run.values()):
        fault, remedy = "holds no single messages", "Leave them out"
    elif not all(stream.has("sent_ns") for stream in run.values()):
        fault, remedy = "has no send times", "Give the time between messages, like --period 100ms, or leave them out"
    elif origin_ns(run) is None:
        fault, remedy = "has no times", "Leave them out"
    else:
        return
    raise TruelagError(f"{run.source}: {fault}, so --start and --end cannot select a part of it. {remedy}.")


def _cut_streams(run: Run, part: Part) -> list[Stream]:
    """Return the streams that have messages in the part, or had none at all. A chain is kept only with all of its."""
    streams = [_cut_stream(stream, part) for stream in run.values()]
    emptied = {one.name for one in streams if len(run[one.name].records) and not len(one.records)}
    broken = {chain.name for name in emptied if (chain := run[name].info.chain)}
    return [
        one for one in streams if one.name not in emptied and not (one.info.chain and one.info.chain.name in broken)
    ]


def _cut_stream(stream: Stream, part: Part) -> Stream:
    """Return the messages that were sent in the part, or a loop's cycles that began in it."""
    assert stream.origin_ns is not None
    begin_ns, end_ns = part.on_clock(stream.origin_ns)
    if not len(stream.records):
        return stream
    if stream.origin != "imported" or stream.info.chain or stream.sent_ns is None or stream.elapsed_ns is None:
        return sent_between(stream, begin_ns, end_ns)
    # Another tool's clock may be stepped back, so go by the times that findings quote, which never fall.
    times, seq = stream.elapsed_ns + stream.sent_ns[0], stream.logged("seq")
    first, end = times.searchsorted(np.array([begin_ns, end_ns])).tolist()
    if first >= end:
        return replace(stream, records=stream.records[:0])
    first_seq, last_seq = stream.lazy("seq")[np.array([first, end - 1])]
    own = with_records(stream, select_rows(stream.records, (seq >= first_seq) & (seq <= last_seq)))
    return replace(own, origin_ns=stream.origin_ns - int(times[first] - stream.sent_ns[first]))


def _cut_table(name: str, table: NDArray[np.void], begin_ns: int, end_ns: int) -> NDArray[np.void]:
    """Return a table's rows in the part. A table without times, which others refer to, stays whole."""
    column = next((one for one in ("time_ns", "began_ns") if one in (table.dtype.names or ())), None)
    if column is None:
        return table
    since = "since_ns" if "since_ns" in (table.dtype.names or ()) else column  # a row may stand for an interval
    rows: NDArray[np.void] = table[(table[column] >= begin_ns) & (table[since] < end_ns)]
    if name.rpartition("/")[2] == ALIVE and len(table) and table[column].max() >= end_ns:
        return make_records(time_ns=np.append(rows[column], end_ns))  # the probe listened to the end of the part
    return rows


def _cut_phases(run: Run, tables: dict[str, NDArray[np.void]], begin_ns: int, end_ns: int) -> list[dict[str, Any]]:
    """Return what lies in the part of each of a lab's phases, and put in `tables` what its loads sent then."""
    phases = []
    for whole in run.info["lab"]["phases"]:
        edges = max(whole["begin_ns"], begin_ns), min(whole["end_ns"], end_ns)
        if edges[0] >= edges[1]:
            continue
        phases.append({**whole, "begin_ns": edges[0], "end_ns": edges[1]})
        for name in (load["table"] for load in whole["loads"] if len(run.tables.get(load["table"], ()))):
            counts = tables[name] = run.tables[name]
            if phases[-1] != whole:
                tables[name] = _cut_load(counts, whole["begin_ns"], whole["end_ns"], *edges)
    return phases


def _cut_load(
    counts: NDArray[np.void], phase_begin_ns: int, phase_end_ns: int, begin_ns: int, end_ns: int
) -> NDArray[np.void]:
    """Return the bytes that a load sent and delivered in a part of its phase, as a table of one row.

    Arrivals are counted a few tenths of a second late, so a very short part takes the rates of the seconds around it.
    """
    margin_ns = max(_MIN_LOAD_NS - (end_ns - begin_ns), 0)
    length_ns, known = phase_end_ns - phase_begin_ns, np.append(0, counts["time_ns"] - phase_begin_ns)
    around = np.clip(np.array([begin_ns - margin_ns, end_ns + margin_ns], np.int64) - phase_begin_ns, 0, length_ns)
    share = (end_ns - begin_ns) / np.ptp(around)
    wanted = np.where(around == length_ns, known[-1], around)  # the last counts come in after the phase
    totals = {key: share * np.diff(np.interp(wanted, known, np.append(0, counts[key]))) for key in LOAD_COLUMNS[1:]}
    return make_records(time_ns=np.array([end_ns], np.int64), **totals)


def _sample_times(track: Track) -> NDArray[np.int64]:
    """Return the time of each sample, continued across reboots, or nothing if none has one.

    A sample without a time has that of the one before.
    """
    times = np.array([MISSING if one.time_ns is None else one.time_ns for one in track.samples], dtype=np.int64)
    if not len(known := np.flatnonzero(times != MISSING)):
        return times[:0]
    latest = np.maximum(np.searchsorted(known, np.arange(len(times)), side="right") - 1, 0)
    return make_monotonic_array(times[known[latest]])


def _cut_clock_log(whole: ClockLog, origin: int, part: Part) -> ClockLog:
    """Return the samples and events of a clock log that lie in the part."""
    log, (begin_ns, end_ns) = copy.copy(whole), part.on_clock(origin)
    log.tracks = {}
    for name, track in whole.tracks.items():
        times = _sample_times(track)
        first, end = np.searchsorted(times, [begin_ns, end_ns]).tolist()
        if first == end:
            continue
        own = log.tracks[name] = copy.copy(track)
        own.samples = [one._replace(time_ns=ns) for one, ns in zip(track.samples[first:end], times[first:end].tolist())]
        own.origin_ns, own.start_ns = origin, None if first else track.start_ns
        own.external_adjustments = [ns for ns in track.external_adjustments if ns is None or begin_ns <= ns < end_ns]
        chosen = [(ns, reference) for ns, reference in track.references if ns is None or ns < end_ns]
        earlier = sum(ns is not None and ns < begin_ns for ns, _ in chosen)
        own.references = chosen[max(earlier - 1, 0) :]
    return log
