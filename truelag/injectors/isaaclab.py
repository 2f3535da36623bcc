"""Replay timing into Isaac Lab 2.3 and 3.0.

Actions are delayed in an action term, which suits implicit actuators too, and observations in a modifier. Dumped
configurations refer to `build_action`, `start_delays` and this module's classes by name, so those are a stored format.
"""

from __future__ import annotations

import copy
import inspect
import sys
from dataclasses import MISSING
from typing import Any, Iterable, Iterator

from truelag.core.errors import TruelagError, optional_import
from truelag.core.files import PathLike
from truelag.core.profile import Profile
from truelag.injectors._isaaclab.direct import ReplayTimingMixin
from truelag.injectors._isaaclab.observations import DelayedGroups
from truelag.injectors._isaaclab.runtime import folds_physics_steps, is_exporting, step_physics_singly
from truelag.injectors._isaaclab.task import delay_live_task
from truelag.injectors._tasks.plan import plan_task
from truelag.injectors._tasks.term_choice import listed
from truelag.injectors._tasks.terms import (
    DELAYS_BY_ENV,
    ObservationDelay,
    Settings,
    check_term,
    delay_action_term,
    make_settings,
    profile_path,
)
from truelag.injectors.managers import age, ramp, randomise

with optional_import(
    "Isaac Lab", "truelag.injectors.isaaclab", "Import it in Isaac Lab's Python, after the AppLauncher."
):
    import isaaclab.envs  # noqa: F401 (in Isaac Lab 2.3, importing the managers first is a circular import)
    from isaaclab.managers import ActionTermCfg, EventTermCfg, ObservationManager, ObservationTermCfg
    from isaaclab.utils.configclass import configclass
    from isaaclab.utils.modifiers import ModifierBase, ModifierCfg

__all__ = ["ReplayTimingMixin", "age", "delay_action", "delay_observation", "delay_task", "ramp", "randomise"]

_EVENT = "truelag"  # the name of delay_task's entry in cfg.events
_FOR_PRESETS = " For a term that a preset chooses, use delay_task."
_SHARED_FIELDS = ("asset_name", "clip", "debug_vis")  # of an action's configuration and of its wrapper


def delay_task(
    cfg: Any,
    profile: PathLike | Profile,
    *,
    include: Iterable[str] = (),
    exclude: Iterable[str] = (),
    physics_step: bool = True,
    inference: float | None = None,
    dead_time: float | None = None,
    **options: Any,
) -> Any:
    """Delay a task's actions, and the observations that come from the robot, with the recommended settings.

    This adds one startup event to `cfg`, and returns `cfg`. The event chooses the terms when the environment is built,
    and the first step prints its choice. `include` and `exclude` name terms. `inference` and `dead_time` are seconds to
    add, as in `truelag export`. `options` are those of `DelayLine`, and replace the recommended ones. `initial` applies
    to the actions only.
    """
    tasks = [holder[name] for holder, name in _slots({"cfg": cfg}, "cfg")]
    if not all(hasattr(task, "actions") for task in tasks):
        raise TruelagError(
            f"delay_task takes a manager-based task's configuration, and {type(cfg).__name__} is not one. For a direct "
            "task, use ReplayTimingMixin."
        )
    plan_task(profile, options, inference=inference, dead_time=dead_time)  # fails before the simulator has started
    choices = {
        "include": listed(include, "include"),
        "exclude": listed(exclude, "exclude"),
        "physics_step": physics_step,
        "inference": inference,
        "dead_time": dead_time,
    }
    params = {"profile": profile_path(profile), "options": options, "choices": choices}
    for holder, name in [slot for task in tasks for slot in _slots(vars(task), "events")]:
        holder[name] = holder[name] or {}
        _entries(holder[name])[_EVENT] = EventTermCfg(func=start_delays, mode="startup", params=params)
    return cfg


def delay_action(action: Any, profile: PathLike | Profile, channel: str, **options: Any) -> Any:
    """Return the configuration of an action term, delayed by a channel. `options` are those of `DelayLine`.

    Delays add up, except that one by the same profile and channel is replaced, because copying a configuration runs its
    `__post_init__` again.
    """
    check_term(action, ActionTermCfg, "delay_action", _FOR_PRESETS)
    replay = make_settings(profile, channel, options, "delay_action")
    return DelayedActionCfg(asset_name=action.asset_name, action=_without_delay(action, replay), replay=replay)


def delay_observation(
    term: Any, profile: PathLike | Profile, channel: str, *, physics_step: bool = False, **options: Any
) -> Any:
    """Return a copy of an observation term's configuration, delayed by a channel. `options` are `DelayLine`'s.

    The delay comes after the term's modifiers, and replaces an earlier one by the same profile and channel. With
    `physics_step` the term is computed and sent at each physics step, and its modifiers get the newest value to arrive.
    """
    check_term(term, ObservationTermCfg, "delay_observation", _FOR_PRESETS)
    delay = DelayModifierCfg(
        replay=make_settings(profile, channel, options, "delay_observation", physics_step=physics_step)
    )
    delayed = copy.deepcopy(term)
    others = [one for one in delayed.modifiers or () if not _same_source(_replay_of(one), delay.replay)]
    delayed.modifiers = [delay, *others] if physics_step else [*others, delay]
    return delayed


def start_delays(env: Any, env_ids: Any, profile: str, options: Settings, choices: Settings) -> None:
    """Delay the environment's terms. The event manager calls this at startup."""
    delayed = [name for name, term in _entries(env.cfg.actions).items() if isinstance(term, DelayedActionCfg)]
    delay_live_task(env, profile, options, choices, delayed)


