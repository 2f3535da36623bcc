"""Generate background load on a link.

Load flows only while a sink that expects it keeps answering, so it cannot be aimed at any other host.
"""

from __future__ import annotations

import contextlib
import select
import socket
import struct
import threading
from typing import Callable, Iterable, NamedTuple

from truelag.core.units import MS, SECOND
from truelag.system.address import Address
from truelag.system.clocks import now_ns, request_fine_timers
from truelag.system.pacing import MAX_LATENESS_NS
from truelag.system.udp import StampedSocket, reply_route

MAX_BITS_PER_S = 500_000_000
MAX_FRAME_HZ = 1000
PAYLOAD = 1200  # bytes; no tunnel fragments this

_PACKET = struct.Struct("!4sQQ")  # kind, flow, and in an answer the bytes that have arrived
_DATA, _QUERY, _ANSWER = b"TLd1", b"TLq1", b"TLa1"
_QUERY_EVERY_NS = 100 * MS
_SINK_TIMEOUT_NS = 2 * SECOND
_RATE_DETUNING = 1.0137  # bursts in phase with a probe would meet every one of its packets, or none


class Flow(NamedTuple):
    """Describe one flow of load. Its times count from the start that `Generator.run` is given."""

    number: int  # the id that the sink was told to expect
    target: str
    bits_per_s: float  # of UDP payload
    frame_hz: float | None  # bursts a second; None for a steady flow
    begin_ns: int
    end_ns: int


class Sink:
    """Count the bytes that arrive for the expected flows, and answer their generators' queries."""

    def __init__(self, listen: Address, flows: Iterable[int]) -> None:
        self._socket = StampedSocket.listening(listen, "user")
        self._arrived = dict.fromkeys(flows, 0)
        self.address = self._socket.address

    def serve(self, stop: threading.Event) -> None:
        """Receive until `stop` is set, and then close the socket."""
        with contextlib.closing(self._socket) as link:
            while not stop.is_set():
                with contextlib.suppress(OSError):
                    if not self._handle_datagram(link):
                        select.select([link.socket], (), (), 0.1)

    def _handle_datagram(self, link: StampedSocket) -> bool:
        """Count or answer one datagram. Return False if none was waiting."""
        datagram = link.receive(PAYLOAD)
        if datagram is None:
            return False
        if len(datagram.data) >= _PACKET.size:
            kind, flow, _ = _PACKET.unpack_from(datagram.data)
            if flow in self._arrived and kind == _DATA:
                self._arrived[flow] += len(datagram.data)
            elif flow in self._arrived and kind == _QUERY:
                answer = _PACKET.pack(_ANSWER, flow, self._arrived[flow])
                link.send(answer, None, datagram.sender, reply_route(datagram.ancillary)[1])
        return True


class Generator:
    """Send one flow, and call `report(bytes sent, bytes arrived)` ten times a second."""

    def __init__(self, flow: Flow, report: Callable[[int, int], None]) -> None:
        self._flow, self._report = flow, report
        family, address = Address.parse(flow.target, "load").preferred()
        self._socket = socket.socket(family, socket.SOCK_DGRAM)  # with the default buffer size, like a camera's
        self._socket.setblocking(False)
        self._socket.connect(address)
        self._sent = self._arrived = self._next_query_ns = self._allowed_until_ns = 0

    def run(self, start_ns: int, stop: threading.Event) -> None:
        """Send the flow until it ends or `stop` is set. Its times count from `start_ns`, a reading of `now_ns`."""
        request_fine_timers()
        flow = self._flow
        begin, end = start_ns + flow.begin_ns, start_ns + flow.end_ns
        period = SECOND / (flow.frame_hz or MAX_FRAME_HZ) / _RATE_DETUNING
        packets_per_frame = flow.bits_per_s / 8 / PAYLOAD * period / SECOND
        max_packets = flow.bits_per_s / 8 / PAYLOAD * (end - begin) / SECOND  # the last frame is cut to fit
        packet = _PACKET.pack(_DATA, flow.number, 0).ljust(PAYLOAD, b"\0")
        with self._socket:
            self._wait(begin - _SINK_TIMEOUT_NS // 2, stop, querying=False)
            frame = 0
            while (due := begin + round(frame * period)) < end and self._wait(due, stop):
                frame += 1
                if now_ns() < min(due + MAX_LATENESS_NS, self._allowed_until_ns):
                    self._send(
                        packet, int(min(frame * packets_per_frame, max_packets)) - int((frame - 1) * packets_per_frame)
                    )
            self._wait(min(end, now_ns()) + 3 * _QUERY_EVERY_NS, threading.Event())  # for the last count

    def _send(self, packet: bytes, count: int) -> None:
        """Send a frame of `count` packets. Wait for a full queue as a real program would, but only briefly."""
        for _ in range(count):
            try:
                self._sent += self._socket.send(packet)
            except BlockingIOError:
                if not select.select((), [self._socket], (), MAX_LATENESS_NS / SECOND)[1]:
                    return
            except OSError:
                return

    def _wait(self, until: int, stop: threading.Event, *, querying: bool = True) -> bool:
        """Query the sink and report until the monotonic time `until`. Return False if `stop` is set first."""
        while not stop.is_set():
            now = now_ns()
            if querying and now >= self._next_query_ns:
                self._next_query_ns = now + _QUERY_EVERY_NS
                self._report(self._sent, self._arrived)
                with contextlib.suppress(OSError):
                    self._socket.send(_PACKET.pack(_QUERY, self._flow.number, 0))
            if select.select([self._socket], (), (), max(min(until - now, _QUERY_EVERY_NS), 0) / SECOND)[0]:
                self._read_answer()
            if now_ns() >= until:
                return True
        return False

    def _read_answer(self) -> None:
        """Read the sink's count of bytes, which also permits sending for a while longer."""
        with contextlib.suppress(OSError, struct.error):
            kind, flow, arrived = _PACKET.unpack(self._socket.recv(PAYLOAD))
            if (kind, flow) == (_ANSWER, self._flow.number):
                self._arrived, self._allowed_until_ns = (
                    max(arrived, self._arrived),
                    now_ns() + _SINK_TIMEOUT_NS,
                )
