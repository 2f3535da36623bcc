"""Write a watch's folder, within its limit of disk space. A full disk does not end the watch."""

from __future__ import annotations

import contextlib
import datetime
import json
import re
import shutil
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import TypedDict, cast

from truelag.analysis.stats.schema import BriefStats
from truelag.core.errors import TruelagError
from truelag.core.files import (
    append_line,
    format_document,
    is_empty_folder,
    read_document,
    replace_file,
    wrap_os_errors,
)
from truelag.core.folder_lock import lock_folder
from truelag.core.recording import run_files

WATCH_FORMAT = 1

_STATE, _DRAFT = "watch.json", ".incident"
_LOG_SHARE = 0.05  # of the disk limit, for each of the two logs and for the rotated copy of each
_INCIDENT_NAME = re.compile(r"\d{8}T\d{6}\.\d{3}Z")
_BLOCK_BYTES = 4096


class AlertJson(TypedDict):
    """Describe an alert as it stands in `watch.json` and in JSON output."""

    kind: str
    subject: str
    message: str
    since: str


class AlertEvent(AlertJson):
    """Describe a line of `alerts.jsonl`, to which the store adds its `time`."""

    event: str  # "raised" or "cleared"


class WindowEntry(TypedDict):
    """Describe a line of `windows.jsonl`."""

    time: str  # of the window's end
    duration_s: float
    streams: dict[str, BriefStats]


class WatchState(TypedDict):
    """Describe the body of `watch.json`."""

    alerts: list[AlertJson]


def utc_timestamp(ago_ns: int = 0) -> str:
    """Return the current time less `ago_ns`, in ISO 8601 and to the second."""
    moment = datetime.datetime.now(datetime.timezone.utc) - datetime.timedelta(microseconds=ago_ns // 1000)
    return moment.isoformat(timespec="seconds")


class Store:
    """Hold a watch's state, logs and incidents. Entering creates the folder if need be, and locks it."""

    def __init__(self, folder: Path, keep_bytes: int, say: Callable[[str], None]) -> None:
        self._folder, self._keep_bytes, self._say = folder, keep_bytes, say
        self._stack = contextlib.ExitStack()
        self._has_warned = False
        self.incidents = 0  # kept since this watch started

    def __enter__(self) -> Store:
        folder = self._folder
        with wrap_os_errors(folder, "use it", "Give -o another folder."):
            if not (folder / _STATE).exists() and not is_empty_folder(folder):
                raise TruelagError(f"{folder}: exists and is not a watch's, so it stays. Give -o another folder.")
            if not (folder / _STATE).exists():
                replace_file(folder / _STATE, format_document("watch", WATCH_FORMAT, {"alerts": []}))
            self._stack.enter_context(lock_folder(folder, "another watch is using it. End that, or give -o another."))
        return self

    def __exit__(self, *_: object) -> None:
        self._stack.close()

    @property
    def state_path(self) -> Path:
        return self._folder / _STATE

    def read_state(self) -> WatchState:
        """Return the contents of `watch.json`, of which only the format and version have been checked."""
        return cast(WatchState, read_document(self.state_path, "watch", WATCH_FORMAT))

    def write_state(self, state: WatchState) -> None:
        with self._tolerate_write_errors():
            replace_file(self.state_path, format_document("watch", WATCH_FORMAT, dict(state)))

    def log(self, name: str, entry: AlertEvent | WindowEntry) -> None:
        """Append a line to `NAME.jsonl`, and first rotate that file if it is full. `time` defaults to now."""
        path, line = self._folder / f"{name}.jsonl", json.dumps({"time": utc_timestamp(), **entry})
        with self._tolerate_write_errors():
            if path.exists() and path.stat().st_size + len(line) >= _LOG_SHARE * self._keep_bytes:
                path.replace(path.with_suffix(".1.jsonl"))
            append_line(path, line)

    def keep_incident(self, save: Callable[[Path], None]) -> None:
        """Have `save` write an incident to a new folder, and delete the oldest incidents to make room for it."""
        name = datetime.datetime.now(datetime.timezone.utc).strftime("%Y%m%dT%H%M%S.%f")[:-3] + "Z"
        draft, incidents = self._folder / _DRAFT, self._folder / "incidents"
        with self._tolerate_write_errors():
            shutil.rmtree(draft, ignore_errors=True)
            try:
                save(draft)
                room = (1 - 4 * _LOG_SHARE) * self._keep_bytes - _disk_usage(draft)
                if room < 0:
                    raise TruelagError("An incident does not fit. Raise --keep, or shorten --window.")
                incidents.mkdir(exist_ok=True)
                for earlier in sorted(incidents.iterdir(), reverse=True):
                    if _INCIDENT_NAME.fullmatch(earlier.name) and (room := room - _disk_usage(earlier)) < 0:
                        _delete_run(earlier)
                draft.replace(incidents / name)
            finally:
                shutil.rmtree(draft, ignore_errors=True)
            self.incidents += 1
            self._has_warned = False
            self._say(f"Kept the raw samples in {incidents / name}")

    @contextlib.contextmanager
    def _tolerate_write_errors(self) -> Iterator[None]:
        """Turn a failed write into a warning, which is not repeated until an incident has been kept."""
        try:
            with wrap_os_errors(self._folder, "write to it", "Free some space."):
                yield
        except TruelagError as error:
            if not self._has_warned:
                self._say(f"Warning: {error} The watch goes on.")
            self._has_warned = True


def _disk_usage(folder: Path) -> int:
    """Return the bytes that a run's files take, each rounded up to whole blocks."""
    return sum(-(-file.stat().st_size // _BLOCK_BYTES) * _BLOCK_BYTES for file in run_files(folder))


def _delete_run(folder: Path) -> None:
    """Delete a run's files, and its folder too unless the user has put other files there."""
    for file in reversed(run_files(folder)):  # the manifest goes last, since it names the others
        file.unlink()
    with contextlib.suppress(OSError):
        folder.rmdir()
