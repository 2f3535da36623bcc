"""Recording the loops of a command that we start, or of a program that is already running."""

from __future__ import annotations

import contextlib
import math
import os
import signal
import subprocess
import sys
import threading
import time
from typing import Iterator, Sequence

from truelag.core.errors import TruelagError, UnknownNameError
from truelag.core.files import PathLike, wrap_os_errors
from truelag.core.findings import Finding
from truelag.core.recording import Output
from truelag.core.units import SECOND
from truelag.probes.loop import host, memory
from truelag.probes.loop.collector import EVERY_S, Collector
from truelag.probes.loop.reader import RingReader
from truelag.system.signals import Stop

_GRACE_S = 15
_ECHO_S = 1  # for a program that got the same signal as we did to end by itself


def record_command(
    command: Sequence[str],
    output: PathLike,
    *,
    force: bool = False,
    duration_ns: int | None = None,
    stop: Stop,
    quiet: bool = False,
) -> int:
    """Run it to its end, and give its exit status as a shell would: 0 if it was asked to end, and did.

    With `quiet`, what it prints goes to standard error.
    """
    with memory.private_folder() as folder, Collector(output, force=force) as collector:
        with wrap_os_errors(command[0], "run it", "Check the command."):
            environment = {**os.environ, memory.VARIABLE: folder}
            process = subprocess.Popen(command, env=environment, stdout=sys.stderr if quiet else None)
        program = _Program(process, stop, duration_ns)
        collector.answered_for, told = process.pid, False
        try:
            for over in program.waiting():
                if program.is_to_end:
                    collector.stop()
                collector.collect(folder)
                if over and (program.is_to_end or not collector.following):
                    break
                if over and not told:
                    print(f"{command[0]} has ended, and a loop runs on. Ctrl-C ends the recording.", file=sys.stderr)
                    told = True
        except TruelagError as error:  # the program may be driving a robot, and does not end for our sake
            print(f"The recording has ended, and the program runs on. {error}", file=sys.stderr)
            next(over for over in program.waiting() if over)
            raise
        if program.status:
            text = f"The program {_how(process.returncode)}. All that it recorded until then is kept."
            collector.notes.append(Finding("program-failed", "warning", text))
        if not collector.ledgers:
            raise TruelagError(
                f"{command[0]} {_how(process.returncode)}, and opened no loop, so no run was written. It must use "
                "truelag.Loop or truelag.h. If it goes through sudo, ssh or a container, run `truelag record` in there."
            )
    return program.status


class _Program:
    """When its time is up it gets Ctrl-C's signal, then SIGTERM, then SIGKILL, and so do its children."""

    def __init__(self, process: subprocess.Popen[bytes], stop: Stop, duration_ns: int | None) -> None:
        self._process, self._stop = process, stop
        self._due = time.monotonic() + (math.inf if duration_ns is None else duration_ns / SECOND)
        self._signals_sent = 0

    @property
    def is_to_end(self) -> bool:
        return bool(self._signals_sent) or self._stop.is_set() or time.monotonic() >= self._due

    @property
    def status(self) -> int:
        code = self._process.returncode
        status = 128 - code if code < 0 else code
        return 0 if self.is_to_end and status - 128 in (signal.SIGINT, signal.SIGTERM) else status

    def waiting(self) -> Iterator[bool]:
        """Whether it is over, every little while."""
        while True:
            time.sleep(EVERY_S)
            # Ctrl-C at the keyboard has reached it too, and many programs take a second one for "skip the shutdown".
            if self._stop.is_set() and not self._stop.by_keyboard and not self._signals_sent:
                self._due = min(self._due, time.monotonic() + _ECHO_S)
            due = time.monotonic() >= self._due
            yield self._process.poll() is not None
            if due:
                self._signal()

    def _signal(self) -> None:
        self._signals_sent += 1
        self._due = time.monotonic() + _GRACE_S
        number = signal.SIGTERM
        if sys.platform != "win32":
            number = {1: signal.SIGINT, 2: signal.SIGTERM}.get(self._signals_sent, signal.SIGKILL)
        for pid in host.family_of(self._process.pid) if self._process.poll() is None else ():
            with contextlib.suppress(OSError):
                os.kill(pid, number)


def _how(code: int) -> str:
    if code >= 0:
        return f"ended with status {code}"
    return f"was ended by signal {-code} ({signal.strsignal(-code)})"


def record_running(name: str, output: Output, *, force: bool, duration_ns: int, stop: threading.Event) -> None:
    """Record every running loop of this name from now on, until the duration is over or all have ended."""
    if sys.platform != "linux":
        raise TruelagError(f"loop:{name}: attaching needs Linux. Start the program with `truelag record`.")
    with Collector(output, force=force) as collector:
        running = list(_running())
        names = sorted({reader.header.name for reader in running})
        for reader in running:
            if reader.header.name == name:
                reader.skip_to_now()
                collector.follow(reader)
            else:
                reader.close()
        if not names:
            raise TruelagError(
                f"loop:{name}: no loop is running. Start the program first. If it runs as another user, in a container "
                "or with capabilities of its own, attach as root."
            )
        if name not in names:
            raise UnknownNameError(f"loop:{name}", "running loop", name, names)
        end = time.monotonic() + duration_ns / SECOND
        while collector.following and time.monotonic() < end and not stop.wait(EVERY_S):
            collector.collect()
        collector.stop()


def _running() -> Iterator[RingReader]:
    seen = set()
    for pid, path in sorted(memory.running_rings()):
        with contextlib.suppress(OSError):
            file = os.stat(path)
            if (file.st_dev, file.st_ino) not in seen and (reader := RingReader.open(path, pid)):
                seen.add((file.st_dev, file.st_ino))  # a forked child has its parent's too
                yield reader
