"""Estimate fall rates and metrics from weighted episodes, with 95% confidence intervals."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from truelag.analysis.evaluation.outcome import METRICS, Outcome
from truelag.analysis.findings.significance import binomial_tail
from truelag.analysis.stats.intervals import mean_interval, share_interval
from truelag.core.stream import Bools, Floats

_HOUR_S = 3600
_SIGNIFICANCE = 0.035  # for each of two looks at the same episodes. Five falls against none reach it


class Estimate(NamedTuple):
    """Hold a value and its confidence interval."""

    value: float
    low: float
    high: float


class Summary(NamedTuple):
    """Describe a set of episodes under one timing."""

    episodes: int
    fell: int  # a plain count, in which the severe moments are over-represented
    share: Estimate
    per_hour: Estimate  # falls for each hour on its feet
    metrics: dict[str, Estimate]


class Disagreement(NamedTuple):
    """Count the pairs of episodes in which only one of the two fell."""

    first: int
    second: int
    pairs: int

    @classmethod
    def of(cls, first: Sequence[Outcome], second: Sequence[Outcome]) -> Disagreement:
        differences = [one.fell - other.fell for one, other in zip(first, second)]
        return cls(differences.count(1), differences.count(-1), len(differences))

    @property
    def first_falls_more(self) -> bool:
        """Return whether the first side falls more often than chance explains, by the sign test."""
        return self.first > self.second and binomial_tail(self.first, self.first + self.second, 0.5) < _SIGNIFICANCE


def summarise(outcomes: Sequence[Outcome], weights: Floats) -> Summary:
    """Return the weighted fall share, fall rate and metrics of the episodes. The weights add up to 1."""
    fell, stood_s = np.array([one.fell for one in outcomes]), np.array([one.stood_s for one in outcomes])
    share, mean_s = _weighted_share(fell, weights), _estimate(*_mean(stood_s, weights), weights)
    times_s = mean_s.value, min(mean_s.high, stood_s.max()), max(mean_s.low, stood_s.min())
    per_hour = Estimate(*(float(part * _HOUR_S / time_s) for part, time_s in zip(share, times_s)))
    metrics = {key: _estimate(*_metric(outcomes, weights, key), weights) for key in METRICS}
    metrics.update({key: one._replace(low=max(one.low, 0.0)) for key, one in metrics.items() if key != "speed_mps"})
    return Summary(len(outcomes), int(fell.sum()), share, per_hour, metrics)


def changes(before: Sequence[Outcome], after: Sequence[Outcome], weights: Floats) -> dict[str, Estimate]:
    """Return how much each metric changes between episodes that are paired by seed."""
    found = {}
    for key in METRICS:
        (old, old_errors), (new, new_errors) = (_metric(side, weights, key) for side in (before, after))
        found[key] = _estimate(new - old, new_errors - old_errors, weights)
    return found


def _weighted_share(fell: Bools, weights: Floats) -> Estimate:
    """Return the weighted share of episodes that fell.

    Falls that were missed could lie where a standing episode has the most weight, so the upper limit is that of a plain
    sample in which every episode has that weight. The lower limit mirrors this. Equal weights give Wilson's interval.
    """
    share = float(weights[fell].sum() / (weights[fell].sum() + weights[~fell].sum()))
    low = share_interval(share, 1 / weights[fell].max())[0] if fell.any() else 0.0
    high = share_interval(share, 1 / weights[~fell].max())[1] if not fell.all() else 1.0
    return Estimate(share, float(low), float(high))


def _metric(outcomes: Sequence[Outcome], weights: Floats, key: str) -> tuple[float, Floats]:
    """Return a metric's mean over the time on its feet, and each episode's part of its error."""
    values, stood_s = np.transpose([(one.metrics[key], one.stood_s) for one in outcomes])
    return _mean(values, weights * stood_s)


def _mean(values: Floats, weights: Floats) -> tuple[float, Floats]:
    """Return a weighted mean, and each value's part of its error. Their squares add up to its variance."""
    mean = float(np.average(values, weights=weights))
    return mean, weights * (values - mean) / weights.sum()


def _estimate(value: float, errors: Floats, weights: Floats) -> Estimate:
    """Return Student's interval, with the degrees of freedom of the effective number of episodes."""
    count = max(1 / float(np.square(weights).sum()), 2)
    return Estimate(value, *mean_interval(value, float(np.square(errors).sum()) * count / (count - 1), count - 1))
