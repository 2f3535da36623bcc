"""Compute the distribution, over continuous time, of the age of a receiver's newest message.

The age is a sawtooth. Each of its segments begins when a message arrives, and rises as fast as time passes until a
newer message arrives.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from truelag.core.stream import Ints

Segments = Callable[[], Iterator[tuple[Ints, Ints]]]
"""A function that yields the start ages and the end ages of the segments, in nanoseconds and in batches."""

_MIN_BITS, _MAX_BITS = 8, 16  # how many bits of a quantile one pass over the segments determines


class _Bin(NamedTuple):
    """Describe a range of ages by its lower edge."""

    low_ns: int
    below_ns: int  # the time spent at ages below the edge
    crossings: int  # the number of segments that rise through the edge


class AgeDistribution(NamedTuple):
    """Hold the extremes and the mean of the age, and the segments from which its quantiles are computed."""

    segments: Segments
    segment_count: int
    min_ns: int
    max_ns: int
    duration_ns: int  # of all segments together
    mean_ns: float

    @classmethod
    def of(cls, segments: Segments) -> AgeDistribution | None:
        """Return the distribution of these segments, or None if there are none."""
        batches = []
        for start_age, end_age in segments():
            if len(start_age):
                lengths = end_age - start_age
                area = (lengths * np.add(end_age, start_age, dtype=float)).sum() / 2
                batches.append((len(start_age), int(start_age.min()), int(end_age.max()), int(lengths.sum()), area))
        if not batches:
            return None
        counts, minima, maxima, durations, areas = zip(*batches)
        return cls(segments, sum(counts), min(minima), max(maxima), sum(durations), math.fsum(areas) / sum(durations))

    def quantiles_ns(self, shares: list[float]) -> list[float]:
        """Return the age below which each share of the time is spent, for shares below 1.

        Each pass splits the bin that holds a quantile, and keeps one of the parts. The result is exact, because the
        time spent below an age is linear between whole nanoseconds.
        """
        targets_ns = [share * self.duration_ns for share in shares]
        bins = [_Bin(self.min_ns, 0, 0)] * len(shares)
        bits = (self.max_ns - self.min_ns).bit_length()
        while bits:
            part_bits = max(bits - min(max(self.segment_count.bit_length(), _MIN_BITS), _MAX_BITS), 0)
            parts = self._split(set(bins), bits, part_bits)
            slopes = []
            for index, current in enumerate(bins):
                below, crossings = parts[current]
                at = int(np.searchsorted(below, math.floor(targets_ns[index]), side="right")) - 1
                bins[index] = _Bin(current.low_ns + (at << part_bits), int(below[at]), int(crossings[at]))
                slopes.append(int(crossings[at + 1]))
            bits = part_bits
        return [one.low_ns + (target - one.below_ns) / slope for one, target, slope in zip(bins, targets_ns, slopes)]

    def _split(self, bins: set[_Bin], bits: int, part_bits: int) -> dict[_Bin, tuple[Ints, Ints]]:
        """Split bins of 2**bits ns into parts of 2**part_bits ns. Return `below_ns` and `crossings` at every edge."""
        size = 1 << (bits - part_bits)
        # Row 0 counts the start ages in each part, minus the end ages. Row 1 sums their offsets from the part's lower
        # edge in the same way.
        sums = {one: np.zeros((2, size), dtype=np.int64) for one in bins}
        for batch in self.segments():
            for ages, accumulate in zip(batch, (np.add, np.subtract)):
                for one, (net, offsets) in sums.items():
                    inside = ages[(ages >= one.low_ns) & (ages < one.low_ns + (1 << bits))] - one.low_ns
                    part = inside >> part_bits
                    accumulate(net, np.bincount(part, minlength=size), out=net)
                    if part_bits:
                        above = np.bincount(part, inside & ((1 << part_bits) - 1), size)
                        accumulate(offsets, above.astype(np.int64), out=offsets)
        edges = {}
        for one, (net, offsets) in sums.items():
            crossings = np.cumsum(np.append(one.crossings, net))
            edges[one] = np.cumsum(np.append(one.below_ns, (crossings[1:] << part_bits) - offsets)), crossings
        return edges
