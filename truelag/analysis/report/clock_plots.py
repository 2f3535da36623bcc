"""Plot a clock's offset over time, and its stability."""

from __future__ import annotations

import numpy as np
from matplotlib.ticker import FuncFormatter, NullFormatter

from truelag.analysis.clocks.quality import ClockStats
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
    report_style,
    time_ticks,
)
from truelag.core.clock_log import OBSERVED, Track
from truelag.core.units import SECOND, format_duration
from truelag.timesync.stability import Stability


def draw(track: Track, stats: ClockStats) -> list[Plot]:
    """Return a clock's plots, or none if it has fewer than three samples."""
    series = Series.of(track)
    if stats["all"]["count"] < 3:
        return []
    with report_style():
        return [_plot_offset(series, stats), *(_plot_stability(stats["stability"]) if stats["stability"] else [])]


def _plot_offset(series: Series, stats: ClockStats) -> Plot:
    """Plot the offset of the locked samples over time, or of all samples if the clock was not locked."""
    axes = new_axes(10.6, 2.7)
    timed = bool(np.ptp(series.times_ns) > 0)
    times = (series.times_ns - series.times_ns[0]) / SECOND if timed else np.arange(len(series.locked), dtype=float)
    locked = stats["count"] >= 2
    at, low, median, high = envelope(times, np.where(series.locked | (not locked), series.offsets_s, np.nan))
    axes.vlines(at, low, high, color=PALE, linewidth=1.1)
    axes.plot(at, median, ".", color=BLUE if locked else GREY, markersize=2.2 if len(at) > 150 else 6)
    caption = (
        "Each dot is the RMS of a summary line." if series.summary.any() else "Positive is ahead of the reference."
    )
    if not locked:
        caption += " The clock was not locked."
    elif stats["state"] != OBSERVED and not series.locked.all():
        marks = np.unique(np.round(times[~series.locked] / times[-1], 3)) * times[-1]
        axes.plot(marks, np.zeros(len(marks)), "|", color=RED, transform=axes.get_xaxis_transform(), clip_on=False)
        caption += " Red marks on the axis are samples that were not locked, and are left out."
    duration_ticks(axes, "y")
    time_ticks(axes, times, timed)
    return Plot("Offset over time", caption, image(axes), wide=True)


def _plot_stability(stability: Stability) -> list[Plot]:
    """Plot the Allan deviations, and TDEV with MTIE."""
    kinds = (
        (
            "Allan deviation",
            {"overlapping": stability["oadev"], "modified": stability["mdev"]},
            "How much the rate varies between spans of each length.",
            False,
        ),
        (
            "TDEV and MTIE",
            {"MTIE": stability["mtie"], "TDEV": stability["tdev"]},
            "The worst and the typical change of the offset within each span.",
            True,
        ),
    )
    plots = []
    for title, curves, caption, is_duration in kinds:
        points = {label: [one for one in curve if one["value"] > 0] for label, curve in curves.items()}
        if not all(points.values()):
            plots.append(Plot(title, "The offset does not vary enough to show.", None))
            continue
        axes = new_axes(5.2, 2.8)
        for label, colour in zip(curves, (BLUE, RED)):
            taus, values = zip(*((point["tau_s"], point["value"]) for point in points[label]))
            axes.loglog(taus, values, "o-", color=colour, markersize=3, linewidth=1.2, label=label)
        axes.legend(frameon=False)
        axes.xaxis.set_major_formatter(
            FuncFormatter(lambda tau, _: format_duration(tau) if tau < 1 else f"{tau:,.0f} s")
        )
        axes.xaxis.set_minor_formatter(NullFormatter())
        if is_duration:
            duration_ticks(axes, "y")
        plots.append(Plot(title, caption, image(axes)))
    return plots
