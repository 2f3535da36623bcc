"""Refuse to overwrite a user's files. Commands call these checks before they do any work."""

from __future__ import annotations

import os
import re
from collections.abc import Callable, Iterable
from pathlib import Path

from truelag.core.errors import TruelagError
from truelag.core.files import PathLike, wrap_os_errors
from truelag.core.recording import run_files

Mark = str | Callable[[bytes], bool]
"""Text that truelag writes near the start of a kind of file, or a function that recognises that start."""

REPORT_MARK = '<link rel="icon" href="data:,">\n<title>Timing report: '
PROFILE_MARK = '"truelag-profile",\n  "format_version": 1,\n  "summary": {'  # one written by hand has no summary

_START_BYTES = 1024
_BAG_FILE = re.compile(r"metadata\.yaml|.*\.(db3|mcap)(\.zstd)?")


def check_free(output: Path | None, *, force: bool, read: Iterable[PathLike | None] = (), why: str = "exists") -> None:
    """Refuse to replace a file without --force. Refuse even with it if the file is `read`, or is part of a run."""
    if output and os.path.isfile(output):
        path = output.resolve()
        inputs = (path, path.parent) if _BAG_FILE.fullmatch(path.name) else (path,)
        if any(source and os.path.exists(source) and one.samefile(source) for source in read for one in inputs):
            raise TruelagError(f"{output}: is read by this command, so it stays. Give -o another name.")
        if path in run_files(path.parent):
            raise TruelagError(f"{output}: is part of a run, so it stays. Give -o another name.")
        if not force:
            raise TruelagError(f"{output}: {why}, so it stays. Give -o another name, or replace it with --force.")


def check_replaceable(
    output: Path, kind: str, mark: Mark, *, force: bool, read: Iterable[PathLike | None] = ()
) -> None:
    """Refuse as `check_free` does, but allow an earlier file of this kind, since it can be made again."""
    check_free(output, force=force or not _is_foreign(output, mark, "-o"), read=read, why=_not_ours(kind))


def check_same_kind(output: Path, kind: str, mark: Mark, flag: str = "-o") -> None:
    """Refuse to replace any file but an earlier one of this kind. Use it for outputs that --force does not cover."""
    if _is_foreign(output, mark, flag):
        raise TruelagError(f"{output}: {_not_ours(kind)}, so it stays. Give {flag} another name.")


def _not_ours(kind: str) -> str:
    return f"exists and is not a truelag {kind}" + ", or was written by hand" * (kind == "profile")


def _is_foreign(path: Path, mark: Mark, flag: str) -> bool:
    """Return whether a file exists, is not empty, and lacks `mark` near its start."""
    with wrap_os_errors(path, "replace it", f"Give {flag} another name."):
        if not path.is_file():
            return False
        with path.open("rb") as file:
            start = file.read(_START_BYTES)
    is_ours = mark(start) if callable(mark) else mark.encode() in start.replace(b"\r\n", b"\n")
    return bool(start) and not is_ours
