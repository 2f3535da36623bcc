"""Encode and decode NTP's header (RFC 5905) and its timestamps, which STAMP shares. Extension fields are ignored."""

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
_KISS_CODES = (b"RATE", b"DENY", b"RSTR")


class Packet(NamedTuple):
    """Hold an NTP header. Timestamps stay as on the wire, since a client may put anything there: see `from_ntp`."""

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
        """Return the kiss-of-death code, if there is one: RATE to slow down, or DENY or RSTR to stop."""
        return self.reference_id.decode() if self.stratum == 0 and self.reference_id in _KISS_CODES else None

    @property
    def error_ns(self) -> int | None:
        """Return the server's stated maximum error from its reference, or None if it is not synchronised."""
        if self.leap == _ALARM or not 0 < self.stratum < 16:
            return None
        return (self.root_delay // 2 + self.root_dispersion) * SECOND >> 16

    @property
    def resolution_ns(self) -> int:
        """Return the stated precision of the server's clock, at most one second."""
        return round(2.0 ** min(self.precision, 0) * SECOND)


def encode(packet: Packet) -> bytes:
    """Return the packet's 48 bytes."""
    return _HEADER.pack(packet.leap << 6 | packet.version << 3 | packet.mode, *packet[3:])


def decode(data: bytes) -> Packet | None:
    """Decode a time packet. Return None for anything else, such as ntpq's control messages."""
    if len(data) < SIZE:
        return None
    first, *rest = _HEADER.unpack_from(data)
    packet = Packet(first & 7, first >> 6, first >> 3 & 7, *rest)
    return packet if 1 <= packet.mode <= 5 and 1 <= packet.version <= 4 else None


def to_ntp(ns: int) -> int:
    """Convert Unix time in ns to a 64-bit NTP timestamp."""
    return (((ns + _EPOCH_S * SECOND) << 32) // SECOND) & 0xFFFF_FFFF_FFFF_FFFF


def from_ntp(timestamp: int) -> int:
    """Convert an NTP timestamp to Unix time in ns. This is correct from 1968 to 2104, across the rollover of 2036."""
    if not timestamp >> 63:
        timestamp += 1 << 64
    return ((timestamp * SECOND + (1 << 31)) >> 32) - _EPOCH_S * SECOND
