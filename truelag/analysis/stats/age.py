"""The age of a receiver's newest data, over continuous time. It is a saw-tooth, which rises as fast as time passes."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from truelag.core.stream import Ints

Teeth = Callable[[], Iterator[tuple[Ints, Ints]]]
"""Gives the ages at the foot and at the top of each tooth, in batches."""

_MIN_BITS, _MAX_BITS = 8, 16  # of an age, that one walk through the teeth settles


class _Cell(NamedTuple):
    """A range of ages."""

    low_ns: int
    below_ns: int  # the time spent at lesser ages
    rising: int  # the teeth that come into it from below


class Age(NamedTuple):
    teeth: Teeth
    tooth_count: int
    least_ns: int
    most_ns: int
    watched_ns: int
    mean_ns: float

    @classmethod
    def of(cls, teeth: Teeth) -> Age | None:
        """None if there are no teeth."""
        batches = []
        for feet, tops in teeth():
            if len(feet):
                heights = tops - feet
                area = (heights * np.add(tops, feet, dtype=float)).sum() / 2
                batches.append((len(feet), int(feet.min()), int(tops.max()), int(heights.sum()), area))
        if not batches:
            return None
        counts, least, most, watched, areas = zip(*batches)
        return cls(teeth, sum(counts), min(least), max(most), sum(watched), math.fsum(areas) / sum(watched))

    def quantiles_ns(self, shares: list[float]) -> list[float]:
        """For shares below 1. Exact, since the time spent below an age is linear between whole nanoseconds.

        Each round divides the range of ages that a quantile may still have, and keeps one of the parts.
        """
        wanted = [share * self.watched_ns for share in shares]
        cells = [_Cell(self.least_ns, 0, 0)] * len(shares)
        bits = (self.most_ns - self.least_ns).bit_length()
        while bits:
            finer = max(bits - min(max(self.tooth_count.bit_length(), _MIN_BITS), _MAX_BITS), 0)
            parts = self._divided(set(cells), bits, finer)
            rises = []
            for which, cell in enumerate(cells):
                below, rising = parts[cell]
                at = int(np.searchsorted(below, math.floor(wanted[which]), side="right")) - 1
                cells[which] = _Cell(cell.low_ns + (at << finer), int(below[at]), int(rising[at]))
                rises.append(int(rising[at + 1]))
            bits = finer
        return [cell.low_ns + (time - cell.below_ns) / rise for cell, time, rise in zip(cells, wanted, rises)]

    def _divided(self, cells: set[_Cell], bits: int, finer: int) -> dict[_Cell, tuple[Ints, Ints]]:
        """For cells of 2**bits ns, `below_ns` and `rising` at the edges of their parts of 2**finer."""
        size = 1 << (bits - finer)
        # For each part, the feet in it less the tops, and the same for their heights above its low edge.
        sums = {cell: np.zeros((2, size), dtype=np.int64) for cell in cells}
        for batch in self.teeth():
            for corners, count in zip(batch, (np.add, np.subtract)):
                for cell, (net, heights) in sums.items():
                    inside = corners[(corners >= cell.low_ns) & (corners < cell.low_ns + (1 << bits))] - cell.low_ns
                    part = inside >> finer
                    count(net, np.bincount(part, minlength=size), out=net)
                    if finer:
                        above = np.bincount(part, inside & ((1 << finer) - 1), size)
                        count(heights, above.astype(np.int64), out=heights)
        divided = {}
        for cell, (net, heights) in sums.items():
            rising = np.cumsum(np.append(cell.rising, net))
            divided[cell] = np.cumsum(np.append(cell.below_ns, (rising[1:] << finer) - heights)), rising
        return divided
