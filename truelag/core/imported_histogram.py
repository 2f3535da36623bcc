"""Hold a stream that another tool kept only as a histogram, or only as its minimum, mean and maximum."""

from __future__ import annotations

import math
from collections import Counter
from fractions import Fraction
from typing import NamedTuple, Sequence


class ImportedHistogram(NamedTuple):
    """Hold counts of values in nanoseconds.

    `bins` counts the lowest values; the others overflowed, or were never kept.
    """

    total: int
    min_ns: int
    mean: float
    max_ns: int
    bins: dict[int, int]
    limit: int  # no value that is not in `bins` is below this

    @classmethod
    def merge(cls, histograms: Sequence[ImportedHistogram]) -> ImportedHistogram:
        """Return the histogram of all their values together."""
        total = sum(one.total for one in histograms)
        limit = min((one.limit for one in histograms if one.unbinned), default=max(one.limit for one in histograms))
        bins: Counter[int] = Counter()
        for one in histograms:
            bins.update({value: count for value, count in one.bins.items() if value <= limit})
        mean = sum(one.mean * one.total for one in histograms) / total
        return cls(
            total, min(one.min_ns for one in histograms), mean, max(one.max_ns for one in histograms), bins, limit
        )

    @property
    def unbinned(self) -> int:
        """Return the number of values that are in no bin."""
        return self.total - sum(self.bins.values())

    def quantile(self, share: float) -> int | None:
        """Return the quantile by nearest rank, or None if it lies beyond the bins."""
        rank, seen = math.ceil(Fraction(str(share)) * self.total), 0
        for value in sorted(self.bins):
            seen += self.bins[value]
            if seen >= rank:
                return value
        return self.max_ns if self.bins and rank == self.total else None

    def count_above(self, ns: float) -> int | None:
        """Return the number of values above `ns`, or None if the bins cannot tell."""
        if ns >= self.max_ns:
            return 0
        if self.unbinned and ns >= self.limit:
            return None
        return self.unbinned + sum(count for value, count in self.bins.items() if value > ns)
