"""Merge timestamps that are split into columns of seconds and nanoseconds, as in ROS and `timespec`."""

from __future__ import annotations

import functools
import re
from dataclasses import replace

from truelag.readers.tables.cells import Cells
from truelag.readers.tables.table import Table

_SECONDS = re.compile(r"(?i)(.*)([._ ])sec(s?)")


def merge_split_timestamps(table: Table) -> Table:
    """Return the table with each pair like `stamp.sec` and `stamp.nanosec` merged as `stamp_ns`.

    The merged column takes the place of the first. The second stays, with no title.
    """
    header, pairs = list(table.header or ()), {}
    indices = {name.lower(): column for column, name in enumerate(header)}
    for column, name in enumerate(table.header or ()):
        if match := _SECONDS.fullmatch(name):
            partners = (f"{match[1]}{match[2]}{unit}{match[3]}".lower() for unit in ("nsec", "nanosec"))
            if (partner := next((indices[one] for one in partners if one in indices), None)) is not None:
                pairs[column], header[column], header[partner] = partner, f"{match[1]}_ns", ""

    @functools.lru_cache(8)
    def cells(column: int) -> Cells:
        if column not in pairs:
            return table.cells(column)
        return Cells.of(map(_merge_cells, table.cells(column), table.cells(pairs[column])))

    return replace(table, header=header, cells=cells) if pairs else table


def _merge_cells(seconds: str, nanoseconds: str) -> str:
    """Return the timestamp in nanoseconds, as text. Anything but two integers gives text that `read_times` refuses."""
    seconds, nanoseconds = (part.removesuffix(".0") for part in (seconds, nanoseconds))
    is_whole = seconds.isdigit() and nanoseconds.isdigit() and len(nanoseconds) <= 9
    return seconds + nanoseconds.zfill(9) if is_whole else f"{seconds} + {nanoseconds}" * bool(seconds or nanoseconds)
