"""Delay the terms of a manager-based environment. mjlab and Isaac Lab build theirs from the same kinds of term."""

from __future__ import annotations

import copy
import dataclasses
import hashlib
import inspect
import os
import weakref
from pathlib import Path
from typing import Any, Callable, Dict, Mapping, NamedTuple

from truelag.core.errors import TruelagError
from truelag.core.files import PathLike, replace_file
from truelag.core.profile import Profile, to_json
from truelag.injectors._common import check_options, load_channel, policy_step_line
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
    load_channel(profile, channel)
    checked = check_options(options, where)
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


def check_wrapper_unmodified(wrapper: Any) -> None:
    """Refuse fields that were set on the wrapper of an action's configuration, since the action would not see them."""
    added = set(vars(wrapper)) - {field.name for field in dataclasses.fields(wrapper)}
    for name in sorted(added | ({"clip"} if wrapper.clip else set())):
        raise TruelagError(f"{name!r} was set after delay_action. Set it before, or as .action.{name}.")


def delay_action_term(
    term: Any, env: Any, settings: Settings, *, applied_once: bool = False, bypass: Callable[[], bool] = bool
) -> Any:
    """Make an action term apply its processed actions as they arrive, and return it. Its raw actions are not delayed.

    `applied_once` says that the simulator applies the action once in a policy step, not in every physics step.
    While `bypass()` is true the action is not delayed, so that an exporter can trace the term.
    """
    original = type(term)
    methods = (vars(base)["apply_actions"] for base in original.__mro__ if "apply_actions" in vars(base))
    names = {name.lstrip("_") for method in methods for name in inspect.unwrap(method).__code__.co_names}
    if "processed_actions" not in names or not hasattr(term, "_processed_actions"):
        raise TruelagError(
            f"{original.__name__} does not apply `_processed_actions`, so a delay on those would do nothing. "
            "Delay a joint action, or put a DelayLine inside this term."
        )
    steps = 1 if applied_once else env.cfg.decimation
    line = _make_line(env, settings, "action", steps, send_every=steps)
    applied = steps

    class Delayed(original):  # type: ignore[misc,valid-type]
        _processed_actions: Any

        def process_actions(self, actions: Any) -> None:
            nonlocal applied
            if applied != steps:
                raise TruelagError(f"The action was applied {applied} times in a step, and its delay counts {steps}.")
            applied = 0
            super().process_actions(actions)

        def apply_actions(self) -> None:
            nonlocal applied
            applied += 1
            sent = self._processed_actions
            if not bypass():
                self._processed_actions = line.step(sent)
            try:
                super().apply_actions()
            finally:
                self._processed_actions = sent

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
    make = policy_step_line if steps == 1 and not physics_step else DelayLine
    line = make(channel, env.num_envs, env.step_dt / steps, send_every=send_every, direction=direction, **options)
    DELAYS_BY_ENV.setdefault(env, []).append(TermDelay(settings, line))
    return line
