"""Place in time the cycles of a loop whose log only counts them, so that a period can be sought."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from truelag.core.stream import Stream, make_records
from truelag.core.units import MS, SECOND

NOMINAL_CYCLE_NS = MS


def in_true_time(stream: Stream) -> Stream:
    """Return a loop's lateness with the time of its skipped cycles put back.

    After a late cycle, cyclictest skips those that are overdue, and its count leaves them out. A skip shows as a cycle
    that would have begun before the one before it.
    """
    if stream.origin != "imported" or not stream.period_s or stream.sent_ns is None or stream.lost.any():
        return stream
    period_ns, late = max(round(stream.period_s * SECOND), 1), stream.delay_ns
    skipped = np.where(np.diff(stream.sent_ns + late) < 0, late[:-1] // period_ns * period_ns, 0)
    planned = stream.sent_ns + np.append(0, np.cumsum(skipped))
    return replace(stream, records=make_records(seq=np.arange(len(late)), sent_ns=planned, delay_ns=late))


def with_nominal_times(stream: Stream) -> Stream:
    """Return a stream that has no times as if its cycles were `NOMINAL_CYCLE_NS` apart."""
    rows = np.arange(len(stream), dtype=np.int64)
    return replace(stream, records=make_records(seq=rows, sent_ns=rows * NOMINAL_CYCLE_NS, delay_ns=stream.delay_ns))
