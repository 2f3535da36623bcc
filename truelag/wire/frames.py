"""From a captured frame to what it carries: past Ethernet, VLAN tags, Linux's cooked headers, IP and UDP."""

from __future__ import annotations

import struct
from typing import NamedTuple

_IPV4, _IPV6, _UDP = 0x0800, 0x86DD, 17
_VLAN = (0x8100, 0x88A8, 0x9100)
_UDP_HEADER = struct.Struct("!HHH2x")

# For each of pcap's link types: where the EtherType stands, if there is one, and where the header ends.
LINK_TYPES: dict[int, tuple[int | None, int]] = {
    1: (12, 14),
    113: (14, 16),
    276: (0, 20),
    **dict.fromkeys((0, 108), (None, 4)),
    **dict.fromkeys((12, 101, 228, 229), (None, 0)),
}


class Packet(NamedTuple):
    ethertype: int
    payload: bytes
    hosts: tuple[bytes, bytes] = (b"", b"")  # from and to, as are `ports`; for UDP alone
    ports: tuple[int, int] = (0, 0)


def unwrap(frame: bytes, link_type: int) -> Packet | None:
    """None for IP that is not UDP, for a later fragment, and for a frame that is cut short."""
    place, at = LINK_TYPES[link_type]
    if len(frame) <= at:
        return None
    if place is None:
        ethertype = _IPV6 if frame[at] >> 4 == 6 else _IPV4
    else:
        ethertype = int.from_bytes(frame[place : place + 2], "big")
    while ethertype in _VLAN:
        ethertype, at = int.from_bytes(frame[at + 2 : at + 4], "big"), at + 4
    if ethertype not in (_IPV4, _IPV6):
        return Packet(ethertype, frame[at:])
    ip = frame[at:]
    if ethertype == _IPV4 and len(ip) >= 20 and ip[9] == _UDP and not (ip[6] & 0x1F or ip[7]):
        hosts, at = (ip[12:16], ip[16:20]), (ip[0] & 0x0F) * 4
    elif ethertype == _IPV6 and len(ip) >= 40 and ip[6] == _UDP:
        hosts, at = (ip[8:24], ip[24:40]), 40
    else:
        return None
    if len(ip) < at + _UDP_HEADER.size:
        return None
    source, destination, length = _UDP_HEADER.unpack_from(ip, at)
    return Packet(ethertype, ip[at + _UDP_HEADER.size : at + length], hosts, (source, destination))
