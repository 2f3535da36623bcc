"""Write a run folder while it is measured. Needs the standard library alone.

Each stream is an append-only `.npy` file. Records reach the disk before the header counts them, so whenever the
writer dies, every record that the header counts is whole.
"""

from __future__ import annotations

import contextlib
import datetime
import functools
import itertools
import os
import platform
import re
import struct
import subprocess
import sys
import time
from pathlib import Path
from typing import Any, Callable, ContextManager, Protocol, Sequence, Union

from truelag.core.errors import TruelagError
from truelag.core.files import (
    PathLike,
    format_document,
    is_empty_folder,
    read_document,
    replace_file,
    sync_folder,
    wrap_os_errors,
)
from truelag.core.limits import MAX_STREAMS
from truelag.core.version import __version__

RUN_FORMAT = 1
MANIFEST = "run.json"
SYNC_EVERY_S = 0.2


class Recording(Protocol):
    """Take a probe's records: into a run folder, or on to another process or host."""

    def add_stream(self, name: str, columns: Sequence[str], **description: Any) -> None:
        """Begin a stream whose records are little-endian int64 `columns`."""

    def add_table(self, name: str, columns: Sequence[str]) -> None:
        """Begin records that are not delays. They are appended as a stream's are."""

    def describe(self, name: str, **description: Any) -> None:
        """Add to a stream's entry in the manifest."""

    def state(self, **sections: Any) -> None:
        """Replace parts of the manifest, such as `clocks` or `notes`. The values must not be changed afterwards."""

    def append(self, batch: dict[str, bytes]) -> None:
        """Add whole records to streams. Call it often, even with nothing: it also keeps the disk up to date."""


Opener = Callable[..., ContextManager[Recording]]
"""A function that begins a recording, given `hosts` and `clocks`."""

Output = Union[PathLike, Opener]


def make_opener(output: Output, *, force: bool) -> Opener:
    """Return the `Opener` for an output. A folder is checked now, and touched only when the recording begins."""
    if callable(output):
        return output
    check_output(output, force=force)
    return functools.partial(RunWriter, output, force=force)


class RunWriter:
    """Write a `Recording` to a folder. Leaving the `with` block without an error marks it complete."""

    def __init__(self, folder: PathLike, *, force: bool, hosts: dict[str, Any], clocks: dict[str, Any]) -> None:
        self._folder = Path(folder)
        self._files: dict[str, _RecordFile] = {}
        self._synced = time.monotonic()
        self._outdated = False  # whether the manifest on the disk needs rewriting
        self._manifest: dict[str, Any] = {
            **provenance(),
            "complete": False,
            "hosts": hosts,
            "clocks": clocks,
            "streams": {},
        }
        check_output(folder, force=force)
        with self._writing():
            self._folder.mkdir(parents=True, exist_ok=True)
            sync_folder(self._folder.parent)
            replaced = _stream_files(self._folder)
            self._write_manifest()  # first, so that no manifest ever names a file that is gone
            for old in replaced:
                old.unlink()

    def add_stream(self, name: str, columns: Sequence[str], **description: Any) -> None:
        self._add("streams", name, columns, description)

    def add_table(self, name: str, columns: Sequence[str]) -> None:
        self._add("tables", name, columns, {})

    def describe(self, name: str, **description: Any) -> None:
        self._update(self._manifest["streams"][name], description)

    def state(self, **sections: Any) -> None:
        self._update(self._manifest, sections)

    def append(self, batch: dict[str, bytes]) -> None:
        with self._writing():
            for name, records in batch.items():
                self._files[name].append(records)
            if time.monotonic() - self._synced >= SYNC_EVERY_S:
                for file in self._files.values():
                    file.commit()
                if self._outdated:
                    self._write_manifest()
                self._synced = time.monotonic()

    def __enter__(self) -> RunWriter:
        return self

    def __exit__(self, error_type: object, *_: object) -> None:
        with self._writing(), contextlib.ExitStack() as stack:
            for file in self._files.values():
                stack.callback(file.close)
        if error_type is None:
            self._manifest["complete"] = True
            self._write_manifest()

    def _update(self, entry: dict[str, Any], values: dict[str, Any]) -> None:
        self._outdated |= any(entry.get(key) != value for key, value in values.items())
        entry.update(values)

    def _add(self, section: str, name: str, columns: Sequence[str], description: dict[str, Any]) -> None:
        if name not in self._files and len(self._files) >= MAX_STREAMS:
            raise TruelagError(
                f"{self._folder}: {name!r} would be one more than the {MAX_STREAMS:,} streams and tables that a run "
                "holds. What was recorded so far is kept. Record fewer, or in several runs."
            )
        stem = re.sub(r"[^a-z0-9_-]+", "_", name.lower())[:80]
        names = (f"{stem}.{copy}.npy" if copy else f"{stem}.npy" for copy in itertools.count())
        file = next(file for file in names if not (self._folder / file).exists())
        with self._writing():
            self._files[name] = _RecordFile(self._folder / file, columns)
        self._manifest.setdefault(section, {})[name] = {"file": file, **description}
        self._write_manifest()

    def _writing(self) -> ContextManager[None]:
        remedy = "What was recorded so far is kept. Free some space, or choose another folder with -o."
        return wrap_os_errors(
            self._folder, "write the run", remedy if self._files else "Choose another folder with -o."
        )

    def _write_manifest(self) -> None:
        replace_file(self._folder / MANIFEST, format_document("run", RUN_FORMAT, self._manifest))
        self._outdated = False


