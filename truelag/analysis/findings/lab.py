"""A lab's hosts, links and load, under the key `lab` of `truelag stats --json`, and the findings that compare them."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

from truelag.analysis.findings.queueing import queueing
from truelag.analysis.findings.shared import shared_stalls
from truelag.analysis.stats.control_rates import control_rates
from truelag.analysis.stats.summary import Stats, brief
from truelag.core.findings import Finding
from truelag.core.lab_run import LabInfo, Load, Phase, select_time_range, with_records
from truelag.core.run import Run
from truelag.core.stream import Stream
from truelag.core.units import MISSING, SECOND, count_of, format_amount, format_share

WHOLE = "all"
"""Stands for the phase of a run that has none."""

_WAYS = ("rtt", "forward", "back")
_WEAK_DBM = -70
_DELIVERED = 0.9


class LabAnalysis:
    def __init__(self, run: Run, lab: LabInfo) -> None:
        self._run, self._lab = run, lab
        self._by_phase = {phase.name: select_time_range(run, phase.begin_ns, phase.end_ns) for phase in lab.phases} or {
            WHOLE: run
        }
        self._began_ns = run.info["lab"].get("began_ns") or 0
        self._links = [name for name in lab.probes if f"{name}/rtt" in run and not run[f"{name}/rtt"].loop]
        self.figures: Stats = {
            "hosts": {name: self._host(name) for name in lab.hosts},
            "probes": {name: self._probe(name) for name in lab.probes},
            "phases": {phase.name: self._phase(phase) for phase in lab.phases},
        }

    def findings(self) -> Iterator[Finding]:
        yield from self._queueing()
        ends = {name: (probe.host, probe.to or probe.host) for name, probe in self._lab.probes.items()}
        yield from shared_stalls({name: self._run[f"{name}/rtt"] for name in self._links}, ends)
        for name, phase in self.figures["phases"].items():
            for load in phase["loads"]:
                states = (self._lab.hosts[load[end]]["state"] for end in ("from", "to"))
                yield from _undelivered(name, load, not {"missing", "lost"}.isdisjoint(states))
        for host, figures in self.figures["hosts"].items():
            for name, interface in figures["interfaces"].items():
                yield from _of_interface(f"{host}'s {name}", interface)

    def _host(self, name: str) -> Stats:
        host, prefix = self._lab.hosts[name], f"{name}:interface:"
        tables = {key[len(prefix) :]: rows for key, rows in self._run.tables.items() if key.startswith(prefix)}
        return {
            **{key: host.get(key) for key in ("state", "reach", "system", "timeline_error_s")},
            "interfaces": {key: _interface(rows) for key, rows in tables.items() if len(rows)},
        }

    def _probe(self, name: str) -> Stats:
        probe = self._lab.probes[name]
        figures: Stats = {"from": probe.host, "to": probe.to, "target": probe.target, "state": probe.state}
        if name not in self._links:
            return {**figures, "phases": None, "control": None}
        phases = {
            phase: {way: brief(part[f"{name}/{way}"]) if f"{name}/{way}" in part else None for way in _WAYS}
            for phase, part in self._by_phase.items()
        }
        # A reflector that died says nothing of the link.
        lost_after_s = self._lab.hosts[probe.to or probe.host].get("lost_after_s") if self._lab.phases else None
        end_ns = 1 << 62 if lost_after_s is None else self._began_ns + round(lost_after_s * SECOND)
        trips = (part[f"{name}/rtt"] for part in self._by_phase.values())
        control = control_rates([with_records(one, one.records[one.records["sent_ns"] < end_ns]) for one in trips])
        return {**figures, "phases": phases, "control": control}

    def _phase(self, phase: Phase) -> Stats:
        start_ns, length_s = self._lab.phases[0].begin_ns, (phase.end_ns - phase.begin_ns) / SECOND
        return {
            "begin_s": (phase.begin_ns - start_ns) / SECOND,
            "duration_s": length_s,
            "loads": [_load(load, self._run.tables.get(load.table), length_s) for load in phase.loads],
        }

    def _queueing(self) -> Iterator[Finding]:
        """From kernel to kernel, so that a host which is busy making the load is not taken for a queue."""

        def streams(phase: Phase, link: str) -> dict[str, Stream]:
            part = self._by_phase[phase.name]
            return {way: part[name] for way in _WAYS if (name := f"{link}/{way}_wire") in part}

        idle = next((phase for phase in self._lab.phases if not phase.loads), None)
        for link in self._links if idle else ():
            for phase in self._lab.phases:
                if idle and phase.loads and "rtt" in streams(phase, link):
                    found = queueing(streams(idle, link), streams(phase, link), phase.name)
                    yield from (finding._replace(stream=f"{link}/rtt") for finding in found)


def _load(load: Load, counts: NDArray[np.void] | None, length_s: float) -> Stats:
    totals = {end: counts[f"{end}_bytes"].max(initial=0) if counts is not None else 0 for end in ("sent", "arrived")}
    return {
        "from": load.host,
        "to": load.to,
        "frame_hz": load.frame_hz,
        "bits_per_s": load.bits_per_s,
        **{f"{end}_bits_per_s": 8 * int(total) / max(length_s, 1e-3) for end, total in totals.items()},
    }


def _interface(rows: NDArray[np.void]) -> Stats:
    def counted(*columns: str) -> int:
        return sum(int(np.maximum(np.diff(rows[column]), 0).sum()) for column in columns)

    signal = rows["signal_dbm"][rows["signal_dbm"] != MISSING]
    return {
        "received_bytes": counted("received_bytes"),
        "sent_bytes": counted("sent_bytes"),
        "errors": counted("receive_errors", "send_errors"),
        "drops": counted("receive_drops", "send_drops"),
        "signal_median_dbm": float(np.median(signal)) if len(signal) else None,
        "signal_min_dbm": int(signal.min()) if len(signal) else None,
    }


def _undelivered(phase: str, load: Stats, lacks_a_host: bool) -> Iterator[Finding]:
    asked, arrived = load["bits_per_s"], load["arrived_bits_per_s"]
    said = f"In the phase {phase!r}, "
    what = f"the load of {format_amount(asked, 'bit/s')} from {load['from']} to {load['to']}"
    if not load["sent_bits_per_s"]:
        why = f"Both must be there, and {load['to']} must let in the UDP port after its reflector's (usually 8621)."
        yield Finding("load-short", "warning", f"{said}{what} was never sent, so its figures are not of that. {why}")
    elif arrived < _DELIVERED * asked:
        why = "One of the two was lost." if lacks_a_host else "The path, or else one of the two hosts, carries no more."
        yield Finding("load-short", "warning", f"{said}only {format_share(arrived / asked)} of {what} arrived. {why}")


def _of_interface(whose: str, interface: Stats) -> Iterator[Finding]:
    if (usual := interface["signal_median_dbm"]) is not None and usual <= _WEAK_DBM:
        message = (
            f"The signal at {whose} is {usual:.0f} dBm, and fell to {interface['signal_min_dbm']}. Below {_WEAK_DBM}, "
            "expect retries and scans for another access point. Move the access point, or the antenna."
        )
        yield Finding("weak-signal", "warning", message)
    if interface["errors"]:
        message = (
            f"{whose} counted {count_of(interface['errors'], 'damaged or unsent frame')}. Check its cable or radio."
        )
        yield Finding("interface-errors", "warning", message)
