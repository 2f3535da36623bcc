"""Check the arguments of delay lines and adapters, and warn their callers."""

from __future__ import annotations

import math
import operator
import sys
import warnings
from typing import Any

import numpy as np

from truelag.core.channel import Channel
from truelag.core.errors import TruelagError, TruelagWarning
from truelag.core.units import SECOND, US, to_ns


def check_channel(channel: object, what: str = "A delay line") -> None:
    if not isinstance(channel, Channel):
        example = "observation" if what.startswith("observation") else "action"
        raise TruelagError(f'{what} takes one channel, such as profile["{example}"], not {channel!r}.')


def check_dt(dt: float, what: str = "dt") -> float:
    """Return a time step in seconds as a float, if it is from 1 µs to 1 s."""
    if not US <= to_ns(dt, what) <= SECOND:
        raise TruelagError(f"{what} is the seconds from one step to the next, from 1e-6 to 1, not {dt!r}.")
    return float(dt)


def check_int(value: Any, what: str, minimum: int) -> int:
    """Return an integer of any type as an `int`, if it is at least `minimum`."""
    try:
        if operator.index(value) >= minimum:
            return int(value)
    except TypeError:
        pass
    raise TruelagError(f"{what} must be a whole number, {minimum} or more, not {value!r}.")


def check_range(given: Any, what: str, minimum: float, example: str) -> tuple[float, float]:
    """Return a number or a pair of numbers as (low, high). `example` is shown in the error message."""
    try:
        ends = np.asarray(given)
        low, high = np.broadcast_to(ends, 2).astype(float).tolist() if ends.dtype.kind in "iuf" else (math.nan,) * 2
    except (TypeError, ValueError):
        low = high = math.nan
    if not (minimum <= low <= high <= 1e6 and math.isfinite(low)):
        raise TruelagError(f"{what} must be a number, or a range from low to high like {example}, not {given!r}.")
    return low, high


def period_in_steps(period: float, dt: float, what: str) -> float:
    """Convert a period in seconds, from one step to 100 s, to a number of steps that need not be whole."""
    to_ns(period, what)  # refuses anything but a positive number
    if not dt * (1 - 1e-9) <= period <= 100:
        raise TruelagError(f"{what} must be in seconds, from one step of {dt:g} s to 100 s, not {period!r}.")
    return period / dt


def warn(message: str) -> None:
    """Issue a TruelagWarning that points at the first caller outside truelag."""
    frame, level = sys._getframe(), 1
    while frame.f_back and frame.f_globals.get("__name__", "").startswith("truelag."):
        frame, level = frame.f_back, level + 1
    warnings.warn(message, TruelagWarning, stacklevel=level)
