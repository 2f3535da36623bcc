"""Find where `compute_observations` keeps the newest frame, so that the history holds what was received."""

from __future__ import annotations

from collections import deque
from typing import Any, NamedTuple

import torch

from truelag.injectors._legged.columns import Sources, differing_columns
from truelag.injectors._legged.dry_run import DryRun, State, tensors

_TOLERANCE = 1e-5


class Place(NamedTuple):
    """Locate one copy of the delayed columns: in an attribute, or in the first or last item of one that is a queue."""

    name: str
    item: int | None
    columns: torch.Tensor  # of the tensor, flattened to (num_envs, -1)

    def write(self, state: State, values: torch.Tensor) -> None:
        """Replace the tensor by a copy with these values, because the critic may share it."""
        owner: Any = state if self.item is None else state[self.name]
        key = self.name if self.item is None else self.item
        copied = owner[key].clone(memory_format=torch.contiguous_format)
        copied.view(len(copied), -1)[:, self.columns] = values
        owner[key] = copied


def find_places(run: DryRun, sources: Sources, columns: torch.Tensor) -> list[Place]:
    """Return `obs_buf`, and every other place in which the method leaves these columns for the policy."""
    after = run(sources.state)
    places = [Place("obs_buf", None, columns)]
    # A history that the runner reads, such as an estimator's input, never shows in obs_buf.
    named = {name for name in run.written if "obs" in name and "priv" not in name and "critic" not in name}
    for name in sorted((named | sources.of(sources.older) & run.written) - {"obs_buf"}):
        value, old = after.get(name), set(map(id, tensors(sources.state.get(name))))
        items = {0: value[0], -1: value[-1]} if isinstance(value, (deque, list)) and value else {None: value}
        for item, tensor in items.items():
            if id(tensor) not in old and (shift := _shift(tensor, after["obs_buf"], columns)) is not None:
                places.append(Place(name, item, columns + shift))
    return places


def find_obstacle(run: DryRun, sources: Sources, places: list[Place]) -> str | None:
    """Return the reason why writing to these places would not delay before noise and history, or None.

    A frame that is overwritten with another must lead to the same next observation as that other frame does.
    """
    columns = set(places[0].columns.tolist())
    if columns.intersection(differing_columns(run(sources.state)["obs_buf"], run(sources.state)["obs_buf"])):
        return "adds noise even when add_noise is off"
    others = set(range(len(sources.by_column))) - columns
    other_frame = run(sources.disturbed(sources.of(columns) - sources.of(others) - run.written, 0.25))
    untouched, overwritten = run(sources.state), run(sources.state)
    for place in places:
        place.write(overwritten, other_frame["obs_buf"][:, places[0].columns])

    def following(state: State) -> State:
        return run({**sources.state, **{name: state[name] for name in run.written & state.keys()}})

    noisy = differing_columns(following(untouched)["obs_buf"], following(untouched)["obs_buf"])
    changed = differing_columns(following(overwritten)["obs_buf"], following(other_frame)["obs_buf"], _TOLERANCE)
    if set(changed) - set(noisy):
        return "keeps earlier observations in a form that truelag cannot rewrite"
    critic: list[Any] = [following(state).get("privileged_obs_buf") for state in (untouched, untouched, overwritten)]
    if critic[0] is not None and differing_columns(critic[0], critic[1]) != differing_columns(critic[0], critic[2]):
        return "gives the critic the policy's own history"
    return None


def _shift(tensor: Any, obs_buf: torch.Tensor, columns: torch.Tensor) -> int | None:
    """Return how far these columns of `obs_buf` are moved in `tensor`, or None if it does not hold them."""
    if not isinstance(tensor, torch.Tensor) or tensor.shape[:1] != obs_buf.shape[:1] or tensor.dtype != obs_buf.dtype:
        return None
    flat, wanted = tensor.reshape(len(tensor), -1), obs_buf[:, columns]
    first, last = int(columns[0]), int(columns[-1])
    shifts: list[int] = ((flat[0] == wanted[0, 0]).nonzero().flatten() - first).tolist()
    ends_aligned = flat.shape[1] - obs_buf.shape[1]
    for shift in sorted(shifts, key=lambda shift: abs(shift - ends_aligned)):
        if last + shift < flat.shape[1] and torch.equal(flat[:, columns + shift], wanted):
            return shift
    return None
