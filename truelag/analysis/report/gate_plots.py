"""Plot the tails that a gate judged, before and after."""

from __future__ import annotations

import numpy as np

from truelag.analysis.gates.result import FAIL, PASS, SIDES, Judgement, Pair, Result
from truelag.analysis.report.canvas import BLUE, GREY, RED, Plot, image, new_axes, report_style
from truelag.analysis.report.plots import draw_tail, label_tail
from truelag.core.stream import Stream
from truelag.core.units import SECOND

_MAX_PLOTS, _MAX_CURVES = 12, 20
_GREEN = "#15803d"


def draw(result: Result) -> list[Plot]:
    """Return a plot for each stream that the gate judged, with those that failed first."""
    judgements = {name: [one for one in result.judgements if one.stream == name] for name in result.pairs}
    names = sorted(judgements, key=lambda name: all(one.verdict != FAIL for one in judgements[name]))
    drawn = [name for name in names if any(map(_has_a_tail, result.pairs[name].after))]
    if result.gate == "check":
        drawn = [name for name in drawn if any(map(_lies_on_the_tail, judgements[name]))]
    with report_style():
        return [_plot_tails(name, result.gate, result.pairs[name], judgements[name]) for name in drawn[:_MAX_PLOTS]]


def _has_a_tail(stream: Stream) -> bool:
    """Return whether a stream has any delays to draw."""
    return bool(stream.histogram.bins) if stream.histogram else not stream.lost.all()


def _lies_on_the_tail(limit: Judgement) -> bool:
    """Return whether a limit is on a percentile or the maximum, so that it is a point on the tail plot."""
    return bool(limit.before) and (limit.metric.name == "max" or limit.metric.name.startswith("p"))


def _plot_tails(name: str, gate: str, pair: Pair, judgements: list[Judgement]) -> Plot:
    axes = new_axes(5.2, 2.8)
    min_s = np.inf
    for streams, colour, side in zip(pair, (GREY, BLUE), SIDES[gate]):
        for number, stream in enumerate(one for one in streams[:_MAX_CURVES] if _has_a_tail(one)):
            style = {"linewidth": 0.9, "alpha": 0.75} if len(streams) > 1 else {"linewidth": 1.6}
            draw_tail(axes, stream.ranked_ns, color=colour, label=None if number else side, **style)
            min_s = min(min_s, stream.ranked_ns[0] / SECOND)
    caption = "Each line is one run." if gate == "compare" else "What the policy was trained on, and today."
    if gate == "check":
        count = int(np.count_nonzero(~pair.after[0].lost))
        for one in filter(_lies_on_the_tail, judgements):
            at = one.before or 0, max(1 - (one.metric.percentile or 1), 1 / count)
            colour = {PASS: _GREEN, FAIL: RED}.get(one.verdict, GREY)
            axes.plot(*at, "<", color=colour, markersize=7)
            axes.annotate(one.metric.name, at, (0, 6), textcoords="offset points", color=colour, ha="center")
        caption = "The line must pass to the left of each arrowhead, which is a limit."
    else:
        axes.legend(frameon=False, loc="upper right")
    label_tail(axes, min_s)
    return Plot(name, caption, image(axes))
