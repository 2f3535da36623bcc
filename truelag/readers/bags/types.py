"""Message types, through rosbags: where a stamp or a counter stands in one, and whole messages decoded."""

from __future__ import annotations

import functools
import re
from collections.abc import Callable, Iterator
from typing import Any

from rosbags.interfaces import Nodetype
from rosbags.typesys import Stores, TypesysError, get_types_from_idl, get_types_from_msg, get_typestore

from truelag.readers.bags.batch import Channel
from truelag.wire.ros import CDR, CDR_PREFIX, KNOWN_PLACES, ROS_1, Places, begins_with_header

Types = dict[str, Any]
"""Each one's constants and fields, by name."""

_LONGEST_DEFINITION, _MAX_FIELDS = 1 << 18, 5000
_WANTED = {
    "stamp": (("header.stamp.sec", "stamp.sec"), ("int32", "uint32")),
    "seq": (("header.seq",), ("uint32",)),
    "tick": (("tick",), ("uint32",)),
}


def places_in(channel: Channel, message: bytes) -> tuple[Places, bool]:
    """Also whether that is only a guess from this message, for want of a definition."""
    if channel.encoding not in (CDR, ROS_1):
        return Places(), False
    if types := types_of(channel):
        fields = list(_fixed_fields(types, channel.type, channel.encoding == CDR))
        found = {
            what: next((at for name, kind, at in fields if name in names and kind in kinds), None)
            for what, (names, kinds) in _WANTED.items()
        }
        return Places(**found), False
    if channel.type in KNOWN_PLACES:
        return KNOWN_PLACES[channel.type], False
    return Places(stamp=CDR_PREFIX if channel.encoding == CDR and begins_with_header(message) else None), True


def decoder_of(channel: Channel) -> Callable[[bytes], Any] | None:
    if channel.encoding not in (CDR, ROS_1) or not (types := types_of(channel)):
        return None
    store = get_typestore(Stores.EMPTY)
    store.register({name: one for name, one in types.items() if name not in store.fielddefs})
    decode = store.deserialize_cdr if channel.encoding == CDR else store.deserialize_ros1
    return lambda message: decode(message, channel.type)


def types_of(channel: Channel) -> Types | None:
    """From the bag's own definition, or else from ROS 2's standard ones."""
    types = _parsed(channel.type, channel.definition, channel.is_idl) if channel.definition else {}
    if channel.type not in types and channel.encoding == CDR:
        types = _standard()
    return types if channel.type in types else None


@functools.lru_cache(maxsize=256)
def _parsed(name: str, definition: str, is_idl: bool) -> Types:
    types: Types = {}
    try:
        if len(definition) > _LONGEST_DEFINITION:
            return {}
        if not is_idl:
            types = get_types_from_msg(definition, name)
        for part in re.split(r"(?m)^={80}\nIDL: .*\n", definition) if is_idl else ():
            types |= get_types_from_idl(part) if part.strip() else {}
    except (TypesysError, RecursionError, ValueError, LookupError, AssertionError):
        return {}
    return {**get_typestore(Stores.EMPTY).fielddefs, **types}


@functools.cache
def _standard() -> Types:
    return dict(get_typestore(Stores.ROS2_JAZZY).fielddefs)


def _fixed_fields(types: Types, name: str, is_cdr: bool) -> Iterator[tuple[str, str, int]]:
    """The name, kind and byte of each number that comes before the first field whose length varies."""
    pending: list[tuple[Any, ...]] = [("", (Nodetype.NAME, name), 1)]
    at = 0
    for _ in range(_MAX_FIELDS):
        if not pending:
            return
        path, (node, what), count = pending.pop()
        if node == Nodetype.ARRAY:
            pending.append((f"{path}[]", *what))
        elif node == Nodetype.NAME and what in types:
            pending += [(path, (node, what), count - 1)] * (count > 1)
            pending += [(f"{path}.{field}".lstrip("."), kind, 1) for field, kind in reversed(types[what][1])]
        elif node == Nodetype.BASE and "string" not in what[0]:
            size = int(re.sub(r"\D", "", what[0]) or 8) // 8
            at += -at % size if is_cdr else 0
            yield path, what[0], at + CDR_PREFIX * is_cdr
            at += size * count
        else:
            return
