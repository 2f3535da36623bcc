"""PTP messages, worked through as a slave at the point of capture would."""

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
_FRESH_NS = 10 * SECOND  # sequence numbers wrap, so an older message is no partner


class PtpTraffic:
    def __init__(self, log: ClockLog, traffic: Traffic) -> None:
        self._log, self._traffic = log, traffic
        self._open: dict[tuple[str, _Port, int], tuple[int, Message]] = {}
        self._syncs: dict[_Port, list[tuple[int, int]]] = defaultdict(list)  # capture time, and its lead on the master
        # By master and asker: the same for the way to the master, and the delays to a peer.
        self._returns: dict[tuple[_Port, _Port], list[tuple[int, int]]] = defaultdict(list)
        self._peer_delays: dict[tuple[_Port, _Port], list[float]] = defaultdict(list)
        self._tai_ns: dict[_Port, int] = {}
        self._sdo_ids: set[int] = set()
        self._utc_offsets: set[int] = set()
        self._two_step = self._corrected = 0

    def take(self, time_ns: int, message: Message) -> None:
        kind, port = message.kind, (message.major_sdo_id, message.domain, message.source)
        asker = (*port[:2], message.requester if kind in _RESPONSES else message.source)
        self._traffic.take(kind, (port, asker), time_ns, message.seq)
        self._sdo_ids.add(message.major_sdo_id)
        self._corrected += message.correction_ns != 0

        def earlier(kind: str) -> tuple[int, Message] | None:
            found = self._open.pop((kind, asker, message.seq), None)
            return found if found and abs(time_ns - found[0]) < _FRESH_NS else None

        stamp, correction = message.stamp_ns, round(message.correction_ns)
        if kind == ptp.ANNOUNCE:
            self._log.track(_name(port)).follow(time_ns, ptp.clock_name(message.grandmaster))
            self._tai_ns[port] = message.utc_offset_s * SECOND * message.tai
            self._utc_offsets.add(message.utc_offset_s)
        elif kind == ptp.SYNC and not message.two_step:
            self._syncs[port].append((time_ns, time_ns - stamp - correction))
        elif kind == ptp.FOLLOW_UP and (sync := earlier(ptp.SYNC)):
            self._syncs[port].append((sync[0], sync[0] - stamp - correction - round(sync[1].correction_ns)))
        elif kind == ptp.DELAY_RESP and (request := earlier(ptp.DELAY_REQ)):
            self._returns[port, asker].append((request[0], request[0] - stamp + correction))
        elif kind == ptp.PDELAY_RESP and not message.two_step and (request := earlier(ptp.PDELAY_REQ)):
            self._peer_delays[port, asker].append((time_ns - request[0] - correction) / 2)
        elif kind == ptp.PDELAY_RESP_FOLLOW_UP and (request := earlier(ptp.PDELAY_REQ)):
            if response := earlier(ptp.PDELAY_RESP):
                held = stamp - response[1].stamp_ns + correction + response[1].correction_ns
                self._peer_delays[port, asker].append((response[0] - request[0] - held) / 2)
        elif kind in (ptp.SYNC, ptp.DELAY_REQ, ptp.PDELAY_REQ, ptp.PDELAY_RESP):
            self._open[kind, asker, message.seq] = time_ns, message
            self._two_step += kind == ptp.SYNC

    def finish(self) -> None:
        for port, syncs in self._syncs.items():
            measured = [delays for (master, _), delays in self._peer_delays.items() if master == port]
            measured += [
                _end_to_end(syncs, returns) for (master, _), returns in self._returns.items() if master == port
            ]
            # Another slave's request is overheard part of the way along, so the longest delay is this host's own.
            delay_s = max(map(median, measured)) / SECOND if measured else None
            tai_ns = self._tai_ns.get(port, 0)  # the capturing host keeps UTC
            self._log.track(_name(port)).samples += [
                Sample(time_ns, OBSERVED, (lead + tai_ns) / SECOND - (delay_s or 0), delay_s) for time_ns, lead in syncs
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


def _name(port: _Port) -> str:
    return f"{'gPTP' if port[0] == 1 else 'PTP'} domain {port[1]}"


def _end_to_end(syncs: list[tuple[int, int]], returns: list[tuple[int, int]]) -> list[float]:
    """Half of each way there and back. The lead of the Sync is taken between its neighbours, so that drift cancels."""
    delays, at = [], 0
    for time_ns, lead in returns:
        while at + 2 < len(syncs) and syncs[at + 1][0] <= time_ns:
            at += 1
        (before, one), (after, other) = syncs[at], syncs[min(at + 1, len(syncs) - 1)]
        share = min(max((time_ns - before) / (after - before), 0), 1) if after > before else 0
        delays.append((one - lead + share * (other - one)) / 2)
    return delays
