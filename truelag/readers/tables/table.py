"""A table as names and columns of text, whatever it was stored as."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field

from truelag.core.errors import TruelagError
from truelag.core.findings import Finding
from truelag.core.limits import CELLS
from truelag.core.stream import Ints
from truelag.readers.tables.cells import Cells

_MAX_ROWS, _MAX_COLUMNS, _MAX_LISTED = 50_000_000, 10_000, 60


@dataclass
class Table:
    path: str
    header: list[str] | None
    width: int
    lines: Ints  # each row's number in the file
    cells: Callable[[int], Cells]  # of a column
    delimiter: str = ""
    noun: str = "line"
    notes: list[Finding] = field(default_factory=list)
    not_times: Callable[[int], str | None] = lambda column: None  # why a column's numbers are in no unit that we know

    def __len__(self) -> int:
        return len(self.lines)

    def name(self, column: int) -> str:
        return self.header[column] if self.header else ""

    def label(self, column: int) -> str:
        return f"column {self.name(column)!r}" if self.name(column) else f"column {column + 1}"

    def place(self, row: int) -> str:
        return f"{self.noun} {self.lines[row]}"

    def head(self, column: int) -> list[str]:
        """Enough cells to tell what the column holds."""
        return self.cells(column).head()

    def listing(self) -> str:
        if not self.header or self.width > _MAX_LISTED:
            return f"Its columns are 1 to {self.width:,}."
        return f"Its columns are: {', '.join(self.header)}."


def left_out(line: int, why: str) -> Finding:
    return Finding("skipped-lines", "warning", f"Line {line} {why}, and was left out.")


def check_size(path: str, size_bytes: int, rows: int, columns: int = 1) -> None:
    if columns > _MAX_COLUMNS:
        raise TruelagError(f"{path}: has over {_MAX_COLUMNS:,} columns. Give each message a row of its own.")
    if rows > _MAX_ROWS or rows * columns > CELLS.allowed(size_bytes):
        limit = f"{_MAX_ROWS:,} rows" if rows > _MAX_ROWS else f"{CELLS.allowed(size_bytes):,} cells"
        raise TruelagError(f"{path}: has over {limit}. Split it, or keep only the columns that are needed.")
