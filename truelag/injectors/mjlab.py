"""Replay timing into mjlab: actions at the physics step, and observations at the physics or the policy step."""

from __future__ import annotations

import inspect
import traceback
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Iterable

from truelag.core.errors import TruelagError, optional_import
from truelag.core.files import PathLike
from truelag.core.profile import Profile
from truelag.injectors._engine.validation import warn
from truelag.injectors._tasks.term_choice import Task, announce, choose_delays
from truelag.injectors._tasks.term_groups import SharedTerm
from truelag.injectors._tasks.terms import (
    Settings,
    at_first_step,
    check_term,
    check_wrapper_unmodified,
    delay_action_term,
    make_settings,
)
from truelag.injectors.managers import age, ramp, randomise

with optional_import("mjlab", "truelag.injectors.mjlab"):
    from mjlab.managers import EventTermCfg, ObservationTermCfg
    from mjlab.managers.action_manager import ActionTermCfg
    from mjlab.sensor import CameraSensorCfg, RayCastSensorCfg

    from truelag.injectors._tasks.mjlab_sampling import sample_each_physics_step

__all__ = ["age", "delay_action", "delay_observation", "delay_task", "ramp", "randomise"]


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
    """Delay a task's actions, and the policy's observations that come from the robot. Change `cfg`, and return it.

    It prints what it chose, and the ages that the policy will meet. If a module is being imported, as when tasks are
    registered, it adds a startup event instead, so that only an environment that uses `cfg` prints, at its first step.

    Args:
        cfg: the environment's configuration, once its terms are final.
        profile: a profile, or its path.
        include: terms to delay besides, each as "TERM" of the policy's group, "GROUP/TERM" or "GROUP/*".
        exclude: terms to leave alone, named in the same way or as "actions/TERM".
        physics_step: sample observations at each physics step. If false, interpolate between policy steps.
        inference: seconds that the policy takes, if the profile lacks them.
        dead_time: seconds that the actuators take to respond, if the profile lacks them.
        options: those of `DelayLine`, in place of the recommended ones. `initial` applies to the actions only.
    """
    if not all(isinstance(getattr(cfg, name, None), dict) for name in ("actions", "observations")):
        raise TruelagError(f"delay_task takes an environment's configuration, not a {type(cfg).__name__}.")
    task = _describe_task(cfg)
    choice = choose_delays(
        task,
        profile,
        options,
        include=include,
        exclude=exclude,
        physics_step=physics_step,
        inference=inference,
        dead_time=dead_time,
    )
    # The critic, or another task, may share these dicts and groups, so each is replaced and none is changed.
    actions, groups = dict(cfg.actions), dict(cfg.observations)
    for name, delay in choice.actions.items():
        actions[name] = delay_action(actions[name], delay.profile, delay.channel, **delay.options)
    for (group, name), delay in choice.observations.items():
        term = delay_observation(task.observations[group][name], delay.profile, delay.channel, **delay.options)
        groups[group] = replace(groups[group], terms={**groups[group].terms, name: term})
    cfg.actions, cfg.observations = actions, groups
    if any(frame.f_globals.get("__name__") == "importlib._bootstrap" for frame, _ in traceback.walk_stack(None)):
        params = {"summary": choice.summary, "warnings": tuple(choice.warnings)}
        cfg.events = {**cfg.events, "truelag": EventTermCfg(func=announce_delays, mode="startup", params=params)}
    else:
        announce(choice.summary, choice.warnings)
    return cfg


def delay_action(action: Any, profile: PathLike | Profile, channel: str, **options: Any) -> Any:
    """Return the configuration of an action term, delayed by a channel. `options` are those of `DelayLine`."""
    check_term(action, ActionTermCfg, "delay_action")
    replay = make_settings(profile, channel, options, "delay_action")
    return DelayedActionCfg(entity_name=action.entity_name, action=action, replay=replay)


