"""Read a table of one path: a column of delays, or the send and receive times."""

from __future__ import annotations

import numpy as np

from truelag.core.counters import unwrap
from truelag.core.errors import TruelagError
from truelag.core.findings import Finding
from truelag.core.sequence import arrival_order, remove_backward_steps, with_losses
from truelag.core.stream import Bools, Ints, Stream
from truelag.core.stream_info import RTT
from truelag.core.units import MISSING, MS, SECOND, US, count_of, format_duration
from truelag.readers.exchanges import timestamp_resolution
from truelag.readers.options import Options
from truelag.readers.tables.columns import ONE_WAY_WORDS, ROUND_TRIP_WORDS, Columns, choose_columns, is_send_title
from truelag.readers.tables.table import Table
from truelag.readers.tables.values import (
    epoch_unit,
    guessed_unit_findings,
    has_own_unit,
    header_unit,
    may_be_thousands,
    read_counter,
    read_times,
    words,
)

_COARSE_NS = 100 * MS
_MAX_RELATIVE_NS = 86_400 * SECOND
_MIN_RUN_ROWS = 16
_MAX_REPEATS_SHARE = 0.25
_MIN_DELAYS, _MAX_SAMPLED_ROWS = 5, 100_000


def read(table: Table, options: Options) -> Stream:
    """Return the table's stream, named `rtt` if the delay column's title means a round trip, and otherwise `delay`."""
    columns, notes = choose_columns(table, options), list(table.notes)
    sent, received, delay = _read_time_columns(table, columns, options, notes)
    sent = sent if sent is not None and np.any(sent != MISSING) else None
    if sent is not None and sent[0] <= _MAX_RELATIVE_NS and (shift := _shift_appended_runs(sent, notes)).any():
        sent, received = sent + shift, None
    notes += empty_row_findings(table, delay == MISSING)
    counter = None if columns.seq is None else read_counter(table, columns.seq)
    monotonic_sent = None if sent is None else remove_backward_steps(sent, counter)
    seq = sequence_numbers(table, columns.seq, counter, monotonic_sent, delay, notes)

    rows = np.arange(len(seq))
    stepped = monotonic_sent is not sent or (
        received is not None and remove_backward_steps(received, counter) is not received
    )
    if sent is not None and not stepped:
        rows = arrival_order(sent + delay, (delay != MISSING) & (sent != MISSING))
    records = with_losses(
        seq[rows],
        None if sent is None else sent[rows],
        delay[rows],
        options.period_ns,
        table.path,
        received_ns=None if received is None else received[rows],
    )

    title = set(words(table.name(columns.delay))) if columns.delay is not None else ONE_WAY_WORDS
    kind = "round_trip" if title & ROUND_TRIP_WORDS else "one_way" if title & ONE_WAY_WORDS else None
    can_detect = {
        "lost": columns.seq is not None or np.any(delay == MISSING),
        "duplicates": columns.seq is not None,
        "reordered": columns.seq is not None or sent is not None,
    }
    taken = columns if sent is not None else columns._replace(sent=None, received=None)
    used = {role: table.name(at) or at + 1 for role, at in taken._asdict().items() if at is not None}
    return Stream(
        RTT if kind == "round_trip" else "delay",
        records,
        kind=kind,
        origin="imported",
        error_bound_s=0.0 if kind == "round_trip" else None,
        period_s=options.period_ns / SECOND if options.period_ns and sent is None else None,
        blind_to=tuple(what for what, seen in can_detect.items() if not seen),
        details={"format": "table", "columns": used},
        notes=tuple(notes),
    )


def _read_time_columns(
    table: Table, columns: Columns, options: Options, notes: list[Finding]
) -> tuple[Ints | None, Ints | None, Ints]:
    """Return each row's send time, receive time and delay, in nanoseconds. Either time is None if it is unknown."""
    if columns.delay is None:
        ends = [column for column in (columns.sent, columns.received) if column is not None]
        notes += guessed_unit_findings(table, ends[0], options.unit_ns)
        first, last = (
            read_times(table, at, _stated_unit(table, at, options, notes) or epoch_unit(table.head(at))) for at in ends
        )
        notes += check_resolution(table.path, first, last)
        return first, last, _difference(last, first)

    delay = _read_delays(table, columns.delay, options, notes)
    # Where the delays state their own unit, --unit can only be meant for the timestamps that were named.
    is_for_stamps = bool((options.sent or options.received) and header_unit(table.name(columns.delay)))
    sent, received = (
        _read_optional_timestamps(table, at, options, notes, is_for_stamps) for at in (columns.sent, columns.received)
    )
    if sent is not None and received is not None:
        notes += _check_agreement(delay, _difference(received, sent))
    elif (
        sent is not None and columns.sent is not None and not (options.sent or is_send_title(table.name(columns.sent)))
    ):
        # A bare time may be that of logging the reply. A sender has less jitter than a link, which decides it.
        if _interval_jitter(_difference(sent, delay)) < _interval_jitter(sent):
            sent, received = None, sent
        message = (
            f"The {table.label(columns.sent)} was taken as the time of {'arrival' if sent is None else 'sending'}, "
            "which gives the steadier sender. Say which it is with --sent or --received."
        )
        notes.append(Finding("guessed-column", "info", message))
    if sent is None and received is not None:
        sent = _difference(received, delay)
    return sent, received, delay


