"""One clock against another at any moment, from what is known of them at some."""

from __future__ import annotations

from typing import Callable, Tuple

import numpy as np

from truelag.core.stream import Ints
from truelag.core.units import MS
from truelag.timesync.fitting.segment import MAX_SKEW
from truelag.timesync.offsets import Offsets

OffsetFunction = Callable[[Ints], Tuple[Ints, Ints, Ints]]
"""At times on the run's timeline: how far the other is ahead, at least and at most."""

_UNSURE_NS = 20 * MS  # of the moment itself, on the timeline


def one_clock(times_ns: Ints) -> tuple[Ints, Ints, Ints]:
    return 0 * times_ns, 0 * times_ns, 0 * times_ns


def walls_of(offsets: Offsets, exchanges_ns: Ints, *, reverse: bool) -> OffsetFunction:
    """Between two hosts' wall clocks, from a link's probes."""
    estimates, lows, highs = map(offsets.of_walls, (offsets.estimate, offsets.low, offsets.high))
    lead = lead_from(exchanges_ns, estimates, lows, highs)
    return reversed_lead(lead) if reverse else lead


def lead_from(known_ns: Ints, estimates: Ints, lows: Ints, highs: Ints, most_skew: float = MAX_SKEW) -> OffsetFunction:
    """A moment's bound spans those of the known ones on either side, so a step widens it."""
    around = np.clip(np.arange(len(known_ns) + 1) + np.arange(-2, 2)[:, None], 0, len(known_ns) - 1)
    least, most, before, after = lows[around].min(axis=0), highs[around].max(axis=0), around[1], around[2]

    def lead(times_ns: Ints) -> tuple[Ints, Ints, Ints]:
        place = np.searchsorted(known_ns, times_ns)
        behind, ahead = (np.abs(known_ns[side[place]] - times_ns) for side in (before, after))
        slack = np.ceil((np.minimum(behind, ahead) + _UNSURE_NS) * most_skew).astype(np.int64)
        nearest = np.where(behind <= ahead, before[place], after[place])
        return estimates[nearest], least[place] - slack, most[place] + slack

    return lead


def reversed_lead(lead: OffsetFunction) -> OffsetFunction:
    def other_way(times_ns: Ints) -> tuple[Ints, Ints, Ints]:
        estimate, low, high = lead(times_ns)
        return -estimate, -high, -low

    return other_way
