"""Finding the header and the cells in a table's text, however it was saved."""

from __future__ import annotations

import csv
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from truelag.core.errors import TruelagError
from truelag.core.units import UNITS

NO_VALUE = frozenset(("", "-", "--", "nan", "na", "n/a", "#n/a", "null", "none", "nat", "inf", "lost", "timeout"))
_SAMPLE_LINES = 200
_MOST_TITLES = 6
_DIGITS_OF_AN_EPOCH = 10
_COMMENT = re.compile(r'[ \t"]*(?://|#(?!N/A|[A-Z/0]+[!?]))[#/ \t]*')  # but not a spreadsheet's #DIV/0!
_NUMERIC = re.compile(r"[-+−]?[.,]?\d[\d.,:/+\-eETZ '\u00a0\u202f]*(?:[a-zµμ]{1,7})?", re.IGNORECASE)
_SUMMARY = re.compile(r"(totals?|sum|mean|average|avg|median|min|minimum|max|maximum):?", re.IGNORECASE)
_UNIT_APART = re.compile(r"(?<=\w) +(?=[(\[]\w+[)\]])|(?<=\d) (?=[nuµμm]?s\b)")


@dataclass
class Grid:
    path: str
    header: list[str] | None
    lines: list[int]  # each row's line in the file
    rows: list[list[str]]
    delimiter: str
    left_out: dict[int, str]  # by line, why

    @property
    def width(self) -> int:
        return len(self.header or self.rows[0])

    def name(self, column: int) -> str:
        return self.header[column] if self.header else ""

    def label(self, column: int) -> str:
        return f"column {self.name(column)!r}" if self.name(column) else f"column {column + 1}"

    def cells(self, column: int) -> list[str]:
        return [row[column] if column < len(row) else "" for row in self.rows]


def parse(text: str, path: str) -> Grid:
    numbered = [(number, line) for number, line in enumerate(text.splitlines(), 1) if line.strip(' \t,;|"')]
    content = [(number, line) for number, line in numbered if not _COMMENT.match(line)]
    delimiter = _delimiter([line for _, line in content[:_SAMPLE_LINES]])
    try:
        rows = list(_split((line for _, line in content), delimiter))
    except csv.Error as error:
        raise TruelagError(f"{path}: not a table that can be read ({error}). Save it as CSV.") from error
    start = _first_data_row(rows)
    if start is None:
        raise TruelagError(f"{path}: no row of numbers. Give a run folder, ping's output or a table of delays.")
    width = _usual(len(row) for row in rows[start : start + _SAMPLE_LINES])
    above = [line for number, line in numbered if number < content[start][0]]
    header = _header(above, delimiter, rows[start : start + _SAMPLE_LINES])

    kept = [at for at in range(start, len(rows)) if rows[at] != header]  # appended logs repeat their header
    left_out = {}
    if len(kept) > 1 and not text.endswith(("\n", "\r")) and _is_cut(rows[kept[-1]], rows[kept[-2]]):
        left_out[content[kept.pop()][0]] = "is cut off"
    while len(kept) > 1 and _SUMMARY.fullmatch(rows[kept[-1]][0]):
        left_out[content[kept.pop()][0]] = "sums up the others"
    grid = Grid(path, header, [content[at][0] for at in kept], [rows[at] for at in kept], delimiter, left_out)
    _check_widths(grid, width)
    return grid


def _check_widths(grid: Grid, usual: int) -> None:
    """A row with a cell too many, or between spaces too few, has its values in the wrong columns."""
    spaced = grid.delimiter == " "
    width = len(grid.header) if grid.header else usual
    ends_in_words = spaced and not any(_is_data(row[width - 1 : width]) for row in grid.rows[:_SAMPLE_LINES])
    for line, row in zip(grid.lines, grid.rows):
        if spaced and not width - ends_in_words <= len(row) <= (len(row) if ends_in_words else width):
            remedy = "Between spaces, no cell may be empty or hold a space: fill it in, or save the table as CSV."
        elif not spaced and any(row[width:]):
            remedy = "If its numbers have decimal commas, separate the columns with semicolons."
        else:
            continue
        raise TruelagError(f"{grid.path}, line {line}: {len(row)} cells, where the table has {width} columns. {remedy}")


