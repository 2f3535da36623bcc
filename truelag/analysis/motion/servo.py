"""Fit a joint's motion as a dead time followed by a lag of first or second order.

The lag is 1 / (1 + T s + r T² s²): T is the time constant, and r is 0 for the first order and 1 / 4ζ² for the second.
The model is run on the command alone, and compared with what was measured, so a sensor's noise does not bias it.
"""

from __future__ import annotations

import itertools
from typing import NamedTuple

import numpy as np
from scipy.linalg import expm
from scipy.optimize import least_squares
from scipy.signal import lfilter

from truelag.core.stream import Floats

MAX_DEAD_TIME_S = 0.5
MIN_DEAD_TIME_S = -0.05  # so that a motion which comes before its command shows as that

_MAX_STEPS = 150_000
_MAX_LAG_S, _MAX_RINGING = 3.0, 25.0
_BLOCKS = 10
_T_95 = 2.26  # Student's t at 95%, for that many blocks
_MISFIT_FACTOR = 2  # enough to cover simulated joints with friction, backlash and limits
_SECOND_ORDER_RATIO = 0.97  # the second order is chosen if it leaves less than this share of the squared error


class Servo(NamedTuple):
    """Hold the model's parameters."""

    dead_time_s: float
    time_constant_s: float
    ringing: float  # r

    @property
    def damping(self) -> float | None:
        """Return the damping ratio ζ, or None for a lag of first order."""
        return 0.5 / self.ringing**0.5 if self.ringing else None


class ServoFit(NamedTuple):
    """Hold the best model, and the ends of each parameter's 95% confidence interval."""

    servo: Servo
    low: Servo
    high: Servo
    gain: float
    offset: float
    explained: float  # the share of the motion's variance
    predicted: Floats


