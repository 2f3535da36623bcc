"""MCAP, from front to back, so that it needs no index. The libraries take several times as long for each message."""

from __future__ import annotations

import itertools
import struct
import zlib
from collections.abc import Iterator
from typing import BinaryIO

import numpy as np

from truelag.core.units import count_of
from truelag.readers.bags.batch import BATCH_BYTES, Batch, BrokenError, Channel, latches, numbers_at, read_up_to
from truelag.readers.bags.unpacking import BagUnpacker
from truelag.readers.unpack import TooMuchError

MAGIC = b"\x89MCAP0\r\n"

_FOOTER, _SCHEMA, _CHANNEL, _MESSAGE, _CHUNK, _DATA_END = 2, 3, 4, 5, 6, 15
_RECORD, _LENGTH = struct.Struct("<BQ"), struct.Struct("<xQ")
_CHUNK_HEAD = struct.Struct("<16xQI")  # the size and the checksum of its records
_MESSAGE_FIELDS = {"ids": (0, "<u2"), "seq": (2, "<u4"), "logged_ns": (6, "<i8"), "published_ns": (14, "<i8")}
_MESSAGE_HEAD = 22
_MAX_RECORDS = 4_000_000
_UNFINISHED = 2**64 - 1  # a chunk's length, from a writer that fills it in afterwards


def batches(file: BinaryIO, unpacker: BagUnpacker) -> Iterator[Batch]:
    records, loose, opcode, damaged = _Records(), bytearray(), 0, 0
    file.seek(len(MAGIC))
    while len(head := file.read(_RECORD.size)) == _RECORD.size:
        opcode, length = _RECORD.unpack(head)
        if loose and (opcode == _CHUNK or len(loose) > BATCH_BYTES):
            yield records.scan(bytes(loose))
            loose.clear()
        if opcode in (0, _DATA_END, _FOOTER):  # zeros are what a power cut leaves
            break
        if opcode == _CHUNK:
            data = _chunk(read_up_to(file, length), unpacker)
            damaged += data is None
            yield records.scan(data or b"")
        elif opcode in (_SCHEMA, _CHANNEL, _MESSAGE):
            loose += head + read_up_to(file, length)
        else:
            file.seek(min(length, 1 << 40), 1)
    yield records.scan(bytes(loose))
    if opcode not in (_DATA_END, _FOOTER):
        raise BrokenError("is cut off")
    if damaged:
        raise BrokenError(f"has {count_of(damaged, 'damaged chunk')}")


def _chunk(body: bytes, unpacker: BagUnpacker) -> bytes | None:
    """Its records, or None if they are damaged."""
    try:
        size, checksum = _CHUNK_HEAD.unpack_from(body)
        (compression,), at = _texts(body, _CHUNK_HEAD.size, 1)
        (length,) = struct.unpack_from("<Q", body, at)
    except struct.error:
        raise BrokenError("is cut off") from None
    is_closed = len(body) >= at + 8 + length and size != _UNFINISHED
    data = unpacker.whole(body[at + 8 : at + 8 + length], compression, size if is_closed else None)
    if is_closed and (len(data) != size or checksum not in (0, zlib.crc32(data))):
        return None
    return data


class _Records:
    def __init__(self) -> None:
        self._schemas: dict[int, list[str]] = {}
        self._channels: dict[int, Channel] = {}

    def scan(self, data: bytes) -> Batch:
        """All the whole records. This loop is most of the time that reading takes."""
        places: list[int] = []
        at, last, length_at, keep = 0, len(data) - _RECORD.size, _LENGTH.unpack_from, places.append
        for _ in itertools.repeat(None, _MAX_RECORDS + 1):
            if at > last:
                break
            keep(at)
            at += 9 + length_at(data, at)[0]
        else:
            raise TooMuchError(f"has a chunk of over {_MAX_RECORDS:,} records. Write it again with smaller chunks.")
        starts = np.array(places[:-1] if at > len(data) else places, dtype=np.int64)
        opcodes, lengths = numbers_at(data, starts, "u1"), numbers_at(data, starts + 1, "<i8")
        starts += _RECORD.size
        for row in np.flatnonzero((opcodes == _SCHEMA) | (opcodes == _CHANNEL)):
            self._declare(opcodes[row], data[starts[row] : starts[row] + lengths[row]])
        starts, sizes = starts[opcodes == _MESSAGE], lengths[opcodes == _MESSAGE] - _MESSAGE_HEAD
        if np.any(sizes < 0):
            raise BrokenError("has a damaged message")
        fields = {name: numbers_at(data, starts + place, dtype) for name, (place, dtype) in _MESSAGE_FIELDS.items()}
        return Batch(data, starts + _MESSAGE_HEAD, sizes, channels=self._channels, **fields)

    def _declare(self, opcode: int, body: bytes) -> None:
        try:
            if opcode == _SCHEMA:
                self._schemas[struct.unpack_from("<H", body)[0]] = _texts(body, 2, 3)[0]
            elif opcode == _CHANNEL:
                number, schema = struct.unpack_from("<HH", body)
                (topic, encoding, about), _ = _texts(body, 4, 3)
                name, language, definition = self._schemas.get(schema, ("", "", ""))
                self._channels[number] = Channel(
                    topic, name, encoding, definition, language == "ros2idl", latches(about)
                )
        except struct.error:
            raise BrokenError("has a damaged record") from None


def _texts(body: bytes, at: int, count: int) -> tuple[list[str], int]:
    texts = []
    for _ in range(count):
        (length,) = struct.unpack_from("<I", body, at)
        texts.append(body[at + 4 : at + 4 + length].decode(errors="replace"))
        at += 4 + length
    return texts, at
