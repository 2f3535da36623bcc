"""Walk and copy the containers and helper objects in which an environment keeps its tensors."""

from __future__ import annotations

import copy
from collections import deque
from types import SimpleNamespace
from typing import Any, Callable, Dict, Tuple

import torch

State = Dict[str, Any]
"""An environment's attributes, by name."""

Path = Tuple[Any, ...]
"""The name of an attribute, and the keys that lead from it to a value."""

_OWN_MODULES = ("truelag.injectors.legged_gym", "truelag.injectors._legged", "truelag.injectors._common")


def mapped(state: State, change: Callable[[Path, Any], Any]) -> State:
    """Return a copy of the attributes' containers and helper objects, with `change` applied to all else in them."""
    helpers: dict[int, Any] = {}

    def visit(path: Path, value: Any) -> Any:
        if isinstance(value, torch.Tensor) or any(
            base.__module__.startswith(_OWN_MODULES) for base in type(value).__mro__
        ):
            return change(path, value)  # a helper may refer back to the environment, which is not to be copied
        if type(value) in (deque, list, tuple):  # counted from the end, a queue's newest item keeps its index
            items = [visit((*path, index), item) for index, item in enumerate(value, -len(value))]
            return deque(items, value.maxlen) if type(value) is deque else type(value)(items)
        if isinstance(value, dict):
            copied = copy.copy(value)
            copied.update({key: visit((*path, key), item) for key, item in value.items()})
            return copied
        if not _is_helper(value):
            return change(path, value)
        if id(value) not in helpers:
            kind: Any = type(value)
            helpers[id(value)] = kind.__new__(kind)
            vars(helpers[id(value)]).update(visit(path, vars(value)))
        return helpers[id(value)]

    return {name: visit((name,), value) for name, value in state.items()}


def leaves(state: State) -> dict[Path, Any]:
    """Return every value in these attributes that is not a container or a helper object."""
    found: dict[Path, Any] = {}
    mapped(state, found.setdefault)
    return found


def rows(state: State, num_envs: int) -> dict[Path, torch.Tensor]:
    """Return the tensors that have a row for each environment, or several, as Isaac Gym's own tensors do."""
    return {
        path: leaf
        for path, leaf in leaves(state).items()
        if isinstance(leaf, torch.Tensor) and leaf.ndim and leaf.numel() and len(leaf) % num_envs == 0
    }


def owner(state: State, path: Path) -> Any:
    """Return the container in which the last key of a path is found."""
    found: Any = state
    for key in path[:-1]:
        found = vars(found[key]) if _is_helper(found[key]) else found[key]
    return found


def label(path: Path) -> str:
    """Return the name by which a user knows a tensor, like "extras.history". The items of a queue share one."""
    return ".".join(key for key in path if isinstance(key, str))


def _is_helper(value: Any) -> bool:
    """Return whether a value is a plain Python object, such as a torch module, that is safe to copy and discard."""
    kind: Any = type(value)
    plain = kind.__new__ is object.__new__ or kind is SimpleNamespace
    return plain and hasattr(value, "__dict__") and not hasattr(kind, "__del__")
