"""A source as a plain file, though it be compressed, or come through a pipe."""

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

import zstandard

from truelag.core.errors import TruelagError
from truelag.core.files import explained

STANDARD_INPUT = "-"
MOST_BYTES = 2 << 30

_PIECE = 1 << 20
_ZSTD_BITE = 256  # these unpack to 8 MB at most
_MOST_RATIO, _SMALL = 400, 32 << 20
_MOST_LAYERS = 3
_Pieces = Iterator[bytes]


def _pieces(file: Any) -> _Pieces:
    return iter(lambda: file.read(_PIECE), b"")


def _zstd_pieces(file: IO[bytes]) -> _Pieces:
    """The library's own stream reader takes a cut file for a whole one."""
    frame = None
    while data := file.read(_ZSTD_BITE):
        while data:
            frame = frame or zstandard.ZstdDecompressor().decompressobj()
            yield frame.decompress(data)
            data, frame = (frame.unused_data, None) if frame.eof else (b"", frame)
    if frame:
        raise EOFError


# By how a file begins: the program that unpacks it, and how we do.
_PACKINGS: dict[bytes | tuple[bytes, ...], tuple[str, Callable[[IO[bytes]], _Pieces]]] = {
    b"\x1f\x8b": ("gzip", lambda file: _pieces(gzip.GzipFile(fileobj=file))),
    b"\xfd7zXZ\0": ("xz", lambda file: _pieces(lzma.LZMAFile(file))),  # noqa: SIM115
    tuple(b"BZh%d1AY&SY" % level for level in range(1, 10)): ("bzip2", lambda file: _pieces(bz2.BZ2File(file))),
    (b"\x28\xb5\x2f\xfd", b"\x50\x2a\x4d\x18"): ("zstd", _zstd_pieces),
}


def name_of(source: str) -> str:
    return "standard input" if source == STANDARD_INPUT else source


@contextlib.contextmanager
def unpacked(source: str) -> Iterator[Path]:
    """The source itself if it is plain, or else a temporary copy."""
    name, path = name_of(source), Path(source)
    with contextlib.ExitStack() as stack:

        def spooled(pieces: _Pieces, most: int, why: str) -> Path:
            with explained(name, "unpack it", "Make room for temporary files, or name another folder in TMPDIR."):
                copy = Path(stack.enter_context(tempfile.TemporaryDirectory()), Path(name).name or "source")
                with copy.open("wb") as file:
                    for piece in pieces:
                        if file.write(piece) and file.tell() > most:
                            raise TruelagError(f"{name}: {why}")
            return copy

        with explained(name, "read it", "Check the path."):
            if source == STANDARD_INPUT or not path.is_file():
                if source == STANDARD_INPUT and (sys.stdin is None or sys.stdin.isatty()):
                    raise TruelagError(f"{name}: nothing is piped in. Give a file, or put `COMMAND |` before truelag.")
                pipe = sys.stdin.buffer if source == STANDARD_INPUT else stack.enter_context(path.open("rb"))
                path = spooled(_pieces(pipe), MOST_BYTES, f"over {MOST_BYTES >> 30} GB. Save it to a file first.")
            for _ in range(_MOST_LAYERS):
                file = stack.enter_context(path.open("rb"))
                start = file.peek(16)
                if not (packing := next((one for magic, one in _PACKINGS.items() if start.startswith(magic)), None)):
                    break
                most = min(max(_MOST_RATIO * path.stat().st_size, _SMALL), MOST_BYTES)
                why = f"unpacks to over {most >> 20:,} MB, too much for its size. If it is sound, unpack it first."
                path = spooled(_checked(packing[1](file), packing[0], name), most, why)
        yield path


def whole(path: Path, name: str) -> bytes:
    with explained(name, "read it", "Check the path."):
        if path.stat().st_size > MOST_BYTES:
            raise TruelagError(f"{name}: over {MOST_BYTES >> 30} GB, which only a run or a bag may be. Split it.")
        return path.read_bytes()


def _checked(pieces: _Pieces, program: str, name: str) -> _Pieces:
    try:
        yield from pieces
    except (EOFError, OSError, MemoryError, lzma.LZMAError, zlib.error, zstandard.ZstdError) as error:
        fault = "cut off" if isinstance(error, EOFError) else f"damaged ({error})"
        remedy = f"Unpack what can be of it, with `{program} -dc FILE | truelag stats -`."
        raise TruelagError(f"{name}: its {program} data are {fault}. {remedy}") from error
