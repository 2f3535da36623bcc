"""Print JSON, tables and findings. Results go to standard output, and status to standard error."""

from __future__ import annotations

import contextlib
import json
import re
import sys
import textwrap
from collections.abc import Callable, Container, Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

from rich import box
from rich.console import Console
from rich.live import Live
from rich.table import Table as RichTable
from rich.text import Text

from truelag.analysis.findings.verdict import MergedFinding, Verdict, merge
from truelag.core.files import printable
from truelag.core.findings import Finding

Table = Mapping[str, Mapping[str, str]]
"""A table by columns: for each column's title, its cells by the row's label."""
Rows = Sequence[Mapping[str, str]]
"""A table by rows: for each row, its cells by the column's title."""

_COLUMN_WIDTH = 20
_COLUMN_GAP = 3
_VERDICT_STYLES = {"pass": "green", "FAIL": "bold red", "ALERT": "bold red", "inconclusive": "bold yellow"}


class Note(NamedTuple):
    """Hold one row of a list of remarks, printed as `label subject: text`."""

    label: str  # such as "warning"
    text: str
    subject: str | None = None
    is_warning: bool = False

    @classmethod
    def from_finding(cls, finding: Finding) -> Note:
        return cls(finding.severity, finding.message, finding.stream, finding.is_warning)

    @classmethod
    def from_merged(cls, merged: MergedFinding) -> Note:
        return cls(merged.worst.severity, merged.text(), None, merged.worst.is_warning)

    def count_lines(self) -> int:
        """Return the number of lines that `print_notes` takes for this note."""
        return len(textwrap.wrap(self.text, max(Console().width - len("warning "), 1), break_on_hyphens=False))


def print_status(text: str) -> None:
    """Print a line of status on standard error."""
    print(printable(text), file=sys.stderr, flush=True)


def print_json(result: Mapping[str, object]) -> None:
    print(json.dumps(result, indent=2, allow_nan=False), flush=True)


def print_table(table: Table, corner: str = "", dimmed: Container[str] = ()) -> None:
    """Print columns of numbers, in as many blocks as the terminal's width calls for.

    `corner` is the title of the labels' column. Rows whose label is in `dimmed` are printed faintly.
    """
    console = Console()
    titles = list(table)
    columns_per_block = max(console.width // _COLUMN_WIDTH - 1, 1)
    for first in range(0, len(titles), columns_per_block):
        columns = {title: table[title] for title in titles[first : first + columns_per_block]}
        grid = _new_grid()
        grid.add_column(Text(printable(corner)), overflow="fold")
        for title in columns:
            grid.add_column(Text(_heading(printable(title))), justify="right", overflow="fold")
        fullest_first = sorted(columns.values(), key=len, reverse=True)
        for label in dict.fromkeys(label for cells in fullest_first for label in cells):
            row = [label, *(cells.get(label, "") for cells in columns.values())]
            grid.add_row(*(Text(printable(cell)) for cell in row), style="dim" if label in dimmed else None)
        console.print(_fitted(grid))
        console.print()


def _heading(title: str) -> str:
    """Return a column's title, on two lines if it is a long name with a suffix, such as `TOPIC:publish_to_receipt`."""
    return re.sub(r"(?<=\S):(?=[a-z_]+$)", "\n:", title) if len(title) > _COLUMN_WIDTH else title


def print_rows(rows: Rows, title: str = "") -> None:
    """Print a table by rows, if it has any. Unlike `print_table`, this suits a few long columns of words."""
    if rows:
        Console().print(_rows_grid(rows, title), "")


@contextlib.contextmanager
def live_rows() -> Iterator[Callable[[Rows, str], None] | None]:
    """Yield a function that redraws rows and their title in place, below any status. Yield None without a terminal."""
    console = Console(stderr=True)
    if not console.is_terminal:
        yield None
        return
    with Live(console=console, auto_refresh=False, redirect_stdout=False) as live:
        yield lambda rows, title: live.update(_rows_grid(rows, title), refresh=True)


def print_notes(notes: Iterable[Note]) -> None:
    """Print labels in one column, and their texts wrapped beside them."""
    grid = RichTable.grid(padding=(0, 1))
    grid.add_column(no_wrap=True)
    grid.add_column(overflow="fold")
    for note in notes:
        label = Text(printable(note.label), style="bold yellow" if note.is_warning else "dim")
        grid.add_row(label, Text(printable(f"{note.subject}: {note.text}" if note.subject else note.text)))
    if grid.row_count:
        Console().print(grid)


def print_findings(findings: Iterable[Finding]) -> None:
    """Print findings, most important first, and merged across streams."""
    print_notes(map(Note.from_merged, merge(findings)))


def print_verdict(verdict: Verdict) -> int:
    """Print a verdict with its cause and remedy, and a blank line. Return the number of lines."""
    headline = Note("", verdict.headline)
    cause = Note("note   " if verdict.is_fine else "cause  ", verdict.cause)
    notes = [one for one in (cause, Note("remedy ", verdict.remedy)) if one.text]
    Console().print(Text(printable(verdict.headline), style="bold green" if verdict.is_fine else "bold yellow"))
    print_notes(notes)
    print(flush=True)
    return 1 + sum(one.count_lines() for one in (headline, *notes))


def print_shell_command(command: str, indent: int) -> None:
    """Print a shell command on one unbroken line, so that it can be copied."""
    Console().print(Text(printable(f"{' ' * indent}$ {command}"), style="bold"), soft_wrap=True)


def _rows_grid(rows: Rows, title: str) -> RichTable:
    grid = _new_grid(title)
    for column in rows[0]:
        grid.add_column(Text(printable(column)), overflow="fold")
    for row in rows:
        grid.add_row(*(Text(printable(cell), style=_VERDICT_STYLES.get(cell, "")) for cell in row.values()))
    return _fitted(grid)


def _fitted(grid: RichTable) -> RichTable:
    """Narrow the gaps of a table that is wider than the terminal, which may keep its cells whole. Return it."""
    cells = ([column.header, *column.cells] for column in grid.columns)
    width = sum(max(len(line) for cell in column for line in str(cell).split("\n")) + _COLUMN_GAP for column in cells)
    excess = width - _COLUMN_GAP - Console().width
    if excess > 0:  # each gap is a padding on either side of a blank rule
        grid.padding = (0, 1, 0, 0) if excess < len(grid.columns) else (0, 0)
    return grid


def _new_grid(title: str = "") -> RichTable:
    heading = Text(printable(title)) if title else None
    return RichTable(title=heading, title_justify="left", box=box.SIMPLE_HEAD, pad_edge=False, show_edge=False)
