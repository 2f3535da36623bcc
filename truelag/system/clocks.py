"""Read the monotonic clock and the wall clock to a microsecond or better, on every system.

On Windows before Python 3.13, `time.monotonic` and `time.time` advance in steps of 15.6 ms. They suit timeouts, but
whatever is measured or paced reads `now_ns` or `wall_ns`.
"""

from __future__ import annotations

import sys
import time
from typing import Callable

from truelag.core.units import MS, SECOND

now_ns: Callable[[], int] = time.monotonic_ns
"""Return the time on a monotonic clock that all of the host's processes share."""

wall_ns: Callable[[], int] = time.time_ns
"""Return the time since the Unix epoch."""

_WINDOWS_STEP_NS = 16 * MS
_UNIX_EPOCH = 11_644_473_600 * 10_000_000  # in Windows' units of 100 ns since 1601

if sys.platform == "win32" and sys.version_info < (3, 13):
    import ctypes

    _kernel32 = ctypes.PyDLL("kernel32")  # keeps the GIL, so that no other thread runs in the middle of a reading

    def _read(function: Callable[[object], object]) -> int:
        """Return the integer that a function of Windows stores in its argument."""
        value = ctypes.c_int64()
        function(ctypes.byref(value))
        return value.value

    def _read_counter() -> int:
        return _read(_kernel32.QueryPerformanceCounter) * SECOND // _COUNTER_HZ

    def _read_wall() -> int:
        return (_read(_kernel32.GetSystemTimePreciseAsFileTime) - _UNIX_EPOCH) * 100

    _COUNTER_HZ = _read(_kernel32.QueryPerformanceFrequency)
    # Before Python 3.10, `perf_counter` starts from zero in each process.
    now_ns, wall_ns = time.perf_counter_ns if sys.version_info >= (3, 10) else _read_counter, _read_wall

MONOTONIC_IS_COARSE = now_ns is not time.monotonic_ns
WALL_RESOLUTION_NS = 100 if MONOTONIC_IS_COARSE else round(time.get_clock_info("time").resolution * SECOND)


class ProgramClock:
    """Convert a program's times to `now_ns`, where `time.monotonic_ns` is coarse and has an origin of its own.

    A program there may use that clock or `time.perf_counter_ns`. The first time that it gives decides which.
    Construction takes two steps of the coarse clock.
    """

    def __init__(
        self,
        now: Callable[[], int] = now_ns,
        coarse: Callable[[], int] = time.monotonic_ns,
        fine: Callable[[], int] = time.perf_counter_ns,
    ) -> None:
        self._now, self._coarse = now, coarse
        self._is_coarse: bool | None = None
        # Each lead is `now` minus that clock. The least reading was the least delayed.
        self._fine_lead_ns = 0 if fine is now else min(-fine() + now() for _ in range(8))
        self._coarse_lead_ns = min(self._lead_at_next_step() for _ in range(2))

    def convert(self, time_ns: int) -> int:
        """Return a recent time of the program's on `now_ns`."""
        time_ns = int(time_ns)
        if self._is_coarse is None:
            self._is_coarse = self._seems_coarse(time_ns)
        if not self._is_coarse:
            return time_ns + self._fine_lead_ns
        # The two clocks may drift apart, so keep the lead within what this reading allows.
        before, coarse_ns, after = self._now(), self._coarse(), self._now()
        self._coarse_lead_ns = min(max(self._coarse_lead_ns, before - coarse_ns - _WINDOWS_STEP_NS), after - coarse_ns)
        return time_ns + self._coarse_lead_ns

    def _seems_coarse(self, time_ns: int) -> bool:
        """Return whether a time is nearer to the coarse clock than to the fine one.

        The two may be only a step apart, and a late cycle's time is then nearer to whichever is behind. So whole
        milliseconds, which the coarse one counts, favour it, and any other time favours the fine one.
        """
        now = self._now()
        from_coarse, from_fine = abs(now - self._coarse_lead_ns - time_ns), abs(now - self._fine_lead_ns - time_ns)
        return from_coarse < from_fine + (-_WINDOWS_STEP_NS if time_ns % MS else SECOND)

    def _lead_at_next_step(self) -> int:
        """Wait for the coarse clock to advance, when it is exact, and return its lead then."""
        old_ns = self._coarse()
        while (new_ns := self._coarse()) == old_ns:
            pass
        return self._now() - new_ns


def request_fine_timers() -> None:
    """Have Windows end this process's waits to the millisecond, and not at its next 15.6 ms tick, until it exits."""
    if sys.platform == "win32":
        import ctypes

        ctypes.WinDLL("winmm").timeBeginPeriod(1)
