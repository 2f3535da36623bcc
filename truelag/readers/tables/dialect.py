"""Detect how a table was saved, from its first and last lines: its delimiter, its header, and where its data lie."""

from __future__ import annotations

import csv
import itertools
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from truelag.core.units import UNITS

MAX_MAGNITUDE = 2**62
"""The limit of any integer in a table, so that the difference of two fits in 64 bits."""
NO_VALUE = frozenset(("", "-", "--", "nan", "na", "n/a", "#n/a", "null", "none", "nat", "inf", "lost", "timeout"))
QUOTED_EMPTY = '""'  # how pandas and the csv module write a row of one empty cell
SAMPLE_LINES = 200
_MAX_LINES_SEARCHED = 100_000
_MAX_TITLE_ROWS = 6
_BLANK = ' \t,;|"'
_EPOCH_DIGITS = 10
_MAX_DROPPED_ZEROS = 3  # the trailing zeros that a writer may have left off a fraction
_COMMENT = re.compile(r'[ \t"]*(?://|#(?!N/A|[A-Z/0]+[!?]))[#/ \t]*')  # but not a spreadsheet's #DIV/0!
_UNDERLINE = re.compile(r"[#/ ]+[-=]{3}[-=+\s]*")  # in a comment
_NUMERIC = re.compile(r"(?:\d+ days? )?[-+−]?[.,]?\d[\d.,:/+\-eETZ '\u00a0\u202f]*(?:[a-zµμ]{1,7})?", re.IGNORECASE)
_SUMMARY = re.compile(
    r"(total[es]?|sum|mean|average|avg|median|min|minimum|max|maximum|std[ .]?(dev)?|count"
    r"|summe|gesamt|mittelwert|somme|moyenne|suma|promedio|somma|合計|合计|平均):?",
    re.IGNORECASE,
)
_LABEL = re.compile(r"(?i)(?![\da-f-]+$)[^\W\d].*")  # and no id in hexadecimal
# What a logger writes in place of a value. Unlike NO_VALUE, it is not known to mean a loss.
_FAILURE = re.compile(
    r"(?i)#\S+|\W*(?:err|error|fail|failed|failure|invalid|unknown|undefined|missing|dropped|overflow|ovf|unreachable"
    r"|(?:request )?timed?[ _-]?out|no[ _](?:reply|response|data|answer))(?:\W*\d*|:.*)"
)
_TITLE_WORD = re.compile(r"(?i)delay|laten|\blag|rtt|ping|time|stamp|period|sent|send|rec(?:eive|v)|seq")
_DELAY_WORD = re.compile(r"(?i)delay|laten|rtt")
_UNIT_WORD = re.compile(r"(?i)(?<![^\W_])(?:milli|micro|nano|[munµμ])?s(?:ec(?:ond)?s?)?(?![^\W_])|(?-i:[a-z][MUN]s\b)")
_DATE_AND_TIME = re.compile(r"\d{4}-\d\d-\d\d \d\d:\d\d:\S+")
_MATRIX_COMMA = re.compile(r"(?<=covariance\[\d),(?=\d\])")  # PlotJuggler quotes none
_SPACE_BEFORE_UNIT = re.compile(r"(?<=\w) +(?=[(\[]\w+[)\]])|(?<=\d) (?=[nuµμm]?s\b)")


class Layout(NamedTuple):
    """Describe the dialect of a delimited text, and the shape of its data."""

    delimiter: str
    header: list[str] | None
    start: int  # the first line of data, from 0
    modal_width: int  # how many cells most lines have
    ends_in_words: bool  # the last column is free text, which matters between spaces
    begins_with_numbers: bool  # the first column is numeric

    @property
    def width(self) -> int:
        """Return the number of columns."""
        return len(self.header) if self.header else self.modal_width

    def misalignment_remedy(self, row: list[str]) -> str | None:
        """Return the remedy if a row's values would land in the wrong columns, or None.

        That happens with a cell too many or, between spaces, with too few.
        """
        if self.delimiter != " ":
            is_long = any(row[self.width :])
            return "If its numbers have decimal commas, separate the columns with semicolons." if is_long else None
        if len(row) == self.width or (self.ends_in_words and len(row) >= self.width - 1):
            return None
        return "Between spaces, no cell may be empty or hold a space: fill it in, or save the table as CSV."


def is_content(line: str) -> bool:
    """Return whether a line is neither blank nor a comment."""
    return bool(line.strip(_BLANK)) and not _COMMENT.match(line)


