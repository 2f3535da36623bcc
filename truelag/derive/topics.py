"""Derive a ROS or DDS topic's streams from the times of its messages."""

from __future__ import annotations

from dataclasses import replace
from typing import Iterator, Mapping, Sequence

import numpy as np

from truelag.core import dds_limits
from truelag.core.errors import TruelagError
from truelag.core.findings import Finding
from truelag.core.sequence import remove_backward_steps, with_losses
from truelag.core.stream import Bools, Ints, Stream
from truelag.core.stream_info import Details
from truelag.core.units import SECOND, count_of, format_duration
from truelag.derive.arrivals import Arrivals, Capture, Topic
from truelag.derive.bad_stamps import without_bad_stamps
from truelag.derive.events import period_stream
from truelag.derive.header_stamps import has_simulated_stamps, rows_by_frame, with_usable_stamps
from truelag.derive.outages import MIN_GAPS_FOR_PERIOD, fill_outages
from truelag.timesync.fitting.counter import fit_counter

CROSS_CLOCK_SPANS = ("stamp_to_receipt", "publish_to_receipt", "above_floor")
"""The values of a stream's `covers` for which its delays lead from the sender's clock to the receiver's."""


def streams_of(topic: Topic) -> list[Stream]:
    """Return a topic's streams. The first has the topic's name, and covers the longest span that its messages show."""
    arrivals = topic.arrivals
    if np.any(np.diff(arrivals.received_ns) < 0):
        arrivals = arrivals.rows(np.argsort(arrivals.time_ns, kind="stable"))
    else:  # the conversion to the timeline must not reorder the messages of a burst
        arrivals = arrivals._replace(time_ns=np.maximum.accumulate(arrivals.time_ns))
    topic = with_usable_stamps(topic._replace(arrivals=arrivals))
    details = {**topic.details, "topic": topic.name, "covers": "receipt_to_receipt"}
    periods = period_stream(topic.name, arrivals.time_ns, topic.origin, details)
    periods = replace(periods, size_bytes=int(np.median(arrivals.size)))
    if topic.capture:  # a period with an unseen message in it was not that long
        unseen_before = topic.capture.unseen.searchsorted(np.maximum.accumulate(arrivals.seq))
        periods = replace(periods, records=periods.records[np.diff(unseen_before) == 0])
    frames = rows_by_frame(topic) if topic.arrivals.stamp_ns.any() else {}
    if not (streams := _delay_streams(topic, pooled_frames=list(frames) if len(frames) > 1 else ())):
        message = "Its messages hold no time of their own, so these are the times between them, and no delays."
        return [replace(periods, notes=(*topic.notes, Finding("unstamped", "info", message)))]
    if len(streams) == 1 and has_simulated_stamps(arrivals):  # budgets know this span by its full name too
        details = {**streams[0].details, "same_messages_as": topic.name}
        streams.append(replace(streams[0], name=f"{topic.name}:publish_to_receipt", details=details, notes=()))
    extras = {"period": periods, **dict(_frame_streams(topic, frames) if len(frames) > 1 else ())}
    on_request = {"same_messages_as": topic.name, "on_request": True}
    return streams + [
        replace(one, name=f"{topic.name}:{suffix}", details={**one.details, **on_request}, notes=())
        for suffix, one in extras.items()
        if len(one)
    ]


def note_no_numbers(reason: str) -> Finding:
    """Return the note for a recording of ROS 2 topics that has no sequence numbers, given why it has none."""
    return Finding("loss-unknown", "info", f"Loss is unknown, since {reason}.").with_remedy(dds_limits.NUMBERS)


def _frame_streams(topic: Topic, frames: Mapping[str, Ints]) -> Iterator[tuple[str, Stream]]:
    """Yield the suffix and the stream of each of the frames on a topic of transforms, given their rows."""
    unnumbered = topic.arrivals._replace(seq=0 * topic.arrivals.seq)  # a publisher counts over all its frames
    for name, rows in frames.items():
        if np.count_nonzero(unnumbered.stamp_ns[rows]) > 1:
            yield f"frame/{name}", _delay_streams(topic._replace(arrivals=unnumbered.rows(rows), end_ns=0))[0]


