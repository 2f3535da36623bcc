"""Find the tensors that each column of `obs_buf` is computed from, by disturbing one at a time."""

from __future__ import annotations

from typing import Any, Collection, Iterable

import torch

from truelag.injectors._legged.attributes import Path, State, label, mapped, rows
from truelag.injectors._legged.dry_run import DryRun, differing_columns
from truelag.injectors._legged.physics import SENSORS

CLOCK = "episode_length_buf"
MID_EPISODE = 5
"""A step by which no fork still fills its whole history with one frame."""

SIGNS = (0.973, -0.899)
LARGE = 100.0
"""The size of a disturbance that passes through a threshold or a clip."""

# These may index the terrain, so they get no large disturbance: on a GPU, an index out of range ends the process.
_POSITIONS = ("root_states", "base_pos")
_HOST_WORDS = {"command", "commands", "action", "actions", "phase", "clock", "gait"}
_QUALIFIERS = {
    *("last", "prev", "previous", "history", "buf", "buffer", "input", "inputs", "indices", "scaled", "clipped"),
    *("sin", "cos", "leg", "left", "right"),
}


class Sources:
    """Hold the tensors that each column of `obs_buf` is computed from. `declared` names some that need no delay.

    Attributes:
        state: the environment in the middle of an episode, with a different value in every element of every sensor.
        start: the same, at the first step of an episode.
        by_column: the names of the tensors whose disturbance changes each column.
        memory: the names of those that the method also fills from other tensors, such as a history.
        unknown: the names of those that are neither memory, the robot's, the host's nor declared.
        robot, host: the columns that follow a known sensor, and those that follow a command, an action or a clock.
        older: the columns that show earlier frames.
    """

    def __init__(self, run: DryRun, state: State, declared: Collection[str]) -> None:
        self._run, self.num_envs = run, len(state["obs_buf"])
        run.learn(state)
        marked = _changed(run(state), SENSORS, _marked)
        self.state, self.start = _at_step(marked, MID_EPISODE), _at_step(marked, 1)
        run.learn(self.state)
        run.learn(self.start)
        after = run.repeatably(self.state)
        self.observed, self._outputs = after["obs_buf"], rows(run.written_in(after), self.num_envs)
        self._fed: set[str] = set()  # the written tensors that follow another tensor
        self.by_column: list[set[str]] = [set() for _ in range(self.observed.shape[1])]
        self._sizes: dict[str, float] = {}
        for name in sorted(set(map(label, rows(self.state, self.num_envs)))):
            for column in self._trace(name):
                self.by_column[column].add(name)
        names = self.of(range(len(self.by_column)))
        self.memory = (names & self._fed) - SENSORS
        hosts = {name for name in names - SENSORS if is_host(name)}
        self.unknown = names - SENSORS - hosts - self.memory - set(declared)
        self.robot = self.following(SENSORS)
        self.host = self.following(hosts) | (self.following(declared) - self.robot)
        self.older = self.following(self.memory) - self.robot - self.host

    def of(self, columns: Iterable[int]) -> set[str]:
        """Return the tensors that these columns are computed from."""
        return {name for column in columns for name in self.by_column[column]}

    def following(self, names: Collection[str]) -> set[int]:
        """Return the columns that are computed from any of these tensors."""
        return {column for column, sources in enumerate(self.by_column) if not sources.isdisjoint(names)}

    def sensors_of(self, columns: Iterable[int]) -> set[str]:
        """Return each column's known sensors, or all of its sources where it has none."""
        return {name for column in columns for name in self.by_column[column] & SENSORS or self.by_column[column]}

    def varied(self, state: State, names: Collection[str]) -> State:
        """Return `state` with each element of these tensors raised, lowered or left alone at random."""

        def vary(name: str, tensor: torch.Tensor) -> torch.Tensor:
            choice = torch.randint(3, tensor.shape, device=tensor.device)
            if not tensor.is_floating_point():
                return tensor ^ (choice == 0) if tensor.dtype == torch.bool else tensor + choice * (name == CLOCK)
            size = self._sizes[name] * (1 - torch.rand_like(tensor) / 10)
            return tensor + size * tensor.new_tensor((*SIGNS, 0))[choice]

        return _changed(state, names, vary)

    def _trace(self, name: str) -> set[int]:
        """Return the columns that follow a tensor, and note the smallest disturbance that shows them all."""
        try:
            self._sizes[name], columns = 1, self._changed_by(name, 1)
        except (IndexError, RuntimeError, ValueError, AssertionError):  # beyond a table or a range that is checked
            self._sizes[name] = 1 / LARGE
            return self._changed_by(name, 1 / LARGE)
        try:
            more = set() if name in _POSITIONS else self._changed_by(name, LARGE) - columns
        except (IndexError, RuntimeError, ValueError, AssertionError):
            return columns
        self._sizes[name] = LARGE if more else 1
        return columns | more

    def _changed_by(self, name: str, size: float) -> set[int]:
        runs = [self._run.repeatably(shifted(self.state, {name}, sign * size)) for sign in SIGNS]
        for after in runs:
            for path, tensor in rows(self._run.written_in(after), self.num_envs).items():
                if label(path) not in {name, *self._fed} and not torch.equal(tensor, self._outputs.get(path, tensor)):
                    self._fed.add(label(path))
        return {column for after in runs for column in differing_columns(after["obs_buf"], self.observed)}


def shifted(state: State, names: Collection[str], amount: float) -> State:
    """Return `state` with other values in these tensors. Whole numbers may be indices, so only the clock's change."""

    def shift(name: str, tensor: torch.Tensor) -> torch.Tensor:
        if name == CLOCK:
            return tensor + (1 if amount > 0 else -2)
        if tensor.dtype == torch.bool:
            return ~tensor
        return tensor + amount if tensor.is_floating_point() else tensor

    return _changed(state, names, shift)


def is_host(name: str) -> bool:
    """Return whether a name says only that its tensor is a command, an action or a clock, unlike `action_error`."""
    words = set(name.rpartition(".")[2].strip("_").split("_")) - _QUALIFIERS
    return name == CLOCK or (bool(words) and words <= _HOST_WORDS)


def _changed(state: State, names: Collection[str], change: Any) -> State:
    """Return `state` with each tensor of one of these names replaced by `change(name, tensor)`."""

    def visit(path: Path, leaf: Any) -> Any:
        return change(label(path), leaf) if isinstance(leaf, torch.Tensor) and label(path) in names else leaf

    attributes = {name.split(".")[0] for name in names}
    return {**state, **mapped({name: value for name, value in state.items() if name in attributes}, visit)}


def _marked(_: str, tensor: torch.Tensor) -> torch.Tensor:
    return 0.1 + 0.3 * torch.rand_like(tensor) if tensor.is_floating_point() else tensor


def _at_step(state: State, step: int) -> State:
    return _changed(state, (CLOCK, "reset_buf"), lambda name, tensor: torch.full_like(tensor, step * (name == CLOCK)))
