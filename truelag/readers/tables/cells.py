"""Parse a column whose cells stay in the file's bytes, so that millions are read without a Python object for each."""

from __future__ import annotations

import functools
from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from truelag.core.stream import Bools, Ints

Bytes = NDArray[np.uint8]

MAX_MAGNITUDE = 2**62
_MAX_CELL_BYTES = 40
_BLOCK_ROWS = 1 << 15  # so that each pass over a block stays in the cache
_MAX_DIGITS = 19  # 64 bits always hold this many
_POWERS = 10 ** np.arange(_MAX_DIGITS + 1, dtype=np.uint64)
_ZERO, _SPACE, _POINT, _COMMA, _PLUS, _MINUS, _E = b"0 .,+-e"


class Numbers(NamedTuple):
    """Hold a column's parsed integers, and which of them are valid."""

    values: Ints
    is_parsed: Bools  # the other cells are left to a slower and more tolerant parser


def padded(*parts: bytes | memoryview) -> Bytes:
    """Return the parts joined, with zeros after them so that a fixed-width window fits over any cell."""
    return np.frombuffer(b"".join((*parts, bytes(_MAX_CELL_BYTES))), dtype=np.uint8)


class Cells:
    """Hold a column as byte ranges of one buffer. `absent_bytes` occur in no cell, which saves searching for them."""

    def __init__(self, data: Bytes, starts: Ints, ends: Ints, absent_bytes: bytes = b"") -> None:
        self._data, self._starts, self._ends, self._absent_bytes = data, starts, ends, absent_bytes

    @classmethod
    def of(cls, texts: Iterable[str]) -> Cells:
        """Return cells that hold these texts."""
        encoded = [text.encode(errors="replace") for text in texts]
        edges = np.cumsum([0, *map(len, encoded)], dtype=np.int64)
        return cls(padded(*encoded), edges[:-1], edges[1:])

    def __len__(self) -> int:
        return len(self._starts)

    def __getitem__(self, row: int) -> str:
        return next(iter(self.take(slice(row, row + 1))))

    def __iter__(self) -> Iterator[str]:
        view = self._data.data
        for offset in range(0, len(self), _BLOCK_ROWS):
            for start, end in zip(
                self._starts[offset : offset + _BLOCK_ROWS].tolist(), self._ends[offset : offset + _BLOCK_ROWS].tolist()
            ):
                yield str(view[start:end], "utf-8", "replace").strip()

    def take(self, rows: Ints | Bools | slice) -> Cells:
        """Return the cells of these rows, without copying their bytes."""
        return Cells(self._data, self._starts[rows], self._ends[rows], self._absent_bytes)

    def head(self, count: int = 1000) -> list[str]:
        """Return the first `count` cells as text."""
        return list(self.take(slice(count)))

    @property
    def lengths(self) -> Ints:
        """Return each cell's length in bytes."""
        return self._ends - self._starts

    def byte(self, offset: int) -> Bytes:
        """Return each cell's byte at an offset, from its end if negative, or 0 where the cell is too short."""
        positions = self._starts + offset if offset >= 0 else np.maximum(self._ends + offset, 0)
        found: Bytes = self._data[positions] * (self.lengths > max(offset, ~offset))
        return found

    def trim(self, first: int | Ints, last: int | Ints) -> Cells:
        """Return the cells without their `first` leading and `last` trailing bytes."""
        if not (np.any(first) or np.any(last)):
            return self
        starts = np.minimum(self._starts + first, self._ends)
        return Cells(self._data, starts, np.maximum(self._ends - last, starts), self._absent_bytes)

    def stripped(self) -> Cells:
        """Return the cells without leading and trailing spaces."""
        if _SPACE in self._absent_bytes:
            return self
        starts, ends = self._starts.copy(), self._ends.copy()
        for edge, step, inside in ((starts, 1, 0), (ends, -1, -1)):
            rows = np.flatnonzero(self._data[edge + inside] == _SPACE)
            for _ in range(_MAX_CELL_BYTES):
                rows = rows[(starts[rows] < ends[rows]) & (self._data[edge[rows] + inside] == _SPACE)]
                edge[rows] += step
        return Cells(self._data, starts, ends, self._absent_bytes)

    def ends_with(self, ending: bytes) -> Bools:
        """Return whether each cell ends with these bytes."""
        found = np.ones(len(self), dtype=bool)
        for offset, byte in enumerate(ending, -len(ending)):
            found &= self.byte(offset) == byte
        return found

    def prefixes(self, width: int) -> NDArray[np.bytes_]:
        """Return the first `width` bytes of each cell. They run past the end of a shorter one."""
        return sliding_window_view(self._data, width)[self._starts].view(f"S{width}")[:, 0]

    def contains_any(self, characters: bytes) -> Bools:
        """Return whether each cell has any of these bytes among its first 40."""
        if set(characters) <= set(self._absent_bytes):
            return np.zeros(len(self), dtype=bool)
        blocks = (block._characters() for block in self._blocks())
        return np.concatenate([np.any([block == mark for mark in characters], axis=(0, 1)) for block in blocks])

    def numbers(self, decimals: int) -> Numbers:
        """Return each plain number times 10 ** decimals, rounded to an integer. A comma counts as the point."""
        return Numbers(*map(np.concatenate, zip(*(block._parse_block(decimals) for block in self._blocks()))))

    def _blocks(self) -> Iterator[Cells]:
        """Yield the cells in blocks that fit in the cache."""
        return (self.take(slice(offset, offset + _BLOCK_ROWS)) for offset in range(0, max(len(self), 1), _BLOCK_ROWS))

    def _characters(self) -> Bytes:
        """Return the bytes with shape (width, cells), and zeros after each cell's end."""
        lengths = np.minimum(self.lengths, _MAX_CELL_BYTES).astype(np.uint8)
        width = int(lengths.max(initial=1))
        characters = np.ascontiguousarray(sliding_window_view(self._data, width)[self._starts].T)
        characters *= np.arange(width, dtype=np.uint8)[:, None] < lengths
        return characters

    def _split_exponents(self) -> tuple[Cells, Ints]:
        """Return the cells without any exponent like printf's e-05, and each one's exponent or 0."""
        if not (has_exponent := self.byte(-4) | 0x20 == _E).any():
            return self, np.zeros(len(self), dtype=np.int64)
        sign, tens, ones = self.byte(-3), self.byte(-2) - _ZERO, self.byte(-1) - _ZERO
        has_exponent &= ((sign == _PLUS) | (sign == _MINUS)) & (tens < 10) & (ones < 10)
        return self.trim(0, 4 * has_exponent), np.where(sign == _MINUS, -1, 1) * (10 * tens + ones) * has_exponent

    def _parse_fixed_width(self, decimals: int) -> Ints | None:
        """Return the numbers if all cells have the same length and point position, and otherwise None.

        Most blocks do. They need no rounding, and are parsed far faster.
        """
        if not len(self) or np.ptp(lengths := self.lengths) or not 0 < (width := int(lengths[0])) <= _MAX_CELL_BYTES:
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
        return values.view(np.int64) if values.max() < MAX_MAGNITUDE else None

    def _parse_block(self, decimals: int) -> Numbers:
        """Return `numbers` for one block."""
        if (whole := self._parse_fixed_width(decimals)) is not None:
            return Numbers(whole, np.ones(len(self), dtype=bool))
        mantissas, exponents = self._split_exponents()
        is_negative = mantissas.byte(0) == _MINUS
        mantissas = mantissas.trim(is_negative.astype(np.int64), 0)
        characters = mantissas._characters()
        digits, is_point = characters - _ZERO, (characters == _POINT) | (characters == _COMMA)
        is_digit = digits < 10
        count, points = is_digit.sum(axis=0, dtype=np.int8), is_point.sum(axis=0, dtype=np.int8)
        positions = np.arange(len(digits), dtype=np.int8)[:, None]
        wanted = np.where(points > 0, (is_point * positions).sum(axis=0, dtype=np.int8), count) + exponents + decimals
        is_parsed = (count > 0) & (points <= 1) & (count + points == mantissas.lengths) & (wanted <= _MAX_DIGITS)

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
        return Numbers(np.where(is_negative, -signed, signed), is_parsed & (values < MAX_MAGNITUDE))
