"""Find out whether a link's delay rises under load."""

from __future__ import annotations

from collections.abc import Iterator, Mapping

import numpy as np

from truelag.analysis.findings.significance import format_ns
from truelag.core.findings import Finding
from truelag.core.stream import Floats, Ints, Stream
from truelag.core.stream_info import BACK, FORWARD, RTT, Direction
from truelag.core.units import US, format_share

_MARGIN_NS, _MARGIN_SHARE = 500 * US, 0.1
_QUANTILES = (0.5, 0.9, 0.99)  # bursts of load delay only a part of the probes
_BLOCKS, _MIN_SAMPLES = 10, 20
_MIN_WANDER_RATIO = 2.5  # of the rise to the idle link's own wander
_DOMINANT_SHARE = 0.75  # of the rise, for one direction to be named
_STEADY_ADVICE = (
    "Keep the load below the link's rate, give control traffic priority, or use fq_codel or cake on that queue."
)
_BURST_ADVICE = (
    "Pace the load's bursts or make them smaller, give control traffic priority, or give the load its own link."
)


def find_queueing(
    idle: Mapping[Direction, Stream], loaded: Mapping[Direction, Stream], phase: str
) -> Iterator[Finding]:
    """Yield a finding if a link's round trips are longer in the named, loaded phase than in an idle one."""
    before, after = _arrived(idle[RTT]), _arrived(loaded[RTT])
    if min(len(before), len(after)) < _MIN_SAMPLES:
        return
    margin = max(_MARGIN_NS, _MARGIN_SHARE * float(np.median(before)))
    share = next(_rising_quantiles(before, after, margin), None)
    if share is None:
        return
    (median, tail), (new_median, new_tail) = (np.quantile(one, [0.5, 0.99]) for one in (before, after))
    delayed = _delayed_share(before, after, margin)
    message = f"In the phase {phase!r}, messages queue behind the load{_direction_phrase(idle, loaded, share)}. "
    if share == _QUANTILES[0]:
        message += f"The median round trip rises from {format_ns(median)} to {format_ns(new_median)}, and p99 goes"
    else:
        message += f"About {format_share(float(f'{delayed:.2g}'))} of the probes are delayed, and p99 goes"
    advice = _STEADY_ADVICE if share == _QUANTILES[0] else _BURST_ADVICE
    message += f" from {format_ns(tail)} to {format_ns(new_tail)}. {advice}"
    yield Finding("queueing", "warning", message, loaded[RTT].name)


def _arrived(stream: Stream) -> Ints:
    delays: Ints = stream.delay_ns[~stream.lost]
    return delays


def _block_quantiles(delays: Ints) -> Floats:
    """Return each quantile of each of ten consecutive blocks, with shape (quantiles, blocks) and sorted rows."""
    return np.sort(np.column_stack([np.quantile(block, _QUANTILES) for block in np.array_split(delays, _BLOCKS)]))


def _rising_quantiles(before: Ints, after: Ints, margin: float) -> Iterator[float]:
    """Yield the quantiles that rise by more than the margin, and by more than they wander when the link is idle.

    Nine loaded blocks of ten must lie above nine idle ones, which happens by chance once in 1,800 times.
    """
    for share, idle, loaded in zip(_QUANTILES, _block_quantiles(before), _block_quantiles(after)):
        is_distinct = np.median(loaded) - np.median(idle) > _MIN_WANDER_RATIO * (idle[-2] - idle[1])
        if is_distinct and min(loaded[1] - idle[-2], np.quantile(after, share) - np.quantile(before, share)) > margin:
            yield share


def _delayed_share(before: Ints, after: Ints, margin: float) -> float:
    """Return the largest increase in the share of probes that lie above any one delay."""
    cuts = np.quantile(before, [0.5, 0.75, 0.9, 0.99]) + margin / 2
    return max(float(np.mean(after > cut) - np.mean(before > cut)) for cut in cuts)


def _direction_phrase(idle: Mapping[Direction, Stream], loaded: Mapping[Direction, Stream], share: float) -> str:
    """Return a phrase that says in which direction the delay rises, or nothing if that is unknown."""
    rises = []
    for direction in (FORWARD, BACK):
        if (
            direction not in idle
            or direction not in loaded
            or idle[direction].lost.all()
            or loaded[direction].lost.all()
        ):
            return ""
        rises.append(
            float(np.quantile(_arrived(loaded[direction]), share) - np.quantile(_arrived(idle[direction]), share))
        )
    # Load shortens neither direction. If it seems to, the clocks moved.
    if min(rises) < -(1 - _DOMINANT_SHARE) * max(rises) or max(rises) <= 0:
        return ""
    if max(rises) < _DOMINANT_SHARE * sum(rises):
        return ", in both directions"
    return f", mostly on the way {'out' if rises[0] > rises[1] else 'back'}"
