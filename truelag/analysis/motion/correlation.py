"""Find the shift at which two evenly sampled signals correlate best."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
from scipy.signal import fftconvolve

from truelag.core.stream import Floats

_TIE_TOLERANCE, _MIN_VALLEY_DEPTH = 0.002, 0.05


class Peak(NamedTuple):
    """Describe the highest peak of a cross-correlation."""

    steps: float  # how much later the second signal is
    correlation: float
    rival: float  # the highest other peak


def correlations(first: Floats, second: Floats, max_shift: int) -> Floats:
    """Return Pearson's r with the second signal later by each shift from -max_shift to max_shift. NaN marks a gap."""
    known = [np.isfinite(signal).astype(float) for signal in (first, second)]
    if not all(mask.any() for mask in known):
        return np.zeros(2 * max_shift + 1)
    one, other = (np.nan_to_num(signal - np.nanmean(signal)) for signal in (first, second))

    def summed(of_first: Floats, of_second: Floats) -> Floats:
        sums: Floats = fftconvolve(np.pad(of_second, max_shift), of_first[::-1], "valid")
        return sums

    count = np.maximum(summed(*known), 1)
    sum_one, sum_other = summed(one, known[1]), summed(known[0], other)
    spreads = (summed(one**2, known[1]) - sum_one**2 / count) * (summed(known[0], other**2) - sum_other**2 / count)
    overlaps = (count > count.max() / 2) & (spreads > 1e-9 * spreads.max()) & (spreads > 0)
    return np.where(overlaps, (summed(one, other) - sum_one * sum_other / count) / np.sqrt(np.abs(spreads) + 1e-300), 0)


def find_peak(values: Floats) -> Peak:
    """Return the peak of `correlations`, interpolated between steps.

    Of equally high peaks, as a periodic motion has, it takes the nearest to zero.
    """
    max_shift, padded = len(values) // 2, np.pad(values, 1, constant_values=-np.inf)
    maxima = np.flatnonzero((values > padded[:-2]) & (values >= padded[2:]))
    best = maxima[values[maxima] >= values.max() - _TIE_TOLERANCE]
    at = int(best[np.abs(best - max_shift).argmin()])
    before, top, after = padded[at : at + 3]
    fraction = (before - after) / (2 * (before - 2 * top + after)) if 0 < at < 2 * max_shift else 0.0
    rivals = [
        values[one]
        for one in maxima.tolist()
        if values[min(one, at) : max(one, at) + 1].min() < values[one] - _MIN_VALLEY_DEPTH
    ]
    return Peak(at + float(fraction) - max_shift, float(top), float(max(rivals, default=-1)))
