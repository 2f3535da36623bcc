"""Define the shared-memory ring buffer that holds a loop's records. `include/truelag.h` writes the same bytes.

Programs are compiled against that header, so every version of this layout must stay readable.

    header | the loop's name | 256 names of spans and stages | `capacity` records

The writer never reads, and overwrites the oldest record, so no reader can block it. Record number i is in slot
i mod capacity, and has the sequence stamp i + 1. That stamp is cleared first and written last, as is the ring's magic.

A writer puts a barrier after clearing the stamp, and another before setting it. A reader copies a slot twice, with a
barrier before each copy, and accepts it if the copies are equal and have the expected stamp. So an accepted record is
whole, on ARM as on x86, and the name that it refers to is there. That can fail only if the ring wraps fully around
while one thread is held up inside a single write, or while the reader is between its two copies of a slot.
"""

from __future__ import annotations

import struct
from typing import NamedTuple

MAGIC = b"truelag\0"
VERSION = 1
CAPACITY = 65_536
MAX_CAPACITY = 64 * CAPACITY
NAMES = 256
MAX_NAME_BYTES = 62

RECORD = struct.Struct("=5q")
"""A record: its kind, three values that depend on the kind, and its sequence stamp."""
FIELDS, STAMP = struct.Struct("=4q"), struct.Struct("=q")  # the two parts of a record

TICK = 0  # the cycle's number, its time, and its planned time or MISSING
SPAN = 1  # the name's number, its beginning and its end
MARK = 2  # the name's number, its time, and the message's id
COLLECTION = 3  # a Python garbage collection: the generation, its beginning and its end

OPEN, CLOSED, FAILED = 0, 1, 2
STATUS, STATUS_AT = struct.Struct("=2q"), 48  # within the header: when the loop was closed, and its state
THREAD, THREAD_AT = struct.Struct("=i"), 44  # within the header: the thread that opened the loop, then the last to tick

_MAX_PERIOD_NS = 4 * 10**17  # about twelve years
_HEADER = struct.Struct(f"=8siiqqqii16x{MAX_NAME_BYTES}s2x")
_NAME = struct.Struct(f"={MAX_NAME_BYTES}sx?")
RECORDS_AT = _HEADER.size + NAMES * _NAME.size


class Header(NamedTuple):
    """Describe a ring and the loop that writes it."""

    version: int
    capacity: int
    period_ns: int
    deadline_ns: int
    opened_ns: int
    pid: int
    thread: int
    name: str

    @property
    def size(self) -> int:
        """Return the size of the whole ring in bytes."""
        return RECORDS_AT + self.capacity * RECORD.size

    @property
    def is_valid(self) -> bool:
        """Return whether the capacity, period and deadline are possible."""
        return self.capacity > 0 and 0 < self.period_ns < _MAX_PERIOD_NS and self.deadline_ns >= 0

    def encode(self) -> bytes:
        """Return the header's bytes with the magic left blank. The writer fills that in last."""
        return _HEADER.pack(b"", *self[:-1], _encode_text(self.name))

    @classmethod
    def decode(cls, data: bytes) -> Header | None:
        """Decode a header. Return None if the data is not a ring, or not yet initialised."""
        if len(data) < _HEADER.size or not data.startswith(MAGIC):
            return None
        fields = _HEADER.unpack_from(data)
        return cls._make((*fields[1:-1], _decode_text(fields[-1])))


def name_at(number: int) -> slice:
    """Return the slice of the ring that holds the span or stage name with this number."""
    start = _HEADER.size + number * _NAME.size
    return slice(start, start + _NAME.size)


def encode_name(name: str) -> bytes:
    """Return an entry of the name table, marked as ready."""
    return _NAME.pack(_encode_text(name), True)


def decode_name(data: bytes) -> str:
    """Return the name in an entry of the name table."""
    return _decode_text(_NAME.unpack(data)[0])


def _encode_text(name: str) -> bytes:
    return name.encode(errors="replace")


def _decode_text(data: bytes) -> str:
    return data.partition(b"\0")[0].decode(errors="replace")
