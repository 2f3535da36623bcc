"""Format the statistics of a stream or a channel as labelled text."""

from __future__ import annotations

from truelag.analysis.stats.schema import PERCENTILE_KEYS, PercentileInterval, StallStats, StreamStats
from truelag.core.assumptions import lower_bound_in
from truelag.core.channel import Channel
from truelag.core.stream import KINDS, NON_DELAY_KINDS
from truelag.core.stream_info import StreamInfo, VideoInfo
from truelag.core.training.control_loop import is_camera
from truelag.core.units import format_duration, format_share

Cells = dict[str, str]
"""The cells of one row or column of a table, by label."""

KIND_NAMES: dict[str | None, str] = {kind: kind.replace("_", " ") for kind in (*KINDS, *NON_DELAY_KINDS)}
PERCENTILE_NAMES = {"p50": "p50", "p99": "p99", "p999": "p99.9"}
_VIDEO_BOUND = "error bound"  # it holds more than the clocks' error
_INTERVAL_LABEL_OF = {percentile: f"{name}, 95% CI" for percentile, name in PERCENTILE_NAMES.items()}
INTERVAL_LABELS = frozenset(_INTERVAL_LABEL_OF.values())
"""The labels of the cells that hold confidence intervals."""


def format_bounded(delay_s: float | None, bound_s: float | None) -> str:
    """Return a delay as text, with the error bound of its clocks if it has one."""
    text = format_duration(delay_s)
    return f"{text} ± {format_duration(bound_s)}" if bound_s and delay_s is not None else text


def format_statistic(stats: StreamStats, key: str, value_s: float | None) -> str:
    """Return one of a stream's statistics as text, with the clocks' error bound for the statistic with this key."""
    return format_bounded(value_s, _error_bound_s(stats, key))


def _error_bound_s(stats: StreamStats, key: str) -> float | None:
    return stats.get("error_bounds", {}).get(key, stats["error_bound_s"])


def format_clock_error(bound_s: float | None) -> str:
    """Return an error bound as text. None is unbounded, and 0 means that one clock took both timestamps."""
    return "unbounded" if bound_s is None else f"± {format_duration(bound_s)}" if bound_s else "none"


def table_bounds(stats: StreamStats) -> dict[str, float | None]:
    """Return a stream's error bounds by their columns in a table of streams. A bound of 0 leaves its cell empty."""
    if StreamInfo.parse("", stats["details"]).video:
        return {"clock error": 0, _VIDEO_BOUND: _error_bound_s(stats, "p50_s")}
    return {"clock error": stats["error_bound_s"], _VIDEO_BOUND: 0}


def stream_cells(stats: StreamStats) -> Cells:
    """Return the statistics that have a meaning for this kind of stream, as text."""
    info = StreamInfo.parse("", stats["details"])  # no field that is used here depends on the name
    cells = {
        "kind": KIND_NAMES.get(stats["kind"], "not stated"),
        "origin": stats["origin"],
        "count": f"{stats['count']:,}",
    }
    if info.bad_stamps:
        cells["bad timestamps"] = f"{info.bad_stamps:,}"
    if info.capture_dropped:
        cells["dropped by the capture"] = f"{info.capture_dropped:,}"
    if info.resent:
        cells["sent again"] = f"{info.resent:,}"
    if stats["restored"]:
        cells["restored"] = f"{stats['restored']:,}"
    if stats["rate_hz"]:
        cells["rate, duration"] = f"{stats['rate_hz']:.5g} Hz, {format_duration(stats['duration_s'])}"
    if stats["count"]:
        cells |= _delay_cells(stats, with_intervals=info.has_order)
    if misses := stats["misses"]:
        cells["deadline"] = format_duration(misses["deadline_s"])
        cells["misses"] = f"{misses['count']:,}" + (f" ({format_share(misses['share'])})" if misses["share"] else "")
        cells["most in a row"] = f"{misses['longest_run']:,}"
    if info.loop:
        return cells
    if stats["kind"] == "period":
        return cells | _method_cells(info)
    if stats["kind"] == "age":
        return cells | _clock_error_cells(stats)
    if stats["kind"] == "lateness":
        return cells | {"lost": f"{stats['lost']:,} not sent"}
    cells |= _delivery_cells(stats) | _clock_error_cells(stats) | _method_cells(info)
    return _as_video_cells(cells, info.video) if info.video else cells


