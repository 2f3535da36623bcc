"""Make a table's timestamps continue across wraps and appended runs, and judge their resolution."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from truelag.core.counters import forward_wraps, shortest_steps
from truelag.core.errors import TruelagError
from truelag.core.findings import Finding
from truelag.core.stream import Ints
from truelag.core.units import MISSING, MS, SECOND, format_duration
from truelag.readers.exchanges import timestamp_resolution

COARSE_NS = 100 * MS

_DAY_NS = 86_400 * SECOND
_MIN_RUN_ROWS = 16
_MIN_DELAYS, _MAX_SAMPLED_ROWS = 5, 100_000
_MIN_ZERO_SHARE = 0.1  # of the delays, above which the least other delay is taken as the timestamps' step


def difference(later: Ints, earlier: Ints) -> Ints:
    """Return `later - earlier`, or MISSING where either is."""
    spans = later - earlier
    spans[(later == MISSING) | (earlier == MISSING)] = MISSING
    return spans


def unwrap_clocks(columns: Sequence[Ints], units_ns: Sequence[int | None]) -> list[Ints]:
    """Return columns of timestamps, continued across midnight and across the wrap of a 32-bit count of their unit.

    A column that starts just after a wrap, while the first one starts just before it, is moved to follow the first.
    """
    unwrapped: list[Ints] = []
    for times, unit_ns in zip(columns, units_ns):
        for size in (_DAY_NS, 2**32 * unit_ns) if unit_ns and unit_ns < SECOND else (_DAY_NS,):
            if len(times) and MISSING < times.max() < size:
                known, times = times != MISSING, times.copy()
                values = _unwrapped(times[known], size)
                first = int(unwrapped[0][(unwrapped[0] != MISSING).argmax()]) if unwrapped else MISSING
                times[known] = values + size * (0 < size + int(values[0]) - first < size // 1000)
        unwrapped.append(times)
    return unwrapped


def _unwrapped(times: Ints, size: int) -> Ints:
    """Return timestamps with each fall from near `size` to near zero undone. A late row may cross it the other way."""
    steps = np.diff(times)
    if not forward_wraps(steps, size).any() or np.ptp(times) >= size:
        return times
    shortest = shortest_steps(steps, size)
    return np.cumsum(np.append(times[0], np.where(np.abs(shortest) <= size // 8, shortest, steps)))


def shift_of_appended_runs(times: Ints, notes: list[Finding]) -> Ints | None:
    """Return the shift of each row that puts runs in sequence if each counts from its own start, or else None."""
    if len(times) < 2 or times[0] > _DAY_NS or times.max() > _DAY_NS or np.any(times == MISSING):
        return None
    gaps = np.diff(times)
    if gaps.min() >= 0 or (median_gap := int(np.median(gaps))) <= 0:
        return None
    starts = np.flatnonzero((gaps < -_MIN_RUN_ROWS * median_gap) & (np.abs(times[1:] - times[0]) <= 2 * median_gap))
    starts = starts[np.abs(np.append(gaps, 0)[starts + 1]) < -gaps[starts] / 2]  # not a single row's zero
    if not len(starts):
        return None
    shift = np.zeros_like(times)
    shift[starts + 1] = median_gap - gaps[starts]
    notes.append(Finding("pooled-runs", "info", f"Its times show {len(starts) + 1:,} runs, taken as one."))
    return np.cumsum(shift)


def coarse_step_ns(path: str, sent: Ints, received: Ints) -> int:
    """Return the timestamps' step if it is no finer than the delays, as after a spreadsheet saved them, or else 0.

    Raise an error if they are so coarse that no delay shows.
    """
    delays = difference(received[:_MAX_SAMPLED_ROWS], sent[:_MAX_SAMPLED_ROWS])
    sent, received, delays = (column[: len(delays)][delays != MISSING] for column in (sent, received, delays))
    if len(delays) < _MIN_DELAYS:
        return 0
    step, sent_step = _step_ns(received), _step_ns(sent)
    # Exact times on a schedule also lie on a grid. Times that were rounded to one spread the delays over its step.
    gaps, parts = np.diff(sent), np.array_split(delays, 5)  # in parts, so that a clock step is not taken for spread
    spread = np.median([np.subtract(*np.quantile(part, [0.75, 0.25])) for part in parts])
    is_schedule = (
        np.all(gaps > 0) and not np.any(gaps % gaps.min()) and (gaps.min() > sent_step or spread < 0.4 * sent_step)
    )
    if not is_schedule:
        step = max(step, sent_step)
    if _MIN_ZERO_SHARE < np.mean(delays == 0) < 1:  # rounded floats lie on no exact grid
        step = max(step, int(np.abs(delays[delays != 0]).min()))
    typical = np.median(np.abs(delays))
    if step >= COARSE_NS and not typical:
        raise TruelagError(
            f"{path}: its timestamps are too coarse for any delay to show. A spreadsheet rounds them when it saves, "
            "and so does a 32-bit float. Use the original file, or name a column of delays with --delay."
        )
    return step if step > 1 and typical <= step else 0


def _step_ns(times: Ints) -> int:
    """Return the step of the grid that timestamps lie on.

    Timestamps that repeat show their step. Others may be evenly spaced by design, so only their digits count.
    """
    gaps = np.diff(times)
    if np.any(gaps) and np.mean(gaps == 0) > _MIN_ZERO_SHARE:
        return int(np.gcd.reduce(gaps))
    return timestamp_resolution(times)


def coarse_findings(step_ns: int) -> list[Finding]:
    """Return the warning about timestamps that are no finer than the delays, if `step_ns` is not 0."""
    message = (
        f"The timestamps go in steps of {format_duration(step_ns / SECOND)}, and each delay may be off by as much. "
        "Log them with more digits, as integers or 64-bit floats."
    )
    return [Finding("coarse-stamps", "warning", message)] if step_ns else []
