"""Record a Vicon DataStream server in push mode.

The client keeps no queue, and reads one packet at a time so that each has its own kernel timestamp.
"""

from __future__ import annotations

import contextlib
import socket

from truelag.core import table_schemas as tables
from truelag.core.units import SECOND
from truelag.probes.base import CONNECT_TIMEOUT_NS, Feed
from truelag.system.udp import receive_stamped, stamp_arrivals
from truelag.wire import vicon

_POLL_S, _RECONNECT_AFTER_S = 0.1, 0.25
_DEAD_NS = 5 * SECOND  # a server that lost its power closes no connection


class _EndedError(Exception):
    """Signal that the recording's duration is over, or that it was stopped."""


def record(feed: Feed) -> None:
    """Record frames, and reconnect whenever the connection breaks. Raise a TruelagError if no frame arrives."""
    client = _Client(feed)
    while feed.keep_running():
        client.is_connected = False
        try:
            client.read_frames()
        except _EndedError:
            break
        except (OSError, ValueError) as error:
            if feed.began_ns is None:
                reason = getattr(error, "strerror", None) or error
                raise feed.unreachable(
                    f"no DataStream server answers ({reason}). Start Tracker, Nexus or Shogun there in live mode, "
                    "and let that TCP port through its firewall."
                ) from error
            if isinstance(error, ValueError):
                feed.invalid_packets += client.is_connected
            else:
                feed.broken_connections += client.is_connected
        feed.stop.wait(_RECONNECT_AFTER_S)
    if not client.rows:
        raise feed.unreachable("the server answered, but sent no frame. Put it in live mode.")


class _Client:
    """Read frames from one server, over any number of connections."""

    def __init__(self, feed: Feed) -> None:
        self._feed, self._address = feed, feed.settings.address.preferred()
        self.is_connected, self.rows = False, 0
        self._connections = self._period_ns = self._deadline_ns = 0

    def read_frames(self) -> None:
        """Connect, and record frames until the connection breaks or loses its framing."""
        feed, decoder = self._feed, vicon.Decoder()
        with socket.socket(self._address[0]) as server:
            server.settimeout(CONNECT_TIMEOUT_NS / SECOND)
            stamp_arrivals(server)
            server.connect(self._address[1])
            server.settimeout(_POLL_S)
            self._deadline_ns = feed.clock.now() + CONNECT_TIMEOUT_NS
            while decoder.offered is None:
                decoder.take(self._read_packet(server)[0])
            server.sendall(vicon.offer(decoder.offered & vicon.NEEDED) + vicon.request_push())
            self.is_connected, self._connections = True, self._connections + 1
            while True:
                payload, kernel_ns = self._read_packet(server)
                self._deadline_ns = feed.clock.now() + _DEAD_NS
                try:
                    frame = decoder.take(payload)
                except ValueError:
                    feed.invalid_packets += 1
                    continue
                if frame:
                    self._write_frame(frame, kernel_ns)

    def _write_frame(self, frame: vicon.Frame, kernel_ns: int) -> None:
        feed = self._feed
        if feed.began_ns is None:
            feed.begin()
            feed.describe()
            feed.add_table(tables.FRAMES)
        self._connections += bool(self.rows) and frame.period_ns != self._period_ns
        self._period_ns = frame.period_ns
        feed.add_row(tables.FRAMES, feed.note_arrival(kernel_ns), self.rows, frame.number, self._connections)
        for stage, delay_ns in frame.stages_ns.items():
            if feed.add_table(tables.STAGE + stage):
                feed.add_row(tables.STAGE + stage, self.rows, delay_ns)
        for subject, is_visible in frame.seen.items():
            if feed.add_table(tables.OCCLUDED + subject) and not is_visible:
                feed.add_row(tables.OCCLUDED + subject, self.rows)
        self.rows += 1

    def _read_packet(self, server: socket.socket) -> tuple[bytes, int]:
        """Return the next packet's payload, and the kernel's timestamp of its last bytes."""
        header, _ = self._read(server, vicon.HEAD.size)
        return self._read(server, vicon.payload_length(header))

    def _read(self, server: socket.socket, size: int) -> tuple[bytes, int]:
        """Return exactly `size` bytes, and the kernel's timestamp of the last of them."""
        data, kernel_ns = bytearray(), 0
        while len(data) < size:
            if not self._feed.keep_running():
                raise _EndedError
            if self._feed.clock.now() > self._deadline_ns:
                raise TimeoutError("it sends no frame")
            with contextlib.suppress(socket.timeout):
                piece, kernel_ns = receive_stamped(server, size - len(data))
                if not piece:
                    raise ConnectionError("it hung up")
                data += piece
        return bytes(data), kernel_ns
