"""Encode ICMP echo requests and decode their replies (RFC 792 and RFC 4443)."""

from __future__ import annotations

import struct

_HEADER = struct.Struct("!BBHHH")  # type, code, checksum, identifier, sequence number
_REQUEST_4, _REPLY_4, _REPLY_6 = 8, 0, 129

MAX_HEADER_BYTES = 60 + _HEADER.size
"""The most bytes that can precede a reply's payload. Some sockets deliver the IPv4 header too."""


def encode_request(identifier: int, seq: int, payload: bytes) -> bytes:
    """Return an IPv4 echo request with its checksum."""
    fields = identifier & 0xFFFF, seq & 0xFFFF
    words = int.from_bytes(_HEADER.pack(_REQUEST_4, 0, 0, *fields) + payload + bytes(len(payload) % 2), "big")
    return _HEADER.pack(_REQUEST_4, 0, -words % 0xFFFF, *fields) + payload  # as 65536 is 1 in ones' complement


def reply_payload(packet: bytes) -> bytes | None:
    """Return the payload of an IPv4 or IPv6 echo reply, or None for any other packet."""
    if packet and packet[0] >> 4 == 4:
        packet = packet[4 * (packet[0] & 0xF) :]
    return packet[_HEADER.size :] if len(packet) >= _HEADER.size and packet[0] in (_REPLY_4, _REPLY_6) else None
