"""Generate the channels that users write by hand, from a few parameters."""

from __future__ import annotations

from typing import Mapping

import numpy as np

from truelag.core.channel import Channel
from truelag.core.errors import TruelagError, UnknownNameError
from truelag.core.units import MISSING, SECOND, to_ns
from truelag.core.validation import Rule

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
_NUMBER = Rule("a number", lambda value: isinstance(value, (int, float)) and not isinstance(value, bool))
_LOSS = Rule("a share from 0 to 1", lambda loss: loss == 0 or 1e-9 <= loss <= 1, show=None)
_LOSS_BURST = Rule("from 1 to a million", lambda length: 1 <= length <= 1e6, show=None)
_SEED = Rule("a whole number from 0 to 2**32 - 1", lambda seed: 0 <= seed < 2**32 and seed % 1 == 0, show=None)


def synthesize(name: str, parameters: Mapping[str, float], where: str) -> Channel:
    """Draw a channel's samples.

    Stored profiles rely on the same parameters giving the same samples in every release.
    """
    given = _with_defaults(parameters, where)
    period, count = sample_schedule(parameters, where)
    random = np.random.RandomState(int(given["seed"]))  # numpy never changes this generator's output
    sent = np.arange(count) * (period / SECOND)
    delays = given["base_s"] + random.exponential(given["jitter_s"], count)

    if given["stall_every_s"]:
        # One stall in each interval, at a random place in it. Messages sent during it wait for its end.
        every, length = given["stall_every_s"], given["stall_length_s"]
        interval = (sent // every).astype(np.int64)
        start = interval * every + random.uniform(0, every - length, interval[-1] + 1)[interval]
        delays += np.where((sent >= start) & (sent < start + length), start + length - sent, 0)

    delays_ns = np.rint(delays * SECOND).astype(np.int64)
    if given["loss"] == 1:
        delays_ns[:] = MISSING
    elif given["loss"]:
        # Runs of received and of lost messages alternate, each of geometric length (a Gilbert model).
        recover = min(1 / given["loss_burst"], (1 - given["loss"]) / given["loss"])
        fail = min(recover * given["loss"] / (1 - given["loss"]), 1)
        run_lengths = np.minimum(random.geometric([fail, recover], (count // 2 + 1, 2)), count).ravel()
        delays_ns[np.searchsorted(np.cumsum(run_lengths), np.arange(count), side="right") % 2 == 1] = MISSING
    return Channel(name, delays_ns, period, parameters=dict(parameters))


def sample_schedule(parameters: Mapping[str, float], where: str) -> tuple[int, int]:
    """Return the period in ns, and the number of samples that `synthesize` would draw."""
    given = _with_defaults(parameters, where)
    period, duration = (to_ns(given[key], f"{where}: {key}") for key in ("period_s", "duration_s"))
    if not 1 <= duration // period <= _MAX_SAMPLES:
        raise TruelagError(f"{where}: duration_s must be from 1 to {_MAX_SAMPLES:,} times period_s.")
    return period, duration // period


def _with_defaults(parameters: Mapping[str, float], where: str) -> dict[str, float]:
    """Check the parameters, and return them with the defaults filled in."""
    if not isinstance(parameters, Mapping):
        raise TruelagError(f'{where}: its parameters must be by name, like {{"base_s": 0.005}}, not {parameters!r}.')
    for key, value in parameters.items():
        if key not in DEFAULTS:
            raise UnknownNameError(where, "parameter", key, DEFAULTS)
        if key.endswith("_s"):
            to_ns(value, f"{where}: {key}", min_ns=0)
        else:
            _NUMBER.require(value, f"{where}: {key}")
    given = {**DEFAULTS, **parameters}
    if "base_s" not in parameters:
        raise TruelagError(f"{where}: base_s, the least delay in seconds, is needed.")
    _LOSS.require(given["loss"], f"{where}: loss")
    _LOSS_BURST.require(given["loss_burst"], f"{where}: loss_burst, the mean number lost in a row,")
    _SEED.require(given["seed"], f"{where}: seed")
    every, length = given["stall_every_s"], given["stall_length_s"]
    if (every or length) and not (0 < length < every and given["period_s"] <= every <= given["duration_s"]):
        raise TruelagError(
            f"{where}: stalls need both stall_length_s and a longer stall_every_s, from period_s to duration_s."
        )
    return given
