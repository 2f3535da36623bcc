"""Encode and decode the timing parts of Vicon's DataStream protocol, and Tracker's UDP object stream.

A packet is a block whose payload is more blocks. Each block is an id, a length and a payload, all little-endian.
Every decoder raises ValueError for invalid data.
"""

from __future__ import annotations

import struct
from typing import Iterable, Iterator, Mapping, NamedTuple

from truelag.core.units import SECOND

PORT, UDP_PORT = 801, 51001
HEAD = struct.Struct("<II")
STREAM_INFO, SUBJECT_INFO, FRAME_INFO, SEGMENTS, LATENCY, PING = 1, 2, 5, 9, 26, 42
OFFER, REQUEST_FRAME, CONTENTS = 100001, 100002, 100004
NEEDED = frozenset((STREAM_INFO, SUBJECT_INFO, FRAME_INFO, SEGMENTS, LATENCY, CONTENTS))

_PACKET, _MAX_PACKET_BYTES = 0x1A2B0001, 16 << 20
_TICKS_PER_S = 135_000_000
_UDP_HEADER, _UDP_ITEM = struct.Struct("<IB"), struct.Struct("<BH")


class Frame(NamedTuple):
    """Hold a frame's number, period, latency by stage, and which subjects were visible."""

    number: int  # as the SDK gives it: one more than on the wire
    period_ns: int  # 0 if it is not stated
    stages_ns: dict[str, int]
    seen: dict[str, bool]  # by subject


class Decoder:
    """Decode one connection's packets, keeping the values that a server sends only when they change.

    Attributes:
        offered: the kinds of block that the server offers, once it has said so.
    """

    def __init__(self) -> None:
        self.offered: frozenset[int] | None = None
        self._period_ns = 0
        self._subjects: dict[int, str] = {}
        self._present: set[int] = set()
        self._stages_ns: dict[str, int] = {}

    def take(self, payload: bytes) -> Frame | None:
        """Decode a packet's payload, and return its frame, or None if it holds no frame."""
        number, subjects, present, stages_ns, unchanged = None, {}, set(), None, set()
        try:
            for kind, block in blocks(payload):
                fields = _FieldReader(block)
                if kind == OFFER:
                    self.offered = frozenset(fields.numbers())
                elif kind == CONTENTS:
                    fields.numbers(each=2)
                    unchanged = set(fields.numbers())
                elif kind == STREAM_INFO:
                    self._period_ns = min(max(int(fields.read("q")), 0), _TICKS_PER_S) * SECOND // _TICKS_PER_S
                elif kind == SUBJECT_INFO:
                    subject = fields.count()
                    subjects[subject] = fields.text()
                elif kind == FRAME_INFO:
                    number = fields.count() + 1
                elif kind == SEGMENTS:
                    subject, segments = fields.count(), fields.count()
                    present |= {subject} if segments else set()
                elif kind == LATENCY:
                    stages_ns = {fields.text(): _latency_ns(fields.read("d")) for _ in range(fields.count())}
        except struct.error as error:
            raise ValueError("a block that is too short") from error
        self._subjects = subjects or self._subjects
        self._stages_ns = stages_ns or (self._stages_ns if LATENCY in unchanged or number is None else {})
        self._present = present or (self._present if SEGMENTS in unchanged or number is None else set())
        if number is None:
            return None
        seen = {name: subject in self._present for subject, name in self._subjects.items()}
        return Frame(number, self._period_ns, self._stages_ns, seen)


def payload_length(head: bytes) -> int:
    """Return the payload length that a packet's header states."""
    kind, length = HEAD.unpack(head)
    if kind != _PACKET or length > _MAX_PACKET_BYTES:
        raise ValueError("not a packet")
    return int(length)


def blocks(payload: bytes) -> Iterator[tuple[int, bytes]]:
    """Yield the id and payload of each block in a packet's payload."""
    offset = 0
    while offset < len(payload):
        kind, length = HEAD.unpack_from(payload, offset)
        offset += HEAD.size + length
        if offset > len(payload):
            raise ValueError("a block that is longer than its packet")
        yield kind, payload[offset - length : offset]


