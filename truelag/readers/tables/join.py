"""Two tables joined on an id: one says when each message was sent, and the other when it arrived."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from truelag.core.errors import TruelagError
from truelag.core.findings import Finding
from truelag.core.run import Run
from truelag.core.stream import Ints, Stream, make_records
from truelag.core.units import MISSING, SECOND, count_of
from truelag.readers.option_sets import TOOL_OUTPUT
from truelag.readers.options import Options
from truelag.readers.source import Source
from truelag.readers.tables.columns import RECEIVED_WORDS, SENT_WORDS, counter_of, named, time_columns
from truelag.readers.tables.delays import coarseness
from truelag.readers.tables.opening import open_table
from truelag.readers.tables.table import Table
from truelag.readers.tables.values import guessed_unit, is_whole, read_counter, read_stamps, words

OPTIONS = TOOL_OUTPUT.plus("sent", "received", "seq", "sheet", "unit_ns")

_ID_WORDS = {"id", "uuid", "key", "index", "frame"}
_MAX_LOST_AT_AN_END = 10
_AMPLE = 4  # times the longest delay, between two uses of one id


class _Log(NamedTuple):
    table: Table
    time: int
    key: int

    def says(self, telling: set[str]) -> bool:
        return bool(telling.intersection(words(self.table.name(self.time))))


def sniff(source: Source, options: Options) -> bool:
    return options.join is not None


def read(source: Source, options: Options) -> Run:
    assert options.join is not None
    sendings, arrivals = (open_table(argument, options) for argument in (source.argument, options.join))
    return Run(source.name, [_join(sendings, arrivals, options)])


def _join(first: Table, second: Table, options: Options) -> Stream:
    sender, receiver = _log(first, "sent", options), _log(second, "received", options)
    if sender.says(RECEIVED_WORDS) and receiver.says(SENT_WORDS):
        raise TruelagError(f"{first.path}: has times of arrival. Give the sender's file first, and this after --join.")
    (sent, sent_ids), (received, received_ids) = _rows((sender, receiver), options)
    seq = _matches(sent, sent_ids, received, received_ids, first.path)
    known = seq >= 0
    if 2 * np.count_nonzero(known) < min(len(sent), len(received)):
        raise TruelagError(
            f"{first.path} and {second.path}: only {count_of(int(known.sum()), 'id')} in common, by "
            f"{first.label(sender.key)} and {second.label(receiver.key)}. Name the column of ids with --seq."
        )
    notes = [*first.notes, *second.notes, *coarseness(first.path, sent[seq[known]], received[known])]
    notes += guessed_unit(first, sender.time, options.unit_ns)
    if unmatched := int(np.count_nonzero(~known)):
        message = f"{count_of(unmatched, 'arrival')} in {second.path} had no sending in {first.path}, and do not count."
        notes.append(Finding("unmatched", "warning", message))
    seq, received = seq[known], received[known]
    lost = np.setdiff1d(np.arange(len(sent)), seq)
    for outside, when in ((lost < seq.min(), "before its first"), (lost > seq.max(), "after its last")):
        if (count := int(outside.sum())) > _MAX_LOST_AT_AN_END and np.ptp(sent[lost[outside]]) > SECOND:
            message = f"{count:,} messages were sent {when} arrival. They count as lost, though {second.path} may "
            notes.append(Finding("unanswered-at-end", "warning", message + "just not cover them. If so, delete them."))
    nothing = np.full(len(lost), MISSING)
    records = make_records(
        seq=(every := np.append(seq, lost)),
        sent_ns=sent[every],
        delay_ns=np.append(received - sent[seq], nothing),
        received_ns=np.append(received, nothing),
    )
    used = {"sent": (first, sender.time), "received": (second, receiver.time), "seq": (first, sender.key)}
    columns = {role: table.name(at) or at + 1 for role, (table, at) in used.items()}
    details = {"format": "joined tables", "columns": columns}
    return Stream("delay", records, "one_way", "imported", details=details, notes=tuple(notes))


def _log(table: Table, role: str, options: Options) -> _Log:
    given = getattr(options, role)
    times = time_columns(table, role) if given is None else [named(table, role, given)]
    if len(times) != 1 or times[0] is None:
        raise TruelagError(f"{table.path}: which column has the times is not clear. Give --{role}. {table.listing()}")
    others = [at for at in range(table.width) if at != times[0] and any(table.head(at))]
    others = [at for at in others if table.name(at) or not table.header]  # pandas numbers each file's own rows
    if (key := counter_of(table, options)) is None:
        keys = others if len(others) == 1 else [at for at in others if _ID_WORDS.intersection(words(table.name(at)))]
        if len(keys) != 1:
            raise TruelagError(f"{table.path}: which column has the ids is not clear. Give --seq. {table.listing()}")
        (key,) = keys
    return _Log(table, times[0], key)


def _rows(logs: tuple[_Log, _Log], options: Options) -> list[tuple[Ints, Ints]]:
    """Of each log in order of time: the times, and numbers that are equal where the ids are."""
    keys: list[NDArray[np.generic]]
    if all(is_whole(log.table.cells(log.key)) for log in logs):
        keys = [read_counter(log.table, log.key) for log in logs]
    else:
        keys = [np.array(list(log.table.cells(log.key)), dtype=object) for log in logs]
    numbers = np.split(np.unique(np.concatenate(keys), return_inverse=True)[1], [len(keys[0])])
    rows = []
    for log, ids in zip(logs, numbers):
        times = read_stamps(log.table, log.time, options.unit_ns)
        if np.any(times == MISSING):
            place = f"{log.table.path}, {log.table.place(int(np.argmax(times == MISSING)))}"
            raise TruelagError(f"{place}: {log.table.label(log.time)} has no time. Mend or delete the line.")
        order = np.argsort(times, kind="stable")
        rows.append((times[order], ids[order]))
    return rows


def _matches(sent: Ints, sent_ids: Ints, received: Ints, received_ids: Ints, path: str) -> Ints:
    """For each arrival, the nearest sending of its id, or -1."""
    order = np.argsort(sent_ids, kind="stable")
    room = len(sent) + 1
    after = np.searchsorted(sent_ids[order] * room + order, received_ids * room + np.searchsorted(sent, received))
    either = order[np.clip([after - 1, after], 0, len(order) - 1)]
    apart = np.where(sent_ids[either] == received_ids, np.abs(received - sent[either]), 2**62)
    seq: Ints = np.where(apart.min(axis=0) < 2**62, either[apart.argmin(axis=0), np.arange(len(received))], -1)
    turns = np.diff(sent[order])[np.diff(sent_ids[order]) == 0]
    if len(turns) and np.any(seq >= 0):
        if _AMPLE * np.median(apart.min(axis=0)[seq >= 0]) > np.median(turns):
            raise TruelagError(
                f"{path}: its ids repeat too soon to tell which message arrived. Name others with --seq."
            )
        seq[2 * apart.min(axis=0) > np.median(turns)] = -1  # its own sending is not in the file
    return seq
