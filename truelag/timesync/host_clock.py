"""This host's clock, as the probes read it. Needs the standard library alone."""

from __future__ import annotations

import functools
import sys
import time
from typing import Callable

from truelag.core.units import SECOND, US

_NOTICED_NS = 2 * US  # a smaller change between two clocks cannot be told from the time it takes to read them
_READINGS = 3  # at most. The first is slow on a cold cache, and any may be interrupted
_SURPRISE_NS = 20 * US
_FASTEST_SLEW = 0.1  # all that the kernel allows

if sys.platform == "linux":  # where the monotonic clock is slewed along with the wall clock
    _read_raw: Callable[[], int] = functools.partial(time.clock_gettime_ns, time.CLOCK_MONOTONIC_RAW)
else:
    _read_raw = time.perf_counter_ns

_RAW_IS_HOST_WIDE = sys.platform == "linux" or sys.version_info >= (3, 10)  # else each process counts from its start


class HostClock:
    """Epoch nanoseconds that nothing steers: the wall clock's time at this object's making, plus the raw time since.

    `lead_ns` is how far the wall clock has got ahead of it, by steps and slewing, as of the last `from_wall`.
    """

    DESCRIPTION = "raw monotonic, set to the wall clock at the start"

    def __init__(self, raw: Callable[[], int] = _read_raw, wall: Callable[[], int] = time.time_ns) -> None:
        self._raw, self._wall = raw, wall
        self._tick = round(time.get_clock_info("time").resolution * SECOND)  # 15.6 ms on Windows
        before, wall_ns, after = min(((raw(), wall(), raw()) for _ in range(8)), key=lambda read: read[2] - read[0])
        self.anchor_ns = wall_ns - (before + after) // 2
        self.lead_ns = self._known_lead = self._trusted_since = 0
        self._known_at, self._slew, self._jumped = wall_ns, 0.0, False

    @property
    def shared_anchor_ns(self) -> int | None:
        """Taken from a stamp, it leaves a time that all processes of this host agree on. None if they have none."""
        return self.anchor_ns if _RAW_IS_HOST_WIDE else None

    def now(self) -> int:
        return self._raw() + self.anchor_ns

    def from_wall(self, stamp_ns: int) -> int:
        """A recent stamp of the wall clock, such as the kernel gives packets, on this clock.

        0 for no stamp, and for one that may be from before a step.
        """
        for _ in range(_READINGS):
            before, wall, after = self._raw(), self._wall(), self._raw()
            if after - before < _NOTICED_NS:
                break
        now = after + self.anchor_ns
        least = wall - now
        if self._slew or self._jumped or not least <= self.lead_ns <= least + after - before + self._tick:
            self._follow(now, least, least + after - before + self._tick)
        converted = stamp_ns - self.lead_ns
        if self._slew:
            converted += round((now - converted) * self._slew / (1 + self._slew))
        return converted if stamp_ns and self._trusted_since <= converted <= now else 0

    def _follow(self, now: int, least: int, most: int) -> None:
        """The lead lies between these. It is where it was heading, unless they rule that out."""
        elapsed = now - self._known_at
        expected = self._known_lead + round(self._slew * elapsed)
        self.lead_ns = min(max(expected, least), most)
        if self.lead_ns != expected and most - least < 2 * _NOTICED_NS:
            self.lead_ns = (least + most) // 2
        surprise, change = abs(self.lead_ns - expected), self.lead_ns - self._known_lead
        jumped_before, self._jumped = self._jumped, surprise > _SURPRISE_NS
        if self._jumped:
            self._trusted_since = now
        if surprise > _NOTICED_NS:
            is_step = self._jumped and not jumped_before  # a hard slew surprises twice in a row
            if not is_step:
                self._slew = change / elapsed if abs(change) < _FASTEST_SLEW * elapsed else 0.0
            self._known_at, self._known_lead = now, self.lead_ns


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