def packet(contents: Iterable[tuple[int, bytes]]) -> bytes:
    """Return a packet that holds these (id, payload) blocks."""
    payload = b"".join(HEAD.pack(kind, len(block)) + block for kind, block in contents)
    return HEAD.pack(_PACKET, len(payload)) + payload


def offer(kinds: Iterable[int]) -> bytes:
    """Return a packet that lists kinds of block: those that a server offers, or those that a client wants."""
    kinds = sorted(kinds)
    return packet([(OFFER, struct.pack(f"<{len(kinds) + 1}I", len(kinds), *kinds))])


def encode_contents(counts: Mapping[int, int], unchanged: Iterable[int]) -> bytes:
    """Return the block that counts a packet's blocks by kind, and lists the kinds that are left out as unchanged."""
    kinds = sorted(unchanged)
    numbers = (len(counts), *(number for pair in sorted(counts.items()) for number in pair), len(kinds), *kinds)
    return struct.pack(f"<{len(numbers)}I", *numbers)


def request_push() -> bytes:
    """Return the packet that asks a server to push every frame."""
    return packet([(REQUEST_FRAME, b"\x01")])


def encode_frame(frame: Frame, positions_mm: Mapping[str, tuple[float, float, float]]) -> bytes:
    """Return a frame's packet. Each subject is one unrotated segment with the subject's name."""
    stages = b"".join(_encode_text(name) + struct.pack("<d", ns / SECOND) for name, ns in frame.stages_ns.items())
    contents = [
        (STREAM_INFO, struct.pack("<q", round(frame.period_ns * _TICKS_PER_S / SECOND))),
        (FRAME_INFO, struct.pack("<I", frame.number - 1)),
        (LATENCY, struct.pack("<I", len(frame.stages_ns)) + stages),
    ]
    for subject, (name, is_seen) in enumerate(frame.seen.items(), 1):
        segment = struct.pack("<III24x", 1, 0, 1) + _encode_text(name)
        contents.append((SUBJECT_INFO, struct.pack("<I", subject) + _encode_text(name) + segment + bytes(8)))
        pose = struct.pack("<I12d", 1, *positions_mm.get(name, (0, 0, 0)), 1, 0, 0, 0, 1, 0, 0, 0, 1)
        contents.append((SEGMENTS, struct.pack("<II", subject, is_seen) + pose * is_seen))
    return packet(contents)


def udp_frame_number(datagram: bytes) -> int:
    """Return the frame number of a datagram of Tracker's UDP object stream."""
    try:
        (number, count), offset = _UDP_HEADER.unpack_from(datagram), _UDP_HEADER.size
        for _ in range(count):
            offset += _UDP_ITEM.size + _UDP_ITEM.unpack_from(datagram, offset)[1]
    except struct.error as error:
        raise ValueError("too short") from error
    if offset > len(datagram) or (count and _UDP_ITEM.unpack_from(datagram, _UDP_HEADER.size) != (0, 72)):
        raise ValueError("not a list of objects")
    return int(number)


class _FieldReader:
    """Read a block's fields in order."""

    def __init__(self, block: bytes) -> None:
        self._block, self._offset = block, 0

    def read(self, code: str) -> float:
        """Read one number with this `struct` format code."""
        value: float = struct.unpack_from(f"<{code}", self._block, self._offset)[0]
        self._offset += struct.calcsize(code)
        return value

    def count(self) -> int:
        """Read an unsigned 32-bit integer."""
        return int(self.read("I"))

    def numbers(self, each: int = 1) -> list[int]:
        """Read a counted list whose items are `each` integers long, and return it flattened."""
        return [self.count() for _ in range(each * self.count())]

    def text(self) -> str:
        """Read a counted string, and return its first 80 bytes as text."""
        length = self.count()
        self._offset += length
        return self._block[self._offset - length : self._offset][:80].decode(errors="replace")


def _encode_text(text: str) -> bytes:
    return struct.pack("<I", len(text.encode())) + text.encode()


def _latency_ns(seconds: float) -> int:
    """Convert a latency to ns. Raise ValueError for NaN, or a minute or more."""
    if not -60 < seconds < 60:
        raise ValueError("a latency that is no time")
    return round(seconds * SECOND)
