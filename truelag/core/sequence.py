"""Build a stream's records from a log's rows: their order, their send times, and the messages that are missing."""

from __future__ import annotations

from typing import Iterable

import numpy as np
from numpy.typing import NDArray

from truelag.core.columns.lazy import Column, apply, block_ranges
from truelag.core.errors import TruelagError
from truelag.core.limits import LOSSES, MAX_STREAMS
from truelag.core.stream import Bools, Ints, Stream
from truelag.core.units import MISSING

_MIN_ROWS_PER_STEP, _MAX_STEPS = 16, 20
_MAX_SAMPLED_GAPS = 100_000


def arrival_order(times_ns: Ints, arrived: Bools) -> Ints:
    """Return the indices that put rows in a stream's order: by arrival time, with the lost ones last."""
    return np.argsort(times_ns if arrived.all() else np.where(arrived, times_ns, np.iinfo(np.int64).max), kind="stable")


def first_copies(seq: Ints, is_kept: Bools) -> Ints:
    """Return the first kept row of each number, in the order of the numbers."""
    rows = np.argsort(seq, kind="stable")
    rows = rows if is_kept.all() else rows[is_kept[rows]]
    is_first = np.append(True, apply(seq.__getitem__, rows).diff() != 0)
    return rows if is_first.all() else rows[is_first]


def with_losses(
    seq: Ints,
    sent_ns: Ints | None,
    delay_ns: Ints,
    period_ns: int | None,
    where: str,
    order: Ints | None = None,
    /,
    **stamps: Ints | None,
) -> NDArray[np.void]:
    """Return records of the given rows, followed by a lost row for each number that the counter skipped.

    Unknown send times are interpolated between the known ones or, if none is known, set `period_ns` apart. `stamps` are
    further columns, `where` names the source in errors, and `order` rearranges the rows.
    """
    first = int(seq.min())
    span = int(seq.max()) - first + 1
    if span - len(seq) > LOSSES.allowed(len(seq)):
        raise TruelagError(
            f"{where}: the counter skips {span - len(seq):,} numbers, too many to be losses. Split the recording "
            "there or, in a table, name the real counter with --seq."
        )
    seen = np.zeros(span, dtype=bool)
    for begin, end in block_ranges(len(seq)):
        seen[seq[begin:end] - first] = True
    count, skipped = len(seq), first + np.flatnonzero(~seen)
    has_sent = sent_ns is not None and sent_ns.max() != MISSING
    given = {
        "seq": seq,
        "sent_ns": sent_ns if has_sent else None if period_ns is None else seq,
        "delay_ns": delay_ns,
        **stamps,
    }
    columns = {name: values for name, values in given.items() if values is not None}
    records = np.empty(count + len(skipped), dtype=[(name, "<i8") for name in columns])
    for begin, end in block_ranges(count):  # so that no rearranged column is ever in memory whole
        rows = slice(begin, end) if order is None else order[begin:end]
        for name, values in columns.items():
            records[name][begin:end] = values[rows]
    for name in columns:
        records[name][count:] = skipped if name == "seq" else MISSING
    if has_sent:
        _interpolate_send_times(records["seq"], range(first, first + span), records["sent_ns"], period_ns)
    elif period_ns is not None:
        records["sent_ns"] = (records["seq"] - first) * period_ns
    return records


def collect_within_limits(streams: Iterable[Stream], where: str) -> list[Stream]:
    """Return one file's streams as a list, and raise an error if they exceed the limits on streams or losses.

    Pass a generator: a few bytes can stand for millions of losses, so reading must stop early.
    """
    kept, lost = [], 0
    for stream in streams:
        kept.append(stream)
        lost += int(np.count_nonzero(stream.lost))
        if len(kept) > MAX_STREAMS or (len(kept) > 1 and lost > LOSSES.most):
            limit = f"{MAX_STREAMS:,} streams" if len(kept) > MAX_STREAMS else f"{LOSSES.most:,} lost messages"
            raise TruelagError(f"{where}: has over {limit}. Split it, or keep the streams that are needed.")
    return kept


def _interpolate_send_times(seq: Ints, span: range, sent_ns: Ints, period_ns: int | None) -> None:
    """Fill in the MISSING send times in place, linearly by sequence number. `span` holds all the numbers."""
    if len(unknown := np.flatnonzero(sent_ns == MISSING)):
        is_near = np.zeros(len(span) + 2, dtype=bool)  # only the known rows on either side of a gap matter
        places = seq[unknown] - (span.start - 1)
        is_near[places - 1] = is_near[places] = is_near[places + 1] = is_near[[1, -2]] = True
        rows = apply(is_near.__getitem__, Column.of(seq) - (span.start - 1)).flatnonzero()
        rows = rows[sent_ns[rows] != MISSING]
        rows = rows[first_copies(seq[rows], np.ones(len(rows), dtype=bool))]
        numbers, times = seq[rows], sent_ns[rows]
        step_ns = period_ns or (times[-1] - times[0]) / max(numbers[-1] - numbers[0], 1)
        overhang = seq[unknown] - np.clip(seq[unknown], numbers[0], numbers[-1])
        elapsed_ns = np.interp(seq[unknown], numbers, times - times[0]) + overhang * step_ns
        sent_ns[unknown] = times[0] + np.rint(elapsed_ns).astype(np.int64)


def remove_backward_steps(times: Ints, counter: Ints | None) -> Ints:
    """Return timestamps in file order with clear backward clock steps undone, or the same array if there are none.

    Two other causes of a fall are left alone: a late row, which is followed by a jump forward, and a second table in
    the same file, which starts near the first one's start.
    """
    gaps = np.diff(times)
    sample = gaps[:: len(gaps) // _MAX_SAMPLED_GAPS | 1]
    if len(gaps) < _MIN_ROWS_PER_STEP or np.any(times == MISSING) or (period := int(np.median(sample))) <= 0:
        return times
    drops = np.flatnonzero(gaps < -4 * period)
    if not 0 < len(drops) <= min(_MAX_STEPS, len(gaps) // _MIN_ROWS_PER_STEP):
        return times
    correction = np.zeros(len(times), dtype=np.int64)  # which takes no memory until it is written
    for at in drops.tolist():
        drop, elapsed = -int(gaps[at]), int(times[at] - times[0])
        if counter is not None:
            stepped = 0 < counter[at + 1] - counter[at] <= _MIN_ROWS_PER_STEP
        else:
            stepped = abs(drop - elapsed) > abs(elapsed) / 5
        around = gaps[max(at - 1, 0) : at + 1 + drop // period]
        if stepped and at + 1 < len(gaps) and around.max() < drop / 2:
            correction[at + 1 :] += drop + period
    return times + correction if correction.any() else times
