"""Decode PTP version 2 (IEEE 1588 and 802.1AS): the header, and the timing fields of each message type."""

from __future__ import annotations

import struct
from typing import NamedTuple

from truelag.core.units import SECOND

ETHERTYPE = 0x88F7
PORTS = (319, 320)
SYNC, DELAY_REQ, PDELAY_REQ, PDELAY_RESP = "Sync", "Delay_Req", "Pdelay_Req", "Pdelay_Resp"
FOLLOW_UP, DELAY_RESP, PDELAY_RESP_FOLLOW_UP, ANNOUNCE = "Follow_Up", "Delay_Resp", "Pdelay_Resp_Follow_Up", "Announce"

_KINDS = {  # by message type: the name and the minimum length
    0x0: (SYNC, 44),
    0x1: (DELAY_REQ, 44),
    0x2: (PDELAY_REQ, 44),
    0x3: (PDELAY_RESP, 54),
    0x8: (FOLLOW_UP, 44),
    0x9: (DELAY_RESP, 54),
    0xA: (PDELAY_RESP_FOLLOW_UP, 54),
    0xB: (ANNOUNCE, 64),
    0xC: ("Signaling", 44),
    0xD: ("Management", 44),
}
_HEADER = struct.Struct("!BB2xBxHq4x10sH2xHII")  # and the timestamp that begins most bodies
_ANNOUNCE = struct.Struct("!h7x8s")
_TWO_STEP, _PTP_TIMESCALE = 0x0200, 0x0008


class Message(NamedTuple):
    """Hold the timing fields of a PTP message."""

    kind: str
    major_sdo_id: int  # 1 is gPTP
    domain: int
    source: bytes  # a port's identity
    seq: int
    two_step: bool
    correction_ns: float
    stamp_ns: int
    requester: bytes  # the port that a response is for
    grandmaster: bytes = b""  # only an Announce has this and the fields below
    utc_offset_s: int = 0
    tai: bool = False


def version(data: bytes) -> int | None:
    """Return a message's PTP version, or None if it is too short to have one."""
    return data[1] & 0x0F if len(data) > 1 else None


def decode(data: bytes) -> Message | None:
    """Decode a message. Return None for another version, an unknown type or a truncated message."""
    if version(data) != 2 or data[0] & 0x0F not in _KINDS:
        return None
    kind, length = _KINDS[data[0] & 0x0F]
    if len(data) < length:
        return None
    first, _, domain, flags, correction, source, seq, high, seconds, ns = _HEADER.unpack_from(data)
    stamp_ns = (high << 32 | seconds) * SECOND + ns
    two_step = bool(flags & _TWO_STEP)
    message = Message(kind, first >> 4, domain, source, seq, two_step, correction / 2**16, stamp_ns, data[44:54])
    if kind != ANNOUNCE:
        return message
    utc_offset, grandmaster = _ANNOUNCE.unpack_from(data, _HEADER.size)
    return message._replace(grandmaster=grandmaster, utc_offset_s=utc_offset, tai=bool(flags & _PTP_TIMESCALE))


def clock_name(identity: bytes) -> str:
    """Format a clock identity as linuxptp does."""
    return ".".join(part.hex() for part in (identity[:3], identity[3:5], identity[5:8]))
