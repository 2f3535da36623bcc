"""Check how a stream's messages were delivered: stalls, reordering and duplicates."""

from __future__ import annotations

from collections.abc import Iterator

from truelag.analysis.stats.schema import StreamStats
from truelag.core.findings import Finding
from truelag.core.stream import Stream
from truelag.core.units import count_of, format_duration, format_share


def check_stalls(stream: Stream, stats: StreamStats) -> Iterator[Finding]:
    """Report the number of stalls, and the longest."""
    stalls = stats["stalls"]
    if stalls and stalls["count"]:
        message = (
            f"{count_of(stalls['count'], 'stall')} took {format_share(stalls['time_share'])} of the time. In the "
            f"worst, the receiver fell {format_duration(stalls['longest_s'])} behind; the usual delay is "
            f"{format_duration(stats['p50_s'])}. A controller has to ride that out on old data."
        )
        yield Finding("stalls", "warning", message)


def check_order(stream: Stream, stats: StreamStats) -> Iterator[Finding]:
    """Report messages that arrived out of order or more than once."""
    if stats["reordered"]:
        message = (
            f"{count_of(stats['reordered'], 'message')} arrived after a newer one. A receiver should compare sequence "
            "numbers, or it will step back in time."
        )
        yield Finding("reordering", "info", message)
    if stats["duplicates"]:
        yield Finding(
            "duplicates", "info", f"{count_of(stats['duplicates'], 'duplicate')} arrived. The first copy counts."
        )
