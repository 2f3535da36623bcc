"""A stream's figures, under the keys of `truelag stats --json`. What cannot be known is None."""

from __future__ import annotations

import math
from collections import Counter
from typing import Any

import numpy as np

from truelag.analysis.stats.intervals import quantile_interval
from truelag.analysis.stats.progress import read, step
from truelag.analysis.stats.timeline import Timeline
from truelag.core.channel import PERCENTILES
from truelag.core.columns.lazy import Column, Values, apply, concatenate
from truelag.core.columns.quantiles import median
from truelag.core.imported_histogram import ImportedHistogram
from truelag.core.stream import Stream, cached_per_stream
from truelag.core.units import SECOND
from truelag.derive.loss_direction import lost_by_direction

Stats = dict[str, Any]


def describe(stream: Stream, *, with_age: bool = True) -> Stats:
    with step(0.4):
        read(stream)
    with step(0.1, "losses"):
        count = len(stream.arrived_ns)
        restored = stream.lazy("restored").count() if stream.has("restored") else 0
        timeline = timeline_of(stream)
        loss = _loss(stream)
    with step(0.2, "percentiles"):
        delays, pace = (
            (_tallied(stream.histogram), _pace(None)) if stream.histogram else (_delays(stream), _pace(timeline))
        )
    travels = stream.is_delay and not stream.loop and count > 0 and delays["min_s"] >= 0
    with step(0.25, "age"):
        ages = age(timeline) if timeline and travels and with_age else None
    with step(0.05, "stalls"):
        stalled = stalls(timeline) if timeline and travels else None
    return {
        "kind": stream.kind,
        "origin": stream.origin,
        "count": stream.histogram.total if stream.histogram else count - restored,
        "restored": restored,
        **loss,
        "duplicates": None if "duplicates" in stream.blind_to else stream.duplicates,
        "reordered": None if "reordered" in stream.blind_to else stream.reordered,
        **delays,
        "misses": None if (deadline_s := stream.details.get("deadline_s")) is None else misses(stream, deadline_s),
        "error_bound_s": stream.error_bound_s,
        "size_bytes": stream.size_bytes,
        **pace,
        "age": ages,
        "stalls": stalled,
        "details": stream.details,
    }


def brief(stream: Stream) -> Stats:
    """The few figures that a row of a table has room for."""
    delays = stream.ranked_ns
    ranks = delays.quantile([0.5, 0.99, 1]) / SECOND if len(delays) else None
    return {
        "count": len(delays),
        "lost": len(stream) - len(delays),
        "loss_share": float(stream.lost.mean()) if len(stream) else None,
        **dict(zip(("p50_s", "p99_s", "max_s"), [None] * 3 if ranks is None else ranks.tolist())),
        "error_bound_s": stream.error_bound_s,
    }


@cached_per_stream
def timeline_of(stream: Stream) -> Timeline | None:
    """None for a stream that does not say when its messages were sent, or that spans no time."""
    if stream.sent_ns is None or len(stream) < 2:
        return None
    timeline = Timeline.of(stream.sent_ns, stream.delay_ns, stream.ranked_ns)
    return timeline if timeline.duration_ns else None


def age(timeline: Timeline) -> Stats | None:
    if (saw := timeline.age) is None:
        return None
    ages = {
        "mean": saw.mean_ns,
        **dict(zip(PERCENTILES, saw.quantiles_ns([*PERCENTILES.values()]))),
        "max": saw.most_ns,
    }
    return {f"{name}_s": ns / SECOND for name, ns in ages.items()}


def stalls(timeline: Timeline) -> Stats:
    threshold, first, end, lengths = timeline.stalls
    edges = concatenate(timeline.sent_ns, np.array([timeline.duration_ns]))
    return {
        "threshold_s": threshold / SECOND,
        "count": len(first),
        "median_s": float(np.median(lengths)) / SECOND if len(first) else None,
        "longest_s": int(lengths.max()) / SECOND if len(first) else None,
        "time_share": float((edges[end] - edges[first]).sum() / timeline.duration_ns),
    }


