"""Find the control rates that a link supports: those whose period nearly always holds a whole round trip."""

from __future__ import annotations

from collections.abc import Sequence

from truelag.analysis.stats.intervals import samples_needed
from truelag.analysis.stats.schema import ControlRates
from truelag.analysis.stats.summary import miss_stats, timeline_of
from truelag.core.stream import Stream
from truelag.core.units import SECOND

RATES_HZ = (10, 20, 50, 100, 200, 500, 1000)
MAX_MISSED = 0.01


def control_rates(phases: Sequence[Stream]) -> ControlRates:
    """Return the control rates that a link supports in its worst phase, from its round trips in each phase."""
    phases = [stream for stream in phases if len(stream)]
    missed = {
        rate: max((miss_stats(stream, 1 / rate)["count"] / len(stream) for stream in phases), default=None)
        for rate in RATES_HZ
    }
    has_enough = bool(phases) and min(map(len, phases)) >= samples_needed(1 - MAX_MISSED)
    waits = [int(timeline.waits_ns.max()) for timeline in map(timeline_of, phases) if timeline]
    supported = [rate for rate, share in missed.items() if share is not None and share <= MAX_MISSED]
    return {
        "max_rate_hz": max(supported, default=0) if has_enough else None,
        "missed_share": {str(rate): share for rate, share in missed.items()},
        "longest_wait_s": max(waits) / SECOND if waits else None,
    }
