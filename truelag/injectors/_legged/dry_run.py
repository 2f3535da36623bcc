"""Call a method of an environment without noise, and without changing the environment."""

from __future__ import annotations

from contextlib import contextmanager
from typing import Any, Callable, Iterator

import numpy as np
import torch

from truelag.injectors._legged.attributes import Path, State, leaves, mapped


class DryRun:
    """Run `compute`, a method of `env`, on other values of its attributes.

    `written` names the attributes that the method was seen to change in `learn`. Only those are copied for each run.
    """

    def __init__(self, env: Any, compute: Callable[[], None]) -> None:
        self._env, self._compute = env, compute
        self.written: set[str] = set()
        self._in_place: set[str] = set()

    def learn(self, state: State) -> None:
        """Run the method on a full copy of `state`, and note what it writes."""
        with torch.inference_mode(False):  # a tensor made in inference mode does not count its changes
            copied = mapped(state, _cloned)
        original, before = leaves(state), leaves(copied)
        after = leaves(self._on(copied))
        self._in_place |= {path[0] for path, leaf in before.items() if _was_changed(leaf, original[path])}
        rebound = {path[0] for path in {*before, *after} if before.get(path, before) is not after.get(path, after)}
        self.written |= self._in_place | rebound

    def __call__(self, state: State) -> State:
        """Return the attributes as the method leaves them, when it starts from `state`."""
        own = mapped(
            self.written_in(state), lambda path, leaf: _cloned(path, leaf) if path[0] in self._in_place else leaf
        )
        return self._on({**state, **own})

    def repeatably(self, state: State) -> State:
        """Run with the random numbers that the next run gets too, so that the two can be compared."""
        with same_random_numbers(self._env.device):
            return self(state)

    def written_in(self, state: State) -> State:
        """Return those of the attributes that the method writes."""
        return {name: value for name, value in state.items() if name in self.written}

    def _on(self, state: State) -> State:
        noise = getattr(self._env.cfg, "noise", None)  # some forks read the configuration's switch at every step
        with _switched_off(noise), replaced(self._env, state), _switched_off(self._env):
            self._compute()
            return dict(vars(self._env))


@contextmanager
def replaced(env: Any, values: State) -> Iterator[None]:
    """Give some attributes other values, and afterwards restore all attributes."""
    attributes = vars(env)
    saved = dict(attributes)
    attributes.update(values)
    try:
        yield
    finally:
        attributes.clear()
        attributes.update(saved)


def same_random_numbers(device: Any) -> Any:
    """Return a context that leaves torch's random generators as it found them."""
    return torch.random.fork_rng([device] if torch.device(device).type == "cuda" else [])


def differing_columns(first: torch.Tensor, second: torch.Tensor) -> set[int]:
    """Return the columns in which any row of two tensors differs."""
    same = torch.isclose(first, second, rtol=0, atol=0, equal_nan=True)
    return set((~same).any(0).nonzero().flatten().tolist())


@contextmanager
def _switched_off(owner: Any) -> Iterator[None]:
    """Turn off the `add_noise` of an environment or its configuration, if it is on."""
    was_on = getattr(owner, "add_noise", False)
    if was_on:
        owner.add_noise = False
    try:
        yield
    finally:
        if was_on:
            owner.add_noise = was_on


def _cloned(_: Path, leaf: Any) -> Any:
    if isinstance(leaf, torch.Tensor):
        return leaf.detach().clone()
    return leaf.copy() if isinstance(leaf, np.ndarray) else leaf


def _was_changed(clone: Any, original: Any) -> bool:
    """Return whether a clone was changed in place. A tensor does not count changes to its `data`, or by batch norm."""
    if isinstance(clone, torch.Tensor):
        return bool(clone._version or ((clone != original) & (original == original)).any())  # NaN equals nothing
    return isinstance(clone, np.ndarray) and clone.tobytes() != original.tobytes()
