"""A TCP relay, and so one for ZeroMQ, that gives real traffic a profile's timing. Order is kept, and a loss stalls.

What one read gives is a segment, with one fate. A lost one is sent again as Linux would: when the acknowledgement of a
later segment comes back, or else after a time-out that doubles.
"""

from __future__ import annotations

import contextlib
import socket
import threading
import time
from collections import deque
from dataclasses import dataclass
from typing import Any

from truelag.core.channel import Channel
from truelag.core.files import wrap_os_errors
from truelag.core.units import MISSING, MS, SECOND
from truelag.injectors.relays.common import Direction, Route
from truelag.system.address import Address
from truelag.system.pacing import take_realtime_priority

MAX_CLIENTS = 64
WINDOW_BYTES = 16 << 20  # on its way in one direction of one connection. Past that, the sender has to wait
_BYTES_PER_SEGMENT = 256  # what one costs beside its data
_FIRST_TIMEOUT_NS, _LONGEST_TIMEOUT_NS, _MAX_TRIES = 200 * MS, 120 * SECOND, 1000
_POLL_S, _CONNECT_S = 0.1, 5


@dataclass
class _Segment:
    data: bytes  # empty for the end of the stream
    due_ns: int


class _Pipe:
    """One direction of one connection, with a thread that reads and one that writes."""

    def __init__(
        self, source: socket.socket, sink: socket.socket, route: Route, way: Direction, lock: threading.Lock
    ) -> None:
        self.queue: deque[_Segment] = deque()
        self._source, self._sink, self._route, self._way = source, sink, route, way
        self._changed = threading.Condition(lock)
        self._lost: list[_Segment] = []
        self._bytes = 0
        self._closed = False

    def read(self) -> None:
        data = b"begin"
        while data:
            try:
                data = self._source.recv(1 << 16)
            except OSError:
                data = b""
            now = time.monotonic_ns()
            with self._changed:
                if self._closed:
                    return
                self._enqueue(data, now)
                self._changed.notify_all()
                self._changed.wait_for(lambda: self._closed or self._bytes < WINDOW_BYTES)

    def write(self) -> None:
        due_ns = 0
        while segment := self._next():
            due_ns = max(due_ns, segment.due_ns)
            late_ns = time.monotonic_ns() - due_ns
            try:
                if not segment.data:
                    return self._sink.shutdown(socket.SHUT_WR)
                self._sink.sendall(segment.data)
            except OSError:
                with self._changed:
                    self._way.dropped += sum(bool(one.data) for one in (segment, *self.queue))
                    self.queue.clear()
                return self.close()
            with self._changed:
                self._way.error.add(late_ns)
        return None

    def close(self) -> None:
        with self._changed:
            self._closed = True
            self._changed.notify_all()
        with contextlib.suppress(OSError):
            self._source.shutdown(socket.SHUT_RD)

    def _enqueue(self, data: bytes, now: int) -> None:
        route, way = self._route, self._way
        delay = route.receive(way, now) if data else route.fate(way, now)
        segment = _Segment(data, self._arrival(now))
        self.queue.append(segment)
        self._bytes += len(data) + _BYTES_PER_SEGMENT
        if delay == MISSING:
            way.lost += bool(data)
            self._lost.append(segment)
        elif self._lost:
            answer = route.fate(route.back if way is route.forward else route.forward, now + delay)
            if answer != MISSING and route.fate(way, again := now + delay + answer) != MISSING:
                for one in self._lost:
                    one.due_ns = min(one.due_ns, self._arrival(again))
                self._lost.clear()

    def _arrival(self, sent_ns: int) -> int:
        timeout_ns = _FIRST_TIMEOUT_NS
        for _ in range(_MAX_TRIES):
            if (delay := self._route.fate(self._way, sent_ns)) != MISSING:
                return sent_ns + delay
            sent_ns, timeout_ns = sent_ns + timeout_ns, min(2 * timeout_ns, _LONGEST_TIMEOUT_NS)
        return sent_ns

    def _next(self) -> _Segment | None:
        with self._changed:
            while not self._closed:
                left_ns = self.queue[0].due_ns - time.monotonic_ns() if self.queue else SECOND
                if left_ns <= 0:
                    self._bytes -= len(self.queue[0].data) + _BYTES_PER_SEGMENT
                    self._changed.notify_all()
                    return self.queue.popleft()
                self._changed.wait(left_ns / SECOND)
        return None


class TcpRelay:
    """Like `Relay`. Each client gets a connection of its own to the target."""

    def __init__(
        self, listen: Address, target: Address, forward: Channel, back: Channel | None = None, start_ns: int = 0
    ) -> None:
        self._route = Route(target, forward, back, start_ns)
        both = not listen.host and socket.has_dualstack_ipv6()
        family, place = listen._replace(host=listen.host or ("::" if both else "0.0.0.0")).preferred()
        with wrap_os_errors(str(listen), "listen there", "Choose another address or port."):
            self._front = socket.create_server(place, family=family, dualstack_ipv6=both)
        self._front.settimeout(_POLL_S)
        self.address = Address(*self._front.getsockname()[:2])
        self._route.check_no_loop(self.address, self._front.close)
        self._lock = threading.Lock()
        self._pipes: set[_Pipe] = set()
        self._refused = 0
        self._realtime = False

    def serve(self, stop: threading.Event, duration_ns: int | None = None) -> None:
        self._realtime = take_realtime_priority()
        end = 1 << 63 if duration_ns is None else time.monotonic_ns() + duration_ns
        clients: list[threading.Thread] = []
        with self._front:
            while not stop.is_set() and time.monotonic_ns() < end:
                with contextlib.suppress(socket.timeout, ConnectionError):
                    client, _ = self._front.accept()
                    clients = [one for one in clients if one.is_alive()]
                    if len(clients) < MAX_CLIENTS:
                        clients.append(_started(self._relay, client))
                    else:
                        self._refuse(client)
        for pipe in list(self._pipes):
            pipe.close()

    def summary(self) -> dict[str, Any]:
        with self._lock:
            in_flight = sum(bool(segment.data) for pipe in self._pipes for segment in pipe.queue)
            own = {"in_flight": in_flight, "realtime": self._realtime, "refused": self._refused}
            return {**self._route.summary(), **own}

    def _relay(self, client: socket.socket) -> None:
        route = self._route
        with client, socket.socket(route.family) as upstream:
            try:
                upstream.settimeout(_CONNECT_S)
                upstream.connect(route.target)
                for end in (client, upstream):
                    end.settimeout(None)
                    end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            except OSError:
                return self._refuse(client)
            ways = (client, upstream, route, route.forward), (upstream, client, route, route.back)
            pipes = {_Pipe(*way, self._lock) for way in ways}
            with self._lock:
                self._pipes |= pipes
            for thread in [_started(work) for pipe in pipes for work in (pipe.read, pipe.write)]:
                thread.join()
            with self._lock:
                self._pipes -= {pipe for pipe in pipes if not pipe.queue}  # the rest were cut short by the relay's end
        return None

    def _refuse(self, client: socket.socket) -> None:
        client.close()
        with self._lock:
            self._refused += 1


def _started(work: Any, *arguments: Any) -> threading.Thread:
    thread = threading.Thread(target=work, args=arguments, daemon=True)
    thread.start()
    return thread
