"""Encode and decode STAMP (RFC 8762), plain or authenticated, with the RFC 8972 extensions for kernel timestamps.

A full-size request carries two TLVs for the reflector to fill in. Follow-Up Telemetry returns the kernel's transmit
timestamp of the previous reply, which did not exist until that reply had left. truelag's own TLV returns the timestamps
that the standard has no field for. A plain reflector leaves both unanswered.
"""

from __future__ import annotations

import hmac
import struct
from typing import NamedTuple

from truelag.core.units import SECOND
from truelag.wire.ntp import from_ntp, to_ntp

PORT = 8620
MAX_PACKET_BYTES = 65507
UNMEASURED = 1 << 31
"""Set in the sequence number of handshakes and follow-up fetches. Probes are numbered below it, and wrap."""

_ERROR_UNKNOWN = 0x3FFF  # not synchronised, NTP format, the largest error that the field can state
_SYNCHRONISED, _PTP_FORMAT = 0x8000, 0x4000
_MAC_BYTES = 16
_REPLY_WINDOW_S = 60

_TLV = struct.Struct("!BBH")  # flags, type, length
_UNRECOGNISED = 0x80
_PADDING, _FOLLOW_UP, _HMAC, _TRUELAG = 1, 7, 8, 248  # 248 is in the range for experiments
_FOLLOW_UP_VALUE = struct.Struct("!IQB3x")  # reflector's sequence number, its transmit timestamp, and the method
_SOFTWARE_STAMP = 2
# Magic, flags, the program's and the card's receive timestamps, the card's previous transmit timestamp, and the wall
# clock's offset from the raw clock.
_TRUELAG_VALUE = struct.Struct("!4sB3xqqqq")
_MAGIC = b"TLAG"
_FETCH, _KERNEL_RECEIVE = 1, 2

# A reflector answers TLVs in place, so we know where ours are. It clears the flags of each that it has filled in.
_ANSWERS = struct.Struct("!4sIQ4x8sB3xqqqq")
_FOLLOW_UP_ANSWERED = _TLV.pack(0, _FOLLOW_UP, _FOLLOW_UP_VALUE.size)
_TRUELAG_ANSWERED = _TLV.pack(0, _TRUELAG, _TRUELAG_VALUE.size) + _MAGIC


class Request(NamedTuple):
    """Hold a decoded request, with all that its reply must echo."""

    seq: int
    stamp: int  # the sender's NTP timestamp, which the reply echoes
    error_estimate: int
    session: int
    fetch: bool  # only asks for the follow-up, and is not counted
    packet: bytes
    tlvs: dict[int, tuple[int, int]]  # by known type: the value's start and end, from the end of the base packet


class Arrival(NamedTuple):
    """Hold when a request reached the reflector's program, kernel and network card. Each is 0 if unknown."""

    program_ns: int
    kernel_ns: int
    card_ns: int


class FollowUp(NamedTuple):
    """Hold when the reply with this number left the reflector's kernel and network card. Each is 0 if unknown."""

    seq: int
    kernel_ns: int
    card_ns: int


class Reply(NamedTuple):
    """Hold a decoded reply. The NTP and ICMP codecs return this too."""

    seq: int  # the reflector's own count, or a copy of sender_seq if it keeps none
    session: int
    sender_seq: int
    t1_ns: int  # 0 if it is not echoed
    t2_ns: int
    t3_ns: int
    arrival: Arrival | None  # only a truelag reflector sends this
    follow_up: FollowUp | None
    lead_ns: int | None  # the reflector's wall clock minus its raw clock, which nothing steers
    error_ns: int | None  # the stated maximum error of the reflector's clock; None if it is not synchronised
    resolution_ns: int = 0
    kiss: str | None = None  # an NTP server's kiss-of-death code, sent in place of the time


