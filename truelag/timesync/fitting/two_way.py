"""The offset between two clocks, with a proven bound, from exchanges of four timestamps.

An exchange proves that t3 - t4 <= offset <= t2 - t1, and nothing more. While neither clock steps, the fastest messages
vouch for their neighbours too: that is a `Stretch`. Where a clock may have moved, only the nearest exchanges count.
"""

from __future__ import annotations

from typing import Any, Iterator, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from truelag.core.errors import TruelagError
from truelag.core.stream import Ints
from truelag.core.units import MISSING, MS
from truelag.timesync.fitting.convex_hull import PPM, WANDER_PPM, checked_wander, whole_numbers
from truelag.timesync.fitting.segment import MAX_SKEW, Exchanges, Stretch
from truelag.timesync.fitting.step_detection import Shift, find_shifts, jumps, usual_skew

_DEEPEST = 8  # rounds of cutting, each of which costs a pass over the data
_FEWEST = 12  # exchanges beside a shift that can show whether the clock has come to rest
_UNSURE = 8
_COARSEST_NS = 20 * MS  # old Windows clocks tick every 15.6 ms
_MAX_WANDER = 100 * PPM  # a faster change is a slew, and is cut out
_LATEST = np.iinfo(np.int64).max


class Doubt(NamedTuple):
    """Local times between which a clock, or else the path, moved the offset by about `moved_ns`."""

    begin_ns: int
    end_ns: int
    moved_ns: int


def fit(
    t1: ArrayLike,
    t2: ArrayLike,
    t3: ArrayLike,
    t4: ArrayLike,
    *,
    wander_ppm: float = WANDER_PPM,
    resolution_ns: int = 0,
    steered: bool = True,
) -> ClockFit:
    """Fit a remote clock to the local one, in time that is linear in the number of exchanges.

    Args:
        t1, t2, t3, t4: int64 ns. A request left at t1 and arrived at t2; its reply left at t3 and arrived at t4.
            t1 and t4 are on the local clock. An exchange with a stamp of -2**63 was lost, and is left out.
        wander_ppm: how far the clocks' relative rate may stray from its mean.
        resolution_ns: how far a stamp may be from its clock's true reading.
        steered: False for clocks that nothing steps or slews, so that only a contradiction casts doubt on them.
    """
    stamps = np.array(whole_numbers(t1=t1, t2=t2, t3=t3, t4=t4))
    stamps = stamps[:, np.all(stamps != MISSING, axis=0)]
    if not stamps.size:
        raise TruelagError("A clock fit needs at least one exchange with all four stamps.")
    if resolution_ns < 0:
        raise TruelagError(f"resolution_ns must be zero or more, not {resolution_ns!r}.")
    sent, arrived, left, received = stamps[:, np.argsort(stamps[0], kind="stable")]
    exchanges = Exchanges(sent, received, left - received, arrived - sent)
    return ClockFit(exchanges, checked_wander(wander_ppm), int(resolution_ns), steered)


