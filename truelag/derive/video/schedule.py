"""Place a camera's frames on its schedule, which shows the dropped ones and evens out the steps of the time codes."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from truelag.core.stream import Bools, Ints
from truelag.core.units import MISSING, MS, US
from truelag.derive.outages import MIN_GAPS_FOR_PERIOD
from truelag.timesync.fitting.counter import fit_counter

_LAG = 16  # frames, over which a burst matters little
_MAX_JITTER, _MAX_RATE_ERROR = 0.25, 0.1  # as shares of the period
_MIN_STEADY, _MIN_CONSISTENT = 0.9, 0.95  # as shares of the frames
_MIN_SLIP_NS = 10 * MS  # jitter can explain less


class Exposures(NamedTuple):
    """Hold the frames whose exposure is known, with times on one clock."""

    rows: Ints  # among all the camera's new frames. The first and the last of those are here
    earliest_ns: Ints
    latest_ns: Ints

    @property
    def middle_ns(self) -> Ints:
        return self.earliest_ns + (self.latest_ns - self.earliest_ns) // 2


class Schedule(NamedTuple):
    """Hold what the frames show of the camera's own timing."""

    numbers: Ints | None  # for each frame, skipping one for each that was dropped. None if nothing shows those
    period_ns: float
    exposures: Exposures


