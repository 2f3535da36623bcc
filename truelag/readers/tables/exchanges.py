"""Read a table of exchanges: a request was sent at t1 and received at t2, and its reply at t3 and t4."""

from __future__ import annotations

import numpy as np

from truelag.core.errors import TruelagError
from truelag.core.findings import Finding
from truelag.core.run import Run
from truelag.core.stream import Bools, Ints
from truelag.core.units import MISSING, MS
from truelag.derive.bad_stamps import find_bad_stamps, without_bad_stamps
from truelag.readers.exchanges import round_trip_stream, timestamp_resolution, with_one_way_streams
from truelag.readers.options import Options
from truelag.readers.tables.columns import RECEIVED_WORDS, SENT_WORDS, Columns, find_column, find_counter, has_delays
from truelag.readers.tables.loss_markers import empty_row_findings, read_status, sentinel_findings, sentinel_times
from truelag.readers.tables.numbering import counted_numbers, ranks_in_send_order
from truelag.readers.tables.table import Table
from truelag.readers.tables.timestamps import unwrap_clocks
from truelag.readers.tables.units import unused_unit_findings
from truelag.readers.tables.values import epoch_unit, guessed_unit_findings, read_times, timestamp_unit, words
from truelag.timesync.clock_findings import MAX_SLEW, explain_impossible_rate

_MAX_TICK_NS = 20 * MS  # old Windows clocks tick every 15.6 ms
_PAIRS_PER_STEP, _MIN_PROOFS = 8, 4  # a clock step lies within one pair in eight
_CLIENT_WORDS, _SERVER_WORDS = {"client", "sender", "local"}, {"server", "reflector", "remote"}
# The naming conventions. For each timestamp, its title must have a word from each of the sets.
_NAMINGS = (
    [[{"t1"}], [{"t2"}], [{"t3"}], [{"t4"}]],
    [
        [_CLIENT_WORDS, SENT_WORDS],
        [_SERVER_WORDS, RECEIVED_WORDS],
        [_SERVER_WORDS, SENT_WORDS],
        [_CLIENT_WORDS, RECEIVED_WORDS],
    ],
    [[{"origin", "originate", "org"}], [{"receive", "rec"}], [{"transmit", "xmt"}], [{"destination", "dst"}]],
)


def find_columns(table: Table, options: Options) -> list[int] | None:
    """Return the indices of the columns t1 to t4, or None if this is no table of exchanges."""
    if options.stamps is not None:
        if options.delay or options.sent or options.received:
            raise TruelagError(
                "--stamps: names all the times of an exchange. Leave out --delay, --sent and --received."
            )
        columns = [find_column(table, "stamps", name.strip()) for name in options.stamps.split(",")]
        if len(columns) != 4 or None in columns or len(set(columns)) < 3:
            raise TruelagError(f"--stamps: {options.stamps!r} should name four columns, like t1,t2,t3,t4.")
        return [column for column in columns if column is not None]
    if options.delay or options.sent or options.received or table.width < 4:
        return None
    if not table.header:
        stamps = [column for column in range(table.width) if epoch_unit(table.head(column))]
        return stamps if len(stamps) == 4 else None
    titles = [set(words(title)) for title in table.header]
    if any(title & {"t0", "t5"} for title in titles):  # the stages of a pipeline
        return None
    for naming in _NAMINGS[has_delays(table) :]:  # t1 to t4 may be anything, and then a column of delays wins
        found = [[at for at, title in enumerate(titles) if all(title & one for one in needed)] for needed in naming]
        if all(len(columns) == 1 for columns in found):
            return [column for (column,) in found]
    return None


