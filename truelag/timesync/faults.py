"""Steps and drift in a stream whose messages were stamped by one clock on leaving, and by another on arriving."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from truelag.core.stream import Floats, Ints, Stream, never_back
from truelag.core.units import MS, SECOND, US
from truelag.timesync.envelope import PPM, WANDER_PPM, Points
from truelag.timesync.one_sided import above_floor, find_jumps

TAI_MINUS_UTC_S = 37

_SMALLEST_STEP_NS, _PLAIN_STEP_NS = MS, 10 * MS
_BLOCKS, _FEWEST = 16, 64
_SMALLEST_DRIFT_NS = 50 * US
_DRAINING = -0.9  # after a stall, delays fall as fast as time passes


class Step(NamedTuple):
    at: int  # among the messages that arrived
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
    """Where the floor jumps and stays, by far more than the jitter."""
    times, lags = arrivals(stream)
    if len(lags) < 3:
        return []
    sent = np.zeros(len(lags), dtype=np.int64) if stream.sent_ns is None else stream.sent_ns[~stream.lost]
    paces = np.diff(sent).astype(float) - np.median(np.diff(sent) / np.diff(seq := _seq(stream))) * np.diff(seq)
    least = max(_SMALLEST_STEP_NS, 10 * float(np.median(np.abs(np.diff(lags)))))
    delays, steps = stream.delay_ns[~stream.lost], []
    certain = np.minimum(delays[1:], delays[:-1]) < 0
    for jump in find_jumps(times.astype(np.int64), lags, least, certain):
        by_sender = bool(abs(paces[jump.at - 1] + jump.size_ns) < abs(jump.size_ns) / 5)
        if (
            jump.clean
            and not _draining(times[jump.at :], lags[jump.at :])
            and (by_sender or abs(jump.size_ns) >= _PLAIN_STEP_NS or certain[jump.at - 1])
        ):
            steps.append(Step(jump.at, times[jump.at] / SECOND, jump.size_ns / SECOND, by_sender))
    return steps


def _draining(times: Floats, lags: Floats) -> bool:
    """Whether the first messages arrived in a heap, as they do after a stall."""
    times, arrived = times[:_FEWEST], (times + lags)[:_FEWEST]
    apart = max(len(times) // 8, 1)  # so that jitter does not pass for it
    sending, arriving = (values[apart:] - values[:-apart] for values in (times, arrived))
    return len(sending) > 0 and bool(np.mean(arriving < sending / 2) > 0.5)


def find_drift(points: Points, breaks: list[int], least_ns: float) -> float | None:
    """In ppm, if the floor of the longest piece is a straight slope that climbs or falls by `least_ns` or more."""
    piece = max(
        map(Points, np.split(points.times, breaks), np.split(points.values, breaks)), key=lambda one: len(one[0])
    )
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
    times, lags = arrivals(stream)
    return above_floor(times, lags, [step.at for step in find_steps(stream)], WANDER_PPM * PPM)[0]


def _seq(stream: Stream) -> Ints:
    return stream.column("seq")[~stream.lost]
