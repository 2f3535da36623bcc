"""A column of cells that stay in their file's bytes, so that millions are read without a Python object for each."""

from __future__ import annotations

import functools
from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from truelag.core.stream import Bools, Ints

Bytes = NDArray[np.uint8]

LIMIT = 2**62
_WIDEST = 40
_BLOCK = 1 << 15  # rows, so that each pass over them stays in the cache
_MAX_DIGITS = 19  # that 64 bits always hold
_POWERS = 10 ** np.arange(_MAX_DIGITS + 1, dtype=np.uint64)
_ZERO, _SPACE, _POINT, _COMMA, _PLUS, _MINUS, _E = b"0 .,+-e"


class Numbers(NamedTuple):
    values: Ints
    is_read: Bools  # the others are left to a slower and more forgiving reader


def padded(*parts: bytes | memoryview) -> Bytes:
    """With room behind, so that any cell can be looked at through a window of one width."""
    return np.frombuffer(b"".join((*parts, bytes(_WIDEST))), dtype=np.uint8)


class Cells:
    """`lacks` are bytes that none of them is known to have, which spares looking."""

    def __init__(self, data: Bytes, starts: Ints, ends: Ints, lacks: bytes = b"") -> None:
        self._data, self._starts, self._ends, self._lacks = data, starts, ends, lacks

    @classmethod
    def of(cls, texts: Iterable[str]) -> Cells:
        encoded = [text.encode(errors="replace") for text in texts]
        edges = np.cumsum([0, *map(len, encoded)], dtype=np.int64)
        return cls(padded(*encoded), edges[:-1], edges[1:])

    def __len__(self) -> int:
        return len(self._starts)

    def __getitem__(self, row: int) -> str:
        return next(iter(self.take(slice(row, row + 1))))

    def __iter__(self) -> Iterator[str]:
        view = self._data.data
        for at in range(0, len(self), _BLOCK):
            for start, end in zip(self._starts[at : at + _BLOCK].tolist(), self._ends[at : at + _BLOCK].tolist()):
                yield str(view[start:end], "utf-8", "replace").strip()

    def take(self, rows: Ints | Bools | slice) -> Cells:
        return Cells(self._data, self._starts[rows], self._ends[rows], self._lacks)

    def head(self, count: int = 1000) -> list[str]:
        return list(self.take(slice(count)))

    @property
    def lengths(self) -> Ints:
        return self._ends - self._starts

    def byte(self, at: int) -> Bytes:
        """Of each cell, from its end if negative. 0 where it is too short."""
        places = self._starts + at if at >= 0 else np.maximum(self._ends + at, 0)
        found: Bytes = self._data[places] * (self.lengths > max(at, ~at))
        return found

    def inner(self, first: int | Ints, last: int | Ints) -> Cells:
        """Without so many bytes at each end."""
        if not (np.any(first) or np.any(last)):
            return self
        starts = np.minimum(self._starts + first, self._ends)
        return Cells(self._data, starts, np.maximum(self._ends - last, starts), self._lacks)

    def stripped(self) -> Cells:
        if _SPACE in self._lacks:
            return self
        starts, ends = self._starts.copy(), self._ends.copy()
        for edge, step, inside in ((starts, 1, 0), (ends, -1, -1)):
            rows = np.flatnonzero(self._data[edge + inside] == _SPACE)
            for _ in range(_WIDEST):
                rows = rows[(starts[rows] < ends[rows]) & (self._data[edge[rows] + inside] == _SPACE)]
                edge[rows] += step
        return Cells(self._data, starts, ends, self._lacks)

    def ends_with(self, ending: bytes) -> Bools:
        found = np.ones(len(self), dtype=bool)
        for at, byte in enumerate(ending, -len(ending)):
            found &= self.byte(at) == byte
        return found

    def beginnings(self, width: int) -> NDArray[np.bytes_]:
        """They run on past the end of a shorter cell."""
        return sliding_window_view(self._data, width)[self._starts].view(f"S{width}")[:, 0]

    def holding(self, marks: bytes) -> Bools:
        """Whether each has one of these bytes, near its start."""
        if set(marks) <= set(self._lacks):
            return np.zeros(len(self), dtype=bool)
        blocks = (block._characters() for block in self._blocks())
        return np.concatenate([np.any([block == mark for mark in marks], axis=(0, 1)) for block in blocks])

    def numbers(self, decimals: int) -> Numbers:
        """Each plain number times 10 ** decimals, to the nearest whole one. A comma counts as the point."""
        return Numbers(*map(np.concatenate, zip(*(block._numbers(decimals) for block in self._blocks()))))

    def _blocks(self) -> Iterator[Cells]:
        return (self.take(slice(at, at + _BLOCK)) for at in range(0, max(len(self), 1), _BLOCK))

    def _characters(self) -> Bytes:
        """By place and then by cell, with zeros behind each."""
        lengths = np.minimum(self.lengths, _WIDEST).astype(np.uint8)
        width = int(lengths.max(initial=1))
        characters = np.ascontiguousarray(sliding_window_view(self._data, width)[self._starts].T)
        characters *= np.arange(width, dtype=np.uint8)[:, None] < lengths
        return characters

    def _exponents(self) -> tuple[Cells, Ints]:
        """Those like e-05, as printf writes them."""
        if not (has := self.byte(-4) | 0x20 == _E).any():
            return self, np.zeros(len(self), dtype=np.int64)
        sign, tens, ones = self.byte(-3), self.byte(-2) - _ZERO, self.byte(-1) - _ZERO
        has &= ((sign == _PLUS) | (sign == _MINUS)) & (tens < 10) & (ones < 10)
        return self.inner(0, 4 * has), np.where(sign == _MINUS, -1, 1) * (10 * tens + ones) * has

    def _of_one_shape(self, decimals: int) -> Ints | None:
        """Most blocks are all digits, but for a point in one place. Those need no rounding, and go far faster."""
        if not len(self) or np.ptp(lengths := self.lengths) or not 0 < (width := int(lengths[0])) <= _WIDEST:
            return None
        digits, scale = np.ascontiguousarray(sliding_window_view(self._data, width)[self._starts].T), decimals
        if len(points := np.flatnonzero(np.isin(digits[:, 0], (_POINT, _COMMA)))) == 1 and not np.ptp(digits[points]):
            digits, scale = np.delete(digits, points, axis=0), decimals - (width - 1 - int(points[0]))
        digits -= _ZERO
        if scale < 0 or not 0 < len(digits) <= _MAX_DIGITS - scale or digits.max() > 9:
            return None
        values = np.zeros(len(self), dtype=np.uint64)
        for group in np.array_split(digits, -(-len(digits) // 4)):
            part = functools.reduce(lambda high, low: high * 10 + low, group[1:], group[0].astype(np.uint16))
            values = values * _POWERS[len(group)] + part
        values *= _POWERS[scale]
        return values.view(np.int64) if values.max() < LIMIT else None

    def _numbers(self, decimals: int) -> Numbers:
        if (whole := self._of_one_shape(decimals)) is not None:
            return Numbers(whole, np.ones(len(self), dtype=bool))
        bare, exponents = self._exponents()
        is_negative = bare.byte(0) == _MINUS
        bare = bare.inner(is_negative.astype(np.int64), 0)
        characters = bare._characters()
        digits, is_point = characters - _ZERO, (characters == _POINT) | (characters == _COMMA)
        is_digit = digits < 10
        count, points = is_digit.sum(axis=0, dtype=np.int8), is_point.sum(axis=0, dtype=np.int8)
        places = np.arange(len(digits), dtype=np.int8)[:, None]
        wanted = np.where(points > 0, (is_point * places).sum(axis=0, dtype=np.int8), count) + exponents + decimals
        is_read = (count > 0) & (points <= 1) & (count + points == bare.lengths) & (wanted <= _MAX_DIGITS)

        values, (seen, next_digit) = np.zeros(len(self), dtype=np.uint64), np.zeros((2, len(self)), dtype=np.int8)
        kept = np.clip(wanted, -1, _MAX_DIGITS).astype(np.int8)
        for digit, is_one in zip(digits.view(np.int8), is_digit):
            is_kept = is_one & (seen < kept)
            next_digit += digit * (is_one & (seen == kept))
            seen += is_one
            values *= 1 + 9 * is_kept.view(np.uint8)
            values += (digit * is_kept).view(np.uint8)
        values = values * _POWERS[np.maximum(kept - count, 0)] + (next_digit >= 5)
        signed = values.view(np.int64)
        return Numbers(np.where(is_negative, -signed, signed), is_read & (values < LIMIT))
