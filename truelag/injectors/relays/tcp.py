"""Relay TCP traffic, including ZeroMQ's, with a profile's timing. Order is kept, so a loss stalls the stream.

The data from one read is a segment, with one delay or loss. A lost segment is retransmitted as Linux would do it: when
the acknowledgement of a later segment comes back, or else after a timeout that doubles.
"""

from __future__ import annotations

import contextlib
import socket
import threading
from collections import deque
from dataclasses import dataclass
from typing import Callable

from truelag.core.channel import Channel
from truelag.core.files import wrap_os_errors
from truelag.core.units import MISSING, MS, SECOND
from truelag.injectors.relays.common import Direction, RelaySummary, Route
from truelag.system.address import Address
from truelag.system.clocks import now_ns
from truelag.system.pacing import take_realtime_priority

MAX_CLIENTS = 64
WINDOW_BYTES = 16 << 20  # in flight in one direction of one connection. Beyond that, the sender has to wait
_BYTES_PER_SEGMENT = 256  # the memory that a queued segment takes beside its data
_FIRST_TIMEOUT_NS, _MAX_TIMEOUT_NS, _MAX_TRIES = 200 * MS, 120 * SECOND, 1000
_POLL_S, _CONNECT_S = 0.1, 5


@dataclass
class _Segment:
    data: bytes  # empty for the end of the stream
    due_ns: int


class _Pipe:
    """Carry one direction of one connection, with a thread that reads and one that writes."""

    def __init__(
        self, source: socket.socket, sink: socket.socket, route: Route, direction: Direction, lock: threading.Lock
    ) -> None:
        self.queue: deque[_Segment] = deque()
        self._source, self._sink, self._route, self._direction = source, sink, route, direction
        self._changed = threading.Condition(lock)
        self._lost: list[_Segment] = []
        self._bytes = 0
        self._closed = False

    def read(self) -> None:
        """Queue segments from the source until it ends or the pipe is closed. Pause while the window is full."""
        data = b"begin"
        while data:
            try:
                data = self._source.recv(1 << 16)
            except OSError:
                data = b""
            now = now_ns()
            with self._changed:
                if self._closed:
                    return
                self._enqueue(data, now)
                self._changed.notify_all()
                self._changed.wait_for(lambda: self._closed or self._bytes < WINDOW_BYTES)

    def write(self) -> None:
        """Send each segment to the sink when it is due, in order, until the stream ends or the pipe is closed."""
        due_ns = 0
        while segment := self._next_due():
            due_ns = max(due_ns, segment.due_ns)
            late_ns = now_ns() - due_ns
            try:
                if not segment.data:
                    return self._sink.shutdown(socket.SHUT_WR)
                self._sink.sendall(segment.data)
            except OSError:
                with self._changed:
                    self._direction.dropped += sum(bool(one.data) for one in (segment, *self.queue))
                    self.queue.clear()
                return self.close()
            with self._changed:
                self._direction.lateness.add(late_ns)
        return None

    def close(self) -> None:
        """Make both threads stop."""
        with self._changed:
            self._closed = True
            self._changed.notify_all()
        with contextlib.suppress(OSError):
            self._source.shutdown(socket.SHUT_RD)

    def _enqueue(self, data: bytes, now: int) -> None:
        """Queue a segment. If it and its acknowledgement get through, retransmit earlier losses without a timeout."""
        route, direction = self._route, self._direction
        delay = route.receive(direction, now) if data else route.delay_at(direction, now)
        segment = _Segment(data, self._arrival_time(now))
        self.queue.append(segment)
        self._bytes += len(data) + _BYTES_PER_SEGMENT
        if delay == MISSING:
            direction.lost += bool(data)
            self._lost.append(segment)
        elif self._lost:
            ack_delay = route.delay_at(route.back if direction is route.forward else route.forward, now + delay)
            if ack_delay != MISSING and route.delay_at(direction, resent := now + delay + ack_delay) != MISSING:
                for one in self._lost:
                    one.due_ns = min(one.due_ns, self._arrival_time(resent))
                self._lost.clear()

    def _arrival_time(self, sent_ns: int) -> int:
        """Return the time, in ns, at which a segment arrives if only timeouts retransmit it."""
        timeout_ns = _FIRST_TIMEOUT_NS
        for _ in range(_MAX_TRIES):
            if (delay := self._route.delay_at(self._direction, sent_ns)) != MISSING:
                return sent_ns + delay
            sent_ns, timeout_ns = sent_ns + timeout_ns, min(2 * timeout_ns, _MAX_TIMEOUT_NS)
        return sent_ns

    def _next_due(self) -> _Segment | None:
        """Wait until the first queued segment is due, and return it. Return None once the pipe is closed."""
        with self._changed:
            while not self._closed:
                left_ns = self.queue[0].due_ns - now_ns() if self.queue else SECOND
                if left_ns <= 0:
                    self._bytes -= len(self.queue[0].data) + _BYTES_PER_SEGMENT
                    self._changed.notify_all()
                    return self.queue.popleft()
                self._changed.wait(left_ns / SECOND)
        return None


