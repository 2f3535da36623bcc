"""Hold a column of text in pyarrow, which parses millions of cells without a Python object for each.

Import this module only once a table is being read. Arrays pass to and from numpy as buffers, because pyarrow's own
conversions import pandas, which would double the time that a small file takes.
"""

from __future__ import annotations

import contextlib
import itertools
import os
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeVar

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
from numpy.typing import DTypeLike, NDArray

from truelag.core.stream import Bools, Floats, Ints
from truelag.core.units import MISSING
from truelag.readers.tables.dialect import MAX_MAGNITUDE

# A number that fits a 128-bit decimal at any scale used here. pyarrow does not check every overflow.
_NUMBER = r"^[-+]?(\d{1,19}(\.\d{0,19})?|\d?\.\d{1,30}|\d(\.\d{0,19})?[eE][-+]?(0?\d|1[0-8]))$"
_MAX_THREADS = 4
_Result = TypeVar("_Result")
_DATE = r"^(19|20)\d\d-\d\d-\d\d[T ]\d\d:\d\d:\d\d(\.\d{1,9})?$"


class Cells:
    """Hold a column's cells. White space around a cell is no part of it.

    The methods that parse give MISSING or NaN for a cell that is not plainly written, and leave it to the caller.
    """

    def __init__(self, blocks: Iterable[Any]) -> None:
        self._blocks = list(blocks)  # pyarrow arrays without nulls: text, dictionary-encoded text, or see `_compact`

    @classmethod
    def of(cls, texts: Iterable[str]) -> Cells:
        """Return cells that hold these texts."""
        encoded = [text.encode(errors="replace") for text in texts]
        edges = np.cumsum([0, *map(len, encoded)], dtype=np.int64)
        buffers = [None, pa.py_buffer(edges), pa.py_buffer(b"".join(encoded))]
        return cls([pa.Array.from_buffers(pa.large_string(), len(encoded), buffers)])

    @classmethod
    def concatenate(cls, parts: Iterable[Cells]) -> Cells:
        """Return the cells of all the parts, in order."""
        return cls(block for part in parts for block in part._blocks)

    def __len__(self) -> int:
        return sum(map(len, self._blocks))

    def __getitem__(self, row: int) -> str:
        return next(iter(self.take(np.array([row]))))

    def __iter__(self) -> Iterator[str]:
        return itertools.chain.from_iterable(texts.to_pylist() for texts in self._texts())

    def head(self, count: int = 1000) -> list[str]:
        """Return the first `count` cells."""
        cells: list[str] = []
        for block in self._blocks:
            if len(cells) == count:
                break
            cells += Cells([block[: count - len(cells)]])
        return cells

    def take(self, rows: Ints | Bools | slice) -> Cells:
        """Return the cells of these rows, in the order of the table."""
        is_taken = np.zeros(len(self), dtype=np.uint8)
        is_taken[rows] = 1
        masks = np.split(is_taken, np.cumsum([len(block) for block in self._blocks]))
        return Cells(block.filter(_to_mask(mask)) for block, mask in zip(self._blocks, masks) if mask.any())

    def replace(self, pattern: str, replacement: str) -> Cells:
        """Return the cells with the first match of an RE2 pattern replaced in each."""
        return Cells(pc.replace_substring_regex(one, pattern, replacement, max_replacements=1) for one in self._texts())

    def matches(self, pattern: str) -> Bools:
        """Return whether an RE2 pattern is found in each cell."""
        return self._map(lambda texts: _to_numpy(pc.match_substring_regex(texts, pattern), bool), bool)

    @property
    def is_empty(self) -> Bools:
        """Return whether each cell is empty."""
        return self._map(
            lambda texts: _to_numpy(pc.binary_length(texts).cast("int64"), np.int64) == 0, bool, lambda _: False
        )

    def begin_with_digits(self) -> bool:
        """Return whether every cell begins with a digit, far faster than `matches` can."""
        extremes = (pc.min_max(block).as_py() for block in self._blocks if len(block) and not _is_compact(block))
        return all(one["min"] >= "0" and one["max"] < ":" for one in extremes)

    def labels(self) -> tuple[list[str], Ints]:
        """Return the distinct texts in order of appearance, and each cell's index among them."""
        found: dict[str, int] = {}
        codes = [np.empty(0, dtype=np.int64)]
        for encoded in (texts.dictionary_encode() for texts in self._texts() if len(texts)):
            indices = [found.setdefault(text, len(found)) for text in encoded.dictionary.to_pylist()]
            codes.append(np.array(indices, dtype=np.int64)[_to_numpy(encoded.indices, np.int32)])
        return list(found), np.concatenate(codes)

    def numbers(self, decimals: int) -> Ints:
        """Return each number times 10 ** decimals, rounded half away from zero. A comma counts as the point."""
        return self._map(lambda texts: _parse_numbers(texts, decimals), np.int64, lambda block: _scale(block, decimals))

    def integers(self) -> Ints:
        """Return each integer, which may have a point and zeros after it."""

        def parse(texts: Any) -> Ints:
            values = _parse_numbers(texts, 0)
            if not _are_digits(texts):
                values[~_to_numpy(pc.match_substring_regex(texts, r"^[-+]?\d+([.,]0*)?$"), bool)] = MISSING
            return values

        return self._map(parse, np.int64, lambda block: _scale(block, 0))

    def floats(self) -> Floats:
        """Return each number as a float."""
        return self._map(lambda texts: _cast_matching(texts, _NUMBER, pa.float64(), np.nan), np.float64)

    def dates(self) -> Ints:
        """Return each ISO date that has no time zone, as nanoseconds since the epoch in UTC."""
        return self._map(lambda texts: _cast_matching(texts, _DATE, pa.timestamp("ns"), MISSING), np.int64)

    def contain(self, character: str) -> Bools:
        """Return whether each cell has an ASCII character."""

        def search(texts: Any) -> Bools:
            if not _any_contains(texts, character):
                return np.zeros(len(texts), dtype=bool)
            return _to_numpy(pc.match_substring(texts, character), bool)

        return self._map(search, bool, None if character.isdigit() else lambda _: False)

    def _texts(self) -> Iterator[Any]:
        """Yield each block as an array of stripped texts."""
        return map(_strip, self._blocks)

    def _map(
        self, convert: Callable[[Any], NDArray[Any]], dtype: DTypeLike, shortcut: Callable[[Any], Any] | None = None
    ) -> NDArray[Any]:
        """Return the blocks of stripped texts, converted and joined as one array. Threads may do so in any order.

        `shortcut` gives the same result from a block that is stored as numbers.
        """
        result = np.empty(len(self), dtype)

        def fill(block: Any, end: int) -> None:
            if shortcut and _is_compact(block):
                result[end - len(block) : end] = shortcut(block)
            elif len(block):
                result[end - len(block) : end] = convert(_strip(block))

        ends = itertools.accumulate(map(len, self._blocks))
        list((map_in_threads if len(self._blocks) > 1 else map)(fill, self._blocks, ends))
        return result


