"""Check what a station declares and appends, before the coordinator writes it. A station is not trusted."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from truelag.core import manifest
from truelag.core.limits import MAX_STREAMS
from truelag.core.validation import Rule, Shape, check, optional

STATE: Shape = {"clocks": optional(manifest.CLOCKS), "notes": optional(manifest.NOTES)}
"""The shape of the fields of a `state` message."""

_MAX_NAME_BYTES, _MAX_COLUMNS, _MAX_COLUMN_LENGTH = 1024, 64, 64
_COLUMN = Rule(
    f"an ASCII identifier of up to {_MAX_COLUMN_LENGTH} characters",
    lambda name: isinstance(name, str) and name.isascii() and name.isidentifier() and len(name) <= _MAX_COLUMN_LENGTH,
)


class Declarations:
    """Track the streams and tables that stations have declared. Each method raises a ValueError for a bad message."""

    def __init__(self) -> None:
        self._row_bytes: dict[str, int] = {}
        self._streams: set[str] = set()  # the other names are tables

    def add_table(self, name: str, columns: Sequence[str], required: Sequence[str]) -> None:
        """Admit a new table, whose columns must include `required`."""
        if name in self._row_bytes:
            raise ValueError(f"{name} was declared already")
        check(columns, [_COLUMN], f"the columns of {name}")
        if not (0 < len(set(columns)) == len(columns) <= _MAX_COLUMNS and set(columns) >= set(required)):
            raise ValueError(f"the columns of {name}")
        if len(self._row_bytes) >= MAX_STREAMS or len(name.encode()) > _MAX_NAME_BYTES:
            raise ValueError(f"over {MAX_STREAMS:,} streams and tables, or a name of over {_MAX_NAME_BYTES} bytes")
        self._row_bytes[name] = 8 * len(columns)

    def add_stream(self, name: str, columns: Sequence[str], description: Mapping[str, object]) -> None:
        """Admit a new stream."""
        _check_description(name, description, manifest.NEW_STREAM, "add_stream")
        self.add_table(name, columns, ("seq", "delay_ns"))
        self._streams.add(name)

    def describe(self, name: str, description: Mapping[str, object]) -> None:
        """Admit an update to the description of a stream."""
        if name not in self._streams:
            raise ValueError(f"describe of {name}")
        _check_description(name, description, manifest.DESCRIPTION, "describe")

    def append(self, batch: Mapping[str, bytes]) -> None:
        """Admit complete rows. A name that was never declared raises a KeyError."""
        if any(len(records) % self._row_bytes[name] for name, records in batch.items()):
            raise ValueError("records that are not whole")

    def forget(self, prefixes: Sequence[str]) -> bool:
        """Drop every name that begins with one of the prefixes, and return whether there were any."""
        names = [name for name in self._row_bytes if name.startswith(tuple(prefixes))]
        for name in names:
            del self._row_bytes[name]
            self._streams.discard(name)
        return bool(names)


def _check_description(name: str, description: Mapping[str, object], shape: Shape, verb: str) -> None:
    """Check a description's values. Unknown keys are refused too, since they could replace the entry's `file`."""
    check(description, shape, verb)
    if not description.keys() <= manifest.DESCRIPTION.keys():
        raise ValueError(f"the description of {name}")
