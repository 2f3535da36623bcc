"""Sample mjlab's observation terms at each physics step, at no cost in physics.

A MuJoCo step first derives poses, velocities and sensor values from the state, and then integrates the state. So after
a step the joints are of its end, and all else is of its start. Another `forward` would cost nearly as much as the step.
Instead the starting state is put back while the terms are computed, which makes every quantity of that one instant.
"""

from __future__ import annotations

from typing import Any

import torch

from truelag.core.errors import TruelagError
from truelag.injectors._tasks.term_groups import is_sample_due, sample_physics_step

_INTEGRATED = ("qpos", "qvel", "act", "time")


def sample_each_physics_step(env: Any) -> None:
    """Make an environment's physics steps send the terms that have `physics_step`. A second call does nothing."""
    if "_truelag_sampler" not in vars(env):
        env._truelag_sampler = env.sim.step = _SamplingStep(env)


class _SamplingStep:
    """Stand in for `Simulation.step`."""

    def __init__(self, env: Any) -> None:
        self._env, self._step = env, env.sim.step
        fields = (getattr(env.sim.data, name)[:] for name in _INTEGRATED)
        self._state = [field for field in fields if field.numel()]
        self._start, self._end = ([field.clone() for field in self._state] for _ in range(2))

    def __call__(self) -> None:
        if not is_sample_due(self._env):
            self._step()
            return
        torch._foreach_copy_(self._start, self._state)  # one kernel launch for all the fields
        self._step()
        torch._foreach_copy_(self._end, self._state)
        torch._foreach_copy_(self._state, self._start)
        try:
            self._sample()
        finally:
            torch._foreach_copy_(self._state, self._end)

    def _sample(self) -> None:
        sensors = self._env.scene.sensors
        for sensor in sensors.values():
            sensor._invalidate_cache()
        sample_physics_step(self._env)
        for name, sensor in sensors.items():
            if sensor.requires_sensor_context and sensor._cache_valid:
                raise TruelagError(
                    f"A term with physics_step=True reads the sensor {name!r}, which mjlab updates only once in a "
                    "policy step. Delay that term with delay_observation, without physics_step."
                )
