"""Work out, from the time codes in each frame, when it was exposed and whether it repeats an earlier one.

A code can be read only if it was on the screen for most of the exposure, and so at the exposure's middle. That moment
therefore lies after the newest code that was read appeared, and before the oldest was replaced. A code appears within
one refresh of being drawn.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from truelag.core.stream import Bools, Ints
from truelag.core.units import MS, SECOND
from truelag.wire.timecode import CELLS, LATE_WRAP_MS, TOLERANCE_MS

_MIN_CLOCK_STEP_NS, _CLOCK_STEP_HIDES_NS = 10 * MS, 2 * SECOND


class Readings(NamedTuple):
    """Hold an entry for each frame that has codes."""

    rows: Ints  # in the table of frames
    earliest_ns: Ints  # the limits of the exposure's middle, on the screen's wall clock
    latest_ns: Ints
    is_repeat: Bools  # it has the picture of the entry before
    has_delay: Bools  # False for a repeat, if the screen may have stalled, or if the frame mixes parts of several
    is_screen_late: Bools  # it has no delay because the screen may have stalled
    final_freeze_ns: int  # for how long the last codes stayed. Nothing shows whether the camera or the screen froze


def read_frames(frames: NDArray[np.void], period_ns: float) -> Readings:
    """Return the readings of a table's frames, which usually arrive `period_ns` apart."""
    rows = np.flatnonzero((frames["codes"] > 0) & ~_follows_clock_step(frames))
    read, index = frames[rows], np.arange(len(rows))
    step_ns, refresh_ns = read["step_ns"], read["refresh_ns"]
    has_same_codes = _equals_previous(read["oldest_ns"]) & _equals_previous(read["newest_ns"])
    first = np.maximum.accumulate(np.where(has_same_codes, 0, index))  # of the frames with these codes
    stayed_ns = (np.bincount(first)[first] - 1) * period_ns
    late_ns = _lateness_ns(read) + np.where(first == first[-1:], stayed_ns, 0).astype(np.int64)

    replaced_ns = read["oldest_ns"] + CELLS * step_ns + TOLERANCE_MS * MS + late_ns + refresh_ns
    # Under a rolling shutter, a tilted row of codes is exposed over some time, and the two limits can cross.
    earliest_ns, latest_ns = np.minimum(read["newest_ns"], replaced_ns), np.maximum(read["newest_ns"], replaced_ns)
    is_narrow = latest_ns - earliest_ns <= (CELLS + 2) * step_ns + refresh_ns

    is_frozen = stayed_ns > latest_ns - earliest_ns + period_ns / 2
    must_differ = period_ns > 0.9 * np.ceil((step_ns + late_ns) / refresh_ns) * refresh_ns
    is_repeat = has_same_codes & (is_frozen | (must_differ & _equals_previous(read["checksum"])))
    has_delay, is_screen_late = is_narrow & ~is_repeat, ~is_narrow & ~is_repeat & (replaced_ns > read["newest_ns"])
    return Readings(rows, earliest_ns, latest_ns, is_repeat, has_delay, is_screen_late, int(stayed_ns[-1:].sum()))


def _follows_clock_step(frames: NDArray[np.void]) -> Bools:
    """Return which frames may have been on their way while this host's wall clock was stepped."""
    is_step = np.abs(np.diff(frames["wall_ns"] - frames["time_ns"])) > _MIN_CLOCK_STEP_NS
    until_ns = np.maximum.accumulate(np.append(0, is_step * (frames["time_ns"][1:] + _CLOCK_STEP_HIDES_NS)))
    follows: Bools = frames["time_ns"] < until_ns
    return follows


def _lateness_ns(read: NDArray[np.void]) -> Ints:
    """Return the most by which each frame's oldest code was replaced late, as a code in a later frame states it."""
    times_ns, first = np.unique(np.append(read["oldest_ns"], read["newest_ns"]), return_index=True)
    stated_ns = np.append(read["oldest_late_ns"], read["newest_late_ns"])[first]
    added_ns = np.minimum(np.diff(stated_ns) % (LATE_WRAP_MS * MS), np.diff(times_ns))  # a restart resets the total
    total_ns = np.cumsum(np.append(0, added_ns))[: len(times_ns)]
    planned_ns, oldest = times_ns - total_ns, times_ns.searchsorted(read["oldest_ns"])
    witness = planned_ns.searchsorted(planned_ns[oldest] + (CELLS + 1) * read["step_ns"])  # follows its replacement
    late_ns: Ints = total_ns[np.minimum(witness, len(times_ns) - 1)] - total_ns[oldest]
    return late_ns


def _equals_previous(values: Ints) -> Bools:
    return np.append(False, values[1:] == values[:-1])[: len(values)]
