"""Check how a stream's messages were delivered: stalls, long delays, gaps, reordering and duplicates."""

from __future__ import annotations

import math
from collections.abc import Iterator

from truelag.analysis.findings.significance import format_ns
from truelag.analysis.findings.suspects import PUBLISHER, VIDEO_REMEDY, is_before_publishing, may_be_dds
from truelag.analysis.stats.schema import StallStats, StreamStats
from truelag.core.columns.lazy import Column
from truelag.core.findings import Finding
from truelag.core.stalls import stall_threshold_ns
from truelag.core.stream import Stream
from truelag.core.stream_info import Role
from truelag.core.units import MS, SECOND, count_of, format_duration, format_share
from truelag.derive.outages import MIN_GAPS_FOR_PERIOD

_HARMFUL_SHARE = 0.01  # of the time, so that p99 is a stall
_HARMFUL_S = 0.1  # above the median: five cycles of a 50 Hz policy
_TIMER_RATIO = 1.1  # periods that differ by less are those of one timer
_USUAL_PERIOD_S = 0.001  # cyclictest's default, which its histograms do not state
_OUTLIER_S, _OUTLIER_RATIO = 0.05, 20  # a shorter one still stands out on a link that is otherwise this much faster


def has_harmful_stalls(stats: StreamStats) -> bool:
    """Return whether stalls are frequent or long enough to act on. Healthy Wi-Fi has a few short ones."""
    if not (stalls := stats["stalls"]) or stalls["longest_s"] is None:
        return False
    return _is_harmful(stats["p50_s"] or 0, stalls["longest_s"], stalls["time_share"])


def _is_harmful(median_s: float, longest_s: float, time_share: float) -> bool:
    is_long = longest_s - median_s >= min(_HARMFUL_S, max(_OUTLIER_S, _OUTLIER_RATIO * median_s))
    return is_long or time_share >= _HARMFUL_SHARE


def check_stalls(stream: Stream, stats: StreamStats) -> Iterator[Finding]:
    """Report the number of stalls, and the longest."""
    stalls = stats["stalls"]
    if stalls and stalls["count"]:
        message = (
            f"{count_of(stalls['count'], 'stall')} took {format_share(stalls['time_share'])} of the time. In the "
            f"worst, the receiver fell {format_duration(stalls['longest_s'])} behind; the usual delay is "
            f"{format_duration(stats['p50_s'])}."
        )
        finding = Finding("stalls", "info", message).with_impact(_typical_excess_s(stalls, stats), stalls["time_share"])
        if has_harmful_stalls(stats):
            longest_s = (stalls["longest_s"] or 0) - (stats["p50_s"] or 0)
            finding = finding._replace(severity="warning").with_remedy(_remedy(stream, longest_s))
        yield finding


def _typical_excess_s(stalls: StallStats, stats: StreamStats) -> float:
    """Return how far a stall lies above the usual delay: between the median stall and the longest."""
    median_s, longest_s = (max((stalls[key] or 0) - (stats["p50_s"] or 0), 0) for key in ("median_s", "longest_s"))
    return math.sqrt(median_s * longest_s)


def _remedy(stream: Stream, added_s: float) -> str:
    if is_before_publishing(stream, added_s * SECOND):
        return f"{PUBLISHER.reason} {PUBLISHER.remedy}"
    if stream.kind == "compute":
        return "Profile the server's code. Look for garbage collection, logging, and other users of its CPU or GPU."
    if stream.info.chain:
        return "The chain's waterfall shows the stage in which they arise."
    if stream.info.role is Role.VIDEO:
        return VIDEO_REMEDY
    if stream.info.role is Role.TOPIC and may_be_dds(stream):
        return (
            "Measure the link with `truelag probe icmp://SENDER`. If it loses packets, a reliable topic stalls until "
            "each is sent again: subscribe with best-effort QoS. If it has no loss and no stalls, check both hosts' "
            "load."
        )
    if stream.info.role in (Role.TOPIC, Role.MOCAP):
        return "Measure the link with `truelag probe icmp://SENDER`. If that has no stalls, check both hosts' load."
    server = "Check that the server did not pause, or serve another client. " * (stream.info.role is Role.REQUEST)
    return (
        f"{server}On Wi-Fi, try a cable, a clear 5 GHz channel or a nearer access point. Otherwise look for other "
        "traffic, or a busy host. If they must stay, train with them: see `truelag profile`."
    )


