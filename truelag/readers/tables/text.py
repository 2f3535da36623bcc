"""Read a table that is stored as text: delimited, JSON Lines, or a JSON array of rows."""

from __future__ import annotations

from truelag.core.run import Run
from truelag.readers.option_sets import TABLE
from truelag.readers.options import Options
from truelag.readers.source import Source
from truelag.readers.tables import delimited, json_rows
from truelag.readers.tables.streams import table_to_run
from truelag.readers.tables.table import Table

OPTIONS = TABLE


def sniff(source: Source, options: Options) -> bool:
    """Return whether the text could be a table."""
    return delimited.matches(source.text) or json_rows.matches(source.text)


def read(source: Source, options: Options) -> Run:
    """Return the table's streams."""
    table = parse(source, options)
    del source.text  # the table has its own copy of the cells
    return table_to_run(table, options)


def parse(source: Source, options: Options) -> Table:
    """Return the text as a table."""
    if json_rows.matches(source.text):
        return json_rows.parse(source.text, source.name)
    return delimited.parse(source.text, source.name)
