"""From the times of a ROS topic's messages to its streams."""

from __future__ import annotations

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from truelag.core import counters
from truelag.core.errors import TruelagError
from truelag.core.findings import Finding
from truelag.core.sequence import remove_backward_steps, with_losses
from truelag.core.stream import Ints, Stream, make_records
from truelag.core.units import SECOND, count_of, format_duration
from truelag.derive.outages import MIN_FOR_A_RHYTHM, with_silences
from truelag.timesync.fitting.counter import fit_counter
from truelag.timesync.offset_interpolation import OffsetFunction

CROSSING = ("stamp_to_receipt", "publish_to_receipt", "above_floor")
"""What a stream covers, if it leads from the sender's clock to the receiver's."""

_MIN_BETWEEN = 20  # messages, between two restarts
_MAX_LOST_FOR_EACH = 100


class Arrivals(NamedTuple):
    """A value for each message. What a topic does not have is MISSING, or 0."""

    received_ns: Ints
    stamp_ns: Ints
    published_ns: Ints
    seq: Ints
    tick: Ints
    size: Ints
    time_ns: Ints  # of receipt too, but on the run's timeline

    def rows(self, which: Any) -> Arrivals:
        return Arrivals(*(column[which] for column in self))


def streams_of(
    topic: str,
    arrivals: Arrivals,
    origin: str,
    details: dict[str, Any],
    *,
    stamp_is_guessed: bool = False,
    walls: OffsetFunction | None = None,
    end_ns: int = 0,
) -> list[Stream]:
    """The one under the topic's own name covers as much of the way as its messages can show.

    `walls` knows the publisher's clock, and `end_ns` is when the recording ended.
    """
    arrivals, notes = arrivals.rows(np.argsort(arrivals.time_ns, kind="stable")), []
    stamped = arrivals.stamp_ns > 0
    has_stamps = 2 * stamped.sum() > len(stamped) and (stamped.sum() == 1 or np.ptp(arrivals.stamp_ns[stamped]) > 0)
    if has_stamps and not stamped.all():
        left_out = count_of(int(np.count_nonzero(~stamped)), "message")
        notes.append(Finding("unstamped", "warning", f"{left_out} with no stamp in the header could not be counted."))
        arrivals = arrivals._replace(seq=0 * arrivals.seq).rows(stamped)  # or they would count as lost
    if has_stamps and stamp_is_guessed:
        message = f"The bag does not define {details['type']}. Its messages begin as a header does, so that was taken."
        notes.append(Finding("guessed-column", "info", message))
    received, stamps, published = arrivals[:3]
    # A recorder that knows no time of publishing writes that of receipt in its place.
    has_published = bool(np.all(published > 0) and np.any(published != received))

    ways = {}
    if has_stamps:
        ways["stamp_to_receipt"] = stamps, received
    if has_stamps and has_published:
        ways["stamp_to_publish"] = stamps, published
    if not has_stamps and (above_floor := _above_floor(arrivals)) is not None:
        ways["above_floor"] = received - above_floor, received
    if has_published:
        ways["publish_to_receipt"] = published, received
    labels: dict[str, Any] = {"origin": origin, "size_bytes": int(np.median(arrivals.size))}
    if not ways:
        return [_gaps(topic, arrivals.time_ns, {**details, "topic": topic, "covers": "receipt_to_receipt"}, labels)]

    (first, (sent, _)), *_ = ways.items()
    counter = _counter(arrivals.seq, sent)
    seq = counter if counter is not None else np.argsort(np.argsort(remove_backward_steps(sent, None), kind="stable"))
    offsets = walls(arrivals.time_ns) if walls else None
    if origin != "imported":  # a live run has a timeline, which a publisher's wrong clock must not leave
        took = received - sent + (offsets[0] if offsets and first != "above_floor" else 0)
        sent = arrivals.time_ns - took + (0 if offsets or 0 <= np.median(took) < SECOND else int(np.median(took)))
    streams = []
    for way, (begin, end) in ways.items():
        delays, bound_s, limits = end - begin, 0.0 if offsets and way not in CROSSING else None, {}
        if offsets and way.endswith("_to_receipt"):
            estimate, low, high = offsets
            delays, limits = delays + estimate, {"low_ns": delays + low, "high_ns": delays + high}
            bound_s = int(np.maximum(estimate - low, high - estimate).max()) / SECOND
        raw = {"stamp_ns": stamps, "time_ns": arrivals.time_ns} if way == "stamp_to_receipt" else {}
        streams.append(
            Stream(
                topic if way == first else f"{topic}:{way}",
                with_losses(seq, sent, delays, None, topic, received_ns=received, **raw, **limits),
                kind="one_way",
                error_bound_s=bound_s,
                blind_to=("duplicates",) if counter is not None else ("lost", "duplicates"),
                details={
                    **details,
                    "topic": topic,
                    "covers": way,
                    **({} if way == first else {"same_messages_as": topic}),
                },
                **labels,
            )
        )
    main, *parts = with_silences(streams, end_ns - int(arrivals.time_ns[-1]))
    notes += _skipped(np.sort(main.column("sent_ns")), main.details)
    return [replace(main, notes=(*main.notes, *notes)), *parts]


