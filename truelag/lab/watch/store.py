"""A watch's folder. It never takes more than its share of the disk, and a full disk does not end the watch."""

from __future__ import annotations

import contextlib
import datetime
import json
import os
import re
import shutil
import sys
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from truelag.core.errors import TruelagError
from truelag.core.files import (
    append_line,
    format_document,
    is_empty_folder,
    read_document,
    replace_file,
    wrap_os_errors,
)

WATCH_FORMAT = 1

_STATE, _DRAFT = "watch.json", ".incident"
_LOG_SHARE = 0.05  # for each of two logs, and for the one before each
_INCIDENT = re.compile(r"\d{8}T\d{6}\.\d{3}Z")
_BLOCK = 4096


def utc_now(less_ns: int = 0) -> str:
    moment = datetime.datetime.now(datetime.timezone.utc) - datetime.timedelta(microseconds=less_ns // 1000)
    return moment.isoformat(timespec="seconds")


class Store:
    def __init__(self, folder: Path, keep_bytes: int, say: Callable[[str], None]) -> None:
        self._folder, self._keep_bytes, self._say = folder, keep_bytes, say
        self._stack = contextlib.ExitStack()
        self._troubled = False
        self.incidents = 0  # since this start

    def __enter__(self) -> Store:
        folder = self._folder
        with wrap_os_errors(folder, "use it", "Give -o another folder."):
            if not (folder / _STATE).exists() and not is_empty_folder(folder):
                raise TruelagError(f"{folder}: exists and is not a watch's, so it stays. Give -o another folder.")
            if not (folder / _STATE).exists():
                replace_file(folder / _STATE, format_document("watch", WATCH_FORMAT, {"alerts": []}))
            self._lock()
        return self

    def __exit__(self, *_: object) -> None:
        self._stack.close()

    @property
    def state_path(self) -> Path:
        return self._folder / _STATE

    def read_state(self) -> dict[str, Any]:
        return read_document(self.state_path, "watch", WATCH_FORMAT)

    def write_state(self, **state: Any) -> None:
        with self._writing():
            replace_file(self.state_path, format_document("watch", WATCH_FORMAT, state))

    def log(self, name: str, entry: dict[str, Any]) -> None:
        path, line = self._folder / f"{name}.jsonl", json.dumps({"time": utc_now(), **entry})
        with self._writing():
            if path.exists() and path.stat().st_size + len(line) >= _LOG_SHARE * self._keep_bytes:
                path.replace(path.with_suffix(".1.jsonl"))
            append_line(path, line)

    def keep_incident(self, save: Callable[[Path], None]) -> None:
        """The oldest ones make room for it."""
        stamp = datetime.datetime.now(datetime.timezone.utc).strftime("%Y%m%dT%H%M%S.%f")[:-3] + "Z"
        draft, incidents = self._folder / _DRAFT, self._folder / "incidents"
        with self._writing():
            shutil.rmtree(draft, ignore_errors=True)
            try:
                save(draft)
                room = (1 - 4 * _LOG_SHARE) * self._keep_bytes - _size(draft)
                if room < 0:
                    raise TruelagError("An incident does not fit. Raise --keep, or shorten --window.")
                incidents.mkdir(exist_ok=True)
                for earlier in sorted(incidents.iterdir(), reverse=True):
                    if _INCIDENT.fullmatch(earlier.name) and (room := room - _size(earlier)) < 0:
                        shutil.rmtree(earlier)
                draft.replace(incidents / stamp)
            finally:
                shutil.rmtree(draft, ignore_errors=True)
            self.incidents += 1
            self._troubled = False
            self._say(f"Kept the raw samples in {incidents / stamp}")

    def _lock(self) -> None:
        if sys.platform != "win32":
            import fcntl

            descriptor = os.open(self._folder, os.O_RDONLY)
            self._stack.callback(os.close, descriptor)
            try:
                fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                raise TruelagError(
                    f"{self._folder}: another watch is using it. End that, or give -o another."
                ) from None

    @contextlib.contextmanager
    def _writing(self) -> Iterator[None]:
        try:
            with wrap_os_errors(self._folder, "write to it", "Free some space."):
                yield
        except TruelagError as error:
            if not self._troubled:
                self._say(f"Warning: {error} The watch goes on.")
            self._troubled = True


def _size(folder: Path) -> int:
    return sum(-(-file.stat().st_size // _BLOCK) * _BLOCK for file in folder.iterdir())
