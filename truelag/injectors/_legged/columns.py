"""Find the columns of `obs_buf` that come from the robot, and check those that a user gives."""

from __future__ import annotations

from itertools import groupby
from typing import Any, Iterable

import torch

from truelag.core.errors import TruelagError
from truelag.injectors._engine.validation import warn
from truelag.injectors._legged.dry_run import DryRun, State, map_tensors, same_random_numbers, tensors

SENSORS = {
    *("dof_pos", "dof_vel", "dof_state", "torques", "contact_forces", "contact_filt", "measured_heights"),
    *("root_states", "base_pos", "base_quat", "base_lin_vel", "base_ang_vel", "projected_gravity"),
    *("base_euler_xyz", "rpy", "roll", "pitch", "yaw"),
}
"""The attributes in which legged_gym and its forks keep the robot's state."""

_CLOCK = "episode_length_buf"
_HOST_WORDS = {"command", "commands", "action", "actions", "phase", "clock", "gait"}
_DISTURBANCES = (97.3, -89.9)  # large and of both signs, to pass through a threshold or a clip


class Sources:
    """Hold the attributes that each column of `obs_buf` is computed from.

    Attributes:
        state: the environment in the middle of an episode, with a different value in every element of every sensor.
        by_column: the names of the attributes whose disturbance changes each column.
        older: the columns that show earlier frames.
    """

    def __init__(self, run: DryRun, state: State) -> None:
        self._run, self._num_envs = run, len(state["obs_buf"])
        self.state = self._marked(run(state))
        self._undisturbed = self._observe(self.state)
        self.by_column: list[set[str]] = [set() for _ in range(self._undisturbed.shape[1])]
        known = {name for name in self.state if name in SENSORS or _is_host(name) or name in run.written}
        self._trace(known, range(len(self.by_column)))
        if unexplained := [column for column, names in enumerate(self.by_column) if not names]:
            self._trace(self.state.keys() - known, unexplained)
        self._robot = {column for column, names in enumerate(self.by_column) if names & SENSORS}
        self._host = {column for column, names in enumerate(self.by_column) if any(map(_is_host, names))}
        remembered = {column for column, names in enumerate(self.by_column) if names & run.written}
        self.older = remembered - self._robot - self._host

    def robot_columns(self, width: int) -> list[int]:
        """Return the robot's columns in the newest frame, if no column is in doubt. A frame has `width` columns."""
        certain = (self._robot ^ self._host) | self.older
        doubtful = [column for column, names in enumerate(self.by_column) if names and column not in certain]
        if doubtful:
            raise TruelagError(
                f"It is not clear whether columns {_as_code(doubtful, width)} of obs_buf come from the robot: they are "
                f"computed from {self._names(doubtful)}. Set cfg.timing.columns to those that do. {self._hint(width)}"
            )
        if not self._robot:
            raise no_sensors()
        if untraced := [column for column, names in enumerate(self.by_column) if not names]:
            warn(
                f"Columns {_as_code(untraced, width)} of obs_buf follow none of the environment's tensors, and are not "
                f"delayed. Set cfg.timing.columns to say which come from the robot. {self._hint(width)}"
            )
        return sorted(self._robot)

    def checked(self, given: list[int], width: int) -> list[int]:
        """Return the given columns that are in the newest frame, if the environment does not contradict them."""
        newest = {column for column in given if column < len(self.by_column)} - self.older
        chosen = [self.by_column[column] for column in newest & self._robot]
        fresh = self._robot - self._host - newest
        faults = []
        if wrong := newest & self._host - self._robot:
            faults.append(f"delays {_as_code(wrong, width)} ({self._names(wrong)}), which the robot does not send")
        if not newest:
            faults.append("has no column of the newest frame")
        if faults and (split := {column for column in fresh if self.by_column[column] in chosen}):
            faults.append(f"leaves out {_as_code(split, width)} (part of {self._names(split)})")
        if faults:
            raise TruelagError(f"cfg.timing.columns {', and '.join(faults)}. {self._hint(width)}")
        # A height map has a sensor and a delay of its own, so leaving it out is usual.
        if left := [column for column in fresh if "measured_heights" not in self.by_column[column]]:
            left_out = f"{_as_code(left, width)} ({self._names(left)})"
            warn(f"cfg.timing.columns leaves {left_out} without delay. {self._hint(width)}")
        return sorted(newest)

    def of(self, columns: Iterable[int]) -> set[str]:
        """Return the attributes that these columns are computed from."""
        return {name for column in columns for name in self.by_column[column]}

    def sensors_of(self, columns: Iterable[int]) -> set[str]:
        """Return each column's known sensors, or all of its sources where it has none."""
        return {name for column in columns for name in self.by_column[column] & SENSORS or self.by_column[column]}

    def disturbed(self, names: Iterable[str], amount: float) -> State:
        """Return `state` with other values in these attributes."""

        def disturb(tensor: torch.Tensor) -> torch.Tensor:
            if self._is_per_env(tensor) and tensor.dtype == torch.bool:
                return ~tensor
            return tensor + amount if self._is_per_env(tensor) and tensor.is_floating_point() else tensor

        changed = {name: map_tensors(self.state[name], disturb) for name in names}
        if _CLOCK in changed:  # other whole numbers stay as they are, because they may be indices
            changed[_CLOCK] = self.state[_CLOCK] + (1 if amount > 0 else -2)
        return {**self.state, **changed}

    def _marked(self, state: State) -> State:
        def mark(tensor: torch.Tensor) -> torch.Tensor:
            return 0.1 + 0.3 * torch.rand_like(tensor) if tensor.is_floating_point() else tensor

        state = {name: map_tensors(value, mark) if name in SENSORS else value for name, value in state.items()}
        for name, value in ((_CLOCK, 5), ("reset_buf", 0)):  # some forks fill the whole history as an episode begins
            if name in state:
                state[name] = torch.full_like(state[name], value)
        return state

    def _trace(self, names: Iterable[str], columns: Iterable[int]) -> None:
        """Note each of these attributes as a source of those of the columns that change with it."""
        wanted = set(columns)
        for name in names:
            if any(map(self._is_per_env, tensors(self.state[name]))):
                for amount in _DISTURBANCES:
                    changed = differing_columns(self._observe(self.disturbed([name], amount)), self._undisturbed)
                    for column in wanted.intersection(changed):
                        self.by_column[column].add(name)

    def _observe(self, state: State) -> Any:
        with same_random_numbers(state["obs_buf"].device):
            return self._run(state)["obs_buf"]

    def _is_per_env(self, tensor: torch.Tensor) -> bool:
        """Return whether a tensor has a row for each environment, or several, as Isaac Gym's own tensors do."""
        return tensor.ndim > 0 and len(tensor) % self._num_envs == 0

    def _names(self, columns: Iterable[int]) -> str:
        return ", ".join(f"self.{name}" for name in sorted(self.of(columns)))

    def _hint(self, width: int) -> str:
        certain = self._robot - self._host
        return f"The robot's known sensors are in columns = {_as_code(certain, width)}." if certain else ""


