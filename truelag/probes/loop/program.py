"""Start and supervise the program that `record` is given."""

from __future__ import annotations

import contextlib
import math
import os
import signal
import subprocess
import sys
import time
from typing import Iterator, Mapping, Sequence

from truelag.core.errors import TruelagError
from truelag.core.files import wrap_os_errors
from truelag.core.findings import Finding
from truelag.core.units import SECOND
from truelag.probes.loop import host
from truelag.probes.loop.collector import COLLECT_EVERY_S
from truelag.system.signals import Stop

_GRACE_S = 15  # between one signal and the next
_SELF_EXIT_S = 1  # the time that a program gets to exit, in case it received the same signal as we did
# The statuses of a program that Ctrl-C or SIGTERM has ended. On Windows, `os.kill` sets the status to its number.
_INTERRUPTED = (0xC000013A, signal.SIGTERM) if sys.platform == "win32" else (128 + signal.SIGINT, 128 + signal.SIGTERM)


class Program:
    """Start a program. When its time is up, send it and its descendants SIGINT, then SIGTERM, then SIGKILL.

    Windows cannot send Ctrl-C to one program alone, so there they are ended at once.
    """

    def __init__(
        self,
        command: Sequence[str],
        environment: Mapping[str, str],
        stop: Stop,
        duration_ns: int | None,
        *,
        quiet: bool,
    ) -> None:
        with wrap_os_errors(command[0], "run it", "Check the command."):
            self._process = subprocess.Popen(command, env=environment, stdout=sys.stderr if quiet else None)
        self.pid, self._stop = self._process.pid, stop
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
        return 0 if self.should_end and status in _INTERRUPTED else status

    @property
    def outcome(self) -> str:
        """Return the phrase that says how the program ended."""
        if (code := self._process.returncode) >= 0:
            return f"ended with status {code}"
        return f"was ended by signal {-code} ({signal.strsignal(-code)})"

    def failures(self) -> Iterator[Finding]:
        """Yield a finding if the program, which has ended, failed."""
        if self.status:
            text = f"The program {self.outcome}. All that it recorded until then is kept."
            yield Finding("program-failed", "warning", text)

    @contextlib.contextmanager
    def outlasting_errors(self) -> Iterator[None]:
        """Hold back a TruelagError until the program has ended. It may be driving a robot, so ours must not end it."""
        try:
            yield
        except TruelagError as error:
            print(f"The recording has ended, and the program runs on. {error}", file=sys.stderr)
            self.wait()
            raise

    def wait(self) -> None:
        """Supervise the program until it has exited."""
        next(has_exited for has_exited in self.poll() if has_exited)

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
