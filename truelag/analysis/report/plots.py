"""A stream's plots, as SVG of a size that does not grow with the recording. No user's text goes into them."""

from __future__ import annotations

import base64
import io
from typing import NamedTuple

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, LogLocator, MaxNLocator, NullFormatter

from truelag.analysis.figures import PERCENTILE_NAMES
from truelag.analysis.stats import Stats
from truelag.core.channel import PERCENTILES
from truelag.core.stream import Floats, Stream, never_back, to_seconds
from truelag.core.units import SECOND, format_duration, format_share

COLUMNS = 700
_LOSS_COLUMNS = 140
_BLUE, _PALE, _RED, _GREY = "#1d4f91", "#7fa8dc", "#c2410c", "#5b6472"
_STYLE = {
    "svg.hashsalt": "truelag",
    "font.size": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.edgecolor": "#c5cbd3",
    "axes.labelcolor": _GREY,
    "axes.grid": True,
    "axes.axisbelow": True,
    "grid.color": "#eceff3",
    "xtick.color": _GREY,
    "ytick.color": _GREY,
}


class Plot(NamedTuple):
    title: str
    caption: str
    image: str | None  # a data URL
    wide: bool = False


class Envelope(NamedTuple):
    at: Floats
    low: Floats
    median: Floats
    high: Floats


def draw(stream: Stream, stats: Stats) -> list[Plot]:
    if not len(stream):
        return []
    delays = to_seconds(stream.delay_ns)
    timed = stream.sent_ns is not None
    sent = never_back(stream.sent_ns) if stream.sent_ns is not None else np.arange(len(stream)) * SECOND
    times = (sent - sent[0]) / SECOND
    with matplotlib.rc_context():
        matplotlib.rcdefaults()
        matplotlib.rcParams.update(_STYLE)  # type: ignore[arg-type]
        arrived = [_over_time(times, delays, timed, stats), _tail(delays, stats)] if stats["count"] else []
        return [*arrived, _loss(times, stream, timed, stats)]


def envelope(times: Floats, delays: Floats) -> Envelope:
    """The least, median and greatest delay in each column of the plot that has any, so that no spike is lost."""
    arrived = ~np.isnan(delays)
    times, delays = times[arrived], delays[arrived]
    firsts = np.unique(np.searchsorted(times, np.linspace(times[0], times[-1], COLUMNS, endpoint=False)))
    medians = np.array([np.median(part) for part in np.split(delays, firsts[1:])])
    return Envelope(times[firsts], np.minimum.reduceat(delays, firsts), medians, np.maximum.reduceat(delays, firsts))


def _over_time(times: Floats, delays: Floats, timed: bool, stats: Stats) -> Plot:
    axes = _axes(10.6, 2.7)
    at, low, median, high = envelope(times, delays)
    axes.vlines(at, low, high, color=_PALE, linewidth=1.1)
    axes.plot(at, median, ".", color=_BLUE, markersize=2.2 if len(at) > 150 else 6)
    caption = "Each stroke spans the fastest to the slowest message of its moment, and its dot is their median."
    if stats["min_s"] > 0 and stats["max_s"] > 8 * stats["p50_s"]:
        axes.set_yscale("log")
    if stats["stalls"] and stats["stalls"]["count"] and stats["max_s"] > stats["stalls"]["threshold_s"]:
        axes.axhline(stats["stalls"]["threshold_s"], color=_RED, linewidth=0.8, linestyle=(0, (4, 3)))
        caption += " Above the dashed line is a stall."
    _duration_ticks(axes, "y")
    _time_ticks(axes, times, timed)
    return Plot("Delay over time", caption, _image(axes), wide=True)


