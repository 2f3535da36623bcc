"""Read the timestamps in a bag, topic by topic, without decoding any message."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Mapping

import numpy as np

from truelag.core.errors import TruelagError
from truelag.core.findings import Finding
from truelag.core.run import Run
from truelag.core.sequence import remove_backward_steps
from truelag.core.stream import Ints
from truelag.core.time_range import ORIGIN_KEY, Part
from truelag.core.units import MISSING, SECOND, count_of, format_duration, format_moment
from truelag.derive.arrivals import Arrivals, Topic, are_years_apart
from truelag.derive.edge_silences import edge_silences
from truelag.derive.outages import MIN_GAPS_FOR_PERIOD
from truelag.derive.topics import note_no_numbers, streams_of
from truelag.derive.withholding import as_delivered
from truelag.readers.bags.batch import Batch, Channel, integers_at
from truelag.readers.bags.files import Bag
from truelag.readers.bags.latched import find_backlog
from truelag.readers.bags.types import find_field_offsets
from truelag.wire.ros import CDR, TRANSFORM_OFFSETS, TRANSFORM_TYPES, ChildFrames, FieldOffsets


def read(bag: Bag, part: Part | None = None) -> Run:
    """Return the streams of every topic that has at least two messages, or two that were received in this part."""
    reader, pieces, channels, latched = TimeReader(), defaultdict(list), {}, set()
    for channel, batch, rows in bag:
        channels[channel.topic] = channel
        latched |= {channel.topic} if channel.is_latched else set()
        pieces[channel.topic].append(reader.read(channel, batch, rows))
    topics = {name: Arrivals(*map(np.concatenate, zip(*pieces.pop(name)))) for name in sorted(pieces)}
    for name in _numbered_by_recorder({name: one for name, one in topics.items() if name not in reader.self_numbered}):
        topics[name] = topics[name]._replace(seq=0 * topics[name].seq)
    began_ns = min(int(arrivals.received_ns.min()) for arrivals in topics.values())
    ended_ns = max(int(arrivals.received_ns.max()) for arrivals in topics.values())
    begin_ns, end_ns = (part or Part()).on_clock(began_ns)
    run_notes, streams, skipped = [*bag.notes], [], []
    if is_simulated := _is_simulated(topics.values()):
        topics = {name: _without_wall_times(arrivals) for name, arrivals in topics.items()}
        message = (
            "The bag's log times are simulated, as with --use-sim-time, and its publish times are not, so no delay "
            "lies between them. Delays and periods are in simulated time, and no finer than the steps of /clock."
        )
        run_notes.append(Finding("sim-time", "info", message))
    for name, recorded in topics.items():
        is_old = find_backlog(recorded, began_ns) if name in latched else np.zeros(len(recorded.size), dtype=bool)
        is_kept, silences = ~is_old, []
        if part:
            times = remove_backward_steps(recorded.time_ns, None)
            is_inside = (times >= begin_ns) & (times < end_ns)
            silences = list(edge_silences(name, np.maximum.accumulate(times[is_kept]), part, began_ns))
            is_kept, is_old = is_kept & is_inside, is_old & is_inside
        if np.count_nonzero(is_kept) < 2:
            skipped.append(name)
            run_notes += silences
            continue
        arrivals, notes = as_delivered(recorded if is_kept.all() else recorded.rows(is_kept), channels[name].qos)
        arrivals = arrivals._replace(time_ns=remove_backward_steps(arrivals.time_ns, None))
        if is_simulated and np.mean(arrivals.stamp_ns > arrivals.received_ns) > 0.5:
            arrivals = arrivals._replace(stamp_ns=0 * arrivals.size)
            message = (
                "Its timestamps are ahead of the recorder's /clock, so they give no delay. Publish /clock more often."
            )
            notes.append(Finding("sim-time", "info", message))
        if is_old.any():
            message = f"Left out, as latched before the recorder subscribed: {count_of(int(is_old.sum()), 'message')}."
            notes.append(Finding("not-recorded", "info", message))
        if name in reader.guessed and arrivals.has_stamps:
            kind = channels[name].type
            message = f"The bag does not define {kind}. Its messages begin as a header does, so that was taken."
            notes.append(Finding("guessed-column", "info", message))
        notes += _report_early_end(arrivals.received_ns, began_ns, min(ended_ns, end_ns))
        details = {"format": bag.format, "type": channels[name].type}
        streams += streams_of(Topic(name, arrivals, "imported", details, notes + silences, reader.frames[name].names))
    message = f"Left out, with under two messages that are not latched from before: {', '.join(skipped)}."
    if not streams and part:
        raise part.empty_error(str(bag.source), ended_ns - began_ns)
    if not streams:
        raise TruelagError(f"{bag.source}: no topic has timing to tell. {message} Record for longer.")
    if skipped:
        run_notes.append(Finding("not-recorded", "info", message))
    unnumbered = {name for name, one in channels.items() if one.encoding == CDR and topics[name].seq.max() <= 0}
    if any(stream.is_delay and stream.name in unnumbered for stream in streams):
        run_notes.append(note_no_numbers("the bag does not keep the publishers' sequence numbers"))
    return Run(str(bag.source), streams, part.describe(began_ns) if part else {ORIGIN_KEY: began_ns}, run_notes)


def _numbered_by_recorder(topics: Mapping[str, Arrivals]) -> list[str]:
    """Return the topics whose sequence numbers may only count the messages in the file, and so cannot show loss.

    `mcap convert` numbers a bag in that way. Such numbers have no publish times beside them, and skip nothing, either
    within a topic or over all topics.
    """
    numbers = {name: one.seq for name, one in topics.items() if one.seq.max() > 0 and not one.has_published}
    if numbers and np.all(np.diff(np.sort(np.concatenate(list(numbers.values())))) == 1):
        return list(numbers)
    return [name for name, seq in numbers.items() if np.all(np.diff(seq) <= 1)]


def _report_early_end(received_ns: Ints, began_ns: int, ended_ns: int) -> list[Finding]:
    """Note a steady topic that stops long before the bag does. It is no warning, as nodes are often stopped first."""
    gaps, silent_ns = np.diff(received_ns), ended_ns - int(received_ns.max())
    if len(gaps) < MIN_GAPS_FOR_PERIOD or silent_ns < max(2 * SECOND, 8 * gaps.max()):
        return []
    message = (
        f"It stops at {format_moment((int(received_ns.max()) - began_ns) / SECOND)}, and the other topics go on for "
        f"{format_duration(silent_ns / SECOND)}. The statistics leave that time out."
    )
    return [Finding("silence", "info", message, title="a topic stops early")]


def _is_simulated(topics: Collection[Arrivals]) -> bool:
    """Return whether the recorder kept simulated time: its log times are years before every topic's publish times.

    If every stamp keeps the date too, the recorder's clock may only have been unset, and `--floor` allows for that.
    """
    are_early = [
        one.received_ns[0] < one.published_ns[0] and are_years_apart(one.received_ns, one.published_ns)
        for one in topics
        if one.has_published
    ]
    stamped = [one for one in topics if one.has_stamps]
    return bool(are_early) and all(are_early) and not (stamped and all(map(_has_foreign_stamps, stamped)))


def _has_foreign_stamps(arrivals: Arrivals) -> bool:
    """Return whether a topic's stamps are years from its log times."""
    return arrivals.has_stamps and are_years_apart(np.maximum(arrivals.stamp_ns, 0), arrivals.received_ns)


