"""Read the `timing` entry of a configuration, and make its delay lines, for the mixins of any simulator."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, Mapping

from truelag.core.channel import Channel
from truelag.core.errors import TruelagError
from truelag.core.files import PathLike
from truelag.core.profile import Profile
from truelag.injectors._common import Lines, Options, check_options, load_channel, policy_step_line
from truelag.injectors.delay_line import DelayLine

_FIELDS = ("profile", "action", "observation", "columns", "physics_step")


@dataclass(frozen=True)
class Timing:
    """Hold what `cfg.timing` asks for. The meaning of `columns` is left to the mixin."""

    profile: PathLike | Profile
    action: str | None
    observation: str | None
    columns: Any
    physics_step: bool
    options: Options

    @classmethod
    def read(cls, entry: Any, **defaults: Any) -> Timing:
        """Check `cfg.timing`, which is a class, an instance or a dict. `defaults` are options of DelayLine."""
        if not isinstance(entry, Mapping):
            entry = {name: getattr(entry, name) for name in dir(entry) if not name.startswith("_")}
        options = {**defaults, **entry}
        profile, action, observation, columns, physics_step = (options.pop(name, None) for name in _FIELDS)
        options = check_options(options, "cfg.timing", also=_FIELDS)
        if profile is None or not (action or observation):
            raise TruelagError(
                'The configuration needs a `timing` with profile = "lab.json", and with action = "action", '
                'observation = "observation" or both.'
            )
        if not observation and (columns is not None or physics_step):
            name = "physics_step" if physics_step else "columns"
            raise TruelagError(f'cfg.timing has `{name}`, which needs observation = "observation" beside it.')
        return cls(profile, action, observation, columns, bool(physics_step), options)

    def lines(self, num_envs: int, policy_dt: float, steps: int, *, physics_dt: float | None = None) -> Lines:
        """Return the lines named "action" and "observation", or the one that was asked for.

        `steps` is the number of times that the simulator applies the action in one policy step of `policy_dt` seconds.
        Step the action's line that often. Step the observation's line as often with `physics_step`, and otherwise once.
        `physics_dt` is `policy_dt / steps` without its rounding error, which would change a checkpoint's fingerprint.
        """
        lines, dt = Lines(), physics_dt or policy_dt / steps
        if self.action:
            channel = load_channel(self.profile, self.action)
            lines["action"] = make_line(channel, num_envs, dt, steps, "action", self.options)
        if self.observation:
            channel = load_channel(self.profile, self.observation)
            options: Options = {**self.options, "initial": None}
            if self.physics_step:  # a blend of two states is not a true state
                options["interpolate"] = False
            step_s = dt if self.physics_step else policy_dt
            lines["observation"] = make_line(channel, num_envs, step_s, 1, "observation", options, self.physics_step)
        return lines


def make_line(
    channel: Channel,
    num_envs: int,
    dt: float,
    send_every: int,
    direction: str,
    options: Options,
    physics_step: bool = False,
) -> DelayLine:
    """Return an adapter's line. One that is stepped only once in each policy step warns if that distorts its delays."""
    make = policy_step_line if send_every == 1 and not physics_step else DelayLine
    return make(channel, num_envs, dt, send_every=send_every, direction=direction, **options)


def age_column(lines: Lines, name: str, device: Any) -> Any:
    """Return the age in seconds of the line of this name, as a tensor of shape (num_envs, 1)."""
    import torch

    if name not in lines:
        raise TruelagError(f"There is an age only for what is delayed: {', '.join(lines)}. Not for {name!r}.")
    return torch.as_tensor(lines[name].age, dtype=torch.float32, device=device)[:, None]
