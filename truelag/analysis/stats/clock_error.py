"""Bound each statistic of a stream whose clock error is large for a few messages only, as it is around a clock step.

Delays and ages only grow when a message's delay does. So the true value of such a statistic lies between its values
with every delay at its lowest, and with every delay at its highest.
"""

from __future__ import annotations

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from truelag.core.stream import Stream, cached_per_stream, make_records
from truelag.core.units import MISSING, SECOND

_MAX_EVEN_RATIO = 1.5  # up to this multiple of the median error, the largest one describes the whole stream


class DelayLimits(NamedTuple):
    """Hold a stream with every delay at its lowest, and at its highest, that the clocks allow."""

    low: Stream
    high: Stream
    typical_error_s: float  # the median over the messages


@cached_per_stream
def delay_limits(stream: Stream) -> DelayLimits | None:
    """Return the limits of a stream's delays, or None if `error_bound_s` is about right for all its messages."""
    if not stream.error_bound_s or not stream.has("low_ns") or stream.lost.all():
        return None
    delays, low, high = (
        np.where(stream.lost, MISSING, stream.column(name)) for name in ("delay_ns", "low_ns", "high_ns")
    )
    typical_s = float(np.median(np.maximum(delays - low, high - delays)[~stream.lost])) / SECOND
    if stream.error_bound_s <= _MAX_EVEN_RATIO * typical_s:
        return None
    columns = {name: stream.column(name) for name in ("seq", "sent_ns") if stream.has(name)}
    lowest, highest = (replace(stream, records=make_records(**columns, delay_ns=limit)) for limit in (low, high))
    return DelayLimits(lowest, highest, typical_s)
