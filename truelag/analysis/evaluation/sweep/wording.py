"""Put a sweep's curves into words."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Iterator, Mapping

from truelag.analysis.evaluation.sweep.margin import Curve
from truelag.analysis.evaluation.sweep.points import Point
from truelag.analysis.evaluation.sweep.results import DELAY, FELL, SCALE
from truelag.core.units import count_of, format_duration, format_share

_PLACES = {DELAY: "under constant delays", SCALE: "under the profile"}


def format_level(axis: str, level: float) -> str:
    """Format a constant delay or a scale."""
    return format_duration(level) if axis == DELAY else f"{level:g} times"


def format_point(curve: Curve, point: Point) -> str:
    """Format a mean with its confidence interval. A star marks a level at which seeds gave the same results."""
    star = " *" if curve.distinct_seeds[point.level] < curve.seeds else ""
    if point.is_flag:
        return f"{format_share(point.mean)} ({point.low:.0%} to {point.high:.0%}){star}"
    if point.high is None:
        return f"{point.mean:.4g}{star}"
    half = point.high - point.mean
    if not 1e-6 < half < 1e9:
        return f"{point.mean:.4g} ± {half:.2g}{star}"
    decimals = max(1 - math.floor(math.log10(half)), 0)  # the interval's first two digits
    return f"{point.mean:,.{decimals}f} ± {half:,.{decimals}f}{star}"


def verdict(policy: str, by_axis: Mapping[str, Curve]) -> str:
    """Return one sentence on a policy's margins."""
    if any(FELL not in curve.metrics for curve in by_axis.values()):
        return f'{policy} does not return "{FELL}", so it has no margin.'
    return f"{policy} {', and '.join(map(_describe_margin, by_axis.values()))}."


def cautions(policy: str, by_axis: Mapping[str, Curve], is_checkpoint: bool) -> Iterator[str]:
    """Yield what was counted once or left out, or casts doubt on the set-up, with the remedy."""
    if is_checkpoint and by_axis[DELAY].margin.level == 0:
        yield (
            f"{policy}: it falls with no delay, so either the set-up is wrong or the pushes are too strong for it. "
            "Check --model and --config, and try --push 0."
        )
    if copied := [curve for curve in by_axis.values() if curve.has_copies]:
        places = " and ".join(_PLACES[curve.axis] for curve in copied)
        fewest = min(min(curve.distinct_seeds.values()) for curve in copied)
        yield (
            f"{policy}: seeds gave the same results {places} (*), so {copied[0].seeds} seeds count as {fewest}. "
            "Let the seed choose pushes, commands or starting states. If it does already, also return a metric that "
            f'shows it, like {{"{FELL}": fell, "distance": x}}.'
        )
    for name, count in sum((Counter(curve.left_out) for curve in by_axis.values()), Counter[str]()).items():
        yield f"{policy}: {name} was NaN or infinite in {count_of(count, 'episode')}, which its means leave out."


def _describe_margin(curve: Curve) -> str:
    """Return the margin as a phrase that follows the policy's name."""
    level, low, high = (None if end is None else format_level(curve.axis, end) for end in curve.margin)
    what = "" if curve.axis == DELAY else " your lab's timing"
    too_few = f"too few {'distinct ' * curve.has_copies}seeds for a confidence interval"
    if level is None:
        last = curve.metrics[FELL][-1].level
        limit = f"95% confidence only to {low}" if curve.margin.low else too_few
        doubt = "" if curve.margin.low == last else f" ({limit})"
        return f"tolerates {format_level(curve.axis, last)}{what}, the most that was tried{doubt}"
    if curve.margin.level == 0 and curve.axis == DELAY:
        return "falls even with no delay"
    ends = [f"{word} {end}" for word, end in (("over", low), ("at most", high)) if end is not None]
    return f"falls from {level}{what} ({'95% confidence interval: ' + ', '.join(ends) if ends else too_few})"
