"""Record the loops of a command that we start, or of a program that is already running."""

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
from truelag.probes.loop.collector import COLLECT_EVERY_S, Collector
from truelag.probes.loop.reader import RingReader
from truelag.system.signals import Stop

_GRACE_S = 15  # between one signal and the next
_SELF_EXIT_S = 1  # the time that a program gets to exit, in case it received the same signal as we did


def record_command(
    command: Sequence[str],
    output: PathLike,
    *,
    force: bool = False,
    duration_ns: int | None = None,
    stop: Stop,
    quiet: bool = False,
) -> int:
    """Run a command, record its loops until all have ended, and return its exit status as a shell would.

    The status is 0 if the program was asked to end and did. With `quiet`, its output goes to standard error.
    """
    with memory.private_folder() as folder, Collector(output, force=force) as collector:
        with wrap_os_errors(command[0], "run it", "Check the command."):
            environment = {**os.environ, memory.FOLDER_VARIABLE: folder}
            process = subprocess.Popen(command, env=environment, stdout=sys.stderr if quiet else None)
        program = _Program(process, stop, duration_ns)
        collector.launched_pid, has_warned = process.pid, False
        try:
            for has_exited in program.poll():
                if program.should_end:
                    collector.stop()
                collector.collect(folder)
                if has_exited and (program.should_end or not collector.following):
                    break
                if has_exited and not has_warned:
                    print(f"{command[0]} has ended, and a loop runs on. Ctrl-C ends the recording.", file=sys.stderr)
                    has_warned = True
        except TruelagError as error:  # the program may be driving a robot, so our failure must not end it
            print(f"The recording has ended, and the program runs on. {error}", file=sys.stderr)
            next(has_exited for has_exited in program.poll() if has_exited)
            raise
        outcome = _describe_exit(process.returncode)
        if program.status:
            text = f"The program {outcome}. All that it recorded until then is kept."
            collector.notes.append(Finding("program-failed", "warning", text))
        if not collector.loops:
            raise TruelagError(
                f"{command[0]} {outcome}, and opened no loop, so no run was written. It must use "
                "truelag.Loop or truelag.h. If it goes through sudo, ssh or a container, run `truelag record` in there."
            )
    return program.status


class _Program:
    """Supervise a program. When its time is up, send it and its descendants SIGINT, then SIGTERM, then SIGKILL."""

    def __init__(self, process: subprocess.Popen[bytes], stop: Stop, duration_ns: int | None) -> None:
        self._process, self._stop = process, stop
        self._signal_at = time.monotonic() + (math.inf if duration_ns is None else duration_ns / SECOND)
        self._signals_sent = 0

    @property
    def should_end(self) -> bool:
        """Return whether the duration has passed or a stop was requested."""
        return bool(self._signals_sent) or self._stop.is_set() or time.monotonic() >= self._signal_at

    @property
    def status(self) -> int:
        """Return the exit status as a shell would, or 0 if a requested SIGINT or SIGTERM ended the program."""
        code = self._process.returncode
        status = 128 - code if code < 0 else code
        return 0 if self.should_end and status - 128 in (signal.SIGINT, signal.SIGTERM) else status

    def poll(self) -> Iterator[bool]:
        """Yield whether the program has exited, every `COLLECT_EVERY_S`, and signal it when that is due."""
        while True:
            time.sleep(COLLECT_EVERY_S)
            # Ctrl-C at the keyboard has reached it too, and many programs take a second one for "skip the shutdown".
            if self._stop.is_set() and not self._stop.by_keyboard and not self._signals_sent:
                self._signal_at = min(self._signal_at, time.monotonic() + _SELF_EXIT_S)
            due = time.monotonic() >= self._signal_at
            yield self._process.poll() is not None
            if due:
                self._send_next_signal()

    def _send_next_signal(self) -> None:
        self._signals_sent += 1
        self._signal_at = time.monotonic() + _GRACE_S
        number = signal.SIGTERM
        if sys.platform != "win32":
            number = {1: signal.SIGINT, 2: signal.SIGTERM}.get(self._signals_sent, signal.SIGKILL)
        for pid in host.process_tree(self._process.pid) if self._process.poll() is None else ():
            with contextlib.suppress(OSError):
                os.kill(pid, number)


def _describe_exit(code: int) -> str:
    """Return the phrase that describes a `subprocess` return code."""
    if code >= 0:
        return f"ended with status {code}"
    return f"was ended by signal {-code} ({signal.strsignal(-code)})"


def record_running(name: str, output: Output, *, force: bool, duration_ns: int, stop: threading.Event) -> None:
    """Record every running loop of this name, until the duration has passed or all have ended."""
    if sys.platform != "linux":
        raise TruelagError(f"loop:{name}: attaching needs Linux. Start the program with `truelag record`.")
    with Collector(output, force=force) as collector:
        running = list(_open_running_rings())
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
        while collector.following and time.monotonic() < end and not stop.wait(COLLECT_EVERY_S):
            collector.collect()
        collector.stop()


def _open_running_rings() -> Iterator[RingReader]:
    """Yield one reader for each ring that a running program has open."""
    seen = set()
    for pid, path in sorted(memory.running_rings()):
        with contextlib.suppress(OSError):
            file = os.stat(path)
            if (file.st_dev, file.st_ino) not in seen and (reader := RingReader.open(path, pid)):
                seen.add((file.st_dev, file.st_ino))  # a forked child also has its parent's ring open
                yield reader
