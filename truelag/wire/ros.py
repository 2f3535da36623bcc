"""Locate single fields in serialised ROS messages, in ROS 2's CDR or ROS 1's format, without decoding the rest."""

from __future__ import annotations

import struct
from typing import NamedTuple

from truelag.core.units import SECOND

CDR, ROS_1 = "cdr", "ros1"
CDR_PREFIX = 4
"""The length of CDR's encapsulation header. Its second byte is even for big-endian. Alignment counts from its end."""

_CDR_HEADER = "iII"  # seconds, nanoseconds, and the length of the frame's name with its NUL
_MAX_FRAME_NAME_BYTES = 256


class FieldOffsets(NamedTuple):
    """Hold the byte offsets of the timing fields that a message type has. A stamp is 64 bits wide, the others 32."""

    stamp: int | None = None
    seq: int | None = None
    tick: int | None = None


KNOWN_OFFSETS = {"unitree_hg/msg/LowState": FieldOffsets(tick=16), "unitree_go/msg/LowState": FieldOffsets(tick=1100)}
"""Field offsets by message type, for recordings that hold no type definitions."""


def begins_with_header(message: bytes) -> bool:
    """Return whether a CDR message of unknown type appears to begin with a `std_msgs/Header`."""
    name_offset = CDR_PREFIX + struct.calcsize(_CDR_HEADER)
    if len(message) <= name_offset:
        return False
    seconds, ns, length = struct.unpack_from(("<" if message[1] % 2 else ">") + _CDR_HEADER, message, CDR_PREFIX)
    name = message[name_offset : name_offset + min(length, _MAX_FRAME_NAME_BYTES)]
    is_name = len(name) == length and name.endswith(b"\0") and all(32 <= byte < 127 for byte in name[:-1])
    return is_name and seconds >= 0 and ns < SECOND