def delay_observation(
    term: Any, profile: PathLike | Profile, channel: str, *, physics_step: bool = False, **options: Any
) -> Any:
    """Return a copy of an observation term's configuration, delayed by a channel. `options` are `DelayLine`'s.

    With `physics_step` the term is computed and sent at each physics step, and the policy gets the newest to arrive.
    """
    check_term(term, ObservationTermCfg, "delay_observation")
    if "replay" in term.params:
        raise TruelagError("This observation is delayed already, or has a parameter 'replay' of its own.")
    replay = make_settings(profile, channel, options, "delay_observation", physics_step=physics_step)
    return replace(term, func=DelayedObservation, params={**term.params, "replay": {**replay, "func": term.func}})


def announce_delays(env: Any, env_ids: Any, summary: str, warnings: Iterable[str]) -> None:
    """Show `delay_task`'s choice at the first step, as a startup event. Dumped configurations hold this name."""
    at_first_step(env, partial(announce, summary, warnings))


@dataclass(kw_only=True)
class DelayedActionCfg(ActionTermCfg):  # type: ignore[misc]
    """Wrap an action term's configuration. Dumped configurations hold this class's name and fields."""

    action: ActionTermCfg
    replay: Settings

    def build(self, env: Any) -> Any:
        check_wrapper_unmodified(self)
        return delay_action_term(self.action.build(env), env, self.replay)


class DelayedObservation:
    """Compute and delay an observation term. Dumped configurations hold this class's name."""

    def __init__(self, cfg: Any, env: Any) -> None:
        self._cfg, self._env = cfg, env
        self._settings = dict(cfg.params["replay"])
        self._func = self._settings.pop("func")
        if inspect.isclass(self._func):
            own = replace(cfg, func=self._func, params=self._params())
            self._func = own.func(cfg=own, env=env)
        self._shared: SharedTerm | None = None
        if self._settings.get("physics_step"):
            sample_each_physics_step(env)
            if hasattr(self._func, "reset"):
                warn(
                    f"{type(self._func).__name__} keeps state, and with physics_step=True is called at each physics "
                    "step. If it counts on one call in a policy step, as a filter does, leave physics_step out."
                )

    def __call__(self, env: Any, **_: Any) -> Any:
        if self._shared is not None:
            return self._shared.arrived()
        value = self.compute()  # the manager is being built, and calls the term to learn its shape
        self._shared = SharedTerm(env, self._settings, self.compute, value.dtype)
        return value

    def compute(self) -> Any:
        """Return the term's current value, with no delay."""
        return self._func(self._env, **self._params())

    def reset(self, env_ids: Any = None) -> None:
        if self._shared is not None:
            self._shared.reset(env_ids)
        if hasattr(self._func, "reset"):
            self._func.reset(env_ids=env_ids)

    def _params(self) -> dict[str, Any]:
        return {name: value for name, value in self._cfg.params.items() if name != "replay"}


def _describe_task(cfg: Any) -> Task:
    """Return what `choose_delays` needs to know of a configuration."""
    groups = {name: _active(group.terms) for name, group in _active(cfg.observations).items()}
    rendered = [one.name for one in cfg.scene.sensors or () if isinstance(one, (CameraSensorCfg, RayCastSensorCfg))]

    def is_delayed(term: Any) -> bool:
        return isinstance(term, DelayedActionCfg) or getattr(term, "func", None) is DelayedObservation

    def can_sample(term: Any) -> bool:
        """Return false for a term that may keep state, or that reads a sensor of the policy's rate."""
        names = (value for value in term.params.values() if isinstance(value, str))
        return inspect.isroutine(term.func) and not any(name in rendered for name in names)

    own_delays = [
        f"the actuators of {name!r}"
        for name, entity in cfg.scene.entities.items()
        if entity.articulation and any(getattr(one, "delay_max_lag", 0) for one in entity.articulation.actuators)
    ]
    for group, terms in groups.items():
        own_delays += [f"observation '{group}/{name}'" for name, term in terms.items() if term.delay_max_lag]
    dt = cfg.sim.mujoco.timestep
    return Task(_active(cfg.actions), groups, dt, cfg.decimation, is_delayed, can_sample, own_delays)


def _active(entries: dict[str, Any]) -> dict[str, Any]:
    """Return the terms or groups that are not turned off with None."""
    return {name: entry for name, entry in entries.items() if entry is not None}
