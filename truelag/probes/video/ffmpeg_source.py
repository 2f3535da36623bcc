"""Receive video from a camera device or a URL through FFmpeg, with none of its buffers."""

from __future__ import annotations

import collections
import errno
import functools
import re
import sys
import threading
from typing import Any, Callable, Iterator

from truelag.core.errors import TruelagError, optional_import
from truelag.probes.video.compression import Decoder
from truelag.probes.video.source import Packet, SourceError
from truelag.probes.video.spec import INSTALL

with optional_import("av", "Video", INSTALL):
    import av

_DEVICE_FORMAT = {"win32": "dshow", "darwin": "avfoundation"}.get(sys.platform, "v4l2")
_DEVICE, _URL = re.compile(r"/dev/.+|\d+|video=.+"), re.compile(r"(?!file:)[a-z][a-z0-9+.-]*://.*", re.IGNORECASE)
_TIMEOUTS_S = (8.0, 5.0)  # to open, and to read
_UNBUFFERED = {
    "fflags": "nobuffer+noparse+nofillin",  # FFmpeg's parser would hold each frame until the next one begins
    "analyzeduration": "100000",  # in µs
    "reorder_queue_size": "0",  # of RTP, which would wait for each lost packet
}
_FRAGMENTING_FORMATS = ("rtsp", "rtp", "sdp", "mpegts", "h264", "hevc", "mjpeg", "m4v")
_MAX_FRAME_BYTES = 64 << 20


def receive(source: str, options: dict[str, str], now: Callable[[], int], stop: threading.Event) -> Iterator[Packet]:
    """Open a device or a URL, and yield its frames until `stop` is set. Raise a SourceError when it ends."""
    name, format_name = _locate(source, options.get("format"))
    is_described = format_name not in (None, "mpegts") or name.lower().startswith("rtsp")  # before any of its data
    all_options = {**_UNBUFFERED, "probesize": "32" if is_described else "100000", **options}
    try:
        with av.open(name, format=format_name, container_options=all_options, timeout=_TIMEOUTS_S) as container:
            if not container.streams.video or container.streams.video[0].codec_context is None:
                raise SourceError("it has no video that FFmpeg can decode. Give the URL of the video stream itself.")
            stream = container.streams.video[0]
            decoder = Decoder(stream.codec_context, float(stream.time_base or 0))
            packets: Iterator[tuple[int, Any]] = ((now(), packet) for packet in container.demux(stream) if packet.size)
            if container.format.name in _FRAGMENTING_FORMATS:
                packets = _join_fragments(packets, av.CodecContext.create(stream.codec_context.name, "r"), stop)
            for time_ns, packet in packets:
                if stop.is_set():
                    return
                yield Packet(time_ns, functools.partial(decoder.decode, packet))
    except av.error.ExitError:
        raise SourceError(f"it sent no video in time. {_remedy(format_name)}") from None
    except av.error.ProtocolNotFoundError:
        raise SourceError("the FFmpeg in the package `av` lacks this protocol. Use RTSP, HTTP or UDP.") from None
    except (av.FFmpegError, ValueError) as error:
        reason = getattr(error, "strerror", None) or error  # FFmpeg's whole message has the URL, with its password
        is_refused = options and getattr(error, "errno", errno.EINVAL) == errno.EINVAL
        remedy = "Check the video options, and that the source has that mode." if is_refused else _remedy(format_name)
        raise SourceError(f"cannot read it ({reason}). {remedy}") from None
    raise SourceError(f"its video ended. {_remedy(format_name)}")


def _locate(source: str, format_name: str | None) -> tuple[str, str | None]:
    """Return the name and the format under which FFmpeg opens a source. A URL's format is left to FFmpeg."""
    if format_name or _URL.fullmatch(source):
        return source, format_name
    if not _DEVICE.fullmatch(source):
        raise TruelagError(
            "this is no camera device, URL or ROS topic, and a recorded file has no times of receipt. Write it like "
            "video:/dev/video0, video:rtsp://HOST/PATH or video:ros2:/TOPIC."
        )
    return f"/dev/video{source}" if source.isdigit() and _DEVICE_FORMAT == "v4l2" else source, _DEVICE_FORMAT


def _remedy(format_name: str | None) -> str:
    if format_name != _DEVICE_FORMAT:
        return "Check that `ffplay` shows it from this host. For RTSP, try --video-options rtsp_transport=tcp."
    if _DEVICE_FORMAT == "v4l2":
        return (
            "`v4l2-ctl --list-devices` lists the cameras. You must be in the group `video`, and no other program may "
            "be using the camera: measure that program's stream or topic instead."
        )
    return f'`ffmpeg -f {_DEVICE_FORMAT} -list_devices true -i ""` lists the cameras. Allow this program to use them.'


def _join_fragments(
    fragments: Iterator[tuple[int, Any]], parser: Any, stop: threading.Event
) -> Iterator[tuple[int, Any]]:
    """Yield whole frames, each with the time of its last fragment, and not that of the next frame, which ends it."""
    waiting: collections.deque[tuple[int, int, int | None]] = collections.deque()  # end offset, time and timestamp
    received = parsed = 0
    pts = None
    for time_ns, fragment in fragments:
        received, pts = received + fragment.size, pts if fragment.pts is None else fragment.pts
        waiting.append((received, time_ns, pts))
        for packet in parser.parse(bytes(fragment)):
            parsed += packet.size
            while waiting[0][0] < min(parsed, received):
                waiting.popleft()
            _, ended_ns, packet.pts = waiting[0]
            yield ended_ns, packet
        if stop.is_set() or received - parsed > _MAX_FRAME_BYTES:
            return
