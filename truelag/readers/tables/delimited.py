"""Cutting a table's text into cells. numpy cuts the ordinary lines, and the csv module the few others."""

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
from truelag.readers.tables.dialect import Layout, find_layout, is_content, split, why_no_data
from truelag.readers.tables.table import Table, check_size, left_out

_LONGEST_LINE = 1 << 20
_MAX_LINES_OF_A_CELL = 100
_LINES_AT_THE_END = 50
_BLOCK = 1 << 22
_BETWEEN = "\x1f"  # the cells of a line that the csv module has cut


def matches(text: str) -> bool:
    return not re.search(r"[\x00-\x08\x0e-\x19]", text[:4096]) and not re.match(r'\s*(\{|\[\s*[{\["]|<)', text[:4096])


def parse(text: str, path: str, delimiter: str | None = None) -> Table:
    try:
        return _Text(text, path).table(delimiter)
    except csv.Error as error:
        raise TruelagError(f"{path}: not a table that can be read ({error}). Save it as CSV.") from error


class _Text:
    def __init__(self, text: str, path: str) -> None:
        # Files that were joined keep their byte order marks, and one whose writer lost power may end in zeros.
        text = text.replace("\ufeff", "").rstrip("\0\x1a")
        if "\r" in text:
            text = text.replace("\r\n", "\n").replace("\r", "\n")
        check_size(path, len(text), text.count("\n"))
        self._path, self._is_ended, self._has_quotes = path, text.endswith("\n"), '"' in text
        self._data = padded(b"\n", text.encode(errors="replace"), b"" if self._is_ended else b"\n")
        self._breaks = _places(self._data, "\n")
        self._lines = Cells(self._data, self._breaks[:-1] + 1, self._breaks[1:])
        if (lengths := self._lines.lengths).max() > _LONGEST_LINE:
            raise TruelagError(f"{path}, line {lengths.argmax() + 1}: over 1 MB long. Give each message its own line.")

    def table(self, delimiter: str | None) -> Table:
        layout = find_layout(map(self._line, range(len(self._lines))), delimiter)
        if layout is None:
            raise TruelagError(f"{self._path}: no row of numbers. Give a table of delays, or see `truelag stats -h`.")
        check_size(self._path, len(self._data), len(self._lines), max(layout.width, layout.usual))
        end, notes = self._end(layout)
        lacks = self._lacks(layout)
        marks, first, is_plain = self._plain(layout, lacks)
        is_row = self._lines.lengths > 0
        is_row[: layout.start] = is_row[end:] = False
        rewritten = "".join(self._rewritten(layout, is_row, is_row & ~is_plain)).encode()
        rows = np.flatnonzero(is_row)
        if not len(rows):
            raise TruelagError(f"{self._path}: no row of numbers under its header. Record for longer.")
        data = padded(self._data.data, rewritten) if rewritten else self._data
        first, counts = first[rows], np.full(len(rows), layout.usual, dtype=np.int16)
        if rewritten:
            odd = np.flatnonzero(~is_plain[rows])
            first[odd], counts[odd] = len(marks) + layout.width * np.arange(len(odd)), layout.width
            marks = np.concatenate(
                (
                    marks,
                    len(self._data) + _places(data[len(self._data) :], _BETWEEN),
                    [len(self._data) + len(rewritten)],
                )
            )

        @functools.lru_cache(8)
        def cells(column: int) -> Cells:
            before = first + np.minimum(column, counts - 1)
            ends = marks[before + 1]
            return Cells(data, np.where(column < counts, marks[before] + 1, ends), ends, lacks).stripped()

        return Table(self._path, layout.header, layout.width, rows + 1, cells, layout.delimiter, notes=notes)

    def _line(self, at: int) -> str:
        return str(self._data.data[self._breaks[at] + 1 : self._breaks[at + 1]], "utf-8")

    def _end(self, layout: Layout) -> tuple[int, list[Finding]]:
        """One past the last line of data."""
        end, notes = len(self._lines), []
        last = [at for at in range(max(end - _LINES_AT_THE_END, layout.start), end) if is_content(self._line(at))]
        rows = [
            (at, row) for at, row in zip(last, split(map(self._line, last), layout.delimiter)) if row != layout.header
        ]
        for (at, row), (_, before) in itertools.pairwise(reversed(rows)):
            if not (why := why_no_data(row, before, layout, is_ended=self._is_ended or at + 1 < len(self._lines))):
                break
            end = at
            notes.append(left_out(at + 1, why))
        return end, notes

    def _lacks(self, layout: Layout) -> bytes:
        whole, start = cast(bytes, self._data.base), int(self._breaks[layout.start])
        between = b"," if layout.delimiter == "," and not self._has_quotes else b""
        return bytes(byte for byte in b" .,eE" if byte in between or whole.find(byte, start) < 0)

    def _plain(self, layout: Layout, lacks: bytes) -> tuple[Ints, Ints, Bools]:
        """What stands between any two cells; which of those is before each line; and the lines that need no more."""
        marks = (
            _marks_between_words(self._data)
            if layout.delimiter == " "
            else _places(self._data, layout.delimiter + "\n")
        )
        breaks = np.flatnonzero(self._data[marks] == ord("\n"))
        first, is_plain = breaks[:-1], np.diff(breaks) == layout.usual
        if layout.delimiter == " ":
            is_plain &= layout.usual == layout.width
        elif layout.usual > layout.width:  # what is too much must be empty
            is_plain &= (
                self._breaks[1:] - marks[np.minimum(first + layout.width, breaks[1:])] == layout.usual - layout.width
            )
        before = np.minimum(first + layout.numeric, len(marks) - 2)
        lead = Cells(self._data, marks[before] + 1, marks[before + 1], lacks).stripped().byte(0)
        is_plain &= (lead - ord("0") < 10) | (lead == ord("-"))
        lines = self._lines if b" " in lacks else self._lines.stripped()
        opening = lines.byte(0)
        is_plain &= (opening != ord("#")) & (opening != ord("\t"))
        is_plain[(slashed := np.flatnonzero(opening == ord("/")))[lines.take(slashed).byte(1) == ord("/")]] = False
        if self._has_quotes:
            is_plain[np.searchsorted(self._breaks, _places(self._data, '"')) - 1] = False
        return marks, first, is_plain

    def _rewritten(self, layout: Layout, is_row: Bools, is_odd: Bools) -> Iterator[str]:
        """Each odd row, with a mark before every cell. Lines that turn out to be none are taken out of `is_row`."""
        for at in np.flatnonzero(is_odd).tolist():
            line = self._line(at)
            if not (is_row[at] and (is_content(line) or (line == '""' and layout.width == 1))):
                is_row[at] = False
                continue
            if line.count('"') % 2:
                line = self._continued(at, line, layout.delimiter, is_row)
            (row,) = split([line.replace(_BETWEEN, " ")], layout.delimiter)
            if row == layout.header:  # appended logs repeat it
                is_row[at] = False
            elif remedy := layout.misfit(row):
                problem = f"{len(row)} cells, where the table has {layout.width} columns"
                raise TruelagError(f"{self._path}, line {at + 1}: {problem}. {remedy}")
            else:
                yield _BETWEEN + _BETWEEN.join(row[: layout.width]) + _BETWEEN * (layout.width - len(row))

    def _continued(self, at: int, line: str, delimiter: str, is_row: Bools) -> str:
        """A line whose last cell opens a quotation, and the lines up to where that is closed."""
        if re.search(rf'(?:^|{re.escape(delimiter)}) *"(?:[^"]|"")*$', line):
            parts = [line]
            for following in range(at + 1, min(at + _MAX_LINES_OF_A_CELL, len(is_row))):
                parts.append(self._line(following))
                if parts[-1].count('"') % 2:
                    if not re.match(rf'(?:[^"]|"")*" *(?:$|{re.escape(delimiter)})', parts[-1]):
                        break
                    is_row[at + 1 : following + 1] = False
                    return " ".join(parts)
        return line


def _places(data: Bytes, characters: str) -> Ints:
    blocks = ((at, data[at : at + _BLOCK]) for at in range(0, len(data), _BLOCK))
    found = (
        at + np.flatnonzero(functools.reduce(np.logical_or, (block == byte for byte in characters.encode())))
        for at, block in blocks
    )
    return np.concatenate(list(found))


def _marks_between_words(data: Bytes) -> Ints:
    """Every line's end, and the first space after each word but a line's last."""
    is_word = data > ord(" ")
    after, before = np.flatnonzero(is_word[:-1] & ~is_word[1:]) + 1, np.flatnonzero(~is_word[:-1] & is_word[1:])
    breaks = _places(data, "\n")
    is_inner = breaks[np.searchsorted(breaks, after[:-1])] > before[1:]
    return np.sort(np.concatenate((after[:-1][is_inner], breaks)), kind="stable")