class Codec:
    """Encode and decode packets in unauthenticated mode or, given a key, in authenticated mode.

    Attributes:
        smallest: the size of the base packet in bytes.
        full_size: the smallest size that has room for the TLVs.
    """

    def __init__(self, key: bytes | None = None) -> None:
        self._key = key
        if key is None:
            self._request = struct.Struct("!IQHH28x")
            self._reply = struct.Struct("!IQHHQIQH2xB3x")
        else:
            self._request = struct.Struct("!I12xQHH68x")
            self._reply = struct.Struct("!I12xQHH4xQ8xI12xQH6xB15x")
        self.smallest = self._request.size + (_MAC_BYTES if key else 0)
        self.full_size = self.smallest + len(self._blank_tlvs(fetch=False))

    def request_tail(self, size: int, *, fetch: bool = False) -> bytes:
        """Return the TLVs and padding that follow the base packet in a request of `size` bytes.

        With `fetch`, the request only asks for the last reply's follow-up.
        """
        tail = self._blank_tlvs(fetch) if size >= self.full_size else b""
        room = size - self.smallest - len(tail)
        return tail + (_tlv(_PADDING, bytes(room - _TLV.size)) if room >= _TLV.size else bytes(room))

    def encode_request(self, seq: int, sent_ns: int, session: int, tail: bytes) -> bytes:
        """Return a request. `sent_ns` is Unix time, and `tail` comes from `request_tail`."""
        base = self._request.pack(seq, to_ntp(sent_ns), _ERROR_UNKNOWN, session)
        if self._key is None:
            return base + tail
        if len(tail) < self.full_size - self.smallest:
            return base + self._mac(base) + tail
        end = self.full_size - self.smallest
        return self._signed(base, tail, (end - _MAC_BYTES, end))

    def decode_request(self, packet: bytes, now_ns: int) -> Request | None:
        """Decode a request that arrived at the Unix time `now_ns`.

        Return None if it must not be answered: it is short, wrongly signed, or another reflector's reply.
        """
        tlvs = self._verified_tlvs(packet)
        if tlvs is None:
            return None
        seq, stamp, error_estimate, session, received, _, echoed, *_ = self._reply.unpack_from(packet)
        # A reply has two timestamps where a request has zeros or random padding. One is its request's arrival, just
        # before its own. The other is the echoed one, which is ours if two reflectors are answering each other.
        if (received and _are_close(received, stamp)) or (echoed and _are_close(echoed, to_ntp(now_ns))):
            return None
        fetch = _TRUELAG in tlvs and bool(packet[self.smallest + tlvs[_TRUELAG][0] + len(_MAGIC)] & _FETCH)
        return Request(seq, stamp, error_estimate, session, fetch, packet, tlvs)

    def reply_tail(self, request: Request, arrival: Arrival, follow_up: FollowUp, lead_ns: int = 0) -> bytes:
        """Return the request's TLVs, filled in at the same offsets so that the reply is exactly as long."""
        tail = bytearray(request.packet[self.smallest :])
        for kind, (start, _) in request.tlvs.items():
            tail[start - _TLV.size] = 0
            if kind == _FOLLOW_UP:
                stamp = to_ntp(follow_up.kernel_ns) if follow_up.kernel_ns else 0
                _FOLLOW_UP_VALUE.pack_into(tail, start, follow_up.seq, stamp, _SOFTWARE_STAMP)
            elif kind == _TRUELAG:
                flags = _KERNEL_RECEIVE if arrival.kernel_ns else 0
                stamps = arrival.program_ns, arrival.card_ns, follow_up.card_ns
                _TRUELAG_VALUE.pack_into(tail, start, _MAGIC, flags, *stamps, lead_ns)
        return bytes(tail)

    def encode_reply(
        self,
        request: Request,
        seq: int,
        received_ns: int,
        sent_ns: int,
        ttl: int,
        tail: bytes,
        error_ns: int | None = None,
    ) -> bytes:
        """Return a reply. `tail` comes from `reply_tail`, and `error_ns` is None for an unsynchronised clock."""
        own = (seq, to_ntp(sent_ns), _error_estimate(error_ns), request.session, to_ntp(received_ns))
        base = self._reply.pack(*own, request.seq, request.stamp, request.error_estimate, ttl)
        return base + tail if self._key is None else self._signed(base, tail, request.tlvs.get(_HMAC))

    def decode_reply(self, packet: bytes) -> Reply | None:
        """Decode a reply to one of our requests, whose padding may be truncated.

        Return None if it is short or wrongly signed.
        """
        if len(packet) < self.smallest:
            return None
        extended = len(packet) >= self.full_size
        if self._key is not None:
            tlvs = self._verified_tlvs(packet)
            if tlvs is None:
                return None
            extended = extended and _HMAC in tlvs
        seq, t3, error_estimate, session, t2, sender_seq, t1, _, _ = self._reply.unpack_from(packet)
        to_ns = _from_ptp if error_estimate & _PTP_FORMAT else from_ntp
        t2_ns = to_ns(t2)
        arrival = follow_up = lead_ns = error_ns = None
        if error_estimate & _SYNCHRONISED:
            error_ns = ((error_estimate & 0xFF) << (error_estimate >> 8 & 0x3F)) * SECOND >> 32
        if extended:
            head, follow_up_seq, transmit, truelag_head, flags, program_ns, card_ns, card_transmit_ns, lead = (
                _ANSWERS.unpack_from(packet, self.smallest)
            )
            if truelag_head == _TRUELAG_ANSWERED:
                arrival, lead_ns = Arrival(program_ns, t2_ns if flags & _KERNEL_RECEIVE else 0, card_ns), lead
            if head == _FOLLOW_UP_ANSWERED and (transmit or (arrival and card_transmit_ns)):
                follow_up = FollowUp(follow_up_seq, transmit and to_ns(transmit), card_transmit_ns if arrival else 0)
        return Reply(seq, session, sender_seq, from_ntp(t1), t2_ns, to_ns(t3), arrival, follow_up, lead_ns, error_ns)

    def _blank_tlvs(self, fetch: bool) -> bytes:
        """Return the TLVs that a request carries for the reflector to fill in."""
        own = _TRUELAG_VALUE.pack(_MAGIC, _FETCH if fetch else 0, 0, 0, 0, 0)
        signature = _tlv(_HMAC, bytes(_MAC_BYTES)) if self._key else b""
        return _tlv(_FOLLOW_UP, bytes(_FOLLOW_UP_VALUE.size)) + _tlv(_TRUELAG, own) + signature

    def _mac(self, text: bytes) -> bytes:
        """Return the HMAC-SHA-256 of the text, truncated to 16 bytes."""
        return hmac.digest(self._key or b"", text, "sha256")[:_MAC_BYTES]

    def _signed(self, base: bytes, tail: bytes, hmac_range: tuple[int, int] | None) -> bytes:
        """Return the packet with the base packet's HMAC and, if `hmac_range` locates one, the HMAC TLV filled in."""
        if hmac_range is not None:
            start, end = hmac_range
            tail = tail[:start] + self._mac(base[:4] + tail[: start - _TLV.size]) + tail[end:]
        return base + self._mac(base) + tail

    def _verified_tlvs(self, packet: bytes) -> dict[int, tuple[int, int]] | None:
        """Return a packet's known TLVs, or None if its base packet is short or wrongly signed.

        With a key, TLVs count only if they are signed too.
        """
        if len(packet) < self.smallest:
            return None
        tail = packet[self.smallest :]
        if self._key is None:
            return _find_tlvs(tail, signed=False)
        body = self._request.size
        if not hmac.compare_digest(packet[body : self.smallest], self._mac(packet[:body])):
            return None
        tlvs = _find_tlvs(tail, signed=True)
        start, end = tlvs.get(_HMAC, (_TLV.size, 0))
        return tlvs if hmac.compare_digest(tail[start:end], self._mac(packet[:4] + tail[: start - _TLV.size])) else {}


