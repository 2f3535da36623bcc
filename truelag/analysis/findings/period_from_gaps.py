"""The period of bursts that are few, or whose timer slips, from the times between them."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from truelag.analysis.findings.period_folding import Rhythm, Series
from truelag.analysis.findings.significance import FALSE_ALARMS, at_least, bursts
from truelag.analysis.stats.progress import step
from truelag.core.columns.lazy import where
from truelag.core.stream import Floats, Ints
from truelag.core.units import SECOND

_MAX_BURSTS, _SUCCESSORS, _MAX_TRIED = 100, 4, 16
_TOLERANCES = (0.001, 0.004, 0.015, 0.06)  # of the period
_MAX_PER_PERIOD = 4  # bursts, or they are more than strays
_MIN_PAIRED = 0.35  # of all periods have a burst at both ends
_MIN_FILLED = 0.15
_EVEN_THREE, _EVEN = 0.0125, 0.05  # the middle one of three is so near the middle by just that chance
_ALIKE, _DISTINCT = 2.0, 1.5
_SCAN_NS = SECOND  # a scan is a train of stalls, one for each channel


def spaced_rhythm(series: Series, above_ns: float) -> Rhythm | None:
    """Of bursts higher than `above_ns`. Where several sets of bursts have one, that of the greatest bursts."""
    with step(0.5):
        sets = list(_sets(series, above_ns))
    found = []
    for level, within, first, end in sets:
        with step(0.5 / len(sets)):
            every = Rhythm(0, first, end, level)
            rhythm = _evenly_spaced(series, every) or _often_paired(series, every, within, FALSE_ALARMS / len(sets))
        if rhythm:
            found.append(rhythm)
    if not found:
        return None
    # A higher level may have met only every other burst, so a lower one's fraction of its period overrules it.
    greatest = found[-1]
    least_ns = _size(series, greatest) / 3
    fullest_first = sorted(found, key=lambda one: (len(one.first), one.level_ns), reverse=True)
    return next((one for one in fullest_first if _mostly_in(greatest, one) and _size(series, one) > least_ns), greatest)


def _size(series: Series, rhythm: Rhythm) -> float:
    return float(np.median(series.sizes_ns(rhythm.first, rhythm.end)))


def _mostly_in(rhythm: Rhythm, other: Rhythm) -> bool:
    inside = np.searchsorted(other.first, rhythm.first, "right") > np.searchsorted(other.end, rhythm.first, "right")
    return bool(inside[rhythm.first < other.end[-1]].sum() > 0.7 * np.sum(rhythm.first < other.end[-1]))


def _sets(series: Series, above_ns: float) -> Iterator[tuple[float, float, Ints, Ints]]:
    seen = set()
    for level, late in series.late_by_level():
        for within in sorted({3.5 * series.gap_ns, max(3.5 * series.gap_ns, _SCAN_NS)}):
            first, end = bursts(late, series.sent_ns, within)
            if level > above_ns and len(first) >= 3 and (key := first.tobytes()) not in seen:
                seen.add(key)
                yield level, within, first, end


def _evenly_spaced(series: Series, all_bursts: Rhythm) -> Rhythm | None:
    """A few like bursts that stand out from all else, with even gaps, and no room for another at either end."""
    _, first, end, level = all_bursts
    if first[0] == 0:  # it began before the recording
        first, end = first[1:], end[1:]
    if len(first) < 3:
        return None
    onsets = series.sent_ns[first]
    period = float(onsets[-1] - onsets[0]) / (len(onsets) - 1)
    uneven = np.abs(np.diff(onsets) - period).max() + series.gap_ns / 2
    room = max(onsets[0], series.sent_ns[-1] - onsets[-1])
    if uneven > period * (_EVEN_THREE if len(first) == 3 else _EVEN) or room > 1.05 * period:
        return None
    sizes, lengths = series.sizes_ns(first, end), end - first + 2
    if len(first) == 3:
        rest = max(where(series.excess_ns <= level, series.excess_ns, 0).max(), 0)
        if sizes.max() > _ALIKE * sizes.min() or lengths.max() > 2 * _ALIKE * lengths.min():
            return None
        if sizes.min() < _DISTINCT * rest and (series.excess_ns > rest / _DISTINCT).count() > 3 * lengths.sum():
            return None
    return Rhythm(period, first, end, level)


def _often_paired(series: Series, all_bursts: Rhythm, within: float, false_alarms: float) -> Rhythm | None:
    """A time between bursts that is far commoner than those around it. Clusters make all short times common alike."""
    _, first, end, _ = all_bursts
    cut = len(first) > _MAX_BURSTS
    onsets = series.sent_ns[first[:_MAX_BURSTS]].astype(np.float64)
    watched = series.watched_ns * (first[_MAX_BURSTS] / len(series.sent_ns) if cut else 1)
    lags = np.sort((onsets[:, None] - onsets)[np.tril_indices(len(onsets), -1)])
    shortest = 2 * (within + float(np.median(series.sent_ns[end - 1] - series.sent_ns[first])))
    tried = np.concatenate([onsets[apart:] - onsets[:-apart] for apart in range(1, _SUCCESSORS + 1)])
    tried = np.unique(tried[(tried > shortest) & (tried < watched * min(1 / 3, _MAX_PER_PERIOD / len(onsets)))])
    best: tuple[float, float, float] | None = None
    blur = series.gap_ns * (1.5 if series.regular else 2.5)
    around = _count(lags, tried, tried / 2)
    for share in _TOLERANCES:
        slack = np.maximum(share * tried, blur)
        inside, chance = _count(lags, tried, slack), 2 * slack / tried
        paired = inside >= np.maximum(_MIN_PAIRED * (watched / tried - 1), np.maximum(2 * chance * around, 3))
        likeliest = np.argsort(-(inside - 1) * np.log(np.maximum(inside / (chance * around), 1)) * paired)[:_MAX_TRIED]
        for at in likeliest[paired[likeliest]]:
            pairs = _separate_pairs(onsets, float(tried[at]), float(slack[at]))
            if pairs < max(_MIN_PAIRED * (watched / tried[at] - 1), 3):
                continue
            odds = at_least(pairs - 1, int(around[at]) - 1, float(chance[at]))
            if odds * len(tried) < false_alarms and (best is None or odds < best[0]):
                best = odds, float(tried[at]), float(slack[at])
    return None if best is None else _members(series, all_bursts, *_shortest(onsets, *best[1:]))


def _separate_pairs(onsets: Floats, lag: float, slack: float) -> int:
    """At most one in each period, since two clusters make many pairs by one chance."""
    count, free = 0, -np.inf
    for onset in onsets[_count(onsets, onsets + lag, slack) > 0].tolist():
        if onset >= free:
            count, free = count + 1, onset + lag - 2 * slack
    return count


def _count(ranked: Floats, centres: Floats, slack: Floats | float) -> Ints:
    counts: Ints = np.searchsorted(ranked, centres + slack, side="right") - np.searchsorted(ranked, centres - slack)
    return counts


def _shortest(onsets: Floats, lag: float, slack: float) -> tuple[float, float]:
    """The period and its slack. `lag` is several periods if bursts often fill the even steps between its pairs."""
    starts = onsets[_count(onsets, onsets + lag, slack) > 0]
    best = 0.7, lag, slack  # so that one stray is never enough
    for parts in range(2, 2 * _SUCCESSORS + 1):
        steps = (starts[:, None] + np.arange(1, parts) * lag / parts).ravel()
        for near in (slack, max(slack, _EVEN * lag / parts)):
            chance = 2 * near * len(onsets) / np.ptp(onsets)
            surplus = np.count_nonzero(_count(onsets, steps, near)) - (_MIN_FILLED + 2 * chance) * len(steps)
            best = max(best, (surplus, lag / parts, near))
    return best[1:]


def _members(series: Series, all_bursts: Rhythm, period: float, slack: float) -> Rhythm | None:
    _, first, end, level = all_bursts
    onsets = series.sent_ns[first].astype(np.float64)
    for _ in range(2):  # the first guess may lie to one side
        after = np.minimum(np.searchsorted(onsets, onsets + period - 1.5 * slack), len(onsets) - 1)
        paired = np.abs(onsets[after] - onsets - period) <= 1.5 * slack
        if not paired.any():
            return None
        gaps = (onsets[after] - onsets)[paired]
        off = np.abs(gaps - np.median(gaps))
        period = float(gaps[off <= max(3 * np.median(off), 2 * series.gap_ns)].mean())
    rows = np.union1d(np.flatnonzero(paired), after[paired])
    return Rhythm(period, first[rows], end[rows], level)
