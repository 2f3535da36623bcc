"""Turn a parsed table into streams, whichever format it was stored in."""

from __future__ import annotations

from truelag.core.run import Run
from truelag.readers.options import Options
from truelag.readers.tables import delays, exchanges
from truelag.readers.tables.split_stamps import merge_split_timestamps
from truelag.readers.tables.table import Table


def table_to_run(table: Table, options: Options) -> Run:
    """Return a link's streams if the table has the four timestamps of an exchange, or else one stream of delays."""
    table = merge_split_timestamps(table)
    if columns := exchanges.find_columns(table, options):
        return exchanges.read(table, columns, options)
    return Run(table.path, [delays.read(table, options)])
