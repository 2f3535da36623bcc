"""Decompress a bag's files, its chunks or its single messages."""

from __future__ import annotations

import contextlib
import io
from collections.abc import Iterator
from typing import BinaryIO

from truelag.core.limits import BAG_UNPACKED, MB
from truelag.readers.bags.batch import MAX_RECORD_BYTES, CorruptBagError
from truelag.readers.unpack import DECOMPRESSION_ERRORS, LimitExceededError, Unpacker

_COMPRESSIONS = {"zstd": "zstd, possibly truncated", "lz4": "lz4", "bz2": "bzip2"}
_REMEDY = "If it is genuine, unpack it first, with `zstd -d`, `ros2 bag convert` or `rosbag decompress`."


class BagUnpacker:
    """Decompress the parts of one file of a bag. Whatever precedes a truncation or an error is kept."""

    def __init__(self, file_bytes: int) -> None:
        self._unpacker = Unpacker(BAG_UNPACKED.allowed(file_bytes), _REMEDY)

    def pieces(self, file: BinaryIO, compression: str) -> Iterator[bytes]:
        """Yield the decompressed data in pieces, and stop silently at any damage."""
        if compression not in _COMPRESSIONS:
            raise CorruptBagError(f"is compressed with {compression[:20]!r}, which truelag does not know")
        with contextlib.suppress(*DECOMPRESSION_ERRORS):
            yield from self._unpacker.pieces(file, _COMPRESSIONS[compression])

    def decompress(self, data: bytes, compression: str, stated_bytes: int | None = None) -> bytes:
        """Return as much of the data as can be decompressed, stopping soon after `stated_bytes`."""
        if compression in ("", "none"):
            return data
        output = io.BytesIO()
        for piece in self.pieces(io.BytesIO(data), compression):
            output.write(piece)
            if stated_bytes is not None and output.tell() > stated_bytes:
                break
            if output.tell() > MAX_RECORD_BYTES:
                raise LimitExceededError(
                    f"has a chunk or a message of over {MAX_RECORD_BYTES // MB} MB. Record it without that topic."
                )
        return output.getvalue()
