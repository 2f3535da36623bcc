"""Dealing with other programs."""

from __future__ import annotations

import contextlib
import os
import shutil
import signal
import subprocess
import sys
import threading
from typing import Iterator

_PATIENCE_S = 3


class Stop(threading.Event):
    """A request to finish. One that was typed as Ctrl-C has reached our child programs too."""

    by_keyboard = False


@contextlib.contextmanager
def stoppable() -> Iterator[Stop]:
    """An event that Ctrl-C or SIGTERM sets, in place of ending the program."""
    stop = Stop()

    def handle(number: int, _: object) -> None:
        stop.by_keyboard = number == signal.SIGINT and _has_the_keyboard()
        stop.set()

    before = {number: signal.signal(number, handle) for number in (signal.SIGINT, signal.SIGTERM)}
    try:
        yield stop
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)


def _has_the_keyboard() -> bool:
    if sys.platform == "win32":
        return True
    with contextlib.suppress(OSError), open("/dev/tty", "rb", buffering=0) as terminal:
        return os.tcgetpgrp(terminal.fileno()) == os.getpgrp()
    return False


def output_of(command: list[str]) -> str | None:
    """Its standard output, which is empty if it failed or hung. None if it is not installed."""
    program = shutil.which(
        command[0], path=os.pathsep.join([*os.get_exec_path(), "/usr/local/sbin", "/usr/sbin", "/sbin"])
    )
    if program is None:
        return None
    try:
        done = subprocess.run(
            [program, *command[1:]],
            stdin=subprocess.DEVNULL,
            capture_output=True,
            timeout=_PATIENCE_S,
            env={**os.environ, "LC_ALL": "C"},
            start_new_session=True,  # so that a Ctrl-C meant for us does not cut its answer short
        )
    except (OSError, subprocess.TimeoutExpired):
        return ""
    return done.stdout.decode(errors="replace")
