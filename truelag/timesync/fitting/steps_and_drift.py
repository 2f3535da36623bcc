"""Steps and drift in a stream whose messages were stamped by one clock on leaving, and by another on arriving."""

from __future__ import annotations

import functools
from typing import NamedTuple

import numpy as np

from truelag.core.columns.lazy import Column, apply
from truelag.core.columns.quantiles import median
from truelag.core.stream import Floats, Ints, Stream, cached_per_stream, make_monotonic
from truelag.core.units import MS, SECOND, US
from truelag.timesync.fitting.convex_hull import PPM, WANDER_PPM, Trace, bridge
from truelag.timesync.fitting.minimum_delay import PLAIN_NS, above_floor, find_jumps, find_slew, split

TAI_MINUS_UTC_S = 37

_SMALLEST_STEP_NS, _LONGEST_STALL_NS = MS, 600 * SECOND
_BLOCKS, _FEWEST = 16, 64
_SMALLEST_DRIFT_NS = 50 * US
_DRAINING = -0.9  # after a stall, delays fall as fast as time passes


class Step(NamedTuple):
    edges: list[int]  # the first message after it, among those that arrived. A slew has several
    time_s: float  # from the start
    size_s: float  # of the change in delay
    by_sender: bool  # its stamps jumped too, which no change of path does


def is_tai_utc(seconds: float, spare_s: float) -> bool:
    """Whether it is TAI's lead over UTC, either way, with a remainder of up to `spare_s`."""
    return abs(abs(seconds) - TAI_MINUS_UTC_S) <= spare_s


@cached_per_stream
def arrivals(stream: Stream) -> tuple[Column, Column]:
    """Times from 0, and delays above the first, of the messages that arrived. At least one must have."""
    sent = stream.arrived_ns * 0 if stream.sent_ns is None else make_monotonic(stream.arrivals.of(stream.sent_ns))
    return (sent - sent[0]).astype(float), (stream.arrived_ns - stream.arrived_ns[0]).astype(float)


@cached_per_stream
def usual_change_ns(stream: Stream) -> float:
    """The median change in delay from one message that arrived to the next."""
    changes = abs(arrivals(stream)[1].diff())
    return median(changes) if len(changes) else 0


def _by_sender(stream: Stream) -> Column:
    """For each change in delay, whether the send times jumped by as much the other way."""
    changes, counted = arrivals(stream)[1].diff(), stream.arrivals.of(stream.lazy("seq")).diff()
    gaps = changes * 0 if stream.sent_ns is None else stream.arrivals.of(stream.sent_ns).diff().astype(float)
    pace = functools.lru_cache(lambda: median(gaps / counted))  # most streams have no jump to ask about
    return abs(gaps - apply(lambda counts: pace() * counts, counted) + changes) < abs(changes) / 5  # type: ignore[no-any-return]


def find_steps(stream: Stream) -> list[Step]:
    """Where the floor moves and stays, by far more than the jitter."""
    delays = stream.arrived_ns
    if len(delays) < 3:
        return []
    times, lags = points = arrivals(stream)
    by_sender = _by_sender(stream)
    certain = by_sender | (delays[1:] < 0) | (delays[:-1] < 0) | (abs(lags.diff()) > _LONGEST_STALL_NS)
    steps = [
        Step([jump.at], times[jump.at - 1] / SECOND, jump.size_ns / SECOND, bool(by_sender[jump.at - 1]))
        for jump in find_jumps(points, times, max(_SMALLEST_STEP_NS, 10 * usual_change_ns(stream)), certain)
        if jump.clean and (jump.certain or abs(jump.size_ns) >= PLAIN_NS)
    ]
    starts = [0, *(step.edges[0] for step in steps)]
    for start, piece in zip(starts, split(points, starts[1:])):
        if slew := find_slew(piece):
            begin, *_, end = edges = [start + at for at in slew]
            steps.append(Step(edges, times[begin] / SECOND, (lags[end] - lags[begin]) / SECOND, by_sender=False))
    return sorted(steps)


def breaks_of(steps: list[Step]) -> list[int]:
    return sorted({edge for step in steps for edge in step.edges})


def find_drift(points: Trace, breaks: list[int], least_ns: float) -> float | None:
    """In ppm, if the floor of the longest piece is a straight slope that climbs or falls by `least_ns` or more."""
    times, lags = map(Column.of, max(split(points, breaks), key=lambda piece: len(piece[0])))
    middle = int(times.searchsorted(np.array([times.mean()]))[0])
    if len(times) < _FEWEST or not 0 < middle < len(times):
        return None
    slope = bridge((times[:middle], lags[:middle]), (times[middle:], lags[middle:]))
    if slope < _DRAINING:
        return None
    floor: Floats = (lags - slope * times).reduceat(np.minimum, np.arange(0, len(times), len(times) // _BLOCKS))
    moved = abs(slope) * float(times[-1])
    straight = moved > 10 * np.quantile(floor - floor.min(), 0.75)
    return slope / PPM if straight and moved >= max(least_ns, _SMALLEST_DRIFT_NS) else None


def above_own_floor(stream: Stream) -> Ints:
    """The delays of the messages that arrived, without offset, drift or steps."""
    if stream.lost.all():
        return stream.delay_ns[:0]
    steps = find_steps(stream)
    slewed = [edge for step in steps for edge in step.edges[:-1]]
    return above_floor(arrivals(stream), breaks_of(steps), WANDER_PPM * PPM, slewed)[0]
