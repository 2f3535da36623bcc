"""Define a stall, for statistics and for replay alike: late or lost messages that keep the receiver waiting."""

from __future__ import annotations

from typing import Callable, NamedTuple

import numpy as np

from truelag.core.columns.lazy import Column, where
from truelag.core.columns.quantiles import Ranking
from truelag.core.stream import Ints
from truelag.core.units import MISSING, MS

_MIN_STALL_LOSSES = 3


class Stalls(NamedTuple):
    """Hold the stalls of a series of messages, with one entry in each array for each stall."""

    threshold_ns: int
    first: Ints  # the index of each stall's first message
    end: Ints  # one past the index of its last
    lengths_ns: Ints  # the receiver's longest wait in each stall


def stall_threshold_ns(ranked_ns: Ranking) -> int:
    """Return the wait above which a stall begins: 3 times the median delay, and at least 20 ms more."""
    median_ns = int(ranked_ns.median()) if len(ranked_ns) else 0
    return median_ns + max(2 * median_ns, 20 * MS)


def served_times(sent_ns: Column, delay_ns: Column, duration_ns: int) -> Column:
    """Return when each message or a newer one first arrived, or the end of the recording if none did."""
    arrivals, lost = sent_ns + delay_ns, delay_ns == MISSING
    trailing_losses = lost[::-1].argmin()
    last = len(arrivals) - 1 - trailing_losses
    end_ns = duration_ns if lost[last] else max(duration_ns, int(arrivals[last]))
    return where(lost, end_ns, arrivals).suffix_min()


def find_stalls(delay_ns: Column, threshold_ns: int, waits_ns: Callable[[], Column]) -> Stalls:
    """Return the runs of late or lost messages in which the receiver waited for longer than the threshold.

    One or two consecutive losses are not a stall, however slow the sender is. `waits_ns` returns the time from each
    message's sending until it was served. It is costly, and is not called for a healthy link.
    """
    late = delay_ns > threshold_ns
    found = [np.empty((3, 0), dtype=np.int64)]
    for first, end in (late | (delay_ns == MISSING)).runs():
        is_candidate = late.reduce_runs(np.logical_or, first, end) | (end - first >= _MIN_STALL_LOSSES)
        first, end = first[is_candidate], end[is_candidate]
        if len(first):
            longest = waits_ns().reduce_runs(np.maximum, first, end)
            found.append(np.array([first, end, longest])[:, longest > threshold_ns])
    return Stalls(threshold_ns, *np.hstack(found))
