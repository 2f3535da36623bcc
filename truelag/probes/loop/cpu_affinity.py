"""Keeping a collector out of the way of the loops that it records.

An ordinary loop that wakes on the core where the collector is working waits for it, a millisecond or more. And under
`chrt` or `taskset`, the collector has inherited the very priority and core that were meant for the loop.
"""

from __future__ import annotations

import contextlib
import os
import sys
import threading
from typing import Any, Callable, Iterable


class Aside:
    """Changes nothing until it is told of a loop, so that a program which is started first inherits what was meant."""

    def __init__(self) -> None:
        self._cores: set[int] | None = None
        if sys.platform == "linux":
            self._inherited = os.sched_getaffinity(0), os.sched_getscheduler(0), os.sched_getparam(0)

    def keep_off(self, taken: Iterable[int]) -> None:
        """Move to other cores than these, if there are any, and preempt nobody there."""
        if sys.platform == "linux":
            own, taken = self._inherited[0], set(taken)
            cores = own - taken or set(range(os.cpu_count() or 1)) - taken or own
            if self._cores is None:
                _for_each_thread(os.sched_setscheduler, os.SCHED_BATCH, os.sched_param(0))
            if cores != self._cores:
                _for_each_thread(os.sched_setaffinity, cores)
            self._cores = cores

    def undo(self) -> None:
        if sys.platform == "linux" and self._cores is not None:
            _for_each_thread(os.sched_setaffinity, self._inherited[0])
            _for_each_thread(os.sched_setscheduler, *self._inherited[1:])


def _for_each_thread(change: Callable[..., None], *arguments: Any) -> None:
    for thread in threading.enumerate():
        with contextlib.suppress(OSError):
            change(thread.native_id or 0, *arguments)
