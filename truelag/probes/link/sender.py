"""Run the timed loop of a link probe in a process of its own. It sends on schedule, and reports each event."""

from __future__ import annotations

import contextlib
import gc
import random
from typing import TypedDict

from truelag.core.units import MS, SECOND
from truelag.probes.link.events import EVENT, LEFT, REFUSED, REPLIED, SENT, SKIPPED, TIME, WALL
from truelag.probes.link.handshake import Peer, connect, make_codec
from truelag.probes.link.ntp_client import max_polite_rate
from truelag.probes.link.spec import NTP, SPECS
from truelag.probes.options import POISSON, RATE, SIZE
from truelag.probes.settings import Settings, SettingsJson
from truelag.system.pacing import MAX_LATENESS_NS, make_waiter, schedule, take_realtime_priority
from truelag.system.worker import Parent
from truelag.timesync.host_clock import HostClock
from truelag.wire.stamp import UNMEASURED

REPORT_EVERY_NS = 250 * MS
"""A report costs as much CPU as ten probes. This is over a run's `SYNC_EVERY_S`, so each reaches the disk at once."""
_REPORT_AT_END_EVERY_NS = 50 * MS  # the parent is then waiting for the last replies
FETCH_AFTER_NS = 200 * MS
"""If the next probe is further off than this, the reflector's follow-up is requested in a packet of its own."""
_NTP_MIN_INTERVAL_NS = 2 * SECOND  # the minimum time between requests that ntpd allows, where it limits them


class Handshake(TypedDict):
    """Describe the sender's first message to its parent."""

    peer: Peer  # JSON turns it into a list
    session: int
    realtime: bool  # whether the sender got real-time priority
    rate_hz: float  # lower than the rate asked for, if an NTP server needs that
    anchor_ns: int | None


def send_probes(parent: Parent, scheme: str, settings: SettingsJson) -> None:
    """Send the parent a `Handshake`, wait for its reply, and then send it batches of events.

    The parent ends this process when it has received enough.
    """
    (spec,) = (one for one in SPECS if one.scheme == scheme)  # importing the registry would slow the start by half
    _Sender(parent, Settings(spec, **settings)).run()


