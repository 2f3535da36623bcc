"""A table of one path: a delay column, or the times sent and received."""

from __future__ import annotations

import numpy as np

from truelag.core.counters import unwrap
from truelag.core.errors import TruelagError
from truelag.core.findings import Finding
from truelag.core.sequence import arrival_order, remove_backward_steps, with_losses
from truelag.core.stream import Bools, Ints, Stream
from truelag.core.stream_info import RTT
from truelag.core.units import MISSING, MS, SECOND, US, count_of, format_duration
from truelag.readers.exchanges import resolution_of
from truelag.readers.options import Options
from truelag.readers.tables.columns import ONE_WAY_WORDS, ROUND_TRIP_WORDS, Columns, choose, says_sent
from truelag.readers.tables.table import Table
from truelag.readers.tables.values import (
    epoch_unit,
    guessed_unit,
    header_unit,
    may_be_thousands,
    read_counter,
    read_times,
    states_its_unit,
    words,
)

_COARSE_NS = 100 * MS
_RELATIVE_NS = 86_400 * SECOND
_MIN_OF_A_RUN = 16
_MAX_REPEATS_SHARE = 0.25
_MIN_TO_TELL, _SAMPLED = 5, 100_000


def read(table: Table, options: Options) -> Stream:
    columns, notes = choose(table, options), list(table.notes)
    sent, received, delay = _times(table, columns, options, notes)
    sent = sent if sent is not None and np.any(sent != MISSING) else None
    if sent is not None and sent[0] <= _RELATIVE_NS and (lift := _one_after_another(sent, notes)).any():
        sent, received = sent + lift, None
    notes += counted_as_lost(table, delay == MISSING)
    counter = None if columns.seq is None else read_counter(table, columns.seq)
    steady = None if sent is None else remove_backward_steps(sent, counter)
    seq = numbers_of(table, columns.seq, counter, steady, delay, notes)

    rows = np.arange(len(seq))
    stepped = steady is not sent or (received is not None and remove_backward_steps(received, counter) is not received)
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
    sees = {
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
        blind_to=tuple(what for what, seen in sees.items() if not seen),
        details={"format": "table", "columns": used},
        notes=tuple(notes),
    )


def _times(
    table: Table, columns: Columns, options: Options, notes: list[Finding]
) -> tuple[Ints | None, Ints | None, Ints]:
    """Sent, received and delay."""
    if columns.delay is None:
        ends = [column for column in (columns.sent, columns.received) if column is not None]
        notes += guessed_unit(table, ends[0], options.unit_ns)
        first, last = (
            read_times(table, at, _stated_unit(table, at, options, notes) or epoch_unit(table.head(at))) for at in ends
        )
        notes += coarseness(table.path, first, last)
        return first, last, _difference(last, first)

    delay = _delays(table, columns.delay, options, notes)
    # Where the delays state their own unit, --unit can only be meant for the stamps that were named.
    is_for_stamps = bool((options.sent or options.received) and header_unit(table.name(columns.delay)))
    sent, received = (_side_stamps(table, at, options, notes, is_for_stamps) for at in (columns.sent, columns.received))
    if sent is not None and received is not None:
        notes += _disagreement(delay, _difference(received, sent))
    elif sent is not None and columns.sent is not None and not (options.sent or says_sent(table.name(columns.sent))):
        # A bare time may be that of logging the reply. Senders are steadier than links, which tells.
        if _unsteadiness(_difference(sent, delay)) < _unsteadiness(sent):
            sent, received = None, sent
        message = (
            f"The {table.label(columns.sent)} was taken as the time of {'arrival' if sent is None else 'sending'}, "
            "which gives the steadier sender. Say which it is with --sent or --received."
        )
        notes.append(Finding("guessed-column", "info", message))
    if sent is None and received is not None:
        sent = _difference(received, delay)
    return sent, received, delay


def _delays(table: Table, column: int, options: Options, notes: list[Finding]) -> Ints:
    unit_ns = _stated_unit(table, column, options, notes)
    delay = read_times(table, column, unit_ns)
    if unit_ns and unit_ns <= US and may_be_thousands(table, column):
        message = (
            f"{table.head(column)[0]!r} was read with a decimal mark. If that separates thousands, save it without."
        )
        notes.append(Finding("decimal-mark", "warning", message))
    is_mark = delay == -(unit_ns or 0)
    if unit_ns and is_mark.any() and np.all(is_mark | (delay == MISSING) | (delay > 0)) and not is_mark.all():
        delay[is_mark] = MISSING  # -1, with nothing near it
    return delay


