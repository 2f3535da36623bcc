"""Probe a device that can run nothing, with ICMP echoes in place of STAMP. A reply has no remote timestamps."""

from __future__ import annotations

import struct

from truelag.core.units import MISSING
from truelag.wire import icmp
from truelag.wire.stamp import Reply

_MARK = b"tl"
_PAYLOAD = struct.Struct("!2sHIq")  # mark, session, number, send time


class IcmpCodec:
    """Encode and decode echoes. The payload holds every field, since the kernel may replace the header's identifier."""

    smallest = _PAYLOAD.size
    full_size = icmp.MAX_HEADER_BYTES + _PAYLOAD.size

    def request_tail(self, size: int, *, fetch: bool = False) -> bytes:
        """Return the padding that brings a request's payload to `size` bytes."""
        return bytes(size - _PAYLOAD.size)

    def encode_request(self, seq: int, sent_ns: int, session: int, tail: bytes) -> bytes:
        return icmp.encode_request(session, seq, _PAYLOAD.pack(_MARK, session, seq, sent_ns) + tail)

    def decode_reply(self, data: bytes) -> Reply | None:
        """Return the reply in a packet, or None if it does not answer one of truelag's requests."""
        payload = icmp.reply_payload(data)
        if payload is None or len(payload) < _PAYLOAD.size or not payload.startswith(_MARK):
            return None
        _, session, seq, sent_ns = _PAYLOAD.unpack_from(payload)
        return Reply(seq, session, seq, sent_ns, MISSING, MISSING, None, None, None, None)
