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
from truelag.wire import stamp_tlvs
from truelag.wire.ntp import from_ntp, to_ntp
from truelag.wire.stamp_tlvs import FOLLOW_UP, FOLLOW_UP_VALUE, HEADER, MAC_BYTES, MAGIC, TRUELAG, TRUELAG_VALUE, Tlv

PORT = 8620
MAX_PACKET_BYTES = 65507
UNMEASURED = 1 << 31
"""Set in the sequence number of handshakes and follow-up fetches. Probes are numbered below it, and wrap."""

_ERROR_UNKNOWN = 0x3FFF  # not synchronised, NTP format, the largest error that the field can state
_SYNCHRONISED, _PTP_FORMAT = 0x8000, 0x4000
_REPLY_WINDOW_S = 60
# A TWAMP Light request that is padded to the size of its own reply. RFC 8762 answers it with 44 bytes. We answer no
# shorter one, so that a forged sender gains at most three bytes.
_TWAMP_BYTES = 41

_SOFTWARE_STAMP = 2
_FETCH, _KERNEL_RECEIVE, _NO_CARD, _NO_KERNEL = 1, 2, 4, 8  # the flags in truelag's own TLV
_DECLINED = {"hardware": 0, "kernel": _NO_CARD, "user": _NO_CARD | _NO_KERNEL}

# A reflector answers TLVs in place, so we know where ours are. It clears the flags of each that it has filled in.
_ANSWERS = struct.Struct("!4sIQ4x8sB3xqqqq")
_FOLLOW_UP_ANSWERED = HEADER.pack(0, FOLLOW_UP, FOLLOW_UP_VALUE.size)
_TRUELAG_ANSWERED = HEADER.pack(0, TRUELAG, TRUELAG_VALUE.size) + MAGIC