def check_long_delays(stream: Stream, stats: StreamStats) -> Iterator[Finding]:
    """Report delays that are too long or too uneven, and that the rule for stalls cannot see.

    That rule needs send times, and its threshold grows with the median. `analyse` drops this finding if another one
    explains the delays.
    """
    p50_s, p99_s, max_s = stats["p50_s"], stats["p99_s"], stats["max_s"]
    if p50_s is None or p99_s is None or max_s is None or stream.kind == "compute" or stream.info.is_pooled:
        return
    low_s = float(stream.ranked_ns.quantile([0.1])[0]) / SECOND
    if p99_s - low_s >= _HARMFUL_S:
        title, added_s, share = "the delay varies widely", p99_s - low_s, _HARMFUL_SHARE
        message = f"The delay ranges from {format_duration(low_s)} at p10 to {format_duration(p99_s)} at p99."
    elif not stream.has("sent_ns") and _is_harmful(p50_s, max_s, 0):
        title, added_s, share = "the delay has spikes", max_s - p50_s, 1 / stats["count"]
        message = f"The delay is usually {format_duration(p50_s)}, but it reached {format_duration(max_s)}."
    elif stream.kind == "round_trip" and p50_s >= _HARMFUL_S:
        title, added_s, share = "the round trip is long", p50_s, 1.0
        message = (
            f"A round trip usually takes {format_duration(p50_s)}, so a loop that waits for it cannot run at 10 Hz."
        )
    else:
        return
    finding = Finding("long-delays", "warning", message, title=title)
    yield finding.with_remedy(_remedy(stream, added_s)).with_impact(added_s, share)


def check_long_periods(stream: Stream, stats: StreamStats) -> Iterator[Finding]:
    """Report gaps in steady events, or in a topic with no timestamps. Irregular events have no period to exceed."""
    if not (stream.info.is_event_log or stream.info.topic) or stats["count"] < MIN_GAPS_FOR_PERIOD:
        return
    short_ns, median_ns, long_ns, longest_ns = stream.ranked_ns.quantile([0.1, 0.5, 0.9, 1]).tolist()
    periods = Column.of(stream.delay_ns)
    # The shorter half shows a timer however many gaps there are. Equal periods may only be coarse timestamps.
    has_timer = MS <= median_ns < _TIMER_RATIO * short_ns
    skips_cycles = has_timer and short_ns < median_ns < periods.mean() / _TIMER_RATIO
    gaps = periods[periods > (1.5 * median_ns if skips_cycles else stall_threshold_ns(stream.ranked_ns))].to_array()
    if len(gaps) and (has_timer or long_ns < 2 * median_ns):
        share = min(float(gaps.sum()) / (periods.mean() * len(periods)), 1.0)
        message = (
            f"The period is usually {format_ns(median_ns)}, but {count_of(len(gaps), 'gap')} of up to "
            f"{format_ns(longest_ns)} took {format_share(share)} of the time."
        )
        severity = "warning" if _is_harmful(median_ns / SECOND, longest_ns / SECOND, share) else "info"
        finding = Finding("gaps", severity, message)
        yield finding.with_impact((float(gaps.mean()) - median_ns) / SECOND, share)


def check_late_wakeups(stream: Stream, stats: StreamStats) -> Iterator[Finding]:
    """Report a wake-up in another tool's log that was later than a whole period. Such a log states no deadline."""
    period_s, max_s = stream.period_s or _USUAL_PERIOD_S, stats["max_s"]
    if stream.origin == "imported" and max_s and max_s > period_s:
        period = f"{'its' if stream.period_s else 'the usual'} period of {format_duration(period_s)}"
        message = f"The worst wake-up was {format_duration(max_s)} late, which is more than {period}."
        finding = Finding("missed-deadlines", "warning", message).with_impact(max_s, 1 / stats["count"])
        yield finding.with_remedy("Run the loop at a real-time priority, on a PREEMPT_RT kernel and a core of its own.")


def check_order(stream: Stream, stats: StreamStats) -> Iterator[Finding]:
    """Report messages that arrived out of order or more than once."""
    if stats["reordered"]:
        message = (
            f"{count_of(stats['reordered'], 'message')} arrived after a newer one. A receiver should compare sequence "
            "numbers, or it will step back in time."
        )
        yield Finding("reordering", "info", message)
    if stats["duplicates"] and not stream.info.video:  # a video has `repeated-frames`
        yield Finding(
            "duplicates", "info", f"{count_of(stats['duplicates'], 'duplicate')} arrived. The first copy counts."
        )
