"""Parse a table's cells as integers. Nothing passes through a float, which would blur an epoch timestamp by 238 ns."""

from __future__ import annotations

import datetime
import itertools
import re
import statistics
from decimal import ROUND_HALF_UP, Decimal
from typing import TYPE_CHECKING

import numpy as np

from truelag.core.errors import TruelagError
from truelag.core.findings import Finding
from truelag.core.stream import Bools, Floats, Ints
from truelag.core.units import MISSING, MS, SECOND, UNITS, US
from truelag.readers.tables.dialect import MAX_MAGNITUDE, NO_VALUE
from truelag.readers.tables.table import Table

if TYPE_CHECKING:
    from truelag.readers.tables.cells import Cells

_QUANTITY = re.compile(r"([-+]?(?:\d{1,400}(?:\.\d*)?|\.\d+)(?:[eE][-+]?\d{1,3})?)\s*([^\W\d]*)")
# ISO 8601, or the same order with slashes, as rosbag_to_csv writes it.
_DATE = re.compile(r"(\d{4}-\d\d-\d\d|\d{4}/\d\d/\d\d)[T /](\d\d:\d\d:\d\d)(\.\d+)? ?(?:Z|UTC|([-+]\d\d):?(\d\d)?)?")
_TIME_OF_DAY = re.compile(r"(?:(\d{1,5}) days?,? )?(\d\d?):(\d\d):(\d\d(?:\.\d+)?)")
_SPLIT_UNIT = re.compile(r"\b(milli|micro|nano|mu|[muµμn]) (s)(?=(?:ec|ecs|econd|econds)?\b)")
# A possessive, or a `µs` whose first letter the saving program replaced. Neither may pass for seconds.
_NOT_SECONDS = re.compile(r"['\u2019?\ufffd]s\b")
_THOUSANDS = re.compile(r"[-+]?[1-9]\d{0,2}[.,]\d{3}")
_HUNDREDS = re.compile(r"(?!999|.[05]0)\d{3}")  # like 803 beside 1.230, but not a time-out or a sentinel
_EPOCH = datetime.datetime(1970, 1, 1, tzinfo=datetime.timezone.utc)
_EPOCH_S = range(631_152_000, 4_102_444_800)  # 1990 to 2100
_RECENT_S = range(1_262_304_000, 2_208_988_800)  # 2010 to 2040
_MAX_MEDIAN_GAP_NS = 900 * SECOND
# The least spacing of rows at which --unit wins over an epoch: over any date, and over a recent one. A count since boot
# is usually an integer.
_MIN_GAP_NS, _MIN_WHOLE_UPTIME_GAP_NS, _MIN_UPTIME_GAP_NS = 10 * US, 400 * US, 4 * MS
_MIN_LEAP_FACTOR = 10
_DECIMALS = {10**power: power for power in range(10)}


def words(name: str) -> list[str]:
    """Return a title's words in lower case: `sendTime(ms)` gives send, time and ms."""
    return re.findall(r"[^\W_]+", re.sub(r"(?<=[a-z]{2})(?=[A-Z])", " ", name).lower())


def header_unit(name: str) -> int | None:
    """Return the unit that a title states, in nanoseconds, or None.

    Several units give None, and so does one that belongs to something else: `12 s`, `per second`, `robot's`.
    """
    title = _SPLIT_UNIT.sub(r"\1\2", " ".join(words(_NOT_SECONDS.sub("", name)))).replace("mus", "us")
    pairs = itertools.pairwise(["", *title.split()])
    units = {UNITS.get(word, MAX_MAGNITUDE) for before, word in pairs if before != "per" and not before.isdigit()}
    units = {unit for unit in units if unit <= SECOND}
    return units.pop() if len(units) == 1 else None


def epoch_unit(cells: list[str]) -> int | None:
    """Return the unit, in nanoseconds, that makes a column's first values dates from 1990 to 2100, or None."""
    if _DATE.fullmatch(_first_value(cells)):
        return 1
    values = [value for value in _plain_numbers(cells) if value > 0]  # 0 and -1 stand for no timestamp
    for unit in (SECOND, MS, US, 1) if values else ():
        # Microseconds since boot look like epoch seconds for an hour, but their rows would be hours apart.
        if (
            int(statistics.median_low(values) * unit / SECOND) in _EPOCH_S
            and _median_gap(values) * unit <= _MAX_MEDIAN_GAP_NS
        ):
            return unit
    return None


