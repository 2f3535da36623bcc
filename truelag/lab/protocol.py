"""What a coordinator and its stations say to each other, whichever way it travels. Needs the standard library alone.

A station is what runs on each host. It gets a `Plan`, and then a `Beat` several times a second. Each beat holds all
that is wanted by then, so any may be lost or repeated. It answers with messages: a line of JSON, and then any records.
"""

from __future__ import annotations

import json
from typing import Any, Callable, NamedTuple, Sequence, TypedDict

from truelag.core.units import SECOND

LISTEN, GREET, MEASURE, FINISH, LEAVE = range(5)
"""The stages. All reflectors are up before any probe greets one, and until the last probe has ended."""

BEAT_EVERY_S = 0.25
MOST_PATIENCE_NS = 600 * SECOND

Send = Callable[[bytes], None]


class Plan(TypedDict):
    reflect: str | None  # HOST:PORT, with no host for every address
    key: str | None  # the reflector's
    allow: list[str]  # whom it answers, besides private addresses
    sink: str | None
    expected_flows: list[int]
    probes: dict[str, dict[str, Any]]  # the fields of each one's `Settings`, but for the duration
    flows: dict[str, dict[str, Any]]  # those of each `Flow`
    duration_ns: int | None  # None goes on until told, and starts a probe again that has failed
    patience_ns: int  # with no beat for so long, the station ends
    ros_domain: int | None


class Beat(TypedDict):
    sent_ns: int
    stage: int
    elapsed_ns: int  # since the stage MEASURE began


class Message(NamedTuple):
    verb: str
    probe: str | None  # None for what is of the host itself
    fields: dict[str, Any]
    records: bytes


def pack(verb: str, probe: str | None = None, records: bytes = b"", /, **fields: Any) -> bytes:
    return json.dumps([verb, probe, fields]).encode() + b"\n" + records


def unpack(data: bytes) -> Message:
    """Raises ValueError or TypeError for anything but a message."""
    line, _, records = data.partition(b"\n")
    verb, probe, fields = json.loads(line)
    return Message(str(verb), None if probe is None else str(probe), dict(fields), records)


class Dispatch:
    """A `Recording` that the coordinator writes down."""

    def __init__(self, send: Send, probe: str | None) -> None:
        self._send, self._probe = send, probe
        self._last_said: dict[tuple[str, str | None], dict[str, Any]] = {}

    def open(self, *, hosts: dict[str, Any], clocks: dict[str, Any]) -> Dispatch:
        self._last_said.clear()
        self._send(pack("open", self._probe))
        self.state(clocks=clocks)
        return self

    def __enter__(self) -> Dispatch:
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
