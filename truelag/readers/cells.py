"""A table's cells as integers. Nothing passes through a float, which would blur an epoch stamp by 238 ns."""

from __future__ import annotations

import datetime
import itertools
import re
from decimal import Decimal

import numpy as np

from truelag.core.errors import TruelagError
from truelag.core.stream import Floats, Ints
from truelag.core.units import MISSING, MS, SECOND, UNITS, US
from truelag.readers.grid import NO_VALUE, Grid

_QUANTITY = re.compile(r"([-+]?(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d{1,3})?)\s*([^\W\d]*)")
_ISO_DATE = re.compile(r"(\d{4}-\d\d-\d\d)[T ](\d\d:\d\d:\d\d)(?:\.(\d{1,9})\d*)? ?(?:Z|([-+]\d\d):?(\d\d)?)?")
_THOUSANDS = re.compile(r"[-+]?[1-9]\d{0,2},\d{3}")
_EPOCH = datetime.datetime(1970, 1, 1, tzinfo=datetime.timezone.utc)
_EPOCH_S = range(631_152_000, 4_102_444_800)  # 1990 to 2100
_LONGEST_GAP_NS = 900 * SECOND
_LIMIT = 2**62


def words(name: str) -> list[str]:
    """`sendTime(ms)` gives send, time and ms."""
    return re.findall(r"[^\W_]+", re.sub(r"(?<=[a-z]{2})(?=[A-Z])", " ", name).lower())


def header_unit(name: str) -> int | None:
    return next((UNITS[word] for word in reversed(words(name)) if UNITS.get(word, _LIMIT) <= SECOND), None)


def epoch_unit(cells: list[str]) -> int | None:
    """The unit in which a column's first values are dates of our time, if there is one."""
    sample = [cell.replace(",", ".") for cell in cells[:100] if cell.lower() not in NO_VALUE]
    if sample and _ISO_DATE.fullmatch(sample[0]):
        return 1
    values = [Decimal(cell) for cell in sample if (match := _QUANTITY.fullmatch(cell)) and not match[2]]
    gaps = sorted(abs(later - earlier) for earlier, later in itertools.pairwise(values)) or [Decimal(0)]
    for unit in (SECOND, MS, US, 1) if values else ():
        # Microseconds since boot look like epoch seconds for an hour, but their rows would be hours apart.
        if int(values[0] * unit / SECOND) in _EPOCH_S and gaps[(len(gaps) - 1) // 2] * unit <= _LONGEST_GAP_NS:
            return unit
    return None


def read_times(grid: Grid, column: int, unit_ns: int | None) -> Ints:
    """Nanoseconds, or MISSING for an empty cell. A cell that states its own unit needs no `unit_ns`."""
    cells = grid.cells(column)
    whole = _whole_numbers(cells)
    if whole is not None and unit_ns and np.abs(whole).max() < _LIMIT // unit_ns:
        return whole * unit_ns
    commas = [cell for cell in cells if "," in cell]
    # Numbers with three decimals each, after commas, are as a decimal-comma locale writes them. A few such are not.
    suspect = grid.delimiter == "," or len(commas) < sum(cell.lower() not in NO_VALUE for cell in cells)
    if commas and suspect and all(_THOUSANDS.fullmatch(cell) for cell in commas):
        problem = "may have a decimal comma or a thousands separator. Save the numbers with neither"
        raise _bad_cell(grid, column, cells.index(commas[0]), problem)
    values = np.empty(len(cells), dtype=np.int64)
    for row, cell in enumerate(cells):
        try:
            values[row] = _to_ns(cell, unit_ns)
        except ValueError as error:
            raise _bad_cell(grid, column, row, str(error)) from None
    return values


def read_counter(grid: Grid, column: int) -> Ints:
    cells = grid.cells(column)
    if (whole := _whole_numbers(cells)) is not None:
        return whole
    numbers = []
    for row, cell in enumerate(cells):  # saved as floats, like 7.0 or 7e0
        match = _QUANTITY.fullmatch(cell.replace(",", "."))
        number = Decimal(match[1]) if match and not match[2] else None
        if number is None or abs(number) >= _LIMIT or number % 1:
            raise _bad_cell(grid, column, row, "is not a whole number. Mend the line, or name the counter with --seq")
        numbers.append(int(number))
    return np.array(numbers, dtype=np.int64)


def read_numbers(grid: Grid, column: int) -> Floats:
    """Values that are no times. NaN for an empty cell."""
    values = np.empty(len(grid.rows))
    for row, cell in enumerate(grid.cells(column)):
        try:
            values[row] = np.nan if cell.lower() in NO_VALUE else float(cell.replace(",", ".").replace("−", "-"))
        except ValueError:
            raise _bad_cell(grid, column, row, "is not a number. Mend or delete the line") from None
    return values


def is_counter(cells: list[str]) -> bool:
    """Whether most rows count one up from the row before."""
    whole = _whole_numbers(cells[:1000])
    return whole is not None and 2 * int(np.count_nonzero(np.diff(whole) == 1)) >= len(whole) - 1


def _whole_numbers(cells: list[str]) -> Ints | None:
    try:
        values = np.fromiter(map(int, cells), dtype=np.int64, count=len(cells))
    except (ValueError, OverflowError):
        return None
    return values if np.all((values > -_LIMIT) & (values < _LIMIT)) else None


def _to_ns(cell: str, unit_ns: int | None) -> int:
    text = cell.replace(",", ".").replace("−", "-")
    if quantity := _QUANTITY.fullmatch(text):
        unit = UNITS.get(quantity[2].lower()) if quantity[2] else unit_ns
        if unit is None:
            raise ValueError(
                "has an unknown unit" if quantity[2] else "has no unit. Give it with --unit s, ms, us or ns"
            )
        ns = round(Decimal(quantity[1]) * unit)
    elif cell.lower() in NO_VALUE:
        return MISSING
    elif date := _ISO_DATE.fullmatch(text):
        try:
            moment = datetime.datetime.fromisoformat(f"{date[1]}T{date[2]}{date[4] or '+00'}:{date[5] or '00'}")
        except ValueError:
            raise ValueError("is no date of the calendar. Mend or delete the line") from None
        ns = (moment - _EPOCH) // datetime.timedelta(seconds=1) * SECOND + int((date[3] or "").ljust(9, "0"))
    else:
        raise ValueError("is not a plain number or an ISO date. Mend or delete the line, or name another column")
    if abs(ns) >= _LIMIT:
        raise ValueError("is over a century. Check the unit, or give it with --unit")
    return ns


def _bad_cell(grid: Grid, column: int, row: int, problem: str) -> TruelagError:
    cell = grid.cells(column)[row][:40]
    return TruelagError(f"{grid.path}, line {grid.lines[row]}, {grid.label(column)}: {cell!r} {problem}.")
