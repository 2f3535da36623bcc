"""Two clocks over a stretch of time in which neither steps.

The one assumption is that their relative rate stays within `wander` of its mean over the stretch. That mean is not
taken from the estimate: the bound allows for every mean that the exchanges leave possible.
"""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from truelag.core.stream import Ints
from truelag.timesync.fitting.convex_hull import PPM, Ceiling, Points

MAX_SKEW = 500 * PPM
"""What no working oscillator exceeds. It stands in where too few exchanges say better."""

_BLOCKS = 64


class Exchanges(NamedTuple):
    """In order of sending. The offset was at most `high` at the time `sent`, and at least `low` at `received`."""

    sent: Ints
    received: Ints
    low: Ints
    high: Ints

    def part(self, first: int, end: int) -> Exchanges:
        return Exchanges(*(column[first:end] for column in self))

    def sides(self) -> tuple[Points, Points]:
        """The points above the offset, and the mirror image of those below it, counted from the first exchange.

        That keeps floats exact, though the stamps be decades apart.
        """
        time, offset = self.sent[0], self.high[0]
        return (
            Points((self.sent - time).astype(float), (self.high - offset).astype(float)),
            Points((self.received - time).astype(float), (offset - self.low).astype(float)),
        )


class Stretch:
    def __init__(self, exchanges: Exchanges, wander: float) -> None:
        self._time, self._offset = exchanges.sent[0], exchanges.high[0]
        self.count, self.wander = len(exchanges.sent), wander
        self.least_width = int((exchanges.high - exchanges.low).min())
        above, below = exchanges.sides()
        size = math.ceil(self.count / _BLOCKS)
        guess = _skew(above, below, size)
        best_above, best_below = above.lowest(size, guess), below.lowest(size, -guess)
        span = max(above.times[-1], below.times.max())
        least = -_steepest_mean(best_below, best_above, span, wander)
        most = _steepest_mean(best_above, best_below, span, wander)
        usual = max(least, -MAX_SKEW), min(most, MAX_SKEW)
        self.skew = float(np.clip(guess, *(usual if usual[0] <= usual[1] else (least, most))))
        if usual[0] <= usual[1]:
            least, most = max(least, min(guess, 0) - MAX_SKEW), min(most, max(guess, 0) + MAX_SKEW)

        def ceilings(least: float, most: float) -> tuple[Ceiling, Ceiling]:
            return Ceiling(above, least - wander, most + wander), Ceiling(below, -most - wander, -least + wander)

        self._proven, self._likely = ceilings(least, most), ceilings(self.skew, self.skew)
        self.contradicted = least > most or bool(np.any(self._proven[0](below.times) + below.values < 0))

    def bounds(self, times: Ints) -> tuple[Ints, Ints]:
        high, low = (np.ceil(side((times - self._time).astype(float))).astype(np.int64) for side in self._proven)
        return self._offset - low, self._offset + high

    def offset(self, times: Ints) -> Ints:
        """Midway between the fastest messages each way, which is right if their paths are equally long."""
        high, low = (side((times - self._time).astype(float)) for side in self._likely)
        middle: Ints = self._offset + np.rint((high - low) / 2).astype(np.int64)
        return middle


def _skew(above: Points, below: Points, size: int) -> float:
    """From each direction's convex hull. The one whose floor is straighter counts for more."""
    slopes, weights = [], []
    for sign, side in ((1, above), (-1, below)):
        if (slope := side.hull_slope()) is not None:
            floor = side.lowest(size, slope).level(slope)
            slopes.append(sign * slope)
            weights.append((floor.mean() - floor.min() + 1) ** -2)
    return float(np.average(slopes, weights=weights)) if slopes else 0.0


def _steepest_mean(above: Points, below: Points, span: float, wander: float) -> float:
    """The greatest mean slope of a curve that rises from above one of `below` (mirrored) to below one of `above`.

    Wander can flatten the part between the two points, but only by as much as the rest of the span makes up for.
    """
    apart = above.times[:, None] - below.times
    rise = above.values[:, None] + below.values + wander * np.minimum(apart, span - apart)
    return float(np.min(rise[apart > 0] / apart[apart > 0], initial=np.inf))
