"""From the lines of a log to a stream's records: counters that wrap, and the messages that are not there."""

from __future__ import annotations

from typing import Iterable

import numpy as np
from numpy.typing import NDArray

from truelag.core.errors import TruelagError
from truelag.core.limits import LOSSES, MAX_STREAMS
from truelag.core.stream import Bools, Ints, Stream, make_records
from truelag.core.units import MISSING

COUNTER_BITS = (8, 16, 32)
_ROWS_OF_A_RESTART = 3
_ROWS_PER_STEP, _MAX_STEPS = 16, 20
_MAX_OVERTAKEN = 50  # by how many messages the first of a log may have overtaken others


def unwrap(seq: Ints, delay_ns: Ints, *, in_send_order: bool = False) -> tuple[Ints, int]:
    """A counter that goes on rising where the logged one wraps or starts again, and how often it started again."""
    if not len(seq):
        return seq, 0
    steps = np.diff(seq)
    modulus = next((1 << bits for bits in COUNTER_BITS if seq.min() >= 0 and seq.max() < 1 << bits), None)
    if modulus:
        # A wrap goes from near the top to near the bottom, and a straggler from before it the other way.
        far = modulus - modulus // 8
        steps = steps + modulus * (steps <= -far) - modulus * ((steps >= far) & (np.cumsum(steps <= -far) > 0))
    unwrapped: Ints = np.concatenate(([seq[0]], seq[0] + np.cumsum(steps)))
    if np.all(steps >= 0):
        return unwrapped, 0
    numbers = unwrapped.tolist()
    seen: set[int] = set()  # of arrivals alone: a time-out may be followed by its late reply
    first = highest = numbers[0]
    shift = restarts = 0
    for at, (number, arrived) in enumerate(zip(numbers, (delay_ns != MISSING).tolist())):
        if at and number < numbers[at - 1]:
            # A straggler fills a hole, and a duplicate comes alone. After a restart the count goes on from there.
            following = numbers[at : at + _ROWS_OF_A_RESTART]
            counts_on = len(following) == _ROWS_OF_A_RESTART and following == sorted(set(following))
            if in_send_order or (
                counts_on and (len(seen.intersection(following)) > 1 or number < first - _MAX_OVERTAKEN)
            ):
                shift += highest + 1 - number
                seen, first, highest, restarts = set(), number, number, restarts + 1
        if arrived:
            seen.add(number)
        highest = max(highest, number)
        unwrapped[at] = number + shift
    return unwrapped, restarts


def arrival_order(times_ns: Ints, arrived: Bools) -> Ints:
    """The order of a stream's records: as they arrived, and the lost ones last."""
    return np.argsort(np.where(arrived, times_ns, np.iinfo(np.int64).max), kind="stable")


def with_losses(
    seq: Ints, sent_ns: Ints | None, delay_ns: Ints, period_ns: int | None, where: str, **stamps: Ints | None
) -> NDArray[np.void]:
    """The rows as they are, then a lost one for each number that the counter skipped.

    Send times that are not known lie evenly between those that are or, if none is, `period_ns` apart.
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
        sent_ns = _fill_in(seq, padded(sent_ns), period_ns)
    else:
        sent_ns = None if period_ns is None else (seq - first) * period_ns
    raw = {name: padded(column) for name, column in stamps.items() if column is not None}
    return make_records(seq=seq, sent_ns=sent_ns, delay_ns=padded(delay_ns), **raw)


def collect_within_limits(streams: Iterable[Stream], where: str) -> list[Stream]:
    """Those of one file. Give a generator: a few bytes stand for millions of losses, so it is stopped in time."""
    kept, lost = [], 0
    for stream in streams:
        kept.append(stream)
        lost += int(np.count_nonzero(stream.lost))
        if len(kept) > MAX_STREAMS or (len(kept) > 1 and lost > LOSSES.most):
            limit = f"{MAX_STREAMS:,} streams" if len(kept) > MAX_STREAMS else f"{LOSSES.most:,} lost messages"
            raise TruelagError(f"{where}: has over {limit}. Split it, or keep the streams that are needed.")
    return kept


def _fill_in(seq: Ints, sent_ns: Ints, period_ns: int | None) -> Ints:
    unknown = sent_ns == MISSING
    if unknown.any():
        numbers, first_copy = np.unique(seq[~unknown], return_index=True)
        times = sent_ns[~unknown][first_copy]
        pace = period_ns or (times[-1] - times[0]) / max(numbers[-1] - numbers[0], 1)
        beyond = seq[unknown] - np.clip(seq[unknown], numbers[0], numbers[-1])
        since_first = np.interp(seq[unknown], numbers, times - times[0]) + beyond * pace
        sent_ns[unknown] = times[0] + np.rint(since_first).astype(np.int64)
    return sent_ns


def remove_backward_steps(times: Ints, counter: Ints | None) -> Ints:
    """Stamps in a file's order, moved up where their clock was plainly stepped back. The same array if it never was.

    Late rows are followed by a leap forward again, and a second table in the same file starts near the first's start.
    """
    gaps = np.diff(times)
    if len(gaps) < _ROWS_PER_STEP or np.any(times == MISSING) or (usual := int(np.median(gaps))) <= 0:
        return times
    drops = np.flatnonzero(gaps < -4 * usual)
    if len(drops) > min(_MAX_STEPS, len(gaps) // _ROWS_PER_STEP):
        return times
    lift = np.zeros_like(times)
    for at in drops.tolist():
        drop, elapsed = -int(gaps[at]), int(times[at] - times[0])
        if counter is not None:
            stepped = 0 < counter[at + 1] - counter[at] <= _ROWS_PER_STEP
        else:
            stepped = abs(drop - elapsed) > abs(elapsed) / 5
        around = gaps[max(at - 1, 0) : at + 1 + drop // usual]
        if stepped and at + 1 < len(gaps) and around.max() < drop / 2:
            lift[at + 1 :] += drop + usual
    return times + lift if lift.any() else times