def _one_after_another(sent: Ints, notes: list[Finding]) -> Ints:
    """What to add to the times of runs that were appended, and each count from their own start."""
    gaps, lift = np.diff(sent), np.zeros_like(sent)
    if not len(gaps) or np.any(sent == MISSING) or sent.max() > _RELATIVE_NS or (usual := int(np.median(gaps))) <= 0:
        return lift
    starts = np.flatnonzero((gaps < -_MIN_OF_A_RUN * usual) & (np.abs(sent[1:] - sent[0]) <= 2 * usual))
    lift[starts + 1] = usual - gaps[starts]
    if len(starts):
        notes.append(Finding("pooled-runs", "info", f"Its times show {len(starts) + 1:,} runs, taken as one."))
    return np.cumsum(lift)


def counted_as_lost(table: Table, is_empty: Bools) -> list[Finding]:
    if not is_empty.any():
        return []
    rows, place = count_of(int(is_empty.sum()), "row"), table.place(int(is_empty.argmax()))
    message = f"{rows} with no value, the first on {place}, counted as lost."
    if is_empty.mean() > _MAX_REPEATS_SHARE and len(is_empty) > _MIN_OF_A_RUN:
        return [Finding("empty-cells", "warning", f"{message} If they are of other events or topics, delete them.")]
    return [Finding("empty-cells", "info", message)]


def coarseness(path: str, sent: Ints, received: Ints) -> list[Finding]:
    """Of stamps whose digits do not reach down to the delays, as after a spreadsheet has saved them."""
    delays = _difference(received, sent)[:_SAMPLED]
    step, delays = max(resolution_of(sent), resolution_of(received)), np.abs(delays[delays != MISSING])
    if len(delays) < _MIN_TO_TELL or step == 1 or np.median(delays) > step:
        return []
    if step >= _COARSE_NS and not np.median(delays):
        raise TruelagError(
            f"{path}: its stamps are too coarse for any delay to show. A spreadsheet rounds them when it saves. Use "
            "the original file, or name a column of delays with --delay."
        )
    message = f"The stamps go in steps of {format_duration(step / SECOND)}, and each delay may be off by as much."
    return [Finding("coarse-stamps", "warning", message)]


def _stated_unit(table: Table, column: int, options: Options, notes: list[Finding]) -> int | None:
    stated = header_unit(table.name(column))
    if stated and options.unit_ns and stated != options.unit_ns:
        message = f"The {table.label(column)} states its own unit, so --unit was not applied to it."
        notes.append(Finding("unit-ignored", "warning", message))
    return stated or options.unit_ns


def _side_stamps(
    table: Table, column: int | None, options: Options, notes: list[Finding], is_for_stamps: bool
) -> Ints | None:
    """Times that stand beside a delay column. The delays can do without them, so doubtful ones are left out."""
    if column is None:
        return None
    unit = (
        header_unit(table.name(column))
        or (options.unit_ns if is_for_stamps else None)
        or epoch_unit(table.head(column))
    )
    # --unit is the delay's. Times since the start, in a column that we only guessed, may well have another.
    if unit is None and options.sent is None and options.received is None and not states_its_unit(table.head(column)):
        problem = "is no ISO date, and has no unit. Put one in its header, like time_s"
    else:
        stamps = read_times(table, column, unit or options.unit_ns)
        gaps = np.diff(stamps[stamps != MISSING])
        if not gaps.any() or np.median(gaps) or np.gcd.reduce(gaps) < _COARSE_NS:
            return stamps
        problem = "is too coarse to tell most messages apart"
    notes.append(Finding("unused-column", "info", f"The {table.label(column)} was not used, as it {problem}."))
    return None


def _unsteadiness(times: Ints) -> float:
    changes = np.abs(np.diff(times[times != MISSING], 2).astype(np.float64))
    return float(changes.mean()) if len(changes) else np.inf


def _difference(later: Ints, earlier: Ints) -> Ints:
    return np.where((later == MISSING) | (earlier == MISSING), MISSING, later - earlier)


def _disagreement(delay: Ints, stamped: Ints) -> list[Finding]:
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


def numbers_of(
    table: Table, column: int | None, counter: Ints | None, sent: Ints | None, delay: Ints, notes: list[Finding]
) -> Ints:
    """Each row's place in send order."""
    timed = sent is not None and not np.any(sent == MISSING)
    order = np.argsort(sent, kind="stable") if sent is not None and timed else np.arange(len(table))
    numbers = np.empty(len(order), dtype=np.int64)
    if counter is None or column is None:
        numbers[order] = np.arange(len(order))
        return numbers
    counter = counter[order]
    numbers[order], restarts = unwrap(
        counter, delay[order], in_send_order=sent is not None and timed and _all_differ(sent, counter)
    )
    repeats = int(np.count_nonzero(np.diff(np.sort(numbers, kind="stable")) == 0))
    if not timed and len(numbers) > _MIN_OF_A_RUN and np.mean(np.diff(counter) < 0) > 0.4:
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


def _all_differ(sent: Ints, counter: Ints) -> bool:
    """Whether sorting by send time has put the messages in their true order, with no ties between them."""
    ties = np.diff(np.sort(sent, kind="stable")) == 0
    return not np.any(np.diff(counter)[ties])
