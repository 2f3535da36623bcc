"""Findings on a stream whose stamps come from two clocks that nothing bounds. Any warning here spoils its delays."""

from __future__ import annotations

from collections.abc import Iterator
from itertools import pairwise

from truelag.core.columns.lazy import Column
from truelag.core.columns.quantiles import Ranking, median
from truelag.core.findings import Finding
from truelag.core.stream import Stream, cached_per_stream
from truelag.core.units import SECOND, count_of, format_duration
from truelag.timesync.fitting.steps_and_drift import (
    TAI_MINUS_UTC_S,
    Step,
    arrivals,
    breaks_of,
    find_drift,
    find_steps,
    is_tai_utc,
    usual_change_ns,
)

_YEARS_S = 1e8
_LONGEST_FLOOR_S = 10  # no robot waits that long for every message
_FASTEST_QUARTZ_PPM = 1000
_FLOOR = (
    "--floor with the least delay that the path can have (half of ping's best; 0 for delays above an unknown floor)"
)
_TRUST = "If these delays are real, say --clock-offset 0."


def clock_faults(stream: Stream) -> list[Finding]:
    return list(_faults(stream))


@cached_per_stream
def _faults(stream: Stream) -> list[Finding]:
    delays = stream.arrived_ns
    found = list(_steps_back(stream))
    if not len(delays):
        return found
    if stream.error_bound_s is not None or stream.details.get("clocks_trusted") or stream.kind == "compute":
        return [*found, *_negative(stream)]
    steps = find_steps(stream) if stream.kind == "one_way" else []
    edges = [0, *breaks_of(steps), len(delays)]
    pieces = (delays[begin:end] for begin, end in pairwise(edges))
    usual = Ranking(max(pieces, key=len)) if steps else stream.ranked_ns
    floor_s = float(usual.quantile(0.05)) / SECOND
    offset = list(_offset(floor_s, usual.median() / SECOND))
    if any(finding.code == "sim-time" for finding in offset):
        return offset
    found = found if not any(step.by_sender for step in steps) else []
    found += [*_stepped(steps), *offset, *_drift(stream, steps, floor_s)]
    return found if any(one.severity == "warning" for one in found) else [*found, *_negative(stream)]


def clock_warnings(stream: Stream) -> list[Finding]:
    return [finding for finding in clock_faults(stream) if finding.invalidates]


def _offset(floor_s: float, median_s: float) -> Iterator[Finding]:
    said, ahead = f"Delays are about {format_duration(median_s)}", "sender" if floor_s < 0 else "receiver"
    if abs(floor_s) > _YEARS_S:
        message = (
            f"{said}: the {ahead} stamps with wall time, and the other end with simulated time or its uptime. No "
            "latency can be stated. Put both on one clock (in ROS, the same use_sim_time on every node). If both run "
            f"in real time, give {_FLOOR}."
        )
        yield Finding("sim-time", "warning", message)
    elif is_tai_utc(floor_s - 0.75, 1.25) or is_tai_utc(floor_s, 0.5):
        offset = TAI_MINUS_UTC_S if floor_s > 0 else -TAI_MINUS_UTC_S
        message = (
            f"{said}: the {ahead} stamps in TAI, as PTP does, which is {TAI_MINUS_UTC_S} s ahead of UTC. Without that, "
            f"{format_duration(median_s - offset)} remains. Nothing was corrected: to do so, give "
            f"--clock-offset={offset}s. At the source, have the driver or phc2sys apply the UTC offset."
        )
        yield Finding("tai-utc", "warning", message)
    elif median_s < 0 or floor_s > _LONGEST_FLOOR_S:
        hours = round(abs(floor_s) / 3600)
        zone = (
            " (whole hours suggest local time against UTC)" if hours and abs(abs(floor_s) - 3600 * hours) < 30 else ""
        )
        message = (
            f"{said}, so the {ahead}'s clock is ahead by about {format_duration(abs(floor_s))}{zone}, and no latency "
            f"can be stated. Synchronise the two, or give --clock-offset if you know it, or {_FLOOR}. "
        )
        other = (
            _TRUST if median_s > 0 else "If the columns are the wrong way round, name them with --sent and --received."
        )
        yield Finding("clock-offset", "warning", message + other)


def _negative(stream: Stream) -> Iterator[Finding]:
    delays = stream.arrived_ns
    if delays.min() < 0:
        message = (
            f"Delays go down to {format_duration(int(delays.min()) / SECOND)}, with {(delays < 0).count():,} "
            "below zero. Two clocks disagree, the columns are the wrong way round, or a value like -1 marks a loss "
            "(leave that cell empty). Do not trust this stream's figures."
        )
        remedy = f" For two clocks, give {_FLOOR}." if stream.error_bound_s is None else ""
        yield Finding("clock-offset", "warning", message + remedy)


def _stepped(steps: list[Step]) -> Iterator[Finding]:
    if steps:
        first = steps[0]
        cause = "the sender's clock was stepped" if first.by_sender else "a clock was stepped, unless the path changed"
        pace = "at once"
        if len(first.edges) > 1:
            pace, cause = "little by little", "a clock was slewed, unless a queue filled or drained for good"
        more = f" That happens {count_of(len(steps), 'time')} in all." if len(steps) > 1 else ""
        message = (
            f"After {format_duration(first.time_s)}, every delay {'rises' if first.size_s > 0 else 'falls'} by "
            f"{format_duration(abs(first.size_s))} {pace}: {cause}.{more} Let the sync daemon step only at boot. To "
            f"take it out, give {_FLOOR}. {_TRUST}"
        )
        yield Finding("clock-step", "warning", message)


def _steps_back(stream: Stream) -> Iterator[Finding]:
    """On one clock, a step moves send times and leaves the delays alone."""
    gaps = Column.of(stream.sent_ns if stream.sent_ns is not None else stream.delay_ns[:0]).diff()
    if (gaps < 0).any() and (usual := median(gaps)) > 0 and 0 < (back := (gaps < -4 * usual).count()) <= len(gaps) / 8:
        message = (
            f"The sender's clock steps back {count_of(back, 'time')}, by up to "
            f"{format_duration((usual - gaps.min()) / SECOND)}. Later send times are taken to follow on, so periods "
            "and delays are unchanged. Stamp with a monotonic clock."
        )
        yield Finding("clock-step", "info", message)


def _drift(stream: Stream, steps: list[Step], floor_s: float) -> Iterator[Finding]:
    if stream.kind != "one_way":
        return
    times, _ = points = arrivals(stream)
    least_ns = max(usual_change_ns(stream), floor_s * SECOND / 20 if 0 < floor_s < _LONGEST_FLOOR_S else 0)
    if ppm := find_drift(points, breaks_of(steps), least_ns):
        cause = "the two clocks run at different rates, unless the receiver polls at nearly the sender's"
        if abs(ppm) > _FASTEST_QUARTZ_PPM:
            cause = "too much for quartz: one clock is simulated or being slewed" + ", or a queue is filling" * (
                ppm > 0
            )
        message = (
            f"The least delay {'grows' if ppm > 0 else 'shrinks'} steadily by {abs(ppm):,.1f} ppm, or "
            f"{format_duration(abs(ppm) * 1e-6 * times[-1] / SECOND)} over the recording: {cause}. Synchronise "
            f"them. To take it out, give {_FLOOR}. {_TRUST}"
        )
        yield Finding("clock-drift", "warning", message)
