"""Turn a link probe's events into the records of its streams. This uses no socket or clock: events carry the time."""

from __future__ import annotations

import os
import struct
from collections import Counter, OrderedDict, deque
from typing import NamedTuple

from truelag.core.findings import Finding
from truelag.core.running_quantiles import RunningQuantiles
from truelag.core.units import MISSING, MS, SECOND, count_of
from truelag.probes.link.events import LEFT, REFUSED, REPLIED, SENT, SKIPPED, TIME, WALL, read_events
from truelag.probes.link.handshake import AnyCodec, Peer
from truelag.probes.link.icmp_client import IcmpCodec
from truelag.probes.link.ntp_client import KISS_MESSAGES
from truelag.wire.stamp import UNMEASURED, Reply

HOLD_NS = 400 * MS
"""The longest wait for a reply or a follow-up. An unanswered probe is then written as lost, and again if it returns."""

POINTS = ("t1", "t2", "t3", "t4")
_COMMON = ("seq", "sent_ns", "delay_ns")
_EXCHANGE = (*_COMMON, *(f"{point}_ns" for point in POINTS), "reflector_seq")
_CLOCKS = ("lead_here_ns", "lead_there_ns", "error_here_ns", "error_there_ns")
_CARD = tuple(f"card_{point}_ns" for point in POINTS)
_MAX_RETAINED, _MAX_UNMATCHED = 65536, 1024
_RETENTION_NS = 60 * SECOND  # otherwise weeks of losses would fill memory up to the limit
_MAX_TIME_NS = 2**62
_NO_TIMES = (MISSING, MISSING, MISSING)

# Bits of the column `stamped`: which timestamps are the kernel's, and at which ends the network card's pair was used.
KERNEL_T1, KERNEL_T2, KERNEL_T3, KERNEL_T4, CARD_HERE, CARD_THERE = (1 << bit for bit in range(6))


class _Probe:
    """Hold a sent probe's number, and its send time according to the program, the kernel and the network card."""

    __slots__ = ("card_ns", "kernel_ns", "number", "t1_ns")

    def __init__(self, number: int, t1_ns: int) -> None:
        self.number, self.t1_ns, self.kernel_ns, self.card_ns = number, t1_ns, 0, 0


class _Exchange(NamedTuple):
    """Hold a probe and its reply while they wait for the reply's follow-up."""

    probe: _Probe
    reply: Reply
    t4_ns: int
    kernel_ns: int
    card_ns: int
    shift_ns: int  # subtracting this removes the steps and slewing of the reflector's wall clock
    clocks: tuple[int, int, int, int]  # the values of the columns `_CLOCKS`


