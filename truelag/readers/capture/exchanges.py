"""Requests and replies of NTP, and of TWAMP-light and STAMP, which carry the same four stamps."""

from __future__ import annotations

import ipaddress
from typing import NamedTuple

from truelag.core.clock_log import OBSERVED, ClockLog, Sample
from truelag.core.units import MS, SECOND
from truelag.readers.capture.traffic import Traffic
from truelag.wire import ntp, stamp
from truelag.wire.frames import Packet

_MODES = {1: "symmetric active", 2: "symmetric passive", ntp.CLIENT: "client", ntp.SERVER: "server", 5: "broadcast"}
_TWAMP_REPLY_BYTES = 41
_MOST_WAITING = 100_000
_Hosts = tuple[bytes, bytes]


class _Last(NamedTuple):
    """A client's latest exchange, which the next reply may improve on."""

    receive: int
    stamps: list[int]
    sample: int


class Exchanges:
    def __init__(self, log: ClockLog, traffic: Traffic) -> None:
        self._log, self._traffic = log, traffic
        self._waiting: dict[tuple[_Hosts, int | bytes], tuple[int, int]] = {}
        self._last: dict[_Hosts, _Last] = {}
        self._stamp = stamp.Codec()

    def take(self, time_ns: int, packet: Packet) -> None:
        if len(self._waiting) > _MOST_WAITING:
            self._waiting.clear()
        if ntp.PORT in packet.ports:
            if message := ntp.decode(packet.payload):
                self._ntp(time_ns, packet.hosts, message)
            else:
                self._log.skipped += len(packet.payload) < ntp.SIZE
        elif packet.hosts[0]:
            self._twamp(time_ns, packet)

    def _ntp(self, time_ns: int, hosts: _Hosts, message: ntp.Packet) -> None:
        self._traffic.take(f"NTP {_MODES[message.mode]}", hosts, time_ns)
        if message.mode == ntp.CLIENT:
            self._waiting[hosts, message.transmit] = _sent_ns(message.transmit, time_ns), 0
            if message.receive:  # an interleaved reply echoes this field instead
                self._waiting[hosts, message.receive] = time_ns, message.origin
            return
        hosts = hosts[::-1]
        request = self._waiting.pop((hosts, message.origin), None) if message.mode == ntp.SERVER else None
        if request is None or message.kiss or not (message.receive and message.transmit):
            return
        samples, last = self._log.track(_name("NTP", hosts)).samples, self._last.get(hosts)
        sent_ns, continues = request
        stamps = [sent_ns, ntp.from_ntp(message.receive), ntp.from_ntp(message.transmit), time_ns]
        if continues and last and last.receive == continues:  # its transmit stamp is the previous reply's
            t1, t2, _, t4 = last.stamps
            samples[last.sample : last.sample + 1] = [_sample(t1, t2, stamps[2], t4)]
        self._last[hosts] = _Last(message.receive, stamps, len(samples))
        if not continues:
            samples.append(_sample(*stamps))

    def _twamp(self, time_ns: int, packet: Packet) -> None:
        """These have no fixed port. A reply is known by its copy of the request's number and stamp."""
        data, back = packet.payload, packet.hosts[::-1]
        request = self._waiting.pop((back, data[24:36]), None) if len(data) >= _TWAMP_REPLY_BYTES else None
        reply = self._stamp.decode_reply(data[: self._stamp.smallest].ljust(self._stamp.smallest)) if request else None
        if request and reply and any(data[28:36]) and abs(reply.t3_ns - reply.t2_ns) < 10 * SECOND:
            self._traffic.take("TWAMP sender", back, request[0], reply.sender_seq)
            self._traffic.take("TWAMP reflector", packet.hosts, time_ns, reply.seq)
            sent_ns = _sent_ns(ntp.to_ntp(reply.t1_ns), request[0])
            self._log.track(_name("TWAMP", back)).samples.append(_sample(sent_ns, reply.t2_ns, reply.t3_ns, time_ns))
        else:
            self._waiting[packet.hosts, data[:12]] = time_ns, 0


def _sent_ns(stated: int, captured_ns: int) -> int:
    """A client's own stamp if it is plainly on the capture's clock. Many send a random number instead."""
    own = ntp.from_ntp(stated)
    return own if abs(captured_ns - own) < MS / 5 else captured_ns


def _sample(t1: int, t2: int, t3: int, t4: int) -> Sample:
    offset, delay = ((t1 - t2) + (t4 - t3)) / 2 / SECOND, ((t4 - t1) - (t3 - t2)) / 2 / SECOND
    return Sample(t1, OBSERVED, offset, delay, error_s=abs(offset) + abs(delay))


def _name(protocol: str, hosts: _Hosts) -> str:
    return f"{protocol} {ipaddress.ip_address(hosts[0])} to {ipaddress.ip_address(hosts[1])}"