def _delay_streams(topic: Topic, pooled_frames: Sequence[str] = ()) -> list[Stream]:
    """Return a stream for each span that a topic's messages show, the longest first. Stamps are usable, or 0.

    The stamps of `pooled_frames` come from several sources, so their order says nothing.
    """
    arrivals, spans = topic.arrivals, {}
    received, stamps, published = arrivals[:3]
    is_bad = (stamps == 0) & stamps.any()
    if stamps.any():
        stamps = _fill_stamps(arrivals, is_bad)
        spans[""] = "stamp_to_receipt", stamps, received
        if arrivals.has_published:
            spans[":stamp_to_publish"] = "stamp_to_publish", stamps, published
    elif not topic.frames and (above_floor := _delays_above_floor(arrivals)) is not None:
        spans[""] = "above_floor", received - above_floor, received
    if arrivals.has_published:
        spans[":publish_to_receipt" if spans else ""] = "publish_to_receipt", published, received
    if not spans:
        return []
    if is_pooled := bool(pooled_frames):
        topic = topic._replace(details={**topic.details, "pooled_frames": pooled_frames})
    numbered = _span_streams(topic, spans, is_pooled=is_pooled)
    streams = fill_outages(numbered, topic.end_ns - int(arrivals.time_ns[-1]))
    is_counted = "lost" not in streams[0].blind_to
    gaps = [] if is_pooled else _report_gaps(np.sort(streams[0].column("sent_ns")), streams[0].details, is_counted)
    if is_counted and arrivals.has_published and (counter := topic.counter) is not None:
        streams[0].details["transit_rise_s"] = _transit_rise_ns(arrivals, counter) / SECOND
    if topic.capture:
        unseen_rows = np.flatnonzero(np.isin(numbered[0].records["seq"], topic.capture.unseen))
        streams = [_as_captured(stream, topic.capture, unseen_rows) for stream in streams]
    main, *parts = (without_bad_stamps(stream, is_bad) for stream in streams)
    return [replace(main, notes=(*main.notes, *topic.notes, *gaps)), *(replace(part, notes=()) for part in parts)]


def _transit_rise_ns(arrivals: Arrivals, counter: Ints) -> int:
    """Return the most that a topic's delays and missing messages after publishing can have added to any stall."""
    order = np.argsort(counter)
    holes_ns = np.diff(arrivals.published_ns[order])[np.diff(counter[order]) > 1]
    return int(np.ptp(arrivals.received_ns - arrivals.published_ns) + holes_ns.max(initial=0))


def _as_captured(stream: Stream, capture: Capture, unseen_rows: Ints) -> Stream:
    """Return a stream without the rows of its unseen messages, and with the limits of its capture stated."""
    details, blind_to = dict(stream.details), ("lost",) * capture.hides_loss + ("reordered",) * capture.are_concurrent
    if capture.corrects_published and stream.info.covers == "publish_to_receipt":
        details["covers"] = "above_floor"
    elif capture.corrects_stamps and stream.info.covers == "stamp_to_receipt":
        details["assumed"] = "the fastest messages took no time from publishing to capture"
    if capture.is_local and stream.info.covers == "publish_to_receipt":
        stream = replace(stream, error_bound_s=0.0)
    records = np.delete(stream.records, unseen_rows) if len(unseen_rows) else stream.records
    return replace(stream, records=records, details=details, blind_to=tuple(dict.fromkeys(blind_to + stream.blind_to)))


