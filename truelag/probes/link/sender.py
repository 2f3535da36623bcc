"""The timed loop of a link probe, in a process of its own. It sends on schedule, and reports what happens."""

from __future__ import annotations

import contextlib
import gc
import random
from typing import Any

from truelag.core.units import MS, SECOND
from truelag.probes.link.events import EVENT, LEFT, REFUSED, REPLIED, SENT, SKIPPED, TIME, WALL
from truelag.probes.link.handshake import greet
from truelag.probes.link.ntp_client import polite_rate
from truelag.probes.settings import Settings
from truelag.system.pacing import TOO_LATE_NS, make_waiter, schedule, take_realtime_priority
from truelag.system.worker import Parent
from truelag.timesync.host_clock import HostClock
from truelag.wire.stamp import UNMEASURED

REPORT_EVERY_NS = 100 * MS
FETCH_AFTER_NS = 200 * MS  # no later probe brings the follow-up in time, so it is asked for
_NTP_HEADWAY_NS = 2 * SECOND  # the least time between requests that ntpd allows, where it limits them


def send_probes(parent: Parent, settings: list[Any]) -> None:
    """Tell the parent of the peer, wait for its word, then send it batches of events until it has heard enough."""
    _Sender(parent, Settings(*settings)).run()


class _Sender:
    def __init__(self, parent: Parent, settings: Settings) -> None:
        self._parent, self._settings = parent, settings
        self._clock = HostClock()
        self._codec = settings.codec()
        self._session = random.randrange(1, 1 << 16)
        self._link, self._peer = greet(settings, self._session, self._clock)
        self._waiter = make_waiter(self._clock.now)
        self._waiter.watch(self._link.socket)
        self._tail = self._codec.request_tail(settings.size)
        self._events = bytearray()
        self._report_ns = 0
        self._may_fetch = False
        self._lead = self._period_ns = 0
        self._is_ntp = settings.is_ntp
        self._quiet_ns = self._quiet_until = 0  # as an NTP server has asked
        self._dismissed = False

    def run(self) -> None:
        settings, now = self._settings, self._clock.now
        rate_hz = min(settings.rate_hz, polite_rate(self._peer.address)) if self._is_ntp else settings.rate_hz
        self._period_ns = round(SECOND / rate_hz)
        realtime = take_realtime_priority()
        about = {"realtime": realtime, "rate_hz": rate_hz, "anchor_ns": self._clock.shared_anchor_ns}
        self._parent.send({"peer": self._peer, "session": self._session, **about})
        self._parent.heard.get()
        gc.disable()  # nothing here makes cycles
        start = now() + (min(self._period_ns, _NTP_HEADWAY_NS) if self._is_ntp else 20 * MS)
        sent = 0
        for offset in schedule(rate_hz, settings.duration_ns, poisson=settings.poisson):
            planned = start + offset
            if not self._listen_until(planned, interruptible=True):
                break
            if planned < self._quiet_until:
                continue
            if now() - planned > TOO_LATE_NS:
                self._events += EVENT.pack(SKIPPED, 0, planned, 0, 0)
            else:
                self._send(sent, planned)
                sent += 1
                self._quiet_until = planned + self._quiet_ns
        if self._may_fetch:  # the last reply may be in already
            self._fetch()
        self._report(now())
        self._parent.send({"sent": sent})
        self._listen_until(1 << 63, interruptible=False)  # for late replies, until the parent ends this process

    def _send(self, number: int, planned: int) -> None:
        t1 = self._clock.now()
        packet = self._codec.encode_request(number % UNMEASURED, t1, self._session, self._tail)
        try:
            try:
                self._link.send(packet, number)
            except ConnectionError:  # an earlier packet's ICMP error, reported in place of sending this one
                self._link.send(packet, number)
        except OSError as error:
            self._events += EVENT.pack(REFUSED, error.errno or 0, 0, 0, 0)
        self._events += EVENT.pack(SENT, number, planned, t1, 0)
        self._collect_stamps()
        self._may_fetch = self._peer.is_truelag

    def _listen_until(self, deadline: int, *, interruptible: bool) -> bool:
        """Take replies until the deadline, and one that waits even after it. False if asked to stop."""
        now = self._clock.now
        while True:
            if self._waiter.wait(deadline if deadline < self._report_ns else self._report_ns):
                self._receive(deadline)
            if interruptible and self._dismissed:
                return False
            time = now()
            if time >= self._report_ns:
                self._report(time)
                if interruptible and self._parent.stop.is_set():
                    return False
            if time >= deadline:
                return True

    def _receive(self, next_send: int) -> None:
        try:
            datagram = self._link.receive(self._codec.full_size)
        except OSError:  # an ICMP error: its probe will count as lost
            return
        t4 = self._clock.now()
        if datagram is None:
            self._collect_stamps()
            return
        data, _, kernel_ns, card_ns, _ = datagram
        kernel_ns = self._clock.from_wall(kernel_ns)
        if (lead := self._clock.lead_ns) != self._lead:
            self._lead = lead
            self._events += EVENT.pack(WALL, lead, 0, 0, 0)
        self._events += EVENT.pack(REPLIED, t4, kernel_ns, card_ns, len(data))
        self._events += data
        if self._is_ntp:
            self._heed(data, t4)
        if self._may_fetch and next_send - t4 > FETCH_AFTER_NS:
            self._may_fetch = False
            self._fetch()

    def _heed(self, data: bytes, now: int) -> None:
        """Each RATE at least halves the rate. Any other kiss-of-death ends the probe."""
        reply = self._codec.decode_reply(data)
        if reply is not None and reply.kiss and reply.session == self._session:
            self._quiet_ns = max(2 * self._quiet_ns, 2 * self._period_ns, _NTP_HEADWAY_NS)
            self._quiet_until = now + self._quiet_ns
            self._dismissed = self._dismissed or reply.kiss != "RATE"

    def _fetch(self) -> None:
        tail = self._codec.request_tail(self._codec.full_size, fetch=True)
        with contextlib.suppress(OSError):
            self._link.send(self._codec.encode_request(UNMEASURED, self._clock.now(), self._session, tail))

    def _collect_stamps(self) -> None:
        for number, kernel_ns, card_ns in self._link.transmit_stamps():
            self._events += EVENT.pack(LEFT, number, self._clock.from_wall(kernel_ns), card_ns, 0)

    def _report(self, time: int) -> None:
        self._events += EVENT.pack(TIME, time, 0, 0, 0)
        self._parent.send(bytes(self._events))
        self._events.clear()
        self._report_ns = time + REPORT_EVERY_NS
