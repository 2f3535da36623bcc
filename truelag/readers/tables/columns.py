"""Decide which of a table's columns holds the delays, the timestamps and the sequence numbers."""

from __future__ import annotations

import re
import shlex
from typing import NamedTuple

from truelag.core.errors import TruelagError, UnknownNameError
from truelag.core.units import UNITS
from truelag.readers.options import Options
from truelag.readers.tables.event_columns import event_candidates, is_axis
from truelag.readers.tables.table import Table
from truelag.readers.tables.values import are_times, epoch_unit, header_unit, is_counter, words

ROUND_TRIP_WORDS = {"rtt", "roundtrip", "round", "ping"}
ONE_WAY_WORDS = {"owd", "oneway", "way"}
_DELAY_WORDS = {
    "delay",
    "delays",
    "latency",
    "latencies",
    "lat",
    "lag",
    "age",
    "rtt",
    "roundtrip",
    "ping",
    "owd",
    "trip",
}
_TIME_FILLER = {
    "time",
    "times",
    "timestamp",
    "stamp",
    "ts",
    "t",
    "at",
    "epoch",
    "unix",
    "utc",
    "of",
    "msg",
    "message",
    "field",
    *UNITS,
}
SENT_WORDS = {
    "sent",
    "send",
    "tx",
    "pub",
    "publish",
    "published",
    "transmit",
    "header",
    "source",
    "start",
    "departure",
}
RECEIVED_WORDS = {
    "received",
    "receive",
    "recv",
    "rcv",
    "rx",
    "sub",
    "subscribe",
    "arrival",
    "arrived",
    "end",
    "receipt",
}
_RECORDER_WORDS = {"rosbag", "bag", "log"}
_TIME_WORDS = {"time", "timestamp", "stamp", "ts", "t"}
_MIN_ROWS_TO_DETECT_COUNTER = 5
_HEADER_STAMP = re.compile(r"(.*header[./])stamp(?:_ns)?")  # of a ROS message, in an export of a bag
_SEQ_WORDS = {"seq", "sequence", "seqno", "seqnum", "counter"}
_SEQ_FILLER = {"no", "num", "number", "id", "icmp", "msg", "message", "packet", "header", "frame", "index", "field"}


class Columns(NamedTuple):
    """Hold the index of the column in each role, or None where the table has none."""

    delay: int | None = None
    sent: int | None = None
    received: int | None = None
    seq: int | None = None


def choose_columns(table: Table, options: Options) -> Columns:
    """Return the columns that the user named, and a guess at the rest. Two equal candidates are an error."""
    given = {role: getattr(options, role) for role in Columns._fields if getattr(options, role) is not None}
    known = {role: find_column(table, role, name) for role, name in given.items()}
    guesses = _guess_roles(table)
    if known.get("sent") is not None and known.get("received") is not None:
        guesses["delay"] = []
    if (stamp := known.get("sent")) is not None and (own := _counter_of_header(table, stamp)):
        guesses["seq"] = own
    chosen = dict(known)
    delay, sent, received = (guesses.get(role) or known.get(role) is not None for role in Columns._fields[:3])
    has_times = delay or (sent and received)  # without them, the choice of a counter is not the fault to report
    for role, candidates in guesses.items():
        free = [column for column in candidates if column not in known.values()]
        if role not in known and len(free) > 1 and (role != "seq" or has_times):
            labels = " and ".join(table.label(column) for column in free)
            raise TruelagError(f"{table.path}: {labels} could each be the {role} column. Name one with --{role}.")
        chosen.setdefault(role, free[0] if free else None)
    columns = Columns(**chosen)
    if columns.delay is None and (columns.sent is None or columns.received is None):
        hint = table.describe_columns()
        stamps = sum(bool(epoch_unit(table.head(column))) for column in range(table.width))
        if len(times := event_candidates(table)) == 1:
            name = shlex.quote(table.name(times[0]) or str(times[0] + 1))
            hint += f" For the periods between its rows, give --events {name}."
        topic = next(filter(_HEADER_STAMP.fullmatch, table.header or ()), None)
        if topic and table.name(0) in ("__time", "%time"):
            hint += f" For a topic's delays, say --sent {shlex.quote(topic)} --received {table.name(0)}."
        elif stamps == 1:
            hint += " If the other end's times are in a second file, add it with --join."
        elif stamps >= 4:
            hint += " If four are a request's and its reply's, name them with --stamps."
        elif table.width == 2 and table.delimiter == "," and not table.header:
            hint += " If it is one column with decimal commas, put a header like delay_ms above it."
        raise TruelagError(
            f"{table.path}: cannot tell which column is the delay. Give --delay, or --sent and --received. {hint}"
        )
    counts = [
        column for column in range(table.width) if words(table.name(column)) in (["count"], ["frequency"], ["counts"])
    ]
    if table.width == 2 and counts and not given and not is_counter(table.head(counts[0])):
        raise TruelagError(
            f"{table.path}: with its {table.label(counts[0])}, it looks like a histogram. Give each message a row of "
            "its own. If each has one, name the column of delays with --delay."
        )
    return columns


