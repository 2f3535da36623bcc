"""Build a stream's records from a log's rows: their order, their send times, and the messages that are missing."""

from __future__ import annotations

from typing import Iterable

import numpy as np
from numpy.typing import NDArray

from truelag.core.errors import TruelagError
from truelag.core.limits import LOSSES, MAX_STREAMS
from truelag.core.stream import Bools, Ints, Stream, make_records
from truelag.core.units import MISSING

_MIN_ROWS_PER_STEP, _MAX_STEPS = 16, 20


def arrival_order(times_ns: Ints, arrived: Bools) -> Ints:
    """Return the indices that put rows in a stream's order: by arrival time, with the lost ones last."""
    return np.argsort(np.where(arrived, times_ns, np.iinfo(np.int64).max), kind="stable")


def with_losses(
    seq: Ints, sent_ns: Ints | None, delay_ns: Ints, period_ns: int | None, where: str, **stamps: Ints | None
) -> NDArray[np.void]:
    """Return records of the given rows, followed by a lost row for each number that the counter skipped.

    Unknown send times are interpolated between the known ones or, if none is known, set `period_ns` apart. `stamps` are
    further columns, and `where` names the source in errors.
    """
    first = int(seq.min())
    span = int(seq.max()) - first + 1
    if span - len(seq) > LOSSES.allowed(len(seq)):
        raise TruelagError(
            f"{where}: the counter skips {span - len(seq):,} numbers, too many to be losses. Split the recording "
            "there or, in a table, name the real counter with --seq."
        )
    seen = np.zeros(span, dtype=bool)
    seen[seq - first] = True
    seq = np.concatenate((seq, first + np.flatnonzero(~seen)))

    def padded(column: Ints) -> Ints:
        return np.concatenate((column, np.full(len(seq) - len(column), MISSING)))

    if sent_ns is not None and np.any(sent_ns != MISSING):
        sent_ns = _interpolate_send_times(seq, padded(sent_ns), period_ns)
    else:
        sent_ns = None if period_ns is None else (seq - first) * period_ns
    raw = {name: padded(column) for name, column in stamps.items() if column is not None}
    return make_records(seq=seq, sent_ns=sent_ns, delay_ns=padded(delay_ns), **raw)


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


def _interpolate_send_times(seq: Ints, sent_ns: Ints, period_ns: int | None) -> Ints:
    """Fill in the MISSING send times in place, linearly by sequence number, and return them."""
    unknown = sent_ns == MISSING
    if unknown.any():
        numbers, first_copy = np.unique(seq[~unknown], return_index=True)
        times = sent_ns[~unknown][first_copy]
        step_ns = period_ns or (times[-1] - times[0]) / max(numbers[-1] - numbers[0], 1)
        overhang = seq[unknown] - np.clip(seq[unknown], numbers[0], numbers[-1])
        elapsed_ns = np.interp(seq[unknown], numbers, times - times[0]) + overhang * step_ns
        sent_ns[unknown] = times[0] + np.rint(elapsed_ns).astype(np.int64)
    return sent_ns


def remove_backward_steps(times: Ints, counter: Ints | None) -> Ints:
    """Return timestamps in file order with clear backward clock steps undone, or the same array if there are none.

    Two other causes of a fall are left alone: a late row, which is followed by a jump forward, and a second table in
    the same file, which starts near the first one's start.
    """
    gaps = np.diff(times)
    if len(gaps) < _MIN_ROWS_PER_STEP or np.any(times == MISSING) or (period := int(np.median(gaps))) <= 0:
        return times
    drops = np.flatnonzero(gaps < -4 * period)
    if len(drops) > min(_MAX_STEPS, len(gaps) // _MIN_ROWS_PER_STEP):
        return times
    correction = np.zeros_like(times)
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
