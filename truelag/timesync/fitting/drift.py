"""Measure a steady drift in the lower envelope of a series of delays or offsets."""

from __future__ import annotations

import numpy as np

from truelag.core.columns.lazy import Column
from truelag.core.stream import Floats
from truelag.timesync.clock_findings import Drift
from truelag.timesync.fitting.convex_hull import PPM, LazyPoints, lower_tangent_slope
from truelag.timesync.fitting.minimum_delay import split

_BLOCKS, _MIN_POINTS = 16, 64
_QUEUE_DRAIN_SLOPE = -0.9  # after a stall, delays fall as fast as time passes


def find_drift(points: LazyPoints, breaks: list[int]) -> Drift | None:
    """Return the drift of the longest piece between `breaks`, or None unless its floor is a straight, sloping line.

    The times and the values of `points` are in nanoseconds.
    """
    times, lags = map(Column.of, max(split(points, breaks), key=lambda piece: len(piece[0])))
    middle = int(times.searchsorted(np.array([times.mean()]))[0])
    if len(times) < _MIN_POINTS or not 0 < middle < len(times):
        return None
    slope = lower_tangent_slope((times[:middle], lags[:middle]), (times[middle:], lags[middle:]))
    if slope < _QUEUE_DRAIN_SLOPE:
        return None
    floor: Floats = (lags - slope * times).reduceat(np.minimum, np.arange(0, len(times), len(times) // _BLOCKS))
    change_ns = abs(slope) * float(times[-1])
    is_straight = change_ns > 10 * np.quantile(floor - floor.min(), 0.75)
    return Drift(slope / PPM, change_ns) if is_straight else None
