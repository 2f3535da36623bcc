"""Extract a captured frame's payload from its Ethernet, VLAN, Linux cooked, IP and UDP headers."""

from __future__ import annotations

import struct
from typing import NamedTuple

_IPV4, _IPV6, _UDP = 0x0800, 0x86DD, 17
_VLAN = (0x8100, 0x88A8, 0x9100)
_UDP_HEADER = struct.Struct("!HHH2x")

# For each of pcap's link types: the offset of the EtherType, if there is one, and the length of the header.
LINK_TYPES: dict[int, tuple[int | None, int]] = {
    1: (12, 14),
    113: (14, 16),
    276: (0, 20),
    **dict.fromkeys((0, 108), (None, 4)),
    **dict.fromkeys((12, 101, 228, 229), (None, 0)),
}


class Packet(NamedTuple):
    """Hold a frame's payload. `hosts` and `ports` are (source, destination), and are set only for UDP."""

    ethertype: int
    payload: bytes
    hosts: tuple[bytes, bytes] = (b"", b"")
    ports: tuple[int, int] = (0, 0)


def unwrap(frame: bytes, link_type: int) -> Packet | None:
    """Return the frame's payload, or None for non-UDP IP, a fragment after the first, or truncated headers."""
    ethertype_offset, offset = LINK_TYPES[link_type]
    if len(frame) <= offset:
        return None
    if ethertype_offset is None:
        ethertype = _IPV6 if frame[offset] >> 4 == 6 else _IPV4
    else:
        ethertype = int.from_bytes(frame[ethertype_offset : ethertype_offset + 2], "big")
    while ethertype in _VLAN:
        ethertype, offset = int.from_bytes(frame[offset + 2 : offset + 4], "big"), offset + 4
    if ethertype not in (_IPV4, _IPV6):
        return Packet(ethertype, frame[offset:])
    ip = frame[offset:]
    if ethertype == _IPV4 and len(ip) >= 20 and ip[9] == _UDP and not (ip[6] & 0x1F or ip[7]):
        hosts, offset = (ip[12:16], ip[16:20]), (ip[0] & 0x0F) * 4
    elif ethertype == _IPV6 and len(ip) >= 40 and ip[6] == _UDP:
        hosts, offset = (ip[8:24], ip[24:40]), 40
    else:
        return None
    if len(ip) < offset + _UDP_HEADER.size:
        return None
    source, destination, length = _UDP_HEADER.unpack_from(ip, offset)
    return Packet(ethertype, ip[offset + _UDP_HEADER.size : offset + length], hosts, (source, destination))
