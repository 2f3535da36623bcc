"""How steady a clock is over each span of time: Allan deviations, TDEV and MTIE."""

from __future__ import annotations

from typing import Any

import numpy as np

from truelag.core.stream import Floats, Ints, true_runs
from truelag.core.units import SECOND

DEVIATIONS = ("adev", "oadev", "mdev", "tdev")
_FEWEST = 12
_LONGEST_HOLE = 3  # in periods
_MIN_FILLED = 0.9


def stability(times_ns: Ints, offsets_s: Floats) -> dict[str, Any] | None:
    """From the longest evenly sampled stretch, whose small holes are bridged. None if there is no such stretch."""
    even = _evenly(times_ns, offsets_s)
    if even is None:
        return None
    import allantools

    period_s, phase = even
    most = (len(phase) - 1) // 4
    factors = sorted({base**power for base in (2, 10) for power in range(most.bit_length()) if base**power <= most})
    curves = {}
    for name in DEVIATIONS:
        found, values, *_ = getattr(allantools, name)(phase, rate=1.0, data_type="phase", taus=np.array(factors, float))
        curves[name] = (found, values if name == "tdev" else values / period_s)
    curves["mtie"] = _mtie(phase)
    return {
        "period_s": period_s,
        "count": len(phase),
        **{
            name: [{"tau_s": float(factor * period_s), "value": float(value)} for factor, value in zip(*curve)]
            for name, curve in curves.items()
        },
    }


def _evenly(times_ns: Ints, offsets_s: Floats) -> tuple[float, Floats] | None:
    gaps = np.diff(times_ns)
    if len(times_ns) < _FEWEST or np.median(gaps) <= 0:
        return None
    periods = np.rint(gaps / np.median(gaps)).astype(np.int64)
    first, end = true_runs((periods >= 1) & (periods <= _LONGEST_HOLE))
    if not len(first):
        return None
    longest = (end - first).argmax()
    one, other = first[longest], end[longest]
    slots = np.append(0, np.cumsum(periods[one:other]))
    if len(slots) < max(_FEWEST, _MIN_FILLED * slots[-1]):
        return None
    period_s = float(f"{(times_ns[other] - times_ns[one]) / slots[-1] / SECOND:.3g}")
    return period_s, np.interp(np.arange(slots[-1] + 1), slots, offsets_s[one : other + 1] - offsets_s[one])


def _mtie(phase: Floats) -> tuple[list[int], list[float]]:
    """Over windows of 2, 4, 8... samples, each made of two of the last. allantools' takes quadratic time."""
    factors, values = [], []
    highest, lowest, size = phase, phase, 1
    while 2 * size <= len(phase):
        highest, lowest = np.maximum(highest[:-size], highest[size:]), np.minimum(lowest[:-size], lowest[size:])
        size *= 2
        factors.append(size - 1)
        values.append(float((highest - lowest).max()))
    return factors, values
