"""Recognise a table's columns of event times, and the columns of a pose that may stand beside them."""

from __future__ import annotations

import numpy as np

from truelag.core.errors import TruelagError
from truelag.core.stream import Ints
from truelag.core.units import MISSING, MS
from truelag.readers.tables.table import Table
from truelag.readers.tables.values import epoch_unit, header_unit, read_times, words

_EVENT_WORDS = {"time", "times", "timestamp", "timestamps", "stamp", "stamps", "ts", "t", "tick", "ticks", "arrival"}
_MIN_ROWS_TO_DETECT_EVENTS = 9
_SAMPLE_ROWS, _MAX_SEARCHED_COLUMNS = 1000, 200


def event_candidates(table: Table) -> list[int]:
    """Return the columns that hold dates or, by their titles or as the only column, rising times."""
    columns = range(min(table.width, _MAX_SEARCHED_COLUMNS))
    titled = [column for column in columns if _EVENT_WORDS.intersection(words(table.name(column)))]
    dates = [column for column in columns if epoch_unit(table.head(column))]
    rising = [
        column for column in ([0] if table.width == 1 else titled) if _holds_events(table, column, column in titled)
    ]
    return sorted({*dates, *rising})


def _holds_events(table: Table, column: int, is_titled: bool) -> bool:
    """Return whether a column's first values rise as event times do. Sorted delays also rise, but not steadily."""
    first = table.take(np.arange(min(len(table), _SAMPLE_ROWS)))
    try:
        times = read_times(first, column, header_unit(table.name(column)) or MS)
    except TruelagError:
        return False
    if not rises(times):
        return False
    low, median, high = np.quantile(np.diff(times[times != MISSING]), [0.25, 0.5, 0.75])
    return is_titled or bool(high - low < median)


def rises(values: Ints) -> bool:
    """Return whether the values rise often, and hardly ever fall."""
    gaps = np.diff(values[values != MISSING])
    return int(np.sum(gaps > 0)) >= max(_MIN_ROWS_TO_DETECT_EVENTS, 20 * int(np.sum(gaps < 0)))


def is_axis(table: Table, column: int) -> bool:
    """Return whether a title is like `tx` or `pos.y`, beside one for another axis. Such a `tx` is no send time."""
    title, header = table.name(column).lower(), [name.lower() for name in table.header or ()]
    return any(
        title[:at] + other + title[at + 1 :] in header
        for at, axis in enumerate(title)
        if axis in "xyz"
        for other in "xyz".replace(axis, "")
    )


def is_bare_trajectory(table: Table) -> bool:
    """Return whether a table with no header is a TUM trajectory: a time, a position and a unit quaternion."""
    if table.header or table.width != 8:
        return False
    norms = sum(table.cells(column).take(slice(_SAMPLE_ROWS)).floats() ** 2 for column in range(4, 8))
    return bool(np.all(np.abs(norms - 1) < 0.01))
