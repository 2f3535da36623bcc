"""What the relays share: the target, the channel of each direction, and their counts."""

from __future__ import annotations

import socket
from typing import Any, Callable

from truelag.core.channel import Channel
from truelag.core.errors import TruelagError
from truelag.core.running_quantiles import RunningQuantiles
from truelag.core.units import SECOND
from truelag.system.address import Address


class Direction:
    def __init__(self, channel: Channel | None) -> None:
        self.channel = channel
        self.received = self.lost = self.dropped = 0
        self.first_ns = self.last_ns = 0
        self.error = RunningQuantiles()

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


class Ways:
    """The recording starts, `start_ns` into it, with the first data that is received."""

    def __init__(self, forward: Channel, back: Channel | None, start_ns: int) -> None:
        self.forward, self.back = Direction(forward), Direction(back)
        self._start_ns, self._zero_ns = start_ns, 0
        for way in (self.forward, self.back):
            self.fate(way, 0)  # builds the channel's table, or refuses it, before any traffic waits on that

    def receive(self, way: Direction, time_ns: int) -> int:
        """Count a message, and give its fate."""
        if not self.forward.received + self.back.received:
            self._zero_ns = time_ns - self._start_ns
        way.received += 1
        way.first_ns, way.last_ns = way.first_ns or time_ns, time_ns
        return self.fate(way, time_ns)

    def fate(self, way: Direction, time_ns: int) -> int:
        """The delay of what is sent then, or MISSING."""
        return way.channel.delay_at(time_ns - self._zero_ns) if way.channel else 0

    def summary(self) -> dict[str, Any]:
        return {"forward": self.forward.summary(), "back": self.back.summary()}


class Route(Ways):
    def __init__(self, target: Address, forward: Channel, back: Channel | None, start_ns: int) -> None:
        if not all(target):
            raise TruelagError(f"--to needs a host and a port above 0, not {str(target)!r}.")
        self._named, (self.family, self.target) = target, target.preferred()
        super().__init__(forward, back, start_ns)

    def check_no_loop(self, own: Address, give_up: Callable[[], None]) -> None:
        with socket.socket(self.family, socket.SOCK_DGRAM) as trial:
            try:
                trial.connect(self.target)  # sends nothing
            except OSError as error:
                give_up()
                raise TruelagError(f"--to: cannot reach {self._named}: {error.strerror}. Check the address.") from error
            host, port = trial.getpeername()[:2]
            is_ours = host == trial.getsockname()[0] or host.startswith("127.")
        if port == own.port and (host == own.host or (own.host in ("::", "0.0.0.0") and is_ours)):
            give_up()
            raise TruelagError(f"--to {self._named} is the relay itself. Give --listen another port.")
