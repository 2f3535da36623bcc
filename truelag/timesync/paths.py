"""All paths between two hosts bound the same offset, so it lies where their bounds overlap.

Only paths between the same two hosts are combined: never those around a loop of hosts.
"""

from __future__ import annotations

from typing import Iterable, NamedTuple

import numpy as np

from truelag.core.stream import Bools, Ints
from truelag.core.units import SECOND
from truelag.timesync.fitting.segment import MAX_SKEW
from truelag.timesync.offsets import Offsets

_REACH_NS = SECOND  # probes do not begin and end quite together


class Path(NamedTuple):
    name: str
    ends: tuple[str, str]
    offsets: Offsets
    anchor_here_ns: int  # each end's stamps less its host's raw clock, which all paths share
    anchor_there_ns: int


class Tightened(NamedTuple):
    offsets: Offsets
    by: str | None  # the path that gave most of the estimates, if another did
    contradicted_by: list[str]


def tighten(path: Path, others: Iterable[Path]) -> Tightened:
    own = path.offsets
    estimate, low, high, narrowest = own.estimate, own.low, own.high, own.high - own.low
    names, source, contradicted_by = [path.name], np.zeros(len(low), dtype=int), []
    for other in others:
        if other is path or set(other.ends) != set(path.ends):
            continue
        covered, guess, least, most = _seen_from(path, other)
        agrees = covered & (least <= high) & (most >= low)
        if own.often(covered & ~agrees):
            contradicted_by.append(other.name)
            continue
        better = agrees & (most - least < narrowest * 0.9)  # paths that are alike each keep their own estimate
        estimate, narrowest = np.where(better, guess, estimate), np.where(better, most - least, narrowest)
        low, high = np.where(agrees, np.maximum(low, least), low), np.where(agrees, np.minimum(high, most), high)
        source[better] = len(names)
        names.append(other.name)
    usual = int(np.bincount(source).argmax())
    offsets = own._replace(estimate=np.clip(estimate, low, high), low=low, high=high)
    return Tightened(offsets, names[usual] if usual else None, contradicted_by)


def _seen_from(path: Path, other: Path) -> tuple[Bools, Ints, Ints, Ints]:
    """At each exchange: whether the other path was being probed, and its estimate and bounds in this one's terms."""
    own, clock = path.offsets, other.offsets.clock
    same_way = other.ends == path.ends
    raw = own.times_ns - path.anchor_here_ns if same_way else own.times_ns + own.estimate - path.anchor_there_ns
    times = raw + other.anchor_here_ns
    estimate, low, high = (
        values - other.anchor_there_ns + other.anchor_here_ns for values in (clock.offset(times), *clock.bounds(times))
    )
    if not same_way:
        estimate, low, high = -estimate, -high, -low
    lead = path.anchor_there_ns - path.anchor_here_ns
    slack = own.held_ns + np.ceil((own.high - own.low) * MAX_SKEW).astype(np.int64)  # the moment itself is unsure
    covered = (times >= other.offsets.times_ns.min() - _REACH_NS) & (times <= other.offsets.times_ns.max() + _REACH_NS)
    return covered, estimate + lead, low + lead - slack, high + lead + slack
