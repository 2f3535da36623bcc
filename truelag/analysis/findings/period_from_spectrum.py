"""Find the period of many bursts that keep their phase, even if most of them fall between probes."""

from __future__ import annotations

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from truelag.analysis.findings.period_folding import (
    MIN_PERIOD_NS,
    ExcessDelays,
    Fold,
    Periodicity,
    fold,
    resultant,
    subsample,
)
from truelag.analysis.findings.significance import FALSE_ALARM_RATE
from truelag.core.stream import Bools, Floats, Ints, true_runs
from truelag.core.units import MS

_MAX_BINS, _FINEST_STEP_NS = 170_000, 1.6 * MS
_MIN_BURSTS, _MIN_CYCLES = 16, 12
_NEIGHBOURS = 96  # frequencies on each side
_PEAKS, _HARMONICS = 6, 64
_MIN_STRENGTH = 0.3
_MIN_LATE_SHARE = 0.35  # the share of late probes among those sent at the worst phase


def period_from_spectrum(series: ExcessDelays) -> Periodicity | None:
    """Return the strongest significant period in the periodogram of late messages, if there is one."""
    # A grid out of step with regular probes would beat with them, and make peaks of its own.
    step = series.gap_ns / 2 if series.is_regular else max(series.gap_ns / 32, min(series.gap_ns / 2, _FINEST_STEP_NS))
    highest = min(0.5 / series.gap_ns if series.is_regular else 0.4 / step, 1 / MIN_PERIOD_NS)
    step *= max(int(0.25 / highest / step), 1)
    sent = series.sent_ns[: series.sent_ns.searchsorted(np.array([_MAX_BINS * step]))[0]].to_array()
    excess, bins = series.excess_ns[: len(sent)].to_array(), np.rint(sent / step).astype(np.int64)
    levels = [level for level in series.levels_ns if len(true_runs(excess > level)[0]) >= _MIN_BURSTS]
    found = []
    for level in levels:
        late = _late_flags(excess, level)
        signal = np.bincount(bins, late - late.mean())
        if peaks := [one / step for one in _peaks(signal, highest * step, FALSE_ALARM_RATE / 4 / len(levels))]:
            evidence = abs(resultant(sent[late], peaks[0])) ** 2 * late.sum() / (1 - late.mean())
            found.append((evidence, level, peaks))
    for _, level, peaks in sorted(found, reverse=True)[:2]:
        best = _fundamental(sent[subsample(np.flatnonzero(_late_flags(excess, level)))].astype(np.float64), peaks)
        if best.strength > _MIN_STRENGTH and (periodicity := _confirm(sent, excess, best, level, series.margin_ns)):
            return periodicity
    return None


def _late_flags(excess: Floats, level: float) -> Bools:
    """Return which messages are above the level, except in rare long stalls, which would outweigh the rest."""
    late = excess > level
    first, end = true_runs(late)
    lengths = end - first
    late[late] = np.repeat(lengths <= 3 * np.quantile(lengths, 0.75), lengths)
    return late


def _peaks(signal: NDArray[Any], highest: float, false_alarms: float) -> list[float]:
    """Return the frequencies, per bin, that stand out from their neighbours by Fisher's test.

    The strongest come first, and then the lowest. Bursts and slow wander raise whole bands of frequencies, and so raise
    no peak.
    """
    size = 2 ** math.ceil(math.log2(1.5 * len(signal)))  # oversampled, so that no peak falls between bins
    oversampling, power = size / len(signal), np.abs(np.fft.rfft(signal, size)) ** 2
    last = min(int(highest * size) + 2, len(power) - 2)
    at = 1 + np.flatnonzero((power[1:last] > power[: last - 1]) & (power[1:last] >= power[2 : last + 1]))
    at = at[at >= _MIN_CYCLES * oversampling]
    reach = np.minimum(at * 2 // 3, int(_NEIGHBOURS * oversampling))
    low, high = at - reach, np.minimum(at + reach, len(power) - 1)
    sums = np.cumsum(power)
    needed = 1 - (false_alarms / max(last, 1)) ** (1 / np.maximum((high - low) / oversampling - 1, 1))
    peaks = at[power[at] > needed * (sums[high] - sums[low]) / oversampling]
    return [
        int(one) / size for one in dict.fromkeys([*peaks[np.argsort(-power[peaks])][: 2 * _PEAKS], *peaks[:_PEAKS]])
    ]


def _fundamental(times: Floats, peaks: list[float]) -> Fold:
    """Return the times folded on the fundamental frequency of these peaks.

    Bursts are wider when folded on a harmonic or its alias, and cancel when folded on a multiple of their period.
    """
    folds = [fold(times, peak) for peak in peaks]
    strongest = max(one.strength for one in folds)
    strong = sorted((one for one in folds if one.strength >= 0.7 * strongest), key=lambda one: one.frequency)
    widths = [one.arc(0.8 * strongest)[1] + 1e-4 for one in strong]
    best = next(one for one, width in zip(strong, widths) if width <= 1.4 * min(widths))
    # With few cycles, only a harmonic may have stood out.
    start, width = best.arc(0.7 * best.strength)
    locked = times[((times - times.mean()) * best.frequency - start + 1e-9) % 1 <= width + 2e-9]
    lower = best.frequency / np.arange(min(int(best.frequency * np.ptp(locked) / 3), _HARMONICS), 1, -1)
    return next((fold(times, one) for one in lower if abs(resultant(locked, one)) > 0.85), best)


def _confirm(sent: Ints, excess: Floats, best: Fold, level: float, margin_ns: float) -> Periodicity | None:
    """Return the period if probes sent at the worst phase are often late, and by enough to matter."""
    late, phases = _late_flags(excess, level), sent * best.frequency % 1
    start, width = best._replace(phases=np.sort(phases[late])).arc(0.6 * best.strength)
    distance = np.abs((phases - start - width / 2 + 0.5) % 1 - 0.5)
    inside, opposite = distance <= width / 2 + 1e-9, distance > 0.25
    if not opposite.any() or abs(resultant(sent, best.frequency)) > 0.3:  # the probe's own period
        return None
    if late[inside].mean() < max(_MIN_LATE_SHARE, 2 * late[opposite].mean()):
        return None
    if np.quantile(excess[inside], 0.75) - np.quantile(excess[opposite], 0.75) < margin_ns:
        return None
    first, end = true_runs(late)
    in_phase = np.logical_or.reduceat(late & (distance <= 1.5 * width + 1e-9), first)
    sizes = np.maximum.reduceat(excess, first)[in_phase]
    alike = np.count_nonzero(sizes > np.median(sizes) / 10) if len(sizes) else 0  # noise must not count as bursts
    return Periodicity(1 / best.frequency, first[in_phase], end[in_phase], level) if alike >= _MIN_BURSTS else None
