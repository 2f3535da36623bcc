"""Figures as people read them, the same in the terminal and in the report."""

from __future__ import annotations

from truelag.analysis.stats.summary import Stats
from truelag.core.channel import Channel
from truelag.core.stream import KINDS, NON_DELAY_KINDS
from truelag.core.units import format_duration, format_share

KIND_NAMES = {kind: kind.replace("_", " ") for kind in (*KINDS, *NON_DELAY_KINDS)}
PERCENTILE_NAMES = {"p50": "p50", "p99": "p99", "p999": "p99.9"}


def bounded(figures: Stats, key: str, bound_s: float | None = None) -> str:
    """A delay, with the error bound of its clocks if it has one."""
    bound_s = bound_s or figures.get("error_bound_s")
    text = format_duration(figures[key])
    return f"{text} ± {format_duration(bound_s)}" if bound_s and figures[key] is not None else text


def stream_figures(stats: Stats) -> dict[str, str]:
    own_timing = stats["kind"] == "lateness"
    rows = {
        "kind": KIND_NAMES.get(stats["kind"], "not stated"),
        "origin": stats["origin"],
        "count": f"{stats['count']:,}",
    }
    if stats["restored"]:
        rows["restored"] = f"{stats['restored']:,}"
    if stats["rate_hz"]:
        rows["rate, duration"] = f"{stats['rate_hz']:.5g} Hz, {format_duration(stats['duration_s'])}"
    if stats["count"]:
        rows |= _delay_figures(stats)
    if misses := stats["misses"]:
        rows["deadline"] = format_duration(misses["deadline_s"])
        rows["misses"] = f"{misses['count']:,}" + (f" ({format_share(misses['share'])})" if misses["count"] else "")
        rows["most in a row"] = f"{misses['longest_run']:,}"
    if "loop" in stats["details"]:
        return rows
    if stats["kind"] == "age":
        return rows | _clock_error(stats)
    if own_timing:
        return {**rows, "lost": f"{stats['lost']:,} not sent"}
    rows["lost"] = (
        "unknown" if stats["loss_share"] is None else f"{stats['lost']:,} ({format_share(stats['loss_share'])})"
    )
    if stats["lost"]:
        if stats["lost_forward"] is not None:
            rows["lost out, back"] = f"{stats['lost_forward']:,}, {stats['lost_back']:,}"
        rows["loss bursts"] = f"{stats['loss_bursts']['count']:,}, longest {stats['loss_bursts']['longest']:,}"
    for key in ("duplicates", "reordered"):
        rows[key] = "unknown" if stats[key] is None else f"{stats[key]:,}"
    if stalls := stats["stalls"]:
        longest = f", longest {format_duration(stalls['longest_s'])}" if stalls["count"] else ""
        rows["stalls"] = f"{stalls['count']:,}{longest}"
    if age := stats["age"]:
        rows["age p50, p99"] = f"{format_duration(age['p50_s'])}, {bounded(age, 'p99_s', stats['error_bound_s'])}"
        rows["age max"] = bounded(age, "max_s", stats["error_bound_s"])
    rows |= _clock_error(stats)
    if clock := stats["details"].get("clock"):
        rows["estimate from"] = clock["estimate"]
        if "tightened_by" in clock:
            rows["tightened by"] = clock["tightened_by"]
    if "covers" in stats["details"]:
        rows["covers"] = stats["details"]["covers"].replace("_", " ")
    for role, column in stats["details"].get("columns", {}).items():
        rows[f"{role} column"] = str(column)
    if takers := stats["details"].get("timestamps"):
        rows["timestamps"] = ", ".join(takers.values() if len(set(takers.values())) > 1 else set(takers.values()))
    return rows


def _clock_error(stats: Stats) -> dict[str, str]:
    return {} if stats["error_bound_s"] == 0 else {"clock error": clock_error(stats["error_bound_s"])}


def clock_error(bound_s: float | None) -> str:
    return "unbounded" if bound_s is None else f"± {format_duration(bound_s)}" if bound_s else "none"


def _delay_figures(stats: Stats) -> dict[str, str]:
    rows = {"min": bounded(stats, "min_s")}
    for key, name in PERCENTILE_NAMES.items():
        interval = stats["intervals"][key]
        rows[name] = bounded(stats, f"{key}_s")
        if stats["details"].get("has_order", True):
            rows[f"{name}, 95% sure"] = _interval(interval["low_s"], interval["high_s"], stats["error_bound_s"] or 0)
    return rows | {
        "max": bounded(stats, "max_s"),
        "mean": bounded(stats, "mean_s"),
        "jitter": format_duration(stats["jitter_s"]),
    }


def _interval(low_s: float | None, high_s: float | None, bound_s: float) -> str:
    """Widened by the clocks' error, so that it is sure of the true delay and not of the estimate."""
    low = format_duration(max(low_s - bound_s, 0) if low_s and bound_s else low_s)
    high = format_duration(None if high_s is None else high_s + bound_s)
    if low_s is None:
        return "too little data" if high_s is None else f"{high} or less"
    return f"{low} or more" if high_s is None else f"{low} to {high}"


def cycle_figures(loop: Stats) -> list[dict[str, str]]:
    """A row for each of a loop's worst cycles."""
    return [
        {
            "cycle": f"{cycle['cycle']:,}",
            "due at": f"{cycle['at_s']:,.3f} s",
            "late by": format_duration(cycle["lateness_s"]),
            "coincided with": "; ".join(cycle["coincided_with"]) or "nothing beyond chance",
        }
        for cycle in loop["worst_cycles"]
    ]


def channel_figures(channel: Channel) -> dict[str, str]:
    summary = channel.summary()
    return {
        "kind": KIND_NAMES.get(channel.kind or "", "not stated") + (", assumed" if channel.assumed else ""),
        "origin": channel.origin,
        "rate, duration": f"{channel.rate_hz:.5g} Hz, {format_duration(channel.duration_s)}",
        "samples, lost": f"{summary['count'] + summary['lost']:,}, {summary['lost']:,}",
        **{
            name: bounded(summary, f"{key}_s", channel.error_bound_s)
            for key, name in {**PERCENTILE_NAMES, "max": "max"}.items()
        },
    }
