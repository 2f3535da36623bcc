"""Measure how much later one sensor sees a motion than another, from angular speed, which needs no calibration."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TypedDict

import numpy as np
from scipy.ndimage import uniform_filter1d

from truelag.analysis.motion.correlation import correlations, find_peak
from truelag.core.errors import TruelagError
from truelag.core.findings import Finding, FindingJson
from truelag.core.stream import Floats
from truelag.core.units import SECOND, format_duration
from truelag.readers.signals import Signal

MAX_OFFSET_S = 1.0

_STEP_S = 0.001
_MIN_DURATION_S, _MAX_DURATION_S = 5.0, 600.0
_WINDOWS = (2, 1, 4, 8)  # in the slower sensor's periods. The first gives the estimate
_MIN_WINDOW_S = 0.01
_BLOCKS, _T_95 = 8, 2.36
_MIN_CORRELATION, _MIN_PEAK_LEAD, _MAX_HALF_WIDTH_S = 0.9, 0.03, 0.002
_ADVICE = "Turn it to and fro briskly and irregularly for half a minute, with every marker in view."


class OffsetResult(TypedDict):
    """Describe the JSON of `truelag offset`."""

    offset_s: float
    low_s: float
    high_s: float
    correlation: float
    reliable: bool
    findings: list[FindingJson]


class Rotation:
    """Hold an orientation over time: a quaternion in any order, a gyro's three rates, or one joint's angle."""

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
        """Return the angular speed over a window around each time, in an arbitrary unit. It is NaN near a gap."""
        turned = [
            np.interp(grid_s + window_s / 2, self.times_s, column)
            - np.interp(grid_s - window_s / 2, self.times_s, column)
            for column in self._values.T
        ]
        speeds = np.linalg.norm(turned, axis=0)
        after = np.searchsorted(self.times_s, grid_s)
        gaps = np.diff(self.times_s, prepend=-np.inf, append=np.inf)[after] > max(4 * self.period_s, 0.02)
        near_gap = uniform_filter1d(gaps.astype(float), round(window_s / _STEP_S) + 3, mode="constant", cval=1) > 1e-6
        # Swapped markers make the orientation jump.
        return np.where(near_gap | (speeds > 2 * np.quantile(speeds, 0.99)), np.nan, speeds)


def offset_between(mocap: Sequence[Signal], robot: Sequence[Signal], notes: Sequence[Finding] = ()) -> OffsetResult:
    """Return how much later motion capture sees the motion. The interval covers those of all smoothing windows."""
    zero_ns = int(robot[0].times_ns[0])
    captured, onboard = Rotation(mocap, "--mocap", zero_ns), Rotation(robot, "--robot", zero_ns)
    begin, end = max(captured.times_s[0], onboard.times_s[0]), min(captured.times_s[-1], onboard.times_s[-1])
    if end - begin < _MIN_DURATION_S:
        raise TruelagError(
            f"The two recordings must share {_MIN_DURATION_S:g} s at least, and begin "
            f"{format_duration(captured.times_s[0])} apart. Give both their times on one clock, "
            "and check --time and --unit."
        )
    findings = list(notes)
    if end - begin > _MAX_DURATION_S:
        findings.append(Finding("reduced", "info", f"The first {format_duration(_MAX_DURATION_S)} were used."))
    grid = np.arange(begin, min(end, begin + _MAX_DURATION_S), _STEP_S)
    period_s, max_shift = max(captured.period_s, onboard.period_s, _MIN_WINDOW_S), round(MAX_OFFSET_S / _STEP_S)
    peaks, ends = [], []
    for periods in _WINDOWS:
        first, second = (one.speed(grid, periods * period_s) for one in (onboard, captured))
        peaks.append(find_peak(correlations(first, second, max_shift)))
        block = np.arange(len(grid)) * _BLOCKS // len(grid)
        without = [
            find_peak(correlations(np.where(block == at, np.nan, first), second, max_shift)).steps
            for at in range(_BLOCKS)
        ]
        half_width = _T_95 * np.sqrt(np.var(without) * (_BLOCKS - 1)) + 0.1
        ends += [(peaks[-1].steps + sign * half_width) * _STEP_S for sign in (-1, 1)]
    steps, _, rival = peaks[0]
    correlation = max(one.correlation for one in peaks)
    low_s, high_s = max(min(ends), -MAX_OFFSET_S), min(max(ends), MAX_OFFSET_S)
    problem = None
    if correlation < _MIN_CORRELATION or abs(steps) >= max_shift:
        problem = (
            f"The two speeds agree poorly (r = {correlation:.2f}) at any offset up to {format_duration(MAX_OFFSET_S)}. "
            f"Check that both are of one rigid body, with times on one clock. {_ADVICE}"
        )
        problem += " One signal alone is taken as an angle: give all three of a gyro." * (1 in (len(mocap), len(robot)))
    elif rival > peaks[0].correlation - _MIN_PEAK_LEAD:
        problem = f"The motion repeats itself, so other offsets fit as well. {_ADVICE}"
    elif (high_s - low_s) / 2 > _MAX_HALF_WIDTH_S:
        span = f"{format_duration(low_s)} to {format_duration(high_s)}"
        problem = f"The offset moves from {span} with the smoothing and the stretch of time. {_ADVICE}"
    findings = [Finding("unreliable", "warning", problem), *findings] if problem else findings
    return {
        "offset_s": steps * _STEP_S,
        "low_s": float(low_s),
        "high_s": float(high_s),
        "correlation": correlation,
        "reliable": problem is None,
        "findings": [finding.to_json() for finding in findings],
    }
