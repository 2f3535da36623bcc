"""Turn a sweep's results into curves, and estimate the delay margin from the falls."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Mapping
from typing import NamedTuple

from truelag.analysis.evaluation.sweep.copies import Copies, group_copies
from truelag.analysis.evaluation.sweep.points import Point, estimate
from truelag.analysis.evaluation.sweep.results import DELAY, FELL, Result, Trial


class Margin(NamedTuple):
    """Hold the lowest level that fails. The true margin is above `low`, and at most `high`.

    Each is a level that was tried, or None where none qualifies.
    """

    level: float | None
    low: float | None
    high: float | None


class Curve(NamedTuple):
    """Hold one policy's metrics along one axis: constant delay, or scale."""

    axis: str
    metrics: dict[str, list[Point]]  # with `FELL`, if the policy returns it
    margin: Margin
    seeds: int
    distinct_seeds: dict[float, int]  # by level
    left_out: dict[str, int]  # the values that were NaN or infinite, by metric

    @property
    def has_copies(self) -> bool:
        return min(self.distinct_seeds.values()) < self.seeds

    def to_json(self) -> dict[str, object]:
        unit = "_s" if self.axis == DELAY else ""
        falls = [
            {"fell": round(one.total), "episodes": one.episodes, "low_share": one.low, "high_share": one.high}
            for one in self.metrics.get(FELL, [])
        ]
        return {
            **dict(zip((f"margin{unit}", f"low{unit}", f"high{unit}"), self.margin)),
            "points": [self._entry(one, keys) for one, keys in zip(self.metrics.get(FELL, []), falls)],
            "metrics": {
                name: [
                    self._entry(one, {"mean": one.mean, "episodes": one.episodes, "low": one.low, "high": one.high})
                    for one in points
                ]
                for name, points in self.metrics.items()
                if name != FELL
            },
        }

    def _entry(self, point: Point, keys: Mapping[str, object]) -> dict[str, object]:
        return {self.axis: point.level, **keys, "distinct_seeds": point.distinct_seeds}


def curves(results: Mapping[Trial, Result], threshold: float) -> dict[str, dict[str, Curve]]:
    """Return the curves by policy and axis. A level fails if the share that falls reaches `threshold`."""
    nested: dict[str, dict[str, dict[float, dict[int, Result]]]] = defaultdict(lambda: defaultdict(dict))
    for trial, result in results.items():
        nested[trial.policy][trial.axis].setdefault(trial.level, {})[trial.seed] = result
    grouped = {policy: group_copies(policy, by_axis) for policy, by_axis in nested.items()}
    return {
        policy: {axis: _curve(axis, levels, threshold) for axis, levels in by_axis.items() if levels}
        for policy, by_axis in grouped.items()
    }


def _curve(axis: str, levels: Mapping[float, list[Copies]], threshold: float) -> Curve:
    left_out: Counter[str] = Counter()
    for result in (result for trials in levels.values() for copies in trials for result in copies):
        left_out.update({name: tally.left_out for name, tally in result.items()})
    metrics = {
        name: [point for level, trials in levels.items() if (point := estimate(level, trials, name))]
        for name in left_out
    }
    seeds = max(sum(map(len, trials)) for trials in levels.values())
    distinct = {level: len(trials) for level, trials in levels.items()}
    return Curve(axis, metrics, _margin(metrics.get(FELL, []), threshold), seeds, distinct, +left_out)


def _margin(points: list[Point], threshold: float) -> Margin:
    """Find the margin, testing inwards from each end until a test fails.

    If falls only grow with delay, that needs no correction for multiple tests.
    """
    level = next((point.level for point in points if point.mean >= threshold), None)
    low = high = None
    for point in points:
        if point.high is None or point.high >= threshold:
            break
        low = point.level
    for point in reversed(points):
        if point.low is None or point.low < threshold:
            break
        high = point.level
    return Margin(level, low, high)
