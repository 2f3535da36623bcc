"""Measure the timing a robot really has, and replay it into simulation.

Names load on first use, so that the command starts at once and the link probe runs without numpy.
"""

from __future__ import annotations

from importlib import import_module
from typing import TYPE_CHECKING, Any

from truelag.core.errors import TruelagError, TruelagWarning
from truelag.core.version import __version__

if TYPE_CHECKING:
    from truelag import timesync
    from truelag.analysis.gates.comparison import compare
    from truelag.core.channel import Channel
    from truelag.core.profile import Profile
    from truelag.core.run import Run
    from truelag.core.stream import Stream
    from truelag.probes.loop.writer import Loop
    from truelag.probes.policy.server import serve_policy
    from truelag.readers import load

__all__ = [
    "Channel",
    "Loop",
    "Profile",
    "Run",
    "Stream",
    "TruelagError",
    "TruelagWarning",
    "__version__",
    "compare",
    "load",
    "serve_policy",
    "timesync",
]

_HOMES = {
    "Channel": "truelag.core.channel",
    "Loop": "truelag.probes.loop.writer",
    "Profile": "truelag.core.profile",
    "Run": "truelag.core.run",
    "Stream": "truelag.core.stream",
    "compare": "truelag.analysis.gates.comparison",
    "load": "truelag.readers",
    "serve_policy": "truelag.probes.policy.server",
}


def __getattr__(name: str) -> Any:
    if name == "timesync":
        return import_module("truelag.timesync")
    if name not in _HOMES:
        raise AttributeError(f"module 'truelag' has no attribute {name!r}")
    return getattr(import_module(_HOMES[name]), name)


def __dir__() -> list[str]:
    return __all__
