"""Channels written by hand, from a few parameters."""

from __future__ import annotations

from typing import Any, Mapping

import numpy as np

from truelag.core.channel import Channel
from truelag.core.errors import TruelagError, UnknownNameError
from truelag.core.units import MISSING, SECOND, to_ns

DEFAULTS: dict[str, float] = {
    "base_s": 0.0,
    "jitter_s": 0.0,
    "stall_every_s": 0.0,
    "stall_length_s": 0.0,
    "loss": 0.0,
    "loss_burst": 1.0,
    "period_s": 0.001,
    "duration_s": 120.0,
    "seed": 0,
}
_MAX_SAMPLES = 10_000_000


def synthesize(name: str, parameters: Mapping[str, Any], where: str) -> Channel:
    """Draw a channel. Stored profiles rely on the same parameters giving the same samples in every release."""
    given = _checked(parameters, where)
    period, count = schedule(parameters, where)
    random = np.random.RandomState(int(given["seed"]))  # unlike Generator's, its stream is frozen
    sent = np.arange(count) * (period / SECOND)
    delays = given["base_s"] + random.exponential(given["jitter_s"], count)

    if given["stall_every_s"]:
        # One stall in each interval, at a random place in it. What is sent meanwhile waits for its end.
        every, length = given["stall_every_s"], given["stall_length_s"]
        interval = (sent // every).astype(np.int64)
        start = interval * every + random.uniform(0, every - length, interval[-1] + 1)[interval]
        delays += np.where((sent >= start) & (sent < start + length), start + length - sent, 0)

    delays_ns = np.rint(delays * SECOND).astype(np.int64)
    if given["loss"] == 1:
        delays_ns[:] = MISSING
    elif given["loss"]:
        # Good and bad spells alternate, each of geometric length.
        recover = min(1 / given["loss_burst"], (1 - given["loss"]) / given["loss"])
        fail = min(recover * given["loss"] / (1 - given["loss"]), 1)
        spells = np.minimum(random.geometric([fail, recover], (count // 2 + 1, 2)), count).ravel()
        delays_ns[np.searchsorted(np.cumsum(spells), np.arange(count), side="right") % 2 == 1] = MISSING
    return Channel(name, delays_ns, period, parameters=dict(parameters))


def schedule(parameters: Mapping[str, Any], where: str) -> tuple[int, int]:
    """The period in ns, and how many samples would be drawn."""
    given = _checked(parameters, where)
    period, duration = (to_ns(given[key], f"{where}: {key}") for key in ("period_s", "duration_s"))
    if not 1 <= duration // period <= _MAX_SAMPLES:
        raise TruelagError(f"{where}: duration_s must be from 1 to {_MAX_SAMPLES:,} times period_s.")
    return period, duration // period


def _checked(parameters: Mapping[str, Any], where: str) -> dict[str, float]:
    if not isinstance(parameters, Mapping):
        raise TruelagError(f'{where}: its parameters must be by name, like {{"base_s": 0.005}}, not {parameters!r}.')
    for key, value in parameters.items():
        if key not in DEFAULTS:
            raise UnknownNameError(where, "parameter", key, DEFAULTS)
        if key.endswith("_s"):
            to_ns(value, f"{where}: {key}", min_ns=0)
        elif isinstance(value, bool) or not isinstance(value, (int, float)):
            raise TruelagError(f"{where}: {key} must be a number, not {value!r}.")
    given = {**DEFAULTS, **parameters}
    stalls = given["stall_every_s"] or given["stall_length_s"]
    rules = {
        "base_s, the least delay in seconds, is needed": "base_s" in parameters,
        "loss must be a share from 0 to 1": given["loss"] == 0 or 1e-9 <= given["loss"] <= 1,
        "loss_burst, the mean number lost in a row, must be from 1 to a million": 1 <= given["loss_burst"] <= 1e6,
        "seed must be a whole number from 0 to 2**32 - 1": 0 <= given["seed"] < 2**32 and given["seed"] % 1 == 0,
        "stalls need both stall_length_s and a longer stall_every_s, from period_s to duration_s": not stalls
        or (
            0 < given["stall_length_s"] < given["stall_every_s"]
            and given["period_s"] <= given["stall_every_s"] <= given["duration_s"]
        ),
    }
    for rule, holds in rules.items():
        if not holds:
            raise TruelagError(f"{where}: {rule}.")
    return given
