"""Interpolate the offset between two clocks, with its bounds, between the times at which it is known."""

from __future__ import annotations

from typing import Callable, Tuple

import numpy as np

from truelag.core.stream import Ints
from truelag.core.units import MS
from truelag.timesync.fitting.segment import MAX_SKEW

OffsetFunction = Callable[[Ints], Tuple[Ints, Ints, Ints]]
"""Maps times on the run's timeline to the other clock's offset: its estimate, low bound and high bound, in ns."""

_TIMELINE_ERROR_NS = 20 * MS  # the uncertainty of a time on the timeline


def zero_offset(times_ns: Ints) -> tuple[Ints, Ints, Ints]:
    """Return the offset of a clock from itself. This is an `OffsetFunction`."""
    return 0 * times_ns, 0 * times_ns, 0 * times_ns


def interpolate_offset(
    known_ns: Ints, estimates: Ints, lows: Ints, highs: Ints, max_skew: float = MAX_SKEW
) -> OffsetFunction:
    """Return the offset as a function of time, from its estimates and bounds at the sorted times `known_ns`.

    The estimate is the nearest known one. The bound spans the two known ones on either side, so that a step widens it,
    and it grows by `max_skew` with the distance from the nearest.
    """
    neighbours = np.clip(np.arange(len(known_ns) + 1) + np.arange(-2, 2)[:, None], 0, len(known_ns) - 1)
    min_low, max_high, before, after = (
        lows[neighbours].min(axis=0),
        highs[neighbours].max(axis=0),
        neighbours[1],
        neighbours[2],
    )

    def offset(times_ns: Ints) -> tuple[Ints, Ints, Ints]:
        index = np.searchsorted(known_ns, times_ns)
        to_before, to_after = (np.abs(known_ns[side[index]] - times_ns) for side in (before, after))
        margin = np.ceil((np.minimum(to_before, to_after) + _TIMELINE_ERROR_NS) * max_skew).astype(np.int64)
        nearest = np.where(to_before <= to_after, before[index], after[index])
        return estimates[nearest], min_low[index] - margin, max_high[index] + margin

    return offset


def reverse_offset(offset: OffsetFunction) -> OffsetFunction:
    """Return the offset of the same two clocks in the opposite direction."""

    def reversed_offset(times_ns: Ints) -> tuple[Ints, Ints, Ints]:
        estimate, low, high = offset(times_ns)
        return -estimate, -high, -low

    return reversed_offset
