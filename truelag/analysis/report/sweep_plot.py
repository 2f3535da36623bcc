"""Plot a sweep's curves: a row for each metric, with the policies side by side."""

from __future__ import annotations

import io
import itertools
import textwrap
import warnings
from collections.abc import Mapping

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import PercentFormatter

from truelag.analysis.evaluation.sweep.margin import Curve
from truelag.analysis.evaluation.sweep.results import DELAY, FELL, SCALE
from truelag.analysis.report.canvas import duration_ticks, report_style
from truelag.analysis.report.chart import BLUE, GREEN, GREY, PALE, RED
from truelag.core.files import printable

_LABELS = {DELAY: "constant delay", SCALE: "times the profile's delays and stalls"}


def draw(curves: Mapping[str, Mapping[str, Curve]], threshold: float) -> bytes:
    """Return the plot as a PNG. Bands are 95% confidence intervals, and a dashed line is a margin."""
    every = [curve for own in curves.values() for curve in own.values()]
    names = sorted(dict.fromkeys(name for curve in every for name in curve.metrics), key=lambda name: name != FELL)
    colours = dict(zip(curves, itertools.cycle((BLUE, RED, GREEN, GREY, PALE))))
    with report_style(), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")  # the tables have the name whole
        figure = Figure(figsize=(10, 1.6 + 1.6 * len(names)), dpi=130, constrained_layout=True)
        rows = figure.subplots(len(names), len(_LABELS), sharex="col", sharey="row", squeeze=False)
        for row, name in zip(rows, names):
            for axes, axis in zip(row, _LABELS):
                for policy, own in curves.items():
                    _draw_metric(axes, own[axis], name, colours[policy])
                    if name == FELL:
                        _draw_margin(axes, own[axis], threshold, colours[policy])
                if name == FELL:
                    axes.axhline(threshold, color=GREY, linestyle=":", linewidth=1)
            row[0].set_ylabel("episodes that fell" if name == FELL else _as_text(name, 24))
            if all(point.is_flag for curve in every for point in curve.metrics.get(name, [])):
                row[0].set_ylim(-0.02, 1.02)
                row[0].yaxis.set_major_formatter(PercentFormatter(1))
        for axes, label in zip(rows[-1], _LABELS.values()):
            axes.set_xlabel(label)
        duration_ticks(rows[-1][0], "x")
        keys = [Line2D([], [], marker="o", ms=3, color=colours[one], label=_as_text(one, 34)) for one in curves]
        if any(curve.has_copies for curve in every):
            keys.append(Line2D([], [], ls="", marker="o", ms=5, mfc="white", color=GREY, label="seeds were identical"))
        if FELL in names:
            keys.append(Line2D([], [], ls="--", color=GREY, linewidth=1, label="margin; a bar is its 95% interval"))
            keys.append(Line2D([], [], ls=":", color=GREY, linewidth=1, label="threshold"))
        rows[0][1].legend(handles=keys, frameon=False, loc="upper left", bbox_to_anchor=(1, 1))
        figure.align_ylabels()
        picture = io.BytesIO()
        figure.savefig(picture, format="png")
    return picture.getvalue()


def _draw_metric(axes: Axes, curve: Curve, name: str, colour: str) -> None:
    """Draw a metric's means and their intervals. A level at which it has no value is a gap."""
    levels = np.array(list(curve.distinct_seeds))
    found = {point.level: (point.mean, point.low, point.high) for point in curve.metrics.get(name, [])}
    means, lows, highs = np.array([found.get(level, (None,) * 3) for level in levels], dtype=float).T
    copied = np.array(list(curve.distinct_seeds.values())) < curve.seeds
    axes.plot(levels, means, "o-", ms=3, color=colour)
    axes.plot(levels[copied], means[copied], "o", ms=5, mfc="white", color=colour)
    axes.fill_between(levels, lows, highs, color=colour, alpha=0.15, linewidth=0)


def _draw_margin(axes: Axes, curve: Curve, threshold: float, colour: str) -> None:
    level, low, high = curve.margin
    if level is not None:
        axes.axvline(level, color=colour, linestyle="--", linewidth=1)
        ends = min(curve.distinct_seeds) if low is None else low, max(curve.distinct_seeds) if high is None else high
        axes.plot(ends, (threshold, threshold), "|-", color=colour, linewidth=2, markersize=8)


def _as_text(name: str, width: int) -> str:
    """Wrap a user's name, so that matplotlib reads no formula in it, and a legend does not skip it."""
    lines = textwrap.wrap(printable(name), width)
    text = "\n".join(lines if len(lines) <= 3 else [lines[0], "…", lines[-1]]).replace("$", r"\$")
    return f" {text}" if text.startswith("_") else text
