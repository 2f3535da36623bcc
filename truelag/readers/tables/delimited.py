"""Read delimited text with pyarrow's CSV parser, a block of lines at a time.

A block with anything but plain rows in it, such as comments, short rows or a repeated header, is tidied first.
"""

from __future__ import annotations

import csv
import itertools
import re
from collections.abc import Iterator
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from truelag.core.columns.lazy import Column, Values, concatenate
from truelag.core.errors import TruelagError
from truelag.core.findings import Finding
from truelag.core.stream import Ints
from truelag.readers.tables.dialect import QUOTED_EMPTY, Layout, find_layout, is_content, split, trailing_row_problem
from truelag.readers.tables.frames import remove_frame
from truelag.readers.tables.table import Table, check_size, empty_rows_finding, skipped_line_finding

if TYPE_CHECKING:
    from truelag.readers.tables.cells import Cells

_BLOCK_LENGTH = 1 << 20  # also the limit of a line's length
_MAX_LINES_PER_CELL = 100
_MAX_TRAILING_LINES = 50


class _Block(NamedTuple):
    """Locate some whole lines in the text."""

    start: int
    end: int
    lines: range  # their numbers, from 1


def matches(text: str) -> bool:
    """Return whether the text could be delimited: it begins with no control characters, and is no JSON or XML."""
    return not re.search(r"[\x00-\x08\x0e-\x19]", text[:4096]) and not re.match(r'\s*(\{|\[\s*[{\["]|<)', text[:4096])


def parse(text: str, path: str, delimiter: str | None = None) -> Table:
    """Return the text as a table. Unless the delimiter is given, it is detected, and a frame is removed."""
    # Files that were joined keep their byte order marks, and one whose writer lost power may end in zeros.
    text = text.replace("\ufeff", "").rstrip("\0\x1a")
    if "\r" in text:
        text = text.replace("\r\n", "\n").replace("\r", "\n")
    try:
        return _parse(text if delimiter else remove_frame(text), path, delimiter)
    except csv.Error as error:
        raise TruelagError(f"{path}: not a table that can be read ({error}). Save it as CSV.") from error


def _parse(text: str, path: str, delimiter: str | None) -> Table:
    """Return the table in a text whose lines end with line feeds."""
    from truelag.readers.tables.cells import Cells, map_in_threads

    blocks = list(_cut_blocks(text, path))
    count = sum(len(block.lines) for block in blocks)
    check_size(path, len(text), count)
    layout = find_layout((line for block in blocks for line in _lines(text, block)), delimiter)
    if layout is None:
        raise TruelagError(f"{path}: no row of numbers. Give a table of delays, or see `truelag stats -h`.")
    check_size(path, len(text), count, max(layout.width, layout.modal_width))
    last, notes = _find_last_line(text, blocks, layout)
    reader = _RowReader(path, layout)
    read = map_in_threads(lambda block: reader.read(*_clip(text, block, layout.start + 1, last)), blocks)
    parts = [part for part in read if part]
    if not parts:
        raise TruelagError(f"{path}: no row of numbers under its header. Record for longer.")
    lines = concatenate(*(numbers for numbers, _ in parts))
    columns = [Cells.concatenate(column) for column in zip(*(cells for _, cells in parts))]
    if layout.width == 1 and not delimiter:
        notes += _blank_line_findings(lines.to_array(), sorted(reader.blank_lines))
    above = _lines(text, blocks[0])[: layout.start][-1:]
    if layout.width > 1 and any(set(row) == {"-"} for row in split(above, layout.delimiter)):
        message = f"Line {layout.start} has only dashes. It was taken as part of the header, and not as a lost message."
        notes.append(Finding("empty-cells", "info", message))
    return Table(path, layout.header, layout.width, lines, columns.__getitem__, layout.delimiter, notes=notes)


def _cut_blocks(text: str, path: str) -> Iterator[_Block]:
    """Yield the text in blocks of whole lines, which end outside quoted cells."""
    start, number = 0, 1
    while start < len(text):
        is_last = len(text) - start <= _BLOCK_LENGTH
        if not (end := len(text) if is_last else text.rfind("\n", start, start + _BLOCK_LENGTH + 1) + 1):
            raise TruelagError(f"{path}, line {number}: over 1 MB long. Give each message its own line.")
        if not is_last and text.find('"', start, end) >= 0 and text.count('"', start, end) % 2:
            last_lines = text[start : end - 1].rsplit("\n", _MAX_LINES_PER_CELL)[1:]
            opening = max((at for at, line in enumerate(last_lines) if line.count('"') % 2), default=len(last_lines))
            end -= sum(len(line) + 1 for line in last_lines[opening:])
        count = text.count("\n", start, end) + (text[end - 1] != "\n")
        yield _Block(start, end, range(number, number + count))
        start, number = end, number + count


def _lines(text: str, block: _Block) -> list[str]:
    """Return a block's lines, without their line feeds."""
    return text[block.start : block.end].split("\n")[: len(block.lines)]


def _clip(text: str, block: _Block, first: int, last: int) -> tuple[str, range]:
    """Return the text and the numbers of those of a block's lines that lie from line `first` to line `last`."""
    kept = slice(max(first - block.lines.start, 0), max(last + 1 - block.lines.start, 0))
    if block.lines[kept] == block.lines:
        return text[block.start : block.end], block.lines
    return "\n".join([*_lines(text, block)[kept], ""]), block.lines[kept]