def map_in_threads(function: Callable[..., _Result], *arguments: Iterable[Any]) -> list[_Result]:
    """Return the results of `map`, computed in several threads. pyarrow releases the GIL while it works."""
    with ThreadPoolExecutor(min(os.cpu_count() or 1, _MAX_THREADS)) as pool:
        return list(pool.map(function, *arguments))


class CsvParser:
    """Parse lines of CSV that have no header, and the same number of cells."""

    def __init__(self, delimiter: str, width: int) -> None:
        self._names = [str(column) for column in range(width)]
        self._dialect = pyarrow.csv.ParseOptions(delimiter=delimiter, ignore_empty_lines=False)
        self._types = pyarrow.csv.ConvertOptions(check_utf8=False, column_types=dict.fromkeys(self._names, pa.string()))

    def parse(self, text: str) -> list[Cells] | None:
        """Return the columns, or None if a row has another number of cells."""
        copy = pa.BufferOutputStream()  # a thread of pyarrow's that frees Python's memory during exit would abort
        copy.write(text.encode(errors="replace"))
        reading = pyarrow.csv.ReadOptions(use_threads=False, block_size=copy.tell() + 1, column_names=self._names)
        try:
            table = pyarrow.csv.read_csv(pa.BufferReader(copy.getvalue()), reading, self._dialect, self._types)
        except pa.ArrowInvalid:
            return None
        return [Cells(map(_compact, column.chunks)) for column in table.columns]


def _compact(texts: Any) -> Any:
    """Return a block as numbers if those print as the same texts, and otherwise as it is.

    A timestamp then takes a third of the memory, and its text is scanned only once.
    """
    if not len(texts) or not _are_digits(texts):
        return texts
    edges = _edges(texts)
    has_leading_zero = (_characters(texts).take(edges[:-1] - edges[0]) == ord("0")) & (np.diff(edges) > 1)
    return texts if has_leading_zero.any() else texts.cast("uint64")


