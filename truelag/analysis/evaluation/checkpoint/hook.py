"""Read the user's hook: a Python file that supplies what an export does not say."""

from __future__ import annotations

import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from truelag.analysis.evaluation.checkpoint.setup import KEYS
from truelag.analysis.evaluation.checkpoint.values import Section
from truelag.analysis.evaluation.user_code import call_user_code, import_user_module
from truelag.core.errors import TruelagError, unknown_name_message
from truelag.core.stream import Floats

_NAMES = ("TERMS", "SENSORS", "SETUP", "load_network", "reset")


class Hook:
    """Hold what a hook defines. With no file, it defines nothing.

    Each function in `terms` and `sensors` returns a flat array, and its failures name the user's file and line.
    """

    def __init__(self, path: Path | None) -> None:
        self.where = f"--hook {path}"
        names = self._import(path) if path else {}
        module = Section(names, self.where)
        self.terms = self._functions(module.section("TERMS"))
        self.sensors = self._functions(module.section("SENSORS"))
        self.setup = module.section("SETUP").values
        for key in self.setup:
            if key not in KEYS:
                raise TruelagError(f"{self.where}: SETUP takes {unknown_name_message('key', key, KEYS)}")
        self._load_network, self._reset = names.get("load_network"), names.get("reset")

    def _import(self, path: Path) -> dict[str, Any]:
        """Return the file's global names. It runs anew for each robot, so that no two share its variables."""
        if path.suffix != ".py":
            raise TruelagError(f"{self.where}: a hook is a Python file. Give a name that ends in .py.")
        module = import_user_module(str(path), self.where)
        del sys.modules[module.__name__]
        if not any(hasattr(module, name) for name in _NAMES):
            raise TruelagError(f"{self.where}: defines none of {', '.join(_NAMES)}. See docs/checkpoints.md.")
        return vars(module)

    def _functions(self, section: Section) -> dict[str, Callable[..., Floats]]:
        for name, function in section.values.items():
            if not callable(function):
                section.refuse(name, "a function")
        return {name: _returning_array(f"{self.where}, {name}", one) for name, one in section.values.items()}

    def defines(self, term: str) -> bool:
        """Return whether the hook gives an observation term's values."""
        return term in self.terms or term in self.sensors

    def load_network(self, path: Path) -> HookNetwork | None:
        """Return the hook's own network for the POLICY path, if it defines `load_network`."""
        if not self._load_network:
            return None
        network = call_user_code(self.where, self._load_network, path)
        if not callable(network):
            raise TruelagError(f"{self.where}: load_network must return a function from the observation to actions.")
        return HookNetwork(network, f"{self.where}, its network")

    def reset(self) -> None:
        """Tell the hook that an episode begins."""
        if self._reset:
            call_user_code(self.where, self._reset)


class HookNetwork:
    """Run the function that a hook's `load_network` returned."""

    kind = "the hook's network"

    def __init__(self, network: Callable[..., Any], where: str) -> None:
        self._run, self._reset, self._where = _returning_array(where, network), getattr(network, "reset", None), where
        self.metadata: dict[str, str] = {}

    def bind(self, groups: list[str]) -> list[int | None]:
        return [None] * len(groups)

    def reset(self) -> None:
        if self._reset:
            call_user_code(self._where, self._reset)

    def __call__(self, observations: list[Floats]) -> Floats:
        return self._run(*(one.astype(np.float32) for one in observations))


def _returning_array(where: str, function: Callable[..., Any]) -> Callable[..., Floats]:
    """Wrap a user's function so that it returns a new, flat array of finite numbers, always of one size."""
    sizes: list[int] = []

    def call(*arguments: Any) -> Floats:
        result = call_user_code(where, function, *arguments)
        try:
            values = np.array(result, dtype=float).ravel()
        except (TypeError, ValueError, RuntimeError):
            values = np.empty(0)
        if not values.size or not np.isfinite(values).all():
            raise TruelagError(f"{where}: returned {result!r:.60}. It must return finite numbers.")
        if not sizes:
            sizes.append(values.size)
        if values.size != sizes[0]:
            raise TruelagError(f"{where}: returned {sizes[0]} values, then {values.size}. It must keep one size.")
        return values

    return call
