"""Parse JSON Lines, or a JSON array of such rows. A nested value's column is named like `header.stamp`."""

from __future__ import annotations

import re
from collections.abc import Iterator
from typing import Any

import numpy as np

from truelag.core.errors import TruelagError
from truelag.readers.documents import iter_json_values
from truelag.readers.tables.table import Table, check_size, skipped_line_finding

_MAX_DEPTH = 8


def matches(text: str) -> bool:
    """Return whether the text begins with a JSON object, or an array of them."""
    return bool(re.match(r'\s*(\[\s*)?\{\s*"', text[:4096]))


def parse(text: str, path: str) -> Table:
    """Return the objects as a table, with a column for each key that any of them has."""
    from truelag.readers.tables.cells import Cells

    notes, (before, _, last) = [], text.rpartition("\n")
    if before.rstrip().endswith("}") and last.startswith("{") and last.count("{") > last.count("}"):
        text, notes = before, [skipped_line_finding(before.count("\n") + 2, "is cut off")]
    columns: dict[str, list[str]] = {}
    count = 0
    for _, value in iter_json_values(text, path):
        for row in value if isinstance(value, list) else [value]:
            if not isinstance(row, dict):
                raise TruelagError(f'{path}, record {count + 1}: not an object like {{"delay_ms": 5}}. Delete it.')
            for name, cell in dict(_flatten(row)).items():
                column = columns.setdefault(name, [])
                column += [""] * (count - len(column)) + [cell]
            count += 1
            check_size(path, len(text), count, len(columns))
    if not columns or (count == 1 and not text.lstrip().startswith("[")):
        raise TruelagError(
            f"{path}: JSON, but neither irtt's, flent's nor cyclictest's. Save it with an object for each message, as "
            "pandas does with orient='records'."
        )
    cells = [Cells.of(column + [""] * (count - len(column))) for column in columns.values()]
    return Table(path, list(columns), len(cells), np.arange(count) + 1, cells.__getitem__, noun="record", notes=notes)


def _flatten(row: dict[str, Any], parents: tuple[str, ...] = ()) -> Iterator[tuple[str, str]]:
    """Yield the dotted name and the text of each scalar in an object. Lists are skipped."""
    for key, value in row.items():
        if not isinstance(value, dict | list):
            yield ".".join((*parents, key)), "" if value is None else str(value)
        elif isinstance(value, dict) and len(parents) < _MAX_DEPTH:
            yield from _flatten(value, (*parents, key))
