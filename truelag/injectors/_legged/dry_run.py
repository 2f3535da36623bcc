"""Call an environment's `compute_observations` without noise, and without changing the environment."""

from __future__ import annotations

import copy
from collections import deque
from contextlib import contextmanager
from typing import Any, Callable, Dict, Iterator

import torch

State = Dict[str, Any]
"""An environment's attributes, by name."""


class DryRun:
    """Run `compute`, a method of `env`, on other values of its attributes.

    `written` names the attributes that the method changes. Only those are copied for each run.
    """

    def __init__(self, env: Any, compute: Callable[[], None]) -> None:
        self._env, self._compute = env, compute
        self.written: set[str] = set()
        self._in_place: set[str] = set()
        with torch.inference_mode(False):  # a tensor made in inference mode does not count its changes
            state = {name: map_tensors(value, torch.clone) for name, value in vars(env).items()}
        before = {name: (_leaves(value), _versions(value)) for name, value in state.items()}
        after = self(state)
        for name, value in after.items():
            leaves, versions = before.get(name, ([], []))
            if versions != _versions(leaves):
                self._in_place.add(name)
            if name in self._in_place or list(map(id, leaves)) != list(map(id, _leaves(value))):
                self.written.add(name)

    def __call__(self, state: State) -> State:
        """Return the attributes as the method leaves them, when it starts from `state`."""
        own = {
            name: map_tensors(state[name], torch.clone if name in self._in_place else lambda tensor: tensor)
            for name in self.written & state.keys()
        }
        noise = getattr(self._env.cfg, "noise", None)  # some forks read the configuration's switch at every step
        with _switched_off(noise), replaced(self._env, {**state, **own}), _switched_off(self._env):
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


def map_tensors(value: Any, change: Callable[[Any], Any]) -> Any:
    """Return a copy of an attribute's containers, with `change` applied to each tensor in them."""
    return _map(value, lambda leaf: change(leaf) if isinstance(leaf, torch.Tensor) else leaf)


def tensors(value: Any) -> list[torch.Tensor]:
    """Return the tensors that an attribute holds."""
    return [leaf for leaf in _leaves(value) if isinstance(leaf, torch.Tensor)]


def same_random_numbers(device: Any) -> Any:
    """Return a context that leaves torch's random generators as it found them."""
    return torch.random.fork_rng([device] if torch.device(device).type == "cuda" else [])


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


def _map(value: Any, change: Callable[[Any], Any], *, is_attribute: bool = True) -> Any:
    """Copy nested containers, with `change` applied to their leaves. An object that holds tensors is a container."""

    def inner(item: Any) -> Any:
        return _map(item, change, is_attribute=False)

    if isinstance(value, deque):
        return deque(map(inner, value), value.maxlen)
    if type(value) in (list, tuple):
        return type(value)(map(inner, value))
    if type(value) is dict:
        return {key: inner(item) for key, item in value.items()}
    fields = getattr(value, "__dict__", {}) if is_attribute and not callable(value) else {}
    if any(isinstance(field, (torch.Tensor, deque)) for field in fields.values()):
        copied = copy.copy(value)
        vars(copied).update(inner(dict(fields)))
        return copied
    return change(value)


def _leaves(value: Any) -> list[Any]:
    found: list[Any] = []
    _map(value, found.append)
    return found


def _versions(value: Any) -> list[int]:
    """Return the number of times that each tensor was changed in place."""
    return [tensor._version for tensor in tensors(value)]
