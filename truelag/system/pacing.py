"""Plan send times, and wake up punctually for them."""

from __future__ import annotations

import contextlib
import ctypes
import os
import random
import select
import socket
import struct
import sys
from typing import Callable, Iterator

from truelag.core.units import MS, SECOND
from truelag.system.clocks import request_fine_timers

MAX_LATENESS_NS = 100 * MS
"""A send that is later than this is skipped. Catching up on a longer stall would flood the link, and measure that."""

_CLOCK_MONOTONIC = 1
_MAX_EVENTS = 16
_ITIMERSPEC = struct.Struct("@4l")  # interval and first expiry, each in seconds and nanoseconds


def schedule(rate_hz: float, duration_ns: int, *, poisson: bool) -> Iterator[int]:
    """Yield the planned send times in ns from the start. Nothing that happens meanwhile changes them."""
    slot, time = 0, 0.0
    while (time_ns := round(time)) < duration_ns:
        yield time_ns
        slot += 1
        time = time + random.expovariate(rate_hz) * SECOND if poisson else slot * SECOND / rate_hz


def take_realtime_priority() -> bool:
    """Take the lowest real-time priority if allowed, and return whether this thread is now real-time.

    The lowest priority delays no real-time controller. On Windows, this only makes waits end punctually.
    """
    if sys.platform != "linux":
        request_fine_timers()
        return False
    with contextlib.suppress(OSError):
        if os.sched_getscheduler(0) == os.SCHED_OTHER:
            os.sched_setscheduler(0, os.SCHED_FIFO, os.sched_param(1))
    return os.sched_getscheduler(0) in (os.SCHED_FIFO, os.SCHED_RR)


class Waiter:
    """Sleep until a deadline or a packet. `now` returns the time in ns on the deadlines' clock.

    This uses `select`, whose timeout has a resolution of a microsecond. That of `poll` is coarser.
    """

    def __init__(self, now: Callable[[], int]) -> None:
        self._now = now
        self._sockets: dict[int, socket.socket] = {}

    def watch(self, sock: socket.socket) -> None:
        """Add a socket to those that end a wait."""
        self._sockets[sock.fileno()] = sock

    def forget(self, sock: socket.socket) -> None:
        """Stop watching a socket."""
        del self._sockets[sock.fileno()]

    def wait(self, deadline: int) -> list[socket.socket]:
        """Return the readable sockets as soon as there is one, or an empty list at the deadline."""
        return select.select(list(self._sockets.values()), (), (), max(deadline - self._now(), 0) / SECOND)[0]

    def close(self) -> None:
        self._sockets.clear()


class _LinuxWaiter(Waiter):
    """Wait with epoll and a timerfd, which takes a quarter less CPU than `select`.

    The timer has no slack, and stays armed while packets end the waits.
    """

    def __init__(self, now: Callable[[], int]) -> None:
        super().__init__(now)
        libc = ctypes.CDLL(None)
        self._timer, self._set_timer = libc.timerfd_create(_CLOCK_MONOTONIC, os.O_CLOEXEC), libc.timerfd_settime
        self._deadline: int | None = None
        self._epoll = select.epoll()
        self._epoll.register(self._timer, select.EPOLLIN)

    def watch(self, sock: socket.socket) -> None:
        super().watch(sock)
        self._epoll.register(sock, select.EPOLLIN)

    def forget(self, sock: socket.socket) -> None:
        super().forget(sock)
        self._epoll.unregister(sock)

    def wait(self, deadline: int) -> list[socket.socket]:
        timeout = -1
        if deadline != self._deadline:
            remaining_ns = deadline - self._now()
            if remaining_ns > 0:
                self._deadline = deadline
                self._set_timer(
                    self._timer, 0, _ITIMERSPEC.pack(0, 0, remaining_ns // SECOND, remaining_ns % SECOND), None
                )
            else:
                timeout = 0
        ready = []
        for descriptor, _ in self._epoll.poll(timeout, _MAX_EVENTS):
            if descriptor != self._timer:
                ready.append(self._sockets[descriptor])
        return ready

    def close(self) -> None:
        self._epoll.close()
        os.close(self._timer)


def make_waiter(now: Callable[[], int]) -> Waiter:
    """Return the most efficient `Waiter` for this system."""
    return _LinuxWaiter(now) if sys.platform == "linux" else Waiter(now)
