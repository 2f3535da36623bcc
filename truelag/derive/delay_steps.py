"""Find the steps in a stream that one clock timestamped on sending and another on receipt, and remove them."""

from __future__ import annotations

import functools
from typing import NamedTuple

import numpy as np

from truelag.core.columns.lazy import Column, apply
from truelag.core.columns.quantiles import median
from truelag.core.stream import Ints, Stream, cached_per_stream, make_monotonic
from truelag.core.units import SECOND
from truelag.timesync.clock_findings import DELAYS, MAX_SLEW
from truelag.timesync.fitting.convex_hull import PPM, WANDER_PPM, lower_tangent_slope
from truelag.timesync.fitting.minimum_delay import find_jumps, find_slew, heights_above_floor, split

_MAX_STALL_NS = 600 * SECOND
_MIN_DRIFT_TO_JITTER, _MIN_DRIFT_MESSAGES = 10, 8


class DelayStep(NamedTuple):
    """Describe a lasting change in a stream's minimum delay."""

    edges: list[int]  # indices among the received messages: the first after a step, or the corners of a slew
    time_s: float  # from the start of the stream
    size_s: float  # the change in delay
    by_sender: bool  # the send times jumped too, which no change of path causes


@cached_per_stream
def delay_points(stream: Stream) -> tuple[Column, Column]:
    """Return the send times and delays of the received messages, in ns and relative to the first, which must exist."""
    sent = stream.arrived_ns * 0 if stream.sent_ns is None else make_monotonic(stream.arrivals.of(stream.sent_ns))
    times = (sent - sent[0]).astype(float).evaluated_if_short()
    return times, (stream.arrived_ns - stream.arrived_ns[0]).astype(float)


@cached_per_stream
def median_change_ns(stream: Stream) -> float:
    """Return the median absolute change in delay between consecutive received messages."""
    changes = abs(delay_points(stream)[1].diff())
    return median(changes) if len(changes) else 0


def rounding_error_ns(stream: Stream) -> float:
    """Return how far coarse timestamps can move a delay, or the change between two. It is 0 for fine ones."""
    return 2 * stream.info.resolution_s * SECOND


def _send_times_jumped(stream: Stream) -> Column:
    """Return, for each change in delay, whether the send times jumped by as much in the opposite direction."""
    changes, counted = delay_points(stream)[1].diff(), stream.arrivals.of(stream.lazy("seq")).diff()
    gaps = changes * 0 if stream.sent_ns is None else stream.arrivals.of(stream.sent_ns).diff().astype(float)
    # Computed on first use, because most streams have no jump to check.
    period = functools.lru_cache(lambda: median(gaps / counted))
    return abs(gaps - apply(lambda counts: period() * counts, counted) + changes) < abs(changes) / 5  # type: ignore[no-any-return]


def find_steps(stream: Stream) -> list[DelayStep]:
    """Return the steps and slews that move the minimum delay for good, by far more than the jitter, in time order."""
    delays = stream.arrived_ns
    if len(delays) < 3:
        return []
    times, lags = points = delay_points(stream)
    by_sender = _send_times_jumped(stream)
    certain = by_sender | (delays[1:] < 0) | (delays[:-1] < 0) | (abs(lags.diff()) > _MAX_STALL_NS)
    min_ns, rounding_ns = DELAYS.min_step_ns(median_change_ns(stream)), rounding_error_ns(stream)
    steps = [
        DelayStep([jump.row], times[jump.row - 1] / SECOND, jump.size_ns / SECOND, bool(by_sender[jump.row - 1]))
        for jump in find_jumps(points, times, max(min_ns, rounding_ns), certain)
        if jump.is_clean and (jump.is_certain or abs(jump.size_ns) >= DELAYS.ambiguous_step_ns)
    ]
    starts = [0, *(step.edges[0] for step in steps)]
    for start, piece in zip(starts, split(points, starts[1:])):
        if slew := find_slew(piece, max(DELAYS.ambiguous_step_ns, rounding_ns)):
            begin, *_, end = edges = [start + index for index in slew]
            steps.append(DelayStep(edges, times[begin] / SECOND, (lags[end] - lags[begin]) / SECOND, by_sender=False))
    return sorted(steps)


def break_indices(steps: list[DelayStep]) -> list[int]:
    """Return the sorted indices at which these steps divide the received messages."""
    return sorted({edge for step in steps for edge in step.edges})


def impossible_rate(stream: Stream) -> float | None:
    """Return how fast the receive times advance against the send times, or None if two clocks can do that."""
    if stream.lost.all():
        return None
    pieces = split(delay_points(stream), break_indices(find_steps(stream)))
    times, lags = map(Column.of, max(pieces, key=lambda piece: len(piece[0])))
    middle = int(times.searchsorted(np.array([times.mean()]))[0])
    if len(times) < _MIN_DRIFT_MESSAGES or not 0 < middle < len(times):
        return None
    slope = lower_tangent_slope((times[:middle], lags[:middle]), (times[middle:], lags[middle:]))
    if abs(slope) <= MAX_SLEW:
        return None
    detrended = lags - slope * times  # among a few messages, jitter alone can give such a slope
    jitter_ns = max(median(detrended) - detrended.min(), rounding_error_ns(stream))
    return 1 + slope if abs(slope) * times[-1] > _MIN_DRIFT_TO_JITTER * jitter_ns else None


def delays_above_floor(stream: Stream) -> tuple[Ints, float]:
    """Return the received messages' delays in ns with offset, drift and steps removed, and that drift as a ratio."""
    if stream.lost.all():
        return stream.delay_ns[:0], 0
    steps = find_steps(stream)
    slewed = [edge for step in steps for edge in step.edges[:-1]]
    return heights_above_floor(delay_points(stream), break_indices(steps), WANDER_PPM * PPM, slewed)
