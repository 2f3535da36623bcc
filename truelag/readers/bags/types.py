"""Locate the stamp and the counters in a message type, and decode whole messages, through rosbags."""

from __future__ import annotations

import functools
import re
from collections.abc import Callable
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
from truelag.wire.ros_fields import locate_fields

Types = dict[str, Any]
"""The constants and fields of each message type, by its name."""

_MAX_DEFINITION_LENGTH = 1 << 18


def find_field_offsets(channel: Channel, message: bytes) -> tuple[FieldOffsets, bool]:
    """Return the byte offsets of a channel's stamp and counters, and whether they are a guess.

    They are guessed from `message` if the type has no definition.
    """
    if channel.encoding not in (CDR, ROS_1):
        return FieldOffsets(), False
    if channel.type in TRANSFORM_TYPES:
        return TRANSFORM_OFFSETS, False
    if types := load_types(channel):
        return locate_fields(channel.type, functools.partial(_fields_of, types), channel.encoding), False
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


def _fields_of(types: Types, name: str) -> list[tuple[str, str]]:
    """Return the name and type of each field of a message type, or nothing if it is not defined."""
    return [(field, _type_text(*kind)) for field, kind in types[name][1]] if name in types else []


def _type_text(node: Nodetype, what: Any) -> str:
    """Return the text for a field's type as rosbags parsed it, like `float32[3]`."""
    if node == Nodetype.ARRAY:
        return f"{_type_text(*what[0])}[{what[1]}]"
    return str(what if node == Nodetype.NAME else what[0] if node == Nodetype.BASE else "sequence")
