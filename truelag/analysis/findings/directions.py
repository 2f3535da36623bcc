"""Whether one direction of a probed link is worse than the other."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from truelag.analysis.findings.significance import FALSE_ALARMS, at_least, said
from truelag.core.findings import Finding
from truelag.core.stream import Stream
from truelag.core.units import MS, US

_FLOOR_MARGIN_NS, _FLOOR_RATIO = 200 * US, 1.25
_TAIL_MARGIN_NS = MS
_WORSE = 2  # times the other's tail, or its losses
_ONE_BURST = 5  # probes
_BLOCKS = 24
_TAILS = {"p99": 0.99, "p99.9": 0.999}
_BOTH_STOPPED = " A fault that stops both directions at once looks the same, as a probe meets it on the way out."


def one_direction_worse(forward: Stream, back: Stream) -> Iterator[Finding]:
    for worse, better, way, other in ((forward, back, "out", "back"), (back, forward, "back", "out")):
        floors = list(_floor(worse, better))
        faults = [*_tail(worse, better), *_losses(worse, better)]
        if floors or faults:
            message = f"The way {way} is worse than the way {other}: {'; '.join(floors + faults)}. "
            message += "Look for other traffic that way, or a weak transmitter at its start." if faults else ""
            message += _BOTH_STOPPED if faults and worse is forward else ""
            message += " Half the round trip is wrong for both." if floors else ""
            yield Finding("asymmetry", "warning" if faults else "info", " ".join(message.split()), worse.name)


def _floor(worse: Stream, better: Stream) -> Iterator[str]:
    if worse.has("low_ns") and better.has("high_ns") and not (worse.lost.all() or better.lost.all()):
        least, most = int(worse.column("low_ns")[~worse.lost].min()), int(better.column("high_ns")[~better.lost].min())
        if least > max(most + _FLOOR_MARGIN_NS, most * _FLOOR_RATIO):
            yield f"its least delay is at least {said(least)}, against at most {said(most)}"


def _tail(worse: Stream, better: Stream) -> Iterator[str]:
    """Each is taken above its own median, so the clocks' offset drops out."""
    seq = worse.column("seq")[~worse.lost]
    seq, here, there = np.intersect1d(seq, better.column("seq")[~better.lost], assume_unique=True, return_indices=True)
    if not len(seq):
        return
    delays = worse.delay_ns[~worse.lost][here], better.delay_ns[~better.lost][there]
    mine, theirs = (one - np.median(one) for one in delays)
    for name, share in _TAILS.items():
        tail, other = float(np.quantile(mine, share)), float(np.quantile(theirs, share))
        if len(seq) * (1 - share) < 1 or tail < max(_WORSE * other, other + _TAIL_MARGIN_NS):
            continue
        # A block is the unit of evidence, since a burst makes many probes late, and bursts come in clusters.
        first = np.arange(_BLOCKS) * len(seq) // _BLOCKS
        peaks, others = np.maximum.reduceat(mine, first), np.maximum.reduceat(theirs, first)
        high = np.maximum(peaks, others) > tail * 2 / 3
        if _lopsided(int(np.sum(high & (peaks > others))), int(np.sum(high & (peaks <= others)))):
            yield f"its {name} is {said(tail)} above its median, against {said(other)}"
            return


def _losses(worse: Stream, better: Stream) -> Iterator[str]:
    lost, others = worse.column("seq")[worse.lost], better.column("seq")[better.lost]
    mine, theirs = np.setdiff1d(lost, others, assume_unique=True), np.setdiff1d(others, lost, assume_unique=True)
    counts = [int(np.count_nonzero(np.diff(seq) > _ONE_BURST)) + bool(len(seq)) for seq in (mine, theirs)]
    # It must hold even if every loss of unknown direction was the other's.
    if len(mine) >= _WORSE * len(others) and _lopsided(*counts):
        yield f"it lost {len(mine):,} probes, against {len(theirs):,}"


def _lopsided(mine: int, theirs: int) -> bool:
    """A sign test on separate events."""
    return at_least(mine, mine + theirs, 0.5) < FALSE_ALARMS / 2
