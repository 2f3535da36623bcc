"""What the simulators' adapters share."""

from __future__ import annotations

import inspect
from typing import Any, Mapping

import numpy as np

from truelag.core.channel import Channel
from truelag.core.errors import TruelagError, UnknownNameError
from truelag.core.files import PathLike
from truelag.core.profile import Profile
from truelag.core.units import SECOND, format_duration
from truelag.injectors.delay_line import DelayLine
from truelag.injectors.replay import Range, Ranges, warn

_OPTIONS = list(inspect.signature(DelayLine).parameters)[4:]  # those after send_every
_DOMINANT = 0.5  # of the mean delay


class Lines(dict):  # type: ignore[type-arg]
    """An adapter's delay lines, by name. They are reset together, and so share their positions."""

    def reset(self, env_ids: Any = None) -> None:
        for line in self.values():
            line.reset(env_ids)

    def reseed(self, seed: int) -> None:
        for line in self.values():
            line.reseed(seed)

    def randomise(self, *, scale: Range | None = None, offset: Range | None = None) -> None:
        for line in self.values():
            line.randomise(scale=scale, offset=offset)


def checked_options(options: Mapping[str, Any], where: str, *, without: tuple[str, ...] = ()) -> dict[str, Any]:
    """Those of DelayLine that an adapter leaves to its user."""
    known = [name for name in _OPTIONS if name not in ("direction", *without)]
    for name in options:
        if name not in known:
            raise UnknownNameError(where, "option", name, known)
    return dict(options)


def load_channel(profile: PathLike, name: str) -> Channel:
    """For simulators whose configuration is copied, logged and sent to other processes as plain values."""
    if isinstance(profile, (Profile, Channel)) or not isinstance(name, str):
        raise TruelagError(
            'A simulator\'s configuration takes the path of a profile and the name of a channel, like "lab.json", '
            '"action". Write a profile that you made with profile.save(path).'
        )
    return channel_in(Profile.load(profile), profile, name)


def channel_in(profile: Profile, path: PathLike, name: str) -> Channel:
    """As `profile[name]`, with the file's name in the error."""
    if name not in profile:
        raise UnknownNameError(str(path), "channel", name, profile)
    return profile[name]


def coarse_line(channel: Channel, num_envs: int, dt: float, *, blendable: bool = True, **options: Any) -> DelayLine:
    """A line that is stepped only once in a policy step, with a warning if that distorts the channel's delays."""
    options["interpolate"] = bool(options.get("interpolate")) and blendable
    line = DelayLine(channel, num_envs, dt, **options)
    delays_ns, shares = channel.distribution()
    if options["interpolate"] or not shares.any():
        return line
    scale, offset = Ranges().changed(options.get("scale"), options.get("offset"))
    places = np.linspace(0, 1, 5)[:, None]
    delays = (delays_ns / SECOND * np.interp(places, (0, 1), scale) + np.interp(places, (0, 1), offset)).clip(0)
    true, felt = (float(np.average(one.mean(0), weights=shares)) for one in (delays, np.ceil(delays / dt - 1e-6) * dt))
    if felt > true * (1 + _DOMINANT):
        remedy = "Give interpolate=True, or" if blendable else "Only floats can be interpolated, so"
        warn(
            f"Channel {channel.name!r} takes {format_duration(true)} on average, and rounding up to steps of "
            f"{format_duration(dt)} makes that {format_duration(felt)}. {remedy} delay it at the physics step."
        )
    return line
