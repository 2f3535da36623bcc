"""Whether a link's delay rises under load."""

from __future__ import annotations

from collections.abc import Iterator, Mapping

import numpy as np

from truelag.analysis.findings.significance import said
from truelag.core.findings import Finding
from truelag.core.stream import Floats, Ints, Stream
from truelag.core.units import US, format_share

_MARGIN_NS, _MARGIN_SHARE = 500 * US, 0.1
_SHARES = (0.5, 0.9, 0.99)  # bursts of load delay only a part of the probes
_BLOCKS, _FEWEST = 10, 20
_PLAINLY = 2.5  # times the idle link's own wander
_ONE_WAY = 0.75  # of the rise
_STEADY = "Keep the load below the link's rate, give control traffic priority, or use fq_codel or cake on that queue."
_BURSTS = "Pace the load's bursts or make them smaller, give control traffic priority, or give the load its own link."


def queueing(idle: Mapping[str, Stream], loaded: Mapping[str, Stream], phase: str) -> Iterator[Finding]:
    before, after = _arrived(idle["rtt"]), _arrived(loaded["rtt"])
    if min(len(before), len(after)) < _FEWEST:
        return
    margin = max(_MARGIN_NS, _MARGIN_SHARE * float(np.median(before)))
    share = next((share for share in _SHARES if _rises(before, after, share, margin)), None)
    if share is None:
        return
    (median, tail), (new_median, new_tail) = (np.quantile(one, [0.5, 0.99]) for one in (before, after))
    delayed = _delayed(before, after, margin)
    message = f"In the phase {phase!r}, messages queue behind the load{_direction(idle, loaded, share)}. "
    if share == _SHARES[0]:
        message += f"The median round trip rises from {said(median)} to {said(new_median)}, and p99 goes"
    else:
        message += f"About {format_share(float(f'{delayed:.2g}'))} of the probes are delayed, and p99 goes"
    message += f" from {said(tail)} to {said(new_tail)}. {_STEADY if share == _SHARES[0] else _BURSTS}"
    yield Finding("queueing", "warning", message, loaded["rtt"].name)


def _arrived(stream: Stream) -> Ints:
    delays: Ints = stream.delay_ns[~stream.lost]
    return delays


def _by_block(delays: Ints, share: float) -> Floats:
    return np.sort([np.quantile(block, share) for block in np.array_split(delays, _BLOCKS)])


def _rises(before: Ints, after: Ints, share: float, margin: float) -> bool:
    """Nine loaded blocks of ten must lie above nine idle ones, which chance does once in 1,800 times."""
    idle, loaded = _by_block(before, share), _by_block(after, share)
    plain = np.median(loaded) - np.median(idle) > _PLAINLY * (idle[-2] - idle[1])
    return bool(plain and min(loaded[1] - idle[-2], np.quantile(after, share) - np.quantile(before, share)) > margin)


def _delayed(before: Ints, after: Ints, margin: float) -> float:
    """The most by which the share of probes above any one delay has grown."""
    cuts = np.quantile(before, [0.5, 0.75, 0.9, 0.99]) + margin / 2
    return max(float(np.mean(after > cut) - np.mean(before > cut)) for cut in cuts)


def _direction(idle: Mapping[str, Stream], loaded: Mapping[str, Stream], share: float) -> str:
    rises = []
    for way in ("forward", "back"):
        if way not in idle or way not in loaded or idle[way].lost.all() or loaded[way].lost.all():
            return ""
        rises.append(float(np.quantile(_arrived(loaded[way]), share) - np.quantile(_arrived(idle[way]), share)))
    # Load shortens neither direction. If it seems to, the clocks moved.
    if min(rises) < -(1 - _ONE_WAY) * max(rises) or max(rises) <= 0:
        return ""
    if max(rises) < _ONE_WAY * sum(rises):
        return ", in both directions"
    return f", mostly on the way {'out' if rises[0] > rises[1] else 'back'}"
