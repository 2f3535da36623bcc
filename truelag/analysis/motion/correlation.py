"""The shift at which two evenly sampled signals agree best."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
from scipy.signal import fftconvolve

from truelag.core.stream import Floats

_AS_GOOD, _VALLEY = 0.002, 0.05


class Peak(NamedTuple):
    steps: float  # how much later the second signal is
    correlation: float
    rival: float  # the highest other peak


def correlations(first: Floats, second: Floats, reach: int) -> Floats:
    """Pearson's, with the second signal later by each number of steps from -reach to reach. NaN is a gap."""
    known = [np.isfinite(signal).astype(float) for signal in (first, second)]
    if not all(mask.any() for mask in known):
        return np.zeros(2 * reach + 1)
    one, other = (np.nan_to_num(signal - np.nanmean(signal)) for signal in (first, second))

    def summed(of_first: Floats, of_second: Floats) -> Floats:
        sums: Floats = fftconvolve(np.pad(of_second, reach), of_first[::-1], "valid")
        return sums

    count = np.maximum(summed(*known), 1)
    sum_one, sum_other = summed(one, known[1]), summed(known[0], other)
    spreads = (summed(one**2, known[1]) - sum_one**2 / count) * (summed(known[0], other**2) - sum_other**2 / count)
    overlaps = (count > count.max() / 2) & (spreads > 1e-9 * spreads.max()) & (spreads > 0)
    return np.where(overlaps, (summed(one, other) - sum_one * sum_other / count) / np.sqrt(np.abs(spreads) + 1e-300), 0)


def peak(values: Floats) -> Peak:
    """Of `correlations`, between the steps. Of peaks that are as good, as a periodic motion has, the nearest to 0."""
    reach, padded = len(values) // 2, np.pad(values, 1, constant_values=-np.inf)
    tops = np.flatnonzero((values > padded[:-2]) & (values >= padded[2:]))
    best = tops[values[tops] >= values.max() - _AS_GOOD]
    at = int(best[np.abs(best - reach).argmin()])
    before, top, after = padded[at : at + 3]
    between = (before - after) / (2 * (before - 2 * top + after)) if 0 < at < 2 * reach else 0.0
    rivals = [
        values[one] for one in tops.tolist() if values[min(one, at) : max(one, at) + 1].min() < values[one] - _VALLEY
    ]
    return Peak(at + float(between) - reach, float(top), float(max(rivals, default=-1)))
