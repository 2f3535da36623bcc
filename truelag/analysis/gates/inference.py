"""Test whether a metric is worse than is allowed, for `compare` and `drift`.

Metrics are compared as logarithms, so that a margin is a shift and slow runs do not swamp the rest. Each has a slack
added first: a difference too small to matter, however large a share it is of a value near zero.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import stdtr

from truelag.analysis.stats.intervals import mean_interval
from truelag.core.stream import Floats

_MAX_RUNS = 1000


class Levels(NamedTuple):
    """Hold the significance levels of one look at the data."""

    fail: float  # the false-alarm rate of all metrics together, even if each lies right at its margin
    passing: float  # the rate of false passes for a metric right at its margin. One well beyond it hardly ever passes


ONE_LOOK = Levels(0.05, 0.1)

LOOKS = (8, 12, 18, 27, 40, 60, 90, 135, 200)
"""The numbers of rounds after which a group-sequential comparison may stop. A time limit moves the last look."""

EACH_LOOK = Levels(ONE_LOOK.fail / 8, ONE_LOOK.passing / 5)
"""Pocock's constant levels, at which all `LOOKS` together err no more than `ONE_LOOK`. They come from simulation."""


class Estimate(NamedTuple):
    """Hold the estimate of a mean, for Student's t-test."""

    mean: float
    variance: float  # of the mean, and not of the samples
    degrees_of_freedom: float

    def minus(self, other: Estimate) -> Estimate:
        """Return the estimate of the difference, with Welch's degrees of freedom."""
        variance = self.variance + other.variance
        shares = sum(one.variance**2 / one.degrees_of_freedom for one in (self, other))
        return Estimate(self.mean - other.mean, variance, variance**2 / shares if shares else math.inf)

    def with_more_data(self, factor: float) -> Estimate:
        """Return the estimate that `factor` times as much similar data would give."""
        return Estimate(self.mean, self.variance / factor, self.degrees_of_freedom * factor)

    @property
    def p_value(self) -> float:
        """Return the probability of a mean at least this high, if the true mean is zero."""
        if not self.variance:
            return float(self.mean <= 0)
        return float(stdtr(self.degrees_of_freedom, -self.mean / math.sqrt(self.variance)))

    def is_within(self, levels: Levels) -> bool:
        """Return whether the true mean is significantly below zero."""
        return self.p_value > 1 - levels.passing

    @property
    def interval(self) -> tuple[float, float]:
        """Return the 95% confidence interval of the mean."""
        return mean_interval(*self)


def log_with_slack(values: ArrayLike, slack: float) -> Floats:
    """Return the logarithms of the values, clipped at zero and with the slack added."""
    logged: Floats = np.log(np.maximum(values, 0) + slack)
    return logged


def allowed(values: ArrayLike, margin: float, slack: float) -> Floats:
    """Return the highest value that passes against each base value: higher by the margin or by the slack."""
    floor = np.maximum(values, 0)
    limit: Floats = np.maximum(floor * (1 + margin), floor + slack)
    return limit


def trimmed_mean(values: Floats, min_variance: float = 0) -> Estimate:
    """Estimate Yuen's trimmed mean, less the highest and lowest eighth: any machine has an occasional bad minute."""
    ranked, cut = np.sort(values), len(values) // 8
    kept = ranked[cut : len(ranked) - cut]
    spread = float(np.clip(ranked, kept[0], kept[-1]).var()) * len(ranked) / (len(kept) - 1)
    return Estimate(float(kept.mean()), max(spread, min_variance) / len(kept), len(kept) - 1)


def log_ratio(base: Floats, new: Floats, slack: float, variances: tuple[float, float], *, paired: bool) -> Estimate:
    """Estimate the logarithm of new over base, given a least variance for each side's logarithms.

    Paired values are subtracted first, which cancels whatever the two runs of a round had in common.
    """
    base, new = log_with_slack(base, slack), log_with_slack(new, slack)
    if paired:
        return trimmed_mean(new - base, sum(variances))
    return trimmed_mean(new, variances[1]).minus(trimmed_mean(base, variances[0]))


def significant_excesses(excesses: Sequence[Estimate], levels: Levels = ONE_LOOK) -> list[bool]:
    """Return a flag for each excess that is significantly above zero, with Holm's correction for multiple tests."""
    beyond = [False] * len(excesses)
    for rank, at in enumerate(sorted(range(len(excesses)), key=lambda at: excesses[at].p_value)):
        if excesses[at].p_value > levels.fail / (len(excesses) - rank):
            break
        beyond[at] = True
    return beyond


def more_runs(excess: Estimate, runs: int, tests: int, levels: Levels = ONE_LOOK) -> int | None:
    """Return how many more similar runs a side would decide the test, or None if it lies too near the margin."""
    for more in range(1, _MAX_RUNS + 1):
        later = excess.with_more_data(1 + more / runs)
        if later.is_within(levels) or later.p_value <= levels.fail / tests:
            return more
    return None
