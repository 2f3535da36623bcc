"""The last few windows of a lab's recording, in memory."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from truelag.core.findings import FindingJson
from truelag.core.recording import RunWriter
from truelag.core.run import Run, stream_from_entry
from truelag.core.stream import Stream


class _Series(NamedTuple):
    columns: Sequence[str]
    description: dict[str, Any] | None  # None for a table
    pieces: deque[tuple[int, bytes]]  # each with when it came

    def since(self, time_ns: int) -> bytes:
        return b"".join(piece for came_ns, piece in self.pieces if came_ns >= time_ns)

    def records(self, since_ns: int = 0) -> NDArray[np.void]:
        return np.frombuffer(self.since(since_ns), [(column, "<i8") for column in self.columns])


class Recent:
    """A `Recording` that forgets."""

    def __init__(self, now: Callable[[], int]) -> None:
        self.now = now
        self._series: dict[str, _Series] = {}
        self._sections: dict[str, Any] = {}

    def add_stream(self, name: str, columns: Sequence[str], **description: Any) -> None:
        self._series[name] = _Series(columns, description, deque())

    def add_table(self, name: str, columns: Sequence[str]) -> None:
        self._series[name] = _Series(columns, None, deque())

    def describe(self, name: str, **description: Any) -> None:
        (self._series[name].description or {}).update(description)

    def state(self, **sections: Any) -> None:
        self._sections.update(sections)

    def append(self, batch: dict[str, bytes]) -> None:
        for name, records in batch.items():
            self._series[name].pieces.append((self.now(), records))

    def forget_before(self, time_ns: int) -> None:
        for series in self._series.values():
            while series.pieces and series.pieces[0][0] < time_ns:
                series.pieces.popleft()

    def forget(self, prefixes: list[str]) -> None:
        self._series = {name: one for name, one in self._series.items() if not name.startswith(tuple(prefixes))}

    def streams(self, since_ns: int = 0, wanted: Callable[[str], bool] = bool) -> list[Stream]:
        return [
            stream_from_entry(name, series.records(since_ns), series.description, ())
            for name, series in self._series.items()
            if series.description is not None and wanted(name)
        ]

    def as_run(self) -> Run:
        """Without the notes of absent hosts, which would leave every other's budget inconclusive."""
        tables = {name: series.records() for name, series in self._series.items() if series.description is None}
        info = {key: section for key, section in self._sections.items() if key != "notes"}
        return Run("this window", self.streams(), info, tables=tables)

    def save(self, folder: Path, notes: list[FindingJson]) -> None:
        with RunWriter(folder, force=False, hosts={}, clocks={}) as run:
            for name, series in self._series.items():
                if series.description is None:
                    run.add_table(name, series.columns)
                else:
                    run.add_stream(name, series.columns, **series.description)
            run.state(**{**self._sections, "notes": [*notes, *self._sections.get("notes", ())]})
            run.append({name: series.since(0) for name, series in self._series.items()})
