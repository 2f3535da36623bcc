"""Estimate a metric at one level of a sweep, with its 95% confidence interval."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from truelag.analysis.evaluation.sweep.copies import Copies
from truelag.analysis.stats.intervals import mean_interval, share_interval


class Point(NamedTuple):
    """Hold a metric's mean over the episodes at one delay or scale. The mean of a flag is a share."""

    level: float
    total: float
    episodes: int
    low: float | None  # a flag always has an interval. Another metric has none unless its trials differ
    high: float | None
    is_flag: bool
    distinct_seeds: int

    @property
    def mean(self) -> float:
        return self.total / self.episodes


def estimate(level: float, trials: list[Copies], name: str) -> Point | None:
    """Pool a metric over the distinct trials at a level, or return None if none of them has a value.

    Copies keep their weight in the mean, and add nothing to the confidence. The episodes of one seed may be correlated,
    so the interval rests on the variance between seeds.
    """
    groups = [[result[name] for result in copies if name in result and result[name].episodes] for copies in trials]
    if not (groups := list(filter(None, groups))):
        return None
    totals, episodes, seeds = np.transpose(
        [(math.fsum(one.total for one in group), sum(one.episodes for one in group), len(group)) for group in groups]
    )
    total, count = math.fsum(totals), len(groups)
    mean, effective_seeds = total / episodes.sum(), float(seeds.sum() ** 2 / np.square(seeds).sum())
    errors = (totals - mean * episodes) / episodes.sum()
    variance = float(np.square(errors).sum()) * count / (count - 1) if count > 1 else 0.0
    is_flag = all(one.is_flag for group in groups for one in group)
    low = high = None
    if is_flag:
        effective = effective_seeds
        if count > 1 and 0 < mean < 1:
            most = effective_seeds * float((episodes / seeds).mean())
            effective = min(max(mean * (1 - mean) / variance, effective), most) if variance else most
        low, high = map(float, share_interval(mean, effective))
    elif math.sqrt(variance) > 1e-12 * abs(mean):
        low, high = mean_interval(float(mean), variance, max(effective_seeds - 1, 1))
    return Point(level, total, int(episodes.sum()), low, high, is_flag, count)
