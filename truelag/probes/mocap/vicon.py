"""A DataStream client in push mode. It keeps no queue, and reads a packet at a time so that each has its own stamp."""

from __future__ import annotations

import contextlib
import socket

from truelag.core import table_schemas as tables
from truelag.core.units import SECOND
from truelag.probes.base import GREETING_NS, Feed
from truelag.system.udp import receive_stamped, stamp_arrivals
from truelag.wire import vicon

_LOOK_S, _AGAIN_S = 0.1, 0.25
_DEAD_NS = 5 * SECOND  # a server that lost its power closes no connection


class _EndedError(Exception):
    pass


def record(feed: Feed) -> None:
    client = _Client(feed)
    while feed.goes_on():
        client.is_met = False
        try:
            client.follow()
        except _EndedError:
            break
        except (OSError, ValueError) as error:
            if feed.began_ns is None:
                why = getattr(error, "strerror", None) or error
                raise feed.unreachable(
                    f"no DataStream server answers ({why}). Start Tracker, Nexus or Shogun there in live mode, and let "
                    "that TCP port through its firewall."
                ) from error
            feed.troubles["junk" if isinstance(error, ValueError) else "restarts"] += client.is_met
        feed.stop.wait(_AGAIN_S)
    if not client.rows:
        raise feed.unreachable("the server answered, but sent no frame. Put it in live mode.")


class _Client:
    def __init__(self, feed: Feed) -> None:
        self._feed, self._address = feed, feed.settings.address.preferred()
        self.is_met, self.rows = False, 0
        self._connections = self._period_ns = self._give_up_ns = 0

    def follow(self) -> None:
        """One connection, until it breaks or loses its framing."""
        feed, decoder = self._feed, vicon.Decoder()
        with socket.socket(self._address[0]) as server:
            server.settimeout(GREETING_NS / SECOND)
            stamp_arrivals(server)
            server.connect(self._address[1])
            server.settimeout(_LOOK_S)
            self._give_up_ns = feed.clock.now() + GREETING_NS
            while decoder.offered is None:
                decoder.take(self._packet(server)[0])
            server.sendall(vicon.offer(decoder.offered & vicon.NEEDED) + vicon.request_push())
            self.is_met, self._connections = True, self._connections + 1
            while True:
                payload, kernel_ns = self._packet(server)
                self._give_up_ns = feed.clock.now() + _DEAD_NS
                try:
                    frame = decoder.take(payload)
                except ValueError:
                    feed.troubles["junk"] += 1
                    continue
                if frame:
                    self._write(frame, kernel_ns)

    def _write(self, frame: vicon.Frame, kernel_ns: int) -> None:
        feed = self._feed
        if feed.began_ns is None:
            feed.begin()
            feed.describe("vicon")
            feed.table(tables.FRAMES, tables.FRAME_COLUMNS)
        self._connections += bool(self.rows) and frame.period_ns != self._period_ns
        self._period_ns = frame.period_ns
        feed.add(tables.FRAMES, feed.arrival(kernel_ns), self.rows, frame.number, self._connections)
        for stage, delay_ns in frame.stages_ns.items():
            if feed.table(tables.STAGE + stage, tables.STAGE_COLUMNS):
                feed.add(tables.STAGE + stage, self.rows, delay_ns)
        for subject, is_seen in frame.seen.items():
            if feed.table(tables.OCCLUDED + subject, tables.OCCLUDED_COLUMNS) and not is_seen:
                feed.add(tables.OCCLUDED + subject, self.rows)
        self.rows += 1

    def _packet(self, server: socket.socket) -> tuple[bytes, int]:
        head, _ = self._read(server, vicon.HEAD.size)
        return self._read(server, vicon.payload_length(head))

    def _read(self, server: socket.socket, size: int) -> tuple[bytes, int]:
        data, kernel_ns = bytearray(), 0
        while len(data) < size:
            if not self._feed.goes_on():
                raise _EndedError
            if self._feed.clock.now() > self._give_up_ns:
                raise TimeoutError("it sends no frame")
            with contextlib.suppress(socket.timeout):
                piece, kernel_ns = receive_stamped(server, size - len(data))
                if not piece:
                    raise ConnectionError("it hung up")
                data += piece
        return bytes(data), kernel_ns
