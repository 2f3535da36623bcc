"""What a watch remembers of all its windows: counts by delay, and the last one's figures."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from truelag.analysis.stats.summary import Stats, brief
from truelag.core.run import Run
from truelag.core.stream import Ints
from truelag.core.units import SECOND

BUCKETS_S = tuple(float(f"{digit}e{power}") for power in range(-5, 1) for digit in (1, 2, 5))


class Totals(NamedTuple):
    within: Ints  # how many messages took no longer than each bucket, and then how many arrived at all
    sum_s: float
    lost: int


class Tally:
    """Its attributes are replaced, never changed, for another thread reads them."""

    def __init__(self) -> None:
        self.totals: dict[str, Totals] = {}
        self.latest: dict[str, Stats] = {}

    def add(self, window: Run, *, is_part: bool = False) -> dict[str, Stats]:
        """Gives the window's figures. `is_part` says that it has only some of the streams."""
        streams = {name: one for name, one in window.items() if one.loop or not name.endswith(("_wire", "_lateness"))}
        totals = dict(self.totals)
        for name, stream in streams.items():
            delays = np.sort(stream.delay_ns[~stream.lost]) / SECOND
            within = np.searchsorted(delays, [*BUCKETS_S, np.inf], side="right")
            old, sum_s = totals.get(name, Totals(0 * within, 0, 0)), float(np.maximum(delays, 0).sum())
            totals[name] = Totals(old.within + within, old.sum_s + sum_s, old.lost + len(stream) - len(delays))
        figures = {name: brief(stream) for name, stream in streams.items()}
        self.totals, self.latest = totals, self.latest | figures if is_part else figures
        return figures