class ClockFit:
    """Remote minus local time, in ns. Get one from `fit`.

    Attributes:
        skew_ppm: how much faster the remote clock runs, over the longest stretch without a step.
        wander_ppm, resolution_ns: what the bound allows for: as asked, or more where the data contradicted that.
        doubts: where the bound rests on the nearest exchanges alone.
        impossible: how many exchanges took less than no time, and were left out.
    """

    def __init__(self, exchanges: Exchanges, wander: float, resolution_ns: int, steered: bool) -> None:
        skew = usual_skew(exchanges)
        self.resolution_ns = max(resolution_ns, _coarseness(exchanges, skew))
        sent, received, low, high = exchanges
        low, high = low - self.resolution_ns, high + self.resolution_ns
        possible = high - low >= -MAX_SKEW * np.abs(received - sent)
        self.impossible = int(np.count_nonzero(~possible))
        if not possible.any():
            raise TruelagError(
                "Every exchange took less than no time: t4 - t1 is below t3 - t2. Check the order of the arguments."
            )
        self._exchanges = Exchanges(*(column[possible] for column in (sent, received, low, high)))
        self._complete = np.maximum.accumulate(np.maximum(self._exchanges.received, self._exchanges.sent))
        self._wander, self._steered = wander, steered

        count = len(self._complete)
        whole = None if steered else Stretch(self._exchanges, wander)
        found = [(0, count, whole)] if whole and not whole.contradicted else list(self._stretches(0, count, _DEEPEST))
        self._stretches_by_time = [(*self._reach(first, end), stretch) for first, end, stretch in found]
        longest = max((stretch for *_, stretch in found), key=lambda stretch: stretch.count, default=None)
        self.skew_ppm = (longest.skew if longest else skew) / PPM
        self.wander_ppm = max((stretch.wander for *_, stretch in found), default=wander) / PPM
        ends = [(0, 0, None), *found, (count, count, None)]
        self.doubts = [
            self._doubt(first, end - 1, earlier, later)
            for (_, first, earlier), (end, _, later) in zip(ends, ends[1:])
            if first < end
        ]

    def offset(self, t: ArrayLike) -> Any:
        """The estimate at local times `t`. It takes the fastest paths out and back to be equally long."""
        times = _times(t)
        sent, _, low, high = self._exchanges
        near = np.minimum(np.searchsorted(sent, times), len(sent) - 1)
        estimate = low[near] + (high - low)[near] // 2
        for inside, stretch in self._spread(times):
            estimate[inside] = stretch.offset(times[inside])
        return _shaped(np.clip(estimate, *self.bounds(times)), t)

    def bounds(self, t: ArrayLike) -> tuple[Any, Any]:
        """The least and the greatest that the offset can have been at local times `t`."""
        times = _times(t)
        low, high = np.empty_like(times), np.empty_like(times)
        doubtful = np.ones(len(times), dtype=bool)
        for inside, stretch in self._spread(times):
            least, most = stretch.bounds(times[inside])
            # A move too small to be found squeezes the bound, below what any one exchange proves. Give that back.
            squeezed = np.maximum(stretch.least_width - (most - least), 0) * self._steered
            low[inside], high[inside] = least - squeezed, most + squeezed
            doubtful[inside] = False
        low[doubtful], high[doubtful] = self._nearest_bounds(times[doubtful])
        return _shaped(low, t), _shaped(high, t)

    def __repr__(self) -> str:
        return f"<ClockFit: {len(self._complete):,} exchanges, skew {self.skew_ppm:.3g} ppm, {len(self.doubts)} doubts>"

    def _stretches(self, first: int, end: int, depth: int) -> Iterator[tuple[int, int, Stretch]]:
        part, wander = self._exchanges.part(first, end), self._wander
        shifts = find_shifts(part, wander)
        while wander < _MAX_WANDER and _restless(shifts, end - first):
            shifts = find_shifts(part, wander := 4 * wander)
        if not shifts:
            stretch = Stretch(part, wander)
            while stretch.contradicted and wander < MAX_SKEW:
                stretch = Stretch(part, wander := 2 * wander)
            if not stretch.contradicted:  # the data show only the least wander that there was, so allow for more
                yield first, end, stretch if wander == self._wander else Stretch(part, 4 * wander)
            return
        pieces, clear = [], 0
        for shift in shifts:
            pieces.append((clear, shift.first))
            if shift.gradual:  # a slew is a stretch too, at a rate of its own
                inset = (shift.last - shift.first) // 8 + _FEWEST // 2  # past its edges, which are level
                pieces.append((max(clear, shift.first + inset), shift.last + 1 - inset))
            clear = max(clear, shift.last + 1)
        for one, other in (*pieces, (clear, end - first)) if depth else ():
            if other - one >= _FEWEST:
                yield from self._stretches(first + one, first + other, depth - 1)

    def _reach(self, first: int, end: int) -> tuple[int, int]:
        """The times that a stretch speaks for. Next to a shift, another could hide among its outermost exchanges."""
        inset = min((end - first) // 4, _UNSURE)
        return (
            int(self._complete[first - 1 + inset]) if first else MISSING,
            int(self._exchanges.sent[end - inset]) if end < len(self._complete) else _LATEST,
        )

    def _spread(self, times: Ints) -> Iterator[tuple[Ints, Stretch]]:
        """Each stretch, with the places of the times that fall in it."""
        order = np.argsort(times, kind="stable")
        ranked = times[order]
        for begin, end, stretch in self._stretches_by_time:
            yield order[np.searchsorted(ranked, begin) : np.searchsorted(ranked, end, side="right")], stretch

    def _nearest_bounds(self, times: Ints) -> tuple[Ints, Ints]:
        """What holds whether a step came before or after: the last exchange that was over, or the next to begin."""
        sent, received, low, high = self._exchanges
        over = np.searchsorted(self._complete, times, side="right") - 1
        near = np.clip([over, np.searchsorted(sent, times)], 0, len(sent) - 1)
        away = np.maximum(np.abs(times - sent[near]), np.abs(times - received[near]))
        drift = np.ceil(away * (abs(self.skew_ppm) * PPM + MAX_SKEW)).astype(np.int64)
        return (low[near] - drift).min(axis=0), (high[near] + drift).max(axis=0)

    def _doubt(self, first: int, last: int, earlier: Stretch | None, later: Stretch | None) -> Doubt:
        sent, _, low, high = self._exchanges
        begin, end = int(sent[first]), int(self._complete[last])
        moved = max(int(low[last]) - int(high[first]), 0) + min(int(high[last]) - int(low[first]), 0)
        if earlier and later:  # they know more than two exchanges prove
            moved = int(later.offset(np.array([end]))[0]) - int(earlier.offset(np.array([begin]))[0])
        return Doubt(begin, end, moved - round(self.skew_ppm * PPM * (end - begin)))


def _restless(shifts: list[Shift], count: int) -> bool:
    """Whether shifts are so many and so long that the clock rather wanders than jumps."""
    return len(shifts) > 2 and sum(shift.last - shift.first for shift in shifts) > count / 20


def _coarseness(exchanges: Exchanges, skew: float) -> int:
    """The tick of a clock that is so coarse that exchanges keep contradicting themselves or their neighbours."""
    widths = exchanges.high - exchanges.low
    excess = np.maximum(
        np.append(jumps(exchanges, skew), 0), -widths - MAX_SKEW * np.abs(exchanges.received - exchanges.sent)
    )
    small = (excess > 0) & (excess < _COARSEST_NS)
    if small.sum() < max(len(widths) / 20, 4) or not all(part.any() for part in np.array_split(small, 4)):
        return 0  # a slew's contradictions are all in one place
    return int(1.25 * excess[small].max() + 2 * max(np.median(widths), 0))


def _times(t: ArrayLike) -> Ints:
    times = np.ravel(t)
    if times.dtype.kind not in "iuf" or not np.all(np.abs(times) < 2.0**63):
        raise TruelagError("t must be local times in nanoseconds.")
    return times.astype(np.int64, copy=False)


def _shaped(values: Ints, like: ArrayLike) -> Any:
    return values.reshape(np.shape(like)) if np.ndim(like) else int(values[0])
