"""Define what the delay lines write into a pickle: their settings and state, under keys that are a stored format.

A pickle names only public classes and these keys, so private modules, classes and attributes can be renamed freely.
"""

from __future__ import annotations

from typing import Any, TypedDict

from truelag.injectors._engine.backends import Array
from truelag.injectors._engine.config import PickledConfig


class _LaterLineKeys(TypedDict, total=False):
    """Describe the keys that a `DelayLine` of 0.1.0 lacks."""

    fused: bool


class PickledLine(_LaterLineKeys):
    """Describe a pickled `DelayLine`."""

    config: PickledConfig
    num_envs: int
    seed: int
    env_offset: int
    initial: Array | None
    interpolate: bool
    may_wait: bool
    max_bytes: int
    step: int
    reset_pending: bool
    ranges: list[tuple[float, float]] | None  # the current ranges of the scale and the offset
    example: Array | None  # an input with no rows, or None before the first step
    arrays: dict[str, Array]  # by checkpoint key
    attributes: dict[str, object]  # from `added_attributes`


class PickledClient(TypedDict):
    """Describe the client of a pickled `ChunkLine`. The client's class declares the keys of each dictionary."""

    name: str
    parameters: dict[str, Any]
    initial: Array | None
    state: dict[str, Array]
    actions: dict[str, Array]  # empty before the first step


class _PickledWithClient(TypedDict, total=False):
    """Describe the key that only a `ChunkLine` with `client=` has in its pickle."""

    client: PickledClient


class PickledChunkLine(_PickledWithClient):
    """Describe a pickled `ChunkLine`."""

    line: Any  # its DelayLine
    num_envs: int
    dt: float
    steps_per_action: float
    chunk: Array | None
    attributes: dict[str, object]


class _PickledJaxOptions(TypedDict, total=False):
    """Describe the keys that earlier releases did not write."""

    interpolate: bool


class PickledJaxLine(_PickledJaxOptions):
    """Describe a pickled JAX `DelayLine`, which has no state of its own."""

    config: PickledConfig
    seed: int
    initial: Any
    attributes: dict[str, object]


def added_attributes(instance: object, base: type) -> dict[str, object]:
    """Return the attributes that a subclass or a user set: all but those annotated in the body of `base`."""
    return {name: value for name, value in vars(instance).items() if name not in base.__annotations__}
