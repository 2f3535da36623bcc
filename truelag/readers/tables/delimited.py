"""Split delimited text into cells. numpy splits the regular lines, and the csv module the few irregular ones."""

from __future__ import annotations

import csv
import functools
import itertools
import re
from collections.abc import Iterator
from typing import cast

import numpy as np

from truelag.core.errors import TruelagError
from truelag.core.findings import Finding
from truelag.core.stream import Bools, Ints
from truelag.readers.tables.cells import Bytes, Cells, padded
from truelag.readers.tables.dialect import Layout, find_layout, is_content, split, trailing_row_problem
from truelag.readers.tables.table import Table, check_size, skipped_line_finding

_MAX_LINE_BYTES = 1 << 20
_MAX_LINES_PER_CELL = 100
_MAX_TRAILING_LINES = 50
_BLOCK_BYTES = 1 << 22
_SEPARATOR = "\x1f"  # stands between the cells of a line that the csv module has split


def matches(text: str) -> bool:
    """Return whether the text could be delimited: it begins with no control characters, and is no JSON or XML."""
    return not re.search(r"[\x00-\x08\x0e-\x19]", text[:4096]) and not re.match(r'\s*(\{|\[\s*[{\["]|<)', text[:4096])


def parse(text: str, path: str, delimiter: str | None = None) -> Table:
    """Return the text as a table. The delimiter is detected unless it is given."""
    try:
        return _DelimitedText(text, path).table(delimiter)
    except csv.Error as error:
        raise TruelagError(f"{path}: not a table that can be read ({error}). Save it as CSV.") from error


