"""What the two searches for a period share: a stream's late messages, and folding their times on a period."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from truelag.analysis.stats.timeline import Timeline
from truelag.core.columns.lazy import Array, Column, Values, apply, where
from truelag.core.columns.quantiles import Ranking
from truelag.core.stream import Bools, Floats, Ints, Stream
from truelag.core.units import MISSING, MS

SHORTEST_PERIOD_NS = 2 * MS
_MARGIN_NS, _MARGIN_SHARE = MS, 0.05
_MAX_LEVELS = 12
_MAX_ALIASES, _MIN_ARRIVALS, _MAX_FOLDED = 40, 16, 600
_TIGHT, _TIGHTER = 0.01, 2  # of a turn; times


class Rhythm(NamedTuple):
    period_ns: float
    first: Ints  # each of its bursts' first message, and one past its last
    end: Ints
    level_ns: float


@dataclass(frozen=True)
class Series:
    """Messages at their true times from 0, pauses included, since a cause keeps its rhythm through them."""

    sent_ns: Column
    excess_ns: Column  # above the usual delay; for a lost message, how long it was until a newer one came
    lost: Bools
    watched_ns: int  # without pauses
    margin_ns: float  # the least excess that matters
    quartiles_ns: tuple[float, float]  # the median and upper one of the excess, among those that arrived

    @classmethod
    def of(cls, stream: Stream) -> Series | None:
        if stream.sent_ns is None or stream.elapsed_ns is None or len(stream.ranked_ns) < 2:
            return None
        lower, middle, upper = stream.ranked_ns.quantile([0.25, 0.5, 0.75])
        usual = int(lower)
        above = Column.of(stream.delay_ns) - usual
        timeline = Timeline.of(stream.sent_ns, where(stream.lost, MISSING, above))
        excess = above.patched(stream.lost, timeline.waits_ns) if stream.lost.any() else above
        margin = max(_MARGIN_NS, 0 if stream.error_bound_s is None else _MARGIN_SHARE * usual)
        quartiles = middle - usual, upper - usual
        series = cls(stream.elapsed_ns, excess.astype(np.float64), stream.lost, timeline.duration_ns, margin, quartiles)
        return series if timeline.duration_ns else None

    @cached_property
    def _gaps_ns(self) -> Floats:
        quartiles: Floats = Ranking(self.sent_ns.diff()).quantile([0.25, 0.5, 0.75])
        return quartiles

    @property
    def regular(self) -> bool:
        """False for Poisson sending, which has no aliases."""
        low, median, high = self._gaps_ns
        return bool(high - low < median)

    @cached_property
    def gap_ns(self) -> float:
        """The time between messages, exact enough to keep count over the whole of a regular stream."""
        if not self.regular:
            return self.watched_ns / len(self.sent_ns)
        counts = apply(np.rint, self.sent_ns.diff() / self._gaps_ns[1])
        return float(self.sent_ns[-1] / sum(block.sum() for _, block in counts.blocks()))

    @cached_property
    def levels_ns(self) -> list[float]:
        """Heights above which a message may count as late: the upper quartile, then outliers by doubling size."""
        median, upper = self.quartiles_ns
        lowest, top = max(self.margin_ns, float(5 * median)), float(self.excess_ns.max())
        ladder = lowest * 2.0 ** np.arange(_MAX_LEVELS)
        return [level for level in [float(upper)] * int(self.margin_ns < upper < lowest) + list(ladder) if level < top]

    def late_by_level(self) -> Iterator[tuple[float, Column]]:
        """For each level, which messages are above it."""
        levels = self.levels_ns

        def levels_below(excess: Floats) -> Array:
            return sum((excess > level for level in levels), np.zeros(len(excess), dtype=np.uint8))

        heights = Column.of(apply(levels_below, self.excess_ns).to_array())
        return ((level, heights > at) for at, level in enumerate(levels))

    def sizes_ns(self, first: Ints, end: Ints) -> Floats:
        return self.excess_ns.reduce_runs(np.maximum, first, end)


class Fold(NamedTuple):
    """Times on a circle of one period. Phases are in turns."""

    frequency: float  # per nanosecond
    strength: float  # 1 if all have one phase, and 0 if they are spread evenly
    phases: Floats  # sorted

    def arc(self, share: float) -> tuple[float, float]:
        """The start and width of the narrowest arc that holds this share of them."""
        held = max(int(share * (len(self.phases) - 1)), 1)
        widths = np.append(self.phases[held:], self.phases[:held] + 1) - self.phases
        return float(self.phases[widths.argmin()]), float(widths.min())


def resultant(times_ns: Ints | Floats, frequency: float) -> complex:
    return complex(np.exp(2j * np.pi * (times_ns * frequency % 1)).mean())


def fold(times_ns: Floats, frequency: float) -> Fold:
    """At the frequency near this one that fits best, by a regression of the phases that gives strays no weight."""
    times_ns = times_ns - times_ns.mean()
    reach = 0.3
    for _ in range(4):
        turns = np.exp(2j * np.pi * (times_ns * frequency % 1))
        off = np.angle(turns * np.conj(turns.mean())) / (2 * np.pi)
        off -= np.median(off)
        near = np.abs(off) <= reach
        if np.count_nonzero(near) > 2 and np.ptp(times_ns[near]):
            centred = times_ns[near] - times_ns[near].mean()
            frequency -= float((centred * off[near]).sum() / (centred**2).sum())
            reach = min(3 * float(np.median(np.abs(off[near]))), 0.3)
    return Fold(frequency, abs(resultant(times_ns, frequency)), np.sort(times_ns * frequency % 1))


def thinned(rows: Values) -> Ints:
    """Few enough to fold many times over. Drawn, since every nth would make a rhythm of its own."""
    if len(rows) <= _MAX_FOLDED:
        return np.asarray(rows)
    return np.asarray(rows[np.unique(np.random.RandomState(0).randint(len(rows), size=_MAX_FOLDED))])


def unaliased(series: Series, rhythm: Rhythm) -> float | None:
    """The true period, of which this one may be the beat with the probe's. Held messages show it: they arrive on it."""
    size_ns = float(np.median(series.sizes_ns(rhythm.first, rhythm.end)))
    alike = (series.excess_ns > size_ns / 4) & (series.excess_ns < 2 * size_ns)
    rows = thinned(Column.arange(len(alike))[(alike & ~Column.of(series.lost)).to_array()])
    if not series.regular or len(rows) < _MIN_ARRIVALS or series.lost[rhythm.first].mean() > 0.5:
        return None
    arrivals = series.sent_ns[rows] + series.excess_ns[rows]
    shortest_ns = max(SHORTEST_PERIOD_NS, 0.8 * size_ns)  # no hold outlasts its period
    seen = 1 / rhythm.period_ns
    aliases = [count / series.gap_ns + sign * seen for count in range(1, _MAX_ALIASES) for sign in (-1, 1)]
    possible = [one for one in aliases if seen < one < 1 / shortest_ns]
    width = fold(arrivals, seen).arc(0.6)[1]
    if possible and width > _TIGHT:
        best = fold(arrivals, max(possible, key=lambda one: abs(resultant(arrivals, one))))
        if best.strength > 0.6 and best.arc(0.6)[1] * _TIGHTER < width:
            return 1 / best.frequency
    held = width * _TIGHTER < fold(series.sent_ns[rows].astype(np.float64), seen).arc(0.6)[1]
    return rhythm.period_ns if held else None
