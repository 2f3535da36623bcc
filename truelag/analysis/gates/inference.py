"""Is a figure worse than is allowed? The test that `compare` and `drift` share.

Figures are compared as logarithms, so that a margin is a shift and slow runs do not swamp the rest. Each has a slack
added first: a difference so small that nobody cares, however large a share it is of a figure near zero.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import stdtr

from truelag.core.stream import Floats

FALSE_ALARMS = 0.05
"""For all figures together, even if each lies right at its margin."""

_FALSE_PASSES = 0.1  # of a figure right at its margin. One that is well beyond it hardly ever passes
_MAX_RUNS = 1000


class Estimate(NamedTuple):
    mean: float
    variance: float  # of that mean
    freedom: float

    def minus(self, other: Estimate) -> Estimate:
        """With Welch's degrees of freedom."""
        variance = self.variance + other.variance
        shares = sum(one.variance**2 / one.freedom for one in (self, other))
        return Estimate(self.mean - other.mean, variance, variance**2 / shares if shares else math.inf)

    def grown(self, factor: float) -> Estimate:
        """As it would be with so many times the data, all like this."""
        return Estimate(self.mean, self.variance / factor, self.freedom * factor)

    @property
    def chance(self) -> float:
        """Of a mean at least this high, if the truth is zero."""
        if not self.variance:
            return float(self.mean <= 0)
        return float(stdtr(self.freedom, -self.mean / math.sqrt(self.variance)))

    @property
    def is_within(self) -> bool:
        return self.chance > 1 - _FALSE_PASSES


def logs(values: ArrayLike, slack: float) -> Floats:
    logged: Floats = np.log(np.maximum(values, 0) + slack)
    return logged


def allowed(values: ArrayLike, margin: float, slack: float) -> Floats:
    least = np.maximum(values, 0)
    most: Floats = np.maximum(least * (1 + margin), least + slack)
    return most


def of_runs(values: Floats, least_variance: float = 0) -> Estimate:
    """Yuen's trimmed mean, without the highest and lowest eighth: any machine has a bad minute now and then."""
    ranked, cut = np.sort(values), len(values) // 8
    kept = ranked[cut : len(ranked) - cut]
    spread = float(np.clip(ranked, kept[0], kept[-1]).var()) * len(ranked) / (len(kept) - 1)
    return Estimate(float(kept.mean()), max(spread, least_variance) / len(kept), len(kept) - 1)


def surely_beyond(excesses: Sequence[Estimate]) -> list[bool]:
    """Which are above zero, by Holm's step-down correction for asking of several."""
    beyond = [False] * len(excesses)
    for place, at in enumerate(sorted(range(len(excesses)), key=lambda at: excesses[at].chance)):
        if excesses[at].chance > FALSE_ALARMS / (len(excesses) - place):
            break
        beyond[at] = True
    return beyond


def more_runs(excess: Estimate, runs: int, figures: int) -> int | None:
    """How many more a side would decide it, if they were like these. None if it lies too near the margin to say."""
    for more in range(1, _MAX_RUNS + 1):
        later = excess.grown(1 + more / runs)
        if later.is_within or later.chance <= FALSE_ALARMS / figures:
            return more
    return None
