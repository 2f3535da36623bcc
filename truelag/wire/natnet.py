"""OptiTrack's NatNet, versions 2 to 4. A frame has its number first and its stamps last; the rest is skipped."""

from __future__ import annotations

import struct
from typing import Any, NamedTuple

from truelag.core.units import MISSING, SECOND

COMMAND_PORT, DATA_PORT, GROUP = 1510, 1511, "239.255.42.99"
CONNECT, SERVER_INFO, FRAME, KEEP_ALIVE, ECHO_REQUEST, ECHO_RESPONSE = 0, 1, 7, 10, 12, 13

_HEAD = struct.Struct("<HH")
_SENDER = struct.Struct("<256s4s4s")  # its name, its own version and NatNet's
_CONNECTION = struct.Struct("<QH?4B")
_STAMPS = struct.Struct("<3Q")
_ECHO = struct.Struct("<QQ")
_LATEST_NS = 2**62


class Server(NamedTuple):
    name: str
    version: tuple[int, ...]  # of NatNet
    ticks_per_s: int = 0  # before version 3 it tells none of these
    data_port: int = DATA_PORT
    is_multicast: bool = True
    group: str = GROUP

    def to_ns(self, ticks: int) -> int:
        ns = ticks * SECOND // self.ticks_per_s if ticks and self.ticks_per_s else MISSING
        return ns if ns < _LATEST_NS else MISSING


class Frame(NamedTuple):
    """Its stamps are on the server's clock, and MISSING where it has none."""

    number: int
    exposure_ns: int = MISSING  # the middle of it
    processing_ns: int = MISSING  # when the cameras' data reached the server
    transmit_ns: int = MISSING


def message(kind: int, payload: bytes = b"") -> bytes:
    return _HEAD.pack(kind, len(payload)) + payload


def split(datagram: bytes, *, whole: bool = True) -> tuple[int, bytes]:
    """Its kind and its payload. Here and below, junk raises ValueError."""
    kind, length = _unpack(_HEAD, datagram)
    if len(datagram) - _HEAD.size > length or (whole and len(datagram) - _HEAD.size < length):
        raise ValueError("not of the length that it states")
    return kind, datagram[_HEAD.size :]


def connect() -> bytes:
    """Version 0 leaves the server's own bitstream as it is."""
    return message(CONNECT, _SENDER.pack(b"truelag", bytes(4), bytes(4)))


def echo_request(token: int) -> bytes:
    return message(ECHO_REQUEST, struct.pack("<Q", token))


def decode_server(payload: bytes) -> Server:
    name, _, version = _unpack(_SENDER, payload)
    server = Server(name.partition(b"\0")[0].decode(errors="replace"), tuple(version))
    if len(payload) < _SENDER.size + _CONNECTION.size:
        return server
    ticks_per_s, port, is_multicast, *group = _unpack(_CONNECTION, payload, _SENDER.size)
    return Server(*server[:2], ticks_per_s, port, is_multicast, ".".join(map(str, group)))


def decode_echo(payload: bytes) -> tuple[int, int]:
    """The request's token, and the server's ticks."""
    token, ticks = _unpack(_ECHO, payload)
    return token, ticks


def decode_frame(payload: bytes, server: Server | None) -> Frame:
    """A frame does not say its own version, so without the server it has only its number."""
    (number,) = _unpack(struct.Struct("<i"), payload)
    if server is None or server.version < (3,) or not server.ticks_per_s:
        return Frame(number)
    # From 4.1, a precision stamp follows. A client may have switched the server to another version than it states.
    for after in (14, 6) if server.version >= (4, 1) else (6, 14):
        stamps = [server.to_ns(ticks) for ticks in _unpack(_STAMPS, payload, len(payload) - after - _STAMPS.size)]
        known = [ns for ns in stamps if ns != MISSING]
        if MISSING not in stamps[1:] and known == sorted(known) and known[-1] - known[0] < 10 * SECOND:
            return Frame(number, *stamps)
    raise ValueError("stamps that are in no order")


def _unpack(layout: struct.Struct, data: bytes, at: int = 0) -> tuple[Any, ...]:
    if not 0 <= at <= len(data) - layout.size:
        raise ValueError("too short")
    return layout.unpack_from(data, at)
