"""How much later one sensor sees a motion than another. Angular speed shows it, with no calibration."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
from scipy.ndimage import uniform_filter1d

from truelag.analysis.motion.correlation import correlations, peak
from truelag.core.errors import TruelagError
from truelag.core.findings import Finding
from truelag.core.stream import Floats
from truelag.core.units import SECOND, format_duration
from truelag.readers.signals import Signal

REACH_S = 1.0

_STEP_S = 0.001
_SHORTEST_S, _LONGEST_S = 5.0, 600.0
_WINDOWS = (2, 1, 4, 8)  # in the slower sensor's periods. The first gives the estimate
_MIN_WINDOW_S = 0.01
_BLOCKS, _T_95 = 8, 2.36
_MIN_CORRELATION, _CLEAR_OF_A_RIVAL, _SURE_TO_S = 0.9, 0.03, 0.002
_HOW = "Turn it to and fro briskly and irregularly for half a minute, with every marker in view."


class Turning:
    """An orientation as a quaternion in any order, a gyro's three rates, or one joint's angle."""

    def __init__(self, signals: Sequence[Signal], flag: str, zero_ns: int) -> None:
        if len(signals) not in (1, 3, 4):
            raise TruelagError(
                f"{flag} names {len(signals)} signals ({', '.join(one.name for one in signals[:8])}). Name the 4 of a "
                "quaternion, the 3 of a gyro, or 1 joint's angle."
            )
        times_ns = signals[0].times_ns
        for signal in signals:
            times_ns = np.intersect1d(times_ns, signal.times_ns, assume_unique=True)
        values = np.array([one.values[np.searchsorted(one.times_ns, times_ns)] for one in signals]).T
        times_s = (times_ns - zero_ns) / SECOND
        if len(signals) == 4:
            is_seen = np.abs(np.linalg.norm(values, axis=1) - 1) < 0.05  # an occluded body comes as zeros
            times_s, values = times_s[is_seen], values[is_seen]
            values[1:] *= np.cumprod(np.where(np.sum(values[1:] * values[:-1], axis=1) < 0, -1, 1))[:, None]
        if len(times_s) < 50:
            raise TruelagError(f"{flag}: too few rows hold all its values. Four must be a quaternion, of length 1.")
        if len(signals) == 3:
            turns = (values[1:] + values[:-1]) / 2 * np.diff(times_s)[:, None]
            values = np.vstack(([0, 0, 0], np.cumsum(turns, axis=0)))
        self.times_s, self._values = times_s, values
        self.period_s = float(np.median(np.diff(times_s)))

    def speed(self, grid_s: Floats, window_s: float) -> Floats:
        """In a unit of its own, over a window around each time. NaN near a gap."""
        turned = [
            np.interp(grid_s + window_s / 2, self.times_s, column)
            - np.interp(grid_s - window_s / 2, self.times_s, column)
            for column in self._values.T
        ]
        speeds = np.linalg.norm(turned, axis=0)
        after = np.searchsorted(self.times_s, grid_s)
        gaps = np.diff(self.times_s, prepend=-np.inf, append=np.inf)[after] > max(4 * self.period_s, 0.02)
        near_gap = uniform_filter1d(gaps.astype(float), round(window_s / _STEP_S) + 3, mode="constant", cval=1) > 1e-6
        # Markers that are taken for each other make a leap.
        return np.where(near_gap | (speeds > 2 * np.quantile(speeds, 0.99)), np.nan, speeds)


def offset_between(mocap: Sequence[Signal], robot: Sequence[Signal], notes: Sequence[Finding] = ()) -> dict[str, Any]:
    """`offset_s` is how much later motion capture has the motion. Its interval spans every smoothing's own."""
    zero_ns = int(robot[0].times_ns[0])
    seen, felt = Turning(mocap, "--mocap", zero_ns), Turning(robot, "--robot", zero_ns)
    begin, end = max(seen.times_s[0], felt.times_s[0]), min(seen.times_s[-1], felt.times_s[-1])
    if end - begin < _SHORTEST_S:
        raise TruelagError(
            f"The two recordings must share {_SHORTEST_S:g} s at least, and begin {format_duration(seen.times_s[0])} "
            "apart. Give both their times on one clock, and check --time and --unit."
        )
    findings = list(notes)
    if end - begin > _LONGEST_S:
        findings.append(Finding("reduced", "info", f"The first {format_duration(_LONGEST_S)} were used."))
    grid = np.arange(begin, min(end, begin + _LONGEST_S), _STEP_S)
    period_s, reach = max(seen.period_s, felt.period_s, _MIN_WINDOW_S), round(REACH_S / _STEP_S)
    peaks, ends = [], []
    for periods in _WINDOWS:
        first, second = (one.speed(grid, periods * period_s) for one in (felt, seen))
        peaks.append(peak(correlations(first, second, reach)))
        block = np.arange(len(grid)) * _BLOCKS // len(grid)
        without = [
            peak(correlations(np.where(block == at, np.nan, first), second, reach)).steps for at in range(_BLOCKS)
        ]
        doubt = _T_95 * np.sqrt(np.var(without) * (_BLOCKS - 1)) + 0.1
        ends += [(peaks[-1].steps + sign * doubt) * _STEP_S for sign in (-1, 1)]
    steps, _, rival = peaks[0]
    correlation = max(one.correlation for one in peaks)
    low_s, high_s = max(min(ends), -REACH_S), min(max(ends), REACH_S)
    why = None
    if correlation < _MIN_CORRELATION or abs(steps) >= reach:
        why = (
            f"The two speeds agree poorly (r = {correlation:.2f}) at any offset up to {format_duration(REACH_S)}. "
            f"Check that both are of one rigid body, with times on one clock. {_HOW}"
        )
        why += " One signal alone is taken as an angle: give all three of a gyro." * (1 in (len(mocap), len(robot)))
    elif rival > peaks[0].correlation - _CLEAR_OF_A_RIVAL:
        why = f"The motion repeats itself, so other offsets fit as well. {_HOW}"
    elif (high_s - low_s) / 2 > _SURE_TO_S:
        span = f"{format_duration(low_s)} to {format_duration(high_s)}"
        why = f"The offset moves from {span} with the smoothing and the stretch of time. {_HOW}"
    findings = [Finding("unreliable", "warning", why), *findings] if why else findings
    return {
        "offset_s": steps * _STEP_S,
        "low_s": float(low_s),
        "high_s": float(high_s),
        "correlation": correlation,
        "reliable": why is None,
        "findings": [finding._asdict() for finding in findings],
    }
