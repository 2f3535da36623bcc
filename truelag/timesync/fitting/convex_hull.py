"""The geometry that every clock fit shares: what points that all lie above an unknown curve say about that curve.

A message proves that one clock leads the other by no more than its apparent delay, so each gives such a point.
"""

from __future__ import annotations

from typing import Any, NamedTuple, Tuple

import numpy as np

from truelag.core.columns.lazy import Values
from truelag.core.errors import TruelagError
from truelag.core.stream import Floats, Ints

PPM = 1e-6
WANDER_PPM = 2.0
"""How far the rate of an unsteered quartz clock is taken to stray from its mean."""


Trace = Tuple[Values, Values]
"""The times and values of points that may be too many to hold as arrays."""


class Points(NamedTuple):
    times: Floats
    values: Floats

    def level(self, slope: float) -> Floats:
        """The values, with this slope taken out."""
        return self.values - slope * self.times

    def lowest(self, size: int, slope: float) -> Points:
        """Of each `size` points in a row, the one that is lowest under this slope."""
        level = self.level(slope)
        blocks = np.append(level, np.full(-len(level) % size, np.inf)).reshape(-1, size)
        chosen = blocks.argmin(axis=1) + size * np.arange(len(blocks))
        return Points(self.times[chosen], self.values[chosen])

    def hull_slope(self) -> float | None:
        """The slope of the lower convex hull at the mean time: that of the line below all points that is nearest them.

        None if all points have one time.
        """
        early = self.times < self.times.mean()
        if early.all() or not early.any():
            return None
        return bridge(*((self.times[side], self.values[side]) for side in (early, ~early)))


def bridge(left: Trace, right: Trace) -> float:
    """The slope of the line that touches both sets of points from below. Those on the left are all the earlier."""
    slope, chord = 0.0, None
    for _ in range(64):  # each round lowers the chord between them; a handful reach the hull
        ends = [int((values - slope * times).argmin()) for times, values in (left, right)]
        if ends == chord:
            break
        chord = one, other = ends
        slope = float((right[1][other] - left[1][one]) / (right[0][other] - left[0][one]))
    return slope


class Ceiling:
    """The highest that a curve can be, if it passes below all points and its slope stays from `least` to `most`."""

    def __init__(self, points: Points, least: float, most: float) -> None:
        if np.any(np.diff(points.times) < 0):
            order = np.argsort(points.times, kind="stable")
            points = Points(points.times[order], points.values[order])
        self._times, self._least, self._most = points.times, least, most
        self._from_past = np.minimum.accumulate(np.append(np.inf, points.level(most)))
        self._from_future = np.minimum.accumulate(np.append(points.level(least), np.inf)[::-1])[::-1]

    def __call__(self, times: Floats) -> Floats:
        at = np.searchsorted(self._times, times)
        heights: Floats = np.minimum(
            self._from_past[at] + self._most * times, self._from_future[at] + self._least * times
        )
        return heights


def whole_numbers(**given: Any) -> list[Ints]:
    """A caller's equally long sequences as int64. Floats are taken only while they are exact."""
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


def checked_wander(wander_ppm: float) -> float:
    if not 0 < wander_ppm < 1e6:
        raise TruelagError(f"wander_ppm must be above 0 and below a million, not {wander_ppm!r}.")
    return wander_ppm * PPM
