"""A clock's plots: its offset over time, and its stability."""

from __future__ import annotations

import numpy as np
from matplotlib.ticker import FuncFormatter, NullFormatter

from truelag.analysis.clocks.quality import Figures
from truelag.analysis.clocks.series import Series
from truelag.analysis.report.canvas import (
    BLUE,
    GREY,
    PALE,
    RED,
    Plot,
    duration_ticks,
    envelope,
    image,
    new_axes,
    styled,
    time_ticks,
)
from truelag.core.clock_log import OBSERVED, Track
from truelag.core.units import SECOND, format_duration


def draw(track: Track, figures: Figures) -> list[Plot]:
    series = Series.of(track)
    if figures["all"]["count"] < 3:
        return []
    with styled():
        return [_over_time(series, figures), *(_stability(figures) if figures["stability"] else [])]


def _over_time(series: Series, figures: Figures) -> Plot:
    axes = new_axes(10.6, 2.7)
    timed = bool(np.ptp(series.times_ns) > 0)
    times = (series.times_ns - series.times_ns[0]) / SECOND if timed else np.arange(len(series.locked), dtype=float)
    locked = figures["count"] >= 2
    at, low, median, high = envelope(times, np.where(series.locked | (not locked), series.offsets_s, np.nan))
    axes.vlines(at, low, high, color=PALE, linewidth=1.1)
    axes.plot(at, median, ".", color=BLUE if locked else GREY, markersize=2.2 if len(at) > 150 else 6)
    caption = (
        "Each dot is the RMS of a summary line." if series.summary.any() else "Positive is ahead of the reference."
    )
    if not locked:
        caption += " The clock was not locked."
    elif figures["state"] != OBSERVED and not series.locked.all():
        marks = np.unique(np.round(times[~series.locked] / times[-1], 3)) * times[-1]
        axes.plot(marks, np.zeros(len(marks)), "|", color=RED, transform=axes.get_xaxis_transform(), clip_on=False)
        caption += " Red marks on the axis are samples that were not locked, and are left out."
    duration_ticks(axes, "y")
    time_ticks(axes, times, timed)
    return Plot("Offset over time", caption, image(axes), wide=True)


def _stability(figures: Figures) -> list[Plot]:
    kinds = (
        (
            "Allan deviation",
            {"oadev": "overlapping", "mdev": "modified"},
            "How much the rate varies between spans of each length.",
        ),
        (
            "TDEV and MTIE",
            {"mtie": "MTIE", "tdev": "TDEV"},
            "The worst and the typical change of the offset within each span.",
        ),
    )
    plots = []
    for title, curves, caption in kinds:
        points = {key: [one for one in figures["stability"][key] if one["value"] > 0] for key in curves}
        if not all(points.values()):
            plots.append(Plot(title, "The offset does not vary enough to show.", None))
            continue
        axes = new_axes(5.2, 2.8)
        for (key, label), colour in zip(curves.items(), (BLUE, RED)):
            taus, values = zip(*((point["tau_s"], point["value"]) for point in points[key]))
            axes.loglog(taus, values, "o-", color=colour, markersize=3, linewidth=1.2, label=label)
        axes.legend(frameon=False)
        axes.xaxis.set_major_formatter(
            FuncFormatter(lambda tau, _: format_duration(tau) if tau < 1 else f"{tau:,.0f} s")
        )
        axes.xaxis.set_minor_formatter(NullFormatter())
        if "tdev" in curves:
            duration_ticks(axes, "y")
        plots.append(Plot(title, caption, image(axes)))
    return plots
