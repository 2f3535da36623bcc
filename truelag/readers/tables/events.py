"""Read a table's column of event times, such as loop ticks or frame times, as the periods between them."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from truelag.core.errors import TruelagError
from truelag.core.findings import Finding
from truelag.core.stream import Ints, Stream
from truelag.core.units import MISSING, SECOND, count_of, format_duration
from truelag.derive.bad_stamps import STRAY_PERIODS, find_bad_event_times
from truelag.derive.events import period_stream
from truelag.readers.options import Options
from truelag.readers.tables.columns import RECEIVED_WORDS, SENT_WORDS, find_column, has_delay_title
from truelag.readers.tables.event_columns import event_candidates, is_axis, is_bare_trajectory
from truelag.readers.tables.other_topics import mixed_topic_findings, pooled_export_findings
from truelag.readers.tables.table import Table
from truelag.readers.tables.timestamps import shift_of_appended_runs, unwrap_clocks
from truelag.readers.tables.units import unused_unit_findings
from truelag.readers.tables.values import guessed_unit_findings, is_counter, read_times, timestamp_unit, words

_MAX_DISORDER_SHARE = 0.25
_MAX_TIES_SHARE = 0.1


def find_events(table: Table, options: Options) -> int | None:
    """Return the column of event times: the one named by --events, or that of a table that can hold no delays.

    That is a table of rising times, alone or with a counter or a pose.
    """
    named = [role for role in ("delay", "sent", "received", "stamps") if getattr(options, role) is not None]
    if options.events is not None:
        if named:
            raise TruelagError(
                f"--events: reads one column of times, and no delays. Leave out --{named[0]} or --events."
            )
        return find_column(table, "events", options.events)
    titles = [set(words(table.name(column))) for column in range(table.width)]
    if named or any(has_delay_title(table, column) for column in range(table.width)):
        return None
    if len(times := event_candidates(table)) != 1:
        return None
    others = [column for column in range(table.width) if column != times[0] and any(table.head(column))]
    if others and titles[times[0]] & (SENT_WORDS | RECEIVED_WORDS):  # one end of a path, whose other needs --join
        return None
    is_pose = is_bare_trajectory(table) or sum(is_axis(table, column) for column in others) >= 2
    return times[0] if is_pose or all(is_counter(table.head(column)) for column in others) else None


def read(table: Table, column: int, options: Options) -> Stream:
    """Return the stream `period`, of the time from each event to the next. A row with no time is no event."""
    unit_ns = timestamp_unit(table, column, options.unit_ns)
    (times,) = unwrap_clocks([read_times(table, column, unit_ns)], [unit_ns])
    notes = [*table.notes, *guessed_unit_findings(table, column, options.unit_ns), *mixed_topic_findings(table)]
    notes += pooled_export_findings(table, column) + unused_unit_findings(table, {column: unit_ns}, options.unit_ns)
    if options.events is None:
        message = (
            f"The {table.label(column)} holds the times of events, so these are the periods between them, and no "
            "delays. If it holds delays, name it with --delay."
        )
        notes.append(Finding("guessed-column", "info", message))
    rows = np.flatnonzero(times != MISSING)
    if empty := len(times) - len(rows):
        place = table.place(int(np.argmax(times == MISSING)))
        notes.append(
            Finding("empty-cells", "info", f"{count_of(empty, 'row')} with no time, from {place}, did not count.")
        )
    if len(rows) > 1 and np.mean(np.diff(times[rows]) < 0) > 1 - _MAX_DISORDER_SHARE:  # the newest comes first
        rows = rows[::-1]
    times = times[rows]
    _check_are_events(table, column, times)
    if (shift := shift_of_appended_runs(times, notes)) is not None:
        times = times + shift

    is_bad = find_bad_event_times(times)
    gaps = np.diff(times[~is_bad])
    usual_ns = int(np.median(np.abs(gaps)))
    is_step = gaps < -STRAY_PERIODS * usual_ns  # a shorter fall is a row that was logged late, which sorting mends
    steady = np.cumsum(np.append(times[~is_bad][0], np.where(is_step, usual_ns, gaps)))
    stream = period_stream("period", np.sort(steady, kind="stable"), "imported", _details(table, column))
    # The time across a bad timestamp, a clock step or the start of a run is not a period.
    is_unknown = is_step | (np.diff(np.flatnonzero(~is_bad)) > 1)
    if is_unknown.any() or is_bad.any():
        row = int(is_bad.argmax()) if is_bad.any() else int(is_unknown.argmax()) + 1
        periods = count_of(int(is_unknown.sum() + is_bad.sum()), "period")
        message = (
            f"The times jump or freeze, first on {table.place(int(rows[row]))}, so {periods} could not be measured. "
        )
        message += "Log a monotonic clock."
        notes.append(Finding("bad-stamps", "warning", message))
    if shift is not None:
        is_unknown |= np.diff(shift[~is_bad]) != 0
    notes += _tie_findings(stream.records["delay_ns"])
    return replace(stream, records=stream.records[~is_unknown], notes=tuple(notes))


def _details(table: Table, column: int) -> dict[str, object]:
    return {"format": "table", "columns": {"events": table.name(column) or column + 1}}


def _check_are_events(table: Table, column: int, times: Ints) -> None:
    """Raise an error unless there are several times, and they mostly rise."""
    if len(times) < 2 or not np.ptp(times):
        raise TruelagError(
            f"{table.path}: {table.label(column)} has no two different times. Name the column of event times with "
            "--events, or record for longer."
        )
    if np.mean(np.diff(times) < 0) > _MAX_DISORDER_SHARE:
        raise TruelagError(
            f"{table.path}: {table.label(column)} goes up and down, so it holds no event times. If it holds durations, "
            "name it with --delay instead. If the rows are out of order, sort them by it."
        )


def _tie_findings(periods: Ints) -> list[Finding]:
    """Return a warning if many events share their time with the one before."""
    if np.mean(periods == 0) <= _MAX_TIES_SHARE:
        return []
    step = format_duration(int(periods[periods > 0].min()) / SECOND)
    message = (
        f"{count_of(int(np.count_nonzero(periods == 0)), 'event')} had the same time as the one before, and the least "
        f"other period is {step}. Either the times are too coarse, or the table has several rows for each event."
    )
    return [Finding("coarse-stamps", "warning", message)]
