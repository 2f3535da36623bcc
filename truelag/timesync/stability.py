"""Measure a clock's stability over each averaging time: Allan deviations, TDEV and MTIE.

`phase` is a clock's offset in seconds, sampled evenly. An averaging factor is an averaging time in sampling periods.
"""

from __future__ import annotations

import math
from typing import Iterable, TypedDict

import numpy as np

from truelag.core.stream import Floats, Ints, true_runs
from truelag.core.units import SECOND

_MIN_SAMPLES = 12
_MAX_GAP_PERIODS = 3
_MIN_SAMPLED_SHARE = 0.9


class StabilityPoint(TypedDict):
    """Hold a statistic's value at one averaging time."""

    tau_s: float
    value: float


class Stability(TypedDict):
    """Hold the stability curves of `count` samples that are `period_s` apart. TDEV and MTIE are in seconds."""

    period_s: float
    count: int
    adev: list[StabilityPoint]
    oadev: list[StabilityPoint]
    mdev: list[StabilityPoint]
    tdev: list[StabilityPoint]
    mtie: list[StabilityPoint]


def stability(times_ns: Ints, offsets_s: Floats) -> Stability | None:
    """Return the stability curves of the longest evenly sampled segment, or None if there is no such segment."""
    resampled = _resample_longest_segment(times_ns, offsets_s)
    if resampled is None:
        return None
    period_s, phase = resampled
    limit = (len(phase) - 1) // 4
    factors = sorted({base**power for base in (2, 10) for power in range(limit.bit_length()) if base**power <= limit})
    modified = {factor: _modified_allan_deviation(phase, factor) for factor in factors}

    def curve(points: Iterable[tuple[int, float]]) -> list[StabilityPoint]:
        return [{"tau_s": factor * period_s, "value": value} for factor, value in points]

    return {
        "period_s": period_s,
        "count": len(phase),
        "adev": curve((factor, _allan_deviation(phase[::factor], 1) / factor / period_s) for factor in factors),
        "oadev": curve((factor, _allan_deviation(phase, factor) / period_s) for factor in factors),
        "mdev": curve((factor, value / period_s) for factor, value in modified.items()),
        "tdev": curve((factor, factor * value / math.sqrt(3)) for factor, value in modified.items()),
        "mtie": curve(mtie(phase).items()),
    }


def mtie(phase: Floats) -> dict[int, float]:
    """Return the maximum time interval error in seconds, by averaging factor, over windows of 2, 4, 8... samples.

    Each window's extremes come from those of its two halves, so n samples take O(n log n) time.
    """
    errors = {}
    highest, lowest, size = phase, phase, 1
    while 2 * size <= len(phase):
        highest, lowest = np.maximum(highest[:-size], highest[size:]), np.minimum(lowest[:-size], lowest[size:])
        size *= 2
        errors[size - 1] = float((highest - lowest).max())
    return errors


def _allan_deviation(phase: Floats, factor: int) -> float:
    """Return the overlapping Allan deviation, for a sampling period of 1 s."""
    return math.sqrt(np.mean(_second_differences(phase, factor) ** 2) / 2) / factor


def _modified_allan_deviation(phase: Floats, factor: int) -> float:
    """Return the modified Allan deviation, for a sampling period of 1 s."""
    totals = np.append(0.0, np.cumsum(_second_differences(phase, factor)))
    return math.sqrt(np.mean((totals[factor:] - totals[:-factor]) ** 2) / 2) / factor**2


def _second_differences(phase: Floats, lag: int) -> Floats:
    return phase[2 * lag :] - 2 * phase[lag:-lag] + phase[: -2 * lag]


def _resample_longest_segment(times_ns: Ints, offsets_s: Floats) -> tuple[float, Floats] | None:
    """Return the period in seconds and the phase of the longest evenly sampled segment, or None if there is none.

    Gaps of one or two samples are filled by linear interpolation.
    """
    gaps = np.diff(times_ns)
    if len(times_ns) < _MIN_SAMPLES or np.median(gaps) <= 0:
        return None
    periods = np.rint(gaps / np.median(gaps)).astype(np.int64)
    starts, ends = true_runs((periods >= 1) & (periods <= _MAX_GAP_PERIODS))
    if not len(starts):
        return None
    longest = (ends - starts).argmax()
    first, last = starts[longest], ends[longest]
    slots = np.append(0, np.cumsum(periods[first:last]))
    if len(slots) < max(_MIN_SAMPLES, _MIN_SAMPLED_SHARE * slots[-1]):
        return None
    period_s = float(f"{(times_ns[last] - times_ns[first]) / slots[-1] / SECOND:.3g}")
    return period_s, np.interp(np.arange(slots[-1] + 1), slots, offsets_s[first : last + 1] - offsets_s[first])