def _find_last_line(text: str, blocks: list[_Block], layout: Layout) -> tuple[int, list[Finding]]:
    """Return the number of the last line of data, and a finding for each trailing line that is skipped."""
    last = blocks[-1].lines[-1]
    notes: list[Finding] = []
    backwards = (pair for block in reversed(blocks) for pair in zip(block.lines[::-1], _lines(text, block)[::-1]))
    tail = [pair for pair in itertools.islice(backwards, _MAX_TRAILING_LINES) if is_content(pair[1])]
    if tail and tail[0][1].count('"') % 2 and any(line.count('"') % 2 for _, line in tail[1:]):
        return last, notes  # the last line closes a cell of several lines
    rows = [
        (number, row)
        for number, line in tail
        for row in split([line], layout.delimiter)
        if number > layout.start and row != layout.header
    ]
    for (number, row), (_, before) in itertools.pairwise(rows):
        is_ended = text.endswith("\n") or number < blocks[-1].lines[-1]
        if not (why := trailing_row_problem(row, before, layout, is_ended=is_ended)):
            break
        last = number - 1
        notes.append(skipped_line_finding(number, why))
    return last, notes


def _blank_line_findings(rows: Ints, blank_lines: list[int]) -> list[Finding]:
    """Return a warning about blank lines among the rows of a single column, since each may be a lost message.

    Double spacing is none, nor are lines that stand beside a comment or only at the end.
    """
    if not blank_lines or len(rows) < 2:
        return []
    steps = np.diff(rows)
    blanks = np.diff(np.searchsorted(blank_lines, rows))
    spacing = blanks.min() if len(rows) > 2 else 0
    extra = np.where(blanks == steps - 1, (blanks - spacing) // (spacing + 1), 0)
    if not extra.any():
        return []
    at_end = max(np.count_nonzero(np.array(blank_lines) > rows[-1]) - spacing, 0) // (spacing + 1)
    return [empty_rows_finding(int(extra.sum() + at_end), f"line {rows[(extra > 0).argmax()] + 1 + spacing}")]


class _RowReader:
    """Turn blocks of lines into columns, and remember which lines were blank."""

    def __init__(self, path: str, layout: Layout) -> None:
        from truelag.readers.tables.cells import CsvParser

        self._path, self._layout, self._parser = path, layout, CsvParser(layout.delimiter, layout.width)
        word = re.search(r"[A-Za-z0-9]+", "\n".join(layout.header or ()))
        self._first_word = word[0] if word else "$"
        # How a line begins that may be blank, a comment or a repeated header. Python and RE2 both take this pattern.
        self._suspect = f'^[ \t"]*(?:#|//)|^[^A-Za-z0-9]*(?:$|{self._first_word}(?:[^A-Za-z0-9]|$))'
        self.blank_lines: list[int] = []

    def read(self, text: str, numbers: range) -> tuple[Values, list[Cells]] | None:
        """Return the line number of each row in the text, and the columns. Return None if there is no row."""
        if numbers and self._may_be_plain(text) and (columns := self._parser.parse(text)):
            first = columns[0]
            is_data = first.begin_with_digits() and not self._first_word[0].isdigit()
            if len(first) == len(numbers) and (is_data or not first.matches(self._suspect).any()):
                return Column.arange(len(numbers)) + numbers.start, columns
        if not (rows := dict(self._tidy(text.split("\n"), numbers))):
            return None
        columns = self._parser.parse("\n".join([*rows.values(), ""]))
        assert columns is not None
        return np.fromiter(rows, np.int64), columns

    def _may_be_plain(self, text: str) -> bool:
        """Return False if pyarrow would take white space in the text for a cell, or for the start of one."""
        if self._layout.delimiter == " ":
            return not any(mark in text for mark in ("  ", " \n", "\t"))
        return '"' not in text or ' "' not in text

    def _tidy(self, lines: list[str], numbers: range) -> Iterator[tuple[int, str]]:
        """Yield the number of each line that is a row, and the row as strict CSV."""
        layout, is_suspect, resume = self._layout, re.compile(self._suspect).match, 0
        delimiter, width = layout.delimiter, layout.width
        for index, (number, line) in enumerate(zip(numbers, lines)):
            if index < resume:
                continue
            plain = " ".join(line.split()) if delimiter == " " else line.rstrip(delimiter)
            missing = width - 1 - plain.count(delimiter)
            if (missing == 0 or (missing > 0 and delimiter != " ")) and '"' not in line and not is_suspect(line):
                yield number, plain + delimiter * missing
            elif is_content(line) or (line == QUOTED_EMPTY and width == 1):
                resume = index + self._count_row_lines(lines, index)
                (row,) = split([" ".join(lines[index:resume])], delimiter)
                if row == layout.header:  # appended logs repeat the header
                    continue
                if remedy := layout.misalignment_remedy(row):
                    problem = f"{len(row)} cells, where the table has {width} columns"
                    raise TruelagError(f"{self._path}, line {number}: {problem}. {remedy}")
                quoted = ('"' + cell.replace('"', '""') + '"' for cell in row[:width])
                yield number, delimiter.join(quoted) + delimiter * (width - len(row))
            elif not line.strip():
                self.blank_lines.append(number)

    def _count_row_lines(self, lines: list[str], index: int) -> int:
        """Return how many lines a row has: one, unless its last cell opens a quotation that a later line closes."""
        delimiter = re.escape(self._layout.delimiter)
        if lines[index].count('"') % 2 and re.search(rf'(?:^|{delimiter}) *"(?:[^"]|"")*$', lines[index]):
            for count, line in enumerate(lines[index + 1 : index + _MAX_LINES_PER_CELL], 2):
                if line.count('"') % 2:
                    return count if re.match(rf'(?:[^"]|"")*" *(?:$|{delimiter})', line) else 1
        return 1
