"""Find the arrays that an object holds, however deeply, and see which of them its methods write and read."""

from __future__ import annotations

import sys
from collections import deque
from contextlib import contextmanager
from types import FunctionType, ModuleType
from typing import Any, Callable, Container, Iterable, Iterator, Tuple

import numpy as np

Path = Tuple[Any, ...]
"""The name of an attribute, followed by the names, keys and indices that lead from there to a value."""

_CONTAINERS = (dict, list, tuple, deque)
_MAX_DEPTH = 8
_SIMULATOR_DEPTH = 4  # from a scene to a dict of assets, an asset, its data, and a proxy of one array


def get(holder: Any, path: Path) -> Any:
    """Return the value at a path, or None if there is none."""
    try:
        for key in path:
            holder = holder[key] if isinstance(holder, _CONTAINERS) else object.__getattribute__(holder, key)
    except (LookupError, AttributeError):
        return None
    return holder


def put(owner: Any, path: Path, value: Any) -> None:
    """Replace the value at a path. A tuple that holds it is replaced too."""
    holder, key = get(owner, path[:-1]), path[-1]
    if isinstance(holder, tuple):
        put(owner, path[:-1], getattr(holder, "_make", tuple)((*holder[:key], value, *holder[key + 1 :])))
    elif isinstance(holder, (dict, list, deque)):
        holder[key] = value
    else:
        object.__setattr__(holder, key, value)


def spelled(owner: Any, path: Path) -> str:
    """Return a path as the owner's code would write it."""
    is_item = (isinstance(get(owner, path[:depth]), _CONTAINERS) for depth in range(len(path)))
    return "self" + "".join(f"[{key!r}]" if item else f".{key}" for key, item in zip(path, is_item))


def simulator_parts(env: Any, owner: Any) -> dict[int, Any]:
    """Return the objects that make up an environment's simulator, by id. Their arrays are the robot's state.

    The environment, its configuration and `owner` are among them, but what those hold is not.
    """
    parts, level = {id(one): one for one in (env, env.cfg, owner)}, [env.scene, env.sim]
    for _ in range(_SIMULATOR_DEPTH + 1):
        new = {id(one): one for one in level if id(one) not in parts and not _is_array(one)}
        parts.update(new)
        level = [value for one in new.values() for _, value in _entries(one)]
    return parts


def arrays(owner: Any, skipped: Container[int]) -> dict[Path, Any]:
    """Return the torch, numpy and Warp arrays in an object, but not in the objects with these ids.

    An object that several attributes hold is searched under each of them, since any one may be the one that is read.
    """
    found = {}
    for name, attribute in vars(owner).items():
        queue: deque[tuple[Path, Any]] = deque([((name,), attribute)])
        seen = set()
        while queue:
            path, value = queue.popleft()
            if _is_array(value):
                found[path] = value
            elif id(value) not in skipped and id(value) not in seen and len(path) < _MAX_DEPTH:
                seen.add(id(value))
                queue += [((*path, key), item) for key, item in _entries(value)]
    return found


def written_by(method: Callable[[], Any], find: Callable[[], dict[Path, Any]], rows: int | None = None) -> list[Path]:
    """Run a method, and return the paths of the arrays that it assigned or changed, among those that `find` returns.

    Only torch counts changes in place, and not those by Warp or to inference tensors. So the values of arrays with this
    many `rows` are compared too, which waits for the device.
    """
    before = {path: (array, _version(array), _values(array, rows)) for path, array in find().items()}
    method()

    def is_written(path: Path, now: Any) -> bool:
        array, version, values = before.get(path, (None, None, None))
        return now is not array or _version(now) != version or _values(now, rows) != values

    return [path for path, array in find().items() if is_written(path, array)]


@contextmanager
def names_read(owner: Any, names: set[str]) -> Iterator[None]:
    """Add to `names` each attribute of an object that is read in this context."""
    original: Any = type(owner)

    def record(self: Any, name: str) -> Any:
        names.add(name)
        return original.__getattribute__(self, name)

    owner.__class__ = type(original.__name__, (original,), {"__getattribute__": record})
    try:
        yield
    finally:
        owner.__class__ = original


def _entries(value: Any) -> Iterable[tuple[Any, Any]]:
    if isinstance(value, _CONTAINERS):
        return value.items() if isinstance(value, dict) else enumerate(value)
    if isinstance(value, (type, ModuleType, FunctionType)):
        return ()
    slots = (name for base in type(value).__mro__ for name in vars(base).get("__slots__", ()) if name[:2] != "__")
    return [*(get(value, ("__dict__",)) or {}).items(), *((name, get(value, (name,))) for name in slots)]


def _is_array(value: Any) -> bool:
    import torch

    return isinstance(value, (np.ndarray, torch.Tensor, getattr(sys.modules.get("warp"), "array", np.ndarray)))


def _version(array: Any) -> int:
    return 0 if not hasattr(array, "is_inference") or array.is_inference() else int(array._version)


def _values(array: Any, rows: int | None) -> int | None:
    """Return a hash of an array's values, if it has this many rows."""
    if rows is None or tuple(getattr(array, "shape", ())[:1]) != (rows,):
        return None
    if hasattr(array, "is_inference"):  # numpy lacks some of torch's types
        array = array.detach().cpu().double()
    return hash((array if isinstance(array, np.ndarray) else array.numpy()).tobytes())
