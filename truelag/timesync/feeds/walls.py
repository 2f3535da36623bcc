"""Another host's wall clock against this one's, for stamps that it put in its messages."""

from __future__ import annotations

from typing import Callable, Tuple

import numpy as np

from truelag.core.stream import Ints
from truelag.core.units import MS
from truelag.timesync.offsets import Offsets
from truelag.timesync.stretch import MOST_SKEW

Walls = Callable[[Ints], Tuple[Ints, Ints, Ints]]
"""At times on the run's timeline: how far the other is ahead, at least and at most."""

_UNSURE_NS = 20 * MS  # of the moment itself, on the timeline


def one_clock(times_ns: Ints) -> tuple[Ints, Ints, Ints]:
    return 0 * times_ns, 0 * times_ns, 0 * times_ns


def walls_of(offsets: Offsets, exchanges_ns: Ints, *, reverse: bool) -> Walls:
    """From a link's probes. A moment's bound spans those of the exchanges on either side, so a step widens it."""
    estimates, lows, highs = (offsets.of_walls(values) for values in (offsets.estimate, offsets.low, offsets.high))
    if reverse:
        estimates, lows, highs = -estimates, -highs, -lows

    def walls(times_ns: Ints) -> tuple[Ints, Ints, Ints]:
        place = np.searchsorted(exchanges_ns, times_ns)
        around = np.clip([place - 2, place - 1, place, place + 1], 0, len(exchanges_ns) - 1)
        apart = np.abs(exchanges_ns[around] - times_ns)
        slack = np.ceil((apart.min(axis=0) + _UNSURE_NS) * MOST_SKEW).astype(np.int64)
        nearest = around[apart.argmin(axis=0), np.arange(len(times_ns))]
        return estimates[nearest], lows[around].min(axis=0) - slack, highs[around].max(axis=0) + slack

    return walls
