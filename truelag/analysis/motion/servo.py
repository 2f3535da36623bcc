"""A joint as a dead time followed by a lag of first or second order, fitted to its command and its motion.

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
_LONGEST_LAG_S, _MAX_RINGING = 3.0, 25.0
_BLOCKS = 10
_T_95 = 2.26  # Student's, for as many blocks
_HIDDEN = 2  # times the misfit, which covers simulated joints with those faults
_WORTH_AN_ORDER = 0.97  # of the squared error


class Servo(NamedTuple):
    dead_time_s: float
    time_constant_s: float
    ringing: float  # r

    @property
    def damping(self) -> float | None:
        return 0.5 / self.ringing**0.5 if self.ringing else None


class Fitted(NamedTuple):
    servo: Servo
    low: Servo
    high: Servo
    gain: float
    offset: float
    explained: float  # the share of the motion's variance
    predicted: Floats


class Joint:
    """Times are seconds from the first command. Each command holds until the next."""

    def __init__(self, sent_s: Floats, commands: Floats, times_s: Floats, measured: Floats) -> None:
        self._times, self._measured = times_s, measured
        self._step = max(min(float(np.median(np.diff(sent_s))) / 4, 1e-3), 2e-4, sent_s[-1] / _MAX_STEPS)
        self._grid = np.arange(0, sent_s[-1], self._step)
        # Each step takes the mean of the command over it, so that no change is moved to a step's edge.
        self._first = commands[0]
        area = np.append(0, np.cumsum((commands[:-1] - self._first) * np.diff(sent_s)))
        self._commands = np.diff(np.interp(np.append(self._grid, sent_s[-1] + self._step), sent_s, area)) / self._step

    def fit(self, lag_s: float) -> Fitted:
        """`lag_s` is about the dead time and the time constant together."""
        lag_s = min(max(lag_s, 4 * self._step), MAX_DEAD_TIME_S)
        starts = [(share * lag_s, (1 - share) * lag_s) for share in (0.1, 0.5, 0.9)]
        first = self._best([Servo(*start, 0) for start in starts], [0, 1])
        seconds = [Servo(*start, ringing) for start, ringing in itertools.product(starts[:2], (0.2, 1))]
        second = self._best([first._replace(ringing=0.02), *seconds], [0, 1, 2])
        servo = second if self._errors(second).sum() < _WORTH_AN_ORDER * self._errors(first).sum() else first
        # A second pole that is too fast to be seen looks like dead time, so the interval always allows for one.
        ends = [servo, self._farthest(second, -1), self._farthest(second, 1)]
        misfit_s = self._misfit_s(servo)
        doubt = (misfit_s, misfit_s + self._doubt_of_lag(servo), 0)
        low, high = Servo(*(np.min(ends, axis=0) - doubt).tolist()), Servo(*(np.max(ends, axis=0) + doubt).tolist())
        gain, offset, predicted = self._scaled(servo)
        explained = 1 - np.var(self._measured - predicted) / np.var(self._measured)
        return Fitted(servo, low, high, gain, offset, float(explained), predicted)

    def _best(self, starts: list[Servo], free: list[int]) -> Servo:
        """`free` are the places of the parameters that may vary. The others are the same in all starts."""
        least = np.array([MIN_DEAD_TIME_S, self._step / 100, 0])[free]
        most = np.array([MAX_DEAD_TIME_S, _LONGEST_LAG_S, _MAX_RINGING])[free]
        spread = np.std(self._measured) * np.sqrt(len(self._measured))

        def with_these(values: Floats) -> Servo:
            return starts[0]._replace(**{Servo._fields[at]: float(value) for at, value in zip(free, values)})

        results = [
            least_squares(
                lambda values: self._residuals(with_these(values)) / spread,
                np.clip(np.array(start)[free], least, most),
                bounds=(least, most),
                x_scale=np.array([0.01, 0.01, 0.2])[free],
                ftol=1e-5,
                gtol=1e-12,
                max_nfev=30,
            )
            for start in starts
        ]
        return with_these(min(results, key=lambda result: result.cost).x)

    def _farthest(self, best: Servo, way: int) -> Servo:
        """The first dead time that way which fits plainly worse, whatever the lag.

        What the model leaves is friction and load rather than noise, and lasts for many samples. So whole stretches of
        time are compared. Half of Student's t on their differences is the usual 95% limit, where the model is linear.
        """
        servo, errors, apart = best, self._errors(best), self._step / 4
        while MIN_DEAD_TIME_S < servo.dead_time_s < MAX_DEAD_TIME_S:
            dead_s = min(max(best.dead_time_s + way * apart, MIN_DEAD_TIME_S), MAX_DEAD_TIME_S)
            lag_s = servo.time_constant_s + servo.dead_time_s - dead_s
            servo = self._best([Servo(dead_s, lag_s, max(servo.ringing, 0.01))], [1, 2])
            worse = self._errors(servo) - errors
            is_steadily_worse = worse.mean() > _T_95 / 2 * worse.std(ddof=1) / np.sqrt(_BLOCKS)
            if is_steadily_worse and worse.sum() > _T_95**2 * errors.sum() / len(self._measured):
                break
            apart *= 1.5
        return servo

    def _misfit_s(self, servo: Servo) -> float:
        """The shift in time that could hide in what the model leaves beyond noise.

        Friction, backlash and limits bias the fit alike in every stretch of time, so no comparison of those shows them.
        """
        residuals, predicted = self._residuals(servo), self._scaled(servo)[2]
        lasting = max(float(residuals[1:] @ residuals[:-1]) - 3 * np.var(residuals) * np.sqrt(len(residuals)), 0)
        later = self._scaled(servo._replace(dead_time_s=servo.dead_time_s + self._step))[2]
        return float(_HIDDEN * self._step * np.sqrt(lasting / max(np.square(later - predicted).sum(), 1e-300)))

    def _doubt_of_lag(self, servo: Servo) -> float:
        """Half of a 95% interval for the time constant, were the dead time known."""
        residuals, nudge = self._residuals(servo), max(servo.time_constant_s / 100, self._step / 4)
        slopes = (self._residuals(servo._replace(time_constant_s=servo.time_constant_s + nudge)) - residuals) / nudge
        pulls = [part.sum() for part in np.array_split(slopes * residuals, _BLOCKS)]
        return float(_T_95 * np.std(pulls, ddof=1) * np.sqrt(_BLOCKS) / max(slopes @ slopes, 1e-300))

    def _errors(self, servo: Servo) -> Floats:
        return np.array([part @ part for part in np.array_split(self._residuals(servo), _BLOCKS)])

    def _residuals(self, servo: Servo) -> Floats:
        return self._measured - self._scaled(servo)[2]

    def _scaled(self, servo: Servo) -> tuple[float, float, Floats]:
        """The gain and offset that fit best, and what the model then gives."""
        motion = np.interp(self._times - servo.dead_time_s, self._grid, self._lagged(servo)) + self._first
        moved = motion - motion.mean()
        gain = float(moved @ self._measured / max(moved @ moved, 1e-300))
        offset = float(self._measured.mean() - gain * motion.mean())
        return gain, offset, gain * motion + offset

    def _lagged(self, servo: Servo) -> Floats:
        """Exactly, for a command that holds through each step."""
        steps = servo.time_constant_s / self._step
        if servo.ringing * steps < 1e-4:
            kept = np.exp(-1 / steps)
            above, below = [0, 1 - kept], [1, -kept]
        else:
            stiffness = 1 / (servo.ringing * steps**2)
            (a, b, e), (c, d, f), _ = expm(
                np.array([[0, 1, 0], [-stiffness, -stiffness * steps, stiffness], [0, 0, 0]])
            )
            above, below = [0, e, b * f - d * e], [1, -a - d, a * d - b * c]
        motion: Floats = lfilter(above, below, self._commands)
        return motion