class LinkAccounting:
    """Match replies to probes, in memory that does not grow with the length of the run.

    Attributes:
        columns: the column names of each stream.
        anchor_there_ns: the constant offset of the recorded reflector timestamps from the reflector's raw clock.
        error_ns: the stated maximum error of this host's clock, which the caller sets; None if it is not synchronised.
        sent, lost, rtt: the counts and round-trip quantiles so far.
        now_ns: the sender's time at its last report.
    """

    def __init__(self, codec: AnyCodec, session: int, peer: Peer) -> None:
        self._codec, self._session, self._peer = codec, session, peer
        self.columns = {
            "rtt": (*_EXCHANGE, *_CLOCKS),
            "rtt_wire": (*_EXCHANGE, "stamped", *(_CARD if peer.hardware else ())),
            "send_lateness": _COMMON,
        }
        self._pack = {name: struct.Struct(f"<{len(columns)}q").pack for name, columns in self.columns.items()}
        self._records = {name: bytearray() for name in self.columns}
        self._waiting: OrderedDict[int, _Probe] = OrderedDict()
        self._overdue: OrderedDict[int, _Probe] = OrderedDict()
        self._exchanges: deque[_Exchange] = deque()
        self._follow_ups: OrderedDict[int, tuple[int, int]] = OrderedDict()  # the kernel's and the card's t3
        self._stamped: Counter[int] = Counter()
        self._refusals: Counter[int] = Counter()
        self._kisses: Counter[str] = Counter()
        self._slots = self._invalid_holds = self._invalid_replies = self._wall_offset_ns = 0
        self.anchor_there_ns: int | None = None
        self.error_ns: int | None = None
        self.sent = self.lost = self.now_ns = 0
        self.rtt = RunningQuantiles()

    def read(self, batch: bytes) -> dict[str, bytes]:
        """Process a batch of events, and return each stream's new records."""
        for kind, first, second, third, payload in read_events(batch):
            if kind == REPLIED:
                self._handle_reply(payload, first, second, third)
            elif kind == LEFT:
                probe = self._waiting.get(first) or self._overdue.get(first)
                if probe is not None:
                    probe.kernel_ns, probe.card_ns = second or probe.kernel_ns, third or probe.card_ns
            elif kind in (SENT, SKIPPED):
                lateness = third - second if kind == SENT else MISSING
                self._records["send_lateness"] += self._pack["send_lateness"](self._slots, second, lateness)
                self._slots += 1
                if kind == SENT:
                    self._waiting[first] = _Probe(first, third)
                    self.sent += 1
            elif kind == REFUSED:
                self._refusals[first] += 1
            elif kind == WALL:
                self._wall_offset_ns = first
            elif kind == TIME:
                self.now_ns = first
        return self._flush(self.now_ns - HOLD_NS)

    def finish(self) -> dict[str, bytes]:
        """Return each stream's remaining records, with every unanswered probe as lost."""
        return self._flush(1 << 63)

    def awaits(self, since_ns: int) -> bool:
        """Return whether a follow-up, or the reply to a probe sent at or after `since_ns`, is outstanding."""
        newest = (next(reversed(probes.values())) for probes in (self._waiting, self._overdue) if probes)
        return bool(self._exchanges) or any(probe.t1_ns >= since_ns for probe in newest)

    def timestamps(self) -> dict[str, str]:
        """Return the source of most of `rtt_wire`'s timestamps at each point, such as "kernel" for "t1"."""
        commonest = max(self._stamped, key=self._stamped.__getitem__, default=0)
        there = "user" if self._peer.is_truelag else "reflector"
        points = ((CARD_HERE, "user"), (CARD_THERE, there), (CARD_THERE, there), (CARD_HERE, "user"))
        return {
            point: "hardware" if commonest & card else "kernel" if commonest & (1 << bit) else otherwise
            for bit, (point, (card, otherwise)) in enumerate(zip(POINTS, points))
            if point in ("t1", "t4") or not isinstance(self._codec, IcmpCodec)
        }

    @property
    def got_kiss_of_death(self) -> bool:
        """Return whether an NTP server has sent a kiss-of-death."""
        return bool(self._kisses)

    def notes(self) -> list[Finding]:
        """Return the findings about send errors, kiss-of-death packets and invalid reflector timestamps."""
        notes = [
            Finding(
                "send-errors",
                "warning",
                f"This host refused to send {count_of(count, 'probe')} ({os.strerror(code)}). They count as lost.",
            )
            for code, count in self._refusals.items()
        ]
        for kiss, count in self._kisses.items():
            done = "The probe slowed down" if kiss == "RATE" else "The probe stopped"
            message = f"{done}, and {count_of(count, 'request')} got no time: {KISS_MESSAGES[kiss]}"
            notes.append(Finding("kiss-of-death", "warning", message))
        if self._invalid_holds:
            message = (
                f"For {count_of(self._invalid_holds, 'probe')} the reflector stated an impossible holding time, "
                "which was not subtracted. Its clock is coarse, or was stepped."
            )
            notes.append(Finding("reflector-stamps", "warning", message))
        if self._invalid_replies:
            message = f"{count_of(self._invalid_replies, 'probe')} had invalid timestamps, and count as lost."
            notes.append(Finding("reflector-stamps", "warning", message))
        return notes

    def _handle_reply(self, packet: bytes, t4_ns: int, kernel_ns: int, card_ns: int) -> None:
        """Match a reply to its probe, and keep the follow-up that it carries for an earlier reply."""
        reply = self._codec.decode_reply(packet)
        if reply is None or reply.session not in (self._session, 0):  # RFC 8762 alone has no session field
            return
        if not self._has_valid_timestamps(reply):
            self._invalid_replies += 1
            return
        if self.anchor_there_ns is None:
            self.anchor_there_ns = reply.lead_ns
        shift = 0 if reply.lead_ns is None else reply.lead_ns - (self.anchor_there_ns or 0)
        if reply.follow_up is not None:
            follow_up_seq, transmit_ns, card_transmit_ns = reply.follow_up
            self._follow_ups[follow_up_seq] = transmit_ns and transmit_ns - shift, card_transmit_ns
        number = self.sent - 1 - (self.sent - 1 - reply.sender_seq) % UNMEASURED
        if reply.sender_seq & UNMEASURED or number < 0:
            return
        probe = self._waiting.pop(number, None)
        if probe is None and (probe := self._overdue.pop(number, None)) is not None:
            self.lost -= 1
        if reply.kiss:  # neither an answer nor a loss
            self._kisses[reply.kiss] += 1
            return
        if probe is None and not reply.t1_ns:
            return
        if probe is None:  # a duplicate, or too late to be retained: the reply echoes the send time
            probe = _Probe(number, reply.t1_ns)
        clocks = (
            self._wall_offset_ns,
            MISSING if reply.lead_ns is None else shift,
            MISSING if self.error_ns is None else self.error_ns,
            MISSING if reply.error_ns is None else min(reply.error_ns, _MAX_TIME_NS // 4),
        )
        self._exchanges.append(_Exchange(probe, reply, t4_ns, kernel_ns, card_ns, shift, clocks))

    def _has_valid_timestamps(self, reply: Reply) -> bool:
        """Return whether a reply's untrusted timestamps can be put on one clock within int64."""
        lead_ns = reply.lead_ns or 0
        shift = 0 if self.anchor_there_ns is None or reply.lead_ns is None else lead_ns - self.anchor_there_ns
        low, high = shift - _MAX_TIME_NS, shift + _MAX_TIME_NS
        program_ns, kernel_ns, _ = reply.arrival or _NO_TIMES
        _, transmit_ns, _ = reply.follow_up or _NO_TIMES
        for stamp in (reply.t2_ns, reply.t3_ns, program_ns, kernel_ns, transmit_ns):
            if not low < stamp < high and stamp != MISSING:
                return False
        return abs(lead_ns) < _MAX_TIME_NS and abs(shift) < _MAX_TIME_NS

    def _flush(self, before_ns: int) -> dict[str, bytes]:
        """Write what is complete or has waited since before `before_ns`, and return each stream's new records."""
        exchanges = self._exchanges
        while exchanges:
            reply = exchanges[0].reply
            follow_up = self._follow_ups.pop(reply.seq, None)
            if follow_up is None and (reply.arrival or reply.follow_up) and exchanges[0].t4_ns >= before_ns:
                break
            self._write(exchanges.popleft(), *follow_up or (0, 0))
        while self._waiting and next(iter(self._waiting.values())).t1_ns < before_ns:
            number, probe = self._waiting.popitem(last=False)
            self._overdue[number] = probe
            if len(self._overdue) > _MAX_RETAINED:
                self._overdue.popitem(last=False)
            self.lost += 1
            for name, t1_ns in (("rtt", probe.t1_ns), ("rtt_wire", probe.kernel_ns or probe.t1_ns)):
                unknown = [MISSING] * (len(self.columns[name]) - 4)
                self._records[name] += self._pack[name](number, probe.t1_ns, MISSING, t1_ns, *unknown)
        while self._overdue and next(iter(self._overdue.values())).t1_ns < self.now_ns - _RETENTION_NS:
            self._overdue.popitem(last=False)
        while len(self._follow_ups) > len(exchanges) + _MAX_UNMATCHED:  # of replies that were lost
            self._follow_ups.popitem(last=False)
        records, self._records = self._records, {name: bytearray() for name in self.columns}
        return {name: bytes(data) for name, data in records.items()}

    def _write(self, exchange: _Exchange, k3: int, card3: int) -> None:
        """Append an exchange's records to `rtt` and `rtt_wire`. `k3` and `card3` are its follow-up's timestamps."""
        probe, reply, t4, k4, card4, shift, clocks = exchange
        t2, k2, card2 = reply.arrival or (reply.t2_ns, 0, 0)
        t1, t2, k2, t3 = probe.t1_ns, t2 - shift, k2 and k2 - shift, reply.t3_ns - shift
        held = t3 - t2
        if not 0 <= held <= t4 - t1:
            self._invalid_holds += 1
            held = 0
        count = reply.seq if self._peer.counts else MISSING
        self._records["rtt"] += self._pack["rtt"](probe.number, t1, t4 - t1 - held, t1, t2, t3, t4, count, *clocks)
        self.rtt.add(t4 - t1 - held)

        # A kernel or card timestamp replaces the program's wherever there is one, as long as the result is possible.
        k1 = probe.kernel_ns
        stamped = (k1 and KERNEL_T1) | (k2 and KERNEL_T2) | (k3 and KERNEL_T3) | (k4 and KERNEL_T4)
        wire = (k1 or t1, k2 or t2, k3 or t3, k4 or t4)
        here, there = wire[3] - wire[0], wire[2] - wire[1]
        if probe.card_ns and card4:  # each card has its own clock, so only the difference of its pair is useful
            here, stamped = card4 - probe.card_ns, stamped | CARD_HERE
        if card2 and card3:
            there, stamped = card3 - card2, stamped | CARD_THERE
        if not 0 <= there <= here <= t4 - t1:
            wire, here, there, stamped = (t1, t2, t3, t4), t4 - t1, held, 0
        self._stamped[stamped] += 1
        cards = [card or MISSING for card in (probe.card_ns, card2, card3, card4)] if self._peer.hardware else ()
        self._records["rtt_wire"] += self._pack["rtt_wire"](
            probe.number, t1, here - there, *wire, count, stamped, *cards
        )
