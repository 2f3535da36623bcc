"""Turn a parsed table into streams, whichever format it was stored in."""

from __future__ import annotations

from truelag.core.run import Run
from truelag.readers.options import Options
from truelag.readers.tables import delays, events, exchanges
from truelag.readers.tables.split_stamps import merge_split_timestamps
from truelag.readers.tables.table import Table


def table_to_run(table: Table, options: Options) -> Run:
    """Return the periods between a table's events, a link's streams if it has four timestamps, or else its delays."""
    table = merge_split_timestamps(table)
    if (column := events.find_events(table, options)) is not None:
        return Run(table.path, [events.read(table, column, options)])
    if columns := exchanges.find_columns(table, options):
        return exchanges.read(table, columns, options)
    return Run(table.path, [delays.read(table, options)])