class Request(NamedTuple):
    """Hold a decoded request, with all that its reply must echo."""

    seq: int
    stamp: int  # the sender's NTP timestamp, which the reply echoes
    error_estimate: int
    session: int
    fetch: bool  # only asks for the follow-up, and is not counted
    wants_kernel: bool  # the sender accepts the kernel's timestamps
    wants_card: bool  # it accepts the network card's, and the reply has room for them
    tail: bytes
    tlvs: list[Tlv]  # each with its flags in the reply
    signature: tuple[int, int] | None  # where the tail has a valid HMAC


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

    `timestamps` is the best kind that requests ask the reflector to take: "hardware", "kernel" or "user".

    Attributes:
        smallest: the size of the base packet in bytes.
        full_size: the smallest size that has room for the TLVs.
    """

    def __init__(self, key: bytes | None = None, timestamps: str = "hardware") -> None:
        self._key, self._declined = key, _DECLINED[timestamps]
        if key is None:
            self._request = struct.Struct("!IQHH28x")
            self._reply = struct.Struct("!IQHHQIQH2xB3x")
        else:
            self._request = struct.Struct("!I12xQHH68x")
            self._reply = struct.Struct("!I12xQHH4xQ8xI12xQH6xB15x")
        self.smallest = self._request.size + (MAC_BYTES if key else 0)
        self.full_size = self.smallest + len(self._blank_tlvs(fetch=False))

    def request_tail(self, size: int, *, fetch: bool = False) -> bytes:
        """Return the TLVs and padding that follow the base packet in a request of `size` bytes.

        With `fetch`, the request only asks for the last reply's follow-up.
        """
        tail = self._blank_tlvs(fetch) if size >= self.full_size else b""
        room = size - self.smallest - len(tail)
        return tail + (
            stamp_tlvs.encode(stamp_tlvs.PADDING, bytes(room - HEADER.size)) if room >= HEADER.size else bytes(room)
        )

    def encode_request(self, seq: int, sent_ns: int, session: int, tail: bytes) -> bytes:
        """Return a request. `sent_ns` is Unix time, and `tail` comes from `request_tail`."""
        base = self._request.pack(seq, to_ntp(sent_ns), _ERROR_UNKNOWN, session)
        if self._key is None:
            return base + tail
        if len(tail) < self.full_size - self.smallest:
            return base + self._mac(base) + tail
        end = self.full_size - self.smallest
        return self._signed(base, tail, (end - MAC_BYTES, end))

    def decode_request(self, packet: bytes, now_ns: int) -> Request | None:
        """Decode a request that arrived at the Unix time `now_ns`.

        Return None if it must not be answered: it is short, wrongly signed, or another reflector's reply.
        """
        is_twamp = self._key is None and _TWAMP_BYTES <= len(packet) < self.smallest
        if is_twamp:
            packet = packet.ljust(self.smallest, b"\0")
        if not self._is_authentic(packet):
            return None
        seq, stamp, error_estimate, session, received, _, echoed, *_ = self._reply.unpack_from(packet)
        # A reply has two timestamps where a request has zeros or random padding. One is its request's arrival, just
        # before its own. The other is the echoed one, which is ours if two reflectors are answering each other.
        if (received and _are_close(received, stamp)) or (echoed and _are_close(echoed, to_ntp(now_ns))):
            return None
        tail = packet[self.smallest :]
        tlvs = stamp_tlvs.find(tail)
        signature = self._valid_signature(packet, tlvs)
        if self._key is None or signature or all(tlv[1] == stamp_tlvs.PADDING for tlv in tlvs):
            tlvs = stamp_tlvs.with_reply_flags(tail, tlvs, signed=self._key is not None)
        else:
            tlvs = [(flags | stamp_tlvs.INTEGRITY_FAILED, kind, start, end) for flags, kind, start, end in tlvs]
        asked = _NO_CARD
        for flags, kind, start, _ in tlvs:
            if kind == TRUELAG and not flags:
                asked = tail[start + len(MAGIC)]
        session = 0 if is_twamp else session  # it has padding there, which may be random
        fetch, wants_kernel, wants_card = bool(asked & _FETCH), not asked & _NO_KERNEL, not asked & _NO_CARD
        return Request(seq, stamp, error_estimate, session, fetch, wants_kernel, wants_card, tail, tlvs, signature)

    def reply_tail(self, request: Request, arrival: Arrival, follow_up: FollowUp, lead_ns: int = 0) -> bytes:
        """Return the request's TLVs, flagged and filled in at the same offsets so that the reply is exactly as long."""
        tail = bytearray(request.tail)
        for flags, kind, start, end in request.tlvs:
            tail[start - HEADER.size] = flags
            if kind == FOLLOW_UP and not flags:
                stamp = to_ntp(follow_up.kernel_ns) if follow_up.kernel_ns else 0
                FOLLOW_UP_VALUE.pack_into(tail, start, follow_up.seq, stamp, _SOFTWARE_STAMP)
            elif kind == FOLLOW_UP and flags == stamp_tlvs.MALFORMED:
                tail[start:end] = bytes(len(tail[start:end]))
            elif kind == TRUELAG and not flags:
                stamps = arrival.program_ns, arrival.card_ns, follow_up.card_ns
                TRUELAG_VALUE.pack_into(
                    tail, start, MAGIC, _KERNEL_RECEIVE if arrival.kernel_ns else 0, *stamps, lead_ns
                )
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
        return base + tail if self._key is None else self._signed(base, tail, request.signature)

    def decode_reply(self, packet: bytes) -> Reply | None:
        """Decode a reply to one of our requests, whose padding may be truncated.

        Return None if it is short or wrongly signed.
        """
        if not self._is_authentic(packet):
            return None
        extended = len(packet) >= self.full_size
        if extended and self._key is not None:
            extended = self._valid_signature(packet, stamp_tlvs.find(packet[self.smallest :])) is not None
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
        own = TRUELAG_VALUE.pack(MAGIC, self._declined | (_FETCH if fetch else 0), 0, 0, 0, 0)
        signature = stamp_tlvs.encode(stamp_tlvs.HMAC, bytes(MAC_BYTES)) if self._key else b""
        return stamp_tlvs.encode(FOLLOW_UP, bytes(FOLLOW_UP_VALUE.size)) + stamp_tlvs.encode(TRUELAG, own) + signature

    def _mac(self, text: bytes) -> bytes:
        """Return the HMAC-SHA-256 of the text, truncated to 16 bytes."""
        return hmac.digest(self._key or b"", text, "sha256")[:MAC_BYTES]

    def _signed(self, base: bytes, tail: bytes, hmac_range: tuple[int, int] | None) -> bytes:
        """Return the packet with the base packet's HMAC and, if `hmac_range` locates one, the HMAC TLV filled in."""
        if hmac_range is not None:
            start, end = hmac_range
            tail = tail[:start] + self._mac(base[:4] + tail[: start - HEADER.size]) + tail[end:]
        return base + self._mac(base) + tail

    def _is_authentic(self, packet: bytes) -> bool:
        """Return whether the base packet is whole and, if there is a key, signed with it."""
        if len(packet) < self.smallest:
            return False
        body = self._request.size
        return self._key is None or hmac.compare_digest(packet[body : self.smallest], self._mac(packet[:body]))

    def _valid_signature(self, packet: bytes, tlvs: list[Tlv]) -> tuple[int, int] | None:
        """Return where the packet's tail has an HMAC that signs all its TLVs but padding, or None if it has none."""
        if self._key is None or (signature := stamp_tlvs.find_signature(tlvs)) is None:
            return None
        (start, end), tail = signature, packet[self.smallest :]
        expected = self._mac(packet[:4] + tail[: start - HEADER.size])
        return signature if end <= len(tail) and hmac.compare_digest(tail[start:end], expected) else None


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
