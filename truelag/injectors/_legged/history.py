"""Find where `compute_observations` keeps the newest frame, so that a history holds what was received."""

from __future__ import annotations

from typing import Collection, NamedTuple

import torch

from truelag.injectors._legged.attributes import Path, State, label, owner, rows
from truelag.injectors._legged.dry_run import DryRun, differing_columns
from truelag.injectors._legged.physics import SENSORS
from truelag.injectors._legged.sources import CLOCK, MID_EPISODE, Sources, shifted

OBS_BUF = ("obs_buf",)
_PROBES, _ROWS = 32, 4  # enough to tell one foot's contact flag from another's, even with one environment
_LONGEST_HISTORY = 100


class Place(NamedTuple):
    """Locate copies of delayed columns in one tensor."""

    path: Path
    columns: torch.Tensor  # of the tensor, flattened to (num_envs, -1)
    origins: torch.Tensor  # for each of those, its position among the delayed columns
    refilled: bool = False  # whether the copies are there only as an episode begins

    def read(self, state: State) -> torch.Tensor:
        tensor: torch.Tensor = owner(state, self.path)[self.path[-1]]
        return tensor.reshape(len(tensor), -1)[:, self.columns]

    def write(self, state: State, values: torch.Tensor) -> None:
        """Replace the tensor by a copy with these values, because the critic may share it."""
        container, key = owner(state, self.path), self.path[-1]
        with torch.inference_mode(False):  # a later reset may write to it outside inference mode
            copied = container[key].clone(memory_format=torch.contiguous_format)
        copied.view(len(copied), -1)[:, self.columns] = values
        container[key] = copied

    def holds(self, state: State, frame: torch.Tensor) -> torch.Tensor:
        """Return whether each environment has `frame`, the delayed columns, in this place after a dry run."""
        same = self.read(state) == frame[:, self.origins]
        if self.refilled:
            clock: torch.Tensor = state[CLOCK]
            return same.all(1) & (clock < MID_EPISODE)
        return 2 * same.sum(1) > same.shape[1]  # a clip may change a few


class Copies:
    """Hold what the method makes of the delayed columns. Each is known by its values over many random states.

    Attributes:
        places: the exact copies, other than the delayed columns themselves.
        derived: the names of the tensors that hold other values computed from the same sources.
    """

    def __init__(self, run: DryRun, sources: Sources, columns: list[int]) -> None:
        self._run, self._sources, self._columns = run, sources, columns
        self.derived: set[str] = set()
        inputs = sources.of(columns) - sources.memory
        usual, first = self._match(sources.state, inputs), self._match(sources.start, inputs - {CLOCK})
        self.places = [self._place(path, found) for path, found in usual.items() if found and path != OBS_BUF]
        for path, found in first.items():
            if more := {column: origin for column, origin in found.items() if column not in usual.get(path, ())}:
                self.places.append(self._place(path, more, refilled=True))

    def _place(self, path: Path, origins: dict[int, int], *, refilled: bool = False) -> Place:
        columns, positions = torch.tensor([*origins.items()], device=self._sources.observed.device).unbind(1)
        return Place(path, columns, positions, refilled)

    def _match(self, state: State, inputs: Collection[str]) -> dict[Path, dict[int, int]]:
        """Return, for each tensor that is written, the position among the delayed columns of each that it copies."""
        num_envs = self._sources.num_envs
        samples: dict[Path, list[torch.Tensor]] = {}
        for _ in range(_PROBES):
            after = self._run.repeatably(self._sources.varied(state, inputs))
            for path, tensor in rows({**self._run.written_in(after), "obs_buf": after["obs_buf"]}, num_envs).items():
                if len(tensor) == num_envs and path[0] not in SENSORS:
                    samples.setdefault(path, []).append(tensor.reshape(num_envs, -1)[:_ROWS].clone())
        observed = _varying(samples[OBS_BUF])
        positions = {observed[column]: index for index, column in enumerate(self._columns) if column in observed}
        known, matches = set(observed.values()), {}
        for path, values in samples.items():
            varying = _varying(values)
            if values[0].dtype == after["obs_buf"].dtype and not isinstance(owner(after, path), tuple):
                matches[path] = {column: positions[key] for column, key in varying.items() if key in positions}
                varying = {column: key for column, key in varying.items() if key not in known}
            if varying:
                self.derived.add(label(path))
        return matches


def find_obstacle(run: DryRun, sources: Sources, columns: list[int], copies: Copies, names: set[str]) -> str | None:
    """Return the reason why rewriting the tensors of these names would not delay before noise and history, or None."""
    if differing_columns(run(sources.state)["obs_buf"], run(sources.state)["obs_buf"]).intersection(columns):
        return "adds noise even when add_noise is off"
    kept = copies.derived | {label(place.path) for place in copies.places}
    if copies.derived & sources.memory or kept & sources.of(columns):
        return "keeps earlier observations in a form that truelag cannot rewrite"
    if sources.older and any(sources.observed[:, column].any() for column in columns if not sources.by_column[column]):
        return "keeps a history of columns that follow none of the environment's tensors"
    states = (sources.state, shifted(sources.state, names & kept, 0.25))
    critic = [run.repeatably(state).get("privileged_obs_buf") for state in states]
    if critic[0] is not None and critic[1] is not None and differing_columns(critic[0], critic[1]):
        return "gives the critic the policy's own history"
    return None


def later_columns(run: DryRun, sources: Sources, columns: list[int]) -> set[int]:
    """Return the columns of `obs_buf` in which these show up at later steps."""
    pair = [
        run.repeatably(sources.varied(sources.state, names)) for names in ((), sources.of(columns) - sources.memory)
    ]
    found: set[int] = set()
    for _ in range(_LONGEST_HISTORY if sources.older else 0):
        pair = [run.repeatably({**sources.state, **run.written_in(state)}) for state in pair]
        found |= differing_columns(pair[0]["obs_buf"], pair[1]["obs_buf"])
    return found


def _varying(samples: list[torch.Tensor]) -> dict[int, bytes]:
    """Return all the values of each column that is not the same in every sample."""
    values = torch.stack(samples).detach().double().nan_to_num().cpu()
    columns = (values != values[0]).any(0).any(0).nonzero().flatten().tolist()
    return {column: values[..., column].numpy().tobytes() for column in columns}
