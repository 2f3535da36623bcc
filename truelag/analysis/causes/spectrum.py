"""The period of many bursts that keep their phase, even if most fall between probes."""

from __future__ import annotations

import math

import numpy as np

from truelag.analysis.causes.chance import FALSE_ALARMS
from truelag.analysis.causes.rhythm import SHORTEST_PERIOD_NS, Fold, Rhythm, Series, fold, resultant, thinned
from truelag.core.stream import Bools, Floats, Ints, runs

_MOST_MESSAGES, _MOST_BINS = 2**16, 2**18
_FEWEST_BURSTS, _FEWEST_CYCLES = 12, 12
_NEIGHBOURS = 96  # frequencies on each side
_PEAKS, _HARMONICS = 6, 12
_LEAST_HIT = 0.35  # of the probes that are sent at the worst phase


def steady_rhythm(series: Series) -> Rhythm | None:
    sent, excess = series.sent_ns[:_MOST_MESSAGES], series.excess_ns[:_MOST_MESSAGES]
    levels = [level for level in series.levels_ns if len(runs(excess > level)[0]) >= _FEWEST_BURSTS]
    if not levels or not sent[-1]:
        return None
    highest = 0.5 / series.gap_ns if series.regular else min(25 / series.gap_ns, 1 / SHORTEST_PERIOD_NS)
    found = []
    for level in levels:
        late = excess > level
        if peaks := _peaks(sent, late, highest, FALSE_ALARMS / 4 / len(levels)):
            evidence = abs(resultant(sent[late], peaks[0])) ** 2 * late.sum() / (1 - late.mean())
            found.append((evidence, level, peaks))
    for _, level, peaks in sorted(found, reverse=True)[:2]:
        best = _fundamental(sent[thinned(np.flatnonzero(excess > level))].astype(np.float64), peaks)
        if best.frequency * sent[-1] > 3 and (rhythm := _confirmed(series, best, level)):
            return rhythm
    return None


def _peaks(sent: Ints, late: Bools, highest: float, false_alarms: float) -> list[float]:
    """Frequencies that stand out from their neighbours, by Fisher's test: the strongest, and then the lowest.

    Bursts and slow wander raise whole bands of frequencies, and so raise no peak.
    """
    span = int(sent[-1]) + 1
    bins = min(2 ** math.ceil(math.log2(max(4 * highest * span, 4))), _MOST_BINS)
    signal = np.bincount(np.minimum(sent * (bins / span), bins - 1).astype(np.int64), late - late.mean(), bins)
    fine = np.abs(np.fft.rfft(signal, 2 * bins)) ** 2  # twice as fine, so that no peak falls between two
    at = np.arange(2 * _FEWEST_CYCLES, min(int(2 * highest * span) + 3, len(fine) - 2 * _NEIGHBOURS - 1))
    if not len(at):
        return []
    reach = np.minimum(at // 3, _NEIGHBOURS)
    sums = np.cumsum(fine)
    power, around = fine[at], (sums[at + 2 * reach] - sums[at - 2 * reach]) / 2
    needed = 1 - (false_alarms / len(at)) ** (1 / (2 * reach - 1))
    peaks = at[(power > needed * around) & (power >= fine[at - 1]) & (power >= fine[at + 1])]
    chosen = dict.fromkeys([*peaks[np.argsort(-fine[peaks])][: 2 * _PEAKS], *peaks[:_PEAKS]])
    return [int(one) / 2 / span for one in chosen]


def _fundamental(times: Floats, peaks: list[float]) -> Fold:
    """Folded on a harmonic, or on its alias, bursts are wider. On a multiple of their period they cancel."""
    folds = [fold(times, peak) for peak in peaks]
    strongest = max(folds, key=lambda one: one.strength)
    lower = (strongest.frequency / count for count in range(2, _HARMONICS + 1))
    folds += [fold(times, one) for one in lower if abs(resultant(times, one)) > 0.7 * strongest.strength]
    strong = sorted((one for one in folds if one.strength >= 0.7 * strongest.strength), key=lambda one: one.frequency)
    widths = [one.arc(0.8 * strongest.strength)[1] + 1e-4 for one in strong]
    return next(one for one, width in zip(strong, widths) if width <= 1.4 * min(widths))


def _confirmed(series: Series, best: Fold, level: float) -> Rhythm | None:
    """If the probes that are sent at the worst phase are often late, and later than the rest by enough to matter."""
    sent, excess = series.sent_ns[:_MOST_MESSAGES], series.excess_ns[:_MOST_MESSAGES]
    late, phases = excess > level, sent * best.frequency % 1
    start, width = best._replace(phases=np.sort(phases[late])).arc(0.6 * best.strength)
    off = np.abs((phases - start - width / 2 + 0.5) % 1 - 0.5)
    inside, opposite = off <= width / 2 + 1e-9, off > 0.25
    if not opposite.any() or abs(resultant(sent, best.frequency)) > 0.3:  # the probe's own rhythm
        return None
    if late[inside].mean() < max(_LEAST_HIT, 2 * late[opposite].mean()):
        return None
    if np.quantile(excess[inside], 0.75) - np.quantile(excess[opposite], 0.75) < series.margin_ns:
        return None
    first, end = runs(late)
    met = np.logical_or.reduceat(late & (off <= 1.5 * width + 1e-9), first)
    return Rhythm(1 / best.frequency, first[met], end[met], level)
