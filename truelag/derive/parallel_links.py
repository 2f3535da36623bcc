"""Tighten a link's clock bound with other links: all that join the same two hosts bound the same offset.

Only links between the same two hosts are combined, and never those around a cycle of hosts.
"""

from __future__ import annotations

from typing import Iterable, NamedTuple

import numpy as np

from truelag.core.stream import Bools, Ints
from truelag.core.units import SECOND
from truelag.derive.link_offsets import LinkOffsets, is_frequent
from truelag.timesync.fitting.segment import MAX_SKEW

_COVERAGE_MARGIN_NS = SECOND  # probes do not start and stop at quite the same time


class Link(NamedTuple):
    """Describe a link probe between two hosts of a lab."""

    name: str
    hosts: tuple[str, str]
    offsets: LinkOffsets
    local_anchor_ns: int  # each host's timestamps minus its raw clock, which all its links share
    remote_anchor_ns: int


class TightenedOffsets(NamedTuple):
    """Hold a link's offsets after tightening, and the names of the links that affected them."""

    offsets: LinkOffsets
    tightened_by: str | None  # the link that gave most of the estimates, if it is another
    contradicted_by: list[str]


def tighten(link: Link, others: Iterable[Link]) -> TightenedOffsets:
    """Return a link's offsets within the intersection of its own bound and those of the links parallel to it."""
    own = link.offsets
    estimate, low, high, narrowest = own.estimate, own.low, own.high, own.high - own.low
    names, source, contradicted_by = [link.name], np.zeros(len(low), dtype=int), []
    for other in others:
        if other is link or set(other.hosts) != set(link.hosts):
            continue
        covered, other_estimate, other_low, other_high = _offsets_by_other_link(link, other)
        agrees = covered & (other_low <= high) & (other_high >= low)
        if is_frequent(covered & ~agrees):
            contradicted_by.append(other.name)
            continue
        better = agrees & (other_high - other_low < narrowest * 0.9)  # similar links each keep their own estimate
        estimate, narrowest = (
            np.where(better, other_estimate, estimate),
            np.where(better, other_high - other_low, narrowest),
        )
        low, high = (
            np.where(agrees, np.maximum(low, other_low), low),
            np.where(agrees, np.minimum(high, other_high), high),
        )
        source[better] = len(names)
        names.append(other.name)
    main_source = int(np.bincount(source).argmax())
    offsets = own._replace(estimate=np.clip(estimate, low, high), low=low, high=high)
    return TightenedOffsets(offsets, names[main_source] if main_source else None, contradicted_by)


def _offsets_by_other_link(link: Link, other: Link) -> tuple[Bools, Ints, Ints, Ints]:
    """Return, at each of `link`'s exchanges, whether `other` was probing, and its estimate, low and high bound.

    The offsets are converted to `link`'s direction and timestamps.
    """
    own, clock = link.offsets, other.offsets.clock
    same_direction = other.hosts == link.hosts
    raw = own.times_ns - link.local_anchor_ns if same_direction else own.times_ns + own.estimate - link.remote_anchor_ns
    times = raw + other.local_anchor_ns
    estimate, low, high = (
        values - other.remote_anchor_ns + other.local_anchor_ns
        for values in (clock.offset(times), *clock.bounds(times))
    )
    if not same_direction:
        estimate, low, high = -estimate, -high, -low
    anchor_difference = link.remote_anchor_ns - link.local_anchor_ns
    # The time of each exchange on the other host is itself uncertain.
    margin = own.turnaround_error_ns + np.ceil((own.high - own.low) * MAX_SKEW).astype(np.int64)
    covered = (times >= other.offsets.times_ns.min() - _COVERAGE_MARGIN_NS) & (
        times <= other.offsets.times_ns.max() + _COVERAGE_MARGIN_NS
    )
    return covered, estimate + anchor_difference, low + anchor_difference - margin, high + anchor_difference + margin
