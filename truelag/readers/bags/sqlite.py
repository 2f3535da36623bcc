"""Read rosbag2's sqlite3 files, without changing anything in the bag's folder."""

from __future__ import annotations

import contextlib
import shutil
import sqlite3
import tempfile
from collections.abc import Iterator
from pathlib import Path

from truelag.readers.bags.batch import BATCH_BYTES, Batch, Channel, CorruptBagError, parse_offered_qos

MAGIC = b"SQLite format 3\0"

_BYTES_PER_ROW = 16
_REQUIRED_COLUMNS = {
    *(("messages", column) for column in ("data", "topic_id", "timestamp")),
    *(("topics", column) for column in ("id", "name", "type", "serialization_format")),
}


def iter_batches(path: Path) -> Iterator[Batch]:
    """Yield the file's messages in batches. Then raise `CorruptBagError` if any part could not be read."""
    channels: dict[int, Channel] = {}
    messages, ids, logged_ns, size, is_damaged = [], [], [], 0, False
    with _connect(path) as database:
        try:
            database.execute("PRAGMA writable_schema = ON")  # or sqlite refuses all of a file that is too short
            if not _has_bag_schema(database):
                raise CorruptBagError("is a database, but no bag")
            channels = _read_channels(database)
            query = "SELECT CAST(data AS BLOB), CAST(topic_id AS INT), CAST(timestamp AS INT) FROM messages"
            for message, number, time_ns in database.execute(query):
                if None in (message, number, time_ns):
                    raise sqlite3.DatabaseError("an empty row")
                messages.append(message)
                ids.append(number)
                logged_ns.append(time_ns)
                if (size := size + len(message) + _BYTES_PER_ROW) > BATCH_BYTES:
                    yield Batch.of(messages, ids, channels, logged_ns)
                    messages, ids, logged_ns, size = [], [], [], 0
        except (sqlite3.Error, UnicodeError):
            is_damaged = True
    yield Batch.of(messages, ids, channels, logged_ns)
    if is_damaged:
        raise CorruptBagError("is damaged or cut off")


def journals(path: Path) -> list[Path]:
    """Return the non-empty journal files beside a database."""
    journal_files = (path.with_name(path.name + ending) for ending in ("-wal", "-journal"))
    return [file for file in journal_files if file.is_file() and file.stat().st_size]


def _has_bag_schema(database: sqlite3.Connection) -> bool:
    """Return whether the database has a bag's columns, all of them stored.

    A view or a generated column in their place could run for ever, or make gigabytes out of nothing.
    """
    query = """SELECT lower(entry.name), lower(field.name), entry.type = 'view' OR field.hidden
        FROM sqlite_master AS entry, pragma_table_xinfo(entry.name) AS field
        WHERE lower(entry.name) IN ('messages', 'topics', 'message_definitions')"""
    is_computed = {(table, column): computed for table, column, computed in database.execute(query)}
    return is_computed.keys() >= _REQUIRED_COLUMNS and not any(is_computed.values())


def _read_channels(database: sqlite3.Connection) -> dict[int, Channel]:
    """Return the topics, by id."""
    definitions = {}
    with contextlib.suppress(sqlite3.OperationalError):  # bags from before Iron have none
        query = "SELECT topic_type, encoded_message_definition, encoding FROM message_definitions"
        definitions = {name: (str(text), language == "ros2idl") for name, text, language in database.execute(query)}
    query = "SELECT id, name, type, serialization_format, * FROM topics"  # the oldest have no column for QoS
    return {
        number: Channel(
            str(topic), str(name), str(encoding), *definitions.get(name, ("", False)), *parse_offered_qos(str(rest))
        )
        for number, topic, name, encoding, *rest in database.execute(query)
    }


@contextlib.contextmanager
def _connect(path: Path) -> Iterator[sqlite3.Connection]:
    """Yield a read-only connection, or one to a temporary copy if the database has a journal.

    A recorder that died leaves its last messages in a journal, and recovering those writes to the database.
    """
    with contextlib.ExitStack() as stack:
        address = f"{path.resolve().as_uri()}?immutable=1"
        if journal_files := journals(path):
            folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
            for file in (path, *journal_files):
                shutil.copyfile(file, folder / file.name)
            address = (folder / path.name).as_uri()
        yield stack.enter_context(contextlib.closing(sqlite3.connect(address, uri=True)))
