"""Lay out STAMP's extensions (RFC 8972), and decide the flags with which a reflector returns each.

The TLVs follow the base packet, in what this module calls the tail. Every offset counts from the tail's beginning.
"""

from __future__ import annotations

import struct
from typing import Tuple

HEADER = struct.Struct("!BBH")  # flags, type, length
UNRECOGNISED, MALFORMED, INTEGRITY_FAILED = 0x80, 0x40, 0x20
PADDING, FOLLOW_UP, HMAC, TRUELAG = 1, 7, 8, 248  # 248 is in the range for experiments

MAC_BYTES = 16
FOLLOW_UP_VALUE = struct.Struct("!IQB3x")  # reflector's sequence number, its transmit timestamp, and the method
# Magic, flags, the program's and the card's receive timestamps, the card's previous transmit timestamp, and the wall
# clock's offset from the raw clock.
TRUELAG_VALUE = struct.Struct("!4sB3xqqqq")
MAGIC = b"TLAG"

MAX_TLVS = 16
"""More than any real packet has, and a bound on the work that one packet can cause. Any others are only copied."""

Tlv = Tuple[int, int, int, int]
"""The flags, the type, and the start and end of the value. A truncated TLV ends beyond its tail."""


def encode(kind: int, value: bytes) -> bytes:
    """Return a TLV with the Unrecognized flag set, as a sender must send it."""
    return HEADER.pack(UNRECOGNISED, kind, len(value)) + value


def find(tail: bytes) -> list[Tlv]:
    """Return the TLVs in a tail. A header of zeros begins plain padding, as TWAMP Light sends it."""
    found: list[Tlv] = []
    start = HEADER.size
    while start <= len(tail) and len(found) < MAX_TLVS:
        flags, kind, length = HEADER.unpack_from(tail, start - HEADER.size)
        if not (flags or kind or length):
            break
        found.append((flags, kind, start, start + length))
        start += length + HEADER.size
    return found


def with_reply_flags(tail: bytes, tlvs: list[Tlv], *, signed: bool) -> list[Tlv]:
    """Return the TLVs up to the first malformed one, each with its flags in the reply. With none, it is answered."""
    judged: list[Tlv] = []
    for _, kind, start, end in tlvs:
        flags, fits = 0, True
        if kind == FOLLOW_UP:
            fits = end - start == FOLLOW_UP_VALUE.size
        elif kind == TRUELAG and tail.startswith(MAGIC, start, end):  # other experiments may use the same type
            fits = end - start >= TRUELAG_VALUE.size
        elif kind != PADDING and not (kind == HMAC and signed):
            flags = UNRECOGNISED
        if not fits or end > len(tail):
            return [*judged, (flags | MALFORMED, kind, start, end)]
        judged.append((flags, kind, start, end))
    return judged


def find_signature(tlvs: list[Tlv]) -> tuple[int, int] | None:
    """Return the start and end of the HMAC TLV's value, or None unless it is the last TLV but for padding."""
    for _, kind, start, end in reversed(tlvs):
        if kind != PADDING:
            return (start, end) if kind == HMAC else None
    return None