class TcpRelay:
    """Apply `forward` to data from the listening side to the target, and `back` to data from the target.

    The replay starts with the first data, `start_ns` into the recording. Each client gets a connection of its own.
    """

    def __init__(
        self, listen: Address, target: Address, forward: Channel, back: Channel | None = None, start_ns: int = 0
    ) -> None:
        self._route = Route(target, forward, back, start_ns)
        dual_stack = not listen.host and socket.has_dualstack_ipv6()
        family, address = listen._replace(host=listen.host or ("::" if dual_stack else "0.0.0.0")).preferred()
        with wrap_os_errors(str(listen), "listen there", "Choose another address or port."):
            self._listener = socket.create_server(address, family=family, dualstack_ipv6=dual_stack)
        self._listener.settimeout(_POLL_S)
        self.address = Address(*self._listener.getsockname()[:2])
        self._route.check_target(self.address, self._listener.close)
        self._lock = threading.Lock()
        self._pipes: set[_Pipe] = set()
        self._refused = 0
        self._realtime = False

    def serve(self, stop: threading.Event, duration_ns: int | None = None) -> None:
        """Accept and relay connections until `stop` is set or the duration has passed."""
        self._realtime = take_realtime_priority()
        end = 1 << 63 if duration_ns is None else now_ns() + duration_ns
        clients: list[threading.Thread] = []
        with self._listener:
            while not stop.is_set() and now_ns() < end:
                with contextlib.suppress(socket.timeout, ConnectionError):
                    client, _ = self._listener.accept()
                    clients = [one for one in clients if one.is_alive()]
                    if len(clients) < MAX_CLIENTS:
                        clients.append(_start_thread(self._relay, client))
                    else:
                        self._refuse(client)
        for pipe in list(self._pipes):
            pipe.close()

    def summary(self) -> RelaySummary:
        with self._lock:
            in_flight = sum(bool(segment.data) for pipe in self._pipes for segment in pipe.queue)
            return {
                **self._route.summary(),
                "in_flight": in_flight,
                "realtime": self._realtime,
                "refused": self._refused,
            }

    def _relay(self, client: socket.socket) -> None:
        """Connect a client to the target, and relay both directions until they end."""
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
            both = (client, upstream, route, route.forward), (upstream, client, route, route.back)
            pipes = {_Pipe(*arguments, self._lock) for arguments in both}
            with self._lock:
                self._pipes |= pipes
            for thread in [_start_thread(work) for pipe in pipes for work in (pipe.read, pipe.write)]:
                thread.join()
            with self._lock:
                self._pipes -= {pipe for pipe in pipes if not pipe.queue}  # the others still count as in flight
        return None

    def _refuse(self, client: socket.socket) -> None:
        client.close()
        with self._lock:
            self._refused += 1


def _start_thread(work: Callable[..., None], *arguments: object) -> threading.Thread:
    thread = threading.Thread(target=work, args=arguments, daemon=True)
    thread.start()
    return thread
