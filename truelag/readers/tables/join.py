"""Join two tables on an id: one says when each message was sent, and the other when it arrived."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from truelag.core.errors import TruelagError
from truelag.core.findings import Finding
from truelag.core.run import Run
from truelag.core.stream import Ints, Stream, make_records
from truelag.core.units import MISSING, SECOND, count_of
from truelag.derive.bad_stamps import find_bad_stamps, without_bad_stamps
from truelag.readers.option_sets import TOOL_OUTPUT
from truelag.readers.options import Options
from truelag.readers.source import Source
from truelag.readers.tables.columns import RECEIVED_WORDS, SENT_WORDS, find_column, find_counter, time_columns
from truelag.readers.tables.opening import open_table
from truelag.readers.tables.table import Table
from truelag.readers.tables.timestamps import coarse_findings, coarse_step_ns, unwrap_clocks
from truelag.readers.tables.units import unused_unit_findings
from truelag.readers.tables.values import (
    are_integers,
    guessed_unit_findings,
    read_counter,
    read_times,
    timestamp_unit,
    words,
)

OPTIONS = TOOL_OUTPUT.plus("sent", "received", "seq", "join", "sheet", "unit_ns")

_ID_WORDS = {"id", "uuid", "key", "index", "frame"}
_MAX_LOST_AT_END = 10
_MIN_IN_ORDER_SHARE = 0.75
_MIN_ID_REUSE_FACTOR = 4  # the time between two uses of one id, over the median delay


class _Log(NamedTuple):
    """Hold one of the two tables, with the indices of its columns of times and ids."""

    table: Table
    time: int
    key: int

    def unit_ns(self, options: Options) -> int | None:
        """Return the unit of the column of times."""
        return timestamp_unit(self.table, self.time, options.unit_ns)

    def title_has(self, keywords: set[str]) -> bool:
        """Return whether the title of the column of times has any of these words."""
        return bool(keywords.intersection(words(self.table.name(self.time))))


def sniff(source: Source, options: Options) -> bool:
    """Return whether --join was given. The source must then be a table, whatever else it looks like."""
    return options.join is not None


def read(source: Source, options: Options) -> Run:
    """Return the one-way delays from the source's send times to the arrival times in the table of --join."""
    assert options.join is not None
    sendings, arrivals = (open_table(argument, options) for argument in (source.argument, options.join))
    return Run(source.name, [_join(sendings, arrivals, options)])


def _join(first: Table, second: Table, options: Options) -> Stream:
    """Return the stream of the first table's messages. One with no arrival in the second is lost."""
    sender, receiver = _find_columns(first, "sent", options), _find_columns(second, "received", options)
    if sender.title_has(RECEIVED_WORDS) and receiver.title_has(SENT_WORDS):
        raise TruelagError(f"{first.path}: has times of arrival. Give the sender's file first, and this after --join.")
    (sent, sent_ids, sent_rows), (received, received_ids, _) = _read_sorted_rows((sender, receiver), options)
    seq = _match_arrivals(sent, sent_ids, received, received_ids, first.path)
    known = seq >= 0
    if 2 * np.count_nonzero(known) < min(len(sent), len(received)):
        raise TruelagError(
            f"{first.path} and {second.path}: only {count_of(int(known.sum()), 'id')} in common, by "
            f"{first.label(sender.key)} and {second.label(receiver.key)}. Name the column of ids with --seq."
        )
    step_ns = coarse_step_ns(first.path, sent[seq[known]], received[known])
    notes = [*first.notes, *second.notes, *coarse_findings(step_ns)]
    if options.unit_ns not in (units := [log.unit_ns(options) for log in (sender, receiver)]):
        notes += unused_unit_findings(first, {sender.time: units[0]}, options.unit_ns)
    notes += guessed_unit_findings(first, sender.time, options.unit_ns)
    if unmatched := int(np.count_nonzero(~known)):
        message = f"{count_of(unmatched, 'arrival')} in {second.path} had no sending in {first.path}, and do not count."
        notes.append(Finding("unmatched", "warning", message))
    seq, received = seq[known], received[known]
    lost = np.setdiff1d(np.arange(len(sent)), seq)
    for outside, when in ((lost < seq.min(), "before its first"), (lost > seq.max(), "after its last")):
        if (count := int(outside.sum())) > _MAX_LOST_AT_END and np.ptp(sent[lost[outside]]) > SECOND:
            message = f"{count:,} messages were sent {when} arrival. They count as lost, though {second.path} may "
            notes.append(Finding("unanswered-at-end", "warning", message + "just not cover them. If so, delete them."))
    missing = np.full(len(lost), MISSING)
    records = make_records(
        seq=(all_seq := np.append(seq, lost)),
        sent_ns=sent[all_seq],
        delay_ns=np.append(received - sent[seq], missing),
        received_ns=np.append(received, missing),
    )
    used = {"sent": (first, sender.time), "received": (second, receiver.time), "seq": (first, sender.key)}
    columns = {role: table.name(column) or column + 1 for role, (table, column) in used.items()}
    details = {
        "format": "joined tables",
        "columns": columns,
        **({"timestamp_step_s": step_ns / SECOND} if step_ns else {}),
    }
    # The sender's log is in send order, unless somebody has sorted it by something else.
    is_in_order = np.mean(np.diff(sent_rows) > 0) > _MIN_IN_ORDER_SHARE if len(sent) > 1 else True
    is_bad = find_bad_stamps(sent[seq], received, sent_rows[seq] if is_in_order else None)
    stream = Stream("delay", records, "one_way", "imported", details=details, notes=tuple(notes))
    if not is_bad.any():
        return stream
    if is_bad.all():
        raise TruelagError(f"{first.path}: the send time never changes, so there is no delay. Set it for each message.")
    records["seq"] = sent_rows[all_seq] if is_in_order else all_seq
    return without_bad_stamps(stream, is_bad, first.place(int(sent_rows[seq[is_bad]].min())))


