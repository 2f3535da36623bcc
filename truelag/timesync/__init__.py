"""Fit clocks to each other, read this host's clock, and query the daemons that steer it.

Names load on first use, because the link probe reads its clock from this package and must run without numpy.
"""

from __future__ import annotations

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from truelag.timesync.fitting.counter import CounterFit, fit_counter
    from truelag.timesync.fitting.two_way import ClockFit, fit

__all__ = ["ClockFit", "CounterFit", "fit", "fit_counter"]

_MODULES = {
    "ClockFit": "two_way",
    "fit": "two_way",
    "CounterFit": "counter",
    "fit_counter": "counter",
}


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.fitting.{_MODULES[name]}"), name)