def _find_tlvs(tail: bytes, signed: bool) -> dict[int, tuple[int, int]]:
    """Return the start and end of the value of each known, well-formed TLV in `tail`, by type."""
    found = {}
    end = 0
    for _ in range(16):  # more than any real packet has, and a bound on the work that one packet can cause
        start = end + _TLV.size
        if start > len(tail):
            break
        _, kind, length = _TLV.unpack_from(tail, end)
        end = start + length
        if end > len(tail) or kind == 0:
            break
        if (
            kind == _PADDING
            or (kind == _FOLLOW_UP and length == _FOLLOW_UP_VALUE.size and _HMAC not in found)
            or (
                kind == _TRUELAG
                and length >= _TRUELAG_VALUE.size
                and tail.startswith(_MAGIC, start)
                and _HMAC not in found
            )
            or (kind == _HMAC and length == _MAC_BYTES and signed)
        ):
            found[kind] = (start, end)
    return found


def _tlv(kind: int, value: bytes) -> bytes:
    """Return a TLV with the Unrecognized flag set, as a sender must send it."""
    return _TLV.pack(_UNRECOGNISED, kind, len(value)) + value


def _error_estimate(error_ns: int | None) -> int:
    """Encode the Error Estimate field, which states multiplier * 2**(scale - 32) seconds. Round up."""
    if error_ns is None:
        return _ERROR_UNKNOWN
    units = -(-(error_ns << 32) // SECOND)
    scale = max(units.bit_length() - 7, 0)
    return _SYNCHRONISED | scale << 8 | max(-(-units >> scale), 1) if scale < 64 else _ERROR_UNKNOWN


def _from_ptp(stamp: int) -> int:
    """Convert a truncated PTP timestamp to ns."""
    return (stamp >> 32) * SECOND + (stamp & 0xFFFF_FFFF)


def _are_close(one: int, other: int) -> bool:
    """Return whether two NTP timestamps are within `_REPLY_WINDOW_S` of each other."""
    return abs(one - other) >> 32 <= _REPLY_WINDOW_S
