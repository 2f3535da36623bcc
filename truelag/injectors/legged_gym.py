"""Replay timing into legged_gym, and into Humanoid-Gym and unitree_rl_gym, which derive from it."""

from __future__ import annotations

from typing import Any

from truelag.core.errors import TruelagError
from truelag.injectors._common import Lines, check_options, load_channel, policy_step_line
from truelag.injectors.delay_line import DelayLine

__all__ = ["ReplayTimingMixin"]


class ReplayTimingMixin:
    """Delay a legged_gym environment's actions at the physics step, and its observations at the policy step.

    Put the mixin first among the environment's bases, and give the configuration a class `timing` with:

        profile: the path of a profile.
        action, observation: the name of a channel, for either or both.
        columns: with `observation`, the columns of `obs_buf` that come from the robot.
        any options of `DelayLine`.
    """

    cfg: Any
    device: Any
    num_envs: int
    obs_buf: Any

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        before = cls.__mro__[: cls.__mro__.index(ReplayTimingMixin)]
        for base in before:
            if not issubclass(base, ReplayTimingMixin) and "_compute_torques" in vars(base):
                raise TruelagError(f"{cls.__name__} must list ReplayTimingMixin before {base.__name__}.")

    def _init_buffers(self) -> None:
        super()._init_buffers()  # type: ignore[misc]
        timing = getattr(self.cfg, "timing", None)
        options = {name: getattr(timing, name) for name in dir(timing) if not name.startswith("_")}
        profile, action, observation, self._columns = (
            options.pop(name, None) for name in ("profile", "action", "observation", "columns")
        )
        options = check_options(
            {"seed": max(getattr(self.cfg, "seed", 0), 0), "may_wait": True, **options}, "cfg.timing"
        )
        if profile is None or not (action or observation) or bool(observation) != (self._columns is not None):
            raise TruelagError(
                'The configuration needs a class `timing` with profile = "lab.json" and action = "action", or with '
                'observation = "observation" and the `columns` of obs_buf that come from the robot.'
            )
        # Isaac Gym's own copy of dt is a float32, by which 5 ms would be slightly more than one step.
        dt, steps = self.cfg.sim.dt, self.cfg.control.decimation
        self.lines = Lines()
        if action:
            channel = load_channel(profile, action)
            self.lines["action"] = DelayLine(
                channel, self.num_envs, dt, send_every=steps, direction="action", **options
            )
        if observation:
            channel, options = load_channel(profile, observation), {**options, "initial": None}
            self.lines["observation"] = policy_step_line(
                channel, self.num_envs, dt * steps, direction="observation", **options
            )
            self._columns = self._checked_columns()
        self._applied = self._observed = 0  # calls in the current policy step

    def age(self, name: str) -> Any:
        """Return the age in seconds of the "action" or "observation", shape (num_envs, 1), for a privileged critic."""
        import torch

        if name not in self.lines:
            raise TruelagError(f"There is an age only for what is delayed: {', '.join(self.lines)}. Not for {name!r}.")
        return torch.as_tensor(self.lines[name].age, dtype=torch.float32, device=self.device)[:, None]

    def step(self, actions: Any) -> Any:
        self._applied = self._observed = 0
        result = super().step(actions)  # type: ignore[misc]
        passed = {"action": self._applied == self.cfg.control.decimation, "observation": self._observed}
        if not all(passed[name] for name in self.lines):
            raise TruelagError(
                f"{type(self).__name__} bypasses ReplayTimingMixin in _compute_torques or compute_observations. Put "
                "the mixin in a class of its own above yours: class Delayed(ReplayTimingMixin, Yours)."
            )
        return result

    def _compute_torques(self, actions: Any) -> Any:
        self._applied += 1
        arrived = self.lines["action"].step(actions) if "action" in self.lines else actions
        return super()._compute_torques(arrived)  # type: ignore[misc]

    def compute_observations(self) -> None:
        super().compute_observations()  # type: ignore[misc]
        if "observation" in self.lines:
            arrived = self.lines["observation"].step(self.obs_buf[:, self._columns], advance=not self._observed)
            self.obs_buf = self.obs_buf.clone()  # it may be a view of a history, or be shared with the critic
            self.obs_buf[:, self._columns] = arrived
        self._observed += 1

    def reset_idx(self, env_ids: Any) -> None:
        super().reset_idx(env_ids)  # type: ignore[misc]
        if len(env_ids):
            self.lines.reset(env_ids)

    def _checked_columns(self) -> Any:
        """Return the indices in `obs_buf` of `cfg.timing.columns`, repeated for each stacked frame."""
        import torch

        frames = getattr(getattr(self.cfg, "env", None), "frame_stack", 1)  # set in Humanoid-Gym
        width = self.obs_buf.shape[1] // frames
        try:
            columns = torch.arange(width)[self._columns]
        except (IndexError, TypeError, RuntimeError):
            columns = torch.zeros(0)
        if columns.ndim != 1 or not len(columns):
            raise TruelagError(f"cfg.timing.columns must be a list or slice of obs_buf's {width} columns in a frame.")
        return (torch.arange(frames)[:, None] * width + columns).flatten().to(self.device)