def _span_streams(topic: Topic, spans: Mapping[str, tuple[str, Ints, Ints]], *, is_pooled: bool) -> list[Stream]:
    """Return a stream for each span, given by the suffix of its name: what it covers, its beginnings and its ends."""
    arrivals, (main_span, sent, _) = topic.arrivals, spans[""]
    blind_to: tuple[str, ...] = ("duplicates",)
    if is_pooled or (seq := topic.counter) is None:
        seq = np.argsort(np.argsort(sent if is_pooled else remove_backward_steps(sent, None), kind="stable"))
        blind_to = ("lost", "duplicates", "reordered") if is_pooled else ("lost", "duplicates")
    offsets = topic.wall_offset(arrivals.time_ns) if topic.wall_offset else None
    if topic.capture or topic.origin != "imported":  # keep send times on the timeline, even from a wrong clock
        transit_ns = arrivals.received_ns - sent + (offsets[0] if offsets and main_span != "above_floor" else 0)
        median_ns = np.median(transit_ns)
        clock_error_ns = 0 if offsets or 0 <= median_ns < SECOND else int(median_ns)
        sent = arrivals.time_ns - transit_ns + clock_error_ns
    streams, size_bytes = [], int(np.median(arrivals.size))
    for suffix, (span, begin, end) in spans.items():
        delays, bound_s, limits = end - begin, 0.0 if offsets and span not in CROSS_CLOCK_SPANS else None, {}
        if offsets and span in CROSS_CLOCK_SPANS and span != "above_floor":
            estimate, low, high = offsets
            delays, limits = delays + estimate, {"low_ns": delays + low, "high_ns": delays + high}
            bound_s = int(np.maximum(estimate - low, high - estimate).max()) / SECOND
        ids = topic.capture.stamp_ns if topic.capture else begin
        raw = {"stamp_ns": ids, "time_ns": arrivals.time_ns} if span == "stamp_to_receipt" else {}
        details = {**topic.details, "topic": topic.name, "covers": span}
        streams.append(
            Stream(
                topic.name + suffix,
                with_losses(seq, sent, delays, None, topic.name, received_ns=arrivals.received_ns, **raw, **limits),
                kind="one_way",
                error_bound_s=bound_s,
                blind_to=blind_to,
                details={**details, "same_messages_as": topic.name} if suffix else details,
                origin=topic.origin,
                size_bytes=size_bytes,
            )
        )
    return streams


def _fill_stamps(arrivals: Arrivals, is_bad: Bools) -> Ints:
    """Return the stamps, with each bad one replaced by one that keeps its message's place among the others."""
    if not is_bad.any():
        return arrivals.stamp_ns
    elapsed, delays = arrivals.time_ns - arrivals.time_ns[0], (arrivals.received_ns - arrivals.stamp_ns)[~is_bad]
    usual = delays[0] + np.interp(elapsed, elapsed[~is_bad], delays - delays[0]).astype(np.int64)
    return np.where(is_bad, arrivals.received_ns - usual, arrivals.stamp_ns)


def _delays_above_floor(arrivals: Arrivals) -> Ints | None:
    """Return each message's delay in ns above the floor, from its tick counter, or None if it has no usable one."""
    if arrivals.tick.min() < 0 or len(arrivals.tick) < MIN_GAPS_FOR_PERIOD:
        return None
    try:
        return fit_counter(arrivals.tick, arrivals.time_ns).delay_ns
    except TruelagError:  # a simulator's tick may never advance
        return None


def _report_gaps(sent: Ints, details: Details, is_counted: bool) -> list[Finding]:
    """Report the short gaps in a periodic topic that are not counted as loss, and add them to `details`."""
    gaps = np.diff(sent)
    if len(gaps) < MIN_GAPS_FOR_PERIOD or (period := np.median(gaps)) <= 0:
        return []
    cycles = gaps / period
    if np.quantile(np.abs(cycles - np.maximum(np.rint(cycles), 1)), 0.9) > 0.2:
        return []
    # A message that was only late is followed by a short gap, which makes up for the long one.
    long_gaps = gaps[(cycles > 1.5) & (cycles + np.append(cycles[1:], 1) > 2.5)]
    missing, longest_s = int(np.rint(long_gaps / period - 1).sum()), int(gaps.max()) / SECOND
    details["gaps"] = {"count": len(long_gaps), "missing": missing, "longest_s": longest_s}
    message = (
        f"Its steady rate has {count_of(len(long_gaps), 'gap')}, of up to {format_duration(longest_s)}, with room for "
        f"{count_of(missing, 'message')}. They are not counted as lost"
    ) + (": its counter shows that they were never sent." if is_counted else ", and may never have been published.")
    if not len(long_gaps):
        return []
    finding = Finding("gaps", "warning" if missing > len(gaps) / 100 else "info", message)
    if is_counted and finding.is_warning:
        finding = finding.with_remedy("Check the publishing program, its input and its host's load.")
    return [finding.with_impact(float(long_gaps.mean() - period) / SECOND, missing / (missing + len(gaps)))]
