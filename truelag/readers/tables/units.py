"""Report a --unit that was not applied to a table's columns."""

from __future__ import annotations

from collections.abc import Mapping

from truelag.core.findings import Finding
from truelag.readers.tables.table import Table
from truelag.readers.tables.values import has_own_unit, header_unit


def unused_unit_findings(table: Table, used_ns: Mapping[int, int | None], given_ns: int | None) -> list[Finding]:
    """Return a finding if --unit differs from the unit that a column was read in. `used_ns` has each column's.

    It is a warning if --unit applied to none of them.
    """
    overruled = [column for column, unit in used_ns.items() if unit != given_ns or has_own_unit(table.head(column))]
    if given_ns is None or not overruled:
        return []
    column = overruled[0]
    is_stated = header_unit(table.name(column)) or has_own_unit(table.head(column))
    reason = "states its own unit" if is_stated else "holds dates, whose size shows their unit"
    message = f"The {table.label(column)} {reason}, so --unit was not applied to it."
    return [Finding("unit-ignored", "warning" if len(overruled) == len(used_ns) else "info", message)]
