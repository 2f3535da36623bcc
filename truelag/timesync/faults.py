"""Steps and drift in a stream whose messages were stamped by one clock on leaving, and by another on arriving."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from truelag.core.stream import Floats, Ints, Stream, never_back
from truelag.core.units import MS, SECOND, US
from truelag.timesync.envelope import PPM, WANDER_PPM, Points
from truelag.timesync.floors import PLAIN_NS, above_floor, find_jumps, find_slew, split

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


def arrivals(stream: Stream) -> Points:
    """Times from 0, and delays above the first, of the messages that arrived."""
    delays = stream.delay_ns[~stream.lost]
    sent = np.zeros_like(delays) if stream.sent_ns is None else never_back(stream.sent_ns[~stream.lost])
    return Points((sent - sent[:1]).astype(float), (delays - delays[:1]).astype(float))


def find_steps(stream: Stream) -> list[Step]:
    """Where the floor moves and stays, by far more than the jitter."""
    times, lags = points = arrivals(stream)
    if len(lags) < 3:
        return []
    delays, counted, changes = stream.delay_ns[~stream.lost], np.diff(stream.column("seq")[~stream.lost]), np.diff(lags)
    gaps = np.zeros(len(changes)) if stream.sent_ns is None else np.diff(stream.sent_ns[~stream.lost]).astype(float)
    by_sender = np.abs(gaps - np.median(gaps / counted) * counted + changes) < np.abs(changes) / 5
    certain = by_sender | (np.minimum(delays[1:], delays[:-1]) < 0) | (np.abs(changes) > _LONGEST_STALL_NS)
    steps = [
        Step([jump.at], times[jump.at - 1] / SECOND, jump.size_ns / SECOND, bool(by_sender[jump.at - 1]))
        for jump in find_jumps(points, times, max(_SMALLEST_STEP_NS, 10 * np.median(np.abs(changes))), certain)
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


def find_drift(points: Points, breaks: list[int], least_ns: float) -> float | None:
    """In ppm, if the floor of the longest piece is a straight slope that climbs or falls by `least_ns` or more."""
    piece = max(split(points, breaks), key=lambda one: len(one.times))
    slope = piece.hull_slope() if len(piece.times) >= _FEWEST else None
    if slope is None or slope < _DRAINING:
        return None
    floor: Floats = piece.lowest(len(piece.times) // _BLOCKS, slope).level(slope)
    moved = abs(slope) * float(np.ptp(piece.times))
    straight = moved > 10 * np.quantile(floor - floor.min(), 0.75)
    return slope / PPM if straight and moved >= max(least_ns, _SMALLEST_DRIFT_NS) else None


def above_own_floor(stream: Stream) -> Ints:
    """The delays of the messages that arrived, without offset, drift or steps."""
    if stream.lost.all():
        return stream.delay_ns[:0]
    steps = find_steps(stream)
    slewed = [edge for step in steps for edge in step.edges[:-1]]
    return above_floor(arrivals(stream), breaks_of(steps), WANDER_PPM * PPM, slewed)[0]
