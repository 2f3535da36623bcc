"""Sessions of STAMP and TWAMP-light. They have no fixed port: a reply is known by its copy of a request's start."""

from __future__ import annotations

import ipaddress
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field, replace

import numpy as np

from truelag.core.clock_log import ClockLog
from truelag.core.counters import unwrap
from truelag.core.findings import Finding
from truelag.core.run import Run
from truelag.core.sequence import collect_within_limits, with_losses
from truelag.core.stream import Ints, Stream
from truelag.core.stream_info import FORWARD, prefix_references
from truelag.core.units import MISSING, SECOND, count_of
from truelag.readers.capture.ntp_traffic import SAME_CLOCK_NS, Hosts, sample_of, sent_at, track_name
from truelag.readers.capture.traffic import Traffic
from truelag.readers.exchanges import round_trips, with_each_way
from truelag.wire import ntp, stamp
from truelag.wire.frames import Packet

_FORMAT = "STAMP capture"
_REQUEST_BYTES, _REPLY_BYTES = 14, 41
_MAX_UNANSWERED = 100_000  # packets of flows that may be something else
_Flow = tuple[Hosts, int]  # with the sender's port


@dataclass
class _Session:
    requests: dict[bytes, int] = field(default_factory=dict)  # when each was captured, by its number and stamp
    replies: list[tuple[bytes, stamp.Reply, int]] = field(default_factory=list)


class StampTraffic:
    def __init__(self, log: ClockLog, traffic: Traffic) -> None:
        self._log, self._traffic, self._codec = log, traffic, stamp.Codec()
        self._flows: dict[_Flow, _Session] = defaultdict(_Session)
        self._unanswered = self._end_ns = 0

    def take(self, time_ns: int, packet: Packet) -> None:
        data, back, self._end_ns = packet.payload, packet.hosts[::-1], max(time_ns, self._end_ns)
        session, key, size = self._flows.get((back, packet.ports[1])), data[24:36], self._codec.smallest
        if session and key in session.requests and len(data) >= _REPLY_BYTES and any(key[4:]):
            reply = self._codec.decode_reply(data[:size].ljust(size))
            if reply and abs(reply.t3_ns - reply.t2_ns) < 10 * SECOND:
                session.replies.append((key, reply, time_ns))
                self._traffic.take("TWAMP sender", back, session.requests[key], reply.sender_seq)
                self._traffic.take("TWAMP reflector", packet.hosts, time_ns, reply.seq)
                t1 = sent_at(ntp.to_ntp(reply.t1_ns), session.requests[key])
                self._log.track(track_name("TWAMP", back)).samples.append(
                    sample_of(t1, reply.t2_ns, reply.t3_ns, time_ns)
                )
                return
        if len(data) >= _REQUEST_BYTES:
            session = self._flows[packet.hosts, packet.ports[0]]
            session.requests.setdefault(data[:12], time_ns)
            self._unanswered += not session.replies
        if self._unanswered > _MAX_UNANSWERED:
            self._flows = defaultdict(_Session, {flow: one for flow, one in self._flows.items() if one.replies})
            self._unanswered = 0

    def as_run(self, path: str, damaged: int) -> Run:
        """Several sessions' streams are named after their hosts, and the sender's port."""
        runs: dict[str, Run] = {}

        def each_stream() -> Iterator[Stream]:
            for (hosts, port), session in self._flows.items():
                if session.replies and (run := _run_of(session, hosts, self._end_ns, path)):
                    runs[f"{ipaddress.ip_address(hosts[0])}:{port} to {ipaddress.ip_address(hosts[1])}/"] = run
                    yield from run.values()

        collect_within_limits(each_stream(), path)
        streams = [_named(one, name * (len(runs) > 1)) for name, run in runs.items() for one in run.values()]
        notes = [note for run in runs.values() for note in run.notes]
        if damaged and streams:
            notes.append(
                Finding("junk", "warning", f"{count_of(damaged, 'packet')} could not be read, and were left out.")
            )
        return Run(path, streams, notes=dict.fromkeys(notes))


def _run_of(session: _Session, hosts: Hosts, end_ns: int, path: str) -> Run | None:
    keys = [key for key in session.requests if int.from_bytes(key[:4], "big") < stamp.UNMEASURED]
    row_of = {key: row for row, key in enumerate(keys)}
    answers = [(row_of[key], one.t2_ns, one.t3_ns, ns, one.seq) for key, one, ns in session.replies if key in row_of]
    if not answers:
        return None
    rows, t2, t3, t4, counts = np.array(answers).T
    seen = np.array([session.requests[key] for key in keys])
    stated = np.array([ntp.from_ntp(int.from_bytes(key[4:], "big")) for key in keys])
    numbers = np.array([int.from_bytes(key[:4], "big") for key in keys])
    numbers, _ = unwrap(numbers, numbers)
    from_sender, from_reflector = (np.median(np.abs(seen[rows] - stamps)) for stamps in (stated[rows], t2))
    notes: tuple[Finding, ...] = ()
    if from_reflector < min(from_sender, 5 * SAME_CLOCK_NS) and hosts[0] != hosts[1]:
        if from_sender > SAME_CLOCK_NS:
            return Run(path, [_way_out(numbers[rows], stated[rows], t2, path)])
        notes = (_elsewhere("may be the reflector's"),)
    elif from_sender > 5 * SAME_CLOCK_NS:
        notes = (_elsewhere("is not on the sender's clock"),)
    t1 = np.where(np.abs(seen - stated) < SAME_CLOCK_NS, stated, seen)
    lost = np.setdiff1d(np.flatnonzero(seen + (t4 - seen[rows]).max() < end_ns), rows)  # not those still under way

    def padded(column: Ints) -> Ints:
        return np.append(column, np.full(len(lost), MISSING))

    # A reflector that keeps no count copies the sender's, as if every loss had been on the way back.
    extra = {"reflector_seq": padded(counts)} if np.ptp(counts - numbers[rows]) else {}
    every = np.append(rows, lost)
    stamps = np.array([t1[every], padded(t2), padded(t3), padded(t4)])
    return with_each_way(
        path, round_trips(path, numbers[every], stamps, extra, details={"format": _FORMAT}, notes=notes)
    )


def _way_out(seq: Ints, t1: Ints, t2: Ints, path: str) -> Stream:
    message = "The capture is the reflector's, so it shows only the way out. Capture at the sender for round trips."
    notes = (Finding("capture-point", "warning", message),)
    records = with_losses(seq, t1, t2 - t1, None, path)
    return Stream(FORWARD, records, "one_way", "imported", details={"format": _FORMAT}, notes=notes)


def _elsewhere(doubt: str) -> Finding:
    message = f"The capture {doubt}. Unless it was taken at the sender, the delays lack a part of the way."
    return Finding("capture-point", "warning", message)


def _named(stream: Stream, prefix: str) -> Stream:
    return replace(stream, name=prefix + stream.name, details=prefix_references(stream.details, prefix))
