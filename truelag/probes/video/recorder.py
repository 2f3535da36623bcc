"""Record when each frame of a video was received, and the time codes in it."""

from __future__ import annotations

import contextlib
import tempfile
import zlib
from typing import TYPE_CHECKING

from truelag.core import table_schemas as tables
from truelag.core.errors import MissingPackageError, TruelagError
from truelag.core.units import MISSING, MS, SECOND, count_of, parse_duration
from truelag.probes.base import Feed
from truelag.probes.video.codes import host_id, read_codes, what_to_adjust
from truelag.probes.video.compression import encode_png
from truelag.probes.video.receiver import Received, Receiver
from truelag.probes.video.source import Frame, SourceError
from truelag.probes.video.spec import DISPLAY_DELAY
from truelag.system.clocks import wall_ns
from truelag.wire.timecode import Code

if TYPE_CHECKING:
    from truelag.probes.video.codes import Image

_WARM_UP_NS = SECOND // 2  # a new connection first delivers the frames that waited while it was being opened
_FIRST_FRAME_NS, _FIRST_CODE_NS = 20 * SECOND, 5 * SECOND
_SKIP_AFTER_NS, _GIVE_UP_AFTER_NS = 3 * SECOND // 2, 10 * SECOND  # of waiting to be decoded


def record(feed: Feed) -> None:
    """Record from the first frame with a time code. Raise a TruelagError if there is none."""
    recorder = _Recorder(feed)
    try:
        with contextlib.closing(Receiver(feed.settings, feed.clock.now)) as receiver:
            while feed.keep_running() and (feed.began_ns or feed.clock.now() < recorder.deadline_ns):
                if received := receiver.take():
                    recorder.add(received)
        while feed.began_ns and (received := receiver.take()):
            recorder.add(received)
    except MissingPackageError:
        raise
    except (SourceError, TruelagError) as error:
        raise feed.unreachable(str(error)) from None
    if feed.began_ns is None:
        raise feed.unreachable(recorder.explain_failure())


class _Recorder:
    """Decode packets, read the codes in their frames, and write a row for each frame."""

    def __init__(self, feed: Feed) -> None:
        self._feed, self._host = feed, host_id()
        self.deadline_ns = feed.clock.now() + _FIRST_FRAME_NS  # for the recording to begin
        self._connection, self._warm_ns, self._decoded_ns = -1, 0, 0
        self._unreadable = 0  # frames, before the recording has begun
        self._last_image: Image | None = None

    def add(self, received: Received) -> None:
        """Decode a packet. Its frames are timed as in a program that only decodes, and reads no codes."""
        feed, packet, began_ns = self._feed, received.packet, self._feed.clock.now()
        if began_ns - received.queued_ns > _GIVE_UP_AFTER_NS:
            raise TruelagError("this host cannot decode the video as fast as it arrives. Lower its size or its rate.")
        if received.connection != self._connection:
            feed.broken_connections += feed.began_ns is not None
            self._connection, self._warm_ns = received.connection, packet.time_ns + _WARM_UP_NS
        frames = packet.decode()
        time_ns = self._decoded_ns = max(packet.time_ns, self._decoded_ns) + feed.clock.now() - began_ns
        for frame in frames:
            if packet.time_ns >= self._warm_ns and began_ns - received.queued_ns < _SKIP_AFTER_NS:
                self._read(frame, time_ns)
            elif feed.began_ns:
                self._write(time_ns, frame, MISSING, tables.NOT_READ)

    def explain_failure(self) -> str:
        """Return why no recording began, and save the last frame if there was one."""
        if self._last_image is None:
            return "no frame could be decoded. Check that the camera is sending, with a key frame every few seconds."
        with tempfile.NamedTemporaryFile(prefix="truelag-frame-", suffix=".png", delete=False) as file:
            file.write(encode_png(self._last_image))
        return (
            f"no time code could be read in {count_of(self._unreadable, 'frame')}. {what_to_adjust(self._last_image)} "
            f"The last frame is saved as {file.name}"
        )

    def _read(self, frame: Frame, time_ns: int) -> None:
        feed, image = self._feed, frame.to_grey()
        codes = read_codes(image)
        if feed.began_ns is None and not codes:
            self.deadline_ns = min(self.deadline_ns, time_ns + _FIRST_CODE_NS)
            self._unreadable, self._last_image = self._unreadable + 1, image
            return
        if feed.began_ns is None:
            delay = feed.settings[DISPLAY_DELAY]
            feed.begin()
            feed.describe(image_size=image.shape[::-1], display_delay_ns=delay and parse_duration(delay, ""))
            feed.add_table(tables.FRAMES)
        fields = self._code_fields(codes[0], codes[-1]) if codes else ()
        self._write(time_ns, frame, zlib.crc32(image.tobytes()), len(codes), *fields)

    def _code_fields(self, oldest: Code, newest: Code) -> tuple[int, ...]:
        in_ms = (oldest.time_ms, oldest.late_ms, newest.time_ms, newest.late_ms, newest.step_ms)
        return (*(value * MS for value in in_ms), SECOND // newest.refresh_hz, newest.host == self._host)

    def _write(self, time_ns: int, frame: Frame, *fields: int) -> None:
        """Write a row that has these values from `checksum` on, and MISSING in any columns after them."""
        clock = self._feed.clock
        clock.from_wall(wall_ns())  # brings `lead_ns` up to date
        row = (time_ns, time_ns + clock.lead_ns, self._connection, frame.stamp_ns, *fields)
        self._feed.add_row(tables.FRAMES, *row, *[MISSING] * (len(tables.VIDEO_COLUMNS) - len(row)))