def given_columns(columns: Any, frames: int, width: int) -> list[int]:
    """Return the indices in `obs_buf` of `cfg.timing.columns`, repeated for each stacked frame of `width` columns."""
    try:
        indices = torch.arange(width)[columns]
    except (IndexError, TypeError, RuntimeError):
        indices = torch.zeros(0)
    if indices.ndim != 1 or not len(indices):
        raise TruelagError(f"cfg.timing.columns must be a list or slice of obs_buf's {width} columns in a frame.")
    return sorted({frame * width + index for frame in range(frames) for index in indices.tolist()})


def no_sensors() -> TruelagError:
    """Return the error for an environment in which no column can be traced to the robot."""
    return TruelagError(
        "No column of obs_buf is computed from self.dof_pos, self.base_ang_vel or another of legged_gym's sensors. "
        "Give cfg.timing the `columns` that come from the robot."
    )


def differing_columns(first: torch.Tensor, second: torch.Tensor, tolerance: float = 0) -> list[int]:
    """Return the columns in which any row of two tensors differs."""
    same = torch.isclose(first, second, rtol=tolerance, atol=tolerance, equal_nan=True)
    return (~same).any(0).nonzero().flatten().tolist()


def _is_host(name: str) -> bool:
    """Return whether an attribute is one that the policy's own computer knows: a command, an action or a clock."""
    return name == _CLOCK or not _HOST_WORDS.isdisjoint(name.split("_"))


def _as_code(columns: Iterable[int], width: int) -> str:
    """Return the Python for these columns within a frame, like `[*range(6), *range(9, 33)]`."""
    parts: list[str] = []
    for _, pairs in groupby(enumerate(sorted({column % width for column in columns})), lambda pair: pair[1] - pair[0]):
        run = [column for _, column in pairs]
        start = f"{run[0]}, " if run[0] else ""
        parts += [f"*range({start}{run[-1] + 1})"] if len(run) > 2 else map(str, run)
    return f"[{', '.join(parts)}]"
