"""Stamps that stand in two columns, of seconds and of nanoseconds, as ROS and `timespec` have them."""

from __future__ import annotations

import functools
import re
from dataclasses import replace

from truelag.readers.tables.cells import Cells
from truelag.readers.tables.table import Table

_SECONDS = re.compile(r"(?i)(.*)([._ ])sec(s?)")


def merge_split_timestamps(table: Table) -> Table:
    """`stamp.sec` and `stamp.nanosec` give `stamp_ns`, in the place of the first. The second stays, with no name."""
    header, pairs = list(table.header or ()), {}
    places = {name.lower(): at for at, name in enumerate(header)}
    for at, name in enumerate(table.header or ()):
        if match := _SECONDS.fullmatch(name):
            partners = (f"{match[1]}{match[2]}{unit}{match[3]}".lower() for unit in ("nsec", "nanosec"))
            if (partner := next((places[one] for one in partners if one in places), None)) is not None:
                pairs[at], header[at], header[partner] = partner, f"{match[1]}_ns", ""

    @functools.lru_cache(8)
    def cells(column: int) -> Cells:
        if column not in pairs:
            return table.cells(column)
        return Cells.of(map(_stamp, table.cells(column), table.cells(pairs[column])))

    return replace(table, header=header, cells=cells) if pairs else table


def _stamp(seconds: str, nanoseconds: str) -> str:
    """Anything but two whole numbers is left for the reader of times to refuse."""
    seconds, nanoseconds = (part.removesuffix(".0") for part in (seconds, nanoseconds))
    is_whole = seconds.isdigit() and nanoseconds.isdigit() and len(nanoseconds) <= 9
    return seconds + nanoseconds.zfill(9) if is_whole else f"{seconds} + {nanoseconds}" * bool(seconds or nanoseconds)
