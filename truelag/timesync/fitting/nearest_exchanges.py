"""Bound and estimate the offset from the exchanges nearest in time, which holds even where a clock steps."""

from __future__ import annotations

import numpy as np

from truelag.core.stream import Ints
from truelag.timesync.fitting.segment import MAX_SKEW, Exchanges

_NEIGHBOURS = 8  # exchanges on each side, among which one has probably met no queue


class NearestExchanges:
    """Answer for any local time from the exchanges around it. `skew` is the remote clock's usual rate, as a ratio."""

    def __init__(self, exchanges: Exchanges, completed_ns: Ints, skew: float) -> None:
        self._exchanges, self._completed_ns, self._skew = exchanges, completed_ns, skew
        self._max_skew = abs(skew) + MAX_SKEW
        self._requests = _Messages(exchanges.sent, exchanges.high)
        self._replies = _Messages(exchanges.received, -exchanges.low)

    def bounds(self, times: Ints) -> tuple[Ints, Ints]:
        """Return bounds that span the last completed exchange and the next, and so hold on either side of a step."""
        sent, received, low, high = self._exchanges
        previous = np.searchsorted(self._completed_ns, times, side="right") - 1
        near = np.clip([previous, np.searchsorted(sent, times)], 0, len(sent) - 1)
        drift = self._drift_ns(np.maximum(np.abs(times - sent[near]), np.abs(times - received[near])))
        lowest, highest = (low[near] - drift).min(axis=0), (high[near] + drift).max(axis=0)
        # An exchange that was overtaken may lie across a step from both, so leave room for it to be causal.
        return np.minimum(lowest, self.make_causal(lowest, times)), np.maximum(
            highest, self.make_causal(highest, times)
        )

    def offset(self, times: Ints) -> Ints:
        """Return the midpoint of the fastest nearby exchange that agrees with the nearest one.

        The nearest exchange's own midpoint is wrong by half of any queueing. One across a step does not agree with it.
        """
        sent, _, low, high = self._exchanges
        (request, to_request), (reply, to_reply) = self._requests.nearest(times), self._replies.nearest(times)
        own = np.where(to_request <= to_reply, request, reply)
        widths = high[own] - low[own]
        estimate = low[own] + widths // 2
        for shift in range(-_NEIGHBOURS, _NEIGHBOURS + 1):
            other = np.clip(own + shift, 0, len(sent) - 1)
            width = high[other] - low[other]
            middle = low[other] + width // 2 + np.rint(self._skew * (sent[own] - sent[other])).astype(np.int64)
            is_better = (width < widths) & (low[own] <= middle) & (middle <= high[own])
            estimate, widths = np.where(is_better, middle, estimate), np.where(is_better, width, widths)
        return estimate

    def make_causal(self, estimate: Ints, times: Ints) -> Ints:
        """Return the estimate, limited so that neither the nearest request nor the nearest reply has a negative delay.

        If a step lies between those two, the nearer one decides.
        """
        _, _, low, high = self._exchanges
        (request, to_request), (reply, to_reply) = self._requests.nearest(times), self._replies.nearest(times)
        ceiling, floor = high[request] + self._drift_ns(to_request), low[reply] - self._drift_ns(to_reply)
        causal: Ints = np.where(
            to_request <= to_reply,
            np.minimum(np.maximum(estimate, floor), ceiling),
            np.maximum(np.minimum(estimate, ceiling), floor),
        )
        return causal

    def _drift_ns(self, elapsed_ns: Ints) -> Ints:
        """Return how far the clocks can run apart in this time."""
        drift: Ints = np.ceil(elapsed_ns * self._max_skew).astype(np.int64)
        return drift


class _Messages:
    """Find one direction's message nearest to a time. Of several at one time, the lowest of `limits` counts."""

    def __init__(self, times: Ints, limits: Ints) -> None:
        self._rows = np.argsort(times, kind="stable")
        if not np.diff(times[self._rows]).all():
            rows = np.lexsort((limits, times))
            self._rows = rows[np.append(True, np.diff(times[rows]) > 0)]
        self._times = times[self._rows]

    def nearest(self, times: Ints) -> tuple[Ints, Ints]:
        """Return the index of the nearest message to each time, and its distance in ns."""
        after = np.minimum(np.searchsorted(self._times, times), len(self._times) - 1)
        before = np.maximum(after - 1, 0)
        to_before, to_after = np.abs(times - self._times[before]), np.abs(times - self._times[after])
        return self._rows[np.where(to_before < to_after, before, after)], np.minimum(to_before, to_after)
