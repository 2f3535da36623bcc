"""95% intervals for shares, and for percentiles of correlated samples.

Delays come in bursts, so a thousand samples above p99 may be three events. The interval is Wilson's binomial one, for
as many independent samples as would vary as much as the indicator `x > percentile` does. That number is itself
uncertain when the tail has few separate bursts, and then no upper limit is given.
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
_CORRELATED = 1.5  # an inflation above this is taken to be real


class Interval(NamedTuple):
    low: float | None
    high: float | None
    bursts: int  # separate visits above the percentile


def quantile_interval(values: Values, ranked: Ints | Ranking, share: float) -> Interval:
    """`values` are in their recorded order, and `ranked` is the same sorted."""
    count, column = len(values), Column.of(values)

    def above(share: float) -> Column:
        cut = ranked[int(share * (count - 1))]
        tail: Column = column > cut if ranked[-1] > cut else column >= cut  # coarse delays tie at the top
        return tail

    # The shoulder has more events, and shows long bursts that the tail itself was too short to meet.
    shoulder = 0.75 * _inflation(above(1 - 3 * (1 - share)).to_array()) if share > 0.9 else 0
    tail = above(share).to_array()
    inflation = max(_inflation(tail), shoulder)
    if share > 0.9:
        bursts = 1 + (Column.arange(count)[tail].diff() > 2 * inflation - 1).count()
    else:
        bursts = max(int(count / inflation / 4), 1)
    effective = count / inflation
    correlated = inflation > _CORRELATED

    # As with Student's t, of which this is the expansion, a variance that rests on few events widens the interval.
    z = _Z + (2.4 / max(bursts, 2) + 2.8 / max(bursts, 2) ** 2 if correlated else 0)
    low = math.floor(_wilson(share - 0.5 / effective, effective, -z) * count) - 1
    high = min(math.ceil(_wilson(share + 0.5 / effective, effective, z) * count), count - 1)
    few = correlated and bursts < MIN_BURSTS
    return Interval(
        None if low < 0 or (few and share <= 0.9) else float(ranked[low]),
        None if few or effective < samples_needed(share) else float(ranked[high]),
        bursts,
    )


def share_interval(share: float, trials: float) -> tuple[float, float]:
    """For the chance of something that happened in this share of so many independent trials."""
    return max(_wilson(share - 0.5 / trials, trials, -_Z), 0), min(_wilson(share + 0.5 / trials, trials, _Z), 1)


def samples_needed(share: float) -> int:
    """How many independent samples any 95% upper limit for this percentile takes: 299 for p99."""
    return math.ceil(math.log(0.05) / math.log(share))


def _wilson(share: float, trials: float, z: float) -> float:
    """One end of the score interval. The exact one differs little, and scipy takes a quarter second to import."""
    if not 0 < share < 1:
        return share
    spread = math.sqrt(share * (1 - share) / trials + (z / trials / 2) ** 2)
    return (share + z * z / trials / 2 + z * spread) / (1 + z * z / trials)


def _inflation(flags: Bools) -> float:
    """How many samples are worth one independent one: the largest ratio of variances over batches of doubling size."""
    share = np.count_nonzero(flags) / len(flags)
    variance = share * (1 - share)
    if variance == 0:
        return 1.0
    sums, size, largest = flags.view(np.uint8), 1, 1.0
    while len(sums) >= 2 * _MIN_BATCHES:
        sums, size = np.add(sums[: len(sums) - 1 : 2], sums[1::2], dtype=np.min_scalar_type(2 * size)), 2 * size
        ratio = Column.of(sums).variance() / (size * variance)
        # A ratio from few batches is noisy, and the largest of several would be too large on independent samples.
        if largest > _CORRELATED or ratio > largest * (1 + 2 * np.sqrt(2 / len(sums))):
            largest = max(largest, ratio)
    return largest
