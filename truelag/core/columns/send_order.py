"""Sorting a log that is nearly in order, as one of arrivals is, a batch at a time."""

from __future__ import annotations

from functools import cached_property
from typing import NamedTuple

import numpy as np

from truelag.core.columns.lazy import Array, Column
from truelag.core.units import MISSING

_MIN_STRETCH = 32  # rows, on average, for a batch's order to be worth its memory


class Batches:
    """A column's rows in batches, such that every key in one is less than every key in the next.

    There is a batch for each block. The further the keys are from being in order, the less even the batches are.
    """

    def __init__(self, keys: Column) -> None:
        self._keys = keys
        blocks = [
            (begin, begin + len(block), block.min(), block.max(), np.all(block[1:] > block[:-1]))
            for begin, block in keys.blocks()
            if len(block)
        ]
        self._begins, self._ends, self._lows, self._highs, rising = np.array(blocks, dtype=np.int64).reshape(-1, 5).T
        self._cuts = np.unique(self._lows)
        self.rising = bool(rising.all() and np.all(self._lows[1:] > self._highs[:-1]))
        self.span = int(self._highs.max()) - int(self._lows.min()) + 1 if blocks else 0

    def __len__(self) -> int:
        return len(self._cuts)

    def __getitem__(self, at: int) -> tuple[Array, Array]:
        """A batch's rows and their keys, in the column's order."""
        low, high = self._cuts[at], self._cuts[at + 1] - 1 if at + 1 < len(self) else self._highs.max()
        rows, keys = [], []
        for block in np.flatnonzero((self._lows <= high) & (self._highs >= low)):
            values = self._keys.read(int(self._begins[block]), int(self._ends[block]))
            inside = np.flatnonzero((values >= low) & (values <= high))
            rows.append(self._begins[block] + inside)
            keys.append(values[inside])
        return np.concatenate(rows), np.concatenate(keys)


class _Counts(NamedTuple):
    lengths: list[int]  # the messages in each batch
    reordered: int
    duplicates: int


class SendOrder:
    """Which record of a log counts for each message: its first arrival or, with none, its first record."""

    def __init__(self, seq: Column, delay_ns: Column) -> None:
        self._seq, self._delay_ns = seq, delay_ns
        self._batches = Batches(seq)
        self._latest: tuple[int, Array] | None = None
        self._stretches: dict[int, tuple[Array, Array]] = {}  # of rows that follow on: their shifts and lengths

    def __len__(self) -> int:
        return sum(self.tally.lengths)

    @cached_property
    def tally(self) -> _Counts:
        if self._batches.rising:
            return _Counts([len(self._seq)], 0, 0)
        lengths, reordered, duplicates, earliest = [], 0, 0, len(self._seq)
        for at in reversed(range(len(self._batches))):
            rows, arrived, copies = self._sort(at)
            # A message was overtaken if the record of any later one comes before its own.
            backwards = np.append(earliest, rows[arrived][::-1])
            running = np.minimum.accumulate(backwards)
            lengths.append(len(rows))
            firsts = np.append(0, np.flatnonzero(np.diff(rows) != 1) + 1)
            if len(firsts) * _MIN_STRETCH <= len(rows):
                self._stretches[at] = rows[firsts] - firsts, np.diff(firsts, append=len(rows))
            reordered += int(np.count_nonzero(backwards > running))
            duplicates, earliest = duplicates + copies, running[-1]
        return _Counts(lengths[::-1], reordered, duplicates)

    def arranged(self, values: Column) -> Column:
        """From a value for each record, one for each message."""
        if self._batches.rising:
            return values
        lengths = self.tally.lengths
        return Column.from_pieces(
            lengths, lambda at: Column(lengths[at], lambda begin, end: values[self._rows(at)[begin:end]])
        )

    def numbers(self) -> Column:
        """As `arranged(seq)`, without reading the log if no number is skipped."""
        arranged = self.arranged(self._seq)
        return Column.arange(len(self)) + arranged[0] if 0 < len(self) == self._batches.span else arranged

    def _rows(self, at: int) -> Array:
        latest = self._latest
        if latest is None or latest[0] != at:
            if at in self._stretches:
                rows = np.repeat(*self._stretches[at]) + np.arange(self.tally.lengths[at])
            else:
                rows = self._sort(at)[0]
            latest = self._latest = (at, rows)
        return latest[1]

    def _sort(self, at: int) -> tuple[Array, Array, int]:
        """The rows that count in a batch, which of them arrived, and how many further arrivals there were."""
        rows, seq = self._batches[at]
        arrived = self._delay_ns[rows] != MISSING
        order = np.concatenate((np.flatnonzero(arrived), np.flatnonzero(~arrived)))
        order = order[np.argsort(seq[order], kind="stable")]
        seq = seq[order]
        counted = order[np.append(True, seq[1:] != seq[:-1])]
        answered = arrived[counted]
        return rows[counted], answered, int(np.count_nonzero(arrived) - np.count_nonzero(answered))