def _without_wall_times(arrivals: Arrivals) -> Arrivals:
    """Return the messages of a simulated-time bag without their publish times, or stamps that keep the date too."""
    none = 0 * arrivals.size
    return arrivals._replace(published_ns=none, stamp_ns=none if _has_foreign_stamps(arrivals) else arrivals.stamp_ns)


class TimeReader:
    """Read timestamps and counters straight from serialised messages."""

    def __init__(self) -> None:
        self._places: dict[Channel, FieldOffsets] = {}
        self.guessed: set[str] = set()  # the topics whose type is not defined
        self.self_numbered: set[str] = set()  # the topics whose messages hold their own sequence number
        self.frames: dict[str, ChildFrames] = defaultdict(ChildFrames)  # by topic

    def read(self, channel: Channel, batch: Batch, rows: Ints) -> Arrivals:
        """Return the timestamps, counters and sizes of these rows of a batch, which are all of one channel."""
        if channel not in self._places:
            self._places[channel], is_guess = find_field_offsets(channel, batch.message(rows[0]))
            self.guessed |= {channel.topic} if is_guess else set()
            self.self_numbered |= set() if self._places[channel].seq is None else {channel.topic}
        places, starts, sizes = self._places[channel], batch.starts[rows], batch.sizes[rows]

        def read_uint32(place: int | None, further: int = 0) -> Ints:
            """Return each message's uint32 at the offset `place + further`, or MISSING where it has none."""
            values = np.full(len(rows), MISSING)
            if place is not None:
                at = starts[is_long_enough := sizes >= place + further + 4]
                values[is_long_enough] = integers_at(batch.data, at + place + further, "<u4")
                if channel.encoding == CDR and (is_big_endian := integers_at(batch.data, at + 1, "u1") % 2 == 0).any():
                    values[np.flatnonzero(is_long_enough)[is_big_endian]] = integers_at(
                        batch.data, at[is_big_endian] + place + further, ">u4"
                    )
            return values

        seconds, ns = read_uint32(places.stamp), read_uint32(places.stamp, 4)
        stamps = np.where((ns >= 0) & (ns < SECOND), np.maximum(seconds, 0) * SECOND + ns, MISSING)
        seq = batch.seq[rows] if places.seq is None else read_uint32(places.seq)
        received, ticks = batch.logged_ns[rows], read_uint32(places.tick)
        if channel.type in TRANSFORM_TYPES and places == TRANSFORM_OFFSETS:
            index_of, bounds = self.frames[channel.topic].index_of, zip(starts.tolist(), (starts + sizes).tolist())
            ticks[:] = [index_of(batch.data[start:end], channel.encoding) for start, end in bounds]
        return Arrivals(received, stamps, batch.published_ns[rows], seq, ticks, sizes, received)