def _is_compact(block: Any) -> bool:
    """Return whether a block is stored as numbers."""
    return bool(pa.types.is_uint64(block.type))


def _strip(block: Any) -> Any:
    """Return a block as a plain array of texts, without white space around them."""
    if _is_compact(block):
        return block.cast("string")
    texts = block.dictionary_decode() if pa.types.is_dictionary(block.type) else block
    characters = _characters(texts).view(np.int8)  # so that what is not ASCII is negative
    return pc.utf8_trim_whitespace(texts) if characters.min(initial=127) <= ord(" ") else texts


def _characters(texts: Any) -> NDArray[np.uint8]:
    """Return the bytes of all the texts. A search of these is many times as fast as one of each text."""
    start, end = _edges(texts)[[0, -1]] if len(texts) else (0, 0)
    return np.frombuffer(texts.buffers()[2] or b"", np.uint8)[start:end]


def _edges(texts: Any) -> NDArray[Any]:
    """Return where each of one or more texts begins in their buffer, and where the last ends."""
    edges = np.frombuffer(texts.buffers()[1], np.int64 if pa.types.is_large_string(texts.type) else np.int32)
    return edges[texts.offset : texts.offset + len(texts) + 1]


def _parse_numbers(texts: Any, decimals: int) -> Ints:
    """Return `Cells.numbers` for one block."""
    if _are_digits(texts):
        return _scale(texts.cast("uint64"), decimals)
    texts = pc.replace_substring(texts, ",", ".") if _any_contains(texts, ",") else texts
    is_number = pc.match_substring_regex(texts, _NUMBER)
    # An unsafe cast drops digits, so keep one more than is needed, and round by that.
    longer = texts.filter(is_number).cast(pa.decimal128(38, decimals + 1), safe=False).view(pa.decimal128(38, 1))
    rounded = pc.round(longer, round_mode="half_towards_infinity").cast(pa.decimal128(38, 0), safe=False)
    low, high = _to_numpy(rounded, np.dtype((np.int64, 2))).T
    values = np.full(len(texts), MISSING)
    fits = (high == low >> 63) & (low > -MAX_MAGNITUDE) & (low < MAX_MAGNITUDE)
    values[_to_numpy(is_number, bool)] = np.where(fits, low, MISSING)
    return values


def _scale(integers: Any, decimals: int) -> Ints:
    """Return unsigned integers times 10 ** decimals, and MISSING for those that are then too large."""
    values = _to_numpy(integers, np.uint64)
    return np.where(values < np.uint64(MAX_MAGNITUDE // 10**decimals), values.view(np.int64) * 10**decimals, MISSING)


def _cast_matching(texts: Any, pattern: str, kind: Any, otherwise: float) -> NDArray[Any]:
    """Return the texts that match a pattern as a 64-bit type, and `otherwise` for the rest."""
    values, is_match = np.full(len(texts), otherwise), pc.match_substring_regex(texts, pattern)
    with contextlib.suppress(pa.ArrowInvalid):  # such as the 30th of February
        values[_to_numpy(is_match, bool)] = _to_numpy(texts.filter(is_match).cast(kind), values.dtype)
    return values


def _are_digits(texts: Any) -> bool:
    """Return whether every text has from 1 to 19 digits, and nothing else."""
    characters, lengths = _characters(texts), np.diff(_edges(texts))
    return bool(
        1 <= lengths.min() <= lengths.max() <= 19 and ord("0") <= characters.min() <= characters.max() <= ord("9")
    )


def _any_contains(texts: Any, character: str) -> bool:
    """Return whether any text has an ASCII character."""
    return bool(np.any(_characters(texts) == ord(character)))


def _to_numpy(array: Any, dtype: DTypeLike) -> NDArray[Any]:
    """Return a view of a pyarrow array that has no nulls."""
    array = array.cast("uint8") if dtype is bool else array
    return np.frombuffer(array.buffers()[1] or b"", dtype, array.offset + len(array))[array.offset :]


def _to_mask(flags: NDArray[np.uint8]) -> Any:
    """Return flags of 0 and 1 as a pyarrow array of booleans."""
    return pa.Array.from_buffers(pa.uint8(), len(flags), [None, pa.py_buffer(flags)]).cast("bool")
