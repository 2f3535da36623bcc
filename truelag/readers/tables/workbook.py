"""Read Excel's xlsx. A sheet becomes delimited text, so that its titles, header and totals are found as in a CSV."""

from __future__ import annotations

import contextlib
import datetime
import functools
import io
import itertools
import warnings
import zipfile
from collections.abc import Callable, Iterator
from typing import Any

from truelag.core.errors import TruelagError, UnknownNameError
from truelag.core.findings import Finding
from truelag.core.limits import MB, WORKBOOK_UNPACKED
from truelag.core.run import Run
from truelag.readers.option_sets import TABLE
from truelag.readers.options import Options
from truelag.readers.source import Source
from truelag.readers.tables import delimited
from truelag.readers.tables.dialect import SAMPLE_LINES, find_layout
from truelag.readers.tables.streams import table_to_run
from truelag.readers.tables.table import Table, check_size, empty_rows_finding

OPTIONS = TABLE.plus("sheet")

_MAX_SHEET_ROWS = 1 << 20
_MAX_SAMPLE_SPAN_DAYS = 0.01  # what the first rows' timestamps span at a message every 4 s


def sniff(source: Source, options: Options) -> bool:
    """Return whether the source is a zip file, as every workbook is."""
    return source.head.startswith(b"PK\x03\x04")


def read(source: Source, options: Options) -> Run:
    """Return the streams of the chosen sheet."""
    return table_to_run(parse(source, options), options)


def parse(source: Source, options: Options) -> Table:
    """Return the sheet that --sheet names, or else the only one that holds numbers, as a table."""
    data, path = source.read_bytes(), source.name
    with _wrap_workbook_errors(path):
        lines = functools.partial(_sheet_lines, path=path, size_bytes=len(data))
        chosen = _choose_sheet(_open_workbook(data, path), path, options.sheet, lines)
        rows = list(lines(chosen))
    table = delimited.parse("\n".join([*rows, ""]), path, "\t")
    table.noun = "row"
    table.unit_problem = functools.partial(_check_not_days, chosen, path)
    with _wrap_workbook_errors(path):
        table.notes += _empty_row_findings(chosen, table, rows)
    return table


@contextlib.contextmanager
def _wrap_workbook_errors(path: str) -> Iterator[None]:
    """Silence openpyxl's warnings, and turn any error in reading into one that names the file."""
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # openpyxl warns about styles and extensions
            yield
    except TruelagError:
        raise
    except Exception as error:  # zipfile, the XML parser and openpyxl each have their own
        raise TruelagError(f"{path}: a workbook that cannot be read ({error!r:.100}). Save it again.") from error


def _check_not_days(sheet: Any, path: str, column: int) -> str | None:
    """Return an error message if a column seems to be in days, and otherwise None.

    pandas saves a timedelta in days, with no decimals shown. Delays then all look like 0, and timestamps all alike.
    """
    with _wrap_workbook_errors(path):
        cells = (cell for (cell,) in sheet.iter_rows(min_col=column + 1, max_col=column + 1) if cell.value is not None)
        numbers = (cell for cell in itertools.islice(cells, SAMPLE_LINES) if isinstance(cell.value, int | float))
        values = [abs(cell.value) for cell in numbers if cell.number_format == "0"]
    if not (any(values) and (max(values) < 0.5 or 0 < max(values) - min(values) < _MAX_SAMPLE_SPAN_DAYS)):
        return None
    return (
        "seems to be in days, as pandas saves a timedelta. Save its .dt.total_seconds() instead. If it is not, give "
        "its cells a format that shows their digits."
    )


def _empty_row_findings(sheet: Any, table: Table, rows: list[str]) -> list[Finding]:
    """Return a warning about the empty rows that may stand for NaN.

    Those are any within a single column, and those with unstyled cells, as pandas writes them.
    """
    first, last = int(table.lines[0]), int(table.lines[-1])
    top = max((number for number, row in enumerate(rows[: first - 1], 1) if row.strip()), default=0)
    empty = {number for number, row in enumerate(rows[top:], top + 1) if not row.strip()}
    is_single = "\t" not in rows[first - 1].strip() and sum(map(bool, table.header or ())) <= 1
    suspects = {number for number in empty if is_single and first < number < last}
    if others := empty - suspects:
        for number, cells in enumerate(sheet.iter_rows(max_row=max(others)), 1):
            if number in others and not all(getattr(cell, "has_style", True) for cell in cells):
                suspects.add(number)
    return [empty_rows_finding(len(suspects), f"row {min(suspects)}")] if suspects else []


def _open_workbook(data: bytes, path: str) -> Any:
    """Return the openpyxl workbook, after checking that the archive is one and is within the size limit."""
    import openpyxl

    archive = zipfile.ZipFile(io.BytesIO(data))
    if "[Content_Types].xml" not in archive.namelist():
        raise TruelagError(f"{path}: a zip file, and no xlsx workbook. Unpack it first, or save it as xlsx or CSV.")
    max_bytes = WORKBOOK_UNPACKED.allowed(len(data))
    if sum(member.file_size for member in archive.infolist()) > max_bytes:
        raise TruelagError(f"{path}: unpacks to over {max_bytes // MB} MB. If it is sound, save it as CSV.")
    return openpyxl.load_workbook(io.BytesIO(data), read_only=True, data_only=True)


def _choose_sheet(book: Any, path: str, name: str | None, lines: Callable[[Any], Iterator[str]]) -> Any:
    """Return the sheet with this name, or else the only one that holds numbers."""
    sheets = {sheet.title: sheet for sheet in book.worksheets}
    if name is not None and name not in sheets:
        raise UnknownNameError(f"{path}, --sheet", "sheet", name, sheets)
    if name is not None:
        return sheets[name]
    filled = [title for title, one in sheets.items() if find_layout(itertools.islice(lines(one), SAMPLE_LINES))]
    if len(filled) > 1:
        raise TruelagError(f"{path}: several sheets hold numbers. Keep one, or give --sheet: {', '.join(filled)}.")
    return sheets[filled[0]] if filled else book.worksheets[0]


def _sheet_lines(sheet: Any, path: str, size_bytes: int) -> Iterator[str]:
    """Yield a sheet's rows as tab-separated lines."""
    sheet.reset_dimensions()  # some writers state them wrongly
    widest = 0
    for number, row in enumerate(sheet.iter_rows(values_only=True), 1):
        if number > _MAX_SHEET_ROWS:
            raise TruelagError(f"{path}: has more rows than a sheet can. Save it as CSV.")
        check_size(path, size_bytes, number, widest := max(widest, len(row)))
        yield "\t".join(map(_cell_text, row))


def _cell_text(value: Any) -> str:
    """Return a cell's value as text with no tabs, line breaks or double quotes."""
    if isinstance(value, datetime.datetime):
        return value.isoformat(timespec="microseconds")
    if isinstance(value, datetime.timedelta):
        return f"{value.total_seconds()} s"
    return "" if value is None else " ".join(str(value).replace('"', "'").split())
