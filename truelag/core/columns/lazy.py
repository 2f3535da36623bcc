"""Compute on columns one block at a time, so that arithmetic on a long recording takes no memory of its own.

A `Column` reads like an array: `(delays[~lost].diff() > 0).sum()`. Arithmetic, slices and masks give other columns and
compute nothing. Reductions, and indexing by numbers, walk through the blocks and give numbers or arrays.
"""

from __future__ import annotations

import functools
import math
import mmap
import sys
import weakref
from collections import Counter
from typing import TYPE_CHECKING, Any, Callable, Iterator, Sequence, Union

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin
from numpy.typing import NDArray

if TYPE_CHECKING:
    Array = NDArray[Any]
else:
    Array = np.ndarray  # subscripting an array type needs Python 3.9

BLOCK = 1 << 16  # values; a few such arrays fit in a processor's cache
STRIDE = 1 << 10  # values between the checkpoints of a running total. It divides BLOCK
_MAX_KEPT_BLOCKS = 64  # 32 MB of int64
_SPARSE_RATIO = 64  # `patched` caches its replacements if there is at most one in this many values
_MAPPED_AHEAD = 1 << 21  # bytes; the most that the kernel maps around a page that is read
_MAX_MAPPED = 32 << 20  # bytes
_mapped_spans: dict[tuple[weakref.ref[mmap.mmap], int], int] = {}  # the length of each by its file and start


