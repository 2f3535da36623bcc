"""Look for clock faults in a stream's own delays and send times. Any warning from here invalidates its delays."""

from __future__ import annotations

from itertools import pairwise

from truelag.core.columns.lazy import Column
from truelag.core.columns.quantiles import Ranking, median
from truelag.core.findings import Finding
from truelag.core.stream import ClockTrust, Stream, cached_per_stream
from truelag.core.units import SECOND
from truelag.derive.delay_steps import DelayStep, break_indices, delay_points, find_steps, median_change_ns
from truelag.timesync import clock_findings
from truelag.timesync.clock_findings import DELAYS, OffsetKind, Step
from truelag.timesync.fitting.drift import find_drift

_FLOOR_QUANTILE = 0.05


def clock_faults(stream: Stream) -> list[Finding]:
    """Return the findings on the clocks that timed a stream: offset, steps, drift and negative delays."""
    return list(_find_faults(stream))


def clock_warnings(stream: Stream) -> list[Finding]:
    """Return those of a stream's clock faults that invalidate its delays."""
    return [finding for finding in clock_faults(stream) if finding.invalidates]


@cached_per_stream
def _find_faults(stream: Stream) -> list[Finding]:
    delays, found = stream.arrived_ns, _backward_steps(stream)
    if not len(delays):
        return found
    if stream.clock_trust in (ClockTrust.BOUNDED, ClockTrust.TRUSTED) or stream.kind == "compute":
        return [*found, *_negative_delays(stream)]
    is_one_way = stream.kind == "one_way"
    steps = find_steps(stream) if is_one_way else []
    pieces = (delays[begin:end] for begin, end in pairwise([0, *break_indices(steps), len(delays)]))
    longest_piece = Ranking(max(pieces, key=len)) if steps else stream.ranked_ns
    floor_s = float(longest_piece.quantile(_FLOOR_QUANTILE)) / SECOND
    offset = clock_findings.offset_in_delays(floor_s, longest_piece.median() / SECOND)
    if DELAYS.classify_offset(floor_s) is OffsetKind.SIMULATED_TIME:
        return offset
    if any(step.by_sender for step in steps):  # the send times show the same steps, which do change the delays
        found = []
    found += [*_steps(steps), *offset, *(_drift(stream, steps, floor_s) if is_one_way else [])]
    return found if any(finding.is_warning for finding in found) else [*found, *_negative_delays(stream)]


def _negative_delays(stream: Stream) -> list[Finding]:
    delays = stream.arrived_ns
    min_ns = int(delays.min())
    count = (delays < 0).count() if min_ns < 0 else 0
    return clock_findings.negative_delays(min_ns / SECOND, count, is_bounded=stream.clock_trust is ClockTrust.BOUNDED)


def _steps(steps: list[DelayStep]) -> list[Finding]:
    if not steps:
        return []
    first = steps[0]
    return clock_findings.step_in_delays(
        Step(first.time_s, first.size_s), len(steps), is_slew=len(first.edges) > 1, by_sender=first.by_sender
    )


def _backward_steps(stream: Stream) -> list[Finding]:
    """Report send times that occasionally fall by several periods, as they do when one clock times both ends."""
    gaps = Column.of(stream.sent_ns if stream.sent_ns is not None else stream.delay_ns[:0]).diff()
    if not (gaps < 0).any() or (period := median(gaps)) <= 0:
        return []
    count = (gaps < -4 * period).count()
    if not 0 < count <= len(gaps) / 8:
        return []
    return clock_findings.steps_in_send_times(count, (period - gaps.min()) / SECOND)


def _drift(stream: Stream, steps: list[DelayStep], floor_s: float) -> list[Finding]:
    times, _ = points = delay_points(stream)
    drift = find_drift(points, break_indices(steps))
    return clock_findings.drift_in_delays(drift, median_change_ns(stream), floor_s, times[-1] / SECOND) if drift else []
