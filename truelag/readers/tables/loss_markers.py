"""Tell which of a table's rows mark a lost message."""

from __future__ import annotations

import numpy as np

from truelag.core.findings import Finding
from truelag.core.stream import Bools, Ints
from truelag.core.units import MISSING, MS, count_of
from truelag.readers.tables.columns import Columns
from truelag.readers.tables.table import Table
from truelag.readers.tables.values import read_labels, words

_STATUS_WORDS = {"status", "result", "outcome"}
_ARRIVED_WORDS = {
    *("ok", "okay", "success", "successful", "succeeded", "received", "delivered", "arrived", "replied", "reply"),
    *("answered", "ack", "acked", "pass", "passed", "good", "done", "late", "dup", "duplicate"),
}
_LOST_WORDS = {
    *("lost", "loss", "drop", "dropped", "timeout", "timedout", "timed", "unreachable", "missing", "expired"),
    *("fail", "failed", "failure", "error", "err", "exceeded", "refused"),
}
_TITLE_FILLER = {"is", "was", "out", "code", "flag", "packet", "message", "msg", "request", "ping", "probe", "rx"}
_NEGATIONS = {"no", "not"}
_TRUTH = {
    **dict.fromkeys(("1", "1.0", "true", "yes", "y", "t"), True),
    **dict.fromkeys(("0", "0.0", "false", "no", "n", "f"), False),
}
_MAX_LABELS = 50
# The values, in a column's own unit, that programs write for "none": all nines, or the greatest of an integer type.
_SENTINELS = (*(10**digits - 1 for digits in range(3, 10)), 2**15 - 1, 2**16 - 1, 2**31 - 1, 2**32 - 1)
_LOWEST_DELAYS = 10
_MIN_ROWS, _MAX_EMPTY_SHARE = 16, 0.25


def sentinel_delays(delay: Ints, unit_ns: int | None) -> Bools:
    """Return which delays are a stand-in for "none": 0, -1 or a value like 9999, far from all the real ones."""
    is_sentinel = np.zeros(len(delay), dtype=bool)
    known = delay[delay != MISSING]
    if not len(known) or not unit_ns:
        return is_sentinel
    positive = known[known > 0] if known.min() <= 0 else known
    if not len(positive):
        return is_sentinel
    negative, top = np.unique(known[known < 0]), int(positive.max())
    has_marker = len(negative) == 1 and -int(negative[0]) / unit_ns in (1, *_SENTINELS)
    if len(positive) < len(known) and len(negative) <= has_marker:
        if _is_far_from_zero(positive):
            is_sentinel |= delay == 0
        # Among real zeros, -1 may be a real delay too, if the delays go in steps as large.
        if has_marker and (is_sentinel.any() or not np.any(known == 0) or np.gcd.reduce(positive) < -negative[0]):
            is_sentinel |= delay == negative[0]
    if top / unit_ns in _SENTINELS and len(rest := positive[positive < top]) and top > 2 * rest.max():
        is_sentinel |= delay == top
    return is_sentinel


def _is_far_from_zero(positive: Ints) -> bool:
    """Return whether zero is too far below these delays to be one of them, by their spread and their resolution."""
    if len(positive) < _LOWEST_DELAYS:
        return False
    lowest = np.sort(np.partition(positive, _LOWEST_DELAYS - 1)[:_LOWEST_DELAYS])
    return bool(lowest[0] > lowest[-1] - lowest[0] and lowest[0] > 3 * np.gcd.reduce(positive))


