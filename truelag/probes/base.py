"""What the probes of motion capture, ROS and policy servers share: their clock, their rows, and their troubles."""

from __future__ import annotations

import struct
import threading
from collections import Counter, defaultdict
from typing import Any, Sequence

from truelag.core.errors import TruelagError
from truelag.core.findings import Finding, findings_to_json
from truelag.core.recording import Opener, Recording
from truelag.core.table_schemas import ALIVE
from truelag.core.units import MS, SECOND, count_of, format_duration
from truelag.probes.settings import Settings
from truelag.timesync.host_clock import HostClock

GREETING_NS = 3 * SECOND
"""How long a server gets to answer at first."""

_FLUSH_EVERY_NS = 100 * MS
_STALL_NS = 500 * MS
_MAX_TABLES = 300


class Feed:
    """Nothing is written before `begin`, so a target that cannot be reached replaces no run."""

    def __init__(self, settings: Settings, output: Opener, stop: threading.Event, origin: str) -> None:
        self.settings, self.origin, self.stop, self._output = settings, origin, stop, output
        self.clock = HostClock()
        self.run: Recording
        self.began_ns: int | None = None
        self.notes: dict[str, Finding] = {}
        self.troubles: Counter[str] = Counter()  # "junk", "stalls" and "restarts"
        self._rows: dict[str, bytearray] = defaultdict(bytearray)
        self._tables: set[str] = set()
        self._flushed_ns = self._heard_ns = self._longest_silence_ns = self._unstamped = 0

    def begin(self) -> None:
        clocks = {"local": {"stamps": HostClock.DESCRIPTION, "anchor_ns": self.clock.shared_anchor_ns}}
        self.run = self._output(hosts={}, clocks=clocks).__enter__()
        self.began_ns = self.clock.now()

    def describe(self, kind: str, **facts: Any) -> None:
        """For one whose streams are worked out from its tables."""
        self.table(ALIVE, ("time_ns",))
        self.run.state(feed={"kind": kind, "origin": self.origin, "source": self.settings.place, **facts})

    def goes_on(self) -> bool:
        """Call it often."""
        self.flush_if_due()
        now = self.clock.now()
        return not self.stop.is_set() and now < (self.began_ns or now) + self.settings.duration_ns

    def flush_if_due(self) -> None:
        if (now := self.clock.now()) >= self._flushed_ns + _FLUSH_EVERY_NS:
            self._flushed_ns = now
            self._flush()

    def unreachable(self, why: str) -> TruelagError:
        return TruelagError(f"{self.settings.place}: {'stopped before it answered.' if self.stop.is_set() else why}")

    def table(self, name: str, columns: Sequence[str]) -> bool:
        """Begin it, unless that is done. False if there are too many already."""
        if name not in self._tables and len(self._tables) >= _MAX_TABLES:
            message = f"Only the first {_MAX_TABLES} topics, subjects or stages were recorded."
            self.notes["tables"] = Finding("not-recorded", "warning", message)
        elif name not in self._tables:
            self._tables.add(name)
            self.run.add_table(name, columns)
        return name in self._tables

    def add(self, name: str, *row: int) -> None:
        self._rows[name] += struct.pack(f"<{len(row)}q", *row)

    def arrival(self, kernel_ns: int) -> int:
        """When a frame came, by the kernel's stamp if there is one. Long waits between them are noted."""
        time_ns = self.clock.from_wall(kernel_ns)
        self._unstamped += not time_ns
        time_ns = time_ns or self.clock.now()
        self._note_silence(time_ns)
        return time_ns

    @property
    def silence_ns(self) -> int:
        return self.clock.now() - (self._heard_ns or self.began_ns or 0)

    def close(self) -> None:
        if self.began_ns is not None:
            if self._heard_ns:
                self._note_silence(self.clock.now())
            self._flush()

    def _note_silence(self, time_ns: int) -> None:
        if self._heard_ns and time_ns - self._heard_ns > _STALL_NS:
            self.troubles["stalls"] += 1
            self._longest_silence_ns = max(self._longest_silence_ns, time_ns - self._heard_ns)
        self._heard_ns = time_ns

    def _flush(self) -> None:
        if self.began_ns is None:
            return
        if ALIVE in self._tables:
            self.add(ALIVE, self.clock.now())
        self.run.append({name: bytes(rows) for name, rows in self._rows.items()})
        self._rows.clear()
        junk, stalls, restarts = (self.troubles[key] for key in ("junk", "stalls", "restarts"))
        longest = format_duration(self._longest_silence_ns / SECOND)
        found = [
            (junk, Finding("junk", "warning", f"{count_of(junk, 'packet')} could not be read, and were left out.")),
            (
                stalls,
                Finding("server-stall", "warning", f"No frame came for up to {longest}, {count_of(stalls, 'time')}."),
            ),
            (restarts, Finding("server-restart", "warning", f"The connection broke {count_of(restarts, 'time')}.")),
            (self._unstamped > 10, _UNSTAMPED),
        ]
        self.run.state(notes=findings_to_json([*self.notes.values(), *(finding for count, finding in found if count)]))


_UNSTAMPED = Finding(
    "user-timestamps", "info", "The kernel did not stamp all arrivals, so they include this program's time to wake."
)
