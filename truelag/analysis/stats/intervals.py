"""Compute 95% confidence intervals for shares, means, and percentiles of correlated samples.

Delays come in bursts, so a thousand samples above p99 may be only three events. The interval is Wilson's binomial
interval for the effective sample size: the number of independent samples that would vary as much as the indicator `x >
percentile` does. That size is itself uncertain when the tail has few separate bursts, and then no upper limit is given.
"""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from truelag.core.columns.lazy import Column, Values
from truelag.core.columns.quantiles import Ranking
from truelag.core.stream import Bools, Ints

MIN_BURSTS = 15
_Z = 1.96
_MIN_BATCHES = 10
_MAX_INDEPENDENT_INFLATION = 1.5  # a variance inflation above this is taken to show real correlation


class Interval(NamedTuple):
    """Hold a percentile's confidence interval. A limit is None if the samples are too few for it."""

    low: float | None
    high: float | None
    bursts: int  # separate excursions above the percentile


def quantile_interval(values: Values, ranked: Ints | Ranking, share: float) -> Interval:
    """Return the confidence interval of a quantile. `values` are in recorded order, and `ranked` is them sorted."""
    count, column = len(values), Column.of(values)

    def above(share: float) -> Column:
        cut = ranked[int(share * (count - 1))]
        tail: Column = column > cut if ranked[-1] > cut else column >= cut  # coarse delays tie at the maximum
        return tail

    # A lower percentile has more events above it, and shows long bursts that the tail has too few samples to show.
    shoulder = 0.75 * _variance_inflation(above(1 - 3 * (1 - share)).to_array()) if share > 0.9 else 0
    tail = above(share).to_array()
    inflation = max(_variance_inflation(tail), shoulder)
    if share > 0.9:
        bursts = 1 + (Column.arange(count)[tail].diff() > 2 * inflation - 1).count()
    else:
        bursts = max(int(count / inflation / 4), 1)
    effective = count / inflation
    correlated = inflation > _MAX_INDEPENDENT_INFLATION

    # A variance that rests on few events widens the interval. This is the series expansion of Student's t.
    z = _Z + (2.4 / max(bursts, 2) + 2.8 / max(bursts, 2) ** 2 if correlated else 0)
    low = math.floor(_wilson_limit(share - 0.5 / effective, effective, -z) * count) - 1
    high = min(math.ceil(_wilson_limit(share + 0.5 / effective, effective, z) * count), count - 1)
    too_few_bursts = correlated and bursts < MIN_BURSTS
    return Interval(
        None if low < 0 or (too_few_bursts and share <= 0.9) else float(ranked[low]),
        None if too_few_bursts or effective < samples_needed(share) else float(ranked[high]),
        bursts,
    )


def share_interval(share: float, trials: float) -> tuple[float, float]:
    """Return the confidence interval of the probability of an event that occurred in a share of independent trials."""
    return max(_wilson_limit(share - 0.5 / trials, trials, -_Z), 0), min(
        _wilson_limit(share + 0.5 / trials, trials, _Z), 1
    )


def mean_interval(mean: float, variance: float, degrees_of_freedom: float) -> tuple[float, float]:
    """Return Student's confidence interval, given the variance of the mean."""
    from scipy.special import stdtrit  # slow to import, and `stats` needs no mean's interval

    half = float(stdtrit(degrees_of_freedom, 0.975)) * math.sqrt(variance) if variance else 0
    return mean - half, mean + half


def samples_needed(share: float) -> int:
    """Return how many independent samples a 95% upper limit for this quantile needs: 299 for p99."""
    return math.ceil(math.log(0.05) / math.log(share))


def _wilson_limit(share: float, trials: float, z: float) -> float:
    """Return one limit of Wilson's score interval.

    The exact interval differs little, and scipy takes a quarter of a second to import.
    """
    if not 0 < share < 1:
        return share
    spread = math.sqrt(share * (1 - share) / trials + (z / trials / 2) ** 2)
    return (share + z * z / trials / 2 + z * spread) / (1 + z * z / trials)


def _variance_inflation(flags: Bools) -> float:
    """Return how many of these samples are worth one independent sample.

    This is the largest ratio of the variance of batch sums to that for independent samples, over batches of doubling
    size.
    """
    share = np.count_nonzero(flags) / len(flags)
    variance = share * (1 - share)
    if variance == 0:
        return 1.0
    sums, size, largest = flags.view(np.uint8), 1, 1.0
    while len(sums) >= 2 * _MIN_BATCHES:
        sums, size = np.add(sums[: len(sums) - 1 : 2], sums[1::2], dtype=np.min_scalar_type(2 * size)), 2 * size
        ratio = Column.of(sums).variance() / (size * variance)
        # A ratio from few batches is noisy, so the plain maximum would be too large for independent samples.
        if largest > _MAX_INDEPENDENT_INFLATION or ratio > largest * (1 + 2 * np.sqrt(2 / len(sums))):
            largest = max(largest, ratio)
    return largest
