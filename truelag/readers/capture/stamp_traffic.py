"""Find STAMP and TWAMP-light sessions in a capture.

They have no fixed port: a reply is recognised by its copy of the start of a request.
"""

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
from truelag.readers.capture.ntp_traffic import SAME_CLOCK_NS, Hosts, offset_sample, request_send_time, track_name
from truelag.readers.capture.traffic import Traffic
from truelag.readers.exchanges import round_trip_stream, with_one_way_streams
from truelag.wire import ntp, stamp
from truelag.wire.frames import Packet

_FORMAT = "STAMP capture"
_REQUEST_BYTES, _REPLY_BYTES = 14, 41
_MAX_UNANSWERED = 100_000  # packets of flows that may be something else
_Flow = tuple[Hosts, int]  # the hosts, and the sender's port


@dataclass
class _Session:
    """Hold one flow's requests, and its replies with their request's key and their capture time."""

    requests: dict[bytes, int] = field(default_factory=dict)  # capture times, by sequence number and timestamp
    replies: list[tuple[bytes, stamp.Reply, int]] = field(default_factory=list)


class StampTraffic:
    """Collect the sessions among a capture's UDP packets, and add a track to a clock log for each."""

    def __init__(self, log: ClockLog, traffic: Traffic) -> None:
        self._log, self._traffic, self._codec = log, traffic, stamp.Codec()
        self._flows: dict[_Flow, _Session] = defaultdict(_Session)
        self._unanswered = self._end_ns = 0

    def add(self, time_ns: int, packet: Packet) -> None:
        """Record a packet as a reply if it matches an earlier request, and otherwise as a possible request."""
        data, back, self._end_ns = packet.payload, packet.hosts[::-1], max(time_ns, self._end_ns)
        session, key, size = self._flows.get((back, packet.ports[1])), data[24:36], self._codec.smallest
        if session and key in session.requests and len(data) >= _REPLY_BYTES and any(key[4:]):
            reply = self._codec.decode_reply(data[:size].ljust(size))
            if reply and abs(reply.t3_ns - reply.t2_ns) < 10 * SECOND:
                session.replies.append((key, reply, time_ns))
                self._traffic.add("TWAMP sender", back, session.requests[key], reply.sender_seq)
                self._traffic.add("TWAMP reflector", packet.hosts, time_ns, reply.seq)
                t1 = request_send_time(ntp.to_ntp(reply.t1_ns), session.requests[key])
                self._log.track(track_name("TWAMP", back)).samples.append(
                    offset_sample(t1, reply.t2_ns, reply.t3_ns, time_ns)
                )
                return
        if len(data) >= _REQUEST_BYTES:
            session = self._flows[packet.hosts, packet.ports[0]]
            session.requests.setdefault(data[:12], time_ns)
            self._unanswered += not session.replies
        if self._unanswered > _MAX_UNANSWERED:
            self._flows = defaultdict(_Session, {flow: one for flow, one in self._flows.items() if one.replies})
            self._unanswered = 0

    def to_run(self, path: str, damaged: int) -> Run:
        """Return every session's streams.

        If there are several, their names begin with the hosts and the sender's port.
        """
        runs: dict[str, Run] = {}

        def iter_streams() -> Iterator[Stream]:
            for (hosts, port), session in self._flows.items():
                if session.replies and (run := _session_run(session, hosts, self._end_ns, path)):
                    runs[f"{ipaddress.ip_address(hosts[0])}:{port} to {ipaddress.ip_address(hosts[1])}/"] = run
                    yield from run.values()

        collect_within_limits(iter_streams(), path)
        streams = [_with_prefix(one, name * (len(runs) > 1)) for name, run in runs.items() for one in run.values()]
        notes = [note for run in runs.values() for note in run.notes]
        if damaged and streams:
            notes.append(
                Finding("junk", "warning", f"{count_of(damaged, 'packet')} could not be read, and were left out.")
            )
        return Run(path, streams, notes=dict.fromkeys(notes))


def _session_run(session: _Session, hosts: Hosts, end_ns: int, path: str) -> Run | None:
    """Return one session's streams, or None if no measured request was answered. `end_ns` is the capture's end."""
    keys = [key for key in session.requests if int.from_bytes(key[:4], "big") < stamp.UNMEASURED]
    row_of = {key: row for row, key in enumerate(keys)}
    answers = [(row_of[key], one.t2_ns, one.t3_ns, ns, one.seq) for key, one, ns in session.replies if key in row_of]
    if not answers:
        return None
    rows, t2, t3, t4, counts = np.array(answers, np.int64).T
    captured = np.array([session.requests[key] for key in keys], np.int64)
    stated = np.array([ntp.from_ntp(int.from_bytes(key[4:], "big")) for key in keys], np.int64)
    numbers = np.array([int.from_bytes(key[:4], "big") for key in keys], np.int64)
    numbers, _ = unwrap(numbers, numbers)
    from_sender, from_reflector = (np.median(np.abs(captured[rows] - stamps)) for stamps in (stated[rows], t2))
    notes: tuple[Finding, ...] = ()
    if from_reflector < min(from_sender, 5 * SAME_CLOCK_NS) and hosts[0] != hosts[1]:
        if from_sender > SAME_CLOCK_NS:
            return Run(path, [_forward_stream(numbers[rows], stated[rows], t2, path)])
        notes = (_capture_point_warning("may be the reflector's"),)
    elif from_sender > 5 * SAME_CLOCK_NS:
        notes = (_capture_point_warning("is not on the sender's clock"),)
    t1 = np.where(np.abs(captured - stated) < SAME_CLOCK_NS, stated, captured)
    lost = np.setdiff1d(
        np.flatnonzero(captured + (t4 - captured[rows]).max() < end_ns), rows
    )  # not those still in flight

    def padded(column: Ints) -> Ints:
        return np.append(column, np.full(len(lost), MISSING))

    # A reflector that keeps no count copies the sender's, as if every loss had been on the return path.
    extra = {"reflector_seq": padded(counts)} if np.ptp(counts - numbers[rows]) else {}
    all_rows = np.append(rows, lost)
    stamps = np.array([t1[all_rows], padded(t2), padded(t3), padded(t4)])
    return with_one_way_streams(
        path, round_trip_stream(path, numbers[all_rows], stamps, extra, details={"format": _FORMAT}, notes=notes)
    )


def _forward_stream(seq: Ints, t1: Ints, t2: Ints, path: str) -> Stream:
    """Return the forward delays, which are all that a capture at the reflector shows."""
    message = (
        "The capture is the reflector's, so it shows only the forward path. Capture at the sender for round trips."
    )
    notes = (Finding("capture-point", "warning", message),)
    records = with_losses(seq, t1, t2 - t1, None, path)
    return Stream(FORWARD, records, "one_way", "imported", details={"format": _FORMAT}, notes=notes)


def _capture_point_warning(doubt: str) -> Finding:
    """Return the warning that the capture may not have been taken at the sender."""
    message = f"The capture {doubt}. Unless it was taken at the sender, the delays lack a part of the path."
    return Finding("capture-point", "warning", message)


def _with_prefix(stream: Stream, prefix: str) -> Stream:
    """Return the stream with a prefix on its name, and on the names that it refers to."""
    return replace(stream, name=prefix + stream.name, details=prefix_references(stream.details, prefix))
