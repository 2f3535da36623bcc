"""Step a plain MuJoCo model under a profile, with each sensor and the policy at its own rate."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, Callable, Mapping

import numpy as np

from truelag.core.channel import Channel
from truelag.core.errors import TruelagError, UnknownNameError, optional_import
from truelag.core.profile import Profile
from truelag.core.units import to_ns
from truelag.injectors._common import Lines, check_options
from truelag.injectors._engine.config import Range
from truelag.injectors._engine.validation import period_in_steps
from truelag.injectors.delay_line import DelayLine

with optional_import("mujoco", "Stepper"):
    import mujoco

__all__ = ["Sensor", "Stepper"]

_NO_DELAY = Profile.from_delays({"none": [0]}, period=1)["none"]


@dataclass(frozen=True)
class Sensor:
    """Describe one of the policy's inputs.

    Args:
        channel: the path to the policy. With none, a reading arrives at once.
        period: seconds between its readings. By default each physics step has one.
        read: returns a reading from `MjData`. By default it reads the model's sensor of the same name.
    """

    channel: Channel | None = None
    period: float | None = None
    read: Callable[[Any], Any] | None = None


class Stepper:
    """Step a MuJoCo model with delayed sensors and actions.

    In each physics step, the sensors that are due send a reading, the policy runs if it is due, and the newest action
    that has arrived is applied.

    Args:
        policy: returns an action from the newest readings, by sensor.
        period: seconds between calls of the policy.
        sensors: the policy's inputs, by name.
        action: the channel from the policy to the actuators. With none, an action arrives at once.
        apply: takes `MjData` and the action that has arrived, in every physics step. By default it sets `ctrl`.
        options: those of `DelayLine`. `initial` applies to the action only.
    """

    def __init__(
        self,
        model: Any,
        data: Any,
        policy: Callable[[dict[str, Any]], Any],
        *,
        period: float,
        sensors: Mapping[str, Sensor] | None = None,
        action: Channel | None = None,
        apply: Callable[[Any, Any], None] | None = None,
        **options: Any,
    ) -> None:
        self._model, self._data, self._policy, self._apply = model, data, policy, apply or _set_controls
        self._dt = dt = float(model.opt.timestep)
        options = check_options(options, "Stepper")
        self._seed, initial = options.get("seed", 0), options.pop("initial", None)

        def make_line(channel: Channel | None, period: float, what: str, **more: Any) -> DelayLine:
            timing = {} if channel is None else options
            channel = _NO_DELAY if channel is None else channel
            return DelayLine(channel, 1, dt, send_every=period_in_steps(period, dt, what), **timing, **more)

        self.lines = Lines(action=make_line(action, period, "period", direction="action", initial=initial))
        self._readers: dict[str, Callable[[Any], Any]] = {}
        for name, sensor in (sensors or {}).items():
            if not isinstance(sensor, Sensor) or name == "action":
                raise TruelagError(f"sensors[{name!r}] must be a Sensor(channel), under any name but 'action'.")
            sensor_period = sensor.period if sensor.period is not None else period if sensor.channel is None else dt
            self.lines[name] = make_line(
                sensor.channel, sensor_period, f"The period of {name!r}", direction="observation"
            )
            self._readers[name] = sensor.read or _sensor_reader(model, name)
        given = {"action": action, **{name: sensor.channel for name, sensor in (sensors or {}).items()}}
        self._delayed = Lines({name: self.lines[name] for name, channel in given.items() if channel is not None})
        self._sent: dict[str, Any] = {}

    @property
    def ages(self) -> dict[str, float]:
        """Return the age in seconds of each sensor's newest reading, and under "action" that of the applied action."""
        return {name: float(line.age[0]) for name, line in self.lines.items()}

    def step(self) -> None:
        """Take one physics step."""
        model, data = self._model, self._data
        if model.opt.timestep != self._dt:
            raise TruelagError("The model's timestep has changed. Make a new Stepper for it.")
        split_step = model.opt.integrator != mujoco.mjtIntegrator.mjINT_RK4  # mj_step2 cannot do RK4
        (mujoco.mj_step1 if split_step else mujoco.mj_forward)(model, data)
        readings = {name: self._step_line(name, read, data) for name, read in self._readers.items()}
        self._apply(data, self._step_line("action", self._policy, readings))
        (mujoco.mj_step2 if split_step else mujoco.mj_step)(model, data)

    def run(self, seconds: float) -> None:
        """Take physics steps for this many seconds of simulated time."""
        for _ in range(round(to_ns(seconds, "seconds", min_ns=0) / to_ns(self._dt, "timestep"))):
            self.step()

    def reset(self) -> None:
        """Discard all messages, and move to a new position in the recording. The caller resets `MjData`."""
        self._seed += 1 << 32
        self.lines.reseed(self._seed)

    def randomise(self, *, scale: Range | None = None, offset: Range | None = None) -> None:
        """Change either range, from the next reset."""
        self._delayed.randomise(scale=scale, offset=offset)

    def _step_line(self, name: str, make: Callable[[Any], Any], source: Any) -> Any:
        """Step one line and return its output. Its input, `make(source)`, is computed only when it is due."""
        if self.lines[name].due:
            self._sent[name] = np.array(make(source))[None]
            if self._sent[name].dtype.kind not in "biufc":
                raise TruelagError(f"The {name!r} must be numbers, not {self._sent[name][0]!r}.")
            if name == "action":
                self._sent[name] = self._sent[name].astype(float)
        return self.lines[name].step(self._sent[name])[0]


def _sensor_reader(model: Any, name: str) -> Callable[[Any], Any]:
    """Return a function that reads the model's sensor of this name from `MjData`."""
    names = [model.sensor(index).name for index in range(model.nsensor)]
    if name not in names:
        raise UnknownNameError("The model, since no read= was given", "sensor", name, names)
    return lambda data: data.sensor(name).data


def _set_controls(data: Any, action: Any) -> None:
    if action.size != data.ctrl.size:
        raise TruelagError(f"The policy gave {action.size} numbers for {data.ctrl.size} controls. Or give apply=.")
    data.ctrl[:] = action.reshape(-1)
