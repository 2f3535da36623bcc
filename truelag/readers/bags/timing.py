"""Read the timestamps in a bag, topic by topic, without decoding any message."""

from __future__ import annotations

from collections import defaultdict

import numpy as np

from truelag.core.errors import TruelagError
from truelag.core.findings import Finding
from truelag.core.run import Run
from truelag.core.sequence import remove_backward_steps
from truelag.core.stream import Bools, Ints
from truelag.core.units import MISSING, SECOND
from truelag.derive.topics import Arrivals, streams_of
from truelag.readers.bags.batch import Batch, Channel, integers_at
from truelag.readers.bags.files import Bag
from truelag.readers.bags.types import find_field_offsets
from truelag.wire.ros import CDR, FieldOffsets

_STARTUP_NS = 10 * SECOND


def read(bag: Bag) -> Run:
    """Return the streams of every topic that has at least two messages."""
    reader, pieces, types, latched = TimeReader(), defaultdict(list), {}, set()
    for channel, batch, rows in bag:
        types[channel.topic] = channel.type
        latched |= {channel.topic} if channel.is_latched else set()
        pieces[channel.topic].append(reader.read(channel, batch, rows))
    topics = {topic: Arrivals(*map(np.concatenate, zip(*pieces.pop(topic)))) for topic in sorted(pieces)}
    began_ns = min(int(arrivals.received_ns.min()) for arrivals in topics.values())
    streams, skipped = [], []
    for topic, arrivals in topics.items():
        arrivals = arrivals._replace(time_ns=remove_backward_steps(arrivals.time_ns, None))
        arrivals = arrivals.rows(~_is_latched_backlog(arrivals, began_ns)) if topic in latched else arrivals
        if len(arrivals.size) < 2:
            skipped.append(topic)
            continue
        details = {"format": bag.format, "type": types[topic]}
        streams += streams_of(topic, arrivals, "imported", details, stamp_is_guessed=topic in reader.guessed)
    message = f"Left out, with under two messages that are not latched from before: {', '.join(skipped)}."
    if not streams:
        raise TruelagError(f"{bag.source}: no topic has timing to tell. {message} Record for longer.")
    return Run(
        str(bag.source), streams, notes=[*bag.notes, *[Finding("not-recorded", "info", message)] * bool(skipped)]
    )


def _is_latched_backlog(arrivals: Arrivals, began_ns: int) -> Bools:
    """Return which messages a latched topic had published before the recording began."""
    sent = np.where(arrivals.stamp_ns > 0, arrivals.stamp_ns, arrivals.published_ns)
    old: Bools = (sent > 0) & (sent < began_ns) & (arrivals.received_ns < began_ns + _STARTUP_NS)
    return old


class TimeReader:
    """Read timestamps and counters straight from serialised messages."""

    def __init__(self) -> None:
        self._places: dict[Channel, FieldOffsets] = {}
        self.guessed: set[str] = set()  # the topics whose type is not defined

    def read(self, channel: Channel, batch: Batch, rows: Ints) -> Arrivals:
        """Return the timestamps, counters and sizes of these rows of a batch, which are all of one channel."""
        if channel not in self._places:
            self._places[channel], is_guess = find_field_offsets(channel, batch.message(rows[0]))
            self.guessed |= {channel.topic} if is_guess else set()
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
        received = batch.logged_ns[rows]
        return Arrivals(received, stamps, batch.published_ns[rows], seq, read_uint32(places.tick), sizes, received)
