"""Write a run folder while it is measured. Needs the standard library alone.

Each stream is an append-only `.npy` file. Records reach the disk before the header counts them, so whenever the
writer dies, every record that the header counts is whole. The writer holds the folder's lock, so that no other
replaces the run meanwhile.
"""

from __future__ import annotations

import contextlib
import datetime
import functools
import io
import itertools
import os
import platform
import re
import struct
import subprocess
import sys
import time
from pathlib import Path
from typing import Any, Callable, ContextManager, Iterator, Protocol, Sequence, Union

from truelag.core.errors import TruelagError
from truelag.core.files import (
    PathLike,
    format_document,
    hide_passwords,
    is_empty_folder,
    read_text,
    replace_file,
    sync_folder,
    wrap_os_errors,
)
from truelag.core.folder_lock import lock_folder
from truelag.core.limits import MAX_STREAMS, parse_json
from truelag.core.version import __version__

RUN_FORMAT = 1
MANIFEST = "run.json"
SYNC_EVERY_S = 0.2

_MAX_OPEN_FILES = 64  # any more are opened for each write: a process may have 1,024 open on Linux, and 256 on macOS
_MANIFEST_START = re.compile(r'\s*{\s*"format":\s*"truelag-run"')
_IN_USE = "a run is still being recorded there, so it stays. End that recording, or choose another -o."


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
        with self._writing(), contextlib.ExitStack() as stack:
            self._folder.mkdir(parents=True, exist_ok=True)
            sync_folder(self._folder.parent)
            stack.enter_context(lock_folder(folder, _IN_USE))
            _check_contents(folder, force=force)  # again, since another writer may have come and gone
            replaced = run_files(self._folder)
            self._write_manifest()  # first, so that no manifest ever names a file that is gone
            for old in replaced:
                if old.name != MANIFEST:
                    old.unlink()
            self._lock = stack.pop_all()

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
                if self._outdated:  # first, so that it names every file that has records
                    self._write_manifest()
                for file in self._files.values():
                    file.commit()
                self._synced = time.monotonic()

    def __enter__(self) -> RunWriter:
        return self

    def __exit__(self, error_type: object, *_: object) -> None:
        with self._lock:
            with self._writing(), contextlib.ExitStack() as stack:
                for file in self._files.values():
                    stack.callback(file.close)
                if self._outdated:
                    self._write_manifest()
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
            self._files[name] = _RecordFile(self._folder / file, columns, len(self._files) < _MAX_OPEN_FILES)
        self._manifest.setdefault(section, {})[name] = {"file": file, **description}
        self._outdated = True
        if len(self._files) <= _MAX_OPEN_FILES:  # rewriting it for each of thousands would take minutes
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
    """Refuse a folder that holds something already. `force` replaces a run that has ended, and nothing else."""
    path = Path(folder)
    with wrap_os_errors(folder, "write the run", "Choose another folder with -o."):
        with lock_folder(folder, _IN_USE) if (path / MANIFEST).exists() else contextlib.nullcontext():
            _check_contents(folder, force=force)
        nearest = next(place for place in (path, *path.absolute().parents) if place.exists())
        if not (nearest.is_dir() and os.access(nearest, os.W_OK)):
            raise PermissionError(f"{nearest} is not a writable folder")


def _check_contents(folder: PathLike, *, force: bool) -> None:
    """Refuse a folder that is neither empty nor, with `force`, a run."""
    if is_empty_folder(Path(folder)):
        return
    if not run_files(Path(folder)):
        raise TruelagError(
            f"{folder}: exists and is not a run of truelag's, so it stays. Give -o a new or empty folder."
        )
    if not force:
        raise TruelagError(f"{folder}: a run is there already. Choose another -o, or replace it with --force.")


def run_files(folder: Path) -> list[Path]:
    """Return the manifest of the run in this folder and the files that it names, or nothing if there is no run.

    A damaged manifest is recognised by its start, and names no files. Anything else in the folder is the user's.
    """
    path = folder / MANIFEST
    text = read_text(path) if path.is_file() else ""
    try:
        manifest = parse_json(text)
        if manifest["format"] != "truelag-run":
            return []
        named = {entry["file"] for section in ("streams", "tables") for entry in manifest.get(section, {}).values()}
    except (ValueError, KeyError, TypeError, AttributeError):
        return [path] if _MANIFEST_START.match(text) else []
    return [path, *(file for file in folder.glob("*.npy") if file.name in named)]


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
        "command": [Path(sys.argv[0]).name, *map(hide_passwords, sys.argv[1:])],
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
    """Append int64 records to a `.npy` file. Without `keep_open`, the file is open only while it is written."""

    def __init__(self, path: Path, columns: Sequence[str], keep_open: bool) -> None:
        self._path, self._fields = path, [(column, "<i8") for column in columns]
        self._file = path.open("xb", buffering=0)
        self._written = self._committed = 0
        _write_all(self._file, self._header())
        os.fsync(self._file.fileno())
        if not keep_open:
            self._file.close()

    def append(self, records: bytes) -> None:
        with self._at_end() as file:
            _write_all(file, records)
        self._written += len(records) // (8 * len(self._fields))

    def commit(self) -> None:
        """Flush the records to the disk, and only then count them in the header."""
        if self._written == self._committed:
            return
        with self._at_end() as file:
            os.fsync(file.fileno())
            file.seek(0)
            _write_all(file, self._header())
            os.fsync(file.fileno())
        self._committed = self._written

    def close(self) -> None:
        with contextlib.closing(self._file):
            self.commit()

    @contextlib.contextmanager
    def _at_end(self) -> Iterator[io.FileIO]:
        """Yield the open file, positioned at its end."""
        with self._path.open("r+b", buffering=0) if self._file.closed else contextlib.nullcontext(self._file) as file:
            file.seek(0, os.SEEK_END)
            yield file

    def _header(self) -> bytes:
        """Return the `.npy` header. Its length never changes, so that the count can be rewritten in place."""
        text = f"{{'shape': ({self._written:20d},), 'fortran_order': False, 'descr': {self._fields!r}}}"
        text += " " * (-(len(text) + 11) % 64) + "\n"
        return b"\x93NUMPY\x01\x00" + struct.pack("<H", len(text)) + text.encode("ascii")


def _write_all(file: io.FileIO, data: bytes) -> None:
    while data:  # a filling disk takes part of a write before it refuses the rest
        data = data[file.write(data) :]
