"""All unpacking, and a source as a plain file, though it be compressed, or come through a pipe."""

from __future__ import annotations

import bz2
import contextlib
import gzip
import lzma
import sys
import tempfile
import zlib
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import IO, Any

import lz4.frame
import zstandard

from truelag.core.errors import TruelagError
from truelag.core.files import wrap_os_errors
from truelag.core.limits import MAX_SOURCE_BYTES, MB, SOURCE_UNPACKED

STANDARD_INPUT = "-"
ZSTD_MAGIC = b"\x28\xb5\x2f\xfd"
FAULTS = (EOFError, OSError, RuntimeError, lzma.LZMAError, zlib.error, zstandard.ZstdError)
"""What packed data raise where they are cut off, or damaged."""

_ZSTD_BITE = 256  # these unpack to 8 MB at most
_MAX_LAYERS = 3
_Pieces = Iterator[bytes]


class TooMuchError(Exception):
    """A file is past a limit, and is refused whole. Its text goes after the file's name, and ends with a remedy."""


class Unpacker:
    """For one file. All that comes out of it, in however many layers or chunks, counts against one allowance."""

    def __init__(self, allowed_bytes: int, remedy: str) -> None:
        self._left = allowed_bytes
        self._refusal = f"unpacks to over {allowed_bytes // MB:,} MB, too much for its size. {remedy}"

    def pieces(self, file: IO[bytes], packing: str) -> _Pieces:
        """Piece by piece, so that what comes before one of `FAULTS` is not lost."""
        for piece in _PACKINGS[packing](file):
            self._left -= len(piece)
            if self._left < 0:
                raise TooMuchError(self._refusal)
            yield piece


def _pieces(file: Any) -> _Pieces:
    return iter(lambda: file.read1(MB), b"")


def _zstd_pieces(file: IO[bytes]) -> _Pieces:
    """The library's own stream reader is faster, but takes a cut file for a whole one."""
    frame = None
    while data := file.read(_ZSTD_BITE):
        while data:
            frame = frame or zstandard.ZstdDecompressor().decompressobj()
            yield frame.decompress(data)
            data, frame = (frame.unused_data, None) if frame.eof else (b"", frame)
    if frame:
        raise EOFError


_PACKINGS: dict[str, Callable[[IO[bytes]], _Pieces]] = {
    "gzip": lambda file: _pieces(gzip.GzipFile(fileobj=file)),
    "xz": lambda file: _pieces(lzma.LZMAFile(file)),  # noqa: SIM115
    "bzip2": lambda file: _pieces(bz2.BZ2File(file)),
    "lz4": lambda file: _pieces(lz4.frame.LZ4FrameFile(file)),
    "zstd": _zstd_pieces,
    "zstd, whole or not": lambda file: _pieces(
        zstandard.ZstdDecompressor().stream_reader(file, read_across_frames=True, closefd=False)
    ),
}
_BEGINNINGS = {
    "gzip": (b"\x1f\x8b",),
    "xz": (b"\xfd7zXZ\0",),
    "bzip2": tuple(b"BZh%d1AY&SY" % level for level in range(1, 10)),
    "zstd": (ZSTD_MAGIC, b"\x50\x2a\x4d\x18"),
}


def display_name(source: str) -> str:
    return "standard input" if source == STANDARD_INPUT else source


@contextlib.contextmanager
def unpacked(source: str) -> Iterator[Path]:
    """The source itself if it is plain, or else a temporary copy."""
    name, path = display_name(source), Path(source)
    with contextlib.ExitStack() as stack:

        def spooled(pieces: _Pieces) -> Path:
            with wrap_os_errors(name, "unpack it", "Make room for temporary files, or name another folder in TMPDIR."):
                copy = Path(stack.enter_context(tempfile.TemporaryDirectory()), Path(name).name or "source")
                with copy.open("wb") as file:
                    for piece in pieces:
                        if file.write(piece) and file.tell() > MAX_SOURCE_BYTES:
                            raise _too_large(name, "Save it to a file first.")
            return copy

        with wrap_os_errors(name, "read it", "Check the path."):
            if source == STANDARD_INPUT or not path.is_file():
                if source == STANDARD_INPUT and (sys.stdin is None or sys.stdin.isatty()):
                    raise TruelagError(f"{name}: nothing is piped in. Give a file, or put `COMMAND |` before truelag.")
                pipe = sys.stdin.buffer if source == STANDARD_INPUT else stack.enter_context(path.open("rb"))
                path = spooled(iter(lambda: pipe.read(MB), b""))
            unpacker = Unpacker(SOURCE_UNPACKED.allowed(path.stat().st_size), "If it is sound, unpack it first.")
            for _ in range(_MAX_LAYERS):
                file = stack.enter_context(path.open("rb"))
                start = file.peek(16)
                if not (program := next((one for one, magic in _BEGINNINGS.items() if start.startswith(magic)), None)):
                    break
                path = spooled(_checked(unpacker.pieces(file, program), program, name))
        yield path


def read_whole(path: Path, name: str) -> bytes:
    with wrap_os_errors(name, "read it", "Check the path."):
        if path.stat().st_size > MAX_SOURCE_BYTES:
            raise _too_large(name, "Only a run or a bag may be larger. Split it.")
        return path.read_bytes()


def _too_large(name: str, remedy: str) -> TruelagError:
    return TruelagError(f"{name}: is over {MAX_SOURCE_BYTES // MB:,} MB. {remedy}")


def _checked(pieces: _Pieces, program: str, name: str) -> _Pieces:
    try:
        yield from pieces
    except TooMuchError as excess:
        raise TruelagError(f"{name}: {excess}") from None
    except FAULTS as error:
        fault = "cut off" if isinstance(error, EOFError) else f"damaged ({error})"
        remedy = f"Unpack what can be of it, with `{program} -dc FILE | truelag stats -`."
        raise TruelagError(f"{name}: its {program} data are {fault}. {remedy}") from error