def sentinel_times(times: Ints, unit_ns: int | None) -> Bools:
    """Return which timestamps are 0 or -1 for "never", and not the start of their clock or its wrap."""
    is_marker: Bools = (times == 0) | (times == -(unit_ns or 0))
    rows = np.flatnonzero(~is_marker & (times != MISSING)) if is_marker.any() else ()
    if len(rows) < 2:
        return is_marker & False
    marked = np.flatnonzero(is_marker)
    after = np.searchsorted(rows, marked)
    before_ns = np.where(after > 0, times[rows[after - 1]], MISSING)
    after_ns = np.where(after < len(rows), times[rows[np.minimum(after, len(rows) - 1)]], np.iinfo(np.int64).max)
    is_start = (before_ns <= 0) & (after_ns <= 3 * np.median(np.abs(np.diff(times[rows]))))
    is_wrap = (after_ns < before_ns // 2) & (times[marked] == 0)
    is_marker[marked[is_start | is_wrap]] = False
    return is_marker


def sentinel_findings(table: Table, column: int, is_sentinel: Bools) -> list[Finding]:
    """Return a finding about the rows whose value was taken as a marker of loss, if there are any."""
    if not is_sentinel.any():
        return []
    row = int(is_sentinel.argmax())
    message = (
        f"{count_of(int(is_sentinel.sum()), 'row')} with a stand-in for no value in {table.label(column)}, like "
        f"{table.cells(column)[row]!r} on {table.place(row)}, counted as lost."
    )
    return [Finding("empty-cells", "info", message)]


def time_out_findings(table: Table, columns: Columns, delay: Ints) -> list[Finding]:
    """Return a warning if the longest delays all have one round value, as time-outs do, and no status explains them."""
    top = int(delay.max(initial=0))
    if top <= 0 or top % (100 * MS) or columns.delay is None:
        return []
    is_top, rest = delay == top, delay[(delay != MISSING) & (delay < top)]
    has_status = any(status_polarity(table.name(column)) is not None for column in range(table.width))
    if has_status or is_top.sum() < 3 or len(np.unique(rest[:1000])) < _MIN_ROWS or top < 5 * rest.max():
        return []
    row = int(is_top.argmax())
    message = (
        f"Loss is unknown: {count_of(int(is_top.sum()), 'row')} have exactly {table.cells(columns.delay)[row]!r}, as "
        f"on {table.place(row)}, which may be a time-out. If so, write 'timeout' there."
    )
    return [Finding("loss-unknown", "warning", message)]


def empty_row_findings(table: Table, is_empty: Bools) -> list[Finding]:
    """Return a finding about the rows that have no value and count as lost, if there are any."""
    if not is_empty.any():
        return []
    rows, place = count_of(int(is_empty.sum()), "row"), table.place(int(is_empty.argmax()))
    message = f"{rows} with no value, the first on {place}, counted as lost."
    if is_empty.mean() > _MAX_EMPTY_SHARE and len(is_empty) > _MIN_ROWS:
        return [Finding("empty-cells", "warning", f"{message} If they are of other events or topics, delete them.")]
    return [Finding("empty-cells", "info", message)]


def read_status(table: Table, columns: Columns, delay: Ints, notes: list[Finding]) -> Bools | None:
    """Return which rows a status column marks as lost, or None if the table has no such column.

    A label that is not a known word marks a loss if its rows have no delays of their own. Otherwise loss is unknown,
    which adds the warning `loss-unknown`.
    """
    marked = None
    for column in range(table.width):
        if column in columns or (polarity := status_polarity(table.name(column))) is None:
            continue
        labels, codes = read_labels(table, column)
        verdicts = [_means_lost(label, polarity) for label in labels[: _MAX_LABELS + 1]]
        if len(labels) > _MAX_LABELS or (polarity and not _is_flag(verdicts, labels, codes, delay)):
            continue
        for code in (code for code, verdict in enumerate(verdicts) if verdict is None):
            verdicts[code] = _has_no_delays(delay, codes == code) or None
        unknown = [code for code, verdict in enumerate(verdicts) if verdict is None]
        if len(unknown) == len(labels) and _are_modes(labels, codes, delay):
            continue
        if unknown and False not in verdicts:  # the commonest label is then that of success
            unknown.remove(max(unknown, key=np.bincount(codes).__getitem__))
        if unknown:
            message = (
                f"Loss is unknown: {table.label(column)} says {labels[unknown[0]]!r}, as on "
                f"{table.place(int(np.argmax(codes == unknown[0])))}, which may mean lost. Write 'ok' or 'lost' there."
            )
            notes.append(Finding("loss-unknown", "warning", message))
        is_lost = np.array([bool(verdict) for verdict in verdicts])[codes]
        says_arrived = np.array([verdict is False and bool(label) for verdict, label in zip(verdicts, labels)])[codes]
        if polarity >= 0 and columns.delay is not None and (conflicts := says_arrived & (delay == MISSING)).any():
            row = int(conflicts.argmax())
            message = (
                f"Loss is unknown: {table.label(column)} says {labels[codes[row]]!r} on {table.place(row)}, which has "
                "no delay. Write 'lost' there, or delete such rows."
            )
            notes.append(Finding("loss-unknown", "warning", message))
        if is_lost.any():
            row = int(is_lost.argmax())
            message = (
                f"By {table.label(column)}, {count_of(int(is_lost.sum()), 'row')} counted as lost, like "
                f"{labels[codes[row]]!r} on {table.place(row)}."
            )
            notes.append(Finding("guessed-column", "info", message))
        if is_lost.any() or False in verdicts:
            marked = is_lost if marked is None else marked | is_lost
    return marked


def status_polarity(title: str) -> int | None:
    """Return 1 for a title like `received`, -1 for one like `lost`, 0 for one like `status`, and otherwise None."""
    own = set(words(title)) - _TITLE_FILLER
    for polarity, known in (
        (0, _STATUS_WORDS),
        (1, _ARRIVED_WORDS - {"late", "dup", "duplicate", "done"}),
        (-1, _LOST_WORDS),
    ):
        if own and own <= known | _STATUS_WORDS:
            return polarity
    return None


def _means_lost(label: str, polarity: int) -> bool | None:
    """Return whether a label says that a message was lost, under a title of this polarity, or None if it is unknown."""
    said, truth = set(words(label)), _TRUTH.get(label.lower())
    if polarity and truth is not None:
        return truth == (polarity < 0)
    if polarity < 0 and (not label or said == {"none"}):
        return False
    if truth is not None and label.isalpha():
        return not truth
    if said & _LOST_WORDS:
        return not said & _NEGATIONS
    return bool(said & _NEGATIONS) if said & _ARRIVED_WORDS else None


def _is_flag(verdicts: list[bool | None], labels: list[str], codes: Ints, delay: Ints) -> bool:
    """Return whether a column like `lost` or `error` speaks of each row, and is no running total or measurement."""
    if not any(label[:1].isdigit() for label in labels):
        return True
    if None in verdicts:
        return all(verdict is False or _has_no_delays(delay, codes == code) for code, verdict in enumerate(verdicts))
    is_lost = np.array(verdicts)[codes]
    return not is_lost.any() or bool(np.any(is_lost[:-1] & ~is_lost[1:])) or _has_no_delays(delay, is_lost)


def _are_modes(labels: list[str], codes: Ints, delay: Ints) -> bool:
    """Return whether unknown labels are a program's modes, like `walk` and `stand`: words whose delays are alike."""
    if not all(label and not any(map(str.isdigit, label)) for label in labels) or np.any(delay == MISSING):
        return False
    groups = [delay[codes == code] for code in np.unique(codes)]
    return bool(max(group.min() for group in groups) < min(group.max() for group in groups))


def _has_no_delays(delay: Ints, rows: Bools) -> bool:
    """Return whether these rows have no delay, or all have one value that no other row has, such as a time-out."""
    values = np.unique(delay[rows & (delay != MISSING)])
    if len(values) != 1:
        return not len(values)
    others = delay[~rows & (delay != MISSING)]
    is_outside = len(others) > 1 and np.ptp(others) > 0 and not others.min() <= values[0] <= others.max()
    return bool(is_outside and (values[0] <= 0 or np.count_nonzero(rows) > 1))
