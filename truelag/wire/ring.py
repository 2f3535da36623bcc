"""The shared memory in which a loop leaves its records. `include/truelag.h` writes the same bytes.

Programs are compiled against the header, so every version of this layout must stay readable.

    header | the loop's name | 256 names of spans and stages | `capacity` records

The writer never reads, and writes over the oldest record, so no reader can hold it up. Record number i is in slot
i mod capacity, and has the stamp i + 1. The stamp is cleared first and written last, and so is the ring's magic.
"""

from __future__ import annotations

import struct
from typing import NamedTuple

MAGIC = b"truelag\0"
VERSION = 1
CAPACITY = 65_536
MAX_CAPACITY = 64 * CAPACITY
NAMES = 256
LONGEST_NAME = 62

RECORD = struct.Struct("=5q")
"""Kind, three values that depend on it, and the stamp."""

TICK = 0  # the cycle's number, its time, and its planned time or MISSING
SPAN = 1  # the name's number, its beginning and its end
MARK = 2  # the name's number, its time, and the message's id
COLLECTION = 3  # of Python's garbage: the generation, its beginning and its end

OPEN, CLOSED, FAILED = 0, 1, 2
ENDING, ENDING_AT = struct.Struct("=2q"), 48  # within the header: when the loop was closed, and its state

_LONGEST_NS = 4 * 10**17  # some twelve years
_HEADER = struct.Struct(f"=8siiqqqii16x{LONGEST_NAME}s2x")
_NAME = struct.Struct(f"={LONGEST_NAME}sx?")
RECORDS_AT = _HEADER.size + NAMES * _NAME.size


class Header(NamedTuple):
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
        """Of the whole ring."""
        return RECORDS_AT + self.capacity * RECORD.size

    @property
    def is_sound(self) -> bool:
        return self.capacity > 0 and 0 < self.period_ns < _LONGEST_NS and self.deadline_ns >= 0

    def encode(self) -> bytes:
        """With no magic yet."""
        return _HEADER.pack(b"", *self[:-1], _bytes(self.name))

    @classmethod
    def decode(cls, data: bytes) -> Header | None:
        """None for what is not a ring, or not yet."""
        if len(data) < _HEADER.size or not data.startswith(MAGIC):
            return None
        fields = _HEADER.unpack_from(data)
        return cls._make((*fields[1:-1], _text(fields[-1])))


def name_at(number: int) -> slice:
    start = _HEADER.size + number * _NAME.size
    return slice(start, start + _NAME.size)


def encode_name(name: str) -> bytes:
    return _NAME.pack(_bytes(name), True)


def decode_name(data: bytes) -> str:
    return _text(_NAME.unpack(data)[0])


def _bytes(name: str) -> bytes:
    return name.encode(errors="replace")


def _text(data: bytes) -> str:
    return data.partition(b"\0")[0].decode(errors="replace")
