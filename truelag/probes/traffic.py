"""Load for a link. It flows only while a sink that expects it keeps answering, so it can be aimed at nobody else."""

from __future__ import annotations

import contextlib
import select
import socket
import struct
import threading
import time
from typing import Callable, Iterable, NamedTuple

from truelag.core.units import MS, SECOND
from truelag.system.address import Address
from truelag.system.pacing import TOO_LATE_NS
from truelag.system.udp import StampedSocket, way_back

MAX_BITS_PER_S = 500_000_000
MAX_FRAME_HZ = 1000
PAYLOAD = 1200  # whole in any tunnel

_PACKET = struct.Struct("!4sQQ")  # kind, flow, and in an answer the bytes that have arrived
_DATA, _QUESTION, _ANSWER = b"TLd1", b"TLq1", b"TLa1"
_ASK_EVERY_NS = 100 * MS
_SILENCE_NS = 2 * SECOND
_OUT_OF_STEP = 1.0137  # in step with a probe, bursts would meet every one of its packets, or none


class Flow(NamedTuple):
    number: int  # which the sink was told to expect
    target: str
    bits_per_s: float  # of UDP payload
    frame_hz: float | None  # bursts a second; None for a steady flow
    begin_ns: int
    end_ns: int


class Sink:
    def __init__(self, listen: Address, flows: Iterable[int]) -> None:
        self._socket = StampedSocket.listening(listen, "user")
        self._arrived = dict.fromkeys(flows, 0)
        self.address = self._socket.address

    def serve(self, stop: threading.Event) -> None:
        with contextlib.closing(self._socket) as link:
            while not stop.is_set():
                with contextlib.suppress(OSError):
                    if not self._take(link):
                        select.select([link.socket], (), (), 0.1)

    def _take(self, link: StampedSocket) -> bool:
        datagram = link.receive(PAYLOAD)
        if datagram is None:
            return False
        if len(datagram.data) >= _PACKET.size:
            kind, flow, _ = _PACKET.unpack_from(datagram.data)
            if flow in self._arrived and kind == _DATA:
                self._arrived[flow] += len(datagram.data)
            elif flow in self._arrived and kind == _QUESTION:
                answer = _PACKET.pack(_ANSWER, flow, self._arrived[flow])
                link.send(answer, None, datagram.sender, way_back(datagram.ancillary)[1])
        return True


class Generator:
    """Tells `report` of the bytes that have been sent, and of those that have arrived, ten times a second."""

    def __init__(self, flow: Flow, report: Callable[[int, int], None]) -> None:
        self._flow, self._report = flow, report
        family, address = Address.parse(flow.target, "load").preferred()
        self._socket = socket.socket(family, socket.SOCK_DGRAM)  # with the system's own buffer, as a camera's has
        self._socket.setblocking(False)
        self._socket.connect(address)
        self._sent = self._arrived = self._ask_at = self._welcome_until = 0

    def run(self, start_ns: int, stop: threading.Event) -> None:
        """The flow's times count from `start_ns`, on the monotonic clock."""
        flow = self._flow
        begin, end = start_ns + flow.begin_ns, start_ns + flow.end_ns
        period = SECOND / (flow.frame_hz or MAX_FRAME_HZ) / _OUT_OF_STEP
        each = flow.bits_per_s / 8 / PAYLOAD * period / SECOND
        most = flow.bits_per_s / 8 / PAYLOAD * (end - begin) / SECOND  # the last frame is cut to fit
        packet = _PACKET.pack(_DATA, flow.number, 0).ljust(PAYLOAD, b"\0")
        with self._socket:
            self._wait(begin - _SILENCE_NS // 2, stop, asking=False)
            frame = 0
            while (due := begin + round(frame * period)) < end and self._wait(due, stop):
                frame += 1
                if time.monotonic_ns() < min(due + TOO_LATE_NS, self._welcome_until):
                    self._send(packet, int(min(frame * each, most)) - int((frame - 1) * each))
            self._wait(min(end, time.monotonic_ns()) + 3 * _ASK_EVERY_NS, threading.Event())  # for the last count

    def _send(self, packet: bytes, count: int) -> None:
        """A full queue holds a frame up, as it does a program's, but not for long."""
        for _ in range(count):
            try:
                self._sent += self._socket.send(packet)
            except BlockingIOError:
                if not select.select((), [self._socket], (), TOO_LATE_NS / SECOND)[1]:
                    return
            except OSError:
                return

    def _wait(self, until: int, stop: threading.Event, *, asking: bool = True) -> bool:
        """False if asked to stop."""
        while not stop.is_set():
            now = time.monotonic_ns()
            if asking and now >= self._ask_at:
                self._ask_at = now + _ASK_EVERY_NS
                self._report(self._sent, self._arrived)
                with contextlib.suppress(OSError):
                    self._socket.send(_PACKET.pack(_QUESTION, self._flow.number, 0))
            if select.select([self._socket], (), (), max(min(until - now, _ASK_EVERY_NS), 0) / SECOND)[0]:
                self._hear()
            if time.monotonic_ns() >= until:
                return True
        return False

    def _hear(self) -> None:
        with contextlib.suppress(OSError, struct.error):
            kind, flow, arrived = _PACKET.unpack(self._socket.recv(PAYLOAD))
            if (kind, flow) == (_ANSWER, self._flow.number):
                self._arrived, self._welcome_until = max(arrived, self._arrived), time.monotonic_ns() + _SILENCE_NS