def _read_delays(table: Table, column: int, options: Options, notes: list[Finding]) -> Ints:
    """Return a column of delays in nanoseconds. Among otherwise positive delays, -1 marks a loss."""
    unit_ns = _stated_unit(table, column, options, notes)
    delay = read_times(table, column, unit_ns)
    if unit_ns and unit_ns <= US and may_be_thousands(table, column):
        message = (
            f"{table.head(column)[0]!r} was read with a decimal mark. If that separates thousands, save it without."
        )
        notes.append(Finding("decimal-mark", "warning", message))
    is_loss_marker = delay == -(unit_ns or 0)
    if (
        unit_ns
        and is_loss_marker.any()
        and np.all(is_loss_marker | (delay == MISSING) | (delay > 0))
        and not is_loss_marker.all()
    ):
        delay[is_loss_marker] = MISSING  # -1, with nothing near it
    return delay


def _shift_appended_runs(sent: Ints, notes: list[Finding]) -> Ints:
    """Return the shift, per row, that puts appended runs in sequence when each counts from its own start."""
    gaps, shift = np.diff(sent), np.zeros_like(sent)
    if (
        not len(gaps)
        or np.any(sent == MISSING)
        or sent.max() > _MAX_RELATIVE_NS
        or (median_gap := int(np.median(gaps))) <= 0
    ):
        return shift
    starts = np.flatnonzero((gaps < -_MIN_RUN_ROWS * median_gap) & (np.abs(sent[1:] - sent[0]) <= 2 * median_gap))
    shift[starts + 1] = median_gap - gaps[starts]
    if len(starts):
        notes.append(Finding("pooled-runs", "info", f"Its times show {len(starts) + 1:,} runs, taken as one."))
    return np.cumsum(shift)


def empty_row_findings(table: Table, is_empty: Bools) -> list[Finding]:
    """Return a finding about the rows that have no value and count as lost, if there are any."""
    if not is_empty.any():
        return []
    rows, place = count_of(int(is_empty.sum()), "row"), table.place(int(is_empty.argmax()))
    message = f"{rows} with no value, the first on {place}, counted as lost."
    if is_empty.mean() > _MAX_REPEATS_SHARE and len(is_empty) > _MIN_RUN_ROWS:
        return [Finding("empty-cells", "warning", f"{message} If they are of other events or topics, delete them.")]
    return [Finding("empty-cells", "info", message)]


def check_resolution(path: str, sent: Ints, received: Ints) -> list[Finding]:
    """Return a warning if the timestamps are no finer than the delays, as after a spreadsheet has saved them.

    Raise an error if they are so coarse that most delays are zero.
    """
    delays = _difference(received, sent)[:_MAX_SAMPLED_ROWS]
    step, delays = max(timestamp_resolution(sent), timestamp_resolution(received)), np.abs(delays[delays != MISSING])
    if len(delays) < _MIN_DELAYS or step == 1 or np.median(delays) > step:
        return []
    if step >= _COARSE_NS and not np.median(delays):
        raise TruelagError(
            f"{path}: its stamps are too coarse for any delay to show. A spreadsheet rounds them when it saves. Use "
            "the original file, or name a column of delays with --delay."
        )
    message = f"The stamps go in steps of {format_duration(step / SECOND)}, and each delay may be off by as much."
    return [Finding("coarse-stamps", "warning", message)]


def _stated_unit(table: Table, column: int, options: Options, notes: list[Finding]) -> int | None:
    """Return a column's unit in nanoseconds, from its title or else from --unit. Warn if the two differ."""
    stated = header_unit(table.name(column))
    if stated and options.unit_ns and stated != options.unit_ns:
        message = f"The {table.label(column)} states its own unit, so --unit was not applied to it."
        notes.append(Finding("unit-ignored", "warning", message))
    return stated or options.unit_ns