def _find_columns(table: Table, role: str, options: Options) -> _Log:
    """Return a table with its columns of times and ids, for the `role` "sent" or "received"."""
    given = getattr(options, role)
    times = time_columns(table, role) if given is None else [find_column(table, role, given)]
    if len(times) != 1 or times[0] is None:
        raise TruelagError(
            f"{table.path}: which column has the times is not clear. Give --{role}. {table.describe_columns()}"
        )
    others = [column for column in range(table.width) if column != times[0] and any(table.head(column))]
    others = [
        column for column in others if table.name(column) or not table.header
    ]  # pandas numbers each file's own rows
    if (key := find_counter(table, options)) is None:
        keys = (
            others
            if len(others) == 1
            else [column for column in others if _ID_WORDS.intersection(words(table.name(column)))]
        )
        if len(keys) != 1:
            raise TruelagError(
                f"{table.path}: which column has the ids is not clear. Give --seq. {table.describe_columns()}"
            )
        (key,) = keys
    return _Log(table, times[0], key)


def _read_sorted_rows(logs: tuple[_Log, _Log], options: Options) -> list[tuple[Ints, Ints, Ints]]:
    """Return each log's times in nanoseconds, sorted, with integers for their ids, and their rows in the file."""
    keys: list[NDArray[np.generic]]
    if all(are_integers(log.table.cells(log.key)) for log in logs):
        keys = [read_counter(log.table, log.key) for log in logs]
    else:
        keys = [np.array(list(log.table.cells(log.key)), dtype=object) for log in logs]
    numbers = np.split(np.unique(np.concatenate(keys), return_inverse=True)[1], [len(keys[0])])
    rows = []
    units = [log.unit_ns(options) for log in logs]
    clocks = unwrap_clocks([read_times(log.table, log.time, unit) for log, unit in zip(logs, units)], units)
    for log, ids, times in zip(logs, numbers, clocks):
        if np.any(times == MISSING):
            place = f"{log.table.path}, {log.table.place(int(np.argmax(times == MISSING)))}"
            raise TruelagError(f"{place}: {log.table.label(log.time)} has no time. Mend or delete the line.")
        order = np.argsort(times, kind="stable")
        rows.append((times[order], ids[order], order))
    return rows


def _match_arrivals(sent: Ints, sent_ids: Ints, received: Ints, received_ids: Ints, path: str) -> Ints:
    """Return, for each arrival, the index of the nearest send time with the same id, or -1."""
    order = np.argsort(sent_ids, kind="stable")
    stride = len(sent) + 1
    after = np.searchsorted(sent_ids[order] * stride + order, received_ids * stride + np.searchsorted(sent, received))
    neighbours = order[np.clip([after - 1, after], 0, len(order) - 1)]
    distances = np.where(sent_ids[neighbours] == received_ids, np.abs(received - sent[neighbours]), 2**62)
    seq: Ints = np.where(
        distances.min(axis=0) < 2**62, neighbours[distances.argmin(axis=0), np.arange(len(received))], -1
    )
    reuse_gaps = np.diff(sent[order])[np.diff(sent_ids[order]) == 0]
    if len(reuse_gaps) and np.any(seq >= 0):
        if _MIN_ID_REUSE_FACTOR * np.median(distances.min(axis=0)[seq >= 0]) > np.median(reuse_gaps):
            raise TruelagError(
                f"{path}: its ids repeat too soon to tell which message arrived. Name others with --seq."
            )
        seq[2 * distances.min(axis=0) > np.median(reuse_gaps)] = -1  # its own sending is not in the file
    return seq
