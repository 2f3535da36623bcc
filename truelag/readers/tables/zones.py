"""Find the time zone of dates that state none, as rosbag_to_csv writes them, from the epoch timestamps beside them."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from truelag.core.findings import Finding
from truelag.core.stream import Ints
from truelag.core.units import MISSING, SECOND
from truelag.readers.tables.table import Table
from truelag.readers.tables.values import are_local_dates

_MINUTE_NS = 60 * SECOND
_ZONE_STEP_MINUTES, _MAX_ZONE_MINUTES = 15, 14 * 60
_MAX_DELAY_NS = 30 * SECOND
_SAMPLE_ROWS = 1000


def to_utc(table: Table, columns: Sequence[int], times: Sequence[Ints], notes: list[Finding]) -> list[Ints]:
    """Return two columns' times, with local dates moved to UTC if they lie a time zone away from the other column."""
    is_local = [are_local_dates(table.head(column)) for column in columns]
    if sum(is_local) != 1:
        return list(times)
    at = is_local.index(True)
    local, other = times[at], times[1 - at]
    rows = np.flatnonzero((local != MISSING) & (other != MISSING))[:_SAMPLE_ROWS]
    ahead_ns = float(np.median(local[rows] - other[rows])) if len(rows) else 0
    minutes = round(ahead_ns / _MINUTE_NS / _ZONE_STEP_MINUTES) * _ZONE_STEP_MINUTES
    if not 0 < abs(minutes) <= _MAX_ZONE_MINUTES or abs(ahead_ns - minutes * _MINUTE_NS) > _MAX_DELAY_NS:
        return list(times)
    zone = "UTC{}{:02}:{:02}".format("+" if minutes > 0 else "-", *divmod(abs(minutes), 60))
    message = f"The dates of {table.label(columns[at])} state no time zone. They were taken as {zone}, which fits "
    notes.append(Finding("guessed-column", "info", f"{message}{table.label(columns[1 - at])}."))
    moved = np.where(local == MISSING, MISSING, local - minutes * _MINUTE_NS)
    return [other, moved] if at else [moved, other]
