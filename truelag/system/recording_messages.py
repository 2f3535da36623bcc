"""A recording on its way to another process or host, as messages: each a line of JSON, and then any records."""

from __future__ import annotations

import json
import struct
from typing import Any, Callable, NamedTuple, Sequence

from truelag.core.limits import parse_json

Send = Callable[[bytes], None]

MALFORMED = (ValueError, TypeError, LookupError, AttributeError, OverflowError, struct.error)
"""What reading a message, or acting on it, raises if its sender is at fault."""


class Message(NamedTuple):
    verb: str
    probe: str | None  # None for what is of the host itself
    fields: dict[str, Any]
    records: bytes


def pack(verb: str, probe: str | None = None, records: bytes = b"", /, **fields: Any) -> bytes:
    return json.dumps([verb, probe, fields]).encode() + b"\n" + records


def unpack(data: bytes) -> Message:
    """Raises one of `MALFORMED` for anything but a message."""
    line, _, records = data.partition(b"\n")
    verb, probe, fields = parse_json(line)
    return Message(str(verb), None if probe is None else str(probe), dict(fields), records)


class RemoteRecording:
    """A `Recording` that somebody else writes down."""

    def __init__(self, send: Send, probe: str | None) -> None:
        self._send, self._probe = send, probe
        self._last_said: dict[tuple[str, str | None], dict[str, Any]] = {}

    def open(self, *, hosts: dict[str, Any], clocks: dict[str, Any]) -> RemoteRecording:
        self._last_said.clear()
        self._send(pack("open", self._probe))
        self.state(clocks=clocks)
        return self

    def __enter__(self) -> RemoteRecording:
        return self

    def __exit__(self, *_: object) -> None:
        pass

    def add_stream(self, name: str, columns: Sequence[str], **description: Any) -> None:
        self._send(pack("add_stream", self._probe, name=name, columns=columns, description=description))

    def add_table(self, name: str, columns: Sequence[str]) -> None:
        self._send(pack("add_table", self._probe, name=name, columns=columns))

    def describe(self, name: str, **description: Any) -> None:
        self._say_if_new("describe", name=name, description=description)

    def state(self, **sections: Any) -> None:
        self._say_if_new("state", **sections)

    def append(self, batch: dict[str, bytes]) -> None:
        if sizes := {name: len(records) for name, records in batch.items() if records}:
            self._send(pack("append", self._probe, b"".join(batch.values()), sizes=sizes))

    def _say_if_new(self, verb: str, **fields: Any) -> None:
        subject = verb, fields.get("name")
        if self._last_said.get(subject) != fields:
            self._last_said[subject] = fields
            self._send(pack(verb, self._probe, **fields))


def unpack_batch(message: Message) -> dict[str, bytes]:
    """What an `append` holds."""
    batch, at = {}, 0
    for name, size in message.fields["sizes"].items():
        batch[name], at = message.records[at : at + size], at + size
    if at != len(message.records):
        raise ValueError("records that are not whole")
    return batch
