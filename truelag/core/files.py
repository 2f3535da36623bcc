"""Read and atomically replace whole files, decode text, and handle truelag's versioned JSON documents."""

from __future__ import annotations

import codecs
import contextlib
import errno
import json
import os
import re
import sys
import time
from pathlib import Path
from typing import Any, Iterator, Union

from truelag.core.errors import TruelagError
from truelag.core.limits import MAX_TEXT_BYTES, MB, parse_json

PathLike = Union[str, "os.PathLike[str]"]

_AS_WINDOWS_1252 = "truelag.windows-1252"
_UTF_8_MULTIBYTE = re.compile(rb"[\xc2-\xf4][\x80-\xbf]")
_MAX_STRETCH_BYTES = 4096
_NUMBERS_PER_LINE = 40
_DRAFT = re.compile(r"\..+\.\d+\.part")
_READER_PATIENCE_S = 2

_SYSTEM_LIMITS = {
    errno.EMFILE: "Raise the limit of open files, with `ulimit -n`.",
    errno.ENFILE: "The system has no more to give. Close other programs.",
    errno.ENOMEM: "Free some memory, or raise `ulimit -v`.",
}
"""The remedy for each error that says nothing about the file."""


@contextlib.contextmanager
def wrap_os_errors(path: PathLike, action: str, remedy: str) -> Iterator[None]:
    """Turn an OSError into a `TruelagError` that names the file, the action and the remedy."""
    try:
        yield
    except OSError as error:
        raise TruelagError(f"{path}: cannot {action}: {describe_os_error(error, remedy)}") from error


def describe_os_error(error: OSError, remedy: str) -> str:
    """Return the error's reason and the remedy. A limit of the operating system has a remedy of its own."""
    return f"{error.strerror or error}. {_SYSTEM_LIMITS.get(error.errno or 0, remedy)}".strip()


def read_bytes(path: PathLike, max_bytes: int | None = None) -> bytes:
    """Return a file's content, or raise an error if it is longer than `max_bytes`."""
    with wrap_os_errors(path, "read it", "Check the path."), open(path, "rb") as file:
        if max_bytes is None:
            return file.read()
        # A pipe or a device states no size.
        if os.fstat(file.fileno()).st_size <= max_bytes and len(data := file.read(max_bytes + 1)) <= max_bytes:
            return data
    raise TruelagError(f"{path}: is over {max_bytes // MB} MB, the limit for its kind. Give a smaller file.")


def read_text(path: PathLike, max_bytes: int = MAX_TEXT_BYTES) -> str:
    """Return a file's content as `decode_text` gives it, or raise an error if it is longer than `max_bytes`."""
    return decode_text(read_bytes(path, max_bytes))


def decode_text(data: bytes) -> str:
    """Return the bytes as text: UTF-8 or UTF-16, with or without a byte order mark, or Windows-1252.

    The standard library tells the Unicode encodings apart by the first four bytes. A byte that is invalid in UTF-8
    stands for its Windows-1252 character, and changes no other, so `µs` survives in either encoding or a mix of both.
    """
    return data.decode(json.detect_encoding(data), _AS_WINDOWS_1252)


def _as_windows_1252(error: UnicodeError) -> tuple[str | bytes, int]:
    """Return the text for invalid bytes, and the position at which to go on, as a codec's error handler does."""
    if not isinstance(error, UnicodeDecodeError) or error.encoding != "utf-8":
        return codecs.replace_errors(error)
    # Going on to the next multibyte character gives the same text as a call for each byte, many times faster.
    limit = min(error.end + _MAX_STRETCH_BYTES, len(error.object))
    multibyte = _UTF_8_MULTIBYTE.search(error.object, error.end, limit + 1)
    end = multibyte.start() if multibyte else limit
    return error.object[error.start : end].decode("cp1252", "replace"), end


codecs.register_error(_AS_WINDOWS_1252, _as_windows_1252)


def printable(text: str) -> str:
    """Return the text with `?` for each character that could control a terminal, or break a line or XML."""
    return "".join(character if character.isprintable() else "?" for character in text)


def hide_passwords(text: str) -> str:
    """Return a URL, or a word of a command, with `***` for its password, or for a secret in its path or query."""
    text = re.sub(r"(://[^/:@]*:).*@", r"\1***@", text)
    text = re.sub(r"(?i)(://.*(?:password|pwd)=)[^&]*", r"\1***", text)  # some IP cameras take it in the path
    return re.sub(r"(?i)([?&,])(\w*(?:pass|pwd|token|key|secret|auth)\w*=)[^&,]*", r"\1\2***", text)


