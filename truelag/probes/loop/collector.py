"""Drain rings into a run, from a process other than the loop's."""

from __future__ import annotations

import contextlib
import itertools
import os
from dataclasses import dataclass
from types import TracebackType
from typing import Iterator

from truelag.core.errors import TruelagError
from truelag.core.files import describe_os_error
from truelag.core.findings import Finding, findings_to_json
from truelag.core.recording import Output, Recording, make_opener, this_host
from truelag.core.units import SECOND, count_of, format_duration
from truelag.probes.loop import host, memory
from truelag.probes.loop.accounting import LoopAccounting, sanitise_name
from truelag.probes.loop.cpu_affinity import CoreAvoidance
from truelag.probes.loop.reader import RingReader
from truelag.probes.sync_watch import SyncWatch
from truelag.system.clocks import now_ns
from truelag.wire import ring

COLLECT_EVERY_S = 0.05
_SILENT_NS, _SILENT_PERIODS = SECOND, 20


@dataclass
class _OpenLoop:
    """Hold the reader, accounting and host sampler of a loop that is being recorded."""

    reader: RingReader
    accounting: LoopAccounting
    sampler: host.HostSampler
    seen_open_ns: int = 0  # when the loop was last seen open


class Collector:
    """Record loops into a run. Call `collect` every `COLLECT_EVERY_S`.

    The run is created when the first loop is found, so a recording that finds none replaces no run.

    Attributes:
        loops: the accounting of every loop so far, by name.
        notes: findings to store in the run.
        launched_pid: a process whose failure the caller reports itself, from its exit status.
    """

    def __init__(self, output: Output, *, force: bool) -> None:
        self._open_run = make_opener(output, force=force)
        self.loops: dict[str, LoopAccounting] = {}
        self.notes: list[Finding] = []
        self._stopped_ns: int | None = None
        self._failures: list[tuple[int, Finding]] = []  # with when each loop was last seen open
        self.launched_pid: int | None = None
        self._open_loops: list[_OpenLoop] = []
        self._seen_paths: set[str] = set()
        self._run: Recording | None = None
        self._stack = contextlib.ExitStack()
        self._sync, self._cores = SyncWatch(), CoreAvoidance()

    def __enter__(self) -> Collector:
        self._stack.enter_context(self._sync)
        self._stack.callback(self._cores.restore)
        self._stack.callback(self._close_readers)
        return self

    def __exit__(
        self, error_type: type[BaseException] | None, error: BaseException | None, traceback: TracebackType | None
    ) -> None:
        if error_type is not None:
            self._stack.__exit__(error_type, error, traceback)  # leaves the run marked as incomplete
            return
        with self._stack:
            for loop in self._open_loops:
                self._finish(loop)
            for accounting in self.loops.values():
                accounting.describe()
            if self._run is not None:
                notes = [*self.notes, *(note for _, note in self._failures), *self._data_loss_findings()]
                self._run.state(notes=findings_to_json(notes))

    @property
    def following(self) -> bool:
        """Return whether any loop is still being recorded."""
        return bool(self._open_loops)

    def follow(self, reader: RingReader) -> None:
        """Start recording a ring."""
        self._open_loops.append(_OpenLoop(reader, self._accounting_for(reader.header), host.HostSampler(reader.pid)))

    def collect(self, folder: str | None = None) -> None:
        """Drain the new records of every loop, after adding any new rings in `folder`."""
        new_readers = sorted(self._open_new(folder), key=lambda reader: reader.header.opened_ns) if folder else []
        for reader in new_readers:
            self._retire_ended()  # a loop that was closed before this one was opened frees its name
            self.follow(reader)
        self._retire_ended()
        for loop in self._open_loops:
            loop.sampler.follow(loop.reader.thread)
        if self._open_loops:
            self._cores.avoid(core for loop in self._open_loops if (core := loop.sampler.core()) is not None)
        for loop in self._open_loops:
            if host.AVAILABLE:
                loop.accounting.add_row("host", host.COLUMNS, loop.sampler.sample())
            self._drain(loop, last=False)
        if self._run is not None:
            self._run.append({})
            self._run.state(clocks=self._clocks())

    def stop(self, *, grace_ns: int = 0) -> None:
        """Note that the recording is being ended from outside.

        From now on, a program that exits with its loop open has not failed. Nor has one that did so in the last
        `grace_ns`.
        """
        if self._stopped_ns is None:
            self._stopped_ns = now = now_ns()
            self._failures = [(seen_ns, note) for seen_ns, note in self._failures if seen_ns < now - grace_ns]
            self.collect()

    def _close_readers(self) -> None:
        while self._open_loops:
            self._open_loops.pop().reader.close()

    def _open_new(self, folder: str) -> Iterator[RingReader]:
        """Yield a reader for each new ring in the folder, and unlink its file."""
        for path in set(memory.rings_in(folder)) - self._seen_paths:
            try:
                reader = RingReader.open(path)
            except FileNotFoundError:
                continue
            except PermissionError:
                self._seen_paths.add(path)
                text = "A loop ran as another user, and was not recorded. Run truelag as the program's own user."
                self.notes.append(Finding("loop-missed", "warning", text))
                continue
            except OSError as error:
                raise TruelagError(f"Cannot record one more loop: {describe_os_error(error, '')}") from error
            if reader is not None:
                try:
                    os.unlink(path)
                except OSError:  # Windows keeps the name of an open file
                    self._seen_paths.add(path)
                yield reader

    def _accounting_for(self, header: ring.Header) -> LoopAccounting:
        """Return the first free accounting with this name, period and deadline, or a new one."""
        if self._run is None:
            self._run = self._stack.enter_context(self._open_run(hosts={"local": this_host()}, clocks=self._clocks()))
        timing = header.period_ns, header.deadline_ns
        for copy in itertools.count(1):
            name = sanitise_name(header.name) + (f"#{copy}" if copy > 1 else "")
            if name not in self.loops:
                self.loops[name] = LoopAccounting(self._run, name, *timing)
            accounting = self.loops[name]
            free = accounting.free_since_ns is not None and accounting.free_since_ns <= header.opened_ns
            if free and (accounting.period_ns, accounting.deadline_ns) == timing:
                break
        accounting.reopen()
        return accounting

    def _retire_ended(self) -> None:
        """Finish each loop that has closed or died, and note those that failed."""
        for loop in list(self._open_loops):
            now = now_ns()
            if (state := loop.reader.state) == ring.OPEN:
                loop.seen_open_ns = now
                continue
            self._finish(loop)
            self._open_loops.remove(loop)
            loop.accounting.free_since_ns = loop.reader.closed_ns or loop.accounting.last_tick_ns or 0
            loop.reader.close()
            is_expected = self._stopped_ns is not None or loop.reader.pid == self.launched_pid
            if state != ring.CLOSED and not is_expected:
                how = "raised an exception in" if state == ring.FAILED else "crashed, or ended without closing,"
                text = f"The program {how} the loop {loop.accounting.name!r}. All that it recorded until then is kept."
                seen_ns = 0 if state == ring.FAILED else loop.seen_open_ns or now
                self._failures.append((seen_ns, Finding("program-failed", "warning", text)))

    def _finish(self, loop: _OpenLoop) -> None:
        """Drain a loop's last records, and note how long its last cycle lasted.

        No tick ends that cycle, so no stream holds it, yet it is where a loop hangs.
        """
        self._drain(loop, last=True)
        accounting, closed_ns = loop.accounting, loop.reader.closed_ns
        end_ns = min(closed_ns or loop.seen_open_ns, self._stopped_ns or 1 << 63)
        silent_ns = end_ns - (accounting.last_tick_ns or end_ns)
        accounting.last_cycle_ns = max(accounting.last_cycle_ns, silent_ns)
        if end_ns != closed_ns and silent_ns > max(_SILENT_NS, _SILENT_PERIODS * accounting.period_ns):
            silence = format_duration(silent_ns / SECOND)
            text = (
                f"The loop {accounting.name!r} was open, but had not ticked for {silence} when "
                "it ended. No statistic includes that last cycle. If the loop was done, close it."
            )
            self.notes.append(Finding("loop-stopped", "warning", text))

    def _drain(self, loop: _OpenLoop, *, last: bool) -> None:
        """Move a loop's new records into the run, and count those that were dropped."""
        before = loop.reader.dropped
        loop.accounting.take(loop.reader.read(last=last), loop.reader.name)
        loop.accounting.dropped += loop.reader.dropped - before
        loop.accounting.flush()

    def _clocks(self) -> dict[str, dict[str, object]]:
        """Return the manifest's `clocks` section."""
        return {"local": {"stamps": "monotonic clock", "sync": self._sync.sync_intervals}}

    def _data_loss_findings(self) -> Iterator[Finding]:
        """Yield a finding for each kind of data that could not be recorded."""
        for name, accounting in self.loops.items():
            if accounting.dropped:
                records = count_of(accounting.dropped, "record")
                text = (
                    f"The loop {name!r} dropped {records}, as the collector fell behind. "
                    "The worst cycle may be among them. Leave the collector some CPU, and record to a local disk."
                )
                yield Finding("dropped-records", "warning", text)
            if accounting.unnamed:
                text = (
                    f"The loop {name!r} used over {ring.NAMES} names of spans and stages, and "
                    f"{count_of(accounting.unnamed, 'record')} had to go. Keep numbers out of those names."
                )
                yield Finding("dropped-records", "warning", text)
        if not host.AVAILABLE:
            yield Finding("no-host-samples", "info", "Without psutil, the host was not recorded beside the loop.")
