"""Derive a ROS topic's streams from the times of its messages."""

from __future__ import annotations

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from truelag.core import counters
from truelag.core.errors import TruelagError
from truelag.core.findings import Finding
from truelag.core.sequence import remove_backward_steps, with_losses
from truelag.core.stream import Bools, Ints, Stream, make_records
from truelag.core.stream_info import Details
from truelag.core.units import SECOND, count_of, format_duration
from truelag.derive.outages import MIN_GAPS_FOR_PERIOD, fill_outages
from truelag.timesync.fitting.counter import fit_counter
from truelag.timesync.offset_interpolation import OffsetFunction

CROSS_CLOCK_SPANS = ("stamp_to_receipt", "publish_to_receipt", "above_floor")
"""The values of a stream's `covers` for which its delays lead from the sender's clock to the receiver's."""

_MIN_RESTART_INTERVAL = 20  # in messages
_MAX_LOST_PER_RECEIVED = 100


class Arrivals(NamedTuple):
    """Hold a topic's messages as arrays of shape (n,). A field that the topic lacks is MISSING or 0."""

    received_ns: Ints
    stamp_ns: Ints
    published_ns: Ints
    seq: Ints
    tick: Ints
    size: Ints
    time_ns: Ints  # also the time of receipt, but on the run's timeline

    def rows(self, which: Ints | Bools | slice) -> Arrivals:
        """Return the messages that these indices, this mask or this slice select."""
        return Arrivals(*(column[which] for column in self))


def streams_of(
    topic: str,
    arrivals: Arrivals,
    origin: str,
    details: Details,
    *,
    stamp_is_guessed: bool = False,
    wall_offset: OffsetFunction | None = None,
    end_ns: int = 0,
) -> list[Stream]:
    """Return a topic's streams. The first has the topic's name, and covers the longest span that its messages show.

    `wall_offset` gives the offset between the publisher's wall clock and the receiver's, if it is known. The
    recording ended at `end_ns`.
    """
    arrivals, notes = arrivals.rows(np.argsort(arrivals.time_ns, kind="stable")), []
    stamped = arrivals.stamp_ns > 0
    has_stamps = 2 * stamped.sum() > len(stamped) and (stamped.sum() == 1 or np.ptp(arrivals.stamp_ns[stamped]) > 0)
    if has_stamps and not stamped.all():
        left_out = count_of(int(np.count_nonzero(~stamped)), "message")
        notes.append(Finding("unstamped", "warning", f"{left_out} with no stamp in the header could not be counted."))
        arrivals = arrivals._replace(seq=0 * arrivals.seq).rows(stamped)  # or the others would count as lost
    if has_stamps and stamp_is_guessed:
        message = f"The bag does not define {details['type']}. Its messages begin as a header does, so that was taken."
        notes.append(Finding("guessed-column", "info", message))
    received, stamps, published = arrivals[:3]
    # A recorder that does not know the time of publishing writes the time of receipt in its place.
    has_published = bool(np.all(published > 0) and np.any(published != received))

    spans = {}
    if has_stamps:
        spans["stamp_to_receipt"] = stamps, received
    if has_stamps and has_published:
        spans["stamp_to_publish"] = stamps, published
    if not has_stamps and (above_floor := _delays_above_floor(arrivals)) is not None:
        spans["above_floor"] = received - above_floor, received
    if has_published:
        spans["publish_to_receipt"] = published, received
    size_bytes = int(np.median(arrivals.size))
    if not spans:
        return [_period_stream(topic, arrivals.time_ns, origin, details, size_bytes)]

    (main_span, (sent, _)), *_ = spans.items()
    counter = _unwrap_publisher_seq(arrivals.seq, sent)
    seq = counter if counter is not None else np.argsort(np.argsort(remove_backward_steps(sent, None), kind="stable"))
    offsets = wall_offset(arrivals.time_ns) if wall_offset else None
    if origin != "imported":  # keep a live run's send times on its timeline, even if the publisher's clock is wrong
        transit_ns = received - sent + (offsets[0] if offsets and main_span != "above_floor" else 0)
        median_ns = np.median(transit_ns)
        clock_error_ns = 0 if offsets or 0 <= median_ns < SECOND else int(median_ns)
        sent = arrivals.time_ns - transit_ns + clock_error_ns
    streams = []
    for span, (begin, end) in spans.items():
        delays, bound_s, limits = end - begin, 0.0 if offsets and span not in CROSS_CLOCK_SPANS else None, {}
        if offsets and span in CROSS_CLOCK_SPANS and span != "above_floor":
            estimate, low, high = offsets
            delays, limits = delays + estimate, {"low_ns": delays + low, "high_ns": delays + high}
            bound_s = int(np.maximum(estimate - low, high - estimate).max()) / SECOND
        raw = {"stamp_ns": stamps, "time_ns": arrivals.time_ns} if span == "stamp_to_receipt" else {}
        streams.append(
            Stream(
                topic if span == main_span else f"{topic}:{span}",
                with_losses(seq, sent, delays, None, topic, received_ns=received, **raw, **limits),
                kind="one_way",
                error_bound_s=bound_s,
                blind_to=("duplicates",) if counter is not None else ("lost", "duplicates"),
                details={
                    **details,
                    "topic": topic,
                    "covers": span,
                    **({} if span == main_span else {"same_messages_as": topic}),
                },
                origin=origin,
                size_bytes=size_bytes,
            )
        )
    main, *parts = fill_outages(streams, end_ns - int(arrivals.time_ns[-1]))
    notes += _report_gaps(np.sort(main.column("sent_ns")), main.details)
    return [replace(main, notes=(*main.notes, *notes)), *parts]


