"""Provide the style, the axes and the SVG output that all plots share.

A plot's size does not grow with the recording, and no text of the user's is drawn in it.
"""

from __future__ import annotations

import base64
import contextlib
import io
from collections.abc import Iterator
from typing import NamedTuple

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, LogLocator, MaxNLocator, NullFormatter

from truelag.core.columns.lazy import Selection, Values, apply
from truelag.core.columns.quantiles import Ranking
from truelag.core.stream import Floats
from truelag.core.units import format_duration

COLUMNS = 700
BLUE, PALE, RED, GREY = "#1d4f91", "#7fa8dc", "#c2410c", "#5b6472"
_STYLE = {
    "svg.hashsalt": "truelag",
    "font.size": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.edgecolor": "#c5cbd3",
    "axes.labelcolor": GREY,
    "axes.grid": True,
    "axes.axisbelow": True,
    "grid.color": "#eceff3",
    "xtick.color": GREY,
    "ytick.color": GREY,
}


class Plot(NamedTuple):
    """Hold a plot with its title and caption. If there is no image, the caption says why."""

    title: str
    caption: str
    image: str | None  # a data URL
    wide: bool = False


class Envelope(NamedTuple):
    """Hold the time and the minimum, median and maximum delay of each column of a plot."""

    at: Floats
    low: Floats
    median: Floats
    high: Floats


@contextlib.contextmanager
def report_style() -> Iterator[None]:
    """Return a context in which matplotlib uses the report's style, whatever the user's settings are."""
    with matplotlib.rc_context():
        matplotlib.rcdefaults()
        matplotlib.rcParams.update(_STYLE)  # type: ignore[arg-type]
        yield


def envelope(times: Values, delays: Values) -> Envelope:
    """Return the range and the median of the delays in each column that has any, so that no spike is lost.

    Delays that are NaN are left out.
    """
    arrived = Selection(~apply(np.isnan, delays))
    at, values = arrived.of(times), arrived.of(delays)
    firsts = np.unique(at.searchsorted(np.linspace(at[0], at[-1], COLUMNS, endpoint=False)))
    columns = (Ranking(values[begin:end]) for begin, end in zip(firsts, [*firsts[1:], len(values)]))
    return Envelope(at[firsts], *np.transpose([(one[0], one.median(), one[-1]) for one in columns]))


def new_axes(width: float, height: float) -> Axes:
    """Return the axes of a new figure, whose size is in inches."""
    return Figure(figsize=(width, height), constrained_layout=True).add_subplot()


def duration_ticks(axes: Axes, which: str) -> None:
    """Label the "x" or "y" axis, whose values are seconds, with durations."""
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


def time_ticks(axes: Axes, times: Values, timed: bool) -> None:
    """Label the x axis with the time from the start, or with message numbers unless `timed` is set."""
    span = float(times[-1]) or 1.0
    axes.set_xlim(-0.005 * span, 1.005 * span)
    size, unit = (3600, "hours") if span > 3 * 3600 else (60, "minutes") if span > 600 else (1, "seconds")
    size, label = (size, f"{unit} from the start") if timed else (1, "message number")
    ticks = np.asarray(MaxNLocator(8, integer=not timed, steps=[1, 2, 5, 10]).tick_values(0, span / size))
    axes.set_xticks(ticks[(ticks >= 0) & (ticks * size <= 1.005 * span)] * size)
    axes.xaxis.set_major_formatter(FuncFormatter(lambda at, _: f"{at / size:,.10g}"))
    axes.set_xlabel(label)


def image(axes: Axes) -> str:
    """Return the axes' figure as an SVG data URL."""
    svg = io.BytesIO()
    assert isinstance(axes.figure, Figure)
    axes.figure.savefig(svg, format="svg", metadata={"Date": None})
    return "data:image/svg+xml;base64," + base64.b64encode(svg.getvalue()).decode()
