"""The timed loop of a link probe, in a process of its own. It sends on schedule, and reports what happens."""

from __future__ import annotations

import contextlib
import gc
import random
from typing import Any

from truelag.core.units import MS
from truelag.probes.link.events import EVENT, LEFT, REFUSED, REPLIED, SENT, SKIPPED, TIME, UNMEASURED
from truelag.probes.link.greeting import greet
from truelag.probes.link.settings import Settings
from truelag.probes.pacing import make_waiter, schedule, take_realtime_priority
from truelag.probes.worker import Parent
from truelag.timesync.host_clock import HostClock

REPORT_EVERY_NS = 100 * MS
TOO_LATE_NS = 100 * MS  # catching up on a longer hold-up would flood the link, and measure the flood
FETCH_AFTER_NS = 200 * MS  # no later probe brings the follow-up in time, so it is asked for


def send_probes(parent: Parent, settings: list[Any]) -> None:
    """Tell the parent of the peer, then send it batches of events until it has heard enough."""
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

    def run(self) -> None:
        settings, now = self._settings, self._clock.now
        self._parent.send({"peer": self._peer, "session": self._session, "realtime": take_realtime_priority()})
        gc.disable()  # nothing here makes cycles
        start = now() + 20 * MS
        sent = 0
        for offset in schedule(settings.rate_hz, settings.duration_ns, poisson=settings.poisson):
            planned = start + offset
            if not self._listen_until(planned, interruptible=True):
                break
            if now() - planned > TOO_LATE_NS:
                self._events += EVENT.pack(SKIPPED, 0, planned, 0, 0)
            else:
                self._send(sent, planned)
                sent += 1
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
        self._events += EVENT.pack(REPLIED, t4, kernel_ns and self._clock.from_wall(kernel_ns), card_ns, len(data))
        self._events += data
        if self._may_fetch and next_send - t4 > FETCH_AFTER_NS:
            self._may_fetch = False
            self._fetch()

    def _fetch(self) -> None:
        tail = self._codec.request_tail(self._codec.full_size, fetch=True)
        with contextlib.suppress(OSError):
            self._link.send(self._codec.encode_request(UNMEASURED, self._clock.now(), self._session, tail))

    def _collect_stamps(self) -> None:
        for number, kernel_ns, card_ns in self._link.transmit_stamps():
            self._events += EVENT.pack(LEFT, number, kernel_ns and self._clock.from_wall(kernel_ns), card_ns, 0)

    def _report(self, time: int) -> None:
        self._events += EVENT.pack(TIME, time, 0, 0, 0)
        self._parent.send(bytes(self._events))
        self._events.clear()
        self._report_ns = time + REPORT_EVERY_NS
