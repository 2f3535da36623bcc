"""Send the robot's state at each physics step, and derive legged_gym's sensors from the state that has arrived."""

from __future__ import annotations

from typing import Any, Callable, Iterable

import torch

from truelag.core.errors import TruelagError
from truelag.injectors._legged.attributes import State
from truelag.injectors._legged.dry_run import replaced
from truelag.injectors.delay_line import DelayLine

_ROOT = 13  # the columns of root_states: position, quaternion (x, y, z, w), linear and angular velocity
_POSE = 7
_TOLERANCE = 1e-3
_REMEDY = "Leave those columns out of cfg.timing.columns, or set interpolate = True in place of physics_step."


def _in_base_frame(root: torch.Tensor, vector: torch.Tensor) -> torch.Tensor:
    axis, scalar = root[:, 3:6], root[:, 6:7]
    twice = 2 * torch.cross(vector, axis, dim=1)
    return vector + scalar * twice + torch.cross(twice, axis, dim=1)


def _roll_pitch_yaw(root: torch.Tensor) -> torch.Tensor:
    x, y, z, w = root[:, 3:7].unbind(1)
    roll = torch.atan2(2 * (w * x + y * z), 1 - 2 * (x * x + y * y))
    yaw = torch.atan2(2 * (w * z + x * y), 1 - 2 * (y * y + z * z))
    return torch.stack((roll, torch.asin((2 * (w * y - z * x)).clamp(-1, 1)), yaw), 1)


def _heights(env: Any, root: torch.Tensor) -> Any:
    with replaced(env, {"root_states": root, "base_pos": root[:, :3], "base_quat": root[:, 3:7]}):
        return env._get_heights()


_SAMPLED = ("root_states", "dof_pos", "dof_vel")
_DERIVED: dict[str, Callable[[Any, torch.Tensor], torch.Tensor]] = {
    "base_pos": lambda env, root: root[:, :3],
    "base_quat": lambda env, root: root[:, 3:7],
    "base_lin_vel": lambda env, root: _in_base_frame(root, root[:, 7:10]),
    "base_ang_vel": lambda env, root: _in_base_frame(root, root[:, 10:13]),
    "projected_gravity": lambda env, root: _in_base_frame(root, env.gravity_vec),
    "base_euler_xyz": lambda env, root: _roll_pitch_yaw(root),
    "rpy": lambda env, root: _roll_pitch_yaw(root),
    "roll": lambda env, root: _roll_pitch_yaw(root)[:, 0],
    "pitch": lambda env, root: _roll_pitch_yaw(root)[:, 1],
    "yaw": lambda env, root: _roll_pitch_yaw(root)[:, 2],
    "measured_heights": _heights,
}
SENSORS = {*_SAMPLED, *_DERIVED, "dof_state", "torques", "contact_forces", "contact_filt"}
"""The attributes in which legged_gym and its forks keep the robot's state."""


def cannot_sample(names: Iterable[str]) -> TruelagError:
    """Return the error for tensors that a delayed column follows, and that are known only at policy steps."""
    listed = ", ".join(f"self.{name}" for name in names)
    return TruelagError(f"cfg.timing.physics_step cannot sample {listed} between policy steps. {_REMEDY}")


class PhysicsSampler:
    """Pass the root and joint states through a line that is stepped at each physics step."""

    def __init__(self, env: Any, line: DelayLine) -> None:
        shapes = [getattr(getattr(env, name, None), "shape", None) for name in _SAMPLED]
        if None in shapes or shapes[0] != (env.num_envs, _ROOT):
            raise TruelagError(
                "cfg.timing.physics_step needs self.dof_pos, self.dof_vel, and self.root_states with one row for each "
                "environment. Set interpolate = True in its place."
            )
        self._env, self._line = env, line
        self._derived: list[str] = []
        self._newest: torch.Tensor | None = None
        self._calls = 0

    def choose(self, sensors: Iterable[str]) -> None:
        """Take the names of the attributes that the delayed columns are computed from."""
        if missing := sorted(set(sensors) - {*_SAMPLED, *_DERIVED}):
            raise cannot_sample(missing)
        self._derived = sorted(_DERIVED.keys() & sensors)

    def send(self) -> None:
        """Send the state, after a physics step. Before one, a refresh could undo a pending push or reset."""
        self._env.gym.refresh_actor_root_state_tensor(self._env.sim)
        self._newest = self._state()
        self._line.step(self._newest)

    def receive(self) -> Any:
        """Return the state that has arrived. Environments that were reset start from their present state."""
        return self._line.step(self._state(), advance=False)

    def sensors(self) -> State:
        """Return the values of the chosen attributes in the state that has arrived."""
        self._calls += 1
        if self._newest is not None and self._calls & (self._calls - 1) == 0:  # ever more rarely: it waits for a GPU
            self._check(self._newest)
        return self._unpack(self.receive())

    def _state(self) -> torch.Tensor:
        return torch.cat([getattr(self._env, name) for name in _SAMPLED], 1)

    def _unpack(self, state: torch.Tensor) -> State:
        root = state[:, :_ROOT]
        derived = {name: _DERIVED[name](self._env, root).view_as(getattr(self._env, name)) for name in self._derived}
        return {**dict(zip(_SAMPLED, (root, *state[:, _ROOT:].chunk(2, 1)))), **derived}

    def _check(self, newest: torch.Tensor) -> None:
        """Raise an error if the environment derives a sensor from the newest state in another way than `_DERIVED`."""
        same = self._state() == newest
        not_reset = same[:, :_POSE].all(1) & same[:, _ROOT:].all(1)  # a push changes only the root's velocities
        derived = self._unpack(newest)
        for name in self._derived:
            ours, theirs = derived[name], getattr(self._env, name)
            agree = torch.isclose(ours, theirs, rtol=_TOLERANCE, atol=_TOLERANCE).reshape(len(ours), -1).all(1)
            if 2 * (not_reset & ~agree).sum() > not_reset.sum():  # a few may differ where an angle wraps
                raise TruelagError(
                    f"cfg.timing.physics_step cannot sample self.{name}, because this environment does not compute it "
                    f"from self.root_states as legged_gym does. {_REMEDY}"
                )
