"""Remove the rows of other topics from a table that mixes several, so that they do not count as losses."""

from __future__ import annotations

import numpy as np

from truelag.core.findings import Finding
from truelag.core.stream import Bools
from truelag.core.units import count_of
from truelag.readers.tables.columns import Columns, is_plotjuggler
from truelag.readers.tables.loss_markers import status_polarity
from truelag.readers.tables.table import Table
from truelag.readers.tables.values import are_times, read_labels, words

_TOPIC_TITLES = (["topic"], ["topic", "name"])
_MAX_SHARED_ROWS = 0.1  # the share of our rows in which another topic may have a value too


def without_other_topics(table: Table, columns: Columns, notes: list[Finding]) -> Table:
    """Return the table without the rows of other topics, and add a finding that says how many there were.

    Such a row lacks our value. It also lacks our counter, names a topic that never has the value, or has a number in
    a column that our rows leave empty. PlotJuggler writes only what arrived, so there it needs no further sign.
    """
    own = [columns.delay] if columns.delay is not None else [columns.sent, columns.received]
    is_empty = np.logical_or.reduce([table.cells(column).is_empty for column in own if column is not None])
    is_other = np.zeros(len(table), dtype=bool)
    if is_plotjuggler(table) and not is_empty.all():
        is_other = is_empty
    elif is_empty.any() and not is_empty.all():
        for column in range(table.width):
            if words(table.name(column)) in _TOPIC_TITLES:
                codes = read_labels(table, column)[1]
                is_other |= ~np.isin(codes, codes[~is_empty])
            elif column == columns.seq:
                is_other |= is_empty & table.cells(column).is_empty
            elif columns.seq is None and column not in columns and status_polarity(table.name(column)) is None:
                is_other |= _rows_of_sparse_column(table, column, is_empty)
    if is_other.any():
        rows, place = count_of(int(is_other.sum()), "row"), table.place(int(is_other.argmax()))
        notes.append(Finding("skipped-lines", "info", f"{rows} of other topics, the first on {place}, did not count."))
        table = table.take(np.flatnonzero(~is_other))
    notes += mixed_topic_findings(table)
    return table


def mixed_topic_findings(table: Table) -> list[Finding]:
    """Return a warning if a column names several topics, whose rows are read as one stream."""
    for column in (column for column in range(table.width) if words(table.name(column)) in _TOPIC_TITLES):
        labels, codes = read_labels(table, column)
        if len(used := np.unique(codes)) > 1:
            message = (
                f"The rows of {len(used):,} topics, such as {labels[used[0]]!r} and {labels[used[1]]!r}, were pooled. "
                "For one topic's timing, keep only its rows."
            )
            return [Finding("pooled-runs", "warning", message)]
    return []


def pooled_export_findings(table: Table, column: int) -> list[Finding]:
    """Return a warning if this column of event times is PlotJuggler's own, and only some rows are of one topic."""
    if column == 0 and is_plotjuggler(table):
        for other in range(1, table.width):
            if table.name(other) and (is_empty := table.cells(other).is_empty).any() and not is_empty.all():
                message = (
                    f"The rows of several topics were pooled: {table.label(other)} is only in some. For one topic's "
                    "periods, give its header/stamp column to --events, or export it alone."
                )
                return [Finding("pooled-runs", "warning", message)]
    return []


def _rows_of_sparse_column(table: Table, column: int, is_empty: Bools) -> Bools:
    """Return the rows without our value that this column fills, if it is another topic's."""
    is_filled = ~table.cells(column).is_empty
    rows = is_filled & is_empty
    if not rows.any() or np.mean(is_filled[~is_empty]) > _MAX_SHARED_ROWS:
        return np.zeros(len(table), dtype=bool)
    return rows & ("/" in table.name(column) or are_times(table.cells(column).take(np.flatnonzero(rows)).head()))
