"""Keep a collector from delaying the loops that it records.

An ordinary loop that wakes on the core where the collector is running waits a millisecond or more. Under `chrt` or
`taskset`, the collector has also inherited the priority and core that were meant for the loop.
"""

from __future__ import annotations

import contextlib
import os
import sys
import threading
from typing import Any, Callable, Iterable


class CoreAvoidance:
    """Manage this process's CPU affinity and scheduling policy, on Linux.

    Nothing changes until `avoid` is called, so a program that is started before that inherits the user's settings.
    """

    def __init__(self) -> None:
        self._cores: set[int] | None = None
        if sys.platform == "linux":
            self._inherited = os.sched_getaffinity(0), os.sched_getscheduler(0), os.sched_getparam(0)

    def avoid(self, busy_cores: Iterable[int]) -> None:
        """Move to other cores than these, if there are any, and use a policy that preempts nothing."""
        if sys.platform == "linux":
            own, busy_cores = self._inherited[0], set(busy_cores)
            cores = own - busy_cores or set(range(os.cpu_count() or 1)) - busy_cores or own
            if self._cores is None:
                _for_each_thread(os.sched_setscheduler, os.SCHED_BATCH, os.sched_param(0))
            if cores != self._cores:
                _for_each_thread(os.sched_setaffinity, cores)
            self._cores = cores

    def restore(self) -> None:
        """Restore the inherited affinity, policy and priority."""
        if sys.platform == "linux" and self._cores is not None:
            _for_each_thread(os.sched_setaffinity, self._inherited[0])
            _for_each_thread(os.sched_setscheduler, *self._inherited[1:])


def _for_each_thread(change: Callable[..., None], *arguments: Any) -> None:
    """Call `change(thread id, *arguments)` for each thread of this process, ignoring OSError."""
    for thread in threading.enumerate():
        with contextlib.suppress(OSError):
            change(thread.native_id or 0, *arguments)
