"""Find the messages whose timestamps jump, freeze or go stale, and leave them out of a stream's delays.

A slow network never makes a sender's timestamps run backwards against its counter, or stand still while its messages
keep arriving. Nor does it make a delay negative. Only such evidence counts here, so a real stall is never removed. A
jump that lasts is a clock step, which `delay_steps.py` finds.
"""

from __future__ import annotations

from dataclasses import replace
from typing import Callable

import numpy as np

from truelag.core.columns.lazy import block_ranges
from truelag.core.findings import Finding
from truelag.core.sequence import first_copies
from truelag.core.stream import Bools, Ints, Stream, fill_ranges, true_runs
from truelag.core.units import MISSING, MS, SECOND, count_of

_MIN_MESSAGES = 8
_MIN_JUMP_NS, _MIN_JUMP_TO_JITTER = 3 * MS, 20
_MAX_STALL_NS, _MAX_PAUSE_NS = 600 * SECOND, 365 * 86_400 * SECOND
_MAX_DELAY_NS = 2 * 3600 * SECOND  # above the hour by which daylight saving steps a local clock
_MAX_EDGE_SHARE = 0.02  # a jump with more messages than this between it and an end of the recording is lasting
STRAY_PERIODS = 4  # a time that is off by fewer may be that of a row that was logged late
_LONG_FREEZE = 3  # in usual steps of the timestamp


def find_bad_stamps(sent_ns: Ints, received_ns: Ints, seq: Ints | None) -> Bools:
    """Return which rows arrived with no usable timestamp. All arrays have shape (n,), in the order of the log.

    `received_ns` is MISSING for a message that did not arrive, and `sent_ns` for one with no timestamp. `seq` is the
    unwrapped counter, if there is one. Without it, a timestamp that falls back may be that of an overtaken message,
    and is bad only if it is off by over ten minutes.
    """
    has_stamp, has_arrived = sent_ns != MISSING, received_ns != MISSING
    bad: Bools = has_arrived & ~has_stamp
    rows = np.flatnonzero(has_stamp & has_arrived) if seq is None else first_copies(seq, has_stamp & has_arrived)
    in_order = seq is not None
    searches: list[Callable[[Ints], Bools]] = [
        lambda rows: _find_frozen(sent_ns[rows], received_ns[rows]),
        lambda rows: _find_excursions(sent_ns[rows], received_ns[rows], in_send_order=in_order),
        lambda rows: _find_dips(received_ns[rows] - sent_ns[rows]),
        # The delays do not show a jump if they come from another clock, or if one clock timed both ends.
        lambda rows: find_stray_times(sent_ns[rows], rows if seq is None else seq[rows], in_send_order=in_order),
    ]
    for search in () if _is_plainly_good(sent_ns, received_ns, rows) else searches:
        if len(rows := rows[~bad[rows]]) >= _MIN_MESSAGES:
            bad[rows[search(rows)]] = True
    return bad if seq is None or not bad.any() else np.isin(seq, seq[bad]) & has_arrived


def _is_plainly_good(sent: Ints, received: Ints, rows: Ints) -> bool:
    """Return whether these rows' timestamps always rise, with no negative delay and no leap of either clock."""
    for begin, end in block_ranges(len(rows) - 1):
        starts, ends = (times[rows[begin : end + 1]] for times in (sent, received))
        gaps, arrival_gaps = np.diff(starts), np.diff(ends)
        if np.any(ends < starts):
            return False
        if gaps.min() <= 0 or max(gaps.max(), np.abs(arrival_gaps).max()) > _MAX_STALL_NS / 2:
            return False
    return True


