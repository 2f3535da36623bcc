"""Receive a source's packets on a thread of their own, so that decoding one never delays the timestamp of the next."""

from __future__ import annotations

import functools
import itertools
import queue
import re
import threading
from typing import Callable, Iterator, NamedTuple

from truelag.core.errors import TruelagError
from truelag.probes.settings import Settings
from truelag.probes.video import ffmpeg_source, ros_source
from truelag.probes.video.source import Packet, SourceError
from truelag.probes.video.spec import VIDEO_OPTIONS

_TOPIC = re.compile(r"(?:ros2:|(?!/dev/))((?:/[A-Za-z_]\w*)+)", re.ASCII)
_RECONNECT_AFTER_S, _POLL_S, _CLOSE_S = 0.25, 0.05, 1.0


class Received(NamedTuple):
    """Hold a packet on its way to the recorder."""

    packet: Packet
    connection: int  # counts the times that the source was opened again
    queued_ns: int


class Receiver:
    """Open the target's source, and open it again whenever it stops after having worked."""

    def __init__(self, settings: Settings, now: Callable[[], int]) -> None:
        self._open, self._now = _opener(settings), now
        self._queue: queue.SimpleQueue[Received | Exception] = queue.SimpleQueue()
        self._stop = threading.Event()
        self._thread = threading.Thread(target=self._run, daemon=True)  # a device's read cannot be interrupted
        self._thread.start()

    def take(self) -> Received | None:
        """Return the next packet, or None if none arrives soon. Raise whatever ended the source."""
        try:
            taken = self._queue.get(timeout=_POLL_S)
        except queue.Empty:
            return None
        if isinstance(taken, Exception):
            raise taken
        return taken

    def close(self) -> None:
        """Stop receiving. The packets that are waiting can still be taken."""
        self._stop.set()
        self._thread.join(_CLOSE_S)

    def _run(self) -> None:
        has_worked = False
        for connection in itertools.count():
            try:
                for packet in self._open(self._now, self._stop):
                    has_worked = True
                    self._queue.put(Received(packet, connection, self._now()))
            except Exception as error:
                if not (has_worked and isinstance(error, SourceError)):
                    self._queue.put(error)
                    return
            if self._stop.wait(_RECONNECT_AFTER_S):
                return


def _opener(settings: Settings) -> Callable[[Callable[[], int], threading.Event], Iterator[Packet]]:
    """Return the function that opens the target's source and yields its packets."""
    text = settings[VIDEO_OPTIONS] or ""
    options = dict(re.findall(r"(\w+)=(.*?)(?:,\s*(?=\w+=)|$)", text))
    if "format" in options or not (topic := _TOPIC.fullmatch(settings.name)):
        return functools.partial(ffmpeg_source.receive, settings.name, options)
    if options:
        raise TruelagError("a ROS topic is not read by FFmpeg. Leave out the video options.")
    return functools.partial(ros_source.receive, topic[1])
