"""What truelag adds to a ZeroMQ request: one frame in its envelope, which a REP server sends back unread."""

from __future__ import annotations

import struct

SPANS = ("queue", "inference")

_TAG, _SPANS = struct.Struct("<4sQ"), struct.Struct("<QQ")
_ECHO = struct.Struct("<4sI")
_TAG_MARK, _ECHO_MARK = b"TLZ1", b"TLE1"


def tag(seq: int) -> bytes:
    return _TAG.pack(_TAG_MARK, seq)


def with_spans(frame: bytes, queue_ns: int, inference_ns: int) -> bytes:
    """Any other frame of an envelope stays as it is."""
    is_tag = len(frame) == _TAG.size and frame.startswith(_TAG_MARK)
    return frame + _SPANS.pack(queue_ns, inference_ns) if is_tag else frame


def read_tag(frame: bytes) -> tuple[int, dict[str, int]] | None:
    if len(frame) not in (_TAG.size, _TAG.size + _SPANS.size) or not frame.startswith(_TAG_MARK):
        return None
    spans = _SPANS.unpack_from(frame, _TAG.size) if len(frame) > _TAG.size else ()
    return _TAG.unpack_from(frame)[1], {name: min(ns, 2**60) for name, ns in zip(SPANS, spans)}


def echo_request(size: int, reply_size: int) -> bytes:
    return _ECHO.pack(_ECHO_MARK, reply_size).ljust(size, b"\0")


def reply_size(request: bytes) -> int | None:
    """None if it is no request for an echo."""
    is_ours = len(request) >= _ECHO.size and request.startswith(_ECHO_MARK)
    return int(_ECHO.unpack_from(request)[1]) if is_ours else None
