"""Replace the robot's columns of the newest frame by those that have arrived."""

from __future__ import annotations

from typing import Any, Callable

import torch

from truelag.core.errors import TruelagError
from truelag.injectors._engine.validation import warn
from truelag.injectors._legged.columns import SENSORS, Sources, given_columns, no_sensors
from truelag.injectors._legged.dry_run import DryRun, same_random_numbers, tensors
from truelag.injectors._legged.history import Place, find_obstacle, find_places
from truelag.injectors._legged.physics import PhysicsSampler
from truelag.injectors._timing import Timing, age_column


class DelayedObservations:
    """Delay what `compute`, the repository's `compute_observations`, gives the policy.

    The layout is found at the first call, because the method may read attributes that only a step creates.
    """

    def __init__(self, env: Any, compute: Callable[[], None], timing: Timing) -> None:
        self._env, self._compute, self._line = env, compute, env.lines["observation"]
        frames = getattr(getattr(env.cfg, "env", None), "frame_stack", 1)  # set in Humanoid-Gym
        self._width = env.obs_buf.shape[1] // frames
        self._given = None if timing.columns is None else given_columns(timing.columns, frames, self._width)
        if self._given is None and not tensors([getattr(env, name, None) for name in SENSORS]):
            raise no_sensors()
        self.sampler = PhysicsSampler(env, self._line) if timing.physics_step else None
        self._run: DryRun | None = None  # stays None where only the finished obs_buf can be delayed
        self._places: list[Place] = []

    def compute(self, *, advance: bool) -> None:
        """Compute the observations, and delay them. `advance` says that a policy step has passed."""
        env = self._env
        if not self._places:
            with same_random_numbers(env.device):
                self._find_layout()
        columns = self._places[0].columns
        present: Any = self._run(vars(env))["obs_buf"][:, columns] if self._run else None
        if self._run and self.sampler:
            arrived = self._run({**vars(env), **self.sampler.sensors()})["obs_buf"][:, columns]
            # legged_gym observes a reset robot with its last episode's velocities. With no delay, so does this.
            arrived = torch.where(age_column(env.lines, "observation", env.device) == 0, present, arrived)
        self._compute()
        noisy = env.obs_buf[:, columns]
        present = noisy if present is None else present
        if not self.sampler:
            arrived = self._line.step(present, advance=advance)
        values = torch.where(arrived == present, noisy, noisy - present + arrived)  # exact with no delay, or no noise
        for place in self._places:
            place.write(vars(env), values)

    def _find_layout(self) -> None:
        env, given = self._env, self._given
        run = DryRun(env, self._compute)
        sources = Sources(run, vars(env))
        columns = sources.robot_columns(self._width) if given is None else sources.checked(given, self._width)
        places = find_places(run, sources, torch.tensor(columns, device=env.device))
        if self.sampler:
            self.sampler.choose(sources.sensors_of(columns))
        obstacle = find_obstacle(run, sources, places)
        if obstacle is None:
            self._run, self._places = run, places
            return
        problem = f"The delay cannot come before noise and history, because compute_observations {obstacle}."
        if given is None or self.sampler:
            raise TruelagError(
                f"{problem} To delay the finished obs_buf instead, list the robot's columns in cfg.timing.columns, "
                "and leave out physics_step."
            )
        warn(f"{problem} cfg.timing.columns of the finished obs_buf are delayed instead.")
        self._places = [Place("obs_buf", None, torch.tensor(given, device=env.device))]
