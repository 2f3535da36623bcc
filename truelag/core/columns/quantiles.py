"""Exact percentiles of a column that may be too long to sort in memory."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from truelag.core.columns.lazy import Array, Column, Values

MAX_SORTED = 1 << 21
_SAMPLE_SIZE, _PIVOTS = 1 << 19, 1 << 12
_DEVIATIONS = 4  # of a rank's place in a sample
_FEW_BUCKETS = 8  # shelves


class Ranking:
    """Values as if sorted: `ranking[0]` is the least."""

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
    """As `np.quantile` to the last bit, of values that are sorted along their first axis."""
    places = np.multiply(shares, len(ranked) - 1)
    below = np.floor(places).astype(np.int64)
    low, high = ranked[np.array([below, np.minimum(below + 1, len(ranked) - 1)])]
    part = np.reshape(places - below, np.shape(places) + (1,) * (np.ndim(low) - np.ndim(places)))
    return np.where(part < 0.5, low + (high - low) * part, high - (high - low) * (1 - part))[()]


def median(values: Values) -> float:
    return Ranking(values).median()


class _Bucket(NamedTuple):
    """All the values from `low` to `high`. Those two are only counted, since most of a column may equal one."""

    low: Any
    high: Any
    ranks: list[int]  # of the first copy of `low`, of the first between them, and past the last copy of `high`
    between: Array

    def holds(self, rank: int) -> bool:
        return self.ranks[0] <= rank < self.ranks[2]

    def value(self, rank: int) -> Any:
        at = rank - self.ranks[1]
        return self.low if at < 0 else self.between[at] if at < len(self.between) else self.high


class _RankBuckets:
    """Sorts only the values around the ranks that are asked for.

    A random sample says where to look. That decides how long it takes, and nothing of the result.
    """

    def __init__(self, column: Column) -> None:
        self._column = column
        random, drawn, ends = np.random.RandomState(0), [], []
        for _, block in column.blocks():
            drawn.append(block[random.randint(len(block), size=len(block) * _SAMPLE_SIZE // len(column))])
            ends += [block.min(), block.max()]
        self._sample = np.sort(np.concatenate([*drawn, [min(ends), max(ends)]]))
        self._shelves = [
            _Bucket(value, value, [rank, rank, rank + 1], self._sample[:0])
            for rank, value in ((0, min(ends)), (len(column) - 1, max(ends)))
        ]

    def __getitem__(self, ranks: Array) -> Any:
        wanted = ranks.ravel().tolist()
        for look in (self._likely, self._certain):
            if missing := [rank for rank in wanted if not any(shelf.holds(rank) for shelf in self._shelves)]:
                self._fetch(look(np.unique(missing)))
        values = [next(shelf.value(rank) for shelf in self._shelves if shelf.holds(rank)) for rank in wanted]
        return np.array(values, dtype=self._sample.dtype).reshape(ranks.shape)[()]

    def _likely(self, ranks: Array) -> list[tuple[Any, Any]]:
        """Spans of values that all but surely hold the ranks. None, if they would take in much of the column."""
        size = len(self._sample)
        reach = int(_DEVIATIONS * size**0.5 / 2) + 1
        places = np.unique(ranks * size // len(self._column) // reach) * reach
        spans = [(self._sample[max(at - reach, 0)], self._sample[min(at + 2 * reach, size - 1)]) for at in places]
        return spans if len(spans) <= _FEW_BUCKETS else []

    def _certain(self, ranks: Array) -> list[tuple[Any, Any]]:
        """Narrow spans that hold them, at the cost of sorting every block."""
        pivots = np.unique(np.append(self._sample[:: max(len(self._sample) // _PIVOTS, 1)], self._sample[-1]))
        up_to = sum(np.searchsorted(np.sort(block), pivots, side="right") for _, block in self._column.blocks())
        return [(pivots[max(at - 1, 0)], pivots[at]) for at in np.unique(np.searchsorted(up_to, ranks, side="right"))]

    def _fetch(self, spans: list[tuple[Any, Any]]) -> None:
        if not spans:
            return
        ranks = np.zeros((len(spans), 3), dtype=np.int64)
        parts: list[list[Array]] = [[] for _ in spans]
        for _, block in self._column.blocks():
            counts, found = (_split_by_masks if len(spans) <= _FEW_BUCKETS else _split_by_sorting)(block, spans)
            ranks += counts
            for part, values in zip(parts, found):
                part.append(values)
        for span, own, part in zip(spans, ranks.tolist(), parts):
            self._shelves.append(_Bucket(*span, own, np.sort(np.concatenate(part))))
            part.clear()


def _split_by_masks(block: Array, spans: list[tuple[Any, Any]]) -> tuple[Array, list[Array]]:
    """A block's part in each shelf's `ranks` and `between`."""
    counts = [[np.count_nonzero(flags) for flags in (block < low, block <= low, block <= high)] for low, high in spans]
    return np.array(counts), [block[(block > low) & (block < high)] for low, high in spans]


def _split_by_sorting(block: Array, spans: list[tuple[Any, Any]]) -> tuple[Array, list[Array]]:
    """The same, and quicker for many shelves."""
    block = np.sort(block)
    below, up_to = (np.searchsorted(block, spans), np.searchsorted(block, spans, side="right"))
    found = [block[begin:end].copy() for begin, end in zip(up_to[:, 0].tolist(), below[:, 1].tolist())]
    return np.column_stack((below[:, 0], up_to)), found