def usual_period_ns(times_ns: Ints, numbers: Ints) -> float:
    """Return the median time from one of these rising numbers to the next, for two or more of them."""
    lag = min(_LAG, max(len(numbers) // 2, 1))
    return max(float(np.median((times_ns[lag:] - times_ns[:-lag]) / (numbers[lag:] - numbers[:-lag]))), 100 * US)


def fit_schedule(exposures: Exposures, stamps_ns: Ints, received_ns: Ints) -> Schedule:
    """Return the schedule of frames with these timestamps of the source's, and these times of receipt.

    The timestamps count the frames only if they are steady, and the time codes agree with them.
    """
    steps, stamp_period_ns = _steps_by_stamps(stamps_ns)
    period_ns = usual_period_ns(received_ns, np.cumsum(steps))
    steps, is_break = _correct_steps(steps, exposures, received_ns, period_ns)
    numbers, rows, is_whole = np.cumsum(steps) - 1, exposures.rows, ~is_break[1:]
    if (elapsed_ns := np.diff(exposures.middle_ns)[is_whole].sum()) > 0:
        period_ns = float(elapsed_ns / np.diff(numbers[rows])[is_whole].sum())
    is_counted = abs(stamp_period_ns / period_ns - 1) < _MAX_RATE_ERROR and is_whole.mean() >= _MIN_CONSISTENT
    is_counted = is_counted and not _stamps_slip(exposures, stamps_ns[rows], received_ns[rows], is_whole, period_ns)
    evened = _even_exposures(exposures, numbers[rows], received_ns[rows], is_break)
    return Schedule(numbers if is_counted else None, period_ns, evened)


def _steps_by_stamps(stamps_ns: Ints) -> tuple[Ints, float]:
    """Return the periods from the frame before to each frame, and the period. That is 0 if they are not steady."""
    gaps = np.where((stamps_ns[1:] != MISSING) & (stamps_ns[:-1] != MISSING), np.diff(stamps_ns), 0)
    period_ns = float(np.median(gaps))
    if len(gaps) >= MIN_GAPS_FOR_PERIOD and period_ns > 0:
        cycles = np.clip(gaps / period_ns, 0, 2**31)
        steps = np.rint(cycles).astype(np.int64)
        if np.mean(np.abs(cycles - np.maximum(steps, 1)) < _MAX_JITTER) >= _MIN_STEADY:
            steps[:-1] -= steps[1:] == 0  # a timestamp that was only late is followed by a short gap
            return np.append(1, np.maximum(steps, 1)), period_ns
    return np.ones(len(stamps_ns), dtype=np.int64), 0.0


def _correct_steps(steps: Ints, exposures: Exposures, received_ns: Ints, period_ns: float) -> tuple[Ints, Bools]:
    """Return the steps, changed where the time codes rule them out, and which exposures follow such a place.

    No more frames are added than the receipts or the steps have room for, since the screen's clock may have jumped.
    """
    rows, earliest_ns, latest_ns = exposures
    claimed_ns = np.diff(np.cumsum(steps)[rows]) * period_ns
    is_wrong = claimed_ns < earliest_ns[1:] - latest_ns[:-1] - period_ns / 2
    is_wrong |= claimed_ns > latest_ns[1:] - earliest_ns[:-1] + period_ns / 2
    room_ns = np.maximum(np.diff(received_ns[rows]), claimed_ns)
    elapsed = np.rint(np.minimum(np.diff(exposures.middle_ns), room_ns) / period_ns).astype(np.int64)
    corrected = steps.copy()
    for before, after, count in zip(rows[:-1][is_wrong], rows[1:][is_wrong], elapsed[is_wrong]):
        corrected[before + 1 : after + 1] = 1
        corrected[before + 1 + np.diff(received_ns[before : after + 1]).argmax()] += max(count - (after - before), 0)
    return corrected, np.append(False, is_wrong)


def _stamps_slip(exposures: Exposures, stamps_ns: Ints, received_ns: Ints, is_whole: Bools, period_ns: float) -> bool:
    """Return whether the timestamps ever fall half a period behind both the time codes and the receipts.

    They then only number the frames that an encoder was given, and skip none for a frame that was dropped before it.
    """
    is_known = is_whole & (stamps_ns[1:] != MISSING) & (stamps_ns[:-1] != MISSING)
    behind_ns = np.cumsum(np.diff(np.stack([exposures.middle_ns, received_ns]) - stamps_ns) * is_known, axis=1)
    blocks = len(is_known) // _LAG
    floors_ns = behind_ns[:, : blocks * _LAG].reshape(2, blocks, _LAG).min(axis=2)
    return bool((floors_ns[:, 2:] - floors_ns[:, :-2] > max(period_ns / 2, _MIN_SLIP_NS)).all(axis=0).any())


def _even_exposures(exposures: Exposures, numbers: Ints, received_ns: Ints, is_break: Bools) -> Exposures:
    """Return exposures that are evenly spaced between the breaks, wherever those fit the time codes.

    The receipts give the spacing. The codes give the constant delay, within the mean of their intervals. Other frames
    keep their own intervals, whose middles add the step of the codes to the jitter. A wrong schedule can lie within
    the intervals too, but it makes the delays less steady.
    """
    earliest_ns, latest_ns = exposures.earliest_ns.copy(), exposures.latest_ns.copy()
    own_delay_ns = received_ns - exposures.middle_ns
    for rows in np.split(np.arange(len(numbers)), np.flatnonzero(is_break)):
        if len(rows) > MIN_GAPS_FOR_PERIOD and np.ptp(received_ns[rows]):
            even_ns = received_ns[rows] - fit_counter(numbers[rows], received_ns[rows], wrap=2**62).delay_ns
            low_ns, high_ns = (even_ns + round(np.mean(one[rows] - even_ns)) for one in (earliest_ns, latest_ns))
            middle_ns = low_ns + (high_ns - low_ns) // 2
            fits = (earliest_ns[rows] <= middle_ns) & (middle_ns <= latest_ns[rows])
            is_steadier = _spread(received_ns[rows] - middle_ns) < _spread(own_delay_ns[rows])
            if fits.mean() >= _MIN_CONSISTENT and is_steadier:
                earliest_ns[rows[fits]], latest_ns[rows[fits]] = low_ns[fits], high_ns[fits]
    return Exposures(exposures.rows, earliest_ns, latest_ns)


def _spread(delays_ns: Ints) -> float:
    """Return the mean distance from the median, which a stall sways less than it does a variance."""
    return float(np.abs(delays_ns - np.median(delays_ns)).mean())
