"""Exact percentiles of a column that may be too long to sort in memory."""

from __future__ import annotations

from typing import Any, Iterator

import numpy as np
from numpy.typing import ArrayLike

from truelag.core.column import Array, Column, Values

MOST_SORTED = 1 << 22
_PIVOTS = 4096


class Ranking:
    """Values as if sorted: `ranking[0]` is the least."""

    def __init__(self, values: Values) -> None:
        column = Column.of(values)
        self._length = len(column)
        self._sorted: Array | _Shelves
        if len(column) <= MOST_SORTED:
            self._sorted = column.whole()
            self._sorted.sort()
        else:
            self._sorted = _Shelves(column)

    def __len__(self) -> int:
        return self._length

    def __getitem__(self, ranks: ArrayLike) -> Any:
        return self._sorted[np.asarray(ranks) % len(self)]

    def quantile(self, shares: ArrayLike) -> Any:
        return interpolated(self, shares)

    def median(self) -> float:
        return float(self[[(len(self) - 1) // 2, len(self) // 2]].mean())


def interpolated(ranked: Ranking | Array, shares: ArrayLike) -> Any:
    """As `np.quantile` to the last bit, of values that are sorted along their first axis."""
    places = np.multiply(shares, len(ranked) - 1)
    below = np.floor(places).astype(np.int64)
    low, high = ranked[np.array([below, np.minimum(below + 1, len(ranked) - 1)])]
    part = np.reshape(places - below, np.shape(places) + (1,) * (np.ndim(low) - np.ndim(places)))
    return np.where(part < 0.5, low + (high - low) * part, high - (high - low) * (1 - part))[()]


def median(values: Values) -> float:
    return Ranking(values).median()


class _Shelves:
    """Some of the values are pivots, and the rest lie on the shelves between them. Only shelves in use are sorted.

    The pivots are drawn at random, which decides how full the shelves are, and nothing of the result.
    """

    def __init__(self, column: Column) -> None:
        self._column = column
        drawn = column[np.random.RandomState(0).randint(len(column), size=_PIVOTS)]
        self._pivots = np.unique(drawn)
        self._edges: Any = sum(edges for _, edges in self._cut_blocks())
        self._fetched: dict[int, Array] = {}

    def _cut_blocks(self) -> Iterator[tuple[Array, Any]]:
        """Each block sorted, and where in it these begin: shelf 0, the copies of pivot 0, shelf 1, and so on."""
        for _, block in self._column.blocks():
            block = np.sort(block)
            sides = np.searchsorted(block, self._pivots), np.searchsorted(block, self._pivots, side="right")
            yield block, np.concatenate(([0], np.column_stack(sides).ravel(), [len(block)]))

    def __getitem__(self, ranks: Array) -> Any:
        parts = (np.searchsorted(self._edges, ranks.ravel(), side="right") - 1).tolist()
        shelves = {part for part in parts if part % 2 == 0}
        if not shelves <= self._fetched.keys():
            self._fetch(shelves)
        values = [
            self._pivots[part // 2] if part % 2 else self._fetched[part][rank - self._edges[part]]
            for part, rank in zip(parts, ranks.ravel())
        ]
        return np.array(values, dtype=self._pivots.dtype).reshape(ranks.shape)[()]

    def _fetch(self, shelves: set[int]) -> None:
        """With those at the ends, and beside a few, which are often asked for next."""
        last = 2 * len(self._pivots)
        beside = {shelf + step for shelf in shelves for step in (-4, -2, 2, 4)} if len(shelves) < 16 else set()
        wanted = sorted(one for one in {0, last, *shelves, *beside} - self._fetched.keys() if 0 <= one <= last)
        found = {shelf: np.empty(self._edges[shelf + 1] - self._edges[shelf], self._pivots.dtype) for shelf in wanted}
        filled = dict.fromkeys(wanted, 0)
        for block, edges in self._cut_blocks():
            for shelf, values in found.items():
                part = block[edges[shelf] : edges[shelf + 1]]
                values[filled[shelf] : filled[shelf] + len(part)] = part
                filled[shelf] += len(part)
        for values in found.values():
            values.sort()
        self._fetched.update(found)
