"""Vicon's DataStream protocol, as far as timing needs it, and Tracker's UDP object stream.

A packet is a block whose payload is more blocks. Each block is an id, a length and a payload, all little-endian.
"""

from __future__ import annotations

import struct
from typing import Iterable, Iterator, Mapping, NamedTuple

from truelag.core.units import SECOND

PORT, UDP_PORT = 801, 51001
HEAD = struct.Struct("<II")
STREAM_INFO, SUBJECT_INFO, FRAME_INFO, SEGMENTS, LATENCY, PING = 1, 2, 5, 9, 26, 42
OFFER, REQUEST_FRAME, CONTENTS = 100001, 100002, 100004
NEEDED = frozenset((STREAM_INFO, SUBJECT_INFO, FRAME_INFO, SEGMENTS, LATENCY))

_PACKET, _LONGEST_PACKET = 0x1A2B0001, 16 << 20
_TICKS_PER_S = 135_000_000
_UDP_HEAD, _UDP_ITEM = struct.Struct("<IB"), struct.Struct("<BH")


class Frame(NamedTuple):
    number: int  # as the SDK gives it: one more than on the wire
    period_ns: int  # 0 if it is not stated
    stages_ns: dict[str, int]
    seen: dict[str, bool]  # by subject


class Decoder:
    """It remembers what a server says only when it changes. Junk raises ValueError."""

    def __init__(self) -> None:
        self.offered: frozenset[int] | None = None
        self._period_ns = 0
        self._subjects: dict[int, str] = {}
        self._stages_ns: dict[str, int] = {}

    def take(self, payload: bytes) -> Frame | None:
        number, subjects, present, stages_ns, unchanged = None, {}, set(), None, set()
        try:
            for kind, block in blocks(payload):
                fields = _Fields(block)
                if kind == OFFER:
                    self.offered = frozenset(fields.numbers())
                elif kind == CONTENTS:
                    fields.numbers(each=2)
                    unchanged = set(fields.numbers())
                elif kind == STREAM_INFO:
                    self._period_ns = min(max(int(fields.take("q")), 0), _TICKS_PER_S) * SECOND // _TICKS_PER_S
                elif kind == SUBJECT_INFO:
                    subject = fields.count()
                    subjects[subject] = fields.text()
                elif kind == FRAME_INFO:
                    number = fields.count() + 1
                elif kind == SEGMENTS:
                    subject, segments = fields.count(), fields.count()
                    present |= {subject} if segments else set()
                elif kind == LATENCY:
                    stages_ns = {fields.text(): _span_ns(fields.take("d")) for _ in range(fields.count())}
        except struct.error as error:
            raise ValueError("a block that is too short") from error
        self._subjects = subjects or self._subjects
        self._stages_ns = stages_ns or (self._stages_ns if LATENCY in unchanged else {})
        if number is None:
            return None
        seen = {name: subject in present for subject, name in self._subjects.items()}
        return Frame(number, self._period_ns, self._stages_ns, seen)


def payload_length(head: bytes) -> int:
    kind, length = HEAD.unpack(head)
    if kind != _PACKET or length > _LONGEST_PACKET:
        raise ValueError("not a packet")
    return int(length)


def blocks(payload: bytes) -> Iterator[tuple[int, bytes]]:
    at = 0
    while at < len(payload):
        kind, length = HEAD.unpack_from(payload, at)
        at += HEAD.size + length
        if at > len(payload):
            raise ValueError("a block that is longer than its packet")
        yield kind, payload[at - length : at]


def packet(contents: Iterable[tuple[int, bytes]]) -> bytes:
    payload = b"".join(HEAD.pack(kind, len(block)) + block for kind, block in contents)
    return HEAD.pack(_PACKET, len(payload)) + payload


def offer(kinds: Iterable[int]) -> bytes:
    """From a server, what it has. From a client, what it wants of that."""
    kinds = sorted(kinds)
    return packet([(OFFER, struct.pack(f"<{len(kinds) + 1}I", len(kinds), *kinds))])


def request_push() -> bytes:
    return packet([(REQUEST_FRAME, b"\x01")])


def encode_frame(frame: Frame, positions_mm: Mapping[str, tuple[float, float, float]]) -> bytes:
    """Each subject is one segment of its own name, which is not turned."""
    stages = b"".join(_text(name) + struct.pack("<d", ns / SECOND) for name, ns in frame.stages_ns.items())
    contents = [
        (STREAM_INFO, struct.pack("<q", round(frame.period_ns * _TICKS_PER_S / SECOND))),
        (FRAME_INFO, struct.pack("<I", frame.number - 1)),
        (LATENCY, struct.pack("<I", len(frame.stages_ns)) + stages),
    ]
    for subject, (name, is_seen) in enumerate(frame.seen.items(), 1):
        segment = struct.pack("<III24x", 1, 0, 1) + _text(name)
        contents.append((SUBJECT_INFO, struct.pack("<I", subject) + _text(name) + segment + bytes(8)))
        pose = struct.pack("<I12d", 1, *positions_mm.get(name, (0, 0, 0)), 1, 0, 0, 0, 1, 0, 0, 0, 1)
        contents.append((SEGMENTS, struct.pack("<II", subject, is_seen) + pose * is_seen))
    return packet(contents)


def udp_frame_number(datagram: bytes) -> int:
    """Junk raises ValueError."""
    try:
        (number, count), at = _UDP_HEAD.unpack_from(datagram), _UDP_HEAD.size
        for _ in range(count):
            at += _UDP_ITEM.size + _UDP_ITEM.unpack_from(datagram, at)[1]
    except struct.error as error:
        raise ValueError("too short") from error
    if at > len(datagram) or (count and _UDP_ITEM.unpack_from(datagram, _UDP_HEAD.size) != (0, 72)):
        raise ValueError("not a list of objects")
    return int(number)


class _Fields:
    def __init__(self, block: bytes) -> None:
        self._block, self._at = block, 0

    def take(self, code: str) -> float:
        value: float = struct.unpack_from(f"<{code}", self._block, self._at)[0]
        self._at += struct.calcsize(code)
        return value

    def count(self) -> int:
        return int(self.take("I"))

    def numbers(self, each: int = 1) -> list[int]:
        return [self.count() for _ in range(each * self.count())]

    def text(self) -> str:
        length = self.count()
        self._at += length
        return self._block[self._at - length : self._at][:80].decode(errors="replace")


def _text(text: str) -> bytes:
    return struct.pack("<I", len(text.encode())) + text.encode()


def _span_ns(seconds: float) -> int:
    if not -60 < seconds < 60:
        raise ValueError("a latency that is no time")
    return round(seconds * SECOND)