def check_output(folder: PathLike, *, force: bool) -> None:
    """Refuse a folder that holds something already. `force` replaces a run, and nothing else."""
    path = Path(folder)
    with wrap_os_errors(folder, "write the run", "Choose another folder with -o."):
        if (path / MANIFEST).exists():
            if not force:
                raise TruelagError(f"{folder}: a run is there already. Choose another -o, or replace it with --force.")
        elif not is_empty_folder(path):
            raise TruelagError(f"{folder}: exists and is not a run, so it stays. Give -o a new or empty folder.")
        nearest = next(place for place in (path, *path.absolute().parents) if place.exists())
        if not (nearest.is_dir() and os.access(nearest, os.W_OK)):
            raise PermissionError(f"{nearest} is not a writable folder")


def _stream_files(folder: Path) -> list[Path]:
    """Return the files that the run in this folder owns. The user's other files there must not be deleted."""
    try:
        manifest = read_document(folder / MANIFEST, "run", RUN_FORMAT)
        owned = [entry["file"] for section in ("streams", "tables") for entry in manifest.get(section, {}).values()]
    except (TruelagError, KeyError, TypeError, AttributeError):
        return []
    return [path for path in folder.iterdir() if path.name in owned]


def provenance() -> dict[str, Any]:
    """Return when a file is being made, and by which command, truelag version and commit of the user's repository."""
    try:
        git = subprocess.run(["git", "rev-parse", "--verify", "HEAD"], capture_output=True, text=True, timeout=2)
        commit = git.stdout.strip() or None
    except (OSError, subprocess.TimeoutExpired):
        commit = None
    return {
        "truelag": __version__,
        "created": datetime.datetime.now(datetime.timezone.utc).isoformat(timespec="seconds"),
        "command": [Path(sys.argv[0]).name, *sys.argv[1:]],
        "git_commit": commit,
    }


def this_host() -> dict[str, str]:
    """Return this host's name, operating system and Python version."""
    return {
        "name": platform.node(),
        "system": f"{platform.system()} {platform.release()}",
        "python": platform.python_version(),
    }


class _RecordFile:
    """Append int64 records to a `.npy` file."""

    def __init__(self, path: Path, columns: Sequence[str]) -> None:
        self._fields = [(column, "<i8") for column in columns]
        self._file = path.open("xb", buffering=0)
        self._written = self._committed = 0
        self._write(self._header())
        os.fsync(self._file.fileno())

    def append(self, records: bytes) -> None:
        self._write(records)
        self._written += len(records) // (8 * len(self._fields))

    def commit(self) -> None:
        """Flush the records to the disk, and only then count them in the header."""
        if self._written == self._committed:
            return
        os.fsync(self._file.fileno())
        self._file.seek(0)
        self._write(self._header())
        self._file.seek(0, os.SEEK_END)
        os.fsync(self._file.fileno())
        self._committed = self._written

    def close(self) -> None:
        with self._file:
            self.commit()

    def _write(self, data: bytes) -> None:
        while data:  # a filling disk takes part of a write before it refuses the rest
            data = data[self._file.write(data) :]

    def _header(self) -> bytes:
        """Return the `.npy` header. Its length never changes, so that the count can be rewritten in place."""
        text = f"{{'shape': ({self._written:20d},), 'fortran_order': False, 'descr': {self._fields!r}}}"
        text += " " * (-(len(text) + 11) % 64) + "\n"
        return b"\x93NUMPY\x01\x00" + struct.pack("<H", len(text)) + text.encode("ascii")
