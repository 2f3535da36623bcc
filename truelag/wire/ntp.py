"""NTP (RFC 5905): its timestamps, which STAMP shares, and its header. Extension fields are passed over."""

from __future__ import annotations

import struct
from typing import NamedTuple

from truelag.core.units import SECOND

PORT = 123
CLIENT, SERVER = 3, 4
SIZE = 48

_EPOCH_S = 2_208_988_800
_HEADER = struct.Struct("!BBbbII4sQQQQ")
_ALARM = 3
_KISSES = (b"RATE", b"DENY", b"RSTR")


class Packet(NamedTuple):
    """Timestamps are as on the wire, for a client may put anything there. `from_ntp` reads one."""

    mode: int
    leap: int = 0
    version: int = 4
    stratum: int = 0
    poll: int = 0  # log2 of seconds, as `precision` is
    precision: int = 0
    root_delay: int = 0  # in 2**-16 s, as `root_dispersion` is
    root_dispersion: int = 0
    reference_id: bytes = bytes(4)
    reference: int = 0
    origin: int = 0
    receive: int = 0
    transmit: int = 0

    @property
    def kiss(self) -> str | None:
        """A server's request to slow down (RATE) or to go away."""
        return self.reference_id.decode() if self.stratum == 0 and self.reference_id in _KISSES else None

    @property
    def error_ns(self) -> int | None:
        """How far the server says that it may be from its reference. None if it is not synchronised."""
        if self.leap == _ALARM or not 0 < self.stratum < 16:
            return None
        return (self.root_delay // 2 + self.root_dispersion) * SECOND >> 16

    @property
    def resolution_ns(self) -> int:
        return round(2.0 ** min(self.precision, 0) * SECOND)


def encode(packet: Packet) -> bytes:
    return _HEADER.pack(packet.leap << 6 | packet.version << 3 | packet.mode, *packet[3:])


def decode(data: bytes) -> Packet | None:
    """None for what is no time packet, such as ntpq's control messages."""
    if len(data) < SIZE:
        return None
    first, *rest = _HEADER.unpack_from(data)
    packet = Packet(first & 7, first >> 6, first >> 3 & 7, *rest)
    return packet if 1 <= packet.mode <= 5 and 1 <= packet.version <= 4 else None


def to_ntp(ns: int) -> int:
    return (((ns + _EPOCH_S * SECOND) << 32) // SECOND) & 0xFFFF_FFFF_FFFF_FFFF


def from_ntp(stamp: int) -> int:
    """Right from 1968 to 2104, across the wrap of 2036."""
    if not stamp >> 63:
        stamp += 1 << 64
    return ((stamp * SECOND + (1 << 31)) >> 32) - _EPOCH_S * SECOND