def timestamp_unit(table: Table, column: int, unit_ns: int | None, other: int | None = None) -> int | None:
    """Return the unit of a column of timestamps in nanoseconds: its title's, else an epoch's, else `unit_ns`.

    Weeks of uptime look like an epoch in a coarser unit, so a finer `unit_ns` wins where the rows' spacing favours it.
    `other` is a column that times the same rows. If its unit is clear, the two must advance alike.
    """
    if stated := header_unit(table.name(column)):
        return stated
    sample = _epoch_sample(table, column)
    if (epoch := epoch_unit(sample)) is None:
        return unit_ns
    if unit_ns is None or unit_ns >= epoch:
        return epoch
    values = _plain_numbers(sample)
    gap = _mean_gap(values)
    if other is not None and (header_unit(table.name(other)) or (epoch_unit(table.head(other)) or 0) <= unit_ns):
        other_gap_ns = _mean_gap(_plain_numbers(table.head(other))) * (timestamp_unit(table, other, unit_ns) or 0)
        for unit in (epoch, unit_ns):
            if other_gap_ns / 2 < gap * unit < other_gap_ns * 2:
                return unit
    if int(statistics.median_low(values) * epoch / SECOND) not in _RECENT_S:
        return epoch if 0 < gap * unit_ns < _MIN_GAP_NS else unit_ns
    is_whole = not any(value % 1 for value in values)
    return unit_ns if gap * unit_ns >= (_MIN_WHOLE_UPTIME_GAP_NS if is_whole else _MIN_UPTIME_GAP_NS) else epoch


