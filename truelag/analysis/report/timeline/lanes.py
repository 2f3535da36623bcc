"""Describe a lane of the time axis, and make the lanes of streams and of clocks."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from truelag.analysis.clocks.quality import ClockStats
from truelag.analysis.clocks.series import Series
from truelag.analysis.loops.summary import planned_clock_warnings
from truelag.analysis.report.formatting.streams import KIND_NAMES
from truelag.analysis.report.timeline.buckets import Samples
from truelag.analysis.stats.schema import StreamStats
from truelag.core.clock_log import OBSERVED
from truelag.core.columns.lazy import Column, apply
from truelag.core.stream import Stream, make_monotonic, to_seconds
from truelag.core.units import SECOND, format_duration


class Lane(NamedTuple):
    """Describe one plot on a time axis. Its samples are read when they are needed, one lane at a time."""

    name: str
    remark: str
    unit: str  # "s", "%", or a suffix such as "bit/s"
    length: int
    read: Callable[[], Samples]
    is_shown: bool  # when the page opens
    stream: Stream | None = None
    limit: float | None = None  # drawn as a dashed line
    lost_label: str = "lost"


def has_lane(stream: Stream) -> bool:
    """Return whether a stream has samples in a known order."""
    return bool(len(stream)) and not stream.histogram


def stream_lane(stream: Stream, stats: StreamStats, origin_ns: int | None, *, is_shown: bool) -> Lane:
    """Return a stream's lane. `origin_ns` is the run's, for a stream that has none of its own."""
    remarks, limit_s = [KIND_NAMES.get(stream.kind, "delay")], None
    if stream.loop and stream.kind == "lateness":
        remarks = ["at the time when each cycle was due"]
    if (misses := stats["misses"]) and misses["count"]:
        limit_s = misses["deadline_s"]
        remarks.append(f"over {format_duration(limit_s)} is a miss")
    elif (stalls := stats["stalls"]) and stalls["count"]:
        limit_s = stalls["threshold_s"]
        remarks.append(f"a wait over {format_duration(limit_s)} is a stall")
    if stream.has("low_ns"):
        remarks.append("the grey band is the " + ("error bound" if stream.info.video else "clocks' error bound"))

    def read() -> Samples:
        times = _times(stream, (origin_ns or 0) if stream.origin_ns is None else stream.origin_ns)
        return Samples(times, apply(to_seconds, stream.delay_ns), Column.of(stream.counted_lost))

    lost_label = "not sent" if stream.info.is_send_lateness else "lost"
    return Lane(stream.name, "; ".join(remarks), "s", len(stream), read, is_shown, stream, limit_s, lost_label)


def _times(stream: Stream, origin_ns: int) -> Column:
    """Return when each message was sent, in seconds into the recording, or its number if that is unknown."""
    if stream.sent_ns is None:
        return Column.arange(len(stream)).astype(float)
    sent = Column.of(stream.sent_ns)
    if planned_clock_warnings(stream):  # only the ticks themselves are on the run's clock
        sent = sent + stream.delay_ns
    times: Column = (make_monotonic(sent) - origin_ns) / SECOND
    return times


def clock_lane(name: str, series: Series, stats: ClockStats, origin_ns: int | None) -> Lane:
    """Return the lane of a clock's offset: of the locked samples, or of all if the clock was not locked.

    If `origin_ns` is None, the samples are numbered instead.
    """
    count, was_locked = len(series.locked), stats["count"] >= 2
    times = np.arange(count, dtype=float) if origin_ns is None else (series.times_ns - origin_ns) / SECOND
    offsets_s = np.where(series.locked | (not was_locked), series.offsets_s, np.nan)
    unlocked = ~series.locked & (was_locked and stats["state"] != OBSERVED)
    remark = "the RMS offset of each summary line" if series.summary.any() else "offset; positive is ahead"
    remark += "" if was_locked else "; the clock was not locked"
    samples = Samples(Column.of(times), Column.of(offsets_s), Column.of(unlocked))
    return Lane(name, remark, "s", count, lambda: samples, is_shown=True, lost_label="not locked")
