"""This host's clock, as the probes read it. Needs the standard library alone."""

from __future__ import annotations

import functools
import sys
import time
from typing import Callable

from truelag.core.units import SECOND, US

_NOTICED_NS = 2 * US  # a smaller change between two clocks cannot be told from the time it takes to read them
_SURPRISE_NS = 20 * US
_FASTEST_SLEW = 0.1  # all that the kernel allows

if sys.platform == "linux":  # where the monotonic clock is slewed along with the wall clock
    _read_raw: Callable[[], int] = functools.partial(time.clock_gettime_ns, time.CLOCK_MONOTONIC_RAW)
else:
    _read_raw = time.perf_counter_ns


class HostClock:
    """Epoch nanoseconds that nothing steers: the wall clock's time at this object's making, plus the raw time since."""

    DESCRIPTION = "raw monotonic, set to the wall clock at the start"

    def __init__(self, raw: Callable[[], int] = _read_raw, wall: Callable[[], int] = time.time_ns) -> None:
        self._raw, self._wall = raw, wall
        self._tick = round(time.get_clock_info("time").resolution * SECOND)  # 15.6 ms on Windows
        self._lead = 0
        now, self._lead = self._compare()
        self.anchor_ns = self._lead
        self._known_at, self._known_lead, self._slew = now, self._lead, 0.0
        self._trusted_since = 0

    def now(self) -> int:
        return self._raw() + self.anchor_ns

    def lead(self) -> int:
        """How far the wall clock has got ahead of this one, by steps and slewing."""
        self._follow()
        return self._lead - self.anchor_ns

    def from_wall(self, stamp_ns: int) -> int:
        """A recent stamp of the wall clock, such as the kernel gives packets, on this clock.

        0 for no stamp, and for one that may be from before a step.
        """
        if not stamp_ns:
            return 0
        now = self._follow()
        raw = stamp_ns - self._lead
        if self._slew:
            raw += round((now - raw) * self._slew / (1 + self._slew))
        return raw + self.anchor_ns if self._trusted_since <= raw <= now else 0

    def _follow(self) -> int:
        now, self._lead = self._compare()
        elapsed, change = now - self._known_at, self._lead - self._known_lead
        surprise = abs(change - self._slew * elapsed)
        if surprise > _NOTICED_NS:
            if surprise > _SURPRISE_NS:
                self._trusted_since = now
            self._slew = change / elapsed if abs(change) < _FASTEST_SLEW * elapsed else 0.0
            self._known_at, self._known_lead = now, self._lead
        return now

    def _compare(self) -> tuple[int, int]:
        """The raw time, and the wall clock's lead over it. The lead changes only as far as the reading proves."""
        for _ in range(4):
            before, wall, after = self._raw(), self._wall(), self._raw()
            if after - before <= _NOTICED_NS:
                break
        return after, min(max(self._lead, wall - after), wall + self._tick - before)


class WrongClock(HostClock):
    """A clock with a known error, for the demo and for tests. It sets nothing, and only reads wrongly.

    Its oscillator is fast by `skew_ppm`. Its wall clock starts `offset_s` ahead, and jumps by `step_s` at
    `step_after_s`.
    """

    def __init__(self, offset_s: float = 0, skew_ppm: float = 0, step_s: float = 0, step_after_s: float = 0) -> None:
        self._offset, self._skew, self._step = round(offset_s * SECOND), skew_ppm * 1e-6, round(step_s * SECOND)
        self._began = time.time_ns()
        self._step_at = self._began + round(step_after_s * SECOND)
        super().__init__(self._skewed_raw, lambda: self._misread(time.time_ns()))

    def from_wall(self, stamp_ns: int) -> int:
        return super().from_wall(stamp_ns and self._misread(stamp_ns))

    def _skewed_raw(self) -> int:
        raw = _read_raw()
        return raw + round(raw * self._skew)

    def _misread(self, wall_ns: int) -> int:
        step = self._step if wall_ns >= self._step_at else 0
        return wall_ns + self._offset + round((wall_ns - self._began) * self._skew) + step
