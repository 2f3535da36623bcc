"""Estimate percentiles in bounded memory, for statistics that are shown while a measurement runs."""

from __future__ import annotations

from collections import Counter

from truelag.core.units import SECOND

_KEPT_BITS = 9


class RunningQuantiles:
    """Count nanosecond values by their leading bits, so a percentile is right to 0.4%. The maximum is exact."""

    def __init__(self) -> None:
        self.count = 0
        self._largest = 0
        self._bins: Counter[int] = Counter()

    def add(self, ns: int) -> None:
        dropped = max(ns.bit_length() - _KEPT_BITS, 0)
        self._bins[ns >> dropped << dropped] += 1
        self.count += 1
        if ns > self._largest:
            self._largest = ns

    def summary(self) -> dict[str, float | None]:
        """Return `p50_s`, `p99_s` and `max_s`, which are None until a value has been added."""
        largest = self._largest / SECOND if self.count else None
        return {"p50_s": self._quantile(0.5), "p99_s": self._quantile(0.99), "max_s": largest}

    def _quantile(self, share: float) -> float | None:
        seen = 0
        for value in sorted(self._bins):
            seen += self._bins[value]
            if seen >= share * self.count:
                return value / SECOND
        return None