def channel_cells(channel: Channel) -> Cells:
    """Return the statistics of a profile's channel, as text."""
    summary, bound_s = channel.summary(), channel.error_bound_s
    rate = "any" if channel.rate_hz is None else f"{channel.rate_hz:.5g} Hz"
    has_clocks = channel.kind == "one_way" and channel.origin != "synthetic"
    caveat = ", lower bound" if lower_bound_in(channel.assumed) else ", assumed" if channel.assumed else ""
    return {
        "kind": KIND_NAMES.get(channel.kind, "not stated") + caveat,
        "origin": channel.origin,
        "rate, duration": f"{rate}, {format_duration(channel.duration_s)}",
        "samples, lost": f"{summary['count'] + summary['lost']:,}, {summary['lost']:,}",
        **{PERCENTILE_NAMES[name]: format_bounded(summary[key], bound_s) for name, key in PERCENTILE_KEYS.items()},
        "max": format_bounded(summary["max_s"], bound_s),
        **({_VIDEO_BOUND if is_camera(channel) else "clock error": format_clock_error(bound_s)} if has_clocks else {}),
    }


def stall_cells(stalls: StallStats | None) -> Cells:
    """Return the cell for stalls, or none if they are unknown."""
    if not stalls:
        return {}
    longest = f", longest {format_duration(stalls['longest_s'])}" if stalls["count"] else ""
    return {"stalls": f"{stalls['count']:,}{longest}"}


def _as_video_cells(cells: Cells, video: VideoInfo) -> Cells:
    """Return a stream's cells in the terms of video, with the counts of its frames."""
    labels = {"lost": "dropped", "clock error": _VIDEO_BOUND}
    hidden = ("duplicates", "reordered", "bad timestamps")
    return {
        **{labels.get(label, label): text for label, text in cells.items() if label not in hidden},
        "repeated": f"{video.repeated:,}",
        "unreadable": f"{video.unreadable:,}",
        "frame period": format_duration(video.frame_period_s),
        "display delay": "included" if video.display_delay_s is None else format_duration(video.display_delay_s),
    }


def _delay_cells(stats: StreamStats, *, with_intervals: bool) -> Cells:
    cells = {"min": format_statistic(stats, "min_s", stats["min_s"])}
    for percentile, key in PERCENTILE_KEYS.items():
        cells[PERCENTILE_NAMES[percentile]] = format_statistic(stats, key, stats[key])
        if with_intervals and (interval := stats["intervals"][percentile]):
            cells[_INTERVAL_LABEL_OF[percentile]] = _format_interval(interval, _error_bound_s(stats, key) or 0)
    return cells | {
        "max": format_statistic(stats, "max_s", stats["max_s"]),
        "mean": format_statistic(stats, "mean_s", stats["mean_s"]),
        "jitter": format_duration(stats["jitter_s"]),
    }


def _format_interval(interval: PercentileInterval, bound_s: float) -> str:
    """Return a confidence interval as text, widened by the clocks' error bound so that it covers the true delay."""
    low_s, high_s = interval["low_s"], interval["high_s"]
    low = format_duration(max(low_s - bound_s, 0) if low_s and bound_s else low_s)
    high = format_duration(None if high_s is None else high_s + bound_s)
    if low_s is None:
        return "too little data" if high_s is None else f"{high} or less"
    return f"{low} or more" if high_s is None else f"{low} to {high}"


def _delivery_cells(stats: StreamStats) -> Cells:
    """Return the cells for loss, duplicates, reordering, stalls and age."""
    share = stats["loss_share"]
    cells = {"lost": "unknown" if share is None else f"{stats['lost']:,} ({format_share(share)})"}
    if stats["lost"] and (bursts := stats["loss_bursts"]):
        if stats["lost_forward"] is not None:
            cells["lost forward, back"] = f"{stats['lost_forward']:,}, {stats['lost_back']:,}"
        cells["loss bursts"] = f"{bursts['count']:,}, longest {bursts['longest']:,}"
    for label, count in (("duplicates", stats["duplicates"]), ("reordered", stats["reordered"])):
        cells[label] = "unknown" if count is None else f"{count:,}"
    cells |= stall_cells(stats["stalls"])
    if age := stats["age"]:
        for name, value_s in (("p50", age["p50_s"]), ("p99", age["p99_s"]), ("max", age["max_s"])):
            cells[f"age {name}"] = format_statistic(stats, f"age_{name}_s", value_s)
    return cells


def _clock_error_cells(stats: StreamStats) -> Cells:
    if bounds := stats.get("error_bounds"):
        usual, worst = format_duration(bounds["typical_s"]), format_duration(stats["error_bound_s"])
        return {"clock error": f"± {usual}, at worst {worst}"}
    return {} if stats["error_bound_s"] == 0 else {"clock error": format_clock_error(stats["error_bound_s"])}


def _method_cells(info: StreamInfo) -> Cells:
    """Return the cells that say how a stream was measured or read."""
    cells = {}
    if info.clock:
        cells["estimate from"] = info.clock["estimate"]
        if "tightened_by" in info.clock:
            cells["tightened by"] = info.clock["tightened_by"]
    if info.covers is not None:
        cells["covers"] = info.covers.replace("_", " ")
    for purpose, column in info.columns.items():
        cells[f"{purpose} column"] = str(column)
    if sources := list(info.timestamps.values()):
        cells["timestamps"] = ", ".join(sources) if len(set(sources)) > 1 else sources[0]
    return cells
