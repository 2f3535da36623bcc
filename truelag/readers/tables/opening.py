"""Open a source that must be a table, in any of the table formats."""

from __future__ import annotations

import contextlib
import os

from truelag.core.errors import TruelagError
from truelag.readers.options import Options
from truelag.readers.source import Source
from truelag.readers.tables import parquet, text, workbook
from truelag.readers.tables.split_stamps import merge_split_timestamps
from truelag.readers.tables.table import Table

_FORMATS = ((parquet.sniff, parquet.parse), (workbook.sniff, workbook.parse), (text.sniff, text.parse))


def open_table(argument: str, options: Options) -> Table:
    """Return the table at a path, or on standard input if the path is "-"."""
    with contextlib.closing(Source(argument)) as source:
        if os.path.isdir(argument):
            raise TruelagError(f"{source.name}: a folder, where a table is needed. Give a file such as a CSV.")
        for sniff, parse in _FORMATS:
            if sniff(source, options):
                return merge_split_timestamps(parse(source, options))
    raise TruelagError(f"{source.name}: not a table. Save it as CSV, with a column of times.")
