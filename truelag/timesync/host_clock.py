"""Read this host's clock as the probes do. Needs the standard library alone."""

from __future__ import annotations

import functools
import sys
import time
from typing import Callable

from truelag.core.units import SECOND, US
from truelag.system import clocks

CONVERSION_ERROR_NS = 5 * US
"""The error allowed for converting a timestamp between two clocks of one host."""

_RESOLUTION_NS = 2 * US  # a smaller change between two clocks cannot be told from the time it takes to read them
_MAX_READINGS = 3  # the first is slow on a cold cache, and any may be interrupted
_MIN_JUMP_NS = 20 * US
_MAX_SLEW = 0.1  # the kernel's limit

if sys.platform == "linux":  # Linux slews the monotonic clock along with the wall clock
    _read_raw: Callable[[], int] = functools.partial(time.clock_gettime_ns, time.CLOCK_MONOTONIC_RAW)
else:
    _read_raw = clocks.now_ns if sys.platform == "win32" else time.perf_counter_ns

_RAW_IS_HOST_WIDE = sys.platform != "darwin" or sys.version_info >= (3, 10)  # else each process counts from its start


class HostClock:
    """Read epoch nanoseconds that nothing steers: the wall time at construction, plus the raw time since.

    `lead_ns` is the wall clock minus this one, as of the last `from_wall`. Steps and slewing change it.
    """

    DESCRIPTION = "raw monotonic, set to the wall clock at the start"

    def __init__(self, raw: Callable[[], int] = _read_raw, wall: Callable[[], int] = clocks.wall_ns) -> None:
        self._raw, self._wall = raw, wall
        self._tick = clocks.WALL_RESOLUTION_NS
        before, wall_ns, after = min(((raw(), wall(), raw()) for _ in range(8)), key=lambda read: read[2] - read[0])
        self.anchor_ns = wall_ns - (before + after) // 2
        self.lead_ns = self._known_offset = self._trusted_since = 0
        self._known_at, self._slew, self._jumped = wall_ns, 0.0, False

    @property
    def shared_anchor_ns(self) -> int | None:
        """Return this clock minus the raw clock that all of the host's processes share, or None if they share none."""
        return self.anchor_ns if _RAW_IS_HOST_WIDE else None

    def now(self) -> int:
        """Return the current time in nanoseconds."""
        return self._raw() + self.anchor_ns

    def from_wall(self, stamp_ns: int) -> int:
        """Convert a recent wall-clock timestamp, such as the kernel gives a packet, to this clock.

        Return 0 if the timestamp is 0, or if it may be from before a step.
        """
        for _ in range(_MAX_READINGS):
            before, wall, after = self._raw(), self._wall(), self._raw()
            if after - before < _RESOLUTION_NS:
                break
        now = after + self.anchor_ns
        low = wall - now
        if self._slew or self._jumped or not low <= self.lead_ns <= low + after - before + self._tick:
            self._track_wall_clock(now, low, low + after - before + self._tick)
        converted = stamp_ns - self.lead_ns
        if self._slew:
            converted += round((now - converted) * self._slew / (1 + self._slew))
        return converted if stamp_ns and self._trusted_since <= converted <= now else 0

    def _track_wall_clock(self, now: int, low: int, high: int) -> None:
        """Update `lead_ns` and the slew rate from a reading that puts the wall clock's offset from `low` to `high`.

        The offset that the slew rate predicts is kept, unless the reading rules it out.
        """
        elapsed = now - self._known_at
        expected = self._known_offset + round(self._slew * elapsed)
        self.lead_ns = min(max(expected, low), high)
        if self.lead_ns != expected and high - low < 2 * _RESOLUTION_NS:
            self.lead_ns = (low + high) // 2
        residual, change = abs(self.lead_ns - expected), self.lead_ns - self._known_offset
        jumped_before, self._jumped = self._jumped, residual > _MIN_JUMP_NS
        if self._jumped:
            self._trusted_since = now
        if residual > _RESOLUTION_NS:
            is_step = self._jumped and not jumped_before  # a fast slew looks like two jumps in a row
            if not is_step:
                self._slew = change / elapsed if abs(change) < _MAX_SLEW * elapsed else 0.0
            self._known_at, self._known_offset = now, self.lead_ns


class FaultyClock(HostClock):
    """Read a clock with a known error, for the demo and for tests. It never sets the real clock.

    Its oscillator is fast by `skew_ppm`. Its wall clock starts `offset_s` ahead, and jumps by `step_s` at
    `step_after_s`.
    """

    def __init__(self, offset_s: float = 0, skew_ppm: float = 0, step_s: float = 0, step_after_s: float = 0) -> None:
        self._offset, self._skew, self._step = round(offset_s * SECOND), skew_ppm * 1e-6, round(step_s * SECOND)
        self._start_ns = clocks.wall_ns()
        self._step_at = self._start_ns + round(step_after_s * SECOND)
        super().__init__(self._skewed_raw, lambda: self._faulty_wall(clocks.wall_ns()))

    def from_wall(self, stamp_ns: int) -> int:
        return super().from_wall(stamp_ns and self._faulty_wall(stamp_ns))

    def _skewed_raw(self) -> int:
        raw = _read_raw()
        return raw + round(raw * self._skew)

    def _faulty_wall(self, wall_ns: int) -> int:
        step = self._step if wall_ns >= self._step_at else 0
        return wall_ns + self._offset + round((wall_ns - self._start_ns) * self._skew) + step
