"""Carry a recording to another process or host as messages: a line of JSON, followed by any binary records."""

from __future__ import annotations

import json
import struct
from typing import Any, Callable, NamedTuple, Sequence

from truelag.core.limits import parse_json

Send = Callable[[bytes], None]

MALFORMED = (ValueError, TypeError, LookupError, AttributeError, OverflowError, struct.error)
"""The exceptions that parsing or applying a message raises when its sender is offset fault."""


class Message(NamedTuple):
    """Hold a parsed message. `verb` names the action, and determines the keys of `fields`."""

    verb: str
    probe: str | None  # None for a message about the host itself
    fields: dict[str, Any]
    records: bytes


def pack(verb: str, probe: str | None = None, records: bytes = b"", /, **fields: Any) -> bytes:
    """Encode a message."""
    return json.dumps([verb, probe, fields]).encode() + b"\n" + records


def unpack(data: bytes) -> Message:
    """Decode a message. Raise one of `MALFORMED` if the data is not a message."""
    line, _, records = data.partition(b"\n")
    verb, probe, fields = parse_json(line)
    return Message(str(verb), None if probe is None else str(probe), dict(fields), records)


class RemoteRecording:
    """Implement `Recording` by sending each call as a message to the process that writes the run."""

    def __init__(self, send: Send, probe: str | None) -> None:
        self._send, self._probe = send, probe
        self._last_sent: dict[tuple[str, str | None], dict[str, Any]] = {}

    def open(self, *, hosts: dict[str, Any], clocks: dict[str, Any]) -> RemoteRecording:
        """Begin the recording, as an `Opener` does. `hosts` is not sent, because the receiver knows them."""
        self._last_sent.clear()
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
        self._send_if_changed("describe", name=name, description=description)

    def state(self, **sections: Any) -> None:
        self._send_if_changed("state", **sections)

    def append(self, batch: dict[str, bytes]) -> None:
        if sizes := {name: len(records) for name, records in batch.items() if records}:
            self._send(pack("append", self._probe, b"".join(batch.values()), sizes=sizes))

    def _send_if_changed(self, verb: str, **fields: Any) -> None:
        """Send a message unless it repeats the last one with the same verb and stream name."""
        subject = verb, fields.get("name")
        if self._last_sent.get(subject) != fields:
            self._last_sent[subject] = fields
            self._send(pack(verb, self._probe, **fields))


def unpack_batch(message: Message) -> dict[str, bytes]:
    """Return the records of an `append` message, by stream or table name."""
    batch, offset = {}, 0
    for name, size in message.fields["sizes"].items():
        batch[name], offset = message.records[offset : offset + size], offset + size
    if offset != len(message.records):
        raise ValueError("records that are not whole")
    return batch
