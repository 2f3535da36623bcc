"""The compression in a bag: of a file, of its chunks or of each message."""

from __future__ import annotations

import bz2
import io
from collections.abc import Iterator
from typing import BinaryIO

from truelag.core.limits import MB
from truelag.readers.bags.batch import MOST_BYTES, BrokenError, TooMuchError

ZSTD_MAGIC = b"\x28\xb5\x2f\xfd"

_SPARE_BYTES, _MOST_RATIO = 256 * MB, 1000
_REMEDY = "If it is genuine, unpack it first, with `zstd -d`, `ros2 bag convert` or `rosbag decompress`."


class Unpacker:
    """For one file. All that is unpacked from it counts against what a file of its size may hold."""

    def __init__(self, file_bytes: int) -> None:
        self._left = self._allowed = _SPARE_BYTES + _MOST_RATIO * file_bytes

    def pieces(self, file: BinaryIO, compression: str) -> Iterator[bytes]:
        """Piece by piece, so that what comes before a cut or a fault is not lost."""
        import lz4.frame
        import zstandard

        openers = {
            "zstd": lambda: zstandard.ZstdDecompressor().stream_reader(file, read_across_frames=True, closefd=False),
            "lz4": lambda: lz4.frame.LZ4FrameFile(file),
            "bz2": lambda: bz2.BZ2File(file),
        }
        if compression not in openers:
            raise BrokenError(f"is compressed with {compression[:20]!r}, which truelag does not know")
        try:
            with openers[compression]() as reader:  # type: ignore[no-untyped-call]
                for piece in iter(lambda: reader.read1(MB), b""):
                    self._left -= len(piece)
                    if self._left < 0:
                        raise TooMuchError(
                            f"unpacks to over {self._allowed // MB:,} MB, {_MOST_RATIO:,} times its size. {_REMEDY}"
                        )
                    yield piece
        except (EOFError, OSError, RuntimeError, zstandard.ZstdError):
            return

    def whole(self, data: bytes, compression: str, stated_bytes: int | None = None) -> bytes:
        """As much as there is of it. Soon after the size that its header states, it ends."""
        if compression in ("", "none"):
            return data
        whole = io.BytesIO()
        for piece in self.pieces(io.BytesIO(data), compression):
            whole.write(piece)
            if stated_bytes is not None and whole.tell() > stated_bytes:
                break
            if whole.tell() > MOST_BYTES:
                raise TooMuchError(
                    f"has a chunk or a message of over {MOST_BYTES // MB} MB. Record it without that topic."
                )
        return whole.getvalue()
