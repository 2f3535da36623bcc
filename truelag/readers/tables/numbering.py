"""Number a table's messages by its counter, or by their send times if it has none that can be trusted."""

from __future__ import annotations

import numpy as np

from truelag.core.columns.lazy import apply
from truelag.core.counters import MAX_REORDERING, unwrap, usual_gaps
from truelag.core.errors import TruelagError
from truelag.core.findings import Finding
from truelag.core.sequence import remove_backward_steps
from truelag.core.stream import Floats, Ints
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
    if counter[-1] - counter[0] == len(counter) - 1 and np.all(counter[1:] > counter[:-1]):
        return counter
    if len(counter) > _MIN_ROWS and not np.ptp(counter):  # as in a ROS header whose seq nobody sets
        notes.append(Finding("unused-column", "info", f"The {table.label(column)} was not used, as it never changes."))
        return None
    order = _log_order(counter, sent, received)
    clocks = [times[order] for times in (sent, received) if times is not None]
    logged, restarts = unwrap(counter[order], delay[order], times_ns=clocks)
    falls = np.flatnonzero(logged[1:] < logged[:-1])
    # A late message carries an old send time. One that is behind in the count and not in time is from another sender.
    strays = falls[_gaps(clocks[0], falls, falls + 1) > 0] if clocks else falls[:0]
    by_number = np.argsort(logged, kind="stable")
    steps = apply(logged.__getitem__, by_number).diff().to_array()
    if not clocks and len(logged) > _MIN_ROWS and len(falls) > _MAX_FALLS_SHARE * len(steps):
        raise TruelagError(
            f"{table.path}: {table.label(column)} goes up and down, as if the rows were sorted by another or mixed "
            "several topics. Sort them by it, or say --seq none."
        )
    if (repeats := len(steps) - np.count_nonzero(steps) + restarts + len(strays)) > max(
        _MAX_REPEATS_SHARE * len(logged), 2
    ):
        raise TruelagError(
            f"{table.path}: {table.label(column)} repeats or falls back in {min(repeats, len(logged)):,} of "
            f"{len(logged):,} rows, too many to be duplicates. If the table mixes several topics or hosts, keep the "
            "rows of one. Otherwise name the counter with --seq, or say --seq none."
        )
    if conflict := _find_strays(logged, strays) or _find_false_gaps(logged, by_number, steps, clocks):
        row, problem = conflict
        place = table.place(int(np.arange(len(table))[order][row]))
        message = (
            f"Loss is unknown: {table.label(column)} {problem}, as on {place}. If the table mixes several senders, "
            "keep the rows of one. If this is no count of messages, say --seq none."
        )
        notes.append(Finding("loss-unknown", "warning", message))
        return None
    if restarts:
        message = f"The counter starts again {count_of(restarts, 'time')}. Losses at those places cannot be seen."
        notes.append(Finding("counter-restart", "info", message))
    counter[order] = logged
    return counter


def ranks_in_send_order(sent: Ints | None, count: int) -> Ints:
    """Return each row's rank by send time. A row with no send time follows the row above it."""
    if sent is None or not (known := sent != MISSING).any():
        return np.arange(count, dtype=np.int64)
    times = remove_backward_steps(sent[known], None)[np.maximum(np.cumsum(known) - 1, 0)]
    ranks = np.empty(count, dtype=np.int64)
    ranks[np.argsort(times, kind="stable")] = np.arange(count)
    return ranks


def _log_order(counter: Ints, sent: Ints | None, received: Ints | None) -> Ints | slice:
    """Return the rows in the order of the file, unless the counter shows that someone has sorted them out of time."""
    falls = np.flatnonzero(counter[1:] < counter[:-1])
    if sent is None or received is None or not np.any(_gaps(received, falls, falls + 1) < 0):
        return slice(None)
    in_time = np.argsort(times := np.where(received == MISSING, sent, received), kind="stable")
    breaks, breaks_in_time = (np.count_nonzero(np.diff(numbers) <= 0) for numbers in (counter, counter[in_time]))
    return in_time if times.min() != MISSING and breaks_in_time < breaks else slice(None)


def _gaps(times: Ints, first: Ints, second: Ints) -> Floats:
    """Return the time from each of the rows `first` to each of `second`, or NaN where either has none."""
    return np.where((times[first] == MISSING) | (times[second] == MISSING), np.nan, times[second] - times[first])


def _find_strays(numbers: Ints, strays: Ints) -> tuple[int, str] | None:
    """Return the first row of a second sender and what the counter does there, given the rows before such falls."""
    far = strays[numbers[strays] - numbers[strays + 1] > MAX_REORDERING]
    return (int(far[0]) + 1, "falls back while the send times go on") if len(far) > 2 else None


def _find_false_gaps(numbers: Ints, order: Ints, steps: Ints, clocks: list[Ints]) -> tuple[int, str] | None:
    """Return the first row after a gap that cannot be a loss and what the counter does there, or None.

    `order` sorts the numbers, and `steps` are the differences between the sorted ones.
    """
    if (count := np.count_nonzero(steps)) < _MIN_ROWS:
        return None
    if np.count_nonzero(steps == 1) < count / 20:
        usual = int(np.median(steps[steps > 0]))
        if np.count_nonzero(steps == usual) > count / 2:
            return int(
                order[(steps == usual).argmax() + 1]
            ), f"rises in steps of {usual:,}, like a clock or a thinned log"
    jumps = np.flatnonzero(steps > _MIN_SKIPPED)
    has_time, is_timed = np.zeros((2, len(jumps)), dtype=bool)
    for times in clocks:
        if len(periods := usual_gaps(numbers, times)):
            gaps = _gaps(times, order[jumps], order[jumps + 1])
            is_timed |= ~np.isnan(gaps)
            has_time |= gaps >= steps[jumps] * np.quantile(periods, 0.1) / 4
    for jump in jumps[is_timed & ~has_time][:1].tolist():
        return int(order[jump + 1]), f"skips {count_of(int(steps[jump]) - 1, 'number')} with no time to send them"
    return None
