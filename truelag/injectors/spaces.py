"""Delaying batches of the values of a Gymnasium space, with a line for each array in it."""

from __future__ import annotations

from typing import Any, Iterator, Mapping, Union

import numpy as np
from gymnasium import spaces

from truelag.core.channel import Channel
from truelag.core.errors import TruelagError, UnknownNameError
from truelag.injectors.adapting import Lines, coarse_line
from truelag.injectors.replay import check_channel

Channels = Union[Channel, Mapping[str, Any], None]
"""One for the whole space, or one for each key that is to be delayed."""

_ARRAYS = (spaces.Box, spaces.Discrete, spaces.MultiBinary, spaces.MultiDiscrete)


class SpaceLines:
    """Adds its lines to `lines`, under paths like `observation/camera`."""

    def __init__(
        self, name: str, space: Any, channels: Channels, lines: Lines, num_envs: int, dt: float, options: dict[str, Any]
    ) -> None:
        self._name, self._space, self._lines = name, space, lines
        self._timed: dict[str, list[str]] = {}  # the paths under each place where a channel was given
        for given_at, subspace, channel in _assignments(name, space, channels):
            for path, leaf in _leaves(given_at, subspace):
                blendable = isinstance(leaf, spaces.Box) and np.issubdtype(leaf.dtype, np.floating)
                lines[path] = coarse_line(channel, num_envs, dt, blendable=blendable, direction=name, **options)
                self._timed.setdefault(given_at, []).append(path)

    def ages(self) -> dict[str, Any]:
        """Under keys like `observation_age/camera`. Where only some arrays are interpolated, it is the greatest."""
        return {
            f"{self._name}_age{place[len(self._name) :]}": np.maximum.reduce([self._lines[path].age for path in paths])
            for place, paths in self._timed.items()
        }

    def step(self, batch: Any, *, advance: bool = True) -> Any:
        return self._step(self._name, self._space, batch, advance)

    def _step(self, path: str, space: Any, batch: Any, advance: bool) -> Any:
        if isinstance(space, spaces.Dict):
            return {key: self._step(f"{path}/{key}", one, batch[key], advance) for key, one in space.items()}
        if isinstance(space, spaces.Tuple):
            return tuple(self._step(f"{path}/{at}", one, batch[at], advance) for at, one in enumerate(space))
        if path not in self._lines:
            return batch
        values = np.asarray(batch, dtype=space.dtype)
        if values.shape[1:] != space.shape:
            raise TruelagError(f"The {path} has the shape {values.shape[1:]}, and its space has {space.shape}.")
        line = self._lines[path]
        arrived = line.step(values, advance=advance)
        if isinstance(space, spaces.Box) and values.dtype.kind == "f":  # a blend can pass a bound by its last bit
            bounded = arrived.clip(space.low, space.high)
            return np.where(np.isclose(arrived, bounded, rtol=1e-5, atol=1e-5), bounded, arrived)
        return arrived


def _assignments(path: str, space: Any, channels: Channels) -> Iterator[tuple[str, Any, Channel]]:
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
    if isinstance(space, (spaces.Dict, spaces.Tuple)):
        for key, one in space.items() if isinstance(space, spaces.Dict) else enumerate(space):
            yield from _leaves(f"{path}/{key}", one)
    elif isinstance(space, _ARRAYS):
        yield path, space
    else:
        raise TruelagError(f"The {path} is a {type(space).__name__}, and only arrays can be delayed. Name other keys.")
