"""Replay timing into a task of Isaac Lab's direct workflow, whose methods take the place of the managers' terms."""

from __future__ import annotations

import dataclasses
from functools import partial
from typing import Any, Callable

from truelag.core.errors import TruelagError
from truelag.injectors._isaaclab.command import DirectCommand
from truelag.injectors._isaaclab.runtime import is_exporting, step_physics_singly
from truelag.injectors._tasks.terms import profile_path
from truelag.injectors._timing import Timing, age_column

_CHECKED_STEPS = 10  # policy steps in which `_get_robot_observations` is verified, which waits for the device
_OWN_CLASS = "Put the mixin first in a class of its own above yours: class Delayed(ReplayTimingMixin, Yours)."


class ReplayTimingMixin:
    """Delay the actions of a `DirectRLEnv` at the physics step, and its observations before their noise model.

    Put the mixin first among the environment's bases, and give the configuration a dict `timing` with:

        profile: a profile, or its path.
        action, observation: the name of a channel, for either or both.
        columns: with `observation`, the columns of the "policy" observation that come from the robot.
        physics_step: sample those columns at each physics step. The class must then have a method
            `_get_robot_observations()`, which computes them from the simulation's state and changes nothing.
        any options of `DelayLine`.
    """

    cfg: Any
    device: Any
    num_envs: int
    reset_buf: Any
    _sim_step_counter: int
    _get_robot_observations: Callable[[], Any]

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        for base in cls.__mro__[: cls.__mro__.index(ReplayTimingMixin)]:
            if names := sorted({"_pre_physics_step", "_apply_action"} & set(vars(base))):
                raise TruelagError(f"{base.__name__}.{names[0]} would run outside ReplayTimingMixin. {_OWN_CLASS}")

    def __init__(self, cfg: Any, *args: Any, **kwargs: Any) -> None:
        self._is_closed = True  # Isaac Lab's destructor reads this, also after an error below
        bases = {base.__name__ for base in type(self).__mro__}  # importing the classes would need the simulator
        if "DirectRLEnv" not in bases or "DirectRLEnvWarp" in bases:
            raise TruelagError(
                f"ReplayTimingMixin is for a DirectRLEnv written in torch, and {type(self).__name__} is not one. For a "
                "manager-based task, use delay_task, and for any other a DelayLine."
            )
        entry: Any = getattr(cfg, "timing", None)
        entry = vars(entry) if dataclasses.is_dataclass(entry) else entry
        self._replay_timing = timing = Timing.read(entry, seed=max(cfg.seed or 0, 0), may_wait=True)
        if timing.observation and timing.columns is None:
            raise TruelagError("cfg.timing needs `columns`: those of the observation that come from the robot.")
        if timing.physics_step and not hasattr(self, "_get_robot_observations"):
            raise TruelagError(
                f"cfg.timing has physics_step, so {type(self).__name__} needs a method _get_robot_observations(self) "
                "that computes the delayed columns from the robot's data."
            )
        self.lines = timing.lines(cfg.scene.num_envs, cfg.sim.dt * cfg.decimation, cfg.decimation)
        if isinstance(entry, dict):  # train scripts dump the configuration, and YAML cannot hold a Profile
            entry["profile"] = profile_path(timing.profile)
        self._delayed_command: DirectCommand | None = None
        self._delayed_columns: Any = None
        self._apply_calls = 0  # calls of `_apply_action` in this policy step
        self._observed_at = -1  # the physics step of the last observation
        super().__init__(cfg, *args, **kwargs)  # type: ignore[call-arg]

    def age(self, name: str) -> Any:
        """Return the age in seconds of the "action" or "observation", shape (num_envs, 1), for a privileged critic."""
        return age_column(self.lines, name, self.device)

    def step(self, action: Any) -> Any:
        at_physics_step = ("action" in self.lines or self._replay_timing.physics_step) and not is_exporting()
        if at_physics_step:  # not sooner, so that LEAPP traces the same calls as without delay
            step_physics_singly(self)
        self._apply_calls = 0
        result = super().step(action)  # type: ignore[misc]
        if at_physics_step and self._apply_calls != self.cfg.decimation:
            raise TruelagError(
                f"{type(self).__name__} called _apply_action {self._apply_calls} times in a step, and its delay counts "
                f"{self.cfg.decimation}. Its step() must call it before each physics step, as DirectRLEnv's does."
            )
        if "observation" in self.lines and self._observed_at != self._sim_step_counter:
            raise TruelagError(f"{type(self).__name__} bypasses ReplayTimingMixin in _get_observations. {_OWN_CLASS}")
        return result

    def _configure_gym_env_spaces(self) -> None:
        """Finish setting up. Isaac Lab calls this once the simulation runs, before the rest of the task's __init__."""
        super()._configure_gym_env_spaces()  # type: ignore[misc]
        if "action" in self.lines:
            self._delayed_command = DirectCommand(self, self.lines["action"])

    def _pre_physics_step(self, actions: Any) -> None:
        method = partial(super()._pre_physics_step, actions)  # type: ignore[misc]
        if self._delayed_command and not is_exporting():
            self._delayed_command.prepare(method)
        else:
            method()

    def _apply_action(self) -> None:
        method, exporting = super()._apply_action, is_exporting()  # type: ignore[misc]
        # The state after a policy step's last physics step is sent by `_get_observations`.
        if self._replay_timing.physics_step and self._apply_calls and not exporting:
            self.lines["observation"].step(self._get_robot_observations())
        self._apply_calls += 1
        if self._delayed_command and not exporting:
            self._delayed_command.apply(method)
        else:
            method()

    def _get_dones(self) -> Any:
        before = self._sample_to_check()
        dones = super()._get_dones()  # type: ignore[misc]
        self._check_sample(before, "before _get_dones and after it")
        return dones

    def _get_rewards(self) -> Any:
        before = self._sample_to_check()
        rewards = super()._get_rewards()  # type: ignore[misc]
        self._check_sample(before, "before _get_rewards and after it")
        return rewards

    def _get_observations(self) -> Any:
        before = self._sample_to_check()
        observations = super()._get_observations()  # type: ignore[misc]
        # Isaac Lab also computes observations after a reset and on request, and no time passes in those calls.
        advance, self._observed_at = self._observed_at != self._sim_step_counter, self._sim_step_counter
        if "observation" not in self.lines or is_exporting():
            return observations
        if self._delayed_columns is None:
            self._delayed_columns = _checked_columns(self._replay_timing.columns, observations["policy"])
        fresh = observations["policy"][:, self._delayed_columns]
        self._check_sample(before, "from cfg.timing's columns of the observation", fresh)
        policy = observations["policy"].clone()  # it may be a view of the task's state, or be shared with the critic
        policy[:, self._delayed_columns] = self.lines["observation"].step(fresh, advance=advance)
        return {**observations, "policy": policy}

    def _reset_idx(self, env_ids: Any) -> None:
        super()._reset_idx(env_ids)  # type: ignore[misc]
        self.lines.reset(env_ids)

    def _reset_envs_from_buffer(self) -> Any:
        env_ids = super()._reset_envs_from_buffer()  # type: ignore[misc]
        if env_ids is None:  # in Isaac Lab 3.0, a task may reset by a mask and never call `_reset_idx`
            self.lines.reset(self.reset_buf)
        return env_ids

    def _sample_to_check(self) -> Any:
        """Return a copy of the robot's observations while they are still being verified, and otherwise None."""
        early = self._sim_step_counter <= _CHECKED_STEPS * self.cfg.decimation
        checking = self._replay_timing.physics_step and early and not is_exporting()
        return self._get_robot_observations().clone() if checking else None

    def _check_sample(self, sample: Any, where: str, expected: Any = None) -> None:
        """Refuse a sample that differs from `expected`, or by default from a new sample."""
        if sample is None:
            return
        expected = self._get_robot_observations() if expected is None else expected
        if sample.shape != expected.shape or not sample.allclose(expected, rtol=1e-4, atol=1e-6, equal_nan=True):
            raise TruelagError(
                f"{type(self).__name__}._get_robot_observations() differs {where}. It must compute those columns, in "
                "order, from the robot's data and not from attributes that are updated once in a policy step. Noise "
                "belongs in cfg.observation_noise_model."
            )


def _checked_columns(columns: Any, observation: Any) -> Any:
    """Return `cfg.timing`'s columns as indices on the observation's device."""
    import torch

    if getattr(observation, "ndim", 0) != 2:
        raise TruelagError(
            'ReplayTimingMixin delays a "policy" observation of shape (num_envs, columns). For an image or a dict, '
            "step a DelayLine in _get_observations."
        )
    width = observation.shape[1]
    try:
        indices = torch.arange(width)[columns if isinstance(columns, slice) else torch.as_tensor(columns)]
    except (IndexError, TypeError, RuntimeError, ValueError):
        indices = torch.zeros(0)
    if indices.ndim != 1 or not len(indices):
        raise TruelagError(f"cfg.timing's columns must be a list or slice of the observation's {width} columns.")
    return indices.to(observation.device)
