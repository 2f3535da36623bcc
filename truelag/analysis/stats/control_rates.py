"""Which control rates a link can carry: those whose cycle nearly always holds a whole round trip."""

from __future__ import annotations

from collections.abc import Sequence

from truelag.analysis.stats.intervals import samples_needed
from truelag.analysis.stats.summary import Stats, misses, timeline_of
from truelag.core.stream import Stream
from truelag.core.units import SECOND

RATES_HZ = (10, 20, 50, 100, 200, 500, 1000)
MAX_MISSED = 0.01


def control_rates(phases: Sequence[Stream]) -> Stats:
    """`phases` are one link's round trips, and the worst counts. `max_rate_hz` is 0 if no rate will do."""
    phases = [stream for stream in phases if len(stream)]
    missed = {rate: max((misses(one, 1 / rate)["share"] for one in phases), default=None) for rate in RATES_HZ}
    enough = bool(phases) and min(map(len, phases)) >= samples_needed(1 - MAX_MISSED)
    waits = [int(timeline.waits_ns.max()) for timeline in map(timeline_of, phases) if timeline]
    carried = [rate for rate, share in missed.items() if share is not None and share <= MAX_MISSED]
    return {
        "max_rate_hz": max(carried, default=0) if enough else None,
        "missed_share": {str(rate): share for rate, share in missed.items()},
        "longest_wait_s": max(waits) / SECOND if waits else None,
    }
