"""Compute exact percentiles of a column that may be too long to sort in memory."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from truelag.core.columns.lazy import Array, Column, Values

MAX_SORTED = 1 << 21
_SAMPLE_SIZE, _PIVOTS = 1 << 19, 1 << 12
_DEVIATIONS = 4  # standard deviations of a rank's position in the sample that a bucket allows for
_FEW_BUCKETS = 8


class Ranking:
    """Index values by rank, as if they were sorted: `ranking[0]` is the minimum."""

    def __init__(self, values: Values) -> None:
        column = Column.of(values)
        self._length = len(column)
        self._sorted: Array | _RankBuckets
        if len(column) <= MAX_SORTED:
            self._sorted = column.to_array()
            self._sorted.sort()
        else:
            self._sorted = _RankBuckets(column)

    def __len__(self) -> int:
        return self._length

    def __getitem__(self, ranks: ArrayLike) -> Any:
        return self._sorted[np.asarray(ranks) % len(self)]

    def quantile(self, shares: ArrayLike) -> Any:
        return sorted_quantile(self, shares)

    def median(self) -> float:
        return float(self[[(len(self) - 1) // 2, len(self) // 2]].mean())


def sorted_quantile(ranked: Ranking | Array, shares: ArrayLike) -> Any:
    """Return quantiles of values that are sorted along their first axis, equal to `np.quantile` to the last bit."""
    places = np.multiply(shares, len(ranked) - 1)
    below = np.floor(places).astype(np.int64)
    low, high = ranked[np.array([below, np.minimum(below + 1, len(ranked) - 1)])]
    part = np.reshape(places - below, np.shape(places) + (1,) * (np.ndim(low) - np.ndim(places)))
    return np.where(part < 0.5, low + (high - low) * part, high - (high - low) * (1 - part))[()]


def median(values: Values) -> float:
    return Ranking(values).median()


class _Bucket(NamedTuple):
    """Hold all values from `low` to `high`. Those two are only counted, since most of a column may equal one."""

    low: Any
    high: Any
    ranks: list[int]  # of the first copy of `low`, of the first value between, and past the last copy of `high`
    between: Array

    def holds(self, rank: int) -> bool:
        return self.ranks[0] <= rank < self.ranks[2]

    def value(self, rank: int) -> Any:
        at = rank - self.ranks[1]
        return self.low if at < 0 else self.between[at] if at < len(self.between) else self.high


class _RankBuckets:
    """Look up values by rank, sorting only the values around the ranks that are asked for.

    A random sample says where to look. It affects only the time that this takes, and never the result.
    """

    def __init__(self, column: Column) -> None:
        self._column = column
        random, drawn, ends = np.random.RandomState(0), [], []
        for _, block in column.blocks():
            drawn.append(block[random.randint(len(block), size=len(block) * _SAMPLE_SIZE // len(column))])
            ends += [block.min(), block.max()]
        self._sample = np.sort(np.concatenate([*drawn, [min(ends), max(ends)]]))
        self._buckets = [
            _Bucket(value, value, [rank, rank, rank + 1], self._sample[:0])
            for rank, value in ((0, min(ends)), (len(column) - 1, max(ends)))
        ]

    def __getitem__(self, ranks: Array) -> Any:
        wanted = ranks.ravel().tolist()
        for find_ranges in (self._likely_ranges, self._certain_ranges):
            if missing := [rank for rank in wanted if not any(bucket.holds(rank) for bucket in self._buckets)]:
                self._load_buckets(find_ranges(np.unique(missing)))
        values = [next(bucket.value(rank) for bucket in self._buckets if bucket.holds(rank)) for rank in wanted]
        return np.array(values, dtype=self._sample.dtype).reshape(ranks.shape)[()]

    def _likely_ranges(self, ranks: Array) -> list[tuple[Any, Any]]:
        """Return value ranges that almost surely hold the ranks, or none if they would cover much of the column."""
        size = len(self._sample)
        reach = int(_DEVIATIONS * size**0.5 / 2) + 1
        places = np.unique(ranks * size // len(self._column) // reach) * reach
        ranges = [(self._sample[max(at - reach, 0)], self._sample[min(at + 2 * reach, size - 1)]) for at in places]
        return ranges if len(ranges) <= _FEW_BUCKETS else []

    def _certain_ranges(self, ranks: Array) -> list[tuple[Any, Any]]:
        """Return narrow value ranges that surely hold the ranks, at the cost of sorting every block."""
        pivots = np.unique(np.append(self._sample[:: max(len(self._sample) // _PIVOTS, 1)], self._sample[-1]))
        up_to = sum(np.searchsorted(np.sort(block), pivots, side="right") for _, block in self._column.blocks())
        return [(pivots[max(at - 1, 0)], pivots[at]) for at in np.unique(np.searchsorted(up_to, ranks, side="right"))]

    def _load_buckets(self, ranges: list[tuple[Any, Any]]) -> None:
        """Make a bucket for each value range, in one pass through the column."""
        if not ranges:
            return
        ranks = np.zeros((len(ranges), 3), dtype=np.int64)
        parts: list[list[Array]] = [[] for _ in ranges]
        for _, block in self._column.blocks():
            counts, found = (_split_by_masks if len(ranges) <= _FEW_BUCKETS else _split_by_sorting)(block, ranges)
            ranks += counts
            for part, values in zip(parts, found):
                part.append(values)
        for bounds, own, part in zip(ranges, ranks.tolist(), parts):
            self._buckets.append(_Bucket(*bounds, own, np.sort(np.concatenate(part))))
            part.clear()


def _split_by_masks(block: Array, ranges: list[tuple[Any, Any]]) -> tuple[Array, list[Array]]:
    """Return a block's contribution to each bucket: its `ranks`, shape (buckets, 3), and its `between`."""
    counts = [[np.count_nonzero(flags) for flags in (block < low, block <= low, block <= high)] for low, high in ranges]
    return np.array(counts), [block[(block > low) & (block < high)] for low, high in ranges]


def _split_by_sorting(block: Array, ranges: list[tuple[Any, Any]]) -> tuple[Array, list[Array]]:
    """Return what `_split_by_masks` does, by sorting the block, which is quicker for many buckets."""
    block = np.sort(block)
    below, up_to = (np.searchsorted(block, ranges), np.searchsorted(block, ranges, side="right"))
    found = [block[begin:end].copy() for begin, end in zip(up_to[:, 0].tolist(), below[:, 1].tolist())]
    return np.column_stack((below[:, 0], up_to)), found
