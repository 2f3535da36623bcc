"""Requests and replies of NTP."""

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
_MAX_WAITING = 100_000
Hosts = tuple[bytes, bytes]


class _Last(NamedTuple):
    """A client's latest exchange, which the next reply may improve on."""

    receive: int
    stamps: list[int]
    sample: int


class NtpTraffic:
    def __init__(self, log: ClockLog, traffic: Traffic) -> None:
        self._log, self._traffic = log, traffic
        self._waiting: dict[tuple[Hosts, int], tuple[int, int]] = {}
        self._last: dict[Hosts, _Last] = {}

    def take(self, time_ns: int, packet: Packet) -> None:
        if len(self._waiting) > _MAX_WAITING:
            self._waiting.clear()
        if message := ntp.decode(packet.payload):
            self._ntp(time_ns, packet.hosts, message)
        else:
            self._log.skipped += len(packet.payload) < ntp.SIZE

    def _ntp(self, time_ns: int, hosts: Hosts, message: ntp.Packet) -> None:
        self._traffic.take(f"NTP {_MODES[message.mode]}", hosts, time_ns)
        if message.mode == ntp.CLIENT:
            self._waiting[hosts, message.transmit] = sent_at(message.transmit, time_ns), 0
            if message.receive:  # an interleaved reply echoes this field instead
                self._waiting[hosts, message.receive] = time_ns, message.origin
            return
        hosts = hosts[::-1]
        request = self._waiting.pop((hosts, message.origin), None) if message.mode == ntp.SERVER else None
        if request is None or message.kiss or not (message.receive and message.transmit):
            return
        samples, last = self._log.track(track_name("NTP", hosts)).samples, self._last.get(hosts)
        sent_ns, continues = request
        stamps = [sent_ns, ntp.from_ntp(message.receive), ntp.from_ntp(message.transmit), time_ns]
        if continues and last and last.receive == continues:  # its transmit stamp is the previous reply's
            t1, t2, _, t4 = last.stamps
            samples[last.sample : last.sample + 1] = [sample_of(t1, t2, stamps[2], t4)]
        self._last[hosts] = _Last(message.receive, stamps, len(samples))
        if not continues:
            samples.append(sample_of(*stamps))


def sent_at(stated: int, captured_ns: int) -> int:
    """A client's own stamp if it is plainly on the capture's clock. Many send a random number instead."""
    own = ntp.from_ntp(stated)
    return own if abs(captured_ns - own) < SAME_CLOCK_NS else captured_ns


def sample_of(t1: int, t2: int, t3: int, t4: int) -> Sample:
    offset, delay = ((t1 - t2) + (t4 - t3)) / 2 / SECOND, ((t4 - t1) - (t3 - t2)) / 2 / SECOND
    return Sample(t1, OBSERVED, offset, delay, error_s=abs(offset) + abs(delay))


def track_name(protocol: str, hosts: Hosts) -> str:
    return f"{protocol} {ipaddress.ip_address(hosts[0])} to {ipaddress.ip_address(hosts[1])}"