def _tail(delays: Floats, stats: Stats) -> Plot:
    axes = _axes(5.2, 2.8)
    ranked = np.sort(delays[~np.isnan(delays)])
    count = len(ranked)
    beyond = np.unique(np.concatenate((np.geomspace(1, count, 300), np.linspace(1, count, 100))).round().astype(int))
    axes.plot(ranked[count - beyond], beyond / count, color=_BLUE, linewidth=1.6, drawstyle="steps-post")
    for key, share in PERCENTILES.items():
        if count * (1 - share) >= 1:
            value, interval = stats[f"{key}_s"], stats["intervals"][key]
            low, high = interval["low_s"], interval["high_s"]
            if low is not None:
                reach = stats["max_s"] if high is None else high
                axes.plot(
                    [low, reach], [1 - share] * 2, color=_RED, linewidth=1, linestyle=":" if high is None else "-"
                )
            axes.plot(value, 1 - share, "o", color=_RED, markersize=4)
            axes.annotate(PERCENTILE_NAMES[key], (value, 1 - share), (5, 4), textcoords="offset points", color=_RED)
    axes.set_yscale("log")
    if ranked[0] > 0:
        axes.set_xscale("log")
    axes.yaxis.set_major_formatter(FuncFormatter(lambda share, _: f"{100 * share:.6f}".rstrip("0").rstrip(".") + "%"))
    axes.yaxis.set_minor_formatter(NullFormatter())
    axes.set_ylabel("at least this slow")
    _duration_ticks(axes, "x")
    caption = "Bars are 95% intervals. A dotted one has no upper limit, for the recording is too short."
    return Plot("The tail", caption, _image(axes))


def _loss(times: Floats, stream: Stream, timed: bool, stats: Stats) -> Plot:
    title, verb = ("Probes not sent", "skipped") if stream.kind == "lateness" else ("Loss", "lost")
    if stats["lost"] is None:
        return Plot(title, "The file has no sequence numbers, so it cannot show what was lost.", None)
    if not stats["lost"]:
        return Plot(title, f"None of the {len(stream):,} messages was {verb}.", None)
    axes = _axes(5.2, 2.8)
    sent, edges = np.histogram(times, min(_LOSS_COLUMNS, len(times)))
    lost, _ = np.histogram(times[stream.lost], edges)
    axes.stairs(lost / np.maximum(sent, 1), edges, fill=True, color=_RED)
    axes.yaxis.set_major_formatter(FuncFormatter(lambda share, _: format_share(share)))
    axes.set_ylabel(verb)
    _time_ticks(axes, times, timed)
    each = f"{format_duration(edges[1] - edges[0])}" if timed else f"{edges[1] - edges[0]:,.0f} messages"
    return Plot(title, f"The share of messages {verb} in each {each}.", _image(axes))


def _axes(width: float, height: float) -> Axes:
    return Figure(figsize=(width, height), constrained_layout=True).add_subplot()


def _duration_ticks(axes: Axes, which: str) -> None:
    axis = axes.xaxis if which == "x" else axes.yaxis
    low, high = axis.get_view_interval()
    if axis.get_scale() == "log" and high > 4 * low:
        axis.set_major_locator(LogLocator(subs=(1, 2, 5) if high < 100 * low else (1,), numticks=12))
    else:
        axis.set_major_locator(MaxNLocator(5))
    # Three digits would give every tick of a narrow range the same label.
    narrow = high - low < 0.05 * abs(high)
    axis.set_major_formatter(FuncFormatter(lambda s, _: f"{s * 1e3:.7g} ms" if narrow else format_duration(s)))
    axis.set_minor_formatter(NullFormatter())


def _time_ticks(axes: Axes, times: Floats, timed: bool) -> None:
    span = float(times[-1]) or 1.0
    axes.set_xlim(-0.005 * span, 1.005 * span)
    size, unit = (3600, "hours") if span > 3 * 3600 else (60, "minutes") if span > 600 else (1, "seconds")
    size, label = (size, f"{unit} from the start") if timed else (1, "message number")
    ticks = np.asarray(MaxNLocator(8, integer=not timed, steps=[1, 2, 5, 10]).tick_values(0, span / size))
    axes.set_xticks(ticks[(ticks >= 0) & (ticks * size <= 1.005 * span)] * size)
    axes.xaxis.set_major_formatter(FuncFormatter(lambda at, _: f"{at / size:,.10g}"))
    axes.set_xlabel(label)


def _image(axes: Axes) -> str:
    svg = io.BytesIO()
    assert isinstance(axes.figure, Figure)
    axes.figure.savefig(svg, format="svg", metadata={"Date": None})
    return "data:image/svg+xml;base64," + base64.b64encode(svg.getvalue()).decode()
