"""Dealing with other programs."""

from __future__ import annotations

import contextlib
import os
import signal
import sys
import threading
from typing import Iterator


class Stop(threading.Event):
    """A request to finish. One that was typed as Ctrl-C has reached our child programs too."""

    by_keyboard = False


@contextlib.contextmanager
def stop_on_signals() -> Iterator[Stop]:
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
