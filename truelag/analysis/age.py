"""The age of a receiver's newest data, over continuous time. It is a saw-tooth, which rises as fast as time passes."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from truelag.core.stream import Ints

Teeth = Callable[[], Iterator[tuple[Ints, Ints]]]
"""Gives the ages at the foot and at the top of each tooth, in batches."""

_GRID = 2048


class Age(NamedTuple):
    teeth: Teeth
    least_ns: int
    most_ns: int
    watched_ns: int
    mean_ns: float

    @classmethod
    def of(cls, teeth: Teeth) -> Age | None:
        """None if there are no teeth."""
        batches = [
            (
                int(feet.min()),
                int(tops.max()),
                int((tops - feet).sum()),
                ((tops - feet) * np.add(tops, feet, dtype=float)).sum(),
            )
            for feet, tops in teeth()
            if len(feet)
        ]
        if not batches:
            return None
        least, most, watched, areas = zip(*batches)
        return cls(teeth, min(least), max(most), sum(watched), math.fsum(areas) / 2 / sum(watched))

    def quantiles_ns(self, shares: list[float]) -> list[float]:
        """For shares below 1. Exact, since the time spent below an age is linear between whole nanoseconds.

        Each round lays a grid over the ages that a quantile may still have, and keeps one of its cells.
        """
        wanted = np.multiply(shares, self.watched_ns)
        each = np.arange(len(shares))
        lows, width = np.full(len(shares), self.least_ns), self.most_ns - self.least_ns
        while True:
            width = -(-width // _GRID)
            grids = lows[:, None] + width * np.arange(_GRID + 1)
            below = self._time_below(grids)
            cells = np.count_nonzero(below <= wanted[:, None], axis=1) - 1
            lows, before, after = grids[each, cells], below[each, cells], below[each, cells + 1]
            if width == 1:
                return [float(age) for age in lows + (wanted - before) / (after - before)]

    def _time_below(self, ages_ns: Ints) -> Ints:
        below = np.zeros_like(ages_ns)
        for feet, tops in self.teeth():
            below += _reach(feet, ages_ns) - _reach(tops, ages_ns)
        return below


def _reach(corners: Ints, ages_ns: Ints) -> Ints:
    """By how much in all each age exceeds the corners below it. If it overflows, a difference is still right."""
    corners = np.sort(corners)
    sums = np.zeros(len(corners) + 1, dtype=np.int64)
    np.cumsum(corners, out=sums[1:])
    counts = np.searchsorted(corners, ages_ns)
    reach: Ints = counts * ages_ns - sums[counts]
    return reach
