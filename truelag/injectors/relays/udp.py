"""Relay UDP traffic with a profile's delays and losses."""

from __future__ import annotations

import contextlib
import heapq
import itertools
import socket
import threading
from collections import OrderedDict
from typing import Any

from truelag.core.channel import Channel
from truelag.core.units import MISSING, MS, SECOND, US
from truelag.injectors.relays.common import Direction, RelaySummary, Route
from truelag.system.address import Address
from truelag.system.pacing import make_waiter, take_realtime_priority
from truelag.system.udp import Ancillary, Datagram, StampedSocket, reply_route
from truelag.timesync.host_clock import HostClock

MAX_CLIENTS = 256
MAX_QUEUED_BYTES = 256 << 20
_BYTES_PER_ENTRY = 512  # the memory that a queued datagram takes beside its payload
_POLL_NS = SECOND // 10
_SPIN_BEFORE_DUE_NS, _SPIN_FOR_REPLY_NS = 150 * US, 300 * US
_MAX_SPIN_SHARE, _MAX_CREDIT_NS = 0.3, 2 * MS


class _Spinner:
    """Decide when to busy-wait instead of sleeping, since waking an idle core takes 50 to 100 µs.

    The relay spins just before a datagram is due, and briefly after sending one to the target, which may reply at
    once. A token bucket limits spinning to `_MAX_SPIN_SHARE` of the time, however busy the relay is.
    """

    def __init__(self) -> None:
        self.spin_until = 0
        self._credit_ns = 0.0
        self._last_call = 0
        self._spinning = False

    def wake_time(self, now: int, due: int) -> int:
        """Return the time, in ns, until which to sleep when the next datagram is `due`. It is `now` to spin."""
        earned_ns = (now - self._last_call) * (_MAX_SPIN_SHARE - self._spinning)
        self._credit_ns, self._last_call = min(self._credit_ns + earned_ns, _MAX_CREDIT_NS), now
        self._spinning = self._credit_ns > 0 and (now < self.spin_until or due - now <= _SPIN_BEFORE_DUE_NS)
        return now if self._spinning else due - _SPIN_BEFORE_DUE_NS if self._credit_ns > 0 else due


class Relay:
    """Apply `forward` to datagrams from the listening side to the target, and `back` to the replies.

    The replay starts with the first datagram, `start_ns` into the recording. Each client gets a socket of its own
    towards the target, so that replies can be routed back to it.
    """

    def __init__(
        self, listen: Address, target: Address, forward: Channel, back: Channel | None = None, start_ns: int = 0
    ) -> None:
        self._route = Route(target, forward, back, start_ns)
        self._listener = StampedSocket.listening(listen, "kernel", stamp_sends=False)
        self.address = self._listener.address
        self._route.check_target(self.address, self._listener.close)
        self._clock = HostClock()
        self._upstream: OrderedDict[Any, StampedSocket] = OrderedDict()
        self._clients: dict[socket.socket, tuple[StampedSocket, Any, Ancillary]] = {}
        # A heap of (due time, tie-breaker, direction, socket, data, destination, ancillary data).
        self._queue: list[tuple[int, int, Direction, StampedSocket, bytes, Any, Ancillary]] = []
        self._queued_bytes = 0
        self._tie_breakers = itertools.count()
        self._spinner = _Spinner()
        self._realtime = False
        self._waiter = make_waiter(self._clock.now)
        self._waiter.watch(self._listener.socket)

    def serve(self, stop: threading.Event, duration_ns: int | None = None) -> None:
        """Relay until `stop` is set or the duration has passed, and then close the sockets."""
        self._realtime = take_realtime_priority()
        now = self._clock.now
        end = 1 << 63 if duration_ns is None else now() + duration_ns
        try:
            while not stop.is_set() and now() < end:
                due = self._queue[0][0] if self._queue else end
                wake = min(self._spinner.wake_time(now(), due), now() + _POLL_NS)
                for ready in self._waiter.wait(wake):
                    with contextlib.suppress(OSError):  # the target is not listening yet, which clients see as loss
                        self._receive(ready)
                self._deliver()
        finally:
            self._waiter.close()
            for link in (self._listener, *self._upstream.values()):
                link.close()

    def summary(self) -> RelaySummary:
        return {**self._route.summary(), "in_flight": len(self._queue), "realtime": self._realtime}

    def _receive(self, ready: socket.socket) -> None:
        """Read one datagram from a readable socket, and queue it."""
        if ready is self._listener.socket:
            if datagram := self._listener.receive(65535):
                self._enqueue(self._route.forward, datagram, self._upstream_for(datagram), None, [])
        elif ready in self._clients:
            upstream, client, ancillary = self._clients[ready]
            if datagram := upstream.receive(65535):
                self._enqueue(self._route.back, datagram, self._listener, client, ancillary)

    def _upstream_for(self, datagram: Datagram) -> StampedSocket:
        """Return the sender's socket towards the target. A new one may evict the least recently used."""
        client = datagram.sender
        if client in self._upstream:
            self._upstream.move_to_end(client)
            return self._upstream[client]
        if len(self._upstream) >= MAX_CLIENTS:
            _, evicted = self._upstream.popitem(last=False)
            del self._clients[evicted.socket]
            self._waiter.forget(evicted.socket)
            evicted.close()
        upstream = StampedSocket(self._route.family, "kernel", stamp_sends=False)
        upstream.socket.connect(self._route.target)
        self._waiter.watch(upstream.socket)
        self._upstream[client] = upstream
        self._clients[upstream.socket] = (upstream, client, reply_route(datagram.ancillary)[1])
        return upstream

    def _enqueue(
        self, direction: Direction, datagram: Datagram, link: StampedSocket, to: Any, ancillary: Ancillary
    ) -> None:
        """Queue a datagram for sending on `link`, or count it as lost or dropped. `to` is None for the target."""
        # Counting from the kernel's timestamp keeps the relay's own wake-up time out of the delay.
        arrived = now = self._clock.now()
        if datagram.kernel_ns and 0 <= now - (kernel_time := self._clock.from_wall(datagram.kernel_ns)) < SECOND:
            arrived = kernel_time
        delay = self._route.receive(direction, arrived)
        if delay == MISSING:
            direction.lost += 1
        elif self._queued_bytes > MAX_QUEUED_BYTES:
            direction.dropped += 1
        else:
            self._queued_bytes += len(datagram.data) + _BYTES_PER_ENTRY
            entry = arrived + delay, next(self._tie_breakers), direction, link, datagram.data, to, ancillary
            heapq.heappush(self._queue, entry)

    def _deliver(self) -> None:
        """Send every datagram that is due."""
        while self._queue and self._queue[0][0] <= (now := self._clock.now()):
            due, _, direction, link, data, to, ancillary = heapq.heappop(self._queue)
            self._queued_bytes -= len(data) + _BYTES_PER_ENTRY
            try:
                link.send(data, None, to, ancillary)
            except OSError:
                direction.dropped += 1
            else:
                direction.lateness.add(now - due)
                self._spinner.spin_until = now + _SPIN_FOR_REPLY_NS if to is None else 0