def read(table: Table, columns: list[int], options: Options) -> Run:
    """Return the round trips and, through the clock fit, the one-way delays."""
    units = [timestamp_unit(table, column, options.unit_ns) for column in columns]
    stamps = np.array([read_times(table, column, unit) for column, unit in zip(columns, units)])
    is_sentinel = np.array([sentinel_times(times, unit) for times, unit in zip(stamps, units)])
    stamps = np.array(unwrap_clocks(list(np.where(is_sentinel, MISSING, stamps)), units))
    t1, t2, t3, t4 = stamps[:, np.all(stamps != MISSING, axis=0)]
    labels = ", ".join(table.label(column).removeprefix("column ") for column in columns)
    if (rate := _impossible_rate(t1, t2, t4)) is not None:
        raise TruelagError(
            f"{table.path}, columns {labels}: {explain_impossible_rate(rate, is_table=True)} For the round trip alone, "
            "name the first with --sent and the last with --received."
        )
    if np.all(stamps[0] == MISSING) or 2 * np.count_nonzero((t3 < t2) | (t3 - t2 > t4 - t1)) > len(t1):
        raise TruelagError(
            f"{table.path}: the columns {labels} are not a request's sending and arrival, and then its reply's. Name "
            "those in order with --stamps, or two with --sent and --received."
        )
    notes, at = list(table.notes), find_counter(table, options)
    has_reply = stamps[3] != MISSING
    trips = np.where(has_reply, stamps[3] - np.where(stamps[0] == MISSING, stamps[3], stamps[0]), MISSING)
    marked = read_status(table, Columns(None, columns[0], columns[3], at), trips, notes)
    notes += empty_row_findings(table, ~has_reply & ~is_sentinel[3] & (True if marked is None else ~marked))
    if marked is not None:
        stamps[1:, marked] = trips[marked] = MISSING
    notes += sentinel_findings(table, columns[3], is_sentinel[3])
    notes += unused_unit_findings(table, dict(zip(columns, units)), options.unit_ns)
    notes += guessed_unit_findings(table, columns[0], options.unit_ns)
    if options.stamps is None:
        message = f"The columns {labels} were taken as a request's sending and arrival, and then its reply's."
        notes.append(Finding("guessed-column", "info", message))
    counter = counted_numbers(table, at, stamps[0], stamps[3], trips, notes)
    is_bad = _find_bad_rows(stamps, counter)
    if is_bad.any() and np.all(is_bad | (stamps[3] == MISSING)):
        raise TruelagError(f"{table.path}: the timestamps in {labels} stand still, so there is no delay to state.")
    stamps[:, is_bad] = MISSING
    seq = ranks_in_send_order(stamps[0], len(table)) if counter is None else counter
    shows_loss = counter is not None or marked is not None or np.any(trips == MISSING)
    blind_to = ("lost",) * (not shows_loss or any(note.code == "loss-unknown" for note in notes))
    blind_to += ("duplicates",) * (counter is None)
    details = {"format": "table", "columns": {f"t{n}": table.name(at) or at + 1 for n, at in enumerate(columns, 1)}}
    rtt = round_trip_stream(table.path, seq, stamps, blind_to=blind_to, details=details, notes=tuple(notes))
    rtt = without_bad_stamps(rtt, np.isin(rtt.records["seq"], seq[is_bad]), table.place(int(is_bad.argmax())))
    return with_one_way_streams(table.path, rtt)


def _impossible_rate(t1: Ints, t2: Ints, t4: Ints) -> float | None:
    """Return how fast the far end's clock runs against the sender's, or None if two clocks can do that.

    Exchanges are compared in pairs, and most pairs must prove it, so a few steps or bad timestamps do not.
    """
    lag = len(t1) // _PAIRS_PER_STEP + 1
    sent, arrived, returned = ((times - t1[:1]).astype(float) for times in (t1, t2, t4))
    local, remote = sent[lag:] - sent[:-lag], arrived[lag:] - arrived[:-lag]
    trips = np.abs(returned - sent)
    slack = np.maximum(trips[lag:], trips[:-lag]) + max(_MAX_TICK_NS, *map(timestamp_resolution, (t1, t2)))
    is_proof = (np.abs(remote - local) > MAX_SLEW * np.abs(local) + slack) & (local != 0) & (remote != 0)
    if np.count_nonzero(is_proof) <= max(len(local) / 2, _MIN_PROOFS):
        return None
    return float(np.median(remote[is_proof] / local[is_proof]))


def _find_bad_rows(stamps: Ints, counter: Ints | None) -> Bools:
    """Return which exchanges got a reply, but have timestamps that cannot give its round trip.

    `stamps` has shape (4, n). A jump of both the far end's timestamps is left to the clock fit.
    """
    t1, t2, t3, t4 = stamps
    is_bad, has_reply = find_bad_stamps(t1, t4, counter), t4 != MISSING
    is_whole = np.all(stamps != MISSING, axis=0)
    tolerance_ns = max(_MAX_TICK_NS, timestamp_resolution(stamps[1:3]), timestamp_resolution(stamps[[0, 3]]))
    is_impossible = (t4 < t1) | (is_whole & ((t3 - t2 < -tolerance_ns) | (t3 - t2 > t4 - t1 + tolerance_ns)))
    is_bad |= is_impossible & (2 * np.count_nonzero(has_reply & (t4 < t1)) <= np.count_nonzero(has_reply))
    for own, other in ((t2, t4), (t1, t3)):  # one host's clock stands still while the other's runs
        is_bad |= is_whole & np.append(False, own[1:] == own[:-1]) & find_bad_stamps(own, other, None)
    is_bad &= has_reply
    return is_bad
