"""Receive video from a ROS 2 topic of `sensor_msgs/Image` or `CompressedImage`."""

from __future__ import annotations

import contextlib
import functools
import os
import threading
from typing import TYPE_CHECKING, Any, Callable, Iterator

import numpy as np

from truelag.core.errors import TruelagError, unknown_name_message
from truelag.core.units import MISSING, MS, SECOND
from truelag.probes.ros.listener import DISCOVERY_NS
from truelag.probes.ros.node import Node, deserialise
from truelag.probes.video.compression import Decoder
from truelag.probes.video.source import Frame, Packet

if TYPE_CHECKING:
    from truelag.probes.video.codes import Image

_RAW, _COMPRESSED = "sensor_msgs/msg/Image", "sensor_msgs/msg/CompressedImage"
_POLL_NS = 50 * MS
_CODECS = {"jpeg": "mjpeg", "jpg": "mjpeg", "png": "png", "h264": "h264", "h265": "hevc", "hevc": "hevc"}
_BRIGHTNESS_BYTE = {
    **dict.fromkeys(("mono8", "8uc1", "nv12", "nv21", "nv24"), (1, 0)),
    **dict.fromkeys(("yuyv", "yuv422_yuy2"), (2, 0)),
    **dict.fromkeys(("uyvy", "yuv422"), (2, 1)),
    **dict.fromkeys(("rgb8", "bgr8", "8uc3"), (3, 1)),
    **dict.fromkeys(("rgba8", "bgra8", "8uc4"), (4, 1)),
    **dict.fromkeys(("bayer_rggb8", "bayer_bggr8", "bayer_gbrg8", "bayer_grbg8"), (1, 0)),
}
"""For each encoding, the bytes in a pixel, and which of them is the luma, or else green."""


def receive(topic: str, now: Callable[[], int], stop: threading.Event) -> Iterator[Packet]:
    """Subscribe to a topic, and yield its images until `stop` is set."""
    with contextlib.closing(Node("video")) as node:
        deadline_ns = now() + DISCOVERY_NS
        while topic not in node.topics() or (offer := node.offer(topic)) is None:
            if stop.wait(_POLL_NS / SECOND) or now() > deadline_ns:
                missing = unknown_name_message("published topic", topic, node.topics()[:40])
                raise TruelagError(f"in ROS domain {os.environ.get('ROS_DOMAIN_ID', '0')} there is {missing}")
        if offer.type not in (_RAW, _COMPRESSED):
            raise TruelagError(f"its type is {offer.type}. Name a topic of {_RAW} or {_COMPRESSED}.")
        subscription, decoder = node.subscribe(topic, offer), _TopicDecoder(offer.type)
        while not stop.is_set():
            node.wait([subscription], _POLL_NS)
            for message in node.take(subscription):
                yield Packet(now(), functools.partial(decoder.decode, message.data))


class _TopicDecoder:
    """Decode the serialised images of one topic."""

    def __init__(self, type_name: str) -> None:
        self._type = type_name
        self._codec = functools.lru_cache(None)(_open_codec)  # H.264 and H.265 need their earlier frames

    def decode(self, data: bytes) -> list[Frame]:
        message = deserialise(data, self._type)
        stamp_ns = message.header.stamp.sec * SECOND + message.header.stamp.nanosec or MISSING
        if self._type == _RAW:
            return [Frame(stamp_ns, functools.partial(raw_to_grey, message))]
        frames = self._codec(message.format).decode(bytes(message.data)) if len(message.data) else []
        return [frame._replace(stamp_ns=stamp_ns) for frame in frames]


def _open_codec(image_format: str) -> Decoder:
    """Return a decoder for a `format` such as "jpeg" or "bgr8; jpeg compressed bgr8". An empty one means JPEG."""
    words = image_format.lower().replace(";", " ").split() or ["jpeg"]
    names = [_CODECS[word] for word in words if word in _CODECS]
    if not names or "compresseddepth" in words:
        raise TruelagError(f"its format is {image_format!r}. Name a topic of raw, JPEG, PNG, H.264 or H.265 images.")
    return Decoder(names[0])


def raw_to_grey(message: Any) -> Image:
    """Return the brightness of an Image message, or raise a TruelagError if it has none or is malformed."""
    encoding, height, width = message.encoding.lower(), message.height, message.width
    if encoding not in _BRIGHTNESS_BYTE and encoding != "mono16":
        raise TruelagError(f"its encoding is {message.encoding!r}. Name a topic of 8-bit colour, or of grey images.")
    size, offset = _BRIGHTNESS_BYTE.get(encoding, (2, 0))
    if not (0 < size * width <= message.step and 0 < height * message.step <= len(message.data)):
        raise TruelagError(
            "an image's width, height and step do not fit its data. Check the program that publishes it."
        )
    rows = np.frombuffer(message.data, np.uint8, height * message.step).reshape(height, -1)[:, : size * width]
    if encoding == "mono16":  # many sensors fill only 10 or 12 of the bits
        values = rows.copy().view(">u2" if message.is_bigendian else "<u2")
        return np.asarray(values >> max(int(values.max()).bit_length() - 8, 0), dtype=np.uint8)
    return np.ascontiguousarray(rows[::2, ::2] if encoding.startswith("bayer") else rows[:, offset::size])
