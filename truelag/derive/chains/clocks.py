"""Describe each stage's clock by the conversions that lead from it to the timeline.

A delay between two stages uses only the conversions that they do not share. So the clock offset cancels when a chain
starts and ends on the same host.
"""

from __future__ import annotations

from typing import Dict, Iterator, NamedTuple

import numpy as np

from truelag.core.lab_run import LabInfo
from truelag.core.run import Run
from truelag.core.stream import Ints
from truelag.core.stream_info import FORWARD, Leg
from truelag.core.units import SECOND
from truelag.derive.lab_timeline import interpolate_times, probe_anchors
from truelag.timesync.host_clock import CONVERSION_ERROR_NS
from truelag.timesync.offset_interpolation import OffsetFunction, interpolate_offset, reverse_offset

_COORDINATOR = ""


class Conversion(NamedTuple):
    """Describe the conversion from one clock to the next on the path to the timeline."""

    offset: OffsetFunction  # the next clock minus this one
    is_bounded: bool = True


ClockPath = Dict[str, Conversion]
"""A clock, as the named conversions that lead from it to the timeline."""


class ClockOffset(NamedTuple):
    """Hold what to add to times on one clock to get them on another, in ns, with its bounds."""

    estimate: Ints
    low: Ints
    high: Ints
    is_bounded: bool
    is_exact: bool  # the two are the same clock


def offset_between(source: ClockPath, target: ClockPath, times_ns: Ints) -> ClockOffset:
    """Return the target clock minus the source clock, at these times on the timeline."""
    up = [conversion for key, conversion in source.items() if key not in target]
    down = [conversion for key, conversion in target.items() if key not in source]
    estimate, low, high = sums = np.zeros((3, len(times_ns)), dtype=np.int64)
    for conversion in up:
        sums += conversion.offset(times_ns)
    for conversion in down:
        sums += reverse_offset(conversion.offset)(times_ns)
    is_bounded = all(conversion.is_bounded for conversion in (*up, *down))
    return ClockOffset(estimate, low, high, is_bounded, is_exact=not (up or down))


def unbounded_conversion(offset_ns: int = 0) -> Conversion:
    """Return the conversion between two clocks that have nothing in common but being set to the time of day."""
    return Conversion(lambda times: (0 * times + offset_ns,) * 3, is_bounded=False)


class LabClocks:
    """Relate the hosts' raw clocks by the tightest link probes, and by heartbeats where those do not reach."""

    def __init__(self, run: Run, lab: LabInfo) -> None:
        tables = {host: run.tables.get(f"{host}:clock") for host in lab.hosts}
        self._heartbeats = {
            host: table
            for host, table in tables.items()
            if table is not None and "common_ns" in (table.dtype.names or ())
        }
        self._clocks: dict[str, ClockPath] = {_COORDINATOR: {}}
        edges = [
            edge
            for kind in (_link_edges(run, lab), self._heartbeat_edges(lab))
            for edge in sorted(kind, key=lambda edge: edge.width_ns)
        ]
        while edge := next((one for one in edges if (one.near in self._clocks) != (one.far in self._clocks)), None):
            known, new = (edge.far, edge.near) if edge.far in self._clocks else (edge.near, edge.far)
            conversion = Conversion(edge.offset if known == edge.far else reverse_offset(edge.offset))
            self._clocks[new] = {**self._clocks[known], f"host {new}": conversion}

    def raw_clock(self, host: str) -> ClockPath:
        """Return a host's raw clock. It is unbounded if nothing ties the host to the others."""
        return self._clocks.get(host, {f"host {host}": unbounded_conversion()})

    def loop_clock(self, host: str) -> ClockPath:
        """Return the clock of a host's loops.

        Their times were converted from the monotonic clock to the raw one as if its slew were constant between
        heartbeats, so the bound allows for changes of slew.
        """
        if host not in self._heartbeats:
            return {**self.raw_clock(host), f"loops of {host}": unbounded_conversion()}
        heartbeats = self._heartbeats[host]
        slew_changes = np.abs(np.diff(heartbeats["t2_ns"] - heartbeats["monotonic_ns"], 2, prepend=0, append=0))
        slew_changes[[0, -1]] = 0
        offset = interpolate_offset(
            heartbeats["common_ns"],
            0 * slew_changes,
            -slew_changes - CONVERSION_ERROR_NS,
            slew_changes + CONVERSION_ERROR_NS,
            max_skew=0,
        )
        return {**self.raw_clock(host), f"loops of {host}": Conversion(offset)}

    def to_raw(self, host: str, times_ns: Ints) -> Ints:
        """Convert times from the timeline back to a host's raw clock."""
        if host not in self._heartbeats:
            return times_ns
        common, own = np.maximum.accumulate(self._heartbeats[host]["common_ns"]), self._heartbeats[host]["t2_ns"]
        return interpolate_times(times_ns, common, own - common)

    def _heartbeat_edges(self, lab: LabInfo) -> Iterator[_Edge]:
        """Yield the offset between each host and the coordinator, as their heartbeats bound it."""
        for host, heartbeats in self._heartbeats.items():
            error_ns = round(lab.hosts[host]["timeline_error_s"] * SECOND)
            offsets = heartbeats["common_ns"] - heartbeats["t2_ns"]
            offset = interpolate_offset(heartbeats["common_ns"], offsets, offsets - error_ns, offsets + error_ns)
            yield _Edge(host, _COORDINATOR, offset, 2 * error_ns)


class _Edge(NamedTuple):
    """Hold the bounded offset between two hosts' raw clocks."""

    near: str
    far: str
    offset: OffsetFunction  # the far clock minus the near one
    width_ns: float


def _link_edges(run: Run, lab: LabInfo) -> Iterator[_Edge]:
    """Yield the offset between the hosts of each link probe that got replies with timestamps."""
    for name, (host, to, *_) in lab.probes.items():
        stream, (local, remote) = run.get(Leg(f"{name}/", FORWARD, is_wire=True).name), probe_anchors(run, name)
        near, far = (lab.hosts[end or host].get("anchor_ns") for end in (host, to))
        if stream is None or stream.lost.all() or local is None or remote is None or near is None or far is None:
            continue
        sent, t1, t2, *delays = (
            stream.column(f"{column}_ns")[~stream.lost] for column in ("sent", "t1", "t2", "delay", "high", "low")
        )
        estimate, low, high = ((t2 - remote + far) - (t1 - local + near) - delay for delay in delays)
        yield _Edge(host, to or host, interpolate_offset(sent, estimate, low, high), float(np.median(high - low)))