def _counter_of_header(table: Table, stamp: int) -> list[int]:
    """Return the `seq` of the ROS header that this column of stamps is from, if the table has it."""
    match = _HEADER_STAMP.fullmatch(table.name(stamp))
    return [column for column in range(table.width) if match and table.name(column) == f"{match[1]}seq"]


def is_plotjuggler(table: Table) -> bool:
    """Return whether the table is PlotJuggler's export, with a row for each time at which any topic had a message."""
    return table.name(0) == "__time"


def has_delay_title(table: Table, column: int) -> bool:
    """Return whether a column's title speaks of a delay."""
    return bool(_DELAY_WORDS.intersection(words(table.name(column))))


def has_delays(table: Table) -> bool:
    """Return whether any column looks like one of delays."""
    return bool(_guess_roles(table).get("delay"))


def find_counter(table: Table, options: Options) -> int | None:
    """Return the column of sequence numbers: the one named by --seq, or else the only candidate, or None."""
    if options.seq is not None:
        return find_column(table, "seq", options.seq)
    found = _guess_roles(table).get("seq", [])
    return found[0] if len(found) == 1 else None


def time_columns(table: Table, role: str) -> list[int]:
    """Return the candidates for the `role` "sent" or "received", in a table that has only one of the two."""
    guesses = _guess_roles(table)
    stamps = [column for column in range(table.width) if epoch_unit(table.head(column))]
    return guesses.get(role) or stamps or [*guesses.get("sent", []), *guesses.get("received", [])]


def is_send_title(title: str) -> bool:
    """Return whether a title says that its times are send times. A bare `timestamp` does not."""
    return bool(SENT_WORDS.intersection(words(title)))


def find_column(table: Table, role: str, name: str) -> int | None:
    """Return the index of the column with this title or this number from 1, or None for the name "none"."""
    name = str(name)
    header = table.header or []
    for matches in (
        [title == name for title in header],
        [words(title) == words(name) for title in header],
        [_without_units(title) == words(name) for title in header],
    ):
        if sum(matches) == 1:
            return matches.index(True)
    if name in table.aliases:
        return table.aliases[name]
    if name.lower() == "none":
        return None
    numbers = [str(column + 1) for column in range(table.width)]
    if name not in numbers:
        raise UnknownNameError(f"{table.path}, --{role}", "single column", name, header or numbers)
    return int(name) - 1


def _without_units(title: str) -> list[str]:
    """Return a title's words, other than units of time."""
    return [word for word in words(title) if word not in UNITS]


def _guess_roles(table: Table) -> dict[str, list[int]]:
    """Return the candidate columns for each role."""
    return _guess_by_name(table) if table.header else _guess_by_content(table)


def _guess_by_name(table: Table) -> dict[str, list[int]]:
    """Return the candidate columns for each role, judged by their titles."""
    titles = [set(words(table.name(column))) for column in range(table.width)]

    def titled(keywords: set[str], allowed: set[str]) -> list[int]:
        """Return the columns whose titles have one of `keywords`, and no word outside those and `allowed`."""
        return [column for column, title in enumerate(titles) if title & keywords and title <= keywords | allowed]

    delay = [column for column, title in enumerate(titles) if title & _DELAY_WORDS and title != {"lat"}]
    if len(table) > _MIN_ROWS_TO_DETECT_COUNTER:  # such as "Ping #"
        delay = [column for column in delay if header_unit(table.name(column)) or not is_counter(table.head(column))]
    sent, received = (
        [column for column in titled(ends, _TIME_FILLER) if not is_axis(table, column)]
        for ends in (SENT_WORDS, RECEIVED_WORDS)
    )
    plain_times = titled(_TIME_WORDS, _TIME_FILLER)
    recorded = titled(_RECORDER_WORDS, _TIME_FILLER)  # a bag's own time, beside the header's
    received = received or [column for column in recorded if epoch_unit(table.head(column))]
    if len(plain_times) == 1 and not sent:
        sent = plain_times
    elif len(plain_times) == 1 and not (received or delay):  # as in `rostopic echo -p`
        received = plain_times
    if table.width == 1 and not epoch_unit(table.head(0)):
        return {"delay": [0]}
    seq = titled(_SEQ_WORDS, _SEQ_FILLER)
    seq = seq or [column for column in titled({"id", "index", "frame"}, _SEQ_FILLER) if is_counter(table.head(column))]
    return {"delay": delay, "sent": sent, "received": received, "seq": seq}


def _guess_by_content(table: Table) -> dict[str, list[int]]:
    """Return the candidate columns for each role, judged by their first values."""
    cells = {column: table.head(column) for column in range(table.width)}
    filled = [column for column in cells if any(cells[column])]
    stamps = [column for column in filled if epoch_unit(cells[column])]
    others = [column for column in filled if column not in stamps]
    if len(filled) == 1:
        return {"delay": others}
    seq = [column for column in others if is_counter(cells[column])][:1]
    rest = [column for column in others if column not in seq]
    if len(stamps) == 2 and not rest:
        return {"sent": stamps[:1], "received": stamps[1:], "seq": seq}
    if len(stamps) <= 1 and len(rest) == 1 and are_times(cells[rest[0]]):
        return {"delay": rest, "sent": stamps, "seq": seq}
    return {"seq": seq}
