"""Keep a watch's statistics: a histogram of each stream's delays over all windows, and the last window's summary."""

from __future__ import annotations

from typing import Literal, NamedTuple

import numpy as np

from truelag.analysis.stats.schema import BriefStats
from truelag.analysis.stats.summary import brief_stats
from truelag.core.run import Run
from truelag.core.stream import Ints, Stream
from truelag.core.units import SECOND

BUCKETS_S = tuple(float(f"{digit}e{power}") for power in range(-5, 1) for digit in (1, 2, 5))
"""The upper bounds of the histogram's buckets."""
SUMMARY_KEYS: dict[str, Literal["p50_s", "p99_s", "max_s"]] = {"p50": "p50_s", "p99": "p99_s", "max": "max_s"}
"""The keys of the delays in a window's summary, by their labels in the metrics and in the live table."""


class Totals(NamedTuple):
    """Hold one stream's cumulative histogram, as Prometheus takes it."""

    within: Ints  # shape (len(BUCKETS_S) + 1,): the messages with a delay up to each bound, and then all that arrived
    sum_s: float
    lost: int


class DelayStats:
    """Accumulate windows, by stream. The metrics thread reads the attributes, so they are replaced, never mutated."""

    def __init__(self) -> None:
        self.totals: dict[str, Totals] = {}
        self.latest: dict[str, BriefStats] = {}

    def add(self, window: Run, *, is_partial: bool = False) -> dict[str, BriefStats]:
        """Add a window, and return its summary by stream. A partial window has only some of the lab's streams."""
        streams = {name: stream for name, stream in window.items() if _is_reported(stream)}
        totals = dict(self.totals)
        for name, stream in streams.items():
            delays = np.sort(stream.delay_ns[~stream.lost]) / SECOND
            within = np.searchsorted(delays, [*BUCKETS_S, np.inf], side="right")
            old, sum_s = totals.get(name, Totals(0 * within, 0, 0)), float(np.maximum(delays, 0).sum())
            totals[name] = Totals(old.within + within, old.sum_s + sum_s, old.lost + int(stream.counted_lost.sum()))
        summaries = {name: brief_stats(stream) for name, stream in streams.items()}
        self.totals, self.latest = totals, self.latest | summaries if is_partial else summaries
        return summaries


def _is_reported(stream: Stream) -> bool:
    """Return whether a stream goes into logs and metrics. Kernel timings, send lateness and `TOPIC:period` do not."""
    info = stream.info
    return not (info.is_send_lateness or info.on_request or (info.leg and info.leg.is_wire))
