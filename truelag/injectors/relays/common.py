"""Provide what the relays share: the target, the channel of each direction, and the counts of traffic."""

from __future__ import annotations

import socket
from typing import Callable, Mapping, TypedDict

from truelag.core.channel import Channel
from truelag.core.errors import TruelagError
from truelag.core.running_quantiles import RunningQuantiles
from truelag.core.units import SECOND
from truelag.system.address import Address


class DirectionSummary(TypedDict):
    """Describe the traffic of one direction, as in the JSON of `emulate`."""

    channel: str | None
    received: int
    delivered: int
    lost: int  # as the channel says
    dropped: int  # by the relay itself
    rate_hz: float | None
    error: Mapping[str, float | None]  # how late the relay sent, beyond the channel's delay: p50_s, p99_s and max_s


class _BothDirections(TypedDict):
    forward: DirectionSummary
    back: DirectionSummary


class RelaySummary(_BothDirections, total=False):
    """Describe a relay's traffic, as in the JSON of `emulate`. A topic relay has only `forward` and `back`."""

    in_flight: int  # messages that were still being delayed
    realtime: bool  # whether the relay had a real-time priority
    refused: int  # TCP connections that were closed without being relayed


class Direction:
    """Hold the channel and the counts of one direction. With no channel, messages are not delayed."""

    def __init__(self, channel: Channel | None) -> None:
        self.channel = channel
        self.received = self.lost = self.dropped = 0
        self.first_ns = self.last_ns = 0
        self.lateness = RunningQuantiles()  # of each delivery, in ns

    @property
    def rate_hz(self) -> float | None:
        """Return the mean rate of received messages, or None if they span less than a second."""
        span = self.last_ns - self.first_ns
        return (self.received - 1) * SECOND / span if span >= SECOND else None

    def summary(self) -> DirectionSummary:
        return {
            "channel": self.channel.name if self.channel else None,
            "received": self.received,
            "delivered": self.lateness.count,
            "lost": self.lost,
            "dropped": self.dropped,
            "rate_hz": self.rate_hz,
            "error": self.lateness.summary(),
        }


class EmulatedPath:
    """Replay a channel in each direction. The replay starts with the first message, `start_ns` into the recording."""

    def __init__(self, forward: Channel, back: Channel | None, start_ns: int) -> None:
        self.forward, self.back = Direction(forward), Direction(back)
        self._start_ns, self._origin_ns = start_ns, 0
        for direction in (self.forward, self.back):
            self.delay_at(direction, 0)  # builds the channel's table, or refuses a mix, before any traffic has to wait

    def receive(self, direction: Direction, time_ns: int) -> int:
        """Count a message, and return its delay in ns, or MISSING if it is lost."""
        if not self.forward.received + self.back.received:
            self._origin_ns = time_ns - self._start_ns
        direction.received += 1
        direction.first_ns, direction.last_ns = direction.first_ns or time_ns, time_ns
        return self.delay_at(direction, time_ns)

    def delay_at(self, direction: Direction, time_ns: int) -> int:
        """Return the delay in ns of a message sent at this time, or MISSING if it is lost."""
        return direction.channel.delay_at(time_ns - self._origin_ns) if direction.channel else 0

    def summary(self) -> RelaySummary:
        return {"forward": self.forward.summary(), "back": self.back.summary()}


class Route(EmulatedPath):
    """Add the resolved address of a UDP or TCP target to an emulated path."""

    def __init__(self, target: Address, forward: Channel, back: Channel | None, start_ns: int) -> None:
        if not all(target):
            raise TruelagError(f"--to needs a host and a port above 0, not {str(target)!r}.")
        self._given_target, (self.family, self.target) = target, target.preferred()
        super().__init__(forward, back, start_ns)

    def check_target(self, listening: Address, close: Callable[[], None]) -> None:
        """Refuse a target that is unreachable or is the relay's own address. Call `close` before raising."""
        with socket.socket(self.family, socket.SOCK_DGRAM) as trial:
            try:
                trial.connect(self.target)  # sends nothing
            except OSError as error:
                close()
                raise TruelagError(
                    f"--to: cannot reach {self._given_target}: {error.strerror}. Check the address."
                ) from error
            host, port = trial.getpeername()[:2]
            is_local = host == trial.getsockname()[0] or host.startswith("127.")
        if port == listening.port and (host == listening.host or (listening.host in ("::", "0.0.0.0") and is_local)):
            close()
            raise TruelagError(f"--to {self._given_target} is the relay itself. Give --listen another port.")
