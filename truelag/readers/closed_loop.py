"""Detect and correct coordinated omission: a sender that waits for each reply shows a long stall as one sample."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from truelag.core.errors import TruelagError
from truelag.core.stream import Stream, make_records
from truelag.core.units import MISSING, MS, SECOND

_MAX_RESTORED = 50_000_000
_MAX_SAMPLED_GAPS = 100_000


def restore_omitted(stream: Stream, period_ns: int | None, where: str) -> Stream:
    """Return the stream with the messages that were due while the sender waited.

    Each is taken to arrive when the stall ended.
    """
    sent, delays = stream.sent_ns, stream.delay_ns
    if sent is None:
        raise TruelagError(f"{where}: --closed-loop needs the time between messages. Give it like --period 100ms.")
    if stream.lost.all():
        return stream
    period = period_ns or max(int(np.median(np.diff(sent))) if len(sent) > 1 else 0, 1)
    skipped = np.maximum(np.where(stream.lost, 0, delays) - 1, 0) // period
    if stream.period_s is None:  # real send times say how many were skipped after all
        skipped[:-1] = np.clip(np.rint(np.diff(sent) / period) - 1, 0, skipped[:-1])
    if skipped.sum() > _MAX_RESTORED:
        raise TruelagError(f"{where}: --closed-loop would add {skipped.sum():,} messages. Check --unit and --period.")
    original = np.repeat(np.arange(len(delays)), skipped + 1)
    seq = np.arange(len(original), dtype=np.int64)
    waited = (seq - np.searchsorted(original, original)) * period
    median_ns = int(np.median(delays[~stream.lost]))
    records = make_records(
        seq=seq,
        sent_ns=sent[original] + waited if stream.period_s is None else seq * period,
        delay_ns=np.where(waited > 0, np.maximum(delays[original] - waited, median_ns), delays[original]),
        restored=(waited > 0).astype(np.int64),
    )
    return replace(stream, records=records, blind_to=(*stream.blind_to, "duplicates", "reordered"))


def hidden_stalls(stream: Stream) -> int:
    """Return how many long delays held the sender up, if nearly all of them did, and otherwise 0.

    On an open loop, the messages behind a stalled one are sent on time and are late too. On a closed one, the next
    message is sent only after the reply, and is not late.
    """
    if stream.origin != "imported" or stream.has("restored") or stream.lost.all() or len(stream) < 3:
        return 0
    if stream.info.format in ("ping", "fping") and not stream.blind_to:  # a ping that numbers its probes does not wait
        return 0
    if stream.info.is_captured:  # a DDS writer awaits no reply, though its host may hold up both it and its packet
        return 0
    sent, delays = stream.sent_ns, stream.delay_ns
    median_ns = stream.ranked_ns.median()
    if sent is not None and stream.period_s is None:
        gaps = np.diff(sent)
        long = delays[:-1] > max(3 * np.median(gaps[:: len(gaps) // _MAX_SAMPLED_GAPS | 1]), 3 * median_ns)
        held_up = gaps >= delays[:-1]
    else:
        long = delays[:-1] > max(3 * stream.period_s * SECOND if stream.period_s else 200 * MS, 10 * median_ns)
        held_up = (delays[1:] != MISSING) & (delays[1:] < delays[:-1] / 10)
    count = int(np.count_nonzero(long & held_up))
    return count if count >= 0.7 * np.count_nonzero(long) else 0