class Column(NDArrayOperatorsMixin):
    """Act as a lazily evaluated 1-D array. `read(begin, end)` returns a slice of it, which must not be modified.

    `pick(rows)`, if given, returns scattered values without reading the blocks around them.
    """

    def __init__(
        self, length: int, read: Callable[[int, int], Array], pick: Callable[[Array], Array] | None = None
    ) -> None:
        self._length, self._read, self._pick = length, read, pick
        self._last: tuple[int, int, Array] | None = None  # a formula may use one column in several places

    @staticmethod
    def of(values: Values) -> Column:
        """Wrap an array as a column. A column is returned as it is."""
        if isinstance(values, Column):
            return values
        array, file = values, _mapped_file(values)
        if file is None:
            return Column(len(array), lambda begin, end: array[begin:end], array.__getitem__)
        return Column(len(array), lambda begin, end: _copy_and_unmap(array[begin:end], file))

    @staticmethod
    def arange(length: int) -> Column:
        """Return the column 0, 1, ..., length - 1."""
        return Column(length, lambda begin, end: np.arange(begin, end, dtype=np.int64))

    @staticmethod
    def from_pieces(lengths: Sequence[int] | Array, piece: Callable[[int], Values]) -> Column:
        """Concatenate one or more pieces of these lengths. `piece(i)` is called when piece i is read."""
        edges = np.append(0, np.cumsum(lengths))

        def read(begin: int, end: int) -> Array:
            first = min(int(np.searchsorted(edges, begin, side="right")), len(lengths)) - 1
            starts = edges[first : max(int(np.searchsorted(edges, end)), first + 1)].tolist()
            return np.concatenate(
                [piece(at)[max(begin - start, 0) : end - start] for at, start in enumerate(starts, first)]
            )

        return Column(int(edges[-1]), read)

    def __len__(self) -> int:
        return self._length

    def read(self, begin: int, end: int) -> Array:
        last = self._last
        if last is None or not last[0] <= begin <= end <= last[1]:
            last = self._last = (begin, end, self._read(begin, end))
        return last[2][begin - last[0] : end - last[0]]

    def blocks(self) -> Iterator[tuple[int, Array]]:
        """Yield the index of each block's first value, and the block. An empty column has one empty block."""
        for begin, end in block_ranges(len(self) or 1):
            yield begin, self.read(begin, min(end, len(self)))

    def to_array(self) -> Array:
        """Evaluate the whole column into a new array."""
        for begin, block in self.blocks():
            if not begin:
                values = np.empty(len(self), block.dtype)
            values[begin : begin + len(block)] = block
        return values

    def evaluated_if_short(self) -> Column:
        """Return a column that is computed only once, unless keeping its values would take much memory."""
        return Column.of(self.to_array()) if len(self) <= _MAX_KEPT_BLOCKS * BLOCK else self

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        return np.asarray(self.to_array(), dtype)

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **options: Any) -> Any:
        if method != "__call__" or options:
            return NotImplemented
        column = apply(ufunc, *inputs)
        if all(one._pick if isinstance(one, Column) else np.ndim(one) == 0 for one in inputs):
            column._pick = lambda rows: ufunc(*(one[rows] if isinstance(one, Column) else one for one in inputs))
        return column

    def __getitem__(self, key: int | np.integer[Any] | slice | Values) -> Any:
        if isinstance(key, slice):
            return self._slice(range(len(self))[key])
        if isinstance(key, (int, np.integer)):
            at = range(len(self))[key]
            return self._read(at, at + 1)[0]
        if isinstance(key, Column) or key.dtype == bool:
            return Selection(key).of(self)
        return self._take(key)

    def _slice(self, rows: range) -> Column:
        start = max(rows.start, 0)
        if rows.step == 1 or not rows:
            return Column(len(rows), lambda begin, end: self.read(start + begin, start + end))
        if rows.step == -1:
            return Column(len(rows), lambda begin, end: self.read(start + 1 - end, start + 1 - begin)[::-1])
        raise IndexError(f"A column's slices have a step of 1 or -1, not {rows.step}.")

    def _take(self, rows: Array) -> Array:
        begin, end = (int(rows.min()), int(rows.max()) + 1) if rows.size else (0, 0)
        if begin < 0 or end > len(self):
            raise IndexError(f"Rows {begin} to {end - 1} are not all in a column of {len(self)}.")
        if self._pick:
            return self._pick(rows)
        if end - begin <= 2 * BLOCK:
            near: Array = self.read(begin, end)[rows - begin]
            return near
        early = rows < (begin + end) // 2
        found = self._take(rows[early])
        values = np.empty(rows.shape, found.dtype)
        values[early], values[~early] = found, self._take(rows[~early])
        return values

    def astype(self, dtype: Any) -> Column:
        return apply(lambda block: block.astype(dtype), self)

    def patched(self, flags: Array, others: Column) -> Column:
        """Return `where(flags, others, self)`, for `others` that are costly to compute.

        If few are needed, they are cached.
        """
        if np.count_nonzero(flags) * _SPARSE_RATIO > len(self):
            return where(flags, others, self)
        rows = np.flatnonzero(flags)
        kept = others[rows]

        def read(begin: int, end: int) -> Array:
            values, inside = self.read(begin, end).copy(), slice(*np.searchsorted(rows, [begin, end]))
            values[rows[inside] - begin] = kept[inside]
            return values

        return Column(len(self), read)

    def diff(self) -> Column:
        return Column(max(len(self) - 1, 0), lambda begin, end: np.diff(self.read(begin, min(end + 1, len(self)))))

    def accumulate(self, ufunc: np.ufunc) -> Column:
        """Return the running reduction, like `ufunc.accumulate`."""
        carried = ufunc.accumulate(self.reduceat(ufunc, np.arange(0, len(self), STRIDE)))

        def read(begin: int, end: int) -> Array:
            strides, skipped = divmod(begin, STRIDE)
            running: Array = ufunc.accumulate(self.read(begin - skipped, end))[skipped:]
            return ufunc(running, carried[strides - 1], out=running) if strides else running

        return Column(len(self), read)

    def suffix_min(self) -> Column:
        """Return, for each value, the minimum of it and all that follow."""
        minima: Column = self[::-1].accumulate(np.minimum)[::-1]
        return minima

    def reduceat(self, ufunc: np.ufunc, starts: Array) -> Array:
        """Reduce the values between non-decreasing starts, like `ufunc.reduceat`."""
        return reduce_together([(self, ufunc)], starts)[0]

    def reduce_runs(self, ufunc: np.ufunc, first: Array, end: Array) -> Array:
        """Reduce each range first[i]:end[i] to one value.

        The ranges are in order, and neither empty nor overlapping.
        """
        if not len(first):
            return self.read(0, 0)
        span: Column = self[first[0] : end[-1]]
        return span.reduceat(ufunc, np.column_stack((first, end)).ravel()[:-1] - first[0])[::2]

    def runs(self) -> Iterator[tuple[Array, Array]]:
        """Yield the starts and ends of the runs of True, in batches, of which there is at least one.

        Ends are exclusive.
        """
        unfinished = np.empty(0, dtype=np.int64)
        for begin, flags in self.blocks():
            closing = [False] * (begin + len(flags) == len(self))
            padded = np.concatenate(([len(unfinished) > 0], flags, np.array(closing, dtype=bool)))
            edges = np.append(unfinished, begin + np.flatnonzero(padded[1:] != padded[:-1]))
            edges, unfinished = np.split(edges, [len(edges) // 2 * 2])
            yield edges[::2], edges[1::2]

    def flatnonzero(self) -> Array:
        """Return the indices of the values that are not zero."""
        return np.concatenate([begin + np.flatnonzero(block) for begin, block in self.blocks()])

    def searchsorted(self, wanted: Array, side: Any = "left") -> Array:
        begins = range(0, len(self), BLOCK)
        homes = np.searchsorted([self[begin] for begin in begins[1:]], wanted, side)
        order, found = np.argsort(homes, kind="stable"), np.zeros(len(wanted), dtype=np.int64)
        for begin, mine in zip(begins, np.split(order, np.cumsum(np.bincount(homes)))):
            if len(mine):
                found[mine] = begin + np.searchsorted(
                    self.read(begin, min(begin + BLOCK, len(self))), wanted[mine], side
                )
        return found

    def min(self) -> Any:
        return min(block.min() for _, block in self.blocks())

    def max(self) -> Any:
        return max(block.max() for _, block in self.blocks())

    def argmin(self) -> int:
        lowest = ((begin, block, int(block.argmin())) for begin, block in self.blocks())
        return int(min((block[at], begin + at) for begin, block, at in lowest)[1])

    def any(self) -> bool:
        return any(block.any() for _, block in self.blocks())

    def count(self) -> int:
        """Return the number of values that are not zero."""
        return sum(int(np.count_nonzero(block)) for _, block in self.blocks())

    def value_counts(self) -> Counter[int]:
        """Return how often each value occurs. Use it only where there are few distinct values."""
        counts: Counter[int] = Counter()
        for _, block in self.blocks():
            values, times = np.unique(block, return_counts=True)
            counts.update(dict(zip(values.tolist(), times.tolist())))
        return counts

    def mean(self) -> float:
        return self._sum() / len(self)

    def variance(self) -> float:
        """Return the sample variance."""
        mean = self.mean()
        return apply(lambda block: (block - mean) ** 2, self)._sum() / (len(self) - 1)

    def _sum(self) -> float:
        return math.fsum(block.sum(dtype=np.float64) for _, block in self.blocks())


Values = Union[Column, Array]


class Selection:
    """Select the rows in which a flag is set, from any number of columns."""

    def __init__(self, flags: Values) -> None:
        self._flags = Column.of(flags)
        counts = self._flags.astype(np.int16).reduceat(np.add, np.arange(0, len(flags), STRIDE))
        self._before = np.append(0, np.cumsum(counts, dtype=np.int64))  # how many are chosen before each stride

    def of(self, values: Values) -> Column:
        """Return the selected rows of `values`."""
        column, count = Column.of(values), int(self._before[-1])
        return column if count == len(column) else Column(count, functools.partial(self._read, column))

    def spread(self, values: Values, fill: int) -> Column:
        """Undo `of`: return a column with `values` in the selected rows, and `fill` in the others."""
        column = Column.of(values)

        def read(begin: int, end: int) -> Array:
            strides, skipped = divmod(begin, STRIDE)
            flags, first = self._flags.read(begin - skipped, end), int(self._before[strides])
            spread = np.full(len(flags), fill, np.int64)
            spread[flags] = column.read(first, first + int(np.count_nonzero(flags)))
            return spread[skipped:]

        return column if len(column) == len(self._flags) else Column(len(self._flags), read)

    def _read(self, column: Column, begin: int, end: int) -> Array:
        if begin == end:
            return column.read(0, 0)
        first = int(np.searchsorted(self._before, begin, side="right")) - 1
        after = int(np.searchsorted(self._before, end))
        stop, shift = min(after * STRIDE, len(column)), first * STRIDE - int(self._before[first])
        if stop - shift == self._before[after]:  # no row is left out here, as in most of a range of time
            return column.read(begin + shift, end + shift)
        reads = ((at, min(at + 2 * BLOCK, stop)) for at in range(first * STRIDE, stop, 2 * BLOCK))
        parts = [column.read(*span)[self._flags.read(*span)] for span in reads]
        chosen: Array = parts[0] if len(parts) == 1 else np.concatenate(parts)
        return chosen[begin - self._before[first] : end - self._before[first]]


def block_ranges(length: int, unit: int = 1) -> Iterator[tuple[int, int]]:
    """Yield the begin and end of each block of `length` values. A block's size is a multiple of `unit`."""
    size = max(BLOCK // unit, 1) * unit
    return ((begin, min(begin + size, length)) for begin in range(0, length, size))


def apply(function: Callable[..., Any], *arguments: Any) -> Column:
    """Apply an elementwise function lazily. It is called with blocks in place of columns and arrays."""
    given = [Column.of(one) if isinstance(one, np.ndarray) and one.ndim else one for one in arguments]
    (length,) = {len(one) for one in given if isinstance(one, Column)}
    return Column(
        length,
        lambda begin, end: function(*(one.read(begin, end) if isinstance(one, Column) else one for one in given)),
    )


def where(flags: Values, chosen: Values | float, otherwise: Values | float) -> Column:
    """Choose elementwise, like `np.where` but lazily."""
    return apply(np.where, flags, chosen, otherwise)


def concatenate(*parts: Values) -> Column:
    """Join columns and arrays end to end, like `np.concatenate` but lazily."""
    return Column.from_pieces([len(part) for part in parts], parts.__getitem__)


def packed(flags: Values) -> Column:
    """Evaluate flags once, and return them as a column that takes one bit for each."""
    column = Column.of(flags)
    bits = np.concatenate([np.packbits(block) for _, block in column.blocks()])

    def read(begin: int, end: int) -> Array:
        return np.unpackbits(bits[begin // 8 : -(-end // 8)]).view(bool)[begin % 8 : begin % 8 + end - begin]

    return Column(len(column), read)


def in_both(one: Column, other: Column) -> tuple[Column, Column]:
    """Return, for each of two strictly rising columns, which of its values the other has too."""
    flags, at = [np.zeros(len(column), dtype=bool) for column in (one, other)], [0, 0]
    while at[0] < len(one) and at[1] < len(other):
        blocks = [column.read(begin, min(begin + BLOCK, len(column))) for column, begin in zip((one, other), at)]
        top = min(block[-1] for block in blocks)
        blocks = [block[: np.searchsorted(block, top, side="right")] for block in blocks]
        for side, (own, theirs) in enumerate((blocks, blocks[::-1])):
            shared = np.array_equal(own, theirs) or np.isin(own, theirs, assume_unique=True)
            flags[side][at[side] : at[side] + len(own)] = shared
            at[side] += len(own)
    return packed(flags[0]), packed(flags[1])


def take_together(columns: Sequence[Column], rows: Array) -> list[Array]:
    """Return these sorted rows of equally long columns in one pass, so that inputs which they share are read once."""
    groups = np.split(rows, np.searchsorted(rows, np.arange(BLOCK, len(columns[0]), BLOCK)))
    return [np.concatenate(parts) for parts in zip(*([column[group] for column in columns] for group in groups))]


def reduce_together(jobs: Sequence[tuple[Column, np.ufunc]], starts: Array) -> list[Array]:
    """Return `reduceat` of equally long columns in one pass, so that inputs which they share are computed once."""
    if not len(starts):
        return [column.read(0, 0) for column, _ in jobs]
    fresh = np.append(True, starts[1:] != starts[:-1])
    distinct, places, parts = starts[fresh], [], []
    for begin, block in jobs[0][0].blocks():
        first, end = np.searchsorted(distinct, [begin + 1, begin + len(block)])
        places.append(np.append(begin, distinct[first:end]))
        within = places[-1] - begin
        parts.append([ufunc.reduceat(column.read(begin, begin + len(block)), within) for column, ufunc in jobs])
    firsts, copies = np.searchsorted(np.concatenate(places), distinct), np.cumsum(fresh) - 1
    reduced = [ufunc.reduceat(np.concatenate(own), firsts)[copies] for (_, ufunc), own in zip(jobs, zip(*parts))]
    repeated = np.flatnonzero(~fresh) - 1  # only a start's last copy reaches to the next start
    for (column, _), values in zip(jobs, reduced):
        values[repeated] = column[starts[repeated]]
    return reduced


def _mapped_file(array: Array) -> mmap.mmap | None:
    """Return the read-only memory map behind an array, if its pages can be dropped, and else None."""
    owner: Any = array
    while isinstance(owner, np.ndarray):
        owner = owner.base
    can = isinstance(owner, mmap.mmap) and hasattr(mmap, "MADV_DONTNEED") and memoryview(owner).readonly
    return owner if can else None


def _copy_and_unmap(part: Array, file: mmap.mmap) -> Array:
    """Copy part of a mapped array, and drop the pages of earlier parts, which would count as the process's memory.

    The latest few stay, because the other columns of the same rows are often read next.
    """
    copy = part.copy()
    if len(part):
        offset = part.ctypes.data - np.frombuffer(file, np.uint8).ctypes.data
        span = weakref.ref(file), max(offset // _MAPPED_AHEAD - 1, 0) * _MAPPED_AHEAD
        _mapped_spans[span] = max(_mapped_spans.pop(span, 0), len(part) * abs(part.strides[0]) + 3 * _MAPPED_AHEAD)
    while sum(_mapped_spans.values()) > _MAX_MAPPED:
        reference, start = oldest = next(iter(_mapped_spans))
        length = _mapped_spans.pop(oldest, 0)
        if (old_file := reference()) is not None and sys.platform != "win32":  # Windows trims them by itself
            old_file.madvise(mmap.MADV_DONTNEED, start, length)
    return copy
