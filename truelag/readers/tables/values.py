"""A table's cells as integers. Nothing passes through a float, which would blur an epoch stamp by 238 ns."""

from __future__ import annotations

import datetime
import itertools
import re
from decimal import ROUND_HALF_UP, Decimal

import numpy as np

from truelag.core.errors import TruelagError
from truelag.core.findings import Finding
from truelag.core.stream import Bools, Floats, Ints
from truelag.core.units import MISSING, MS, SECOND, UNITS, US
from truelag.readers.tables.cells import LIMIT, Cells, Numbers
from truelag.readers.tables.dialect import NO_VALUE
from truelag.readers.tables.table import Table

_QUANTITY = re.compile(r"([-+]?(?:\d{1,400}(?:\.\d*)?|\.\d+)(?:[eE][-+]?\d{1,3})?)\s*([^\W\d]*)")
_ISO_DATE = re.compile(r"(\d{4}-\d\d-\d\d)[T ](\d\d:\d\d:\d\d)(\.\d+)? ?(?:Z|UTC|([-+]\d\d):?(\d\d)?)?")
_TIME_OF_DAY = re.compile(r"(?:(\d{1,5}) days?,? )?(\d\d?):(\d\d):(\d\d(?:\.\d+)?)")
_PREFIX_APART = re.compile(r"\b(milli|micro|nano|mu|[muµμn]) (s)(?=(?:ec|ecs|econd|econds)?\b)")
_THOUSANDS = re.compile(r"[-+]?[1-9]\d{0,2}[.,]\d{3}")
_EPOCH = datetime.datetime(1970, 1, 1, tzinfo=datetime.timezone.utc)
_EPOCH_S = range(631_152_000, 4_102_444_800)  # 1990 to 2100
_LONGEST_GAP_NS = 900 * SECOND
_DECIMALS = {10**power: power for power in range(10)}
_SECONDS_OF_A_DATE = len("2000-01-01T00:00:00")


def words(name: str) -> list[str]:
    """`sendTime(ms)` gives send, time and ms."""
    return re.findall(r"[^\W_]+", re.sub(r"(?<=[a-z]{2})(?=[A-Z])", " ", name).lower())


def header_unit(name: str) -> int | None:
    """None also where it has several, or one that is of something else: `12 s`, `per second`, `robot's`."""
    title = _PREFIX_APART.sub(r"\1\2", " ".join(words(re.sub(r"['\u2019?\ufffd]s\b", "", name)))).replace("mus", "us")
    pairs = itertools.pairwise(["", *title.split()])
    units = {UNITS.get(word, LIMIT) for before, word in pairs if before != "per" and not before.isdigit()}
    units = {unit for unit in units if unit <= SECOND}
    return units.pop() if len(units) == 1 else None


