"""Find the timing fields of a ROS message type from its definition, for live topics and bags alike."""

from __future__ import annotations

import re
from typing import Callable, Iterator, NamedTuple, Sequence

from truelag.wire.ros import CDR, CDR_PREFIX, FieldOffsets

_MAX_FIELDS = 5000
_STAMPS = ("header.stamp", "stamp")
_NANOSECONDS = ("nanosec", "nanoseconds", "nsec")
_BYTES_OF = {
    **dict.fromkeys(("bool", "boolean", "byte", "char", "octet"), 1),
    **{f"{sign}int{bits}": bits // 8 for sign in ("", "u") for bits in (8, 16, 32, 64)},
    "float": 4,
    "float32": 4,
    "double": 8,
    "float64": 8,
}

Definitions = Callable[[str], Sequence["tuple[str, str]"]]
"""A function that returns the name and type of each of a message type's fields, or nothing if it is unknown.

A message type has a slash in its name, and an array of fixed length is written like `float[3]`.
"""


class _Number(NamedTuple):
    """Locate a number, or an array of them, in a serialised message."""

    path: str  # like `header.stamp.sec`
    type: str
    offset: int


def locate_fields(type_name: str, fields_of: Definitions, encoding: str = CDR) -> FieldOffsets:
    """Return the byte offsets of a type's stamp and counters. Those after a field of variable length are not found.

    The stamp is `header.stamp` or `stamp`, of any type that has 32-bit seconds and then nanoseconds: ROS's `Time`, or
    Unitree's `TimeSpec`.
    """
    numbers = list(_fixed_numbers(type_name, fields_of, encoding == CDR))
    words = [one for one in numbers if one.type in ("int32", "uint32")]
    offsets = {one.path: one.offset for one in words}
    stamps = (
        one.offset
        for one in words
        for stamp in _STAMPS
        if one.path == f"{stamp}.sec" and any(offsets.get(f"{stamp}.{ns}") == one.offset + 4 for ns in _NANOSECONDS)
    )
    counters = {one.path: one.offset for one in words if one.type == "uint32"}
    return FieldOffsets(next(stamps, None), counters.get("header.seq"), counters.get("tick"))


def _fixed_numbers(type_name: str, fields_of: Definitions, is_cdr: bool) -> Iterator[_Number]:
    """Yield each number before the first field whose length varies."""
    pending, offset = [("", type_name, 1)], 0
    for _ in range(_MAX_FIELDS):
        if not pending:
            return
        path, kind, count = pending.pop()
        if array := re.fullmatch(r"(.+)\[(\d+)\]", kind):
            pending.append((f"{path}[]", array[1], int(array[2])))
        elif size := _BYTES_OF.get(kind):
            offset += -offset % size if is_cdr else 0
            yield _Number(path, kind, offset + CDR_PREFIX * is_cdr)
            offset += size * count
        elif re.fullmatch(r"\w+(/\w+)+", kind) and (fields := fields_of(kind)):
            pending += [(path, kind, count - 1)] * (count > 1)
            pending += [(f"{path}.{name}".lstrip("."), inner, 1) for name, inner in reversed(fields)]
        else:
            return