def find_layout(lines: Iterable[str], delimiter: str | None = None) -> Layout | None:
    """Return the layout of the lines, or None if the first ones hold no row of numbers."""
    seen, content = [], []
    for index, line in enumerate(itertools.islice(lines, _MAX_LINES_SEARCHED)):
        seen.append(line)
        content += [index] * is_content(line)
        if len(content) == 2 * SAMPLE_LINES:
            break
    delimiter = delimiter or _detect_delimiter([seen[index] for index in content[:SAMPLE_LINES]])
    rows = list(split((seen[index] for index in content), delimiter))
    if (start := _first_data_row(rows)) is None or start == len(rows):
        return None
    unnamed = rows[0] if start == 0 and len(rows) > 1 and _is_index_header(*rows[:2]) else None
    start += bool(unnamed)
    data = rows[start : start + SAMPLE_LINES]
    modal_width, above = _mode(map(len, data)), [line for line in seen[: content[start]] if line.strip(_BLANK)]
    if above and above[-1].startswith('"') and delimiter != "," and re.match(r'"\d+"', seen[content[start]]):
        (names,) = split(above[-1:], delimiter)  # R numbers its rows, and gives that column no title
        above[-1] = f'""{delimiter}' * (len(names) == modal_width - 1) + above[-1]
    header = None if unnamed else _find_header(above, delimiter, data)
    last = (len(header) if header else modal_width) - 1
    numbers = Counter(
        index for row in data for index, cell in enumerate(row[: min(modal_width, last + 1)]) if _is_data([cell])
    )
    ends_in_words = last not in numbers and any(len(row) > last for row in data)
    first_line, is_single = content[start], (len(header) if header else modal_width) == 1
    while is_single and first_line and seen[first_line - 1] == QUOTED_EMPTY:
        first_line -= 1
    return Layout(delimiter, header, first_line, modal_width, ends_in_words, 2 * numbers[0] > len(data))


def trailing_row_problem(last: list[str], before: list[str], layout: Layout, *, is_ended: bool) -> str | None:
    """Return why a table's last row is no data, such as "is cut off", or None. `before` is the row above it."""
    if not is_ended and _is_truncated(last, before):
        return "is cut off"
    is_label = layout.begins_with_numbers and _LABEL.fullmatch(last[0]) and last[0].lower() not in NO_VALUE
    return "sums up the others" if _SUMMARY.fullmatch(last[0]) or (is_label and _is_data(last[1:])) else None


def split(lines: Iterable[str], delimiter: str) -> Iterator[list[str]]:
    """Yield each line's cells, stripped and unquoted."""
    for line in lines:
        if delimiter == " ":
            line = _SPACE_BEFORE_UNIT.sub("", " ".join(line.split()))
        cells = next(csv.reader([line], delimiter=delimiter, skipinitialspace=True)) if '"' in line else None
        yield [cell.strip() for cell in cells or line.split(delimiter)]


def _detect_delimiter(lines: list[str]) -> str:
    """Return the first delimiter that most lines have. Commas are tried late, because they may be decimal marks."""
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
    spaced = sum(len(row) > 1 and not _DATE_AND_TIME.fullmatch(" ".join(row)) for row in split(data, " "))
    return " " if 2 * spaced > len(data) else ";"


def _is_data(row: list[str]) -> bool:
    """Return whether any cell is a number, a time or a date."""
    return any(_NUMERIC.fullmatch(cell) for cell in row)