class Joint:
    """Fit the model to one joint. Times are seconds from the first command, and each command holds until the next."""

    def __init__(self, sent_s: Floats, commands: Floats, times_s: Floats, measured: Floats) -> None:
        self._times, self._measured = times_s, measured
        self._step = max(min(float(np.median(np.diff(sent_s))) / 4, 1e-3), 2e-4, sent_s[-1] / _MAX_STEPS)
        self._grid = np.arange(0, sent_s[-1], self._step)
        # Each step takes the mean of the command over it, so that no change is moved to a step's edge.
        self._first = commands[0]
        area = np.append(0, np.cumsum((commands[:-1] - self._first) * np.diff(sent_s)))
        self._commands = np.diff(np.interp(np.append(self._grid, sent_s[-1] + self._step), sent_s, area)) / self._step

    def fit(self, lag_s: float) -> ServoFit:
        """Return the best model. `lag_s` is a first guess of the dead time plus the time constant."""
        lag_s = min(max(lag_s, 4 * self._step), MAX_DEAD_TIME_S)
        starts = [(share * lag_s, (1 - share) * lag_s) for share in (0.1, 0.5, 0.9)]
        first = self._fit_from([Servo(*start, 0) for start in starts], [0, 1])
        seconds = [Servo(*start, ringing) for start, ringing in itertools.product(starts[:2], (0.2, 1))]
        second = self._fit_from([first._replace(ringing=0.02), *seconds], [0, 1, 2])
        servo = (
            second
            if self._block_errors(second).sum() < _SECOND_ORDER_RATIO * self._block_errors(first).sum()
            else first
        )
        # A second pole that is too fast to be seen looks like dead time, so the interval always allows for one.
        ends = [servo, self._interval_end(second, -1), self._interval_end(second, 1)]
        misfit_s = self._misfit_s(servo)
        half_widths = (misfit_s, misfit_s + self._lag_half_width(servo), 0)
        low, high = (
            Servo(*(np.min(ends, axis=0) - half_widths).tolist()),
            Servo(*(np.max(ends, axis=0) + half_widths).tolist()),
        )
        gain, offset, predicted = self._scaled(servo)
        explained = 1 - np.var(self._measured - predicted) / np.var(self._measured)
        return ServoFit(servo, low, high, gain, offset, float(explained), predicted)

    def _fit_from(self, starts: list[Servo], free: list[int]) -> Servo:
        """Return the best least-squares fit from these starts.

        `free` holds the indices of the parameters that may vary.
        """
        lower = np.array([MIN_DEAD_TIME_S, self._step / 100, 0])[free]
        upper = np.array([MAX_DEAD_TIME_S, _MAX_LAG_S, _MAX_RINGING])[free]
        spread = np.std(self._measured) * np.sqrt(len(self._measured))

        def with_values(values: Floats) -> Servo:
            return starts[0]._replace(**{Servo._fields[at]: float(value) for at, value in zip(free, values)})

        results = [
            least_squares(
                lambda values: self._residuals(with_values(values)) / spread,
                np.clip(np.array(start)[free], lower, upper),
                bounds=(lower, upper),
                x_scale=np.array([0.01, 0.01, 0.2])[free],
                ftol=1e-5,
                gtol=1e-12,
                max_nfev=30,
            )
            for start in starts
        ]
        return with_values(min(results, key=lambda result: result.cost).x)

    def _interval_end(self, best: Servo, direction: int) -> Servo:
        """Return the model at the first dead time in this direction that fits significantly worse, whatever the lag.

        The residuals are friction and load rather than noise, and last for many samples, so whole blocks of time are
        compared. Half of Student's t on their differences is the usual 95% limit, where the model is linear.
        """
        servo, errors, distance = best, self._block_errors(best), self._step / 4
        while MIN_DEAD_TIME_S < servo.dead_time_s < MAX_DEAD_TIME_S:
            dead_s = min(max(best.dead_time_s + direction * distance, MIN_DEAD_TIME_S), MAX_DEAD_TIME_S)
            lag_s = servo.time_constant_s + servo.dead_time_s - dead_s
            servo = self._fit_from([Servo(dead_s, lag_s, max(servo.ringing, 0.01))], [1, 2])
            worse = self._block_errors(servo) - errors
            is_steadily_worse = worse.mean() > _T_95 / 2 * worse.std(ddof=1) / np.sqrt(_BLOCKS)
            if is_steadily_worse and worse.sum() > _T_95**2 * errors.sum() / len(self._measured):
                break
            distance *= 1.5
        return servo

    def _misfit_s(self, servo: Servo) -> float:
        """Return the time shift that could hide in the part of the residuals that is not noise.

        Friction, backlash and limits bias the fit alike in every block of time, so no comparison of blocks shows them.
        """
        residuals, predicted = self._residuals(servo), self._scaled(servo)[2]
        lasting = max(float(residuals[1:] @ residuals[:-1]) - 3 * np.var(residuals) * np.sqrt(len(residuals)), 0)
        later = self._scaled(servo._replace(dead_time_s=servo.dead_time_s + self._step))[2]
        return float(_MISFIT_FACTOR * self._step * np.sqrt(lasting / max(np.square(later - predicted).sum(), 1e-300)))

    def _lag_half_width(self, servo: Servo) -> float:
        """Return half of a 95% confidence interval for the time constant, taking the dead time as known."""
        residuals, nudge = self._residuals(servo), max(servo.time_constant_s / 100, self._step / 4)
        slopes = (self._residuals(servo._replace(time_constant_s=servo.time_constant_s + nudge)) - residuals) / nudge
        pulls = [part.sum() for part in np.array_split(slopes * residuals, _BLOCKS)]
        return float(_T_95 * np.std(pulls, ddof=1) * np.sqrt(_BLOCKS) / max(slopes @ slopes, 1e-300))

    def _block_errors(self, servo: Servo) -> Floats:
        """Return the squared error in each block of time."""
        return np.array([part @ part for part in np.array_split(self._residuals(servo), _BLOCKS)])

    def _residuals(self, servo: Servo) -> Floats:
        return self._measured - self._scaled(servo)[2]

    def _scaled(self, servo: Servo) -> tuple[float, float, Floats]:
        """Return the gain and the offset that fit best, and the motion that the model then predicts."""
        motion = np.interp(self._times - servo.dead_time_s, self._grid, self._simulate(servo)) + self._first
        moved = motion - motion.mean()
        gain = float(moved @ self._measured / max(moved @ moved, 1e-300))
        offset = float(self._measured.mean() - gain * motion.mean())
        return gain, offset, gain * motion + offset

    def _simulate(self, servo: Servo) -> Floats:
        """Return the lag's response on the grid, which is exact for a command that holds through each step."""
        steps = servo.time_constant_s / self._step
        if servo.ringing * steps < 1e-4:
            kept = np.exp(-1 / steps)
            numerator, denominator = [0, 1 - kept], [1, -kept]
        else:
            stiffness = 1 / (servo.ringing * steps**2)
            (a, b, e), (c, d, f), _ = expm(
                np.array([[0, 1, 0], [-stiffness, -stiffness * steps, stiffness], [0, 0, 0]])
            )
            numerator, denominator = [0, e, b * f - d * e], [1, -a - d, a * d - b * c]
        motion: Floats = lfilter(numerator, denominator, self._commands)
        return motion
