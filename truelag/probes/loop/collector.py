"""Draining rings into a run, from a process that is not the loop's."""

from __future__ import annotations

import contextlib
import itertools
import os
from dataclasses import dataclass
from typing import Any, Iterator

from truelag.core.findings import Finding, findings_to_json
from truelag.core.recording import Output, Recording, make_opener, this_host
from truelag.core.table_schemas import HOST_COLUMNS
from truelag.core.units import SECOND, count_of, format_duration
from truelag.probes.loop import host, memory
from truelag.probes.loop.accounting import Ledger, plain_name
from truelag.probes.loop.cpu_affinity import Aside
from truelag.probes.loop.reader import RingReader
from truelag.probes.sync_watch import SyncWatch
from truelag.wire import ring

EVERY_S = 0.05
_SILENT_NS, _SILENT_PERIODS = SECOND, 20


@dataclass
class _Followed:
    reader: RingReader
    ledger: Ledger
    sampler: host.HostSampler
    seen_open_ns: int = 0


class Collector:
    """Call `collect` every `EVERY_S`. The run is made when the first loop is found, so that none replaces no run."""

    def __init__(self, output: Output, *, force: bool) -> None:
        self._open = make_opener(output, force=force)
        self.ledgers: dict[str, Ledger] = {}
        self.notes: list[Finding] = []
        self._stopped_ns: int | None = None
        self._failures: list[tuple[int, Finding]] = []  # with when each loop was last seen open
        self.answered_for: int | None = None  # a process whose exit status tells how it ended
        self._followed: list[_Followed] = []
        self._taken: set[str] = set()
        self._run: Recording | None = None
        self._stack = contextlib.ExitStack()
        self._sync, self._aside = SyncWatch(), Aside()

    def __enter__(self) -> Collector:
        self._stack.enter_context(self._sync)
        self._stack.callback(self._aside.undo)
        self._stack.callback(self._let_go)
        return self

    def __exit__(self, error_type: Any, *error: Any) -> None:
        if error_type is not None:
            self._stack.__exit__(error_type, *error)  # which leaves the run marked as cut short
            return
        with self._stack:
            for one in self._followed:
                self._finish(one)
            for ledger in self.ledgers.values():
                ledger.describe()
            if self._run is not None:
                notes = [*self.notes, *(note for _, note in self._failures), *self._shortcomings()]
                self._run.state(notes=findings_to_json(notes))

    @property
    def following(self) -> bool:
        return bool(self._followed)

    def follow(self, reader: RingReader) -> None:
        header = reader.header
        thread = header.thread if reader.pid == header.pid else reader.pid
        sampler = host.HostSampler(reader.pid, thread)
        self._followed.append(_Followed(reader, self._ledger(header), sampler))

    def collect(self, folder: str | None = None) -> None:
        """Take what is new, and also any new rings in the folder."""
        fresh = sorted(self._open_new(folder), key=lambda reader: reader.header.opened_ns) if folder else []
        for reader in fresh:
            self._retire()  # a loop that was closed before this one was opened hands its name on
            self.follow(reader)
        self._retire()
        if self._followed:
            self._aside.keep_off(core for one in self._followed if (core := one.sampler.core()) is not None)
        for one in self._followed:
            if host.AVAILABLE:
                one.ledger.add_row("host", HOST_COLUMNS, one.sampler.sample())
            self._drain(one, last=False)
        if self._run is not None:
            self._run.append({})
            self._run.state(clocks=self._clocks())

    def stop(self, *, excusing_ns: int = 0) -> None:
        """The recording is being ended from outside, so a program that leaves its loop open from now on was asked to.

        So was one that did so in the last `excusing_ns`.
        """
        if self._stopped_ns is None:
            self._stopped_ns = now = memory.now_ns()
            self._failures = [(seen_ns, note) for seen_ns, note in self._failures if seen_ns < now - excusing_ns]
            self.collect()

    def _let_go(self) -> None:
        while self._followed:
            self._followed.pop().reader.close()

    def _open_new(self, folder: str) -> Iterator[RingReader]:
        for path in set(memory.rings_in(folder)) - self._taken:
            try:
                reader = RingReader.open(path)
            except FileNotFoundError:
                continue
            except PermissionError:
                self._taken.add(path)
                text = "A loop ran as another user, and was not recorded. Run truelag as the program's own user."
                self.notes.append(Finding("loop-missed", "warning", text))
                continue
            if reader is not None:
                try:
                    os.unlink(path)
                except OSError:  # Windows keeps the name of an open file
                    self._taken.add(path)
                yield reader

    def _ledger(self, header: ring.Header) -> Ledger:
        """The first free one of this name that has this period and deadline."""
        if self._run is None:
            self._run = self._stack.enter_context(self._open(hosts={"local": this_host()}, clocks=self._clocks()))
        plan = header.period_ns, header.deadline_ns
        for copy in itertools.count(1):
            name = plain_name(header.name) + (f"#{copy}" if copy > 1 else "")
            if name not in self.ledgers:
                self.ledgers[name] = Ledger(self._run, name, *plan)
            ledger = self.ledgers[name]
            free = ledger.free_since_ns is not None and ledger.free_since_ns <= header.opened_ns
            if free and (ledger.period_ns, ledger.deadline_ns) == plan:
                break
        ledger.reopen()
        return ledger

    def _retire(self) -> None:
        for one in list(self._followed):
            now = memory.now_ns()
            if (state := one.reader.state) == ring.OPEN:
                one.seen_open_ns = now
                continue
            self._finish(one)
            self._followed.remove(one)
            one.ledger.free_since_ns = one.reader.closed_ns or one.ledger.last_tick_ns or 0
            one.reader.close()
            excused = self._stopped_ns is not None or one.reader.pid == self.answered_for
            if state != ring.CLOSED and not excused:
                how = "raised an exception in" if state == ring.FAILED else "crashed, or ended without closing,"
                text = f"The program {how} the loop {one.ledger.name!r}. All that it recorded until then is kept."
                seen_ns = 0 if state == ring.FAILED else one.seen_open_ns or now
                self._failures.append((seen_ns, Finding("program-failed", "warning", text)))

    def _finish(self, one: _Followed) -> None:
        """No tick ends the last cycle, so no stream holds it. Yet a loop that hangs does so there."""
        self._drain(one, last=True)
        ledger, closed_ns = one.ledger, one.reader.closed_ns
        end_ns = min(closed_ns or one.seen_open_ns, self._stopped_ns or 1 << 63)
        silent_ns = end_ns - (ledger.last_tick_ns or end_ns)
        ledger.last_cycle_ns = max(ledger.last_cycle_ns, silent_ns)
        if end_ns != closed_ns and silent_ns > max(_SILENT_NS, _SILENT_PERIODS * ledger.period_ns):
            text = (
                f"The loop {ledger.name!r} was open, but had not ticked for {format_duration(silent_ns / SECOND)} when "
                "it ended. No figure holds that last cycle. If the loop was done, close it."
            )
            self.notes.append(Finding("loop-stopped", "warning", text))

    def _drain(self, one: _Followed, *, last: bool) -> None:
        before = one.reader.dropped
        one.ledger.take(one.reader.read(last=last), one.reader.name)
        one.ledger.dropped += one.reader.dropped - before
        one.ledger.flush()

    def _clocks(self) -> dict[str, Any]:
        return {"local": {"stamps": "monotonic clock", "sync": self._sync.spells}}

    def _shortcomings(self) -> Iterator[Finding]:
        for name, ledger in self.ledgers.items():
            if ledger.dropped:
                text = (
                    f"The loop {name!r} dropped {count_of(ledger.dropped, 'record')}, as the collector fell behind. "
                    "The worst cycle may be among them. Leave the collector some CPU, and record to a local disk."
                )
                yield Finding("dropped-records", "warning", text)
            if ledger.unnamed:
                text = (
                    f"The loop {name!r} used over {ring.NAMES} names of spans and stages, and "
                    f"{count_of(ledger.unnamed, 'record')} had to go. Keep numbers out of those names."
                )
                yield Finding("dropped-records", "warning", text)
        if not host.AVAILABLE:
            yield Finding("no-host-samples", "info", "Without psutil, the host was not recorded beside the loop.")
