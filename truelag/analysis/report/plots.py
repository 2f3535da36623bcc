"""Plot a stream's delay over time, its tail and its loss."""

from __future__ import annotations

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import FuncFormatter, NullFormatter

from truelag.analysis.report.canvas import (
    BLUE,
    PALE,
    RED,
    Plot,
    duration_ticks,
    envelope,
    image,
    new_axes,
    report_style,
    time_ticks,
)
from truelag.analysis.report.formatting.streams import PERCENTILE_NAMES
from truelag.analysis.stats.progress import step
from truelag.analysis.stats.schema import PERCENTILE_KEYS, StreamStats
from truelag.core.channel import PERCENTILES
from truelag.core.columns.lazy import Column, apply
from truelag.core.columns.quantiles import Ranking
from truelag.core.stream import Stream, to_seconds
from truelag.core.units import SECOND, format_duration, format_share

_LOSS_COLUMNS = 140
_MIN_SHOWN_S = 1e-6


def draw(stream: Stream, stats: StreamStats) -> list[Plot]:
    """Return the plots that a stream has data for."""
    if not len(stream) or (stream.histogram and not stream.histogram.bins):
        return []
    if stream.histogram:
        with report_style():
            return [_plot_tail(stream, stats)]
    timed = stream.elapsed_ns is not None
    times = Column.arange(len(stream)).astype(float) if stream.elapsed_ns is None else stream.elapsed_ns / SECOND
    with report_style():
        delay_plots = []
        if stats["count"]:
            with step(0.4):
                delay_plots.append(_plot_over_time(times, stream, timed, stats))
            with step(0.6):
                delay_plots.append(_plot_tail(stream, stats))
        return delay_plots if _is_of_cycles(stream) else [*delay_plots, _plot_loss(times, stream, timed, stats)]


def _is_of_cycles(stream: Stream) -> bool:
    """Return whether a stream's samples are cycles, which cannot be lost, and not messages."""
    return bool(stream.loop) or stream.kind in ("age", "period")


def _plot_over_time(times: Column, stream: Stream, timed: bool, stats: StreamStats) -> Plot:
    axes = new_axes(5.2, 2.8) if (of_cycles := _is_of_cycles(stream)) else new_axes(10.6, 2.7)
    at, low, median, high = envelope(times, apply(to_seconds, stream.delay_ns))
    axes.vlines(at, low, high, color=PALE, linewidth=1.1)
    axes.plot(at, median, ".", color=BLUE, markersize=2.2 if len(at) > 150 else 6)
    what = "cycle" if of_cycles else "message"
    caption = f"Each stroke spans the fastest to the slowest {what} of its moment, and its dot is their median."
    min_s, p50_s, max_s = stats["min_s"], stats["p50_s"], stats["max_s"]
    if min_s and p50_s and max_s and min_s > 0 and max_s > 8 * p50_s:
        axes.set_yscale("log")
    if stream.has("loaded") and (loaded := stream.lazy("loaded") > 0).any():
        for first, end in (run for batch in loaded.runs() for run in zip(*batch)):
            axes.axvspan(times[first], times[end - 1], color="#fdf1e3", linewidth=0, zorder=0.4)
        caption += " The lab was under load where the background is tinted."
    if stream.has("low_ns"):
        lower, upper = (envelope(times, apply(to_seconds, stream.lazy(side))).median for side in ("low_ns", "high_ns"))
        bottom = axes.get_ylim()[0] / 2 if axes.get_yscale() == "log" else 0
        axes.fill_between(at, np.maximum(lower, bottom), upper, color="#e3e7ec", linewidth=0, zorder=0.6)
        caption += " Whatever the clocks' true offset, that median lies in the grey band."
    if stats["stalls"] and stats["stalls"]["count"] and max_s and max_s > stats["stalls"]["threshold_s"]:
        axes.axhline(stats["stalls"]["threshold_s"], color=RED, linewidth=0.8, linestyle=(0, (4, 3)))
        caption += " Above the dashed line is a stall."
    if stats["misses"] and stats["misses"]["count"]:
        axes.axhline(stats["misses"]["deadline_s"], color=RED, linewidth=0.8, linestyle=(0, (4, 3)))
        caption += " Above the dashed line is a miss."
    duration_ticks(axes, "y")
    time_ticks(axes, times, timed)
    return Plot("Over time" if of_cycles else "Delay over time", caption, image(axes), wide=not of_cycles)


