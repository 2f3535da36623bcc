"""Clocks: what two of them prove about each other, and what the daemons that steer them say.

Names load on first use, for the link probe reads its clock from this package, and runs without numpy.
"""

from __future__ import annotations

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from truelag.timesync.fitting.counter import CounterFit, fit_counter
    from truelag.timesync.fitting.two_way import ClockFit, fit

__all__ = ["ClockFit", "CounterFit", "fit", "fit_counter"]

_HOMES = {
    "ClockFit": "two_way",
    "fit": "two_way",
    "CounterFit": "counter",
    "fit_counter": "counter",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.fitting.{_HOMES[name]}"), name)