def epoch_unit(cells: list[str]) -> int | None:
    """The unit in which a column's first values are dates of our time, if there is one."""
    sample = [cell.replace(",", ".") for cell in cells if cell.lower() not in NO_VALUE][:100]
    if sample and _ISO_DATE.fullmatch(sample[0]):
        return 1
    values = [Decimal(cell) for cell in sample if (match := _QUANTITY.fullmatch(cell)) and not match[2]]
    gaps = sorted(abs(later - earlier) for earlier, later in itertools.pairwise(values)) or [Decimal(0)]
    for unit in (SECOND, MS, US, 1) if values else ():
        # Microseconds since boot look like epoch seconds for an hour, but their rows would be hours apart.
        if int(values[0] * unit / SECOND) in _EPOCH_S and gaps[(len(gaps) - 1) // 2] * unit <= _LONGEST_GAP_NS:
            return unit
    return None


def read_stamps(table: Table, column: int, unit_ns: int | None) -> Ints:
    """In the unit that the header states, or in the one given, or else in that which makes them dates."""
    return read_times(table, column, header_unit(table.name(column)) or unit_ns or epoch_unit(table.head(column)))


def guessed_unit(table: Table, column: int, unit_ns: int | None) -> list[Finding]:
    """Whole numbers that are dates in one unit are weeks of uptime in a finer one."""
    head = table.head(column)
    if header_unit(table.name(column)) or unit_ns or (unit := epoch_unit(head)) in (None, 1) or not head[0].isdigit():
        return []
    first = _EPOCH + datetime.timedelta(seconds=min(int(head[0]) * (unit or 0) // SECOND, _EPOCH_S.stop))
    message = f"The stamps were taken as dates, from {first:%Y-%m-%d}. If they count from a boot, give their --unit."
    return [Finding("guessed-unit", "info", message)]


def states_its_unit(cells: list[str]) -> bool:
    first = next((_plain(cell) for cell in cells if cell.lower() not in NO_VALUE), "")
    return bool(_TIME_OF_DAY.fullmatch(first) or ((match := _QUANTITY.fullmatch(first)) and match[2].lower() in UNITS))


def may_be_thousands(table: Table, column: int) -> bool:
    """Whether each is like 12,308, or like 12.308 where semicolons betray a locale that writes thousands so."""
    cells = [cell for cell in table.head(column) if cell]
    return all(_THOUSANDS.fullmatch(cell) and ("," in cell or table.delimiter == ";") for cell in cells) and bool(cells)


def read_times(table: Table, column: int, unit_ns: int | None) -> Ints:
    """Nanoseconds, or MISSING for an empty cell. A cell that states its own unit needs no `unit_ns`."""
    if why := table.not_times(column):
        raise TruelagError(f"{table.path}, {table.label(column)}: {why}")
    cells = table.cells(column)
    values, is_read = _like_the_first(cells, unit_ns)
    is_empty = cells.lengths == 0
    values[is_empty] = MISSING
    others = np.flatnonzero(~is_read & ~is_empty)
    for row, cell in zip(others.tolist(), cells.take(others)):
        try:
            values[row] = _to_ns(cell, unit_ns)
        except ValueError as error:
            raise _bad_cell(table, column, row, str(error)) from None
    _check_separators(table, column, values != MISSING)
    return values


def read_counter(table: Table, column: int) -> Ints:
    cells = table.cells(column)
    values, is_read = cells.numbers(0)
    others = np.flatnonzero(~is_read | _may_be_fractions(cells))
    for row, cell in zip(others.tolist(), cells.take(others)):
        if (number := _whole_number(cell)) is None:
            raise _bad_cell(table, column, row, "is not a whole number. Mend the line, or name the counter with --seq")
        values[row] = number
    return values


def read_numbers(table: Table, column: int) -> Floats:
    """Values that are no times. NaN for an empty cell."""
    values = np.empty(len(table))
    for row, cell in enumerate(table.cells(column)):
        try:
            values[row] = np.nan if cell.lower() in NO_VALUE else float(cell.replace(",", ".").replace("−", "-"))
        except ValueError:
            raise _bad_cell(table, column, row, "is not a number. Mend or delete the line") from None
    return values


def is_counter(cells: list[str]) -> bool:
    """Whether most rows count one up from the row before."""
    numbers = [number for cell in cells if (number := _whole_number(cell)) is not None]
    return len(numbers) == len(cells) and 2 * int(np.count_nonzero(np.diff(numbers) == 1)) >= len(cells) - 1


def is_whole(cells: Cells) -> bool:
    """Whether all are whole numbers, written plainly."""
    return bool(np.all(cells.numbers(0).is_read & ~_may_be_fractions(cells)))


def are_times(cells: list[str]) -> bool:
    """Whether most are numbers, alone or with a unit of time."""
    matches = [_QUANTITY.fullmatch(_plain(cell)) for cell in cells if cell.lower() not in NO_VALUE]
    return states_its_unit(cells) or 2 * sum(
        bool(match and match[2].lower() in ("", *UNITS)) for match in matches
    ) >= len(matches)


def _may_be_fractions(cells: Cells) -> Bools:
    marked = cells.holding(b".,eE")
    return marked & ~cells.ends_with(b".0") if marked.any() else marked


def _whole_number(cell: str) -> int | None:
    """Also if it was saved as a float, like 7.0 or 7e0."""
    match = _QUANTITY.fullmatch(_plain(cell))
    number = Decimal(match[1]) if match and not match[2] else None
    return None if number is None or abs(number) >= LIMIT or number % 1 else int(number)


def _plain(cell: str) -> str:
    return cell.replace(",", ".").replace("−", "-")


def _like_the_first(cells: Cells, unit_ns: int | None) -> Numbers:
    """All at once, those cells that have the first one's unit or time zone."""
    first = next((_plain(cell) for cell in cells.head() if cell.lower() not in NO_VALUE), "")
    if date := _ISO_DATE.fullmatch(first):
        return _dates(cells, first[max(date.end(2), date.end(3)) :])
    ending = b""
    if (quantity := _QUANTITY.fullmatch(first)) and quantity[2]:
        ending, unit_ns = first[quantity.end(1) :].encode(), UNITS.get(quantity[2].lower())
    values, is_read = cells.inner(0, len(ending)).numbers(_DECIMALS.get(unit_ns or 0, 0))
    return Numbers(values, is_read & cells.ends_with(ending) & (unit_ns in _DECIMALS))


def _dates(cells: Cells, zone: str) -> Numbers:
    """Each second is worked out once."""
    fractions = cells.inner(_SECONDS_OF_A_DATE, len(zone))
    values, is_read = fractions.numbers(9)
    is_read &= np.isin(fractions.byte(0), list(b".,")) & cells.ends_with(zone.encode())
    seconds = cells.beginnings(_SECONDS_OF_A_DATE)
    is_new = np.append(True, seconds[1:] != seconds[:-1])
    wholes = []
    for second in seconds[is_new].tolist():
        try:
            wholes.append(_to_ns(f"{second.decode()}.0{zone}", None))
        except ValueError:
            wholes.append(MISSING)
    whole_ns = np.array(wholes)[np.cumsum(is_new) - 1]
    return Numbers(whole_ns + values, is_read & (whole_ns != MISSING))


def _check_separators(table: Table, column: int, has_value: Bools) -> None:
    """Numbers with three decimals each, after commas, are as a decimal-comma locale writes them. A few such are not."""
    cells = table.cells(column)
    commas, head = cells.holding(b","), cells.head()
    has_hundreds = any(len(cell) == 3 and cell.isdigit() for cell in head)  # like 803 beside 1.230
    if not (commas.any() or has_hundreds):
        return
    suspects = [cells.holding(b"."), *([commas] if table.delimiter == "," or np.any(has_value & ~commas) else [])]
    for rows in suspects:
        if rows.any() and all(_THOUSANDS.fullmatch(cell) for cell in cells.take(rows)):
            problem = (
                "may have a decimal mark or a thousands separator. Save the numbers with a point, and no separator"
            )
            raise _bad_cell(table, column, int(rows.argmax()), problem)


def _to_ns(cell: str, unit_ns: int | None) -> int:
    text = _plain(cell)
    if quantity := _QUANTITY.fullmatch(text):
        unit = UNITS.get(quantity[2].lower()) if quantity[2] else unit_ns
        if unit is None:
            raise ValueError(
                "has an unknown unit" if quantity[2] else "has no unit. Give it with --unit s, ms, us or ns"
            )
        ns = _rounded(Decimal(quantity[1]) * unit)
    elif cell.lower() in NO_VALUE:
        return MISSING
    elif time := _TIME_OF_DAY.fullmatch(text):
        ns = _rounded((((int(time[1] or 0) * 24 + int(time[2])) * 60 + int(time[3])) * 60 + Decimal(time[4])) * SECOND)
    elif date := _ISO_DATE.fullmatch(text):
        try:
            moment = datetime.datetime.fromisoformat(f"{date[1]}T{date[2]}{date[4] or '+00'}:{date[5] or '00'}")
        except ValueError:
            raise ValueError("is no date of the calendar. Mend or delete the line") from None
        ns = (moment - _EPOCH) // datetime.timedelta(seconds=1) * SECOND + _rounded(Decimal(date[3] or 0) * SECOND)
    else:
        raise ValueError("is not a plain number or an ISO date. Mend or delete the line, or name another column")
    if abs(ns) >= LIMIT:
        raise ValueError("is over a century. Check the unit, or give it with --unit")
    return ns


def _rounded(number: Decimal) -> int:
    return int(number.to_integral_value(ROUND_HALF_UP))


def _bad_cell(table: Table, column: int, row: int, problem: str) -> TruelagError:
    cell = table.cells(column)[row][:40]
    return TruelagError(f"{table.path}, {table.place(row)}, {table.label(column)}: {cell!r} {problem}.")
