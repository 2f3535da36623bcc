"""Match NTP requests and replies in a capture, and turn them into samples of the clock offset."""

from __future__ import annotations

import ipaddress
from typing import NamedTuple

from truelag.core.clock_log import OBSERVED, ClockLog, Sample
from truelag.core.units import MS, SECOND
from truelag.readers.capture.traffic import Traffic
from truelag.wire import ntp
from truelag.wire.frames import Packet

_MODES = {1: "symmetric active", 2: "symmetric passive", ntp.CLIENT: "client", ntp.SERVER: "server", 5: "broadcast"}
SAME_CLOCK_NS = MS // 5
_MAX_PENDING = 100_000
Hosts = tuple[bytes, bytes]


class _LastExchange(NamedTuple):
    """Hold a client's latest exchange, which an interleaved reply may refine."""

    receive: int
    stamps: list[int]
    sample: int


class NtpTraffic:
    """Add a track to a clock log for each pair of NTP client and server."""

    def __init__(self, log: ClockLog, traffic: Traffic) -> None:
        self._log, self._traffic = log, traffic
        self._pending: dict[tuple[Hosts, int], tuple[int, int]] = {}
        self._last: dict[Hosts, _LastExchange] = {}

    def add(self, time_ns: int, packet: Packet) -> None:
        """Record a packet on NTP's port, and count it as skipped if it is too short."""
        if len(self._pending) > _MAX_PENDING:
            self._pending.clear()
        if message := ntp.decode(packet.payload):
            self._add_message(time_ns, packet.hosts, message)
        else:
            self._log.skipped += len(packet.payload) < ntp.SIZE

    def _add_message(self, time_ns: int, hosts: Hosts, message: ntp.Packet) -> None:
        """Remember a request, or match a reply with its request and add their sample."""
        self._traffic.add(f"NTP {_MODES[message.mode]}", hosts, time_ns)
        if message.mode == ntp.CLIENT:
            self._pending[hosts, message.transmit] = request_send_time(message.transmit, time_ns), 0
            if message.receive:  # an interleaved reply echoes this field instead
                self._pending[hosts, message.receive] = time_ns, message.origin
            return
        hosts = hosts[::-1]
        request = self._pending.pop((hosts, message.origin), None) if message.mode == ntp.SERVER else None
        if request is None or message.kiss or not (message.receive and message.transmit):
            return
        samples, last = self._log.track(track_name("NTP", hosts)).samples, self._last.get(hosts)
        sent_ns, previous_receive = request
        stamps = [sent_ns, ntp.from_ntp(message.receive), ntp.from_ntp(message.transmit), time_ns]
        if (
            previous_receive and last and last.receive == previous_receive
        ):  # the transmit timestamp belongs to the previous reply
            t1, t2, _, t4 = last.stamps
            samples[last.sample : last.sample + 1] = [offset_sample(t1, t2, stamps[2], t4)]
        self._last[hosts] = _LastExchange(message.receive, stamps, len(samples))
        if not previous_receive:
            samples.append(offset_sample(*stamps))


def request_send_time(stated: int, captured_ns: int) -> int:
    """Return the client's own NTP timestamp, in nanoseconds, if it is plainly on the capture's clock.

    Otherwise return the capture time, since many clients send a random number instead.
    """
    own = ntp.from_ntp(stated)
    return own if abs(captured_ns - own) < SAME_CLOCK_NS else captured_ns


def offset_sample(t1: int, t2: int, t3: int, t4: int) -> Sample:
    """Return the client's clock offset and the one-way path delay, from an exchange's timestamps in nanoseconds."""
    offset, delay = ((t1 - t2) + (t4 - t3)) / 2 / SECOND, ((t4 - t1) - (t3 - t2)) / 2 / SECOND
    return Sample(t1, OBSERVED, offset, delay, error_s=abs(offset) + abs(delay))


def track_name(protocol: str, hosts: Hosts) -> str:
    """Return a track's name, such as `NTP 10.0.0.1 to 10.0.0.2`."""
    return f"{protocol} {ipaddress.ip_address(hosts[0])} to {ipaddress.ip_address(hosts[1])}"
