"""This host's clock, as the probes read it. Needs the standard library alone."""

from __future__ import annotations

import sys
import time

from truelag.core.units import US

_STEP_NS = 2 * US  # a smaller change between the two clocks cannot be told from the time it takes to read them


class HostClock:
    """Epoch nanoseconds that never step: the wall clock's time when this object was made, plus the time since."""

    DESCRIPTION = "monotonic, set to the wall clock at the start"

    def __init__(self) -> None:
        self._anchor = _wall_minus_monotonic()
        self._stepped = 0

    def now(self) -> int:
        return time.perf_counter_ns() + self._anchor

    def wall(self) -> int:
        """The wall clock itself, except on Windows, where it ticks only 64 times a second."""
        return self.now() if sys.platform == "win32" else time.time_ns()

    def from_wall(self, stamp_ns: int) -> int:
        """A recent stamp of the wall clock, such as the kernel gives packets, on this clock.

        Linux slews its wall and monotonic clocks alike, so only a step of the wall clock parts them.
        """
        if abs(time.time_ns() - self.now() - self._stepped) > _STEP_NS:
            stepped = _wall_minus_monotonic() - self._anchor
            if abs(stepped - self._stepped) > _STEP_NS:
                self._stepped = stepped
        return stamp_ns - self._stepped


def _wall_minus_monotonic() -> int:
    """From the least disturbed of a few readings."""
    readings = [(time.perf_counter_ns(), time.time_ns(), time.perf_counter_ns()) for _ in range(4)]
    before, wall, after = min(readings, key=lambda reading: reading[2] - reading[0])
    return wall - (before + after) // 2
