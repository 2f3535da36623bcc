"""From a sweep's falls to the delay margin."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from truelag.analysis.evaluation.sweep.trials import DELAY, SCALE, Trial
from truelag.analysis.stats.intervals import share_interval
from truelag.core.units import format_duration, format_share


class Point(NamedTuple):
    level: float
    fell: int
    episodes: int
    low: float  # of the share that falls
    high: float

    @property
    def share(self) -> float:
        return self.fell / self.episodes


class Margin(NamedTuple):
    """Levels that were tried, or None where none will do. The true one is above `low`, and at most `high`."""

    level: float | None
    low: float | None
    high: float | None


class Curve(NamedTuple):
    axis: str
    points: list[Point]
    margin: Margin

    def format(self, level: float) -> str:
        return format_duration(level) if self.axis == DELAY else f"{level:g} times"

    def in_words(self) -> str:
        level, low, high = self.margin
        what = "" if self.axis == DELAY else " your lab's timing"
        if level is None:
            last = self.points[-1].level
            doubt = (
                "" if low == last else f" (sure only to {self.format(low)})" if low else " (too few seeds to be sure)"
            )
            return f"stands to {self.format(last)}{what}, the most that was tried{doubt}"
        if level == 0 and self.axis == DELAY:
            return "falls even with no delay"
        ends = [f"{word} {self.format(end)}" for word, end in (("over", low), ("at most", high)) if end is not None]
        sure = f"95% sure: {', '.join(ends)}" if ends else "too few seeds to be sure"
        return f"falls from {self.format(level)}{what} ({sure})"

    def to_json(self) -> dict[str, Any]:
        unit = "_s" if self.axis == DELAY else ""
        keys = self.axis, "fell", "episodes", "low_share", "high_share"
        margin = dict(zip((f"margin{unit}", f"low{unit}", f"high{unit}"), self.margin))
        return {**margin, "points": [dict(zip(keys, point)) for point in self.points]}


def curves(results: Mapping[Trial, tuple[int, int]], threshold: float) -> dict[str, dict[str, Curve]]:
    """By policy and axis."""
    counts: dict[tuple[str, str], dict[float, list[tuple[int, int]]]] = defaultdict(lambda: defaultdict(list))
    for trial, result in results.items():
        counts[trial.policy, trial.axis][trial.level].append(result)
    found: dict[str, dict[str, Curve]] = defaultdict(dict)
    for (policy, axis), levels in counts.items():
        points = [_point(level, *np.transpose(levels[level])) for level in sorted(levels)]
        found[policy][axis] = Curve(axis, points, _margin(points, threshold))
    return found


def verdict(policy: str, own: Mapping[str, Curve]) -> str:
    return f"{policy} {', and '.join(own[axis].in_words() for axis in (DELAY, SCALE) if axis in own)}."


def point_figures(point: Point) -> str:
    return f"{format_share(point.share)} ({point.low:.0%} to {point.high:.0%})"


def _point(level: float, fell: Any, episodes: Any) -> Point:
    """The episodes of one seed may be alike. They count for as many as would vary as much as the seeds do."""
    total, share = int(episodes.sum()), float(fell.sum() / episodes.sum())
    worth = float(len(fell))
    if len(fell) > 1 and 0 < share < 1:
        variance = float(((fell - share * episodes) ** 2).sum()) / total**2 * len(fell) / (len(fell) - 1)
        worth = min(max(share * (1 - share) / variance, worth), total) if variance else total
    return Point(level, int(fell.sum()), total, *share_interval(share, worth))


def _margin(points: list[Point], threshold: float) -> Margin:
    """If falls only grow with delay, testing inwards from each end until one test fails needs no correction."""
    level = next((point.level for point in points if point.share >= threshold), None)
    low = high = None
    for point in points:
        if point.high >= threshold:
            break
        low = point.level
    for point in reversed(points):
        if point.low < threshold:
            break
        high = point.level
    return Margin(level, low, high)