def _plot_tail(stream: Stream, stats: StreamStats) -> Plot:
    """Plot the tail, with the percentiles and their confidence intervals."""
    axes = new_axes(5.2, 2.8)
    ranked = stream.ranked_ns
    count = len(ranked)
    draw_tail(axes, ranked, color=BLUE, linewidth=1.6)
    for key, share in PERCENTILES.items():
        value, interval = stats[PERCENTILE_KEYS[key]], stats["intervals"][key]
        if count * (1 - share) >= 1 and value is not None and interval:
            low, high = interval["low_s"], interval["high_s"]
            if low is not None:
                reach = int(ranked[-1]) / SECOND if high is None else high
                axes.plot([low, reach], [1 - share] * 2, color=RED, linewidth=1, linestyle=":" if high is None else "-")
            axes.plot(value, 1 - share, "o", color=RED, markersize=4)
            axes.annotate(PERCENTILE_NAMES[key], (value, 1 - share), (5, 4), textcoords="offset points", color=RED)
    label_tail(axes, ranked[0] / SECOND)
    caption = "Bars are 95% intervals. A dotted one has no upper limit, for the recording is too short."
    return Plot("The tail", caption if stream.info.has_order else "From a histogram.", image(axes))


def draw_tail(axes: Axes, ranked_ns: Ranking, **style: Any) -> None:
    """Draw the share of samples that are at least as slow as each delay: the complementary CDF."""
    count = len(ranked_ns)
    beyond = np.unique(np.concatenate((np.geomspace(1, count, 300), np.linspace(1, count, 100))).round().astype(int))
    axes.plot(ranked_ns[count - beyond] / SECOND, beyond / count, drawstyle="steps-post", **style)


def label_tail(axes: Axes, min_s: float) -> None:
    """Give a tail plot its logarithmic axes. `min_s` is the smallest delay in it."""
    axes.set_yscale("log")
    if min_s <= 0:  # as in a loop that is sometimes early. A log axis cannot show that, and the tail is at the far end
        axes.set_xlim(_MIN_SHOWN_S, 1.5 * max(axes.dataLim.xmax, 10 * _MIN_SHOWN_S))
    axes.set_xscale("log")
    axes.yaxis.set_major_formatter(FuncFormatter(lambda share, _: f"{100 * share:.6f}".rstrip("0").rstrip(".") + "%"))
    axes.yaxis.set_minor_formatter(NullFormatter())
    axes.set_ylabel("at least this slow")
    duration_ticks(axes, "x")


def _plot_loss(times: Column, stream: Stream, timed: bool, stats: StreamStats) -> Plot:
    """Plot the share of lost messages over time, or say why there is nothing to plot."""
    title, verb = ("Probes not sent", "skipped") if stream.kind == "lateness" else ("Loss", "lost")
    if stats["lost"] is None:
        return Plot(title, "Loss is unknown: there are no sequence numbers, or they conflict with the times.", None)
    if not stats["lost"]:
        return Plot(title, f"None of the {stream.message_count:,} messages was {verb}.", None)
    axes = new_axes(5.2, 2.8)
    edges = np.histogram_bin_edges([times[0], times[-1]], min(_LOSS_COLUMNS, len(times)))
    lost_times = times[stream.counted_lost]
    sent, lost = (np.diff(one.searchsorted(edges[:-1]), append=len(one)) for one in (times, lost_times))
    axes.stairs(lost / np.maximum(sent, 1), edges, fill=True, color=RED)
    axes.yaxis.set_major_formatter(FuncFormatter(lambda share, _: format_share(share)))
    axes.set_ylabel(verb)
    time_ticks(axes, times, timed)
    each = f"{format_duration(edges[1] - edges[0])}" if timed else f"{edges[1] - edges[0]:,.0f} messages"
    return Plot(title, f"The share of messages {verb} in each {each}.", image(axes))
