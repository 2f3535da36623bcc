"""Refuse to overwrite a user's files. Commands call these checks before they do any work."""

from __future__ import annotations

import os
from collections.abc import Iterable
from pathlib import Path

from truelag.core.errors import TruelagError
from truelag.core.files import PathLike, wrap_os_errors

REPORT_MARK, PROFILE_MARK = "<title>Timing report", '"truelag-profile"'
"""Text near the start of a file by which it is recognised as one of truelag's."""


def check_free(output: Path | None, *, force: bool, read: Iterable[PathLike] = (), why: str = "exists") -> None:
    """Refuse to replace a file without --force. Refuse even with it if the file is among those that are `read`."""
    if output and os.path.isfile(output):
        if any(os.path.exists(source) and output.samefile(source) for source in read):
            raise TruelagError(f"{output}: is read by this command, so it stays. Give -o another name.")
        if not force:
            raise TruelagError(f"{output}: {why}, so it stays. Give -o another name, or replace it with --force.")


def check_replaceable(output: Path, kind: str, mark: str, *, force: bool, read: Iterable[PathLike] = ()) -> None:
    """Refuse as `check_free` does, but allow an earlier file of this kind, since it can be made again."""
    if _is_foreign(output, mark, "-o"):
        check_free(output, force=force, read=read, why=f"exists and is not a truelag {kind}")


def check_same_kind(output: Path, kind: str, mark: str, flag: str = "-o") -> None:
    """Refuse to replace any file but an earlier one of this kind. Use it for outputs that --force does not cover."""
    if _is_foreign(output, mark, flag):
        raise TruelagError(f"{output}: exists and is not a truelag {kind}, so it stays. Give {flag} another name.")


def _is_foreign(path: Path, mark: str, flag: str) -> bool:
    """Return whether a file exists, is not empty, and lacks `mark` near its start."""
    with wrap_os_errors(path, "replace it", f"Give {flag} another name."):
        if not path.is_file():
            return False
        with path.open(errors="replace") as file:
            start = file.read(1024)
    return bool(start) and mark not in start
