"""Hold the last few windows of a lab's recording in memory."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NamedTuple, cast

import numpy as np
from numpy.typing import NDArray

from truelag.core.findings import FindingJson
from truelag.core.manifest import StreamDescription
from truelag.core.recording import RunWriter
from truelag.core.run import Run, stream_from_entry
from truelag.core.stream import Stream
from truelag.core.stream_info import StreamInfo


class _Series(NamedTuple):
    """Hold the packed records of one stream or table."""

    columns: Sequence[str]
    description: StreamDescription | None  # None for a table
    chunks: deque[tuple[int, bytes]]  # each with its arrival time in ns

    def packed(self, since_ns: int = 0) -> bytes:
        """Return the packed records that arrived at or after `since_ns`."""
        return b"".join(chunk for arrived_ns, chunk in self.chunks if arrived_ns >= since_ns)

    def records(self, since_ns: int = 0) -> NDArray[np.void]:
        """Return the records that arrived at or after `since_ns`, as a structured array."""
        return np.frombuffer(self.packed(since_ns), [(column, "<i8") for column in self.columns])


class WindowBuffer:
    """Implement `Recording` in memory, so that old records can be dropped."""

    def __init__(self, now: Callable[[], int]) -> None:
        self.now = now
        self._series: dict[str, _Series] = {}
        self._sections: dict[str, Any] = {}

    def add_stream(self, name: str, columns: Sequence[str], **description: Any) -> None:
        self._series[name] = _Series(columns, cast(StreamDescription, description), deque())

    def add_table(self, name: str, columns: Sequence[str]) -> None:
        self._series[name] = _Series(columns, None, deque())

    def describe(self, name: str, **description: Any) -> None:
        if (known := self._series[name].description) is not None:
            known.update(cast(StreamDescription, description))

    def state(self, **sections: Any) -> None:
        self._sections.update(sections)

    def append(self, batch: dict[str, bytes]) -> None:
        for name, records in batch.items():
            self._series[name].chunks.append((self.now(), records))

    def drop_before(self, time_ns: int) -> None:
        """Drop the records that arrived before this time."""
        for series in self._series.values():
            while series.chunks and series.chunks[0][0] < time_ns:
                series.chunks.popleft()

    def drop_series(self, prefixes: list[str]) -> None:
        """Drop the streams and tables whose names begin with one of these prefixes."""
        self._series = {name: one for name, one in self._series.items() if not name.startswith(tuple(prefixes))}

    def streams(self, since_ns: int = 0, is_wanted: Callable[[StreamInfo], bool] = lambda info: True) -> list[Stream]:
        """Return the wanted streams, with the records that arrived at or after `since_ns`."""
        return [
            stream_from_entry(name, series.records(since_ns), series.description, ())
            for name, series in self._series.items()
            if series.description is not None
            and is_wanted(StreamInfo.parse(name, series.description.get("details", {})))
        ]

    def as_run(self) -> Run:
        """Return the buffer as a run. Leave out its notes: one absent host would make every budget inconclusive."""
        tables = {name: series.records() for name, series in self._series.items() if series.description is None}
        info = {key: section for key, section in self._sections.items() if key != "notes"}
        return Run("this window", self.streams(), info, tables=tables)

    def save(self, folder: Path, notes: list[FindingJson]) -> None:
        """Write the buffer as a run folder, with these notes before its own."""
        with RunWriter(folder, force=False, hosts={}, clocks={}) as run:
            for name, series in self._series.items():
                if series.description is None:
                    run.add_table(name, series.columns)
                else:
                    run.add_stream(name, series.columns, **series.description)
            run.state(**{**self._sections, "notes": [*notes, *self._sections.get("notes", ())]})
            run.append({name: series.packed() for name, series in self._series.items()})
