"""Bound an unknown curve by points that all lie above it. Every clock fit uses this geometry.

Each message gives such a point, because it proves that the clock offset is no greater than its apparent delay.
"""

from __future__ import annotations

from typing import NamedTuple, Tuple

import numpy as np
from numpy.typing import ArrayLike

from truelag.core.columns.lazy import Values
from truelag.core.errors import TruelagError
from truelag.core.stream import Floats, Ints

PPM = 1e-6
WANDER_PPM = 2.0
"""The assumed maximum deviation of an unsteered quartz clock's rate from its mean."""


LazyPoints = Tuple[Values, Values]
"""The times and values of points that may be too many to hold as arrays."""


class Points(NamedTuple):
    """Hold the times and values of points in memory, as arrays of shape (n,)."""

    times: Floats
    values: Floats

    def detrended(self, slope: float) -> Floats:
        """Return the values with a line of this slope subtracted."""
        return self.values - slope * self.times

    def block_minima(self, size: int, slope: float) -> Points:
        """Return the lowest point of each block of `size` consecutive ones, after detrending by `slope`."""
        detrended = self.detrended(slope)
        blocks = np.append(detrended, np.full(-len(detrended) % size, np.inf)).reshape(-1, size)
        chosen = blocks.argmin(axis=1) + size * np.arange(len(blocks))
        return Points(self.times[chosen], self.values[chosen])

    def hull_slope(self) -> float | None:
        """Return the slope of the lower convex hull at the mean time, or None if all points have the same time.

        That edge of the hull is the line below all points that is nearest to them.
        """
        early = self.times < self.times.mean()
        if early.all() or not early.any():
            return None
        return lower_tangent_slope(*((self.times[side], self.values[side]) for side in (early, ~early)))


def lower_tangent_slope(left: LazyPoints, right: LazyPoints) -> float:
    """Return the slope of the line that touches both sets of points from below. All of `left` precede `right`."""
    slope, chord = 0.0, None
    for _ in range(64):  # each round lowers the chord between the sets, and a few reach the hull
        ends = [int((values - slope * times).argmin()) for times, values in (left, right)]
        if ends == chord:
            break
        chord = first, second = ends
        slope = float((right[1][second] - left[1][first]) / (right[0][second] - left[0][first]))
    return slope


class UpperBound:
    """Bound from above any curve that passes below all points, with a slope from `min_slope` to `max_slope`."""

    def __init__(self, points: Points, min_slope: float, max_slope: float) -> None:
        if np.any(np.diff(points.times) < 0):
            order = np.argsort(points.times, kind="stable")
            points = Points(points.times[order], points.values[order])
        self._times, self._min_slope, self._max_slope = points.times, min_slope, max_slope
        self._from_past = np.minimum.accumulate(np.append(np.inf, points.detrended(max_slope)))
        self._from_future = np.minimum.accumulate(np.append(points.detrended(min_slope), np.inf)[::-1])[::-1]

    def __call__(self, times: Floats) -> Floats:
        """Return the highest value that the curve can have at each time."""
        index = np.searchsorted(self._times, times)
        heights: Floats = np.minimum(
            self._from_past[index] + self._max_slope * times, self._from_future[index] + self._min_slope * times
        )
        return heights


def as_int64_arrays(**given: ArrayLike) -> list[Ints]:
    """Return a caller's sequences as int64 arrays, or raise an error unless they are equally long and integral.

    Floats are accepted only in the range where they hold integers exactly.
    """
    arrays = []
    for name, values in given.items():
        array = np.atleast_1d(np.asarray(values))
        exact = array.dtype.kind in "iu" or (array.dtype.kind == "f" and np.all(np.abs(array) < 2**53))
        if array.ndim != 1 or not exact or (array.dtype.kind == "f" and np.any(array % 1)):
            raise TruelagError(
                f"{name} must be a sequence of int64, not {array.dtype} of shape {array.shape}. Give times as whole "
                "nanoseconds, and leave out the messages that were lost."
            )
        arrays.append(array.astype(np.int64, copy=False))
    if len({len(array) for array in arrays}) > 1:
        raise TruelagError(f"{', '.join(given)} must be equally long, not {[len(array) for array in arrays]}.")
    return arrays


def wander_from_ppm(wander_ppm: float) -> float:
    """Validate a caller's `wander_ppm`, and return it as a ratio."""
    if not 0 < wander_ppm < 1e6:
        raise TruelagError(f"wander_ppm must be above 0 and below a million, not {wander_ppm!r}.")
    return wander_ppm * PPM
