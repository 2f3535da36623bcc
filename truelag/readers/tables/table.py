"""Represent a table as named columns of text, whichever format it was stored in."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING

from truelag.core.columns.lazy import Values
from truelag.core.errors import TruelagError
from truelag.core.findings import Finding
from truelag.core.limits import CELLS
from truelag.core.stream import Floats, Ints
from truelag.core.units import count_of

if TYPE_CHECKING:
    from truelag.readers.tables.cells import Cells

_MAX_ROWS, _MAX_COLUMNS, _MAX_LISTED = 50_000_000, 10_000, 60


@dataclass
class Table:
    """Hold a table's header, and give its columns on demand."""

    path: str
    header: list[str] | None
    width: int
    lines: Values  # each row's number in the file
    cells: Callable[[int], Cells]  # returns a column, by index
    delimiter: str = ""
    aliases: dict[str, int] = field(
        default_factory=dict, kw_only=True
    )  # the file's titles of columns that were renamed
    noun: str = "line"  # what a message calls a row
    notes: list[Finding] = field(default_factory=list)
    # Returns why a column's numbers are in no known unit of time, or None.
    unit_problem: Callable[[int], str | None] = lambda column: None
    # Columns whose cells are lists of numbers, by name. Each function returns an array of shape (rows, items).
    lists: dict[str, Callable[[], Floats]] = field(default_factory=dict)

    def __len__(self) -> int:
        return len(self.lines)

    def take(self, rows: Ints) -> Table:
        """Return the table with only these rows, which must be in order."""
        return replace(self, lines=self.lines[rows], cells=lambda column: self.cells(column).take(rows))

    def name(self, column: int) -> str:
        """Return a column's title, or "" if there is no header."""
        return self.header[column] if self.header else ""

    def label(self, column: int) -> str:
        """Return how a message refers to a column, such as `column 'rtt'` or `column 2`."""
        return f"column {self.name(column)!r}" if self.name(column) else f"column {column + 1}"

    def place(self, row: int) -> str:
        """Return how a message refers to a row, such as `line 7`."""
        return f"{self.noun} {self.lines[row]}"

    def head(self, column: int) -> list[str]:
        """Return a column's first 1,000 cells, which are enough to tell what it holds."""
        return self.cells(column).head()

    def describe_columns(self) -> str:
        """Return a sentence that lists the columns, for an error message."""
        if not self.header or self.width > _MAX_LISTED:
            return f"Its columns are 1 to {self.width:,}."
        return f"Its columns are: {', '.join(title or str(at) for at, title in enumerate(self.header, 1))}."


def skipped_line_finding(line: int, why: str) -> Finding:
    """Return the finding that a line was skipped. `why` completes "Line N ..."."""
    return Finding("skipped-lines", "warning", f"Line {line} {why}, and was left out.")


def empty_rows_finding(count: int, place: str) -> Finding:
    """Return the finding that empty rows, which may stand for lost messages, were skipped from `place` on."""
    message = f"Left out: {count_of(count, 'empty row')}, from {place}. To count one as lost, write NaN in it."
    return Finding("skipped-lines", "warning", message)


def check_size(path: str, size_bytes: int, rows: int, columns: int = 1) -> None:
    """Raise an error if a table has too many rows or columns, or too many cells for its size in bytes."""
    if columns > _MAX_COLUMNS:
        raise TruelagError(f"{path}: has over {_MAX_COLUMNS:,} columns. Give each message a row of its own.")
    if rows > _MAX_ROWS or rows * columns > CELLS.allowed(size_bytes):
        limit = f"{_MAX_ROWS:,} rows" if rows > _MAX_ROWS else f"{CELLS.allowed(size_bytes):,} cells"
        raise TruelagError(f"{path}: has over {limit}. Split it, or keep only the columns that are needed.")