def find_stray_times(times_ns: Ints, seq: Ints, *, in_send_order: bool = True) -> Bools:
    """Return which times jump away and back, where there is no second clock and only the rising numbers `seq` show it.

    If those are not `in_send_order`, a message may have been overtaken, and only a jump of over ten minutes counts.
    """
    gaps, none = np.diff(times_ns), np.zeros(len(seq), dtype=bool)
    if len(seq) < _MIN_MESSAGES or (gaps.min() >= 0 and gaps.max() < _MAX_PAUSE_NS):
        return none
    if (period := int(np.median(gaps / (steps := np.diff(seq))))) <= 0:
        return none
    # The second clock is made of the same gaps, with the usual period in place of each jump.
    is_jump = np.abs(gaps - steps * period) > STRAY_PERIODS * period
    steady = np.cumsum(np.append(0, np.where(is_jump, steps * period, gaps)))
    steady += np.sort(times_ns - steady)[len(seq) // 2]
    return _find_excursions(times_ns, steady, in_send_order=in_send_order, may_pause=True)


def find_bad_event_times(times_ns: Ints) -> Bools:
    """Return which of a log's event times freeze, or jump away and back."""
    gaps, rows = np.diff(times_ns), np.arange(len(times_ns), dtype=np.int64)
    if len(rows) >= _MIN_MESSAGES and not gaps.all() and (period := int(np.median(gaps))) > 0:
        rows = rows[~_find_frozen(times_ns, times_ns[0] + rows * period)]
    bad = np.ones(len(times_ns), dtype=bool)
    bad[rows] = find_stray_times(times_ns[rows], rows)
    return bad


def without_bad_stamps(stream: Stream, is_bad: Bools, first_place: str = "") -> Stream:
    """Return the stream without the flagged records, which still count as received, and with a warning about them.

    `is_bad` has a flag for each of the first records. `first_place` says where the first one is, like "line 7".
    """
    if not is_bad.any():
        return stream
    count = len(np.unique(stream.records["seq"][: len(is_bad)][is_bad]))
    return replace(
        stream,
        records=np.delete(stream.records, np.flatnonzero(is_bad)),
        details={**stream.details, "bad_stamps": count},
        notes=(bad_stamps_note(count, first_place), *stream.notes),
    )


def bad_stamps_note(count: int, first_place: str = "") -> Finding:
    """Return the warning about this many messages with bad timestamps."""
    message = (
        f"The timestamps of {count_of(count, 'message')}{f', the first on {first_place},' if first_place else ''} "
        "jump, freeze, are stale or are missing. Those count as received, but are left out of the delays."
    )
    return Finding("bad-stamps", "warning", message).with_remedy("Check the clock or the driver that sets them.")


def _least_jump_ns(delays: Ints) -> float:
    """Return the change in delay above which it is no jitter. Most changes may be those of bad timestamps."""
    return max(_MIN_JUMP_NS, _MIN_JUMP_TO_JITTER * float(np.quantile(np.abs(np.diff(delays)), 0.25)))


def _find_frozen(sent: Ints, received: Ints) -> Bools:
    """Return which messages repeat an earlier one's timestamp because it stopped, and not because it is coarse."""
    is_first = np.append(True, sent[1:] != sent[:-1])
    if is_first.all():
        return ~is_first
    firsts = np.flatnonzero(is_first)
    lengths, steps = np.diff(firsts, append=len(sent)), np.diff(sent[firsts])
    spans = received[firsts + lengths - 1] - received[firsts]
    if not np.any(steps > 0):
        return np.full(len(sent), len(firsts) == 1 and spans[0] > 0)
    usual_step, usual_length = np.median(steps[steps > 0]), np.median(lengths)
    # A burst whose last messages met a stall looks like a freeze, but no jump of the timestamp follows it.
    jumps = np.append((steps > spans[:-1] / 2) | (steps < 0), True) | (lengths > _LONG_FREEZE**3 * usual_length)
    is_long = (lengths > _LONG_FREEZE * usual_length) & (spans > _LONG_FREEZE * usual_step) & jumps
    # After a short freeze, the timestamp leaps by a period for each message, and the delay is as it was.
    periods = steps / lengths[:-1]
    catches_up = np.abs(spans[:-1] + periods - steps) < steps / 5
    catches_up &= (np.diff(received[firsts] - sent[firsts]) < spans[:-1] / 2) & (lengths[:-1] > 1)
    if np.mean(catches_up) > 0.9 and np.gcd.reduce(steps) < usual_step / 10:  # it always freezes, and is not rounded
        return ~is_first
    is_short = np.append(catches_up & (steps > 1.5 * usual_step), False) & (lengths > usual_length)
    is_short &= spans > max(_least_jump_ns(received - sent), 0.8 * usual_step)
    is_on_period = np.abs(periods - usual_step) < usual_step / 4
    is_short &= np.append(is_on_period, False) & (np.mean(is_on_period) > 0.75)  # an irregular sender has real ties
    frozen: Bools = np.repeat(is_long | is_short, lengths) & ~is_first
    return frozen


def _find_excursions(sent: Ints, received: Ints, *, in_send_order: bool, may_pause: bool = False) -> Bools:
    """Return which messages lie between a jump of their timestamps and its reversal.

    The jumps cut the messages into segments, and a segment's level is its least delay. Consecutive segments that are
    off the main level make an excursion. With `may_pause`, a leap of less than a year may be a pause.
    """
    delays, gaps = received - sent, np.diff(sent)
    changes = np.diff(delays)
    max_step_ns = _MAX_PAUSE_NS if may_pause else _MAX_DELAY_NS
    is_impossible = (changes > _MAX_STALL_NS) | (-changes > (_MAX_PAUSE_NS if may_pause else _MAX_STALL_NS))
    if not (is_impossible.any() or (in_send_order and gaps.min() < 0)):
        return np.zeros(len(sent), dtype=bool)
    least_jump_ns = _least_jump_ns(delays)
    if in_send_order and len(falls := -gaps[gaps < -_MIN_JUMP_NS]):  # they may be so many that they pass for jitter
        least_jump_ns = min(least_jump_ns, float(np.median(falls)) / 2)
    is_jump = np.abs(changes) > least_jump_ns
    is_impossible |= in_send_order & is_jump & (gaps < 0)
    is_leap = is_jump & (changes < 0) & (gaps - np.median(gaps) > -changes / 2)
    cuts = np.flatnonzero(is_impossible | is_leap)
    starts = np.append(0, cuts + 1)
    lengths, levels = np.diff(starts, append=len(sent)), np.minimum.reduceat(delays, starts)
    jumps, main = np.abs(changes[cuts]), _main_segment(levels, lengths)
    # A recording that ends on the level on which it began has no lasting step, however long the excursion is.
    returns = len(cuts) > 1 and abs(levels[-1] - levels[0]) < min(jumps[0], jumps[-1]) / 4
    is_off = _find_off_level(levels, jumps, 0 if returns and abs(levels[0]) < abs(levels[main]) / 2 else main)

    excursion = np.cumsum(~is_off)  # segments of one excursion share a number
    borders_impossible = np.append(False, is_impossible[cuts]) | np.append(is_impossible[cuts], False)
    is_bad = is_off & np.isin(excursion, excursion[is_off & borders_impossible])
    edges = [is_off & (excursion == excursion[end]) for end in (0, -1) if is_off[end]]
    for edge in edges:
        is_bad &= ~edge
    offsets = levels - levels[~is_off][0]
    known_offsets = offsets[is_bad]
    for edge in edges:  # with no reversal to see, it takes more to tell bad timestamps from a clock step
        offset = offsets[edge][lengths[edge].argmax()]
        is_brief = borders_impossible[edge].any() and lengths[edge].sum() <= _MAX_EDGE_SHARE * len(sent)
        if is_brief or (returns and is_impossible.any()) or np.any(np.abs(known_offsets - offset) < abs(offset) / 10):
            is_bad |= edge
        is_bad |= edge & (np.abs(offsets) > max_step_ns)
    return np.repeat(is_bad, lengths)


def _find_dips(delays: Ints) -> Bools:
    """Return which delays are negative only for a while, and then leap back, as when the receiver's clock freezes."""
    is_negative = delays < 0
    if not 0 < np.count_nonzero(is_negative) < len(delays) / 2:
        return np.zeros(len(delays), dtype=bool)
    first, end = true_runs(is_negative)
    leaps = delays[np.minimum(end, len(delays) - 1)] > 2 * _least_jump_ns(delays) + delays[end - 1]
    is_deep = delays[end - 1] < -_least_jump_ns(delays)
    return fill_ranges(len(delays), first, end, (first > 0) & leaps & is_deep)


def _main_segment(levels: Ints, lengths: Ints) -> int:
    """Return the segment of the message with the median level, among those with a possible delay if there are any."""
    is_possible = np.abs(levels) < _MAX_DELAY_NS
    by_level = np.argsort(levels, kind="stable")
    weights = np.cumsum((lengths * (is_possible | ~is_possible.any()))[by_level])
    return int(by_level[np.searchsorted(weights, weights[-1] / 2)])


def _find_off_level(levels: Ints, jumps: Ints, main: int) -> Bools:
    """Return which segments are off the main one's level. `jumps[i]` is the size of the jump after segment i.

    The level is followed outwards from the main segment, so that the clocks may drift.
    """
    is_off, level_of, jump_at = np.zeros(len(levels), dtype=bool), levels.tolist(), jumps.tolist()
    for segments, side in ((range(main + 1, len(levels)), -1), (range(main - 1, -1, -1), 0)):
        reference = level_of[main]
        for segment in segments:
            distance = abs(level_of[segment] - reference)
            if distance < min(jump_at[segment + side] / 4, _MAX_DELAY_NS):  # the jump into it led back
                reference = level_of[segment]
            else:
                is_off[segment] = True
    return is_off
