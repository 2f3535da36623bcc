"""Count the silence of a periodic source as an outage, not a pause, because its listeners are left with stale data."""

from __future__ import annotations

from dataclasses import replace
from typing import Sequence

import numpy as np

from truelag.core.findings import Finding
from truelag.core.stream import Stream
from truelag.core.units import MISSING, MS, SECOND, count_of, format_duration

MIN_GAPS_FOR_PERIOD = 20

_MIN_OUTAGE_NS, _MIN_FINAL_OUTAGE_NS = 50 * MS, SECOND
_MAX_FILLED = 2_000_000  # messages. A longer silence is a pause, as between two recordings in one folder


def fill_outages(streams: Sequence[Stream], final_gap_ns: int) -> list[Stream]:
    """Return the streams of one source's messages, with a lost message for each period of a silence.

    `final_gap_ns` is how long the recording continued after the last arrival.
    """
    seq, sent = (streams[0].column(name) for name in ("seq", "sent_ns"))
    gaps = np.diff(sent)
    if len(gaps) < MIN_GAPS_FOR_PERIOD or not 0 < (long_gap := np.quantile(gaps, 0.9)) < 2 * np.median(gaps):
        return list(streams)
    period, min_outage = np.median(gaps), max(8 * long_gap, _MIN_OUTAGE_NS)
    gaps = np.append(gaps, final_gap_ns if final_gap_ns > _MIN_FINAL_OUTAGE_NS else 0)
    missing = np.where((gaps > min_outage) & (gaps < _MAX_FILLED * period), np.rint(gaps / period) - 1, 0).astype(
        np.int64
    )
    if not 0 < missing.sum() < 2 * _MAX_FILLED:
        return list(streams)
    missing_before, preceding_row = np.cumsum(missing) - missing, np.repeat(np.arange(len(seq)), missing)
    position = 1 + np.arange(len(preceding_row)) - missing_before[preceding_row]

    def filled(stream: Stream) -> Stream:
        records, lost = stream.records.copy(), np.full(len(preceding_row), MISSING).astype(stream.records.dtype)
        records["seq"] += missing_before[np.searchsorted(seq, records["seq"])]
        lost["seq"] = seq[preceding_row] + missing_before[preceding_row] + position
        lost["sent_ns"] = sent[preceding_row] + (position * (gaps / (missing + 1))[preceding_row]).astype(np.int64)
        return replace(stream, records=np.concatenate((records, lost)))

    longest = format_duration(int(gaps[missing > 0].max()) / SECOND)
    message = (
        f"It fell silent {count_of(int(np.count_nonzero(missing)), 'time')}, for up to {longest}"
        f"{', and stayed so to the end' if missing[-1] else ''}. The {missing.sum():,} "
        "messages that its rate has room for count as lost, though they may never have been sent."
    )
    first, *others = map(filled, streams)
    return [replace(first, notes=(*first.notes, Finding("silence", "warning", message))), *others]