def _counter(seq: Ints, sent: Ints) -> Ints | None:
    """One that goes on through wraps and restarts, if these are one publisher's numbers.

    Those of several leap ahead with no time for the messages between, since one publisher's never overtake each other.
    """
    steps, gaps = np.diff(seq), np.diff(sent)
    if not len(steps) or seq.min() < 0 or 2 * np.count_nonzero(steps == 1) < len(steps):
        return None
    has_leaps = np.any((steps > 1) & ((steps - 2) * np.median(gaps[steps == 1]) > 1.5 * gaps))
    restarts = np.flatnonzero(steps < 1)
    is_one = not has_leaps and len(restarts) <= max(len(seq) // 1000, 2) and np.all(np.diff(restarts) > _MIN_BETWEEN)
    numbers = counters.rebuild(seq[0], steps, restarts=steps < 1)
    return numbers if is_one and np.ptp(numbers) < _MAX_LOST_FOR_EACH * len(seq) else None


def _above_floor(arrivals: Arrivals) -> Ints | None:
    if arrivals.tick.min() < 0 or len(arrivals.tick) < MIN_FOR_A_RHYTHM:
        return None
    try:
        return fit_counter(arrivals.tick, arrivals.time_ns).delay_ns
    except TruelagError:  # a simulator's may never move
        return None


def _gaps(topic: str, received: Ints, details: dict[str, Any], labels: dict[str, Any]) -> Stream:
    records = make_records(seq=np.arange(len(received) - 1), sent_ns=received[:-1], delay_ns=np.diff(received))
    message = "Its messages hold no time of their own, so these are the times between them, and no delays."
    note, blind_to = Finding("unstamped", "info", message), ("lost", "duplicates", "reordered")
    return Stream(
        topic, records, "period", error_bound_s=0.0, blind_to=blind_to, details=details, notes=(note,), **labels
    )


def _skipped(sent: Ints, details: dict[str, Any]) -> list[Finding]:
    """Short holes in a steady topic that no counter accounts for. They also go into `details`."""
    gaps = np.diff(sent)
    if len(gaps) < MIN_FOR_A_RHYTHM or (period := np.median(gaps)) <= 0:
        return []
    cycles = gaps / period
    if np.quantile(np.abs(cycles - np.maximum(np.rint(cycles), 1)), 0.9) > 0.2:
        return []
    # A message that was merely late is made up for by a short gap after it.
    holes = gaps[(cycles > 1.5) & (cycles + np.append(cycles[1:], 1) > 2.5)]
    missing, longest_s = int(np.rint(holes / period - 1).sum()), int(gaps.max()) / SECOND
    details["gaps"] = {"count": len(holes), "missing": missing, "longest_s": longest_s}
    message = (
        f"Its steady rate has {count_of(len(holes), 'gap')}, of up to {format_duration(longest_s)}, with room for "
        f"{count_of(missing, 'message')}. They are not counted as lost, and may never have been published."
    )
    return [Finding("gaps", "warning" if missing > len(gaps) / 100 else "info", message)] if len(holes) else []
