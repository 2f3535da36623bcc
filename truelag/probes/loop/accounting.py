"""From a loop's records to the streams and tables of a run."""

from __future__ import annotations

import re
from array import array
from collections import defaultdict
from typing import Any, Callable, Iterable, Sequence

from truelag.core.recording import Recording
from truelag.core.table_schemas import COLLECTION_COLUMNS, MARK_COLUMNS
from truelag.core.units import MISSING, SECOND
from truelag.probes.loop.reader import Record
from truelag.wire import ring

_COLUMNS = ("seq", "sent_ns", "delay_ns")
_OWN_STREAMS = ("period", "lateness")
_FARTHEST_NS, _MAX_CYCLES = 2**62, 2**48


def plain_name(name: str) -> str:
    """Without the characters that end a loop's name in the names of its streams and tables."""
    return re.sub(r"[/:#]", "_", name)


class Ledger:
    """All that is kept under one loop's name. A loop that is closed and opened again carries on in the same ledger.

    In each stream, `sent_ns` plus `delay_ns` is the time of the tick, or the end of the span.
    """

    def __init__(self, run: Recording, name: str, period_ns: int, deadline_ns: int) -> None:
        self.name, self.period_ns, self.deadline_ns = name, period_ns, deadline_ns
        self.dropped = self.unnamed = 0
        self.last_cycle_ns = 0  # from a last tick to the loop's end, at the longest
        self._planned = False
        self.last_tick_ns: int | None = None
        self.free_since_ns: int | None = 0  # None while a loop writes to it
        self._run = run
        self._first_cycle, self._last_cycle = 0, -1
        self._counts: dict[str, int] = {}
        self._rows: defaultdict[str, array[int]] = defaultdict(lambda: array("q"))
        self._details: dict[str, Any] = {"loop": name, "period_s": period_ns / SECOND}
        self._period = self._stream("period", "period")
        self._lateness = self._stream("lateness", "lateness", deadline_s=deadline_ns / SECOND)

    def reopen(self) -> None:
        self._first_cycle, self.last_tick_ns, self.free_since_ns = self._last_cycle + 1, None, None

    def take(self, records: Iterable[Record], name_of: Callable[[int], str | None]) -> None:
        for kind, number, time_ns, value, _ in records:
            if not (abs(time_ns) < _FARTHEST_NS and 0 <= number < _MAX_CYCLES):  # a stray write of its program's
                self.dropped += 1
            elif kind == ring.TICK:
                self._tick(self._first_cycle + number, time_ns, value)
            elif kind == ring.COLLECTION:
                self.add_row("collections", COLLECTION_COLUMNS, (time_ns, value, number))
            elif (name := name_of(number)) is None:
                self.unnamed += 1
            elif kind == ring.MARK:
                self.add_row(f"mark:{name}", MARK_COLUMNS, (time_ns, value))
            elif kind == ring.SPAN:
                stream = self._stream(f"{name} span" if name in _OWN_STREAMS else name, "compute")
                self._rows[stream].extend((self._counts[stream], time_ns, _since(time_ns, value)))
                self._counts[stream] += 1

    def add_row(self, table: str, columns: Sequence[str], row: Sequence[int]) -> None:
        name = f"{self.name}:{table}"
        if name not in self._counts:
            self._counts[name] = 0
            self._run.add_table(name, columns)
        self._rows[name].extend(row)

    def flush(self) -> None:
        self._run.append({name: rows.tobytes() for name, rows in self._rows.items()})
        self._rows.clear()

    def describe(self) -> None:
        """Put the final counts into the manifest."""
        details = {**self._details, "last_cycle_s": self.last_cycle_ns / SECOND}
        own = {"deadline_s": self.deadline_ns / SECOND, "dropped": self.dropped, "planned": self._planned}
        self._run.describe(self._period, details=details)
        self._run.describe(self._lateness, details={**details, **own})

    def _tick(self, cycle: int, time_ns: int, planned_ns: int) -> None:
        before_ns = self.last_tick_ns if cycle == self._last_cycle + 1 else None  # unknown across dropped records
        self._last_cycle, self.last_tick_ns = cycle, time_ns
        self._planned |= planned_ns != MISSING
        if before_ns is not None:
            self._rows[self._period].extend((cycle, before_ns, time_ns - before_ns))
            planned_ns = before_ns + self.period_ns if planned_ns == MISSING else planned_ns
        if planned_ns != MISSING:
            self._rows[self._lateness].extend((cycle, planned_ns, _since(planned_ns, time_ns)))

    def _stream(self, part: str, kind: str, **details: float) -> str:
        name = f"{self.name}/{part}"
        if name not in self._counts:
            self._counts[name] = 0
            self._run.add_stream(
                name,
                _COLUMNS,
                kind=kind,
                origin="measured",
                error_bound_s=0.0,
                blind_to=["lost", "duplicates", "reordered"],
                details={**self._details, **details},
            )
        return name


def _since(then_ns: int, now_ns: int) -> int:
    """The first is the program's word, and may be anything."""
    return max(min(now_ns - then_ns, _FARTHEST_NS), -_FARTHEST_NS)