def misses(stream: Stream, deadline_s: float) -> Stats:
    """Cycles or messages that were later than the deadline, or never came."""
    count = longest = 0
    for first, end in ((Column.of(stream.delay_ns) > deadline_s * SECOND) | stream.lost).runs():
        lengths = end - first
        count, longest = count + int(lengths.sum()), max(longest, int(lengths.max(initial=0)))
    return {
        "deadline_s": deadline_s,
        "count": count,
        "share": count / len(stream) if len(stream) else None,
        "longest_run": longest,
    }


def jitter_s(delays: Values) -> float:
    return apply(np.abs, Column.of(delays).diff()).mean() / SECOND


def _delays(stream: Stream) -> Stats:
    delays, ranked = stream.arrived_ns, stream.ranked_ns
    keys = ["min_s", "mean_s", *(f"{name}_s" for name in PERCENTILES), "max_s", "std_s", "jitter_s"]
    figures: Stats = {**dict.fromkeys(keys), "intervals": dict.fromkeys(PERCENTILES)}
    if not len(delays):
        return figures
    percentiles = ranked.quantile(list(PERCENTILES.values()))
    figures.update(min_s=int(ranked[0]) / SECOND, mean_s=delays.mean() / SECOND, max_s=int(ranked[-1]) / SECOND)
    if len(delays) > 1:
        figures.update(std_s=math.sqrt(delays.variance()) / SECOND, jitter_s=jitter_s(delays))
    floor: float | None = None  # a lower limit for one percentile holds for those above it
    for (name, share), value in zip(PERCENTILES.items(), percentiles):
        low, high, bursts = quantile_interval(delays, ranked, share)
        low = floor = max((limit for limit in (low, floor) if limit is not None), default=None)
        figures[f"{name}_s"] = float(value) / SECOND
        figures["intervals"][name] = {
            "low_s": None if low is None else low / SECOND,
            "high_s": None if high is None else high / SECOND,
            "bursts": bursts if share > 0.9 else None,
        }
    return figures


def _tallied(tally: ImportedHistogram) -> Stats:
    """With no order, nothing says how independent the samples are, so a percentile has no interval."""
    ranks = {name: tally.quantile(share) for name, share in PERCENTILES.items()}
    figures = {"min": tally.min_ns, "mean": tally.mean, **ranks, "max": tally.max_ns, "std": None, "jitter": None}
    intervals = {name: dict.fromkeys(("low_s", "high_s", "bursts")) for name in PERCENTILES}
    return {
        **{f"{name}_s": None if ns is None else ns / SECOND for name, ns in figures.items()},
        "intervals": intervals,
    }


def _loss(stream: Stream) -> Stats:
    if "lost" in stream.blind_to:
        return dict.fromkeys(("lost", "loss_share", "lost_forward", "lost_back", "loss_bursts"))
    lengths: Counter[int] = sum(
        (Column.of(end - first).value_counts() for first, end in Column.of(stream.lost).runs()), Counter()
    )
    lost = int(np.count_nonzero(stream.lost))
    directions = lost_by_direction(stream)
    forward, back = (int(np.count_nonzero(way)) for way in directions) if directions else (None, None)
    return {
        "lost": lost,
        "loss_share": lost / len(stream) if len(stream) else None,
        "lost_forward": forward,
        "lost_back": back,
        "loss_bursts": {
            "count": sum(lengths.values()),
            "longest": max(lengths, default=0),
            "lengths": {str(length): lengths[length] for length in sorted(lengths)},
        },
    }


def _pace(timeline: Timeline | None) -> Stats:
    if timeline is None:
        return dict.fromkeys(("duration_s", "period_s", "rate_hz", "pauses"))
    paused = int(timeline.pauses.lengths_ns.sum())
    return {
        "duration_s": (int(timeline.sent_ns[-1]) + paused) / SECOND,
        "period_s": median(timeline.sent_ns.diff()) / SECOND,
        "rate_hz": len(timeline.sent_ns) * SECOND / timeline.duration_ns,
        "pauses": {"count": len(timeline.pauses.lengths_ns), "total_s": paused / SECOND},
    }
