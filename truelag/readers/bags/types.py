"""Locate the stamp and the counters in a message type, and decode whole messages, through rosbags."""

from __future__ import annotations

import functools
import re
from collections.abc import Callable, Iterator
from typing import Any

from rosbags.interfaces import Nodetype
from rosbags.typesys import Stores, TypesysError, get_types_from_idl, get_types_from_msg, get_typestore

from truelag.readers.bags.batch import Channel
from truelag.wire.ros import (
    CDR,
    CDR_PREFIX,
    KNOWN_OFFSETS,
    ROS_1,
    TRANSFORM_OFFSETS,
    TRANSFORM_TYPES,
    FieldOffsets,
    begins_with_header,
)

Types = dict[str, Any]
"""The constants and fields of each message type, by its name."""

_MAX_DEFINITION_LENGTH, _MAX_FIELDS = 1 << 18, 5000
_TIMING_FIELDS = {
    "stamp": (("header.stamp.sec", "stamp.sec"), ("int32", "uint32")),
    "seq": (("header.seq",), ("uint32",)),
    "tick": (("tick",), ("uint32",)),
}


def find_field_offsets(channel: Channel, message: bytes) -> tuple[FieldOffsets, bool]:
    """Return the byte offsets of a channel's stamp and counters, and whether they are a guess.

    They are guessed from `message` if the type has no definition.
    """
    if channel.encoding not in (CDR, ROS_1):
        return FieldOffsets(), False
    if channel.type in TRANSFORM_TYPES:
        return TRANSFORM_OFFSETS, False
    if types := load_types(channel):
        fields = list(_fixed_fields(types, channel.type, channel.encoding == CDR))
        found = {
            what: next((offset for name, kind, offset in fields if name in names and kind in kinds), None)
            for what, (names, kinds) in _TIMING_FIELDS.items()
        }
        return FieldOffsets(**found), False
    if channel.type in KNOWN_OFFSETS:
        return KNOWN_OFFSETS[channel.type], False
    return FieldOffsets(stamp=CDR_PREFIX if channel.encoding == CDR and begins_with_header(message) else None), True


def make_decoder(channel: Channel) -> Callable[[bytes], Any] | None:
    """Return a function that decodes a channel's messages, or None if their type or encoding is unknown."""
    if channel.encoding not in (CDR, ROS_1) or not (types := load_types(channel)):
        return None
    store = get_typestore(Stores.EMPTY)
    store.register({name: one for name, one in types.items() if name not in store.fielddefs})
    decode = store.deserialize_cdr if channel.encoding == CDR else store.deserialize_ros1
    return lambda message: decode(message, channel.type)


def load_types(channel: Channel) -> Types | None:
    """Return the types of the bag's own definition, or else ROS 2's standard ones.

    None if neither has the channel's.
    """
    types = _parse_definition(channel.type, channel.definition, channel.is_idl) if channel.definition else {}
    if channel.type not in types and channel.encoding == CDR:
        types = _standard_types()
    return types if channel.type in types else None


@functools.lru_cache(maxsize=256)
def _parse_definition(name: str, definition: str, is_idl: bool) -> Types:
    """Return the types in a msg or IDL definition. One that is invalid or too long gives none."""
    types: Types = {}
    try:
        if len(definition) > _MAX_DEFINITION_LENGTH:
            return {}
        if not is_idl:
            types = get_types_from_msg(definition, name)
        for part in re.split(r"(?m)^={80}\nIDL: .*\n", definition) if is_idl else ():
            types |= get_types_from_idl(part) if part.strip() else {}
    except (TypesysError, RecursionError, ValueError, LookupError, AssertionError):
        return {}
    return {**get_typestore(Stores.EMPTY).fielddefs, **types}


@functools.cache
def _standard_types() -> Types:
    """Return the standard types of ROS 2 Jazzy."""
    return dict(get_typestore(Stores.ROS2_JAZZY).fielddefs)


def _fixed_fields(types: Types, name: str, is_cdr: bool) -> Iterator[tuple[str, str, int]]:
    """Yield the name, type and byte offset of each number before the first field whose length varies."""
    pending: list[tuple[Any, ...]] = [("", (Nodetype.NAME, name), 1)]
    offset = 0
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
            offset += -offset % size if is_cdr else 0
            yield path, what[0], offset + CDR_PREFIX * is_cdr
            offset += size * count
        else:
            return
