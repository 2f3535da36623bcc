"""A UDP relay that gives real traffic a profile's delays and losses."""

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
from truelag.injectors.relays.common import Direction, Route
from truelag.system.address import Address
from truelag.system.pacing import make_waiter, take_realtime_priority
from truelag.system.udp import Ancillary, Datagram, StampedSocket, way_back
from truelag.timesync.host_clock import HostClock

MAX_CLIENTS = 256
MAX_QUEUED_BYTES = 256 << 20
_BYTES_PER_ENTRY = 512  # what a queued datagram costs beside its payload
_POLL_NS = SECOND // 10
_EARLY_NS, _ANSWER_NS = 150 * US, 300 * US
_SPIN_SHARE, _MAX_CREDIT_NS = 0.3, 2 * MS


class _Spinner:
    """Waking an idle core takes 50 to 100 µs. So the relay polls just before a datagram is due, and for a moment after
    it went to the target, which may answer at once. It spends a bounded share of its time so, however busy it is.
    """

    def __init__(self) -> None:
        self.awake_until = 0
        self._credit = 0.0
        self._asked = 0
        self._spinning = False

    def wake(self, now: int, due: int) -> int:
        """Until when to sleep."""
        self._credit = min(self._credit + (now - self._asked) * (_SPIN_SHARE - self._spinning), _MAX_CREDIT_NS)
        self._asked = now
        self._spinning = self._credit > 0 and (now < self.awake_until or due - now <= _EARLY_NS)
        return now if self._spinning else due - _EARLY_NS if self._credit > 0 else due


class Relay:
    """Applies `forward` from the listening side to the target, and `back` on the way back.

    The recording starts, `start_ns` into it, with the first datagram. Each client gets a socket of its own towards the
    target, so that replies find their way.
    """

    def __init__(
        self, listen: Address, target: Address, forward: Channel, back: Channel | None = None, start_ns: int = 0
    ) -> None:
        self._route = Route(target, forward, back, start_ns)
        self._front = StampedSocket.listening(listen, "kernel", stamp_sends=False)
        self.address = self._front.address
        self._route.check_no_loop(self.address, self._front.close)
        self._clock = HostClock()
        self._upstream: OrderedDict[Any, StampedSocket] = OrderedDict()
        self._clients: dict[socket.socket, tuple[StampedSocket, Any, Ancillary]] = {}
        self._queue: list[tuple[int, int, Direction, StampedSocket, bytes, Any, Ancillary]] = []
        self._queued_bytes = 0
        self._tie_breaks = itertools.count()
        self._spinner = _Spinner()
        self._realtime = False
        self._waiter = make_waiter(self._clock.now)
        self._waiter.watch(self._front.socket)

    def serve(self, stop: threading.Event, duration_ns: int | None = None) -> None:
        self._realtime = take_realtime_priority()
        now = self._clock.now
        end = 1 << 63 if duration_ns is None else now() + duration_ns
        try:
            while not stop.is_set() and now() < end:
                wake = min(self._spinner.wake(now(), self._queue[0][0] if self._queue else end), now() + _POLL_NS)
                for ready in self._waiter.wait(wake):
                    with contextlib.suppress(OSError):  # nobody at the target yet: its clients see that as loss
                        self._take(ready)
                self._deliver()
        finally:
            self._waiter.close()
            for link in (self._front, *self._upstream.values()):
                link.close()

    def summary(self) -> dict[str, Any]:
        return {**self._route.summary(), "in_flight": len(self._queue), "realtime": self._realtime}

    def _take(self, ready: socket.socket) -> None:
        if ready is self._front.socket:
            if datagram := self._front.receive(65535):
                self._enqueue(self._route.forward, datagram, self._upstream_for(datagram), None, [])
        elif ready in self._clients:
            upstream, client, route = self._clients[ready]
            if datagram := upstream.receive(65535):
                self._enqueue(self._route.back, datagram, self._front, client, route)

    def _upstream_for(self, datagram: Datagram) -> StampedSocket:
        client = datagram.sender
        if client in self._upstream:
            self._upstream.move_to_end(client)
            return self._upstream[client]
        if len(self._upstream) >= MAX_CLIENTS:
            _, idlest = self._upstream.popitem(last=False)
            del self._clients[idlest.socket]
            self._waiter.forget(idlest.socket)
            idlest.close()
        upstream = StampedSocket(self._route.family, "kernel", stamp_sends=False)
        upstream.socket.connect(self._route.target)
        self._waiter.watch(upstream.socket)
        self._upstream[client] = upstream
        self._clients[upstream.socket] = (upstream, client, way_back(datagram.ancillary)[1])
        return upstream

    def _enqueue(self, way: Direction, datagram: Datagram, link: StampedSocket, to: Any, route: Ancillary) -> None:
        # Counting from the kernel's stamp keeps the time that we took to wake out of the delay.
        arrived = now = self._clock.now()
        if datagram.kernel_ns and 0 <= now - (stamp := self._clock.from_wall(datagram.kernel_ns)) < SECOND:
            arrived = stamp
        delay = self._route.receive(way, arrived)
        if delay == MISSING:
            way.lost += 1
        elif self._queued_bytes > MAX_QUEUED_BYTES:
            way.dropped += 1
        else:
            self._queued_bytes += len(datagram.data) + _BYTES_PER_ENTRY
            heapq.heappush(self._queue, (arrived + delay, next(self._tie_breaks), way, link, datagram.data, to, route))

    def _deliver(self) -> None:
        while self._queue and self._queue[0][0] <= (now := self._clock.now()):
            due, _, way, link, data, to, route = heapq.heappop(self._queue)
            self._queued_bytes -= len(data) + _BYTES_PER_ENTRY
            try:
                link.send(data, None, to, route)
            except OSError:
                way.dropped += 1
            else:
                way.error.add(now - due)
                self._spinner.awake_until = now + _ANSWER_NS if to is None else 0
