"""Read MCAP sequentially, so that it needs no index. The libraries take several times as long per message."""

from __future__ import annotations

import itertools
import struct
import zlib
from collections.abc import Iterator
from typing import BinaryIO

import numpy as np

from truelag.core.units import count_of
from truelag.readers.bags.batch import (
    BATCH_BYTES,
    Batch,
    Channel,
    CorruptBagError,
    integers_at,
    parse_offered_qos,
    read_up_to,
)
from truelag.readers.bags.unpacking import BagUnpacker
from truelag.readers.unpack import LimitExceededError

MAGIC = b"\x89MCAP0\r\n"

_FOOTER, _SCHEMA, _CHANNEL, _MESSAGE, _CHUNK, _DATA_END = 2, 3, 4, 5, 6, 15
_RECORD, _LENGTH = struct.Struct("<BQ"), struct.Struct("<xQ")
_CHUNK_HEADER = struct.Struct("<16xQI")  # the size and the checksum of its records
_MESSAGE_FIELDS = {"ids": (0, "<u2"), "seq": (2, "<u4"), "logged_ns": (6, "<i8"), "published_ns": (14, "<i8")}
_MESSAGE_HEADER_BYTES = 22
_MAX_RECORDS = 4_000_000
_UNFINISHED = 2**64 - 1  # a chunk's length, from a writer that fills it in afterwards


def iter_batches(file: BinaryIO, unpacker: BagUnpacker) -> Iterator[Batch]:
    """Yield the file's messages in batches. Then raise `CorruptBagError` if any part could not be read."""
    parser, unchunked, opcode, damaged = _RecordParser(), bytearray(), 0, 0
    file.seek(len(MAGIC))
    while len(head := file.read(_RECORD.size)) == _RECORD.size:
        opcode, length = _RECORD.unpack(head)
        if unchunked and (opcode == _CHUNK or len(unchunked) > BATCH_BYTES):
            yield parser.scan(bytes(unchunked))
            unchunked.clear()
        if opcode in (0, _DATA_END, _FOOTER):  # zeros are what a power cut leaves
            break
        if opcode == _CHUNK:
            data = _decompress_chunk(read_up_to(file, length), unpacker)
            damaged += data is None
            yield parser.scan(data or b"")
        elif opcode in (_SCHEMA, _CHANNEL, _MESSAGE):
            unchunked += head + read_up_to(file, length)
        else:
            file.seek(min(length, 1 << 40), 1)
    yield parser.scan(bytes(unchunked))
    if opcode not in (_DATA_END, _FOOTER):
        raise CorruptBagError("is cut off")
    if damaged:
        raise CorruptBagError(f"has {count_of(damaged, 'damaged chunk')}")


def _decompress_chunk(body: bytes, unpacker: BagUnpacker) -> bytes | None:
    """Return a chunk's records, decompressed, or None if they are damaged."""
    try:
        size, checksum = _CHUNK_HEADER.unpack_from(body)
        (compression,), offset = _read_strings(body, _CHUNK_HEADER.size, 1)
        (length,) = struct.unpack_from("<Q", body, offset)
    except struct.error:
        raise CorruptBagError("is cut off") from None
    is_closed = len(body) >= offset + 8 + length and size != _UNFINISHED
    data = unpacker.decompress(body[offset + 8 : offset + 8 + length], compression, size if is_closed else None)
    if is_closed and (len(data) != size or checksum not in (0, zlib.crc32(data))):
        return None
    return data


class _RecordParser:
    """Parse records, and remember the schemas and channels that they declare."""

    def __init__(self) -> None:
        self._schemas: dict[int, list[str]] = {}
        self._channels: dict[int, Channel] = {}

    def scan(self, data: bytes) -> Batch:
        """Return the messages among the complete records in `data`. This loop takes most of the reading time."""
        offsets: list[int] = []
        offset, last, length_at, append = 0, len(data) - _RECORD.size, _LENGTH.unpack_from, offsets.append
        for _ in itertools.repeat(None, _MAX_RECORDS + 1):
            if offset > last:
                break
            append(offset)
            offset += 9 + length_at(data, offset)[0]
        else:
            raise LimitExceededError(
                f"has a chunk of over {_MAX_RECORDS:,} records. Write it again with smaller chunks."
            )
        starts = np.array(offsets[:-1] if offset > len(data) else offsets, dtype=np.int64)
        opcodes, lengths = integers_at(data, starts, "u1"), integers_at(data, starts + 1, "<i8")
        starts += _RECORD.size
        for row in np.flatnonzero((opcodes == _SCHEMA) | (opcodes == _CHANNEL)):
            self._declare(opcodes[row], data[starts[row] : starts[row] + lengths[row]])
        starts, sizes = starts[opcodes == _MESSAGE], lengths[opcodes == _MESSAGE] - _MESSAGE_HEADER_BYTES
        if np.any(sizes < 0):
            raise CorruptBagError("has a damaged message")
        fields = {
            name: integers_at(data, starts + field_offset, dtype)
            for name, (field_offset, dtype) in _MESSAGE_FIELDS.items()
        }
        return Batch(data, starts + _MESSAGE_HEADER_BYTES, sizes, channels=self._channels, **fields)

    def _declare(self, opcode: int, body: bytes) -> None:
        """Remember a schema or a channel."""
        try:
            if opcode == _SCHEMA:
                self._schemas[struct.unpack_from("<H", body)[0]] = _read_strings(body, 2, 3)[0]
            elif opcode == _CHANNEL:
                number, schema = struct.unpack_from("<HH", body)
                (topic, encoding, metadata), _ = _read_strings(body, 4, 3)
                name, language, definition = self._schemas.get(schema, ("", "", ""))
                self._channels[number] = Channel(
                    topic, name, encoding, definition, language == "ros2idl", *parse_offered_qos(metadata)
                )
        except struct.error:
            raise CorruptBagError("has a damaged record") from None


def _read_strings(body: bytes, offset: int, count: int) -> tuple[list[str], int]:
    """Return `count` length-prefixed strings that begin at an offset, and the offset after them."""
    strings = []
    for _ in range(count):
        (length,) = struct.unpack_from("<I", body, offset)
        strings.append(body[offset + 4 : offset + 4 + length].decode(errors="replace"))
        offset += 4 + length
    return strings, offset
