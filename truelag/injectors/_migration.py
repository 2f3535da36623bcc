"""Load the pickles of release 0.1.0, which hold the lines' private attributes and name the private modules of the time.

Its private classes are unpickled as plain placeholders. A line's `__setstate__` then passes its attributes to one of
the `upgrade_*` functions, which return the form in `_engine.pickling`. Every old name here is a stored format.
"""

from __future__ import annotations

import importlib
import sys
from types import ModuleType
from typing import Any, Mapping

from truelag.core.units import SECOND
from truelag.injectors._engine.config import PickledConfig
from truelag.injectors._engine.pickling import PickledChunkLine, PickledJaxLine, PickledLine


class _OldObject:
    """Stand in for a class of 0.1.0, and hold its attributes."""


class _OldTuple(tuple):  # type: ignore[type-arg]
    """Stand in for a named tuple of 0.1.0."""

    def __new__(cls, *fields: object) -> _OldTuple:
        return super().__new__(cls, fields)


# The contents of each old module. A string is the current path of a class whose attributes have not changed.
_OLD_MODULES: dict[str, dict[str, object]] = {
    "adapting": {"Lines": "_common.Lines"},
    "arrays": {"NUMPY": None, "_torch_arrays": _OldTuple},
    "blend": {"Blend": _OldObject},
    "fates": {"Fates": _OldObject},
    "hold": {"Hold": _OldObject},
    "playhead": {"Playhead": _OldObject},
    "replay": {"Pace": _OldTuple, "Ranges": _OldTuple, "Replay": _OldObject},
    "spaces": {"SpaceLines": "_gym_spaces.SpaceLines"},
    "tape": {"Tape": _OldObject, "Track": _OldTuple},
}


class _OldModule(ModuleType):
    """Resolve the names of one module of 0.1.0. A moved class is imported on use, since it may need a simulator."""

    def __getattr__(self, name: str) -> object:
        package, _, module = self.__name__.rpartition(".")
        if name not in _OLD_MODULES[module]:
            raise AttributeError(name)
        found = _OLD_MODULES[module][name]
        if not isinstance(found, str):
            return found
        module, _, name = found.rpartition(".")
        return getattr(importlib.import_module(f"{package}.{module}"), name)


def register_old_modules() -> None:
    """Make the old module names importable. An unpickler imports `truelag.injectors` first, which calls this."""
    for module in _OLD_MODULES:
        name = f"truelag.injectors.{module}"
        sys.modules[name] = _OldModule(name)


def is_old(pickled: Mapping[str, object]) -> bool:
    """Return whether the state that `__setstate__` received was written by 0.1.0."""
    return "_replay" in pickled or "_actions" in pickled


def upgrade_line(attributes: Mapping[str, Any]) -> PickledLine:
    old = dict(attributes)
    for derived in ("_kind", "_handle", "_device", "_xp", "_layout"):
        del old[derived]
    replay, cursor, lookup, buffer = (old.pop(name) for name in ("_replay", "_playhead", "_fates", "_receiver"))
    example, interpolate = old.pop("_example", None), replay.units != 1
    arrays = {"resets": cursor.resets, "fresh": cursor.fresh, "offset": cursor._offset, "recording": cursor._recording}
    arrays.update(factor=lookup._factor, added=lookup._added)
    if buffer is not None:
        keys = ("values", "times", "arrivals", "head", "tail", "shown") if interpolate else ("ring", "calendar", "key")
        arrays.update({key: getattr(buffer, f"_{key}") for key in keys})
    return {
        "config": _upgrade_config(replay),
        "num_envs": old.pop("_num_envs"),
        "seed": old.pop("_seed"),
        "env_offset": old.pop("_env_offset"),
        "initial": old.pop("_initial"),
        "interpolate": interpolate,
        "may_wait": old.pop("_may_wait"),
        "max_bytes": old.pop("_max_bytes"),
        "step": old.pop("_step"),
        "reset_pending": old.pop("_restart_due"),
        "ranges": lookup.ranges and list(lookup.ranges),
        "example": None if buffer is None else example,  # a reseeded line kept its last example
        "arrays": arrays,
        "attributes": old,
    }


def upgrade_chunk_line(attributes: Mapping[str, Any]) -> PickledChunkLine:
    old = dict(attributes)
    actions, steps = old.pop("_actions")
    return {
        "line": old.pop("line"),
        "num_envs": len(old.pop("_envs")),
        "dt": old.pop("_dt"),
        "steps_per_action": steps / actions,
        "chunk": old.pop("_chunk"),
        "attributes": old,
    }


def upgrade_jax_line(attributes: Mapping[str, Any]) -> PickledJaxLine:
    old = dict(attributes)
    for derived in ("_rows", "_tracks", "_shifts", "_bounds", "_lags", "_delays"):
        del old[derived]
    config = _upgrade_config(old.pop("_replay"))
    return {"config": config, "seed": old.pop("_seed"), "initial": old.pop("_initial"), "attributes": old}


def _upgrade_config(replay: Any) -> PickledConfig:
    (messages, steps), (scale, offset) = replay.pace, replay.widest
    return {
        "channel": replay.channel,
        "dt": replay.dt,
        "send_every": steps / messages,
        "max_delay": replay.limit_ns / SECOND,
        "scale": scale,
        "offset": offset,
        "start_positions": [start for *_, start in replay.tape.tracks] if replay.tape.has_start else None,
    }
