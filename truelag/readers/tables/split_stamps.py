"""Merge timestamps that are split into columns of seconds and nanoseconds, as in ROS and `timespec`."""

from __future__ import annotations

import functools
import re
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from truelag.core.units import MISSING, SECOND
from truelag.readers.tables.dialect import MAX_MAGNITUDE, NO_VALUE
from truelag.readers.tables.table import Table
from truelag.readers.tables.values import are_times, epoch_unit

if TYPE_CHECKING:
    from truelag.readers.tables.cells import Cells

_SECONDS = re.compile(r"(?i)(?:(.*)([._ /]))?sec(s?)")


def merge_split_timestamps(table: Table) -> Table:
    """Return the table with each pair like `stamp.sec` and `stamp.nanosec` merged as `stamp_ns`.

    The merged column takes the place of the first. The second stays, with no title, or empty if there is no header.
    """
    from truelag.readers.tables.cells import Cells

    header, pairs = _find_titled_pairs(table) if table.header else (None, {0: 1} if _is_ros2_echo(table) else {})

    @functools.lru_cache(8)
    def cells(column: int) -> Cells:
        if column in pairs:
            return _merge(table.cells(column), table.cells(pairs[column]))
        return Cells.of([""] * len(table)) if not header and column in pairs.values() else table.cells(column)

    aliases = {table.name(column): column for column in reversed(pairs)}
    return replace(table, header=header, cells=cells, aliases=aliases) if pairs else table


def _find_titled_pairs(table: Table) -> tuple[list[str], dict[int, int]]:
    """Return the new titles, and the column of nanoseconds for each column of seconds."""
    header, pairs = list(table.header or ()), {}
    names = [name.lower() for name in header]
    for column, name in enumerate(table.header or ()):
        if not (match := _SECONDS.fullmatch(name)):
            continue
        wanted = {f"{match[1] or ''}{match[2] or ''}{unit}{match[3]}".lower() for unit in ("nsec", "nanosec")}
        partners = (at for at in (*range(column, len(names)), *range(column)) if names[at] in wanted)
        if (partner := next((at for at in partners if header[at]), None)) is None:
            continue
        stem = match[1] or _take_parent_titles(table, header, column) or "stamp"
        pairs[column], header[column], header[partner] = partner, f"{stem}_ns", ""
    return header, pairs


def _take_parent_titles(table: Table, header: list[str], column: int) -> str:
    """Return the name of the field that a bare `secs` belongs to, or "", and clear its parts in `header`.

    bag_to_csv gives each level of a nested field an empty column: `header,seq,stamp,secs,nsecs`.
    """
    above = range(max(column - 3, 0), column)
    parents = [at for at in above if (at == column - 1 or header[at] == "header") and table.cells(at).is_empty.all()]
    name = ".".join(header[at] for at in parents)
    for at in parents:
        header[at] = ""
    return name


def _is_ros2_echo(table: Table) -> bool:
    """Return whether rows begin with a header's sec, nanosec and frame_id, as `ros2 topic echo --csv` prints them."""
    if table.width < 3 or epoch_unit(table.head(0)) != SECOND or (any(table.head(2)) and are_times(table.head(2))):
        return False
    if not all(cell.isdecimal() and len(cell) <= 10 for cell in (*table.head(0), *table.head(1))):
        return False
    seconds, nanoseconds = (np.array(list(map(int, table.head(column)))) for column in (0, 1))
    within_second = np.diff(nanoseconds)[np.diff(seconds) == 0]
    return bool(len(within_second) and np.all(within_second >= 0) and SECOND // 10 < nanoseconds.max() < SECOND)


def _merge(seconds: Cells, nanoseconds: Cells) -> Cells:
    """Return the timestamps in nanoseconds. Anything but two integers gives text that `read_times` refuses."""
    from truelag.readers.tables.cells import Cells

    whole, part = seconds.integers(), nanoseconds.integers()
    is_valid = (whole >= 0) & (whole < MAX_MAGNITUDE // SECOND) & (part >= 0) & (part < SECOND)
    texts = list(map(str, np.where(is_valid, whole * SECOND + part, MISSING).tolist()))
    for row, first, second in zip(np.flatnonzero(~is_valid), seconds.take(~is_valid), nanoseconds.take(~is_valid)):
        texts[row] = first if first == second and first.lower() in NO_VALUE else f"{first} + {second}"
    return Cells.of(texts)
