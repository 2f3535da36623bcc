"""Single fields of serialised ROS messages, read where they stand: in ROS 2's CDR, or in ROS 1's own form."""

from __future__ import annotations

import struct
from typing import NamedTuple

from truelag.core.units import SECOND

CDR, ROS_1 = "cdr", "ros1"
CDR_PREFIX = 4
"""The bytes that say how the rest is encoded. The second is even for big-endian. Alignment counts from after them."""

_CDR_HEADER = "iII"  # seconds, nanoseconds, and the length of the frame's name with its NUL
_LONGEST_FRAME_NAME = 256


class Places(NamedTuple):
    """At which byte a type of message holds these, if it does. Each is 32 bits wide, and a stamp twice that."""

    stamp: int | None = None
    seq: int | None = None
    tick: int | None = None


KNOWN_PLACES = {"unitree_hg/msg/LowState": Places(tick=16), "unitree_go/msg/LowState": Places(tick=1100)}
"""For recordings that hold no definitions."""


def begins_with_header(message: bytes) -> bool:
    """Whether a message in CDR, of a type that is not known, looks so."""
    name_at = CDR_PREFIX + struct.calcsize(_CDR_HEADER)
    if len(message) <= name_at:
        return False
    seconds, ns, length = struct.unpack_from(("<" if message[1] % 2 else ">") + _CDR_HEADER, message, CDR_PREFIX)
    name = message[name_at : name_at + min(length, _LONGEST_FRAME_NAME)]
    is_name = len(name) == length and name.endswith(b"\0") and all(32 <= byte < 127 for byte in name[:-1])
    return is_name and seconds >= 0 and ns < SECOND