def _read_optional_timestamps(
    table: Table, column: int | None, options: Options, notes: list[Finding], is_for_stamps: bool
) -> Ints | None:
    """Return the timestamps that stand beside a delay column, or None.

    The delays can do without them, so doubtful ones are left out, with a finding.
    """
    if column is None:
        return None
    unit = (
        header_unit(table.name(column))
        or (options.unit_ns if is_for_stamps else None)
        or epoch_unit(table.head(column))
    )
    # --unit is the delay's. Times since the start, in a column that we only guessed, may well have another.
    if unit is None and options.sent is None and options.received is None and not has_own_unit(table.head(column)):
        problem = "is no ISO date, and has no unit. Put one in its header, like time_s"
    else:
        stamps = read_times(table, column, unit or options.unit_ns)
        gaps = np.diff(stamps[stamps != MISSING])
        if not gaps.any() or np.median(gaps) or np.gcd.reduce(gaps) < _COARSE_NS:
            return stamps
        problem = "is too coarse to tell most messages apart"
    notes.append(Finding("unused-column", "info", f"The {table.label(column)} was not used, as it {problem}."))
    return None


def _interval_jitter(times: Ints) -> float:
    """Return the mean absolute change between consecutive intervals, in nanoseconds."""
    changes = np.abs(np.diff(times[times != MISSING], 2).astype(np.float64))
    return float(changes.mean()) if len(changes) else np.inf


def _difference(later: Ints, earlier: Ints) -> Ints:
    """Return `later - earlier`, or MISSING where either is."""
    return np.where((later == MISSING) | (earlier == MISSING), MISSING, later - earlier)


def _check_agreement(delay: Ints, stamped: Ints) -> list[Finding]:
    """Return a warning if the median delay is over 10% away from that of the timestamps' differences."""
    both = (delay != MISSING) & (stamped != MISSING)
    if not both.any():
        return []
    one, other = np.median(delay[both]) / SECOND, np.median(stamped[both]) / SECOND
    if abs(one - other) <= 0.1 * abs(one):
        return []
    message = (
        f"The delay column was used, with a median of {format_duration(one)}, but received minus sent gives "
        f"{format_duration(other)}. Check the unit, or use the stamps with --sent and --received."
    )
    return [Finding("columns-disagree", "warning", message)]


def sequence_numbers(
    table: Table, column: int | None, counter: Ints | None, sent: Ints | None, delay: Ints, notes: list[Finding]
) -> Ints:
    """Return each row's sequence number: the unwrapped counter if there is one, or else its rank in send order."""
    timed = sent is not None and not np.any(sent == MISSING)
    order = np.argsort(sent, kind="stable") if sent is not None and timed else np.arange(len(table))
    numbers = np.empty(len(order), dtype=np.int64)
    if counter is None or column is None:
        numbers[order] = np.arange(len(order))
        return numbers
    counter = counter[order]
    numbers[order], restarts = unwrap(
        counter, delay[order], in_send_order=sent is not None and timed and _has_no_ties(sent, counter)
    )
    repeats = int(np.count_nonzero(np.diff(np.sort(numbers, kind="stable")) == 0))
    if not timed and len(numbers) > _MIN_RUN_ROWS and np.mean(np.diff(counter) < 0) > 0.4:
        raise TruelagError(
            f"{table.path}: {table.label(column)} goes up and down, as if the rows were sorted by another or mixed "
            "several topics. Sort them by it, or say --seq none."
        )
    if repeats + restarts > max(_MAX_REPEATS_SHARE * len(numbers), 2):
        raise TruelagError(
            f"{table.path}: {table.label(column)} repeats or falls back in {repeats + restarts:,} of "
            f"{len(numbers):,} rows, too many to be duplicates. If the table mixes several topics or hosts, keep the "
            "rows of one. Otherwise name the counter with --seq, or say --seq none."
        )
    if restarts:
        message = f"The counter starts again {count_of(restarts, 'time')}. Losses at those places cannot be seen."
        notes.append(Finding("counter-restart", "info", message))
    return numbers


def _has_no_ties(sent: Ints, counter: Ints) -> bool:
    """Return whether sorting by send time gives the true order, with no ties between different messages."""
    ties = np.diff(np.sort(sent, kind="stable")) == 0
    return not np.any(np.diff(counter)[ties])
