"""Turn Ctrl-C, SIGTERM and Windows' Ctrl-Break into a request to stop."""

from __future__ import annotations

import contextlib
import os
import signal
import sys
import threading
from typing import Iterator

STOP_SIGNALS = [signal.SIGINT, signal.SIGTERM]
if sys.platform == "win32":
    STOP_SIGNALS.append(signal.SIGBREAK)


class Stop(threading.Event):
    """Signal a request to finish. If `by_keyboard` is true, it was a Ctrl-C that has reached our children too."""

    by_keyboard = False


@contextlib.contextmanager
def stop_on_signals() -> Iterator[Stop]:
    """Yield an event that any of `STOP_SIGNALS` sets, instead of ending the program."""
    stop = Stop()

    def handle(number: int, _: object) -> None:
        stop.by_keyboard = number != signal.SIGTERM and _is_in_foreground()
        stop.set()

    previous_handlers = {number: signal.signal(number, handle) for number in STOP_SIGNALS}
    try:
        yield stop
    finally:
        for number, handler in previous_handlers.items():
            signal.signal(number, handler)


def _is_in_foreground() -> bool:
    """Return whether this process is in its terminal's foreground process group."""
    if sys.platform == "win32":
        return True
    with contextlib.suppress(OSError), open("/dev/tty", "rb", buffering=0) as terminal:
        return os.tcgetpgrp(terminal.fileno()) == os.getpgrp()
    return False
