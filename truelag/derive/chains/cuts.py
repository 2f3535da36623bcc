"""Cut out of a chain the time in which a stage's messages had bad timestamps, and so could not be followed.

Left in, that time would pass for a silence of the sensor.
"""

from __future__ import annotations

import numpy as np

from truelag.core.stream import Bools, Ints
from truelag.derive.chains.ticks import median_period_ns
from truelag.derive.chains.tracing import ChainTrace


class Cuts:
    """Hold the spans to cut, in the first stage's times. Each begins when a message was due, and ends at the next."""

    def __init__(self, trace: ChainTrace) -> None:
        first_ns, spans = trace.visits[0].times_ns, []
        for visit in trace.visits:
            before, after = first_ns[visit.around_bad_stamps()]
            spans.append([np.minimum(before + round(median_period_ns(first_ns[visit.reached])), after), after])
        begin, end = np.hstack(spans)
        order = np.argsort(begin, kind="stable")
        self._end = np.maximum.accumulate(end[order])
        self._begin = np.maximum(begin[order], np.append(begin[order][:1], self._end[:-1]))
        self._margin_ns = round(trace.period_ns / 2)

    def outside(self, due_ns: Ints) -> Bools:
        """Return which of the times at which messages were due lie in no span."""
        times = due_ns + self._margin_ns
        is_outside: Bools = np.searchsorted(self._begin, times) == np.searchsorted(self._end, times)
        return is_outside

    def closed(self, times_ns: Ints) -> Ints:
        """Return the times with the spans taken out."""
        if not len(lengths := self._end - self._begin):
            return times_ns
        last = np.maximum(np.searchsorted(self._begin, times_ns) - 1, 0)
        within = np.clip(times_ns - self._begin[last], 0, lengths[last])
        closed: Ints = times_ns - (np.cumsum(lengths) - lengths)[last] - within
        return closed
