"""Read ROS 1 bags sequentially, so that one whose recorder died needs no `rosbag reindex`."""

from __future__ import annotations

import io
import struct
from collections.abc import Iterator
from typing import BinaryIO

from truelag.core.units import SECOND, count_of
from truelag.derive.withholding import Qos
from truelag.readers.bags.batch import BATCH_BYTES, MAX_RECORD_BYTES, Batch, Channel, CorruptBagError, read_up_to
from truelag.readers.bags.unpacking import BagUnpacker
from truelag.wire.ros import ROS_1

MAGIC = b"#ROSBAG V2.0\n"

_MESSAGE, _BAG_HEADER, _CHUNK, _CONNECTION = b"\x02", b"\x03", b"\x05", b"\x07"
_LENGTH = struct.Struct("<I")
_NEVER_WITHHELD = Qos(is_reliable=False)  # the recorder stamps a message when TCP has delivered it

Fields = dict[bytes, bytes]


def iter_batches(file: BinaryIO, unpacker: BagUnpacker) -> Iterator[Batch]:
    """Yield the file's messages in batches. Then raise `CorruptBagError` if any part could not be read."""
    channels: dict[int, Channel] = {}
    index_at = damaged = 0
    file.seek(len(MAGIC))
    try:
        for fields, size in _iter_records(file):
            if fields[b"op"] == _BAG_HEADER:
                if fields.get(b"encryptor"):
                    raise CorruptBagError("is encrypted")
                index_at = int.from_bytes(fields[b"index_pos"], "little")
            if fields[b"op"] != _CHUNK:
                file.seek(size, io.SEEK_CUR)
                continue
            compressed = read_up_to(file, size or MAX_RECORD_BYTES)  # a chunk that was never closed has no size yet
            stated = int.from_bytes(fields[b"size"], "little") if 0 < size == len(compressed) else None
            data = unpacker.decompress(compressed, fields[b"compression"].decode(errors="replace"), stated)
            if stated not in (None, len(data)):
                damaged += 1
            else:
                yield from _chunk_batches(data, channels)
    except (KeyError, struct.error):
        raise CorruptBagError("has a damaged record") from None
    if not 0 < index_at <= file.seek(0, io.SEEK_END):
        raise CorruptBagError("is cut off")
    if damaged:
        raise CorruptBagError(f"has {count_of(damaged, 'damaged chunk')}")


def _chunk_batches(data: bytes, channels: dict[int, Channel]) -> Iterator[Batch]:
    """Yield a decompressed chunk's messages in batches, and add its connections to `channels`."""
    chunk, batch_start = io.BytesIO(data), 0
    messages: list[bytes] = []
    ids: list[int] = []
    logged_ns: list[int] = []
    for fields, size in _iter_records(chunk):
        if chunk.tell() - batch_start > BATCH_BYTES:
            yield Batch.of(messages, ids, channels, logged_ns)
            batch_start, messages, ids, logged_ns = chunk.tell(), [], [], []
        if len(body := chunk.read(size)) < size:
            break
        if fields[b"op"] == _MESSAGE:
            number, seconds, ns = struct.unpack("<III", fields[b"conn"] + fields[b"time"])
            messages.append(body)
            ids.append(number)
            logged_ns.append(seconds * SECOND + ns)
        elif fields[b"op"] == _CONNECTION:
            connection = {**_parse_fields(body), **fields}
            topic, name, text = (
                connection[key].decode(errors="replace") for key in (b"topic", b"type", b"message_definition")
            )
            is_latched = connection.get(b"latching") == b"1"
            channel = Channel(topic, name.replace("/", "/msg/", 1), ROS_1, text, False, is_latched, _NEVER_WITHHELD)
            channels[_LENGTH.unpack(fields[b"conn"])[0]] = channel
    yield Batch.of(messages, ids, channels, logged_ns)


def _iter_records(file: BinaryIO) -> Iterator[tuple[Fields, int]]:
    """Yield each record's header and the size of its data, which the caller reads or skips.

    The records end where the file is truncated, or at zeros.
    """
    while len(start := file.read(4)) == 4 and 0 < (length := _LENGTH.unpack(start)[0]) < 1 << 24:
        if len(header := file.read(length + 4)) < length + 4:
            return
        yield _parse_fields(header[:length]), _LENGTH.unpack_from(header, length)[0]


def _parse_fields(header: bytes) -> Fields:
    """Return a header's `name=value` fields."""
    fields, offset = {}, 0
    while offset < len(header):
        end = offset + 4 + _LENGTH.unpack_from(header, offset)[0]
        name, _, fields[name] = header[offset + 4 : end].partition(b"=")
        offset = end
    return fields
