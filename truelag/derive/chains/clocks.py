"""The clock of each stage, as the steps that lead from it to the timeline.

A delay between two stages takes only the steps that they do not share. So whatever a chain borrows on its way out to
another host, it gives back when it returns.
"""

from __future__ import annotations

from typing import Dict, Iterator, NamedTuple

import numpy as np

from truelag.core.lab_run import LabInfo
from truelag.core.run import Run
from truelag.core.stream import Ints
from truelag.core.units import SECOND, US
from truelag.derive.lab_timeline import anchors_of
from truelag.timesync.offset_interpolation import OffsetFunction, lead_from, reversed_lead

_COORDINATOR = ""
_READING_NS = 5 * US  # between a beat's readings of a host's two clocks


class Step(NamedTuple):
    lead: OffsetFunction  # of the clock that it leads to
    is_bounded: bool = True


Clock = Dict[str, Step]


class Shift(NamedTuple):
    """What to add to times on one clock, to have them on another."""

    estimate: Ints
    low: Ints
    high: Ints
    is_bounded: bool
    is_exact: bool


def shift_between(source: Clock, target: Clock, times_ns: Ints) -> Shift:
    up = [step for key, step in source.items() if key not in target]
    down = [step for key, step in target.items() if key not in source]
    estimate, low, high = sums = np.zeros((3, len(times_ns)), dtype=np.int64)
    for lead in (*(step.lead for step in up), *(reversed_lead(step.lead) for step in down)):
        sums += lead(times_ns)
    return Shift(estimate, low, high, all(step.is_bounded for step in (*up, *down)), not (up or down))


def guessed(lead_ns: int = 0) -> Step:
    """Between clocks that nothing ties together but their being set to the time of day."""
    return Step(lambda times: (0 * times + lead_ns,) * 3, is_bounded=False)


class LabClocks:
    """Each host's raw clock. They are joined by the tightest link probes, and by beats where those do not reach."""

    def __init__(self, run: Run, lab: LabInfo) -> None:
        tables = {host: run.tables.get(f"{host}:clock") for host in lab.hosts}
        self._beats = {
            host: table
            for host, table in tables.items()
            if table is not None and "common_ns" in (table.dtype.names or ())
        }
        self._clocks: dict[str, Clock] = {_COORDINATOR: {}}
        ties = [
            tie
            for kind in (_by_links(run, lab), self._by_beats(lab))
            for tie in sorted(kind, key=lambda tie: tie.width_ns)
        ]
        while tie := next((one for one in ties if (one.near in self._clocks) != (one.far in self._clocks)), None):
            known, new = (tie.far, tie.near) if tie.far in self._clocks else (tie.near, tie.far)
            step = Step(tie.lead if known == tie.far else reversed_lead(tie.lead))
            self._clocks[new] = {**self._clocks[known], f"host {new}": step}

    def of(self, host: str) -> Clock:
        return self._clocks.get(host, {f"host {host}": guessed()})

    def of_loops(self, host: str) -> Clock:
        """Their times were taken from the monotonic clock to the raw one as if its slew never changed between beats."""
        if host not in self._beats:
            return {**self.of(host), f"loops of {host}": guessed()}
        beats = self._beats[host]
        bends = np.abs(np.diff(beats["t2_ns"] - beats["monotonic_ns"], 2, prepend=0, append=0))
        bends[[0, -1]] = 0
        lead = lead_from(beats["common_ns"], 0 * bends, -bends - _READING_NS, bends + _READING_NS, most_skew=0)
        return {**self.of(host), f"loops of {host}": Step(lead)}

    def raw(self, host: str, times_ns: Ints) -> Ints:
        """From the timeline back to the host's own clock."""
        if host not in self._beats:
            return times_ns
        common, own = np.maximum.accumulate(self._beats[host]["common_ns"]), self._beats[host]["t2_ns"]
        lead = own - common
        change = np.interp(times_ns - common[0], common - common[0], lead - lead[0])
        raw: Ints = times_ns + lead[0] + np.rint(change).astype(np.int64)
        return raw

    def _by_beats(self, lab: LabInfo) -> Iterator[_Tie]:
        for host, beats in self._beats.items():
            error_ns, leads = round(lab.hosts[host]["timeline_error_s"] * SECOND), beats["common_ns"] - beats["t2_ns"]
            lead = lead_from(beats["common_ns"], leads, leads - error_ns, leads + error_ns)
            yield _Tie(host, _COORDINATOR, lead, 2 * error_ns)


class _Tie(NamedTuple):
    near: str
    far: str
    lead: OffsetFunction  # of the far one
    width_ns: float


def _by_links(run: Run, lab: LabInfo) -> Iterator[_Tie]:
    for name, (host, to, *_) in lab.probes.items():
        stream, (here, there) = run.get(f"{name}/forward_wire"), anchors_of(run, name)
        near, far = (lab.hosts[end or host].get("anchor_ns") for end in (host, to))
        if stream is None or stream.lost.all() or here is None or there is None or near is None or far is None:
            continue
        sent, t1, t2, *delays = (
            stream.column(f"{column}_ns")[~stream.lost] for column in ("sent", "t1", "t2", "delay", "high", "low")
        )
        estimate, low, high = ((t2 - there + far) - (t1 - here + near) - delay for delay in delays)
        yield _Tie(host, to or host, lead_from(sent, estimate, low, high), float(np.median(high - low)))