def _first_data_row(rows: list[list[str]]) -> int | None:
    """Return the index of the row under the header or, with no header, of the first that is like most others."""
    sample = rows[:SAMPLE_LINES]
    data = [row for row in sample if _is_data(row)]
    if not data:
        return None
    columns = range(_mode(map(len, data)))
    numeric = [column for column in columns if 2 * sum(_is_data(row[column : column + 1]) for row in data) >= len(data)]

    below = {pair for row in data for pair in enumerate(row)}

    def numeric_cells(row: list[str]) -> list[str]:
        return [row[column] if column < len(row) else "" for column in numeric]

    def is_junk(row: list[str]) -> bool:
        """Return whether no cell of a row is a title: each is a value, a report of failure or a label of the data."""
        return all(
            _is_data([cell]) or cell.lower() in NO_VALUE or _FAILURE.fullmatch(cell) or (column, cell) in below
            for column, cell in enumerate(row)
        )

    def is_header(row: list[str]) -> bool:
        return not _is_data(row) and all(numeric_cells(row)) and not is_junk(row)

    def fits(row: list[str]) -> bool:
        return _is_data(row) and all(_is_data([cell]) or cell.lower() in NO_VALUE for cell in numeric_cells(row))

    first = next((index for index, row in enumerate(sample) if fits(row)), sample.index(data[0]))
    headers = [index for index, row in enumerate(sample[:first]) if is_header(row)]
    if not headers and len(columns) > 1:  # a title such as `run,3` looks like data, and has the header under it
        searched = sample[: min(first + _MAX_TITLE_ROWS, len(sample) - 1)]
        headers = [index for index, row in enumerate(searched) if is_header(row)][:1]
    # Words under a header that names timings, which name none themselves, stand in place of values.
    titled = [index for index in headers if len(sample[index]) == len(columns) and _names_timings(sample[index])]
    if titled and not any(_is_timing_title(cell) for index in headers if index > titled[-1] for cell in sample[index]):
        headers = titled
    # Rows between the header and the first good one are data too: messages that were lost, or mistakes to report.
    start = headers[-1] + 1 if headers else first
    while not headers and start and len(sample[start - 1]) == len(columns) and is_junk(sample[start - 1]):
        start -= 1
    if not headers or start >= len(rows) - 1 or _is_data(rows[start]):
        return start
    # A message with no delay would still have its time or its number, so dashes in every cell stand for no units.
    has_no_units = len(columns) > 1 and set(rows[start]) == {"-"} and any(map(_DELAY_WORD.search, rows[start - 1]))
    return start + (has_no_units or _is_units(rows[start]))


def _is_timing_title(cell: str) -> bool:
    """Return whether a cell mentions a timing or a unit of time, and is no report of a failure."""
    return bool(_TITLE_WORD.search(cell) or _UNIT_WORD.search(cell)) and not _FAILURE.fullmatch(cell)


def _names_timings(row: list[str]) -> bool:
    """Return whether a row has a column's title like `rtt_us` or `Latency (ms)`, rather than a phrase or a unit."""
    names = (_SPACE_BEFORE_UNIT.sub("", cell) for cell in row)
    return not _is_units(row) and any(" " not in name and _is_timing_title(name) for name in names)


def _is_index_header(first: list[str], second: list[str]) -> bool:
    """Return whether the first row is the header 0, 1 and so on that pandas gives to unnamed columns."""
    names = first[not first[0] :]
    return names == [str(index) for index in range(len(names))] and "." in second[-1]


def _is_truncated(last: list[str], before: list[str]) -> bool:
    """Return whether a last line without a line end is truncated: before its last cell, or within a long timestamp."""
    digits, digits_before = (len(re.split("[.,]", row[-1])[0]) for row in (last, before))
    is_short = digits < digits_before or len(last[-1]) < len(before[-1]) - _MAX_DROPPED_ZEROS
    return len(last) < len(before) or (digits_before >= _EPOCH_DIGITS and is_short and _is_data(before[-1:]))


def _is_units(row: list[str]) -> bool:
    """Return whether a row is a second header of units, like `s, ms, -`."""
    if len(row) > 1 and set(row) - {""} == {"-"}:  # no column has a unit
        return True
    return any(cell.strip("[]()").lower() in UNITS for cell in row) and all(len(cell) <= 7 for cell in row)


def _find_header(above: list[str], delimiter: str, data: list[list[str]]) -> list[str] | None:
    """Return the titles from the nearest line above the data, even a comment, that names each column, or None.

    A row of units is joined to the titles.
    """
    width = _mode(len(row) - (not row[-1] and len(row) > 1) for row in data)
    units: list[str] = []
    for line in reversed(above):
        if _UNDERLINE.fullmatch(line):
            continue
        comment = _COMMENT.match(line)
        (names,) = split([_MATRIX_COMMA.sub(";", line[comment.end() :] if comment else line)], delimiter)
        if (_is_units(names) or set(names) == {"-"}) and line != above[0]:
            units = names
        elif not _is_data(names) and (len(names) == width if comment else len(names) >= width or delimiter == ","):
            return [_with_unit(name, unit) for name, unit in zip(names, units + [""] * len(names))]
    return None


def _with_unit(name: str, unit: str) -> str:
    """Return a title followed by its unit from a row of units, unless it ends with that already."""
    return name if name.endswith(f"_{unit}") and unit else f"{name} {unit}".strip(" -")


def _mode(values: Iterable[int]) -> int:
    """Return the most common value."""
    return Counter(values).most_common(1)[0][0]
