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
from truelag.core.errors import TruelagError
from truelag.core.histogram import Histogram
from truelag.core.units import MISSING, MS, SECOND, US
from truelag.probes.address import Address
from truelag.probes.pacing import make_waiter, take_realtime_priority
from truelag.probes.udp import Ancillary, Datagram, StampedSocket, way_back
from truelag.timesync.host_clock import HostClock

MOST_CLIENTS = 256
MOST_QUEUED_BYTES = 256 << 20
_BYTES_PER_ENTRY = 512  # what a queued datagram costs beside its payload
_POLL_NS = SECOND // 10
_EARLY_NS, _ANSWER_NS = 150 * US, 300 * US
_SPIN_SHARE, _MOST_CREDIT_NS = 0.3, 2 * MS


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
        self._credit = min(self._credit + (now - self._asked) * (_SPIN_SHARE - self._spinning), _MOST_CREDIT_NS)
        self._asked = now
        self._spinning = self._credit > 0 and (now < self.awake_until or due - now <= _EARLY_NS)
        return now if self._spinning else due - _EARLY_NS if self._credit > 0 else due


class _Direction:
    def __init__(self, channel: Channel | None) -> None:
        self.channel = channel
        self.received = self.lost = self.dropped = 0
        self.first_ns = self.last_ns = 0
        self.error = Histogram()

    @property
    def rate_hz(self) -> float | None:
        span = self.last_ns - self.first_ns
        return (self.received - 1) * SECOND / span if span >= SECOND else None

    def summary(self) -> dict[str, Any]:
        return {
            "channel": self.channel.name if self.channel else None,
            "received": self.received,
            "delivered": self.error.count,
            "lost": self.lost,  # as the channel says
            "dropped": self.dropped,  # by the relay itself
            "rate_hz": self.rate_hz,
            "error": self.error.summary(),  # how late it sent, against the channel's delay
        }


class Relay:
    """Applies `forward` from the listening side to the target, and `back` on the way back.

    The recording starts, `start_ns` into it, with the first datagram. Each client gets a socket of its own towards the
    target, so that replies find their way.
    """

    def __init__(
        self, listen: Address, target: Address, forward: Channel, back: Channel | None = None, start_ns: int = 0
    ) -> None:
        if not all(target):
            raise TruelagError(f"--to needs a host and a port above 0, not {str(target)!r}.")
        self._family, self._target = target.preferred()
        self._front = StampedSocket.listening(listen, "kernel", stamp_sends=False)
        self.address = self._front.address
        self._directions = {"forward": _Direction(forward), "back": _Direction(back)}
        self._clock = HostClock()
        self._start_ns = start_ns
        self._zero_ns: int | None = None
        self._upstream: OrderedDict[Any, StampedSocket] = OrderedDict()
        self._clients: dict[socket.socket, tuple[StampedSocket, Any, Ancillary]] = {}
        self._queue: list[tuple[int, int, _Direction, StampedSocket, bytes, Any, Ancillary]] = []
        self._queued_bytes = 0
        self._tie_breaks = itertools.count()
        self._spinner = _Spinner()
        self._realtime = False
        self._check_target(target)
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
        directions = {name: direction.summary() for name, direction in self._directions.items()}
        return {**directions, "in_flight": len(self._queue), "realtime": self._realtime}

    def _check_target(self, target: Address) -> None:
        with socket.socket(self._family, socket.SOCK_DGRAM) as trial:
            try:
                trial.connect(self._target)  # sends nothing
            except OSError as error:
                self._front.close()
                raise TruelagError(f"--to: cannot reach {target}: {error.strerror}. Check the address.") from error
            host, port = trial.getpeername()[:2]
            is_ours = host == trial.getsockname()[0] or host.startswith("127.")
        everywhere = self.address.host in ("::", "0.0.0.0")
        if port == self.address.port and (host == self.address.host or (everywhere and is_ours)):
            self._front.close()
            raise TruelagError(f"--to {target} is the relay itself. Give --listen another port.")

    def _take(self, ready: socket.socket) -> None:
        if ready is self._front.socket:
            if datagram := self._front.receive(65535):
                self._enqueue(self._directions["forward"], datagram, self._upstream_for(datagram), None, [])
        elif ready in self._clients:
            upstream, client, route = self._clients[ready]
            if datagram := upstream.receive(65535):
                self._enqueue(self._directions["back"], datagram, self._front, client, route)

    def _upstream_for(self, datagram: Datagram) -> StampedSocket:
        client = datagram.sender
        if client in self._upstream:
            self._upstream.move_to_end(client)
            return self._upstream[client]
        if len(self._upstream) >= MOST_CLIENTS:
            _, idlest = self._upstream.popitem(last=False)
            del self._clients[idlest.socket]
            self._waiter.forget(idlest.socket)
            idlest.close()
        upstream = StampedSocket(self._family, "kernel", stamp_sends=False)
        upstream.socket.connect(self._target)
        self._waiter.watch(upstream.socket)
        self._upstream[client] = upstream
        self._clients[upstream.socket] = (upstream, client, way_back(datagram.ancillary)[1])
        return upstream

    def _enqueue(self, way: _Direction, datagram: Datagram, link: StampedSocket, to: Any, route: Ancillary) -> None:
        # Counting from the kernel's stamp keeps the time that we took to wake out of the delay.
        arrived = now = self._clock.now()
        if datagram.kernel_ns and 0 <= now - (stamp := self._clock.from_wall(datagram.kernel_ns)) < SECOND:
            arrived = stamp
        if self._zero_ns is None:
            self._zero_ns = arrived - self._start_ns
        way.received += 1
        way.first_ns, way.last_ns = way.first_ns or arrived, arrived
        delay = way.channel.delay_at(arrived - self._zero_ns) if way.channel else 0
        if delay == MISSING:
            way.lost += 1
        elif self._queued_bytes > MOST_QUEUED_BYTES:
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
