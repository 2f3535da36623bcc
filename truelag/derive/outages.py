"""A steady source that falls silent. Whoever listens is left with old data, so that is an outage and no pause."""

from __future__ import annotations

from dataclasses import replace
from typing import Sequence

import numpy as np

from truelag.core.findings import Finding
from truelag.core.stream import Stream
from truelag.core.units import MISSING, MS, SECOND, count_of, format_duration

MIN_FOR_A_RHYTHM = 20

_SHORTEST_NS, _SHORTEST_AT_THE_END_NS = 50 * MS, SECOND
_MAX_FILLED = 2_000_000  # a longer one stays a pause, as between two recordings in one folder


def with_silences(streams: Sequence[Stream], quiet_ns: int) -> list[Stream]:
    """The streams of one source's messages, with lost ones in its silences.

    `quiet_ns` is how long the recording went on after the last arrival.
    """
    seq, sent = (streams[0].column(name) for name in ("seq", "sent_ns"))
    gaps = np.diff(sent)
    if len(gaps) < MIN_FOR_A_RHYTHM or not 0 < (long := np.quantile(gaps, 0.9)) < 2 * np.median(gaps):
        return list(streams)
    period, least = np.median(gaps), max(8 * long, _SHORTEST_NS)
    gaps = np.append(gaps, quiet_ns if quiet_ns > _SHORTEST_AT_THE_END_NS else 0)
    room = np.where((gaps > least) & (gaps < _MAX_FILLED * period), np.rint(gaps / period) - 1, 0).astype(np.int64)
    if not 0 < room.sum() < 2 * _MAX_FILLED:
        return list(streams)
    before, after = np.cumsum(room) - room, np.repeat(np.arange(len(seq)), room)
    place = 1 + np.arange(len(after)) - before[after]

    def filled(stream: Stream) -> Stream:
        records, lost = stream.records.copy(), np.full(len(after), MISSING).astype(stream.records.dtype)
        records["seq"] += before[np.searchsorted(seq, records["seq"])]
        lost["seq"] = seq[after] + before[after] + place
        lost["sent_ns"] = sent[after] + (place * (gaps / (room + 1))[after]).astype(np.int64)
        return replace(stream, records=np.concatenate((records, lost)))

    message = (
        f"It fell silent {count_of(int(np.count_nonzero(room)), 'time')}, for up to "
        f"{format_duration(int(gaps[room > 0].max()) / SECOND)}{', and stayed so to the end' if room[-1] else ''}. The "
        f"{room.sum():,} messages that its rate has room for count as lost, though they may never have been sent."
    )
    first, *others = map(filled, streams)
    return [replace(first, notes=(*first.notes, Finding("silence", "warning", message))), *others]
