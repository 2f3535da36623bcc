"""Report the clock faults in a stream's own delays and send times. Any warning from here invalidates its delays."""

from __future__ import annotations

from truelag.core.findings import Finding
from truelag.core.stream import Stream
from truelag.derive.clock_faults import find_clock_faults


def clock_faults(stream: Stream) -> list[Finding]:
    """Return the findings on the clocks that timed a stream: offset, steps, drift and negative delays."""
    return list(find_clock_faults(stream))


def clock_warnings(stream: Stream) -> list[Finding]:
    """Return those of a stream's clock faults that invalidate its delays."""
    return [finding for finding in clock_faults(stream) if finding.invalidates]
