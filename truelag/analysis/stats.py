"""A stream's figures, under the keys of `truelag stats --json`. What cannot be known is None."""

from __future__ import annotations

from typing import Any

import numpy as np

from truelag.analysis.intervals import quantile_interval
from truelag.analysis.timeline import Timeline
from truelag.core.channel import PERCENTILES
from truelag.core.stream import Ints, Stream, runs
from truelag.core.units import SECOND
from truelag.timesync.directions import lost_by_direction

Stats = dict[str, Any]


def describe(stream: Stream) -> Stats:
    delays = stream.delay_ns[~stream.lost]
    restored = int(stream.column("restored").sum()) if stream.has("restored") else 0
    timeline = timeline_of(stream)
    travels = stream.is_delay and not stream.loop and len(delays) > 0 and delays.min() >= 0
    return {
        "kind": stream.kind,
        "origin": stream.origin,
        "count": len(delays) - restored,
        "restored": restored,
        **_loss(stream),
        "duplicates": None if "duplicates" in stream.blind_to else stream.duplicates,
        "reordered": None if "reordered" in stream.blind_to else stream.reordered,
        **_delays(delays),
        "misses": None if (deadline_s := stream.details.get("deadline_s")) is None else misses(stream, deadline_s),
        "error_bound_s": stream.error_bound_s,
        "size_bytes": stream.size_bytes,
        **_pace(timeline),
        "age": age(timeline) if timeline and travels else None,
        "stalls": stalls(timeline) if timeline and travels else None,
        "details": stream.details,
    }


def brief(stream: Stream) -> Stats:
    """The few figures that a row of a table has room for."""
    delays = stream.delay_ns[~stream.lost]
    ranks = np.quantile(delays, [0.5, 0.99, 1]) / SECOND if len(delays) else None
    return {
        "count": len(delays),
        "lost": len(stream) - len(delays),
        "loss_share": float(stream.lost.mean()) if len(stream) else None,
        **dict(zip(("p50_s", "p99_s", "max_s"), [None] * 3 if ranks is None else ranks.tolist())),
        "error_bound_s": stream.error_bound_s,
    }


def timeline_of(stream: Stream) -> Timeline | None:
    """None for a stream that does not say when its messages were sent, or that spans no time."""
    if stream.sent_ns is None or len(stream) < 2:
        return None
    timeline = Timeline.of(stream.sent_ns, stream.delay_ns)
    return timeline if timeline.duration_ns else None


def age(timeline: Timeline) -> Stats | None:
    if not timeline.has_age:
        return None
    shares = {**PERCENTILES, "max": 1.0}
    ages = timeline.age_quantiles_ns(list(shares.values()))
    return {"mean_s": timeline.mean_age_ns() / SECOND, **{f"{name}_s": ns / SECOND for name, ns in zip(shares, ages)}}


def stalls(timeline: Timeline) -> Stats:
    threshold, first, end, lengths = timeline.stalls
    edges = np.append(timeline.sent_ns, timeline.duration_ns)
    return {
        "threshold_s": threshold / SECOND,
        "count": len(first),
        "median_s": float(np.median(lengths)) / SECOND if len(first) else None,
        "longest_s": int(lengths.max()) / SECOND if len(first) else None,
        "time_share": float((edges[end] - edges[first]).sum() / timeline.duration_ns),
    }


def misses(stream: Stream, deadline_s: float) -> Stats:
    """Cycles or messages that were later than the deadline, or never came."""
    missed = stream.lost | (stream.delay_ns > deadline_s * SECOND)
    first, end = runs(missed)
    return {
        "deadline_s": deadline_s,
        "count": int(missed.sum()),
        "share": float(missed.mean()) if len(missed) else None,
        "longest_run": int((end - first).max(initial=0)),
    }


def jitter_s(delays: Ints) -> float:
    return float(np.abs(np.diff(delays)).mean()) / SECOND


def _delays(delays: Ints) -> Stats:
    keys = ["min_s", "mean_s", *(f"{name}_s" for name in PERCENTILES), "max_s", "std_s", "jitter_s"]
    figures: Stats = {**dict.fromkeys(keys), "intervals": dict.fromkeys(PERCENTILES)}
    if not len(delays):
        return figures
    ranked = np.sort(delays)
    figures.update(min_s=int(ranked[0]) / SECOND, mean_s=float(delays.mean()) / SECOND, max_s=int(ranked[-1]) / SECOND)
    if len(delays) > 1:
        figures.update(std_s=float(delays.std(ddof=1)) / SECOND, jitter_s=jitter_s(delays))
    floor: float | None = None  # a lower limit for one percentile holds for those above it
    for (name, share), value in zip(PERCENTILES.items(), np.quantile(ranked, list(PERCENTILES.values()))):
        low, high, bursts = quantile_interval(delays, ranked, share)
        low = floor = max((limit for limit in (low, floor) if limit is not None), default=None)
        figures[f"{name}_s"] = float(value) / SECOND
        figures["intervals"][name] = {
            "low_s": None if low is None else low / SECOND,
            "high_s": None if high is None else high / SECOND,
            "bursts": bursts if share > 0.9 else None,
        }
    return figures


def _loss(stream: Stream) -> Stats:
    if "lost" in stream.blind_to:
        return dict.fromkeys(("lost", "loss_share", "lost_forward", "lost_back", "loss_bursts"))
    first, end = runs(stream.lost)
    lengths, counts = np.unique(end - first, return_counts=True)
    lost = int(stream.lost.sum())
    directions = lost_by_direction(stream)
    forward, back = (int(way.sum()) for way in directions) if directions else (None, None)
    return {
        "lost": lost,
        "loss_share": lost / len(stream) if len(stream) else None,
        "lost_forward": forward,
        "lost_back": back,
        "loss_bursts": {
            "count": len(first),
            "longest": int(lengths.max(initial=0)),
            "lengths": {str(length): int(count) for length, count in zip(lengths, counts)},
        },
    }


def _pace(timeline: Timeline | None) -> Stats:
    if timeline is None:
        return dict.fromkeys(("duration_s", "period_s", "rate_hz", "pauses"))
    paused = int(timeline.pauses.lengths_ns.sum())
    return {
        "duration_s": (int(timeline.sent_ns[-1]) + paused) / SECOND,
        "period_s": float(np.median(np.diff(timeline.sent_ns))) / SECOND,
        "rate_hz": len(timeline.sent_ns) * SECOND / timeline.duration_ns,
        "pauses": {"count": len(timeline.pauses.lengths_ns), "total_s": paused / SECOND},
    }
