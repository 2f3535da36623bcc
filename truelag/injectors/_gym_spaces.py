"""Delay batches of the values of a Gymnasium space, with one line for each array in it."""

from __future__ import annotations

from typing import Any, Iterator, Mapping, Union

import numpy as np
from gymnasium import spaces

from truelag.core.channel import Channel
from truelag.core.errors import TruelagError, UnknownNameError
from truelag.core.stream import Floats
from truelag.injectors._common import Lines, Options, policy_step_line
from truelag.injectors._engine.validation import check_channel

Channels = Union[Channel, Mapping[str, Any], None]
"""One channel for the whole space, or a mapping with one for each key that is to be delayed."""

_ARRAY_SPACES = (spaces.Box, spaces.Discrete, spaces.MultiBinary, spaces.MultiDiscrete)


class SpaceLines:
    """Delay one space. The constructor adds its lines to `lines`, under paths like `observation/camera`.

    Pickled wrappers hold this class's attributes, so their names are a stored format.
    """

    def __init__(
        self, name: str, space: Any, channels: Channels, lines: Lines, num_envs: int, dt: float, options: Options
    ) -> None:
        self._name, self._space, self._lines = name, space, lines
        self._timed: dict[str, list[str]] = {}  # for each path that was given a channel, the paths of its arrays
        for root, subspace, channel in _assignments(name, space, channels):
            for path, leaf in _leaves(root, subspace):
                is_float = isinstance(leaf, spaces.Box) and np.issubdtype(leaf.dtype, np.floating)
                lines[path] = policy_step_line(channel, num_envs, dt, is_float=is_float, direction=name, **options)
                self._timed.setdefault(root, []).append(path)

    def ages(self) -> dict[str, Floats]:
        """Return ages in seconds, shape (num_envs,), under keys like `observation_age/camera`.

        Arrays of one channel differ in age if only some are interpolated. The greatest age is then returned.
        """
        return {
            f"{self._name}_age{root[len(self._name) :]}": np.maximum.reduce([self._lines[path].age for path in paths])
            for root, paths in self._timed.items()
        }

    def step(self, batch: Any, *, advance: bool = True) -> Any:
        """Send a batch of the space's values, and return the batch that has arrived."""
        return self._step(self._name, self._space, batch, advance)

    def _step(self, path: str, space: Any, batch: Any, advance: bool) -> Any:
        if isinstance(space, spaces.Dict):
            return {key: self._step(f"{path}/{key}", one, batch[key], advance) for key, one in space.items()}
        if isinstance(space, spaces.Tuple):
            return tuple(self._step(f"{path}/{index}", one, batch[index], advance) for index, one in enumerate(space))
        if path not in self._lines:
            return batch
        values = np.asarray(batch, dtype=space.dtype)
        if values.shape[1:] != space.shape:
            raise TruelagError(f"The {path} has the shape {values.shape[1:]}, and its space has {space.shape}.")
        line = self._lines[path]
        arrived = line.step(values, advance=advance)
        if isinstance(space, spaces.Box) and values.dtype.kind == "f":  # rounding can put a blend out of bounds
            bounded = arrived.clip(space.low, space.high)
            return np.where(np.isclose(arrived, bounded, rtol=1e-5, atol=1e-5), bounded, arrived)
        return arrived


def _assignments(path: str, space: Any, channels: Channels) -> Iterator[tuple[str, Any, Channel]]:
    """Yield the path, the subspace and the channel of each part of a space that was given a channel."""
    if isinstance(channels, Mapping):
        if not isinstance(space, spaces.Dict):
            raise TruelagError(f'The {path} has no keys, so give it one channel, such as profile["{path}"].')
        for key, given in channels.items():
            if key not in space.spaces:
                raise UnknownNameError(f"The {path}", "key", key, space.spaces)
            yield from _assignments(f"{path}/{key}", space[key], given)
    elif channels is not None:
        check_channel(channels, f"The {path}")
        yield path, space, channels


def _leaves(path: str, space: Any) -> Iterator[tuple[str, Any]]:
    """Yield the path and the space of each array in a space."""
    if isinstance(space, (spaces.Dict, spaces.Tuple)):
        for key, one in space.items() if isinstance(space, spaces.Dict) else enumerate(space):
            yield from _leaves(f"{path}/{key}", one)
    elif isinstance(space, _ARRAY_SPACES):
        yield path, space
    else:
        raise TruelagError(f"The {path} is a {type(space).__name__}, and only arrays can be delayed. Name other keys.")
