"""Read the argument of `reset`: indices, a mask, a slice, the result of `nonzero`, or None for all environments."""

from __future__ import annotations

from typing import Any

import numpy as np

from truelag.core.errors import TruelagError
from truelag.injectors._engine.backends import NUMPY, Array, Backend, backend_of, is_compiling, is_tensor


def first_axis(env_ids: Any) -> Any:
    """Return the environments' indices from a result of `nonzero`, and any other argument of `reset` as it is.

    That result has an index for each axis: in a tuple of arrays, or in the columns of one array. Values on a device are
    not checked, because reading them would wait for it.
    """
    if isinstance(env_ids, list) and env_ids and isinstance(env_ids[0], list):  # after `tolist`
        env_ids = np.array(env_ids)
    if isinstance(env_ids, tuple) and env_ids and all(getattr(axis, "ndim", 0) == 1 for axis in env_ids):
        first, *others = env_ids
    elif getattr(env_ids, "ndim", 0) == 2 and not is_mask(env_ids):
        rows, columns = env_ids.shape
        if columns < 2 or (rows == 1 and columns > 2):  # a column or a row of indices
            return env_ids
        if rows == 1 and not is_compiling() and backend_of(env_ids).index_backend is NUMPY and env_ids[0, 1]:
            return env_ids  # a row of two, since `nonzero` of a column ends in 0
        first, others = env_ids[:, 0], [env_ids[:, 1:]]
    else:
        return env_ids
    if not is_compiling() and any(backend_of(axis).index_backend is NUMPY and axis.any() for axis in others):
        raise TruelagError(
            "reset was given indices on several axes. Give it one flag for each environment, like done.any(-1), "
            "or a flat list of indices."
        )
    return first


def checked_ids(env_ids: Any, num_envs: int, *, may_wait: bool) -> Array | slice:
    """Return a result of `first_axis` as a slice, a flat mask or flat indices.

    Indices on a device are not checked, because reading them would wait for it. With `may_wait` they are, and the
    result is on the host.
    """
    if env_ids is None or isinstance(env_ids, slice):
        return env_ids or slice(None)
    ids: Array = env_ids if is_tensor(env_ids) else np.asarray(env_ids)
    ids = ids if ids.ndim == 1 else ids.reshape(-1)
    ids = ids.cpu() if may_wait and is_tensor(ids) else ids
    if is_mask(ids):
        if len(ids) != num_envs:
            raise TruelagError(f"A mask for reset needs {num_envs} entries, not {len(ids)}.")
    elif len(ids) and backend_of(ids).index_backend is NUMPY:
        numbers = NUMPY.asarray(ids)
        if len(ids) == num_envs > 2 and numbers.min() >= 0 and numbers.max() <= 1:
            raise TruelagError("reset was given a 0 or 1 for each environment. Pass that mask as booleans: dones != 0.")
        if numbers.dtype.kind not in "iu" or numbers.min() < -num_envs or numbers.max() >= num_envs:
            raise TruelagError(f"reset takes whole numbers from 0 to {num_envs - 1}, not {env_ids!r}.")
    return ids


def is_mask(ids: Array) -> bool:
    """Return whether an array is a mask: booleans, or to torch also bytes."""
    return bool(str(ids.dtype) in ("torch.bool", "torch.uint8") if is_tensor(ids) else ids.dtype.kind == "b")


def to_mask(xp: Backend, ids: Array | slice, like: Array) -> Array:
    """Convert a result of `checked_ids` to a boolean mask with the shape of `like`, (num_envs,)."""
    mask = xp.zeros(tuple(like.shape), like)
    if isinstance(ids, slice):
        mask[ids] = True
        return mask
    as_mask, on_host = is_mask(ids), backend_of(ids).index_backend is NUMPY
    array = NUMPY.asarray(ids) if on_host else ids  # a numpy array is copied to a device without waiting
    if as_mask:
        return xp.asarray(array != 0)
    xp.fill(mask, xp.asarray(array.astype(np.int64) if on_host else array.long()), True)
    return mask
