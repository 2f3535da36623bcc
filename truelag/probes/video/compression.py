"""Decode compressed frames, and encode an image as PNG."""

from __future__ import annotations

import functools
from typing import TYPE_CHECKING, Any

from truelag.core.errors import optional_import
from truelag.core.units import MISSING, SECOND
from truelag.probes.video.source import Frame
from truelag.probes.video.spec import INSTALL

with optional_import("av", "Video", INSTALL):
    import av

if TYPE_CHECKING:
    from truelag.probes.video.codes import Image


class Decoder:
    """Decode one stream's packets in order, given its codec's name or FFmpeg's context for it."""

    def __init__(self, codec: Any, time_base_s: float = 0) -> None:
        self._context: Any = av.CodecContext.create(codec, "r") if isinstance(codec, str) else codec
        self._context.thread_count = 1  # each further thread holds one frame back
        self._time_base_s = time_base_s

    def decode(self, packet: Any) -> list[Frame]:
        """Return the frames that a packet, or its bytes, complete. A damaged packet gives none."""
        try:
            frames = self._context.decode(av.Packet(packet) if isinstance(packet, bytes) else packet)
        except av.FFmpegError:
            return []
        return [
            Frame(
                MISSING if frame.pts is None else round(frame.pts * self._time_base_s * SECOND) % 2**62,
                functools.partial(frame.to_ndarray, format="gray"),
            )
            for frame in frames
        ]


def encode_png(image: Image) -> bytes:
    """Return a grey image as the content of a PNG file."""
    encoder = av.CodecContext.create("png", "w")
    encoder.height, encoder.width, encoder.pix_fmt = *image.shape, "gray"
    return b"".join(map(bytes, encoder.encode(av.VideoFrame.from_ndarray(image, format="gray"))))