def _split(lines: Iterable[str], delimiter: str) -> Iterator[list[str]]:
    for line in lines:
        if delimiter == " ":
            line = _UNIT_APART.sub("", " ".join(line.split()))
        cells = next(csv.reader([line], delimiter=delimiter, skipinitialspace=True)) if '"' in line else None
        yield [cell.strip() for cell in cells or line.split(delimiter)]


def _delimiter(lines: list[str]) -> str:
    """The first that most lines have. Commas come late, because they may be decimal ones."""
    data = lines[len(lines) // 2 :]
    for delimiter in "\t;|,":
        if 2 * sum(delimiter in line for line in data) <= len(data):
            continue
        if delimiter != ",":
            return delimiter
        # Under a header with no comma in it, commas between digits are decimal.
        names = [line for line in lines[: len(lines) // 2 + 1] if not re.search(r"\d,\d|^\s*[-\d]", line)]
        if not names or "," in names[-1] or any(re.search(r"\D,|,\D|,\d+,", line) for line in data):
            return ","
    spaced = sum(len(row) > 1 for row in _split(data, " "))
    return " " if 2 * spaced > len(data) else ";"


def _is_data(row: list[str]) -> bool:
    return any(_NUMERIC.fullmatch(cell) for cell in row)


def _first_data_row(rows: list[list[str]]) -> int | None:
    """The row under the header or, with no header, the first that is like most of the others."""
    sample = rows[:_SAMPLE_LINES]
    data = [row for row in sample if _is_data(row)]
    if not data:
        return None
    columns = range(_usual(map(len, data)))
    numeric = [column for column in columns if 2 * sum(_is_data(row[column : column + 1]) for row in data) >= len(data)]

    def in_numeric(row: list[str]) -> list[str]:
        return [row[column] if column < len(row) else "" for column in numeric]

    def is_names(row: list[str]) -> bool:
        return not _is_data(row) and all(in_numeric(row)) and not all(cell.lower() in NO_VALUE for cell in row)

    def fits(row: list[str]) -> bool:
        return _is_data(row) and all(_is_data([cell]) or cell.lower() in NO_VALUE for cell in in_numeric(row))

    first = next((at for at, row in enumerate(sample) if fits(row)), sample.index(data[0]))
    headers = [at for at, row in enumerate(sample[:first]) if is_names(row)]
    if not headers and len(columns) > 1:  # a title such as `run,3` looks like data, and has the header under it
        headers = [at for at, row in enumerate(sample[: min(first + _MOST_TITLES, len(sample) - 1)]) if is_names(row)][
            :1
        ]
    # Rows between the header and the first good one are data too: messages that were lost, or mistakes to report.
    start = headers[-1] + 1 if headers else first
    return start + (start < len(rows) - 1 and _is_units(rows[start]) and not _is_data(rows[start]))


def _is_cut(last: list[str], before: list[str]) -> bool:
    """Whether a last line with no line end stops short: of its last cell, or in the middle of a long stamp."""
    digits, digits_before = (len(re.split("[.,]", row[-1])[0]) for row in (last, before))
    return len(last) < len(before) or (
        digits_before >= _DIGITS_OF_AN_EPOCH and digits < digits_before and _is_data(before[-1:])
    )


def _is_units(row: list[str]) -> bool:
    """A second header row, like `s, ms, -`."""
    return any(cell.strip("[]()").lower() in UNITS for cell in row) and all(len(cell) <= 7 for cell in row)


def _header(above: list[str], delimiter: str, data: list[list[str]]) -> list[str] | None:
    """The nearest line above the data, be it a comment, that names each column. A row of units joins the names."""
    width = _usual(len(row) - (not row[-1] and len(row) > 1) for row in data)
    units: list[str] = []
    for line in reversed(above):
        comment = _COMMENT.match(line)
        (names,) = _split([line[comment.end() :] if comment else line], delimiter)
        if _is_units(names) and line != above[0]:
            units = names
        elif not _is_data(names) and (len(names) == width if comment else len(names) >= width or delimiter == ","):
            return [f"{name} {unit}".strip(" -") for name, unit in zip(names, units + [""] * len(names))]
    return None


def _usual(values: Iterable[int]) -> int:
    return Counter(values).most_common(1)[0][0]
