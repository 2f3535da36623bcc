"""Number a table's messages by its counter, or by their send times if it has none that can be trusted."""

from __future__ import annotations

import numpy as np

from truelag.core.counters import MAX_REORDERING, unwrap
from truelag.core.errors import TruelagError
from truelag.core.findings import Finding
from truelag.core.sequence import remove_backward_steps
from truelag.core.stream import Bools, Ints
from truelag.core.units import MISSING, count_of
from truelag.readers.tables.table import Table
from truelag.readers.tables.values import read_counter

_MIN_ROWS = 16
_MAX_REPEATS_SHARE, _MAX_FALLS_SHARE = 0.25, 0.4
_MIN_SKIPPED = 8  # fewer can be sent in a burst, with no time between them


def counted_numbers(
    table: Table, column: int | None, sent: Ints | None, received: Ints | None, delay: Ints, notes: list[Finding]
) -> Ints | None:
    """Return each row's sequence number from the counter, continued across wraps and restarts.

    Return None if there is no counter, or if it conflicts with the times, which adds the warning `loss-unknown`.
    """
    if column is None:
        return None
    counter = read_counter(table, column)
    if np.all(np.diff(counter) == 1):
        return counter
    if len(counter) > _MIN_ROWS and not np.ptp(counter):  # as in a ROS header whose seq nobody sets
        notes.append(Finding("unused-column", "info", f"The {table.label(column)} was not used, as it never changes."))
        return None
    order = _log_order(counter, sent, received)
    clocks = [times[order] for times in (sent, received) if times is not None]
    logged, restarts = unwrap(counter[order], delay[order], times_ns=clocks)
    steps = np.diff(logged)
    # A late message carries an old send time. One that is behind in the count and not in time is from another sender.
    strays = (steps < 0) & _gaps_exceed(clocks[0], 0) if clocks else np.zeros(len(steps), dtype=bool)
    _check_one_sender(table, column, logged, restarts + int(np.count_nonzero(strays)), is_timed=bool(clocks))
    if conflict := _find_conflict(logged, clocks, strays):
        row, problem = conflict
        message = (
            f"Loss is unknown: {table.label(column)} {problem}, as on {table.place(int(order[row]))}. If the table "
            "mixes several senders, keep the rows of one. If this is no count of messages, say --seq none."
        )
        notes.append(Finding("loss-unknown", "warning", message))
        return None
    if restarts:
        message = f"The counter starts again {count_of(restarts, 'time')}. Losses at those places cannot be seen."
        notes.append(Finding("counter-restart", "info", message))
    numbers = np.empty_like(logged)
    numbers[order] = logged
    return numbers


def ranks_in_send_order(sent: Ints | None, count: int) -> Ints:
    """Return each row's rank by send time. A row with no send time follows the row above it."""
    if sent is None or not (known := sent != MISSING).any():
        return np.arange(count)
    times = remove_backward_steps(sent[known], None)[np.maximum(np.cumsum(known) - 1, 0)]
    ranks = np.empty(count, dtype=np.int64)
    ranks[np.argsort(times, kind="stable")] = np.arange(count)
    return ranks


def _log_order(counter: Ints, sent: Ints | None, received: Ints | None) -> Ints:
    """Return the rows in the order of the file, unless the counter shows that someone has sorted them out of time."""
    in_file = np.arange(len(counter))
    breaks = np.count_nonzero(np.diff(counter) <= 0)
    if sent is None or received is None or not breaks:
        return in_file
    in_time = np.argsort(times := np.where(received == MISSING, sent, received), kind="stable")
    is_better = times.min() != MISSING and np.count_nonzero(np.diff(counter[in_time]) <= 0) < breaks
    return in_time if is_better else in_file


def _gaps_exceed(times: Ints, limit_ns: float | Ints) -> Bools:
    """Return which gaps between consecutive times are known, and are longer than the limit."""
    exceeds: Bools = (np.diff(times) > limit_ns) & (times[1:] != MISSING) & (times[:-1] != MISSING)
    return exceeds


def _check_one_sender(table: Table, column: int, numbers: Ints, falls: int, *, is_timed: bool) -> None:
    """Raise an error if the numbers repeat or fall back too often to be one sender's."""
    steps = np.diff(numbers)
    if not is_timed and len(numbers) > _MIN_ROWS and np.mean(steps < 0) > _MAX_FALLS_SHARE:
        raise TruelagError(
            f"{table.path}: {table.label(column)} goes up and down, as if the rows were sorted by another or mixed "
            "several topics. Sort them by it, or say --seq none."
        )
    repeats = int(np.count_nonzero(np.diff(np.sort(numbers, kind="stable")) == 0))
    if repeats + falls > max(_MAX_REPEATS_SHARE * len(numbers), 2):
        raise TruelagError(
            f"{table.path}: {table.label(column)} repeats or falls back in {min(repeats + falls, len(numbers)):,} of "
            f"{len(numbers):,} rows, too many to be duplicates. If the table mixes several topics or hosts, keep the "
            "rows of one. Otherwise name the counter with --seq, or say --seq none."
        )


def _find_conflict(numbers: Ints, clocks: list[Ints], strays: Bools) -> tuple[int, str] | None:
    """Return the first row at which the counter's gaps cannot be losses, and what it does there, or None."""
    if len(far_strays := np.flatnonzero(strays & (np.diff(numbers) < -MAX_REORDERING))) > 2:
        return int(far_strays[0]) + 1, "falls back while the send times go on"
    distinct, rows = np.unique(numbers, return_index=True)
    steps = np.diff(distinct)
    if len(steps) < _MIN_ROWS:
        return None
    if (usual := int(np.median(steps))) > 1 and np.mean(steps == usual) > 0.5 > 10 * np.mean(steps == 1):
        return int(rows[(steps == usual).argmax() + 1]), f"rises in steps of {usual:,}, like a clock or a thinned log"
    is_too_quick, is_timed = steps > _MIN_SKIPPED, np.zeros(len(steps), dtype=bool)
    for times in (clock[rows] for clock in clocks) if is_too_quick.any() else ():
        if len(periods := np.diff(times)[(steps == 1) & _gaps_exceed(times, -1)]):
            is_known = (times[1:] != MISSING) & (times[:-1] != MISSING)
            is_timed |= is_known
            is_too_quick &= ~_gaps_exceed(times, steps * np.quantile(periods, 0.1) / 4 - 1)
    if len(jumps := np.flatnonzero(is_too_quick & is_timed)):
        skipped = count_of(int(steps[jumps[0]]) - 1, "number")
        return int(rows[jumps[0] + 1]), f"skips {skipped} with no time to send them"
    return None
