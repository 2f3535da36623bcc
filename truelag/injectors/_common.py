"""Provide the helpers that the simulator adapters share."""

from __future__ import annotations

import inspect
from typing import Any, Dict, Iterable, Mapping

import numpy as np

from truelag.core.channel import Channel
from truelag.core.errors import TruelagError, UnknownNameError
from truelag.core.files import PathLike
from truelag.core.profile import Profile
from truelag.core.units import SECOND, format_duration
from truelag.injectors._engine.config import Range, Ranges
from truelag.injectors._engine.validation import warn
from truelag.injectors.delay_line import DelayLine

Options = Dict[str, Any]
"""Keyword arguments for DelayLine, as a user gave them."""

_OPTIONS = list(inspect.signature(DelayLine).parameters)[4:]  # DelayLine's parameters after send_every
_MAX_ROUNDING_SHARE = 0.5  # rounding up to steps may add this share of the mean delay without a warning


class Lines(dict):  # type: ignore[type-arg]
    """Hold an adapter's delay lines by name. They are reset together, and so share their positions."""

    def reset(self, env_ids: Any = None) -> None:
        for line in self.values():
            line.reset(env_ids)

    def reseed(self, seed: int) -> None:
        for line in self.values():
            line.reseed(seed)

    def randomise(self, *, scale: Range | None = None, offset: Range | None = None) -> None:
        for line in self.values():
            line.randomise(scale=scale, offset=offset)


def check_options(
    options: Mapping[str, Any], where: str, *, without: tuple[str, ...] = (), also: Iterable[str] = ()
) -> Options:
    """Return a copy of `options`, if all are DelayLine options that the adapter leaves to its user.

    `where` names the adapter in the error message. `without` lists options that it does not take, and `also` its own.
    """
    known = [name for name in (*also, *_OPTIONS) if name not in ("direction", *without)]
    for name in options:
        if name not in known:
            raise UnknownNameError(where, "option", name, known)
    return dict(options)


def load_channel(profile: PathLike | Profile, name: str) -> Channel:
    """Return the channel of this name, from a profile or the path of one."""
    if isinstance(profile, Channel) or not isinstance(name, str):
        raise TruelagError(
            'A simulator\'s configuration takes a profile, or its path, and the name of a channel, like "lab.json", '
            '"action".'
        )
    if isinstance(profile, Profile):
        return channel_in(profile, "The profile", name)
    return channel_in(Profile.load(profile), profile, name)


def channel_in(profile: Profile, path: PathLike, name: str) -> Channel:
    """Return `profile[name]`, or raise an error that names the file."""
    if name not in profile:
        raise UnknownNameError(str(path), "channel", name, profile)
    return profile[name]


def policy_step_line(channel: Channel, num_envs: int, dt: float, *, is_float: bool = True, **options: Any) -> DelayLine:
    """Return a line that is stepped once in each policy step, and warn if rounding to that step distorts the delays.

    The option `interpolate` is ignored unless the values are `is_float`.
    """
    options["interpolate"] = bool(options.get("interpolate")) and is_float
    line = DelayLine(channel, num_envs, dt, **options)
    if not options["interpolate"]:
        remedy = "Give interpolate=True, or" if is_float else "Only floats can be interpolated, so"
        warn_of_rounding(channel, dt, options, f"{remedy} delay it at the physics step.")
    return line


def warn_of_rounding(channel: Channel, dt: float, options: Mapping[str, Any], remedy: str) -> None:
    """Warn if rounding a channel's delays up to steps of `dt` adds much to their mean."""
    delays_ns, shares = channel.distribution()
    if not shares.any():
        return
    scale, offset = Ranges().updated(options.get("scale"), options.get("offset"))
    draws = np.linspace(0, 1, 5)[:, None]  # five points across each range
    delays = (delays_ns / SECOND * np.interp(draws, (0, 1), scale) + np.interp(draws, (0, 1), offset)).clip(0)
    rounded = np.ceil(delays / dt - 1e-6) * dt
    mean, rounded_mean = (float(np.average(values.mean(0), weights=shares)) for values in (delays, rounded))
    if rounded_mean > mean * (1 + _MAX_ROUNDING_SHARE):
        warn(
            f"Channel {channel.name!r} takes {format_duration(mean)} on average, and rounding up to steps of "
            f"{format_duration(dt)} makes that {format_duration(rounded_mean)}. {remedy}"
        )
