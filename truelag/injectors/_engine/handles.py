"""Give each delay line an integer handle, since a compiled graph can hold a number but not the line itself."""

from __future__ import annotations

import itertools
import weakref
from typing import Any, Protocol

from truelag.injectors._engine.backends import Array


class Line(Protocol):
    """Describe the part of DelayLine that a compiled graph calls."""

    @property
    def age(self) -> Array: ...

    def step(self, value: Array, *, advance: bool = True) -> Array: ...

    def reset(self, env_ids: Any = None) -> None: ...


LINES: weakref.WeakValueDictionary[int, Line] = weakref.WeakValueDictionary()
_HANDLES = itertools.count()


def register(line: Line) -> int:
    """Return a new handle, under which `LINES` holds the line for as long as it lives."""
    handle = next(_HANDLES)
    LINES[handle] = line
    return handle
