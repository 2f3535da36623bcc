"""The compression in a bag: of a file, of its chunks or of each message."""

from __future__ import annotations

import contextlib
import io
from collections.abc import Iterator
from typing import BinaryIO

from truelag.core.limits import BAG_UNPACKED, MB
from truelag.readers.bags.batch import MAX_BYTES, BrokenError
from truelag.readers.unpack import FAULTS, TooMuchError, Unpacker

_PACKINGS = {"zstd": "zstd, whole or not", "lz4": "lz4", "bz2": "bzip2"}
_REMEDY = "If it is genuine, unpack it first, with `zstd -d`, `ros2 bag convert` or `rosbag decompress`."


class BagUnpacker:
    """For one file of a bag. What comes before a cut or a fault is kept."""

    def __init__(self, file_bytes: int) -> None:
        self._unpacker = Unpacker(BAG_UNPACKED.allowed(file_bytes), _REMEDY)

    def pieces(self, file: BinaryIO, compression: str) -> Iterator[bytes]:
        if compression not in _PACKINGS:
            raise BrokenError(f"is compressed with {compression[:20]!r}, which truelag does not know")
        with contextlib.suppress(*FAULTS):
            yield from self._unpacker.pieces(file, _PACKINGS[compression])

    def whole(self, data: bytes, compression: str, stated_bytes: int | None = None) -> bytes:
        """As much as there is of it. Soon after the size that its header states, it ends."""
        if compression in ("", "none"):
            return data
        whole = io.BytesIO()
        for piece in self.pieces(io.BytesIO(data), compression):
            whole.write(piece)
            if stated_bytes is not None and whole.tell() > stated_bytes:
                break
            if whole.tell() > MAX_BYTES:
                raise TooMuchError(
                    f"has a chunk or a message of over {MAX_BYTES // MB} MB. Record it without that topic."
                )
        return whole.getvalue()
