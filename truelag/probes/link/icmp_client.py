"""Echoes in place of STAMP: the same probe, against a device that can run nothing. It tells no time of its own."""

from __future__ import annotations

import struct

from truelag.core.units import MISSING
from truelag.wire import icmp
from truelag.wire.stamp import Reply

RATE_HZ = 10.0  # small devices answer slowly, and many limit their answers

_MARK = b"tl"
_PAYLOAD = struct.Struct("!2sHIq")  # mark, session, number, send time


class IcmpCodec:
    """All that counts is in the payload, since the kernel may replace the header's identifier."""

    smallest = _PAYLOAD.size
    full_size = icmp.HEADERS + _PAYLOAD.size

    def request_tail(self, size: int, *, fetch: bool = False) -> bytes:
        return bytes(size - _PAYLOAD.size)

    def encode_request(self, seq: int, sent_ns: int, session: int, tail: bytes) -> bytes:
        return icmp.encode_request(session, seq, _PAYLOAD.pack(_MARK, session, seq, sent_ns) + tail)

    def decode_reply(self, data: bytes) -> Reply | None:
        payload = icmp.reply_payload(data)
        if payload is None or len(payload) < _PAYLOAD.size or not payload.startswith(_MARK):
            return None
        _, session, seq, sent_ns = _PAYLOAD.unpack_from(payload)
        return Reply(seq, session, seq, sent_ns, MISSING, MISSING, None, None, None, None)
