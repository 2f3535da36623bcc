"""The period of many bursts that keep their phase, even if most fall between probes."""

from __future__ import annotations

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from truelag.analysis.findings.period_folding import SHORTEST_PERIOD_NS, Fold, Rhythm, Series, fold, resultant, thinned
from truelag.analysis.findings.significance import FALSE_ALARMS
from truelag.core.stream import Bools, Floats, Ints, true_runs
from truelag.core.units import MS

_MAX_BINS, _FINEST_STEP_NS = 170_000, 1.6 * MS
_MIN_BURSTS, _MIN_CYCLES = 16, 12
_NEIGHBOURS = 96  # frequencies on each side
_PEAKS, _HARMONICS = 6, 64
_MIN_STRENGTH = 0.3
_MIN_HIT = 0.35  # of the probes that are sent at the worst phase


def steady_rhythm(series: Series) -> Rhythm | None:
    # A grid out of step with regular probes would beat with them, and make peaks of its own.
    step = series.gap_ns / 2 if series.regular else max(series.gap_ns / 32, min(series.gap_ns / 2, _FINEST_STEP_NS))
    highest = min(0.5 / series.gap_ns if series.regular else 0.4 / step, 1 / SHORTEST_PERIOD_NS)
    step *= max(int(0.25 / highest / step), 1)
    sent = series.sent_ns[: series.sent_ns.searchsorted(np.array([_MAX_BINS * step]))[0]].to_array()
    excess, bins = series.excess_ns[: len(sent)].to_array(), np.rint(sent / step).astype(np.int64)
    levels = [level for level in series.levels_ns if len(true_runs(excess > level)[0]) >= _MIN_BURSTS]
    found = []
    for level in levels:
        late = _late(excess, level)
        signal = np.bincount(bins, late - late.mean())
        if peaks := [one / step for one in _peaks(signal, highest * step, FALSE_ALARMS / 4 / len(levels))]:
            evidence = abs(resultant(sent[late], peaks[0])) ** 2 * late.sum() / (1 - late.mean())
            found.append((evidence, level, peaks))
    for _, level, peaks in sorted(found, reverse=True)[:2]:
        best = _fundamental(sent[thinned(np.flatnonzero(_late(excess, level)))].astype(np.float64), peaks)
        if best.strength > _MIN_STRENGTH and (rhythm := _confirmed(sent, excess, best, level, series.margin_ns)):
            return rhythm
    return None


def _late(excess: Floats, level: float) -> Bools:
    """Without the odd long stall, whose many messages would outvote the rest."""
    late = excess > level
    first, end = true_runs(late)
    lengths = end - first
    late[late] = np.repeat(lengths <= 3 * np.quantile(lengths, 0.75), lengths)
    return late


def _peaks(signal: NDArray[Any], highest: float, false_alarms: float) -> list[float]:
    """Frequencies, per bin, that stand out from their neighbours by Fisher's test: the strongest, then the lowest.

    Bursts and slow wander raise whole bands of frequencies, and so raise no peak.
    """
    size = 2 ** math.ceil(math.log2(1.5 * len(signal)))  # finer than need be, so that no peak falls between two
    fine, power = size / len(signal), np.abs(np.fft.rfft(signal, size)) ** 2
    last = min(int(highest * size) + 2, len(power) - 2)
    at = 1 + np.flatnonzero((power[1:last] > power[: last - 1]) & (power[1:last] >= power[2 : last + 1]))
    at = at[at >= _MIN_CYCLES * fine]
    reach = np.minimum(at * 2 // 3, int(_NEIGHBOURS * fine))
    low, high = at - reach, np.minimum(at + reach, len(power) - 1)
    sums = np.cumsum(power)
    needed = 1 - (false_alarms / max(last, 1)) ** (1 / np.maximum((high - low) / fine - 1, 1))
    peaks = at[power[at] > needed * (sums[high] - sums[low]) / fine]
    return [
        int(one) / size for one in dict.fromkeys([*peaks[np.argsort(-power[peaks])][: 2 * _PEAKS], *peaks[:_PEAKS]])
    ]


def _fundamental(times: Floats, peaks: list[float]) -> Fold:
    """Folded on a harmonic, or on its alias, bursts are wider. On a multiple of their period they cancel."""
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


def _confirmed(sent: Ints, excess: Floats, best: Fold, level: float, margin_ns: float) -> Rhythm | None:
    """If the probes that are sent at the worst phase are often late, and later than the rest by enough to matter."""
    late, phases = _late(excess, level), sent * best.frequency % 1
    start, width = best._replace(phases=np.sort(phases[late])).arc(0.6 * best.strength)
    off = np.abs((phases - start - width / 2 + 0.5) % 1 - 0.5)
    inside, opposite = off <= width / 2 + 1e-9, off > 0.25
    if not opposite.any() or abs(resultant(sent, best.frequency)) > 0.3:  # the probe's own rhythm
        return None
    if late[inside].mean() < max(_MIN_HIT, 2 * late[opposite].mean()):
        return None
    if np.quantile(excess[inside], 0.75) - np.quantile(excess[opposite], 0.75) < margin_ns:
        return None
    first, end = true_runs(late)
    met = np.logical_or.reduceat(late & (off <= 1.5 * width + 1e-9), first)
    sizes = np.maximum.reduceat(excess, first)[met]
    alike = np.count_nonzero(sizes > np.median(sizes) / 10) if len(sizes) else 0  # noise must not make up the number
    return Rhythm(1 / best.frequency, first[met], end[met], level) if alike >= _MIN_BURSTS else None
