"""Relate the times of events to the ticks of a loop."""

from __future__ import annotations

import numpy as np

from truelag.core.stream import Ints


def median_period_ns(times_ns: Ints) -> float:
    """Return the median period, or 0 without a gap. It spans several gaps, so that bursts do not shorten it."""
    stride = min(8, len(times_ns) // 4) or 1
    return float(np.median(times_ns[stride:] - times_ns[:-stride])) / stride if len(times_ns) > 1 else 0.0


def cycle_of(ticks_ns: Ints, times_ns: Ints) -> Ints:
    """Return the index of the last tick at or before each time, or 0 if there is none."""
    return np.maximum(np.searchsorted(ticks_ns, times_ns, side="right") - 1, 0)


def is_synchronous(times_ns: Ints, ticks_ns: Ints) -> bool:
    """Return whether these times keep a steady phase after the ticks."""
    return iqr(times_ns - ticks_ns[cycle_of(ticks_ns, times_ns)]) < median_period_ns(ticks_ns) / 4


def iqr(values: Ints) -> float:
    """Return the interquartile range."""
    return float(np.ptp(np.quantile(values, [0.25, 0.75])))
