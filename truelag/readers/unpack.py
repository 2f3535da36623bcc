"""Decompress data within limits, and present a compressed or piped source as a plain file."""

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
DECOMPRESSION_ERRORS = (EOFError, OSError, RuntimeError, lzma.LZMAError, zlib.error, zstandard.ZstdError)
"""The exceptions that truncated or corrupted compressed data raise."""

_ZSTD_READ_BYTES = 256  # this many bytes decompress to 8 MB at most
_MAX_LAYERS = 3
_Pieces = Iterator[bytes]


class LimitExceededError(Exception):
    """Report that a file exceeds a limit, and is refused whole.

    The message follows the file's name, and ends with a remedy.
    """


class Unpacker:
    """Decompress one file. All of its output, in however many layers or chunks, counts against one allowance."""

    def __init__(self, allowed_bytes: int, remedy: str) -> None:
        self._remaining_bytes = allowed_bytes
        self._refusal = f"unpacks to over {allowed_bytes // MB:,} MB, too much for its size. {remedy}"

    def pieces(self, file: IO[bytes], compression: str) -> _Pieces:
        """Yield the decompressed data in pieces, so that what precedes one of `DECOMPRESSION_ERRORS` is not lost."""
        for piece in _DECOMPRESSORS[compression](file):
            self._remaining_bytes -= len(piece)
            if self._remaining_bytes < 0:
                raise LimitExceededError(self._refusal)
            yield piece


def _read_pieces(file: Any) -> _Pieces:
    """Yield a decompressing file's content in pieces of up to 1 MB."""
    return iter(lambda: file.read1(MB), b"")


def _zstd_pieces(file: IO[bytes]) -> _Pieces:
    """Yield zstd data in pieces, and raise EOFError if it is truncated.

    The library's own stream reader is faster, but takes a truncated file for a whole one.
    """
    frame = None
    while data := file.read(_ZSTD_READ_BYTES):
        while data:
            frame = frame or zstandard.ZstdDecompressor().decompressobj()
            yield frame.decompress(data)
            data, frame = (frame.unused_data, None) if frame.eof else (b"", frame)
    if frame:
        raise EOFError


_DECOMPRESSORS: dict[str, Callable[[IO[bytes]], _Pieces]] = {
    "gzip": lambda file: _read_pieces(gzip.GzipFile(fileobj=file)),
    "xz": lambda file: _read_pieces(lzma.LZMAFile(file)),  # noqa: SIM115
    "bzip2": lambda file: _read_pieces(bz2.BZ2File(file)),
    "lz4": lambda file: _read_pieces(lz4.frame.LZ4FrameFile(file)),
    "zstd": _zstd_pieces,
    "zstd, possibly truncated": lambda file: _read_pieces(
        zstandard.ZstdDecompressor().stream_reader(file, read_across_frames=True, closefd=False)
    ),
}
_MAGICS = {
    "gzip": (b"\x1f\x8b",),
    "xz": (b"\xfd7zXZ\0",),
    "bzip2": tuple(b"BZh%d1AY&SY" % level for level in range(1, 10)),
    "zstd": (ZSTD_MAGIC, b"\x50\x2a\x4d\x18"),
}


def display_name(source: str) -> str:
    """Return the name by which messages refer to a source."""
    return "standard input" if source == STANDARD_INPUT else source


@contextlib.contextmanager
def unpacked(source: str) -> Iterator[Path]:
    """Yield the source's own path if it is a plain file, or else that of a temporary, decompressed copy."""
    name, path = display_name(source), Path(source)
    with contextlib.ExitStack() as stack:

        def spool(pieces: _Pieces) -> Path:
            """Write the pieces to a temporary file, and return its path."""
            with wrap_os_errors(name, "unpack it", "Make room for temporary files, or name another folder in TMPDIR."):
                copy = Path(stack.enter_context(tempfile.TemporaryDirectory()), Path(name).name or "source")
                with copy.open("wb") as file:
                    for piece in pieces:
                        if file.write(piece) and file.tell() > MAX_SOURCE_BYTES:
                            raise _too_large_error(name, "Save it to a file first.")
            return copy

        with wrap_os_errors(name, "read it", "Check the path."):
            if source == STANDARD_INPUT or not path.is_file():
                if source == STANDARD_INPUT and (sys.stdin is None or sys.stdin.isatty()):
                    raise TruelagError(f"{name}: nothing is piped in. Give a file, or put `COMMAND |` before truelag.")
                pipe = sys.stdin.buffer if source == STANDARD_INPUT else stack.enter_context(path.open("rb"))
                path = spool(iter(lambda: pipe.read(MB), b""))
            unpacker = Unpacker(SOURCE_UNPACKED.allowed(path.stat().st_size), "If it is sound, unpack it first.")
            for _ in range(_MAX_LAYERS):
                file = stack.enter_context(path.open("rb"))
                start = file.peek(16)
                if not (program := next((one for one, magic in _MAGICS.items() if start.startswith(magic)), None)):
                    break
                path = spool(_with_clear_errors(unpacker.pieces(file, program), program, name))
        yield path


def read_whole(path: Path, name: str) -> bytes:
    """Return a file's bytes, unless it is too large to hold in memory."""
    with wrap_os_errors(name, "read it", "Check the path."):
        if path.stat().st_size > MAX_SOURCE_BYTES:
            raise _too_large_error(name, "Only a run or a bag may be larger. Split it.")
        return path.read_bytes()


def _too_large_error(name: str, remedy: str) -> TruelagError:
    return TruelagError(f"{name}: is over {MAX_SOURCE_BYTES // MB:,} MB. {remedy}")


def _with_clear_errors(pieces: _Pieces, program: str, name: str) -> _Pieces:
    """Yield the pieces, and turn a decompression error into one that names the file and the remedy."""
    try:
        yield from pieces
    except LimitExceededError as excess:
        raise TruelagError(f"{name}: {excess}") from None
    except DECOMPRESSION_ERRORS as error:
        fault = "cut off" if isinstance(error, EOFError) else f"damaged ({error})"
        remedy = f"Unpack what can be of it, with `{program} -dc FILE | truelag stats -`."
        raise TruelagError(f"{name}: its {program} data are {fault}. {remedy}") from error