def _unwrap_publisher_seq(seq: Ints, sent: Ints) -> Ints | None:
    """Return the sequence numbers continued across wraps and restarts, or None unless they are one publisher's.

    One publisher's messages never overtake each other. The numbers of several jump ahead with no time for the messages
    between.
    """
    steps, gaps = np.diff(seq), np.diff(sent)
    if not len(steps) or seq.min() < 0 or 2 * np.count_nonzero(steps == 1) < len(steps):
        return None
    has_jumps = np.any((steps > 1) & ((steps - 2) * np.median(gaps[steps == 1]) > 1.5 * gaps))
    restarts = np.flatnonzero(steps < 1)
    is_one_publisher = (
        not has_jumps
        and len(restarts) <= max(len(seq) // 1000, 2)
        and np.all(np.diff(restarts) > _MIN_RESTART_INTERVAL)
    )
    numbers = counters.rebuild(seq[0], steps, restarts=steps < 1)
    return numbers if is_one_publisher and np.ptp(numbers) < _MAX_LOST_PER_RECEIVED * len(seq) else None


def _delays_above_floor(arrivals: Arrivals) -> Ints | None:
    """Return each message's delay in ns above the floor, from its tick counter, or None if it has no usable one."""
    if arrivals.tick.min() < 0 or len(arrivals.tick) < MIN_GAPS_FOR_PERIOD:
        return None
    try:
        return fit_counter(arrivals.tick, arrivals.time_ns).delay_ns
    except TruelagError:  # a simulator's tick may never advance
        return None


def _period_stream(topic: str, received: Ints, origin: str, details: Details, size_bytes: int) -> Stream:
    """Return the stream of times between arrivals, for a topic whose messages hold no time of their own."""
    records = make_records(seq=np.arange(len(received) - 1), sent_ns=received[:-1], delay_ns=np.diff(received))
    message = "Its messages hold no time of their own, so these are the times between them, and no delays."
    note, blind_to = Finding("unstamped", "info", message), ("lost", "duplicates", "reordered")
    details = {**details, "topic": topic, "covers": "receipt_to_receipt"}
    return Stream(
        topic, records, "period", origin, 0.0, size_bytes=size_bytes, blind_to=blind_to, details=details, notes=(note,)
    )


def _report_gaps(sent: Ints, details: Details) -> list[Finding]:
    """Report the short gaps in a periodic topic that no counter accounts for, and add them to `details`."""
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
        f"{count_of(missing, 'message')}. They are not counted as lost, and may never have been published."
    )
    return [Finding("gaps", "warning" if missing > len(gaps) / 100 else "info", message)] if len(long_gaps) else []