class _Sender:
    """Send probes and receive replies, and log both as packed events."""

    def __init__(self, parent: Parent, settings: Settings) -> None:
        self._parent, self._settings = parent, settings
        self._clock = HostClock()
        self._codec = make_codec(settings)
        self._session = random.randrange(1, 1 << 16)
        self._link, self._peer = connect(settings, self._session, self._clock)
        self._waiter = make_waiter(self._clock.now)
        self._waiter.watch(self._link.socket)
        self._tail = self._codec.request_tail(settings[SIZE])
        self._events = bytearray()
        self._report_ns, self._report_every_ns = 0, REPORT_EVERY_NS
        self._may_fetch = False
        self._wall_offset_ns = self._period_ns = 0
        self._is_ntp = settings.spec is NTP
        self._backoff_ns = self._backoff_until = 0  # set by an NTP server's kiss-of-death
        self._is_denied = False

    def run(self) -> None:
        settings, now = self._settings, self._clock.now
        rate_hz = min(settings[RATE], max_polite_rate(self._peer.address)) if self._is_ntp else settings[RATE]
        self._period_ns = round(SECOND / rate_hz)
        realtime = take_realtime_priority()
        anchor_ns = self._clock.shared_anchor_ns
        handshake = Handshake(
            peer=self._peer, session=self._session, realtime=realtime, rate_hz=rate_hz, anchor_ns=anchor_ns
        )
        self._parent.send(dict(handshake))
        self._parent.heard.get()
        gc.disable()  # nothing here creates reference cycles
        start = now() + (min(self._period_ns, _NTP_MIN_INTERVAL_NS) if self._is_ntp else 20 * MS)
        sent = 0
        for offset in schedule(rate_hz, settings.duration_ns, poisson=settings[POISSON]):
            planned = start + offset
            if not self._listen_until(planned, interruptible=True):
                break
            if planned < self._backoff_until:
                continue
            if now() - planned > MAX_LATENESS_NS:
                self._events += EVENT.pack(SKIPPED, 0, planned, 0, 0)
            else:
                self._send(sent, planned)
                sent += 1
                self._backoff_until = planned + self._backoff_ns
        if self._may_fetch:  # the last reply may have arrived already
            self._fetch_follow_up()
        self._report_every_ns = _REPORT_AT_END_EVERY_NS
        self._report(now())
        self._parent.send({"sent": sent})
        self._listen_until(1 << 63, interruptible=False)  # for late replies, until the parent ends this process

    def _send(self, number: int, planned: int) -> None:
        """Send the probe with this number, which was due at the time `planned`."""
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
        self._collect_send_timestamps()
        self._may_fetch = self._peer.is_truelag

    def _listen_until(self, deadline: int, *, interruptible: bool) -> bool:
        """Receive replies until the deadline, and one more if it is waiting. Return False if the probe must stop."""
        now = self._clock.now
        while True:
            if self._waiter.wait(deadline if deadline < self._report_ns else self._report_ns):
                self._receive(deadline)
            if interruptible and self._is_denied:
                return False
            time = now()
            if time >= self._report_ns:
                self._report(time)
                if interruptible and self._parent.stop.is_set():
                    return False
            if time >= deadline:
                return True

    def _receive(self, next_send: int) -> None:
        """Log the send timestamps that are waiting, and then one reply if there is one."""
        try:
            datagram = self._link.receive(self._codec.full_size)
        except OSError:  # an ICMP error: its probe will count as lost
            return
        t4 = self._clock.now()
        if datagram is None or self._link.awaits_timestamps:  # those of a queued probe may be waiting beside its reply
            self._collect_send_timestamps()
        if datagram is None:
            return
        data, _, kernel_ns, card_ns, _ = datagram
        kernel_ns = self._clock.from_wall(kernel_ns)
        if (wall_offset_ns := self._clock.lead_ns) != self._wall_offset_ns:
            self._wall_offset_ns = wall_offset_ns
            self._events += EVENT.pack(WALL, wall_offset_ns, 0, 0, 0)
        self._events += EVENT.pack(REPLIED, t4, kernel_ns, card_ns, len(data))
        self._events += data
        if self._is_ntp:
            self._obey_kiss(data, t4)
        if self._may_fetch and next_send - t4 > FETCH_AFTER_NS:
            self._may_fetch = False
            self._fetch_follow_up()

    def _obey_kiss(self, data: bytes, now: int) -> None:
        """Obey an NTP kiss-of-death. Each RATE at least halves the rate, and any other code ends the probe."""
        reply = self._codec.decode_reply(data)
        if reply is not None and reply.kiss and reply.session == self._session:
            self._backoff_ns = max(2 * self._backoff_ns, 2 * self._period_ns, _NTP_MIN_INTERVAL_NS)
            self._backoff_until = now + self._backoff_ns
            self._is_denied = self._is_denied or reply.kiss != "RATE"

    def _fetch_follow_up(self) -> None:
        """Ask the reflector for the send timestamp of its last reply, in a packet that is not measured."""
        tail = self._codec.request_tail(self._codec.full_size, fetch=True)
        with contextlib.suppress(OSError):
            self._link.send(self._codec.encode_request(UNMEASURED, self._clock.now(), self._session, tail))

    def _collect_send_timestamps(self) -> None:
        for number, kernel_ns, card_ns in self._link.transmit_timestamps():
            self._events += EVENT.pack(LEFT, number, self._clock.from_wall(kernel_ns), card_ns, 0)

    def _report(self, time: int) -> None:
        """Send the events so far to the parent."""
        self._events += EVENT.pack(TIME, time, 0, 0, 0)
        self._parent.send(bytes(self._events))
        self._events.clear()
        self._report_ns = time + self._report_every_ns
