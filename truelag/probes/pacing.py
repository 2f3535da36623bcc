"""When to send, and how to wake on time."""

from __future__ import annotations

import contextlib
import ctypes
import itertools
import os
import random
import select
import socket
import struct
import sys
from typing import Any, Callable, Iterator

from truelag.core.units import SECOND

_CLOCK_MONOTONIC = 1
_ITIMERSPEC = struct.Struct("@4l")  # interval and first expiry, each in seconds and nanoseconds


def schedule(rate_hz: float, duration_ns: int, *, poisson: bool) -> Iterator[int]:
    """Planned send times, in ns from the start. They depend on nothing that happens meanwhile."""
    times: Iterator[float]
    if poisson:
        times = itertools.accumulate((random.expovariate(rate_hz) * SECOND for _ in itertools.count()), initial=0)
    else:
        times = (slot * SECOND / rate_hz for slot in itertools.count())
    return itertools.takewhile(lambda time: time < duration_ns, map(round, times))


def take_realtime_priority() -> bool:
    """Take the lowest real-time priority if allowed, which delays no real-time controller. Says if we have one."""
    if sys.platform != "linux":
        return False
    with contextlib.suppress(OSError):
        if os.sched_getscheduler(0) == os.SCHED_OTHER:
            os.sched_setscheduler(0, os.SCHED_FIFO, os.sched_param(1))
    return os.sched_getscheduler(0) in (os.SCHED_FIFO, os.SCHED_RR)


class Waiter:
    """Sleeps until a deadline or a packet, to the microsecond.

    On Linux the deadline is a timer of its own. Unlike a time-out it has no slack, and it stays set while packets wake
    us, which saves a sixth of a probe's CPU. Elsewhere it is select's time-out: poll's is whole milliseconds.
    """

    def __init__(self, now: Callable[[], int]) -> None:
        self._now = now
        self._timer = -1
        self._deadline: int | None = None
        if sys.platform == "linux":
            libc = ctypes.CDLL(None)
            self._timer, self._set_timer = libc.timerfd_create(_CLOCK_MONOTONIC, os.O_CLOEXEC), libc.timerfd_settime

    def wait(self, sockets: list[socket.socket], deadline: int) -> list[Any]:
        """Those of the sockets that are readable. None is, once the deadline has come."""
        if self._timer < 0:
            return select.select(sockets, (), (), max(deadline - self._now(), 0) / SECOND)[0]
        if deadline != self._deadline:
            left = deadline - self._now()
            if left <= 0:
                return select.select(sockets, (), (), 0)[0]
            self._deadline = deadline
            self._set_timer(self._timer, 0, _ITIMERSPEC.pack(0, 0, left // SECOND, left % SECOND), None)
        watched: list[Any] = [*sockets, self._timer]
        ready = select.select(watched, (), ())[0]
        return ready[:-1] if ready[-1] == self._timer else ready

    def close(self) -> None:
        if self._timer >= 0:
            os.close(self._timer)
