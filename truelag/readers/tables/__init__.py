"""Tables as people save them: delimited text, JSON Lines, Parquet and Excel's workbooks."""

from __future__ import annotations

import os

from truelag.core.errors import TruelagError
from truelag.core.files import decode_text
from truelag.core.run import Run
from truelag.readers.options import Options
from truelag.readers.tables import delays, delimited, exchanges, json_rows, parquet, split_stamps, workbook
from truelag.readers.tables.table import Grid
from truelag.readers.unpack import name_of, unpacked, whole


def is_binary(data: bytes) -> bool:
    return parquet.recognises(data) or workbook.recognises(data)


def recognises(text: str) -> bool:
    return delimited.recognises(text) or json_rows.recognises(text)


def grid_in(content: str | bytes, path: str, sheet: str | None = None) -> Grid:
    if isinstance(content, bytes):
        grid = parquet.parse(content, path) if parquet.recognises(content) else workbook.parse(content, path, sheet)
    else:
        grid = json_rows.parse(content, path) if json_rows.recognises(content) else delimited.parse(content, path)
    return split_stamps.as_one_column(grid)


def open_grid(source: str, sheet: str | None = None) -> Grid:
    name = name_of(source)
    if os.path.isdir(source):
        raise TruelagError(f"{name}: a folder, where a table is needed. Give a file such as a CSV.")
    with unpacked(source) as path:
        data = whole(path, name)
    content = data if is_binary(data) else decode_text(data)
    if isinstance(content, str) and not recognises(content):
        raise TruelagError(f"{name}: not a table. Save it as CSV, with a column of times.")
    return grid_in(content, name, sheet)


def read(content: str | bytes, path: str, options: Options) -> Run:
    grid = grid_in(content, path, options.sheet)
    if columns := exchanges.find(grid, options):
        return exchanges.read(grid, columns, options)
    return Run(path, [delays.read(grid, options)])