def replace_file(path: PathLike, content: str | bytes, *, mode: int = 0o666) -> None:
    """Write a file atomically: it has either all of the new content or the old, whatever happens meanwhile."""
    target = Path(os.path.realpath(path))
    draft = target.parent / f".{target.name}.{os.getpid()}.part"
    data = content.encode("utf-8", errors="replace") if isinstance(content, str) else content
    with wrap_os_errors(path, "write it", "Choose a file in a writable folder with free space."):
        if Path(path).exists() and not Path(path).is_file():  # a device or a pipe is written to, never replaced
            Path(path).write_bytes(data)
            return
        target.parent.mkdir(parents=True, exist_ok=True)
        try:
            draft.unlink(missing_ok=True)  # left by a killed process that had the same id
            with open(draft, "xb", opener=lambda name, flags: os.open(name, flags, mode)) as file:
                file.write(data)
                file.flush()
                os.fsync(file.fileno())
            _rename(draft, target)
        finally:
            draft.unlink(missing_ok=True)
        sync_folder(target.parent)


def _rename(draft: Path, target: Path) -> None:
    """Put a file in another's place. Windows refuses while a reader or a virus scanner has either open, so wait."""
    deadline = time.monotonic() + (_READER_PATIENCE_S if sys.platform == "win32" else 0)
    while time.monotonic() < deadline:
        with contextlib.suppress(PermissionError):
            return os.replace(draft, target)
        time.sleep(0.01)
    return os.replace(draft, target)


def is_empty_folder(folder: Path) -> bool:
    """Return whether a folder is absent, or holds only the drafts that `replace_file` leaves when it is killed."""
    return not folder.exists() or (folder.is_dir() and all(_DRAFT.fullmatch(one.name) for one in folder.iterdir()))


def append_line(path: Path, line: str) -> None:
    """Append text on a line of its own, even after a line that a full disk truncated."""
    with path.open("a+b") as file:
        file.seek(max(file.tell() - 1, 0))
        start = "" if file.read(1) in (b"", b"\n") else "\n"
        file.write(f"{start}{line}\n".encode())


def sync_folder(folder: Path) -> None:
    """Make a new name in the folder survive power loss, where the system allows."""
    with contextlib.suppress(OSError):
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)


def read_document(path: PathLike, kind: str, newest: int) -> dict[str, Any]:
    """Return the JSON of a truelag file of a `kind` such as "run", if its version is at most `newest`."""
    return parse_document(read_text(path), path, kind, newest)


def parse_document(text: str, path: PathLike, kind: str, newest: int, hint: str = "") -> dict[str, Any]:
    """Return what `read_document` would, given the text of the file. `hint` ends the error for another kind of file."""
    try:
        document = parse_json(text) if text.lstrip().startswith("{") else None
    except json.JSONDecodeError as error:
        raise TruelagError(
            f"{path}, line {error.lineno}, column {error.colno}: not valid JSON ({error.msg}). "
            f"Mend it there, or give a truelag {kind}.{hint}"
        ) from error
    except ValueError as error:
        raise TruelagError(f"{path}: {describe_value_error(error)}. Mend that, or give a truelag {kind}.") from error
    if not isinstance(document, dict) or document.get("format") != f"truelag-{kind}":
        raise TruelagError(f'{path}: not a truelag {kind}, which begins with "format": "truelag-{kind}".{hint}')
    version = document.get("format_version")
    if type(version) is not int or version < 1:
        raise TruelagError(f'{path}: "format_version" must be a whole number from 1 to {newest}, not {version!r}.')
    if version > newest:
        raise TruelagError(
            f"{path}: {kind} format version {version} is newer than this truelag, "
            f"which reads up to version {newest}. Upgrade truelag."
        )
    return document


def describe_value_error(error: ValueError) -> str:
    """Return a parser's message. A bare ValueError is Python's refusal of a long integer, worded for programmers."""
    return "a number in it has thousands of digits" if type(error) is ValueError else str(error)


def format_document(kind: str, version: int, body: dict[str, Any]) -> str:
    """Return a versioned document as indented JSON, with long lists of numbers in lines that git can diff."""
    return _format_value({"format": f"truelag-{kind}", "format_version": version, **body}, "") + "\n"


def _format_value(value: Any, indent: str) -> str:
    """Return one JSON value as text, with its inner lines indented beyond `indent`."""
    inner = indent + "  "
    if isinstance(value, dict) and value:
        lines = [f"{inner}{json.dumps(key)}: {_format_value(item, inner)}" for key, item in value.items()]
        return "{\n" + ",\n".join(lines) + f"\n{indent}}}"
    if isinstance(value, list) and value and isinstance(value[0], dict):
        return "[\n" + ",\n".join(inner + _format_value(item, inner) for item in value) + f"\n{indent}]"
    if isinstance(value, list) and len(value) > _NUMBERS_PER_LINE:
        rows = (value[at : at + _NUMBERS_PER_LINE] for at in range(0, len(value), _NUMBERS_PER_LINE))
        return "[\n" + ",\n".join(json.dumps(row, separators=(",", ":"))[1:-1] for row in rows) + f"\n{indent}]"
    return json.dumps(value, allow_nan=False)