def guessed_unit_findings(table: Table, column: int, unit_ns: int | None) -> list[Finding]:
    """Return a finding if integers were taken as dates, since in a finer unit they could be weeks of uptime."""
    unit, first = timestamp_unit(table, column, unit_ns), _first_value(_epoch_sample(table, column))
    if header_unit(table.name(column)) or unit is None or unit in (1, unit_ns) or not first.isdecimal():
        return []
    date = _EPOCH + datetime.timedelta(seconds=min(int(first[:30]) * unit // SECOND, _EPOCH_S.stop))
    remedy = "put their unit in the column's title, like time_ns"
    message = f"The timestamps were taken as dates, from {date:%Y-%m-%d}. If they count from a boot, {remedy}."
    return [Finding("guessed-unit", "info", message)]


def read_labels(table: Table, column: int) -> tuple[list[str], Ints]:
    """Return a column's distinct texts in order of appearance, and each row's index among them. "" is a text too."""
    return table.cells(column).labels()


def has_own_unit(cells: list[str]) -> bool:
    """Return whether the first value needs no unit: it has its own, or is a time of day."""
    first = _first_value(cells)
    return bool(_TIME_OF_DAY.fullmatch(first) or ((match := _QUANTITY.fullmatch(first)) and match[2].lower() in UNITS))


def are_local_dates(cells: list[str]) -> bool:
    """Return whether the first value is a date that states no time zone. It is read as UTC."""
    first = _first_value(cells)
    return bool((date := _DATE.fullmatch(first)) and max(date.end(2), date.end(3)) == len(first))


def may_be_thousands(table: Table, column: int) -> bool:
    """Return whether every value is like 12,308, or like 12.308 where semicolons suggest such a locale."""
    cells = [cell for cell in table.head(column) if cell]
    return all(_THOUSANDS.fullmatch(cell) and ("," in cell or table.delimiter == ";") for cell in cells) and bool(cells)


def read_times(table: Table, column: int, unit_ns: int | None) -> Ints:
    """Return a column in nanoseconds, with MISSING for an empty cell. A cell with its own unit needs no `unit_ns`."""
    if problem := table.unit_problem(column):
        raise TruelagError(f"{table.path}, {table.label(column)}: {problem}")
    cells = table.cells(column)
    values = _parse_vectorised(cells, unit_ns)
    others = np.flatnonzero(values == MISSING)
    others = others[~cells.take(others).is_empty]
    for row, cell in zip(others.tolist(), cells.take(others)):
        try:
            values[row] = _to_ns(cell, unit_ns)
        except ValueError as error:
            raise _cell_error(table, column, row, str(error)) from None
    _check_separators(table, column, values != MISSING)
    return values


def read_counter(table: Table, column: int) -> Ints:
    """Return a column of integers, or raise an error that names the first cell that is none."""
    cells = table.cells(column)
    values = cells.integers()
    others = np.flatnonzero(values == MISSING)
    for row, cell in zip(others.tolist(), cells.take(others)):
        if (number := _parse_integer(cell)) is None:
            raise _cell_error(
                table, column, row, "is not a whole number. Mend the line, or name the counter with --seq"
            )
        values[row] = number
    return values


def read_numbers(table: Table, column: int) -> Floats:
    """Return a column of values other than times as floats, with NaN for an empty cell."""
    cells = table.cells(column)
    values = cells.floats()
    others = np.flatnonzero(np.isnan(values) & ~cells.is_empty)
    for row, cell in zip(others.tolist(), cells.take(others)):
        try:
            values[row] = np.nan if cell.lower() in NO_VALUE else float(cell.replace(",", ".").replace("−", "-"))
        except ValueError:
            raise _cell_error(table, column, row, "is not a number. Mend or delete the line") from None
    return values


def is_counter(cells: list[str]) -> bool:
    """Return whether all cells are integers, and most are one more than the one before."""
    numbers = [number for cell in cells if (number := _parse_integer(cell)) is not None]
    return len(numbers) == len(cells) and 2 * int(np.count_nonzero(np.diff(numbers) == 1)) >= len(cells) - 1


def are_integers(cells: Cells) -> bool:
    """Return whether all cells are plainly written integers."""
    return bool(np.all(cells.integers() != MISSING))


def are_times(cells: list[str]) -> bool:
    """Return whether most cells are numbers, alone or with a unit of time."""
    matches = [_QUANTITY.fullmatch(_normalise(cell)) for cell in cells if cell.lower() not in NO_VALUE]
    return has_own_unit(cells) or 2 * sum(bool(match and match[2].lower() in ("", *UNITS)) for match in matches) >= len(
        matches
    )


def _parse_integer(cell: str) -> int | None:
    """Return a cell's integer, even if it was saved as a float like 7.0 or 7e0, or None."""
    match = _QUANTITY.fullmatch(_normalise(cell))
    number = Decimal(match[1]) if match and not match[2] else None
    return None if number is None or abs(number) >= MAX_MAGNITUDE or number % 1 else int(number)


def _epoch_sample(table: Table, column: int) -> list[str]:
    """Return a column's first cells that are not 0, or its last if the clock leapt to a date, as when NTP set it."""
    head = [cell for cell in table.head(column) if cell.strip("0.,")]
    if epoch_unit(head):
        return head
    tail = [cell for cell in table.cells(column).take(slice(-100, None)) if cell.strip("0.,")]
    first, last = _plain_numbers(head) or [Decimal()], _plain_numbers(tail)
    # A count since boot may also grow to the size of a date, but by its usual steps.
    has_leapt = last and statistics.median_low(last) - first[0] > _MIN_LEAP_FACTOR * len(table) * _mean_gap(last) > 0
    return tail if has_leapt else head


def _first_value(cells: list[str]) -> str:
    """Return the first cell that has a value, normalised, or ""."""
    return next((_normalise(cell) for cell in cells if cell.lower() not in NO_VALUE), "")


def _plain_numbers(cells: list[str]) -> list[Decimal]:
    """Return those of the first 100 values that are numbers with no unit."""
    sample = [_normalise(cell) for cell in cells if cell.lower() not in NO_VALUE][:100]
    return [Decimal(cell) for cell in sample if (match := _QUANTITY.fullmatch(cell)) and not match[2]]


def _median_gap(values: list[Decimal]) -> Decimal:
    """Return the median distance between consecutive values, or 0 if there is none."""
    return statistics.median_low([abs(later - earlier) for earlier, later in itertools.pairwise(values)] or [Decimal()])


def _mean_gap(values: list[Decimal]) -> Decimal:
    """Return the mean spacing of the middle half of the values, which neither ties nor a few outliers change."""
    middle = sorted(values)[len(values) // 4 : len(values) - len(values) // 4]
    return (middle[-1] - middle[0]) / (len(middle) - 1) if len(middle) > 1 else Decimal()


def _normalise(cell: str) -> str:
    """Return the cell with a decimal point for a comma, and an ASCII minus sign."""
    return cell.replace(",", ".").replace("−", "-")


def _parse_vectorised(cells: Cells, unit_ns: int | None) -> Ints:
    """Return, in nanoseconds, the plain cells that have the first one's unit or time zone, and MISSING for the rest."""
    first = _first_value(cells.head())
    if date := _DATE.fullmatch(first):
        zone = first[max(date.end(2), date.end(3)) :]
        cells = _remove_ending(cells, zone)
        if "/" in first:
            cells = cells.replace(r"^(\d{4})/(\d\d)/(\d\d)[T /]", r"\1-\2-\3T")
        values, hours = cells.dates(), date[4] or "+00"
        ahead_ns = int(f"{hours[0]}1") * (int(hours[1:]) * 60 + int(date[5] or 0)) * 60 * SECOND
        return np.where(values == MISSING, MISSING, values - ahead_ns)
    if (quantity := _QUANTITY.fullmatch(first)) and quantity[2]:
        cells, unit_ns = _remove_ending(cells, first[quantity.end(1) :]), UNITS.get(quantity[2].lower())
    return cells.numbers(_DECIMALS[unit_ns]) if unit_ns in _DECIMALS else np.full(len(cells), MISSING)


def _remove_ending(cells: Cells, ending: str) -> Cells:
    """Return the cells without this ending. Those that lack it become empty."""
    return cells.replace(rf"(?s)^(?:(.*\d)\Q{ending}\E|.*)$", r"\1") if ending else cells


def _check_separators(table: Table, column: int, has_value: Bools) -> None:
    """Raise an error if a point or a comma in a column may be a thousands separator.

    A decimal-comma locale may write three decimals in every number. Only a few such numbers are suspect.
    """
    cells = table.cells(column)
    commas, head = cells.contain(","), cells.head()
    has_hundreds = any(_HUNDREDS.fullmatch(cell) for cell in head)
    if not (commas.any() or has_hundreds):
        return
    suspects = [cells.contain("."), *([commas] if table.delimiter == "," or np.any(has_value & ~commas) else [])]
    for rows in suspects:
        if rows.any() and all(_THOUSANDS.fullmatch(cell) for cell in cells.take(rows)):
            problem = (
                "may have a decimal mark or a thousands separator. Save the numbers with a point, and no separator"
            )
            raise _cell_error(table, column, int(rows.argmax()), problem)


def _to_ns(cell: str, unit_ns: int | None) -> int:
    """Return one cell in nanoseconds, or MISSING. Raise ValueError with the rest of a sentence about the cell."""
    text = _normalise(cell)
    if quantity := _QUANTITY.fullmatch(text):
        unit = UNITS.get(quantity[2].lower()) if quantity[2] else unit_ns
        if unit is None:
            raise ValueError(
                "has an unknown unit" if quantity[2] else "has no unit. Give it with --unit s, ms, us or ns"
            )
        ns = _round_half_up(Decimal(quantity[1]) * unit)
    elif cell.lower() in NO_VALUE:
        return MISSING
    elif time := _TIME_OF_DAY.fullmatch(text):
        ns = _round_half_up(
            (((int(time[1] or 0) * 24 + int(time[2])) * 60 + int(time[3])) * 60 + Decimal(time[4])) * SECOND
        )
    elif date := _DATE.fullmatch(text):
        try:
            moment = datetime.datetime.fromisoformat(
                f"{date[1].replace('/', '-')}T{date[2]}{date[4] or '+00'}:{date[5] or '00'}"
            )
        except ValueError:
            raise ValueError("is no date of the calendar. Mend or delete the line") from None
        ns = (moment - _EPOCH) // datetime.timedelta(seconds=1) * SECOND + _round_half_up(
            Decimal(date[3] or 0) * SECOND
        )
    else:
        raise ValueError("is not a plain number or an ISO date. Mend or delete the line, or name another column")
    if abs(ns) >= MAX_MAGNITUDE:
        raise ValueError("is over a century. Check the unit, or give it with --unit")
    return ns


def _round_half_up(number: Decimal) -> int:
    """Return the nearest integer, with halves rounded away from zero."""
    return int(number.to_integral_value(ROUND_HALF_UP))


def _cell_error(table: Table, column: int, row: int, problem: str) -> TruelagError:
    """Return an error that names a cell's place, its text and its problem."""
    cell = table.cells(column)[row][:40]
    return TruelagError(f"{table.path}, {table.place(row)}, {table.label(column)}: {cell!r} {problem}.")
