"""Compute offsets and path delays from PTP messages, as a slave at the point of capture would."""

from __future__ import annotations

from collections import defaultdict
from statistics import median

from truelag.core.clock_log import OBSERVED, ClockLog, Sample
from truelag.core.units import SECOND
from truelag.readers.capture.traffic import Traffic
from truelag.wire import ptp
from truelag.wire.ptp import Message

_Port = tuple[int, int, bytes]  # a profile, a domain and a port's identity
_RESPONSES = (ptp.DELAY_RESP, ptp.PDELAY_RESP, ptp.PDELAY_RESP_FOLLOW_UP)
_MAX_EXCHANGE_NS = 10 * SECOND  # sequence numbers wrap, so an older message is no partner


class PtpTraffic:
    """Add a track to a clock log for each PTP domain. Call `finish` after the last message."""

    def __init__(self, log: ClockLog, traffic: Traffic) -> None:
        self._log, self._traffic = log, traffic
        self._pending: dict[tuple[str, _Port, int], tuple[int, Message]] = {}
        # Each Sync's capture time, and that minus the master's timestamp.
        self._syncs: dict[_Port, list[tuple[int, int]]] = defaultdict(list)
        # The same for each delay request, and then the peer delays, both by master and requester.
        self._delay_requests: dict[tuple[_Port, _Port], list[tuple[int, int]]] = defaultdict(list)
        self._peer_delays: dict[tuple[_Port, _Port], list[float]] = defaultdict(list)
        self._tai_ns: dict[_Port, int] = {}
        self._sdo_ids: set[int] = set()
        self._utc_offsets: set[int] = set()
        self._two_step = self._corrected = 0

    def add(self, time_ns: int, message: Message) -> None:
        """Record a message, and combine it with the earlier ones of its exchange."""
        kind, port = message.kind, (message.major_sdo_id, message.domain, message.source)
        requester = (*port[:2], message.requester if kind in _RESPONSES else message.source)
        self._traffic.add(kind, (port, requester), time_ns, message.seq)
        self._sdo_ids.add(message.major_sdo_id)
        self._corrected += message.correction_ns != 0

        def pop_pending(kind: str) -> tuple[int, Message] | None:
            """Remove and return this exchange's recent message of a kind, with its capture time, or None."""
            found = self._pending.pop((kind, requester, message.seq), None)
            return found if found and abs(time_ns - found[0]) < _MAX_EXCHANGE_NS else None

        stamp, correction = message.stamp_ns, round(message.correction_ns)
        if kind == ptp.ANNOUNCE:
            self._log.track(_track_name(port)).follow(time_ns, ptp.clock_name(message.grandmaster))
            self._tai_ns[port] = message.utc_offset_s * SECOND * message.tai
            self._utc_offsets.add(message.utc_offset_s)
        elif kind == ptp.SYNC and not message.two_step:
            self._syncs[port].append((time_ns, time_ns - stamp - correction))
        elif kind == ptp.FOLLOW_UP and (sync := pop_pending(ptp.SYNC)):
            self._syncs[port].append((sync[0], sync[0] - stamp - correction - round(sync[1].correction_ns)))
        elif kind == ptp.DELAY_RESP and (request := pop_pending(ptp.DELAY_REQ)):
            self._delay_requests[port, requester].append((request[0], request[0] - stamp + correction))
        elif kind == ptp.PDELAY_RESP and not message.two_step and (request := pop_pending(ptp.PDELAY_REQ)):
            self._peer_delays[port, requester].append((time_ns - request[0] - correction) / 2)
        elif kind == ptp.PDELAY_RESP_FOLLOW_UP and (request := pop_pending(ptp.PDELAY_REQ)):
            if response := pop_pending(ptp.PDELAY_RESP):
                turnaround = stamp - response[1].stamp_ns + correction + response[1].correction_ns
                self._peer_delays[port, requester].append((response[0] - request[0] - turnaround) / 2)
        elif kind in (ptp.SYNC, ptp.DELAY_REQ, ptp.PDELAY_REQ, ptp.PDELAY_RESP):
            self._pending[kind, requester, message.seq] = time_ns, message
            self._two_step += kind == ptp.SYNC

    def finish(self) -> None:
        """Write each master's samples, and the capture's details, to the clock log."""
        for port, syncs in self._syncs.items():
            measured = [delays for (master, _), delays in self._peer_delays.items() if master == port]
            measured += [
                _end_to_end_delays(syncs, delay_requests)
                for (master, _), delay_requests in self._delay_requests.items()
                if master == port
            ]
            # Another slave's request is overheard part of the way along, so the longest delay is this host's own.
            delay_s = max(map(median, measured)) / SECOND if measured else None
            tai_ns = self._tai_ns.get(port, 0)  # the capturing host keeps UTC
            self._log.track(_track_name(port)).samples += [
                Sample(time_ns, OBSERVED, (offset + tai_ns) / SECOND - (delay_s or 0), delay_s)
                for time_ns, offset in syncs
            ]
        for track in self._log.tracks.values():
            track.samples.sort(key=lambda sample: sample.time_ns or 0)
        if self._sdo_ids:
            self._log.details |= {
                "major_sdo_ids": sorted(self._sdo_ids),
                "utc_offsets_s": sorted(self._utc_offsets),
                "two_step_syncs": self._two_step,
                "corrected_messages": self._corrected,
            }


def _track_name(port: _Port) -> str:
    """Return the name of the track of a port's domain."""
    return f"{'gPTP' if port[0] == 1 else 'PTP'} domain {port[1]}"


def _end_to_end_delays(syncs: list[tuple[int, int]], delay_requests: list[tuple[int, int]]) -> list[float]:
    """Return the mean path delay of each delay request, in nanoseconds.

    The Sync's offset is interpolated between its neighbours, so that drift cancels.
    """
    delays, index = [], 0
    for time_ns, offset in delay_requests:
        while index + 2 < len(syncs) and syncs[index + 1][0] <= time_ns:
            index += 1
        (before, one), (after, other) = syncs[index], syncs[min(index + 1, len(syncs) - 1)]
        share = min(max((time_ns - before) / (after - before), 0), 1) if after > before else 0
        delays.append((one - offset + share * (other - one)) / 2)
    return delays