def build_action(cfg: Any, env: Any) -> Any:
    """Build the wrapped action term, delayed. The action manager calls this as it would a term's class."""
    if folds_physics_steps(env) and _needs_physics_steps(env.cfg):
        step_physics_singly(env)
    term = cfg.action.class_type(cfg.action, env)
    return delay_action_term(term, env, cfg.replay, applied_once=folds_physics_steps(env), bypass=is_exporting)


class DelayModifier(ModifierBase):  # type: ignore[misc]
    """Delay an observation, and take the delay out of the term's configuration, where exporters would find it.

    A delay that is the term's first modifier shares a line with other terms. A later one has a line of its own.
    """

    def __init__(self, cfg: Any, data_dim: tuple[int, ...], device: str) -> None:
        super().__init__(cfg, data_dim, device)
        manager = _find_manager()
        *_, last_group = manager._group_obs_term_cfgs.values()
        term = DelayedGroups.of(manager).term(last_group[-1])  # the manager is preparing this one
        term.cfg.modifiers = [one for one in term.cfg.modifiers or () if one is not cfg] or None
        is_first, sampled = term.shared is None and term.modifiers[0] is cfg, cfg.replay.get("physics_step")
        if sampled and not is_first:
            raise TruelagError("A delay with physics_step=True must be the first of its term's modifiers.")
        if sampled or (is_first and "initial" not in cfg.replay):  # an initial value has the shape of one term
            del term.modifiers[0]
            self._reset = term.share_line(cfg.replay).reset
        else:
            _check_no_early_age(manager._env, cfg.replay["channel"])
            self._delay = ObservationDelay(manager._env, cfg.replay)
            self._reset = self._delay.line.reset

    def __call__(self, data: Any) -> Any:
        return self._delay(data)

    def reset(self, env_ids: Any = None) -> None:
        self._reset(env_ids)


@configclass
class DelayedActionCfg(ActionTermCfg):  # type: ignore[misc]
    """Wrap an action term's configuration with the settings of its delay, and pass on access to its fields."""

    class_type: Any = build_action
    action: Any = MISSING
    replay: Any = MISSING

    def __getattribute__(self, name: str) -> Any:
        is_shared = name in _SHARED_FIELDS and "action" in vars(self)
        return getattr(self.action, name) if is_shared else object.__getattribute__(self, name)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or "action" not in vars(self):
            raise AttributeError(name)
        return getattr(self.action, name)

    def __setattr__(self, name: str, value: Any) -> None:
        own: Any = vars(self)
        if "action" not in own:  # in __init__
            if name == "action" and own.get("clip") is not None:  # `replace` passes it. It is stored only in the term
                value = copy.deepcopy(value)
                value.clip, own["clip"] = own["clip"], None
            own[name] = value
        elif name in _SHARED_FIELDS:
            # Isaac Lab's copying and loading assign the wrapper's own unused value, which must not reach the term.
            if value != own[name] or not sys._getframe(1).f_globals.get("__name__", "").startswith("isaaclab.utils."):
                setattr(self.action, name, value)
        elif name in self.__dataclass_fields__:
            own[name] = value
        else:
            setattr(self.action, name, value)


@configclass
class DelayModifierCfg(ModifierCfg):  # type: ignore[misc]
    """Configure a `DelayModifier`."""

    func: Any = DelayModifier
    replay: Any = MISSING


def _without_delay(action: Any, replay: Settings) -> Any:
    """Return an action's configuration without its delay by this profile and channel."""
    if not isinstance(action, DelayedActionCfg):
        return action
    inner = _without_delay(action.action, replay)
    return inner if _same_source(action.replay, replay) else action.replace(action=inner)


def _same_source(one: Settings, other: Settings) -> bool:
    return all(one.get(name) == other[name] for name in ("profile", "channel"))


def _slots(holder: dict[str, Any], name: str) -> Iterator[tuple[dict[str, Any], str]]:
    """Yield the place of `holder[name]`, or if that is a preset of Isaac Lab 3.0, of each alternative."""
    value = holder[name]
    if any(base.__name__ == "PresetCfg" for base in type(value).__mro__):  # isaaclab_tasks may not be installed
        for alternative in vars(value):
            yield from _slots(vars(value), alternative)
    else:
        yield holder, name


def _needs_physics_steps(cfg: Any) -> bool:
    """Return whether `delay_task`, or an observation with `physics_step`, will make Newton take its steps singly."""
    terms = [term for group in _entries(cfg.observations).values() for term in _entries(group).values()]
    modifiers = [one for term in terms for one in getattr(term, "modifiers", None) or ()]
    return bool(_entries(cfg.events).get(_EVENT)) or any(_replay_of(one).get("physics_step") for one in modifiers)


def _entries(holder: Any) -> dict[str, Any]:
    """Return the terms or groups in a manager's configuration, which is an object, a dict or None."""
    return holder if isinstance(holder, dict) else getattr(holder, "__dict__", {})


def _replay_of(modifier: Any) -> Settings:
    return dict(modifier.replay) if isinstance(modifier, DelayModifierCfg) else {}


def _check_no_early_age(env: Any, channel: str) -> None:
    """Refuse an `age` that would read a line which only its own term can step, before that term has done so."""
    has_line = any(settings["channel"] == channel for settings, _ in DELAYS_BY_ENV.get(env, ()))
    if channel in vars(env).get("_truelag_early_ages", ()) and not has_line:
        raise TruelagError(f"List the age of {channel!r} after its term, since that has other modifiers or `initial`.")


def _find_manager() -> Any:
    """Return the ObservationManager that is on the call stack. Isaac Lab passes a modifier nothing that leads to it."""
    frame = inspect.currentframe()
    while frame := frame and frame.f_back:
        if isinstance(manager := frame.f_locals.get("self"), ObservationManager):
            return manager
    raise TruelagError("This modifier works only in an ObservationManager. For a direct task, use ReplayTimingMixin.")
