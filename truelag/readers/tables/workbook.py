"""Excel's xlsx. A sheet becomes delimited text, so that its titles, header and totals are found in the same way."""

from __future__ import annotations

import datetime
import functools
import io
import itertools
import warnings
import zipfile
from collections.abc import Callable, Iterator
from typing import Any

from truelag.core.errors import Finding, TruelagError, UnknownNameError
from truelag.core.limits import MB, WORKBOOK_UNPACKED
from truelag.core.units import count_of
from truelag.readers.tables import delimited
from truelag.readers.tables.grid import Grid, check_size
from truelag.readers.tables.layout import SAMPLE_LINES, find_layout

_EXCEL_ROWS = 1 << 20


def recognises(data: bytes) -> bool:
    return data.startswith(b"PK\x03\x04")


def parse(data: bytes, path: str, sheet: str | None) -> Grid:
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # openpyxl's, of styles and extensions
            lines = functools.partial(_lines, path=path, size_bytes=len(data))
            chosen = _chosen(_opened(data, path), path, sheet, lines)
            text, in_days = "".join(f"{line}\n" for line in lines(chosen)), _like_timedeltas(chosen)
    except TruelagError:
        raise
    except Exception as error:  # those of zipfile, of the XML parser and of openpyxl
        raise TruelagError(f"{path}: a workbook that cannot be read ({error!r:.100}). Save it again.") from error
    grid = delimited.parse(text, path, "\t")
    grid.noun = "row"
    grid.notes += _doubts(grid, in_days)
    return grid


def _like_timedeltas(sheet: Any) -> list[int]:
    """The columns that look as pandas saves one: fractions of a day, in a format that shows each as 0."""
    is_so: dict[int, bool] = {}
    for row in sheet.iter_rows(max_row=SAMPLE_LINES):
        for column, cell in enumerate(row):
            if isinstance(cell.value, float):
                is_so[column] = is_so.get(column, True) and cell.number_format == "0" and abs(cell.value) < 0.5
    return [column for column in sorted(is_so) if is_so[column]]


def _doubts(grid: Grid, in_days: list[int]) -> list[Finding]:
    notes = []
    if labels := [grid.label(column) for column in in_days if column < grid.width]:
        message = f"The {labels[0]} may be in days, as pandas saves a timedelta. If so, save its .dt.total_seconds()."
        notes.append(Finding("guessed-unit", "warning", message))
    if grid.width == 1 and (skipped := int(grid.lines[-1] - grid.lines[0]) + 1 - len(grid)):
        message = f"Left out: {count_of(skipped, 'row')} with no number. To count one as a loss, write NaN in it."
        notes.append(Finding("skipped-lines", "warning", message))
    return notes


def _opened(data: bytes, path: str) -> Any:
    import openpyxl

    archive = zipfile.ZipFile(io.BytesIO(data))
    if "[Content_Types].xml" not in archive.namelist():
        raise TruelagError(f"{path}: a zip file, and no xlsx workbook. Unpack it first, or save it as xlsx or CSV.")
    most = WORKBOOK_UNPACKED.allowed(len(data))
    if sum(member.file_size for member in archive.infolist()) > most:
        raise TruelagError(f"{path}: unpacks to over {most // MB} MB. If it is sound, save it as CSV.")
    return openpyxl.load_workbook(io.BytesIO(data), read_only=True, data_only=True)


def _chosen(book: Any, path: str, name: str | None, lines: Callable[[Any], Iterator[str]]) -> Any:
    sheets = {sheet.title: sheet for sheet in book.worksheets}
    if name is not None and name not in sheets:
        raise UnknownNameError(f"{path}, --sheet", "sheet", name, sheets)
    if name is not None:
        return sheets[name]
    filled = [title for title, one in sheets.items() if find_layout(itertools.islice(lines(one), SAMPLE_LINES))]
    if len(filled) > 1:
        raise TruelagError(f"{path}: several sheets hold numbers. Keep one, or give --sheet: {', '.join(filled)}.")
    return sheets[filled[0]] if filled else book.worksheets[0]


def _lines(sheet: Any, path: str, size_bytes: int) -> Iterator[str]:
    sheet.reset_dimensions()  # some writers state them wrongly
    widest = 0
    for number, row in enumerate(sheet.iter_rows(values_only=True), 1):
        if number > _EXCEL_ROWS:
            raise TruelagError(f"{path}: has more rows than a sheet can. Save it as CSV.")
        check_size(path, size_bytes, number, widest := max(widest, len(row)))
        yield "\t".join(map(_text, row))


def _text(value: Any) -> str:
    if isinstance(value, datetime.datetime):
        return value.isoformat(timespec="microseconds")
    if isinstance(value, datetime.timedelta):
        return f"{value.total_seconds()} s"
    return "" if value is None else " ".join(str(value).replace('"', "'").split())
