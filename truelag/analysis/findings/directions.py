"""Check whether one direction of a probed link is worse than the other."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from truelag.analysis.findings.planned_delays import without_load
from truelag.analysis.findings.significance import FALSE_ALARM_RATE, binomial_tail, format_ns
from truelag.core.columns.lazy import Column, in_both, packed
from truelag.core.columns.quantiles import Ranking
from truelag.core.findings import Finding
from truelag.core.run import Run
from truelag.core.stream import Stream
from truelag.core.stream_info import BACK, FORWARD, RTT, Leg
from truelag.core.units import MS, US

_FLOOR_MARGIN_NS, _FLOOR_RATIO = 200 * US, 1.25
_TAIL_MARGIN_NS = MS
_MIN_RATIO = 2  # of one direction's tail, or its losses, to the other's
_BURST_GAP = 5  # losses within this many probes of each other are one burst
_BLOCKS = 24
_TAILS = {"p99": 0.99, "p99.9": 0.999}
_BOTH_STOPPED_CAVEAT = " A fault that stops both directions at once looks the same, as a probe meets it there first."
_REMEDY = "Look for other traffic in that direction, or a weak transmitter at its start."


class Link(NamedTuple):
    """Hold the two directions of a link, timed from kernel to kernel.

    In those streams, a host that is slow to wake does not look like a slow link.
    """

    round_trip: str  # the name of the stream to which findings are attached
    forward: Stream
    back: Stream


class _Path(NamedTuple):
    """Hold what is compared of one direction."""

    stream: Stream
    lost: Column
    min_ns: int | None
    shared_ns: Column  # the delays of the probes that arrived in both directions
    ranked_ns: Ranking  # of those
    own_losses: Column  # the numbers of the probes that were lost in this direction alone


def bounded_links(run: Run) -> Iterator[Link]:
    """Yield each link of a run whose two directions were measured with error bounds."""
    for stream in run.values():
        if (leg := stream.info.leg) and leg.is_wire and leg.direction == FORWARD and stream.has("low_ns"):
            back = leg._replace(direction=BACK).name
            if back in run:
                yield Link(Leg(leg.prefix, RTT).name, stream, run[back])


def check_asymmetry(link: Link) -> Iterator[Finding]:
    """Report a direction that is worse than the other while the link carries no load."""
    found = compare_directions(without_load(link.forward), without_load(link.back))
    return (finding._replace(stream=link.round_trip) for finding in found)


def compare_directions(forward_stream: Stream, back_stream: Stream) -> Iterator[Finding]:
    """Yield a finding for each direction that has a higher minimum delay, a longer tail or more losses."""
    forward, back = _paths(forward_stream, back_stream)
    for worse, better, direction, other in ((forward, back, "forward", "return"), (back, forward, "return", "forward")):
        floors = list(_higher_floor(worse, better))
        faults = [*_longer_tail(worse, better), *_more_losses(worse, better)]
        if floors or faults:
            message = f"The {direction} path is worse than the {other} path: {'; '.join(floors + faults)}."
            message += _BOTH_STOPPED_CAVEAT if faults and worse is forward else ""
            message += " Half the round trip is wrong for both." if floors else ""
            finding = Finding("asymmetry", "warning" if faults else "info", message, worse.stream.name)
            yield finding.with_remedy(_REMEDY) if faults else finding


def _paths(*streams: Stream) -> list[_Path]:
    """Return the two directions of a link, reading one stream at a time."""
    held = [(Column.of(stream.delay_ns), packed(stream.lost)) for stream in streams]
    seq = [stream.lazy("seq") for stream in streams]
    arrived_in_both = in_both(*(numbers[~lost] for numbers, (_, lost) in zip(seq, held)))
    lost_in_both = in_both(*(numbers[lost] for numbers, (_, lost) in zip(seq, held)))
    paths = []
    for stream, numbers, (delays, lost), is_shared, is_undirected in zip(
        streams, seq, held, arrived_in_both, lost_in_both
    ):
        arrived = delays[~lost]
        shared, min_ns = arrived[is_shared], int(arrived.min()) if len(arrived) else None
        paths.append(_Path(stream, lost, min_ns, shared, Ranking(shared), numbers[lost][~is_undirected]))
    return paths


def _higher_floor(worse: _Path, better: _Path) -> Iterator[str]:
    """Yield a phrase if the error bounds prove that `worse` has the higher minimum delay."""
    if worse.min_ns is None or better.min_ns is None or worse.min_ns <= better.min_ns + _FLOOR_MARGIN_NS:
        return  # the bounds, which are slow to read, prove no more than the estimates show
    if worse.stream.has("low_ns") and better.stream.has("high_ns"):
        low_ns, high_ns = (
            int(worse.stream.lazy("low_ns")[~worse.lost].min()),
            int(better.stream.lazy("high_ns")[~better.lost].min()),
        )
        if low_ns > max(high_ns + _FLOOR_MARGIN_NS, high_ns * _FLOOR_RATIO):
            yield f"its minimum delay is at least {format_ns(low_ns)}, against at most {format_ns(high_ns)}"


def _longer_tail(worse: _Path, better: _Path) -> Iterator[str]:
    """Yield a phrase if `worse` has the longer tail. Each tail is above its own median, so the clock offset cancels."""
    if not (count := len(worse.shared_ns)):
        return
    for name, share in _TAILS.items():
        tail, other = (float(one.ranked_ns.quantile(share)) - one.ranked_ns.median() for one in (worse, better))
        if count * (1 - share) < 1 or tail < max(_MIN_RATIO * other, other + _TAIL_MARGIN_NS):
            continue
        # A block is the unit of evidence, since a burst makes many probes late, and bursts come in clusters.
        first = np.arange(_BLOCKS, dtype=np.int64) * count // _BLOCKS
        peaks, others = (one.shared_ns.reduceat(np.maximum, first) - one.ranked_ns.median() for one in (worse, better))
        high = np.maximum(peaks, others) > tail * 2 / 3
        if _is_significant(int(np.sum(high & (peaks > others))), int(np.sum(high & (peaks <= others)))):
            yield f"its {name} is {format_ns(tail)} above its median, against {format_ns(other)}"
            return


def _more_losses(worse: _Path, better: _Path) -> Iterator[str]:
    """Yield a phrase if `worse` lost significantly more probes."""
    of_worse, of_better = worse.own_losses, better.own_losses
    counts = [(seq.diff() > _BURST_GAP).count() + bool(len(seq)) for seq in (of_worse, of_better)]
    # The ratio must hold even if every loss of unknown direction was in the better direction.
    if len(of_worse) >= _MIN_RATIO * better.lost.count() and _is_significant(*counts):
        yield f"it lost {len(of_worse):,} probes, against {len(of_better):,}"


def _is_significant(of_worse: int, of_better: int) -> bool:
    """Return whether the first count of separate events significantly exceeds the second, by a sign test."""
    return binomial_tail(of_worse, of_worse + of_better, 0.5) < FALSE_ALARM_RATE / 2
