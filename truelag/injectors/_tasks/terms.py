"""Delay the terms of a manager-based environment. mjlab and Isaac Lab build theirs from the same kinds of term."""

from __future__ import annotations

import copy
import dataclasses
import hashlib
import os
import weakref
from functools import partial
from pathlib import Path
from typing import Any, Callable, Dict, Mapping, NamedTuple

from truelag.core.errors import TruelagError
from truelag.core.files import PathLike, replace_file
from truelag.core.profile import Profile, to_json
from truelag.injectors._common import check_options, load_channel
from truelag.injectors._tasks.command import Command
from truelag.injectors._tasks.plan import check_values
from truelag.injectors._timing import make_line
from truelag.injectors.delay_line import DelayLine

Settings = Dict[str, Any]
"""The `replay` entry of a term's configuration: "profile", "channel", any options of DelayLine, and "physics_step"."""


class TermDelay(NamedTuple):
    """Pair a delayed term's settings with its line."""

    settings: Settings
    line: DelayLine


DELAYS_BY_ENV: weakref.WeakKeyDictionary[Any, list[TermDelay]] = weakref.WeakKeyDictionary()


def make_settings(
    profile: PathLike | Profile, channel: str, options: Mapping[str, Any], where: str, *, physics_step: bool = False
) -> Settings:
    """Return a term's settings as plain values. They are checked at once, before the simulator has started."""
    checked = check_options(options, where, also=["physics_step"] * (where == "delay_observation"))
    check_values(load_channel(profile, channel), checked)
    if physics_step and checked.get("interpolate"):
        raise TruelagError(f"{where}: physics_step=True gives true states, and interpolate=True blends them. Give one.")
    sampling = {"physics_step": True} if physics_step else {}
    return {"profile": profile_path(profile), "channel": channel, **checked, **sampling}


def profile_path(profile: PathLike | Profile) -> str:
    """Return the path of a profile. One that is in memory is saved to the user's cache, named by its content.

    Configurations are copied, logged and sent to other processes. A path survives all that, and this one can never
    lead to another profile.
    """
    if not isinstance(profile, Profile):
        return os.fspath(profile)
    content = to_json(copy.copy(profile)).encode()  # a sweep notes which channels are read from the original
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache").absolute()
    path = cache / "truelag" / "profiles" / f"{hashlib.sha256(content).hexdigest()[:20]}.json"
    if not path.is_file() or path.read_bytes() != content:
        try:
            replace_file(path, content)
        except TruelagError as error:
            raise TruelagError(f"{error} A Profile is kept under XDG_CACHE_HOME: set that, or give a path.") from error
    return str(path)


def check_term(term: Any, kind: type, where: str, remedy: str = "") -> None:
    """Refuse what is not the configuration of this kind of term."""
    if not isinstance(term, kind):
        raise TruelagError(f"{where} takes an {kind.__name__}, not {type(term).__name__}.{remedy}")


def check_wrapper_unmodified(wrapper: Any) -> None:
    """Refuse fields that were set on the wrapper of an action's configuration, since the action would not see them."""
    added = set(vars(wrapper)) - {field.name for field in dataclasses.fields(wrapper)}
    for name in sorted(added | ({"clip"} if wrapper.clip else set())):
        raise TruelagError(f"{name!r} was set after delay_action. Set it before, or as .action.{name}.")


def at_first_step(env: Any, callback: Callable[[], None]) -> None:
    """Arrange for a call at the start of an environment's first step."""
    process_action, pending = env.action_manager.process_action, [callback]

    def call_and_process(action: Any) -> Any:
        if pending:
            pending.pop()()
        return process_action(action)

    env.action_manager.process_action = call_and_process


def delay_action_term(
    term: Any, env: Any, settings: Settings, *, applied_once: bool = False, bypass: Callable[[], bool] = bool
) -> Any:
    """Make an action term apply its command as it arrives, and return it. All other code sees the command as sent.

    `applied_once` says that the simulator applies the action once in a policy step, not in every physics step.
    While `bypass()` is true the action is not delayed, so that an exporter can trace the term.
    """
    original = type(term)
    steps = 1 if applied_once else env.cfg.decimation
    line = _make_line(env, settings, "action", steps, send_every=steps)
    remedy = ' To leave the term without delay, give delay_task exclude=["actions/NAME"].'
    command = Command(term, env, line, ("process_actions", "apply_actions"), usual="_processed_actions", remedy=remedy)
    applied = steps

    class Delayed(original):  # type: ignore[misc,valid-type]
        def process_actions(self, actions: Any) -> None:
            nonlocal applied
            if applied != steps:
                raise TruelagError(f"The action was applied {applied} times in a step, and its delay counts {steps}.")
            applied = 0
            if bypass():
                super().process_actions(actions)
            else:
                command.prepare(partial(super().process_actions, actions))

        def apply_actions(self) -> None:
            nonlocal applied
            applied += 1
            if bypass():
                super().apply_actions()
            else:
                command.apply(super().apply_actions)

        def reset(self, env_ids: Any = None) -> Any:
            line.reset(env_ids)
            return super().reset(env_ids)

    for name in ("__name__", "__qualname__", "__module__", "__doc__"):  # policy exporters read these
        setattr(Delayed, name, getattr(original, name))
    term.__class__ = Delayed
    return term


class ObservationDelay:
    """Delay an observation. Managers recompute one after a reset and on request, and no time passes in those calls."""

    def __init__(self, env: Any, settings: Settings) -> None:
        self._env, self.last_step = env, -1
        steps = env.cfg.decimation if settings.get("physics_step") else 1
        self.line = _make_line(env, settings, "observation", steps, send_every=1)

    @property
    def has_stepped(self) -> bool:
        """Return whether the simulation has stepped since the last call."""
        return bool(self._env._sim_step_counter != self.last_step)

    def __call__(self, value: Any) -> Any:
        advance, self.last_step = self.has_stepped, self._env._sim_step_counter
        return self.line.step(value, advance=advance)


def _make_line(env: Any, settings: Settings, direction: str, steps: int, *, send_every: int) -> DelayLine:
    """Create and register a term's line, which is stepped `steps` times in each policy step."""
    options = {"seed": max(getattr(env.cfg, "seed", None) or 0, 0), "may_wait": True, **settings}
    channel = load_channel(options.pop("profile"), options.pop("channel"))
    physics_step = options.pop("physics_step", False)
    line = make_line(channel, env.num_envs, env.step_dt / steps, send_every, direction, options, physics_step)
    DELAYS_BY_ENV.setdefault(env, []).append(TermDelay(settings, line))
    return line