class _DelimitedText:
    """Hold the text as UTF-8 bytes, with the positions of its line breaks."""

    def __init__(self, text: str, path: str) -> None:
        # Files that were joined keep their byte order marks, and one whose writer lost power may end in zeros.
        text = text.replace("\ufeff", "").rstrip("\0\x1a")
        if "\r" in text:
            text = text.replace("\r\n", "\n").replace("\r", "\n")
        check_size(path, len(text), text.count("\n"))
        self._path, self._ends_with_newline, self._has_quotes = path, text.endswith("\n"), '"' in text
        self._data = padded(b"\n", text.encode(errors="replace"), b"" if self._ends_with_newline else b"\n")
        self._breaks = _find_positions(self._data, "\n")
        self._lines = Cells(self._data, self._breaks[:-1] + 1, self._breaks[1:])
        if (lengths := self._lines.lengths).max() > _MAX_LINE_BYTES:
            raise TruelagError(f"{path}, line {lengths.argmax() + 1}: over 1 MB long. Give each message its own line.")

    def table(self, delimiter: str | None) -> Table:
        """Return the table, whose columns are located only when they are asked for."""
        layout = find_layout(map(self._line, range(len(self._lines))), delimiter)
        if layout is None:
            raise TruelagError(f"{self._path}: no row of numbers. Give a table of delays, or see `truelag stats -h`.")
        check_size(self._path, len(self._data), len(self._lines), max(layout.width, layout.modal_width))
        end, notes = self._find_data_end(layout)
        absent_bytes = self._find_absent_bytes(layout)
        separators, first, is_regular = self._find_separators(layout, absent_bytes)
        is_row = self._lines.lengths > 0
        is_row[: layout.start] = is_row[end:] = False
        rewritten = "".join(self._rewrite_irregular_rows(layout, is_row, is_row & ~is_regular)).encode()
        rows = np.flatnonzero(is_row)
        if not len(rows):
            raise TruelagError(f"{self._path}: no row of numbers under its header. Record for longer.")
        data = padded(self._data.data, rewritten) if rewritten else self._data
        first, counts = first[rows], np.full(len(rows), layout.modal_width, dtype=np.int16)
        if rewritten:
            irregular = np.flatnonzero(~is_regular[rows])
            first[irregular] = len(separators) + layout.width * np.arange(len(irregular))
            counts[irregular] = layout.width
            separators = np.concatenate(
                (
                    separators,
                    len(self._data) + _find_positions(data[len(self._data) :], _SEPARATOR),
                    [len(self._data) + len(rewritten)],
                )
            )

        @functools.lru_cache(8)
        def cells(column: int) -> Cells:
            before = first + np.minimum(column, counts - 1)
            ends = separators[before + 1]
            return Cells(data, np.where(column < counts, separators[before] + 1, ends), ends, absent_bytes).stripped()

        return Table(self._path, layout.header, layout.width, rows + 1, cells, layout.delimiter, notes=notes)

    def _line(self, index: int) -> str:
        """Return the line with this index, without its line break."""
        return str(self._data.data[self._breaks[index] + 1 : self._breaks[index + 1]], "utf-8")

    def _find_data_end(self, layout: Layout) -> tuple[int, list[Finding]]:
        """Return the index after the last line of data, and a finding for each trailing line that is skipped."""
        end, notes = len(self._lines), []
        last = [
            index for index in range(max(end - _MAX_TRAILING_LINES, layout.start), end) if is_content(self._line(index))
        ]
        rows = [
            (index, row)
            for index, row in zip(last, split(map(self._line, last), layout.delimiter))
            if row != layout.header
        ]
        for (index, row), (_, before) in itertools.pairwise(reversed(rows)):
            is_ended = self._ends_with_newline or index + 1 < len(self._lines)
            if not (why := trailing_row_problem(row, before, layout, is_ended=is_ended)):
                break
            end = index
            notes.append(skipped_line_finding(index + 1, why))
        return end, notes

    def _find_absent_bytes(self, layout: Layout) -> bytes:
        """Return those of the bytes ` .,eE` that no data cell contains."""
        whole, start = cast(bytes, self._data.base), int(self._breaks[layout.start])
        between = b"," if layout.delimiter == "," and not self._has_quotes else b""
        return bytes(byte for byte in b" .,eE" if byte in between or whole.find(byte, start) < 0)

    def _find_separators(self, layout: Layout, absent_bytes: bytes) -> tuple[Ints, Ints, Bools]:
        """Return all separators' positions, the index of the one before each line, and which lines are regular."""
        separators = (
            _find_word_separators(self._data)
            if layout.delimiter == " "
            else _find_positions(self._data, layout.delimiter + "\n")
        )
        breaks = np.flatnonzero(self._data[separators] == ord("\n"))
        first, is_regular = breaks[:-1], np.diff(breaks) == layout.modal_width
        if layout.delimiter == " ":
            is_regular &= layout.modal_width == layout.width
        elif layout.modal_width > layout.width:  # the surplus cells must be empty
            is_regular &= (
                self._breaks[1:] - separators[np.minimum(first + layout.width, breaks[1:])]
                == layout.modal_width - layout.width
            )
        before = np.minimum(first + layout.numeric_column, len(separators) - 2)
        lead = Cells(self._data, separators[before] + 1, separators[before + 1], absent_bytes).stripped().byte(0)
        is_regular &= (lead - ord("0") < 10) | (lead == ord("-"))
        lines = self._lines if b" " in absent_bytes else self._lines.stripped()
        opening = lines.byte(0)
        is_regular &= (opening != ord("#")) & (opening != ord("\t"))
        is_regular[(slashed := np.flatnonzero(opening == ord("/")))[lines.take(slashed).byte(1) == ord("/")]] = False
        if self._has_quotes:
            is_regular[np.searchsorted(self._breaks, _find_positions(self._data, '"')) - 1] = False
        return separators, first, is_regular

    def _rewrite_irregular_rows(self, layout: Layout, is_row: Bools, is_irregular: Bools) -> Iterator[str]:
        """Yield each irregular row, with `_SEPARATOR` before every cell. Clear `is_row` for lines that are no data."""
        for index in np.flatnonzero(is_irregular).tolist():
            line = self._line(index)
            if not (is_row[index] and (is_content(line) or (line == '""' and layout.width == 1))):
                is_row[index] = False
                continue
            if line.count('"') % 2:
                line = self._join_quoted_lines(index, line, layout.delimiter, is_row)
            (row,) = split([line.replace(_SEPARATOR, " ")], layout.delimiter)
            if row == layout.header:  # appended logs repeat the header
                is_row[index] = False
            elif remedy := layout.misalignment_remedy(row):
                problem = f"{len(row)} cells, where the table has {layout.width} columns"
                raise TruelagError(f"{self._path}, line {index + 1}: {problem}. {remedy}")
            else:
                yield _SEPARATOR + _SEPARATOR.join(row[: layout.width]) + _SEPARATOR * (layout.width - len(row))

    def _join_quoted_lines(self, index: int, line: str, delimiter: str, is_row: Bools) -> str:
        """Return the line, joined with those that follow if its last cell opens a quotation that they close."""
        if re.search(rf'(?:^|{re.escape(delimiter)}) *"(?:[^"]|"")*$', line):
            parts = [line]
            for following in range(index + 1, min(index + _MAX_LINES_PER_CELL, len(is_row))):
                parts.append(self._line(following))
                if parts[-1].count('"') % 2:
                    if not re.match(rf'(?:[^"]|"")*" *(?:$|{re.escape(delimiter)})', parts[-1]):
                        break
                    is_row[index + 1 : following + 1] = False
                    return " ".join(parts)
        return line


def _find_positions(data: Bytes, characters: str) -> Ints:
    """Return the positions in `data` of any of these ASCII characters."""
    blocks = ((index, data[index : index + _BLOCK_BYTES]) for index in range(0, len(data), _BLOCK_BYTES))
    found = (
        index + np.flatnonzero(functools.reduce(np.logical_or, (block == byte for byte in characters.encode())))
        for index, block in blocks
    )
    return np.concatenate(list(found))


def _find_word_separators(data: Bytes) -> Ints:
    """Return the positions of every line break, and of the first space after each word but a line's last."""
    is_word = data > ord(" ")
    after, before = np.flatnonzero(is_word[:-1] & ~is_word[1:]) + 1, np.flatnonzero(~is_word[:-1] & is_word[1:])
    breaks = _find_positions(data, "\n")
    is_inner = breaks[np.searchsorted(breaks, after[:-1])] > before[1:]
    return np.sort(np.concatenate((after[:-1][is_inner], breaks)), kind="stable")
