"""Delay a whole Isaac Lab task, once its managers are built.

Only then are its terms known: presets, subclasses and command-line overrides all change them after `__post_init__`.
"""

from __future__ import annotations

import inspect
import warnings
from functools import partial
from typing import Any, Collection, Iterator

from truelag.injectors._isaaclab.observations import DelayedGroups, slow_sensor
from truelag.injectors._isaaclab.runtime import folds_physics_steps, is_exporting, step_physics_singly
from truelag.injectors._tasks.term_choice import Task, announce, choose_delays
from truelag.injectors._tasks.terms import Settings, at_first_step, delay_action_term, make_settings


def delay_live_task(env: Any, profile: str, options: Settings, choices: Settings, delayed: Collection[str]) -> None:
    """Delay an environment's terms. `choices` are `choose_delays`'s keywords, and `delayed` names actions to leave."""
    manager, groups = env.observation_manager, DelayedGroups.of(env.observation_manager)
    actions = {name: env.action_manager.get_term(name) for name in env.action_manager.active_terms}
    observations = {
        group: dict(zip(names, manager._group_obs_term_cfgs[group])) for group, names in manager.active_terms.items()
    }
    task = Task(
        actions,
        observations,
        env.physics_dt,
        env.cfg.decimation,
        is_delayed=lambda term: groups.is_delayed(term) or any(term is actions[name] for name in delayed),
        # A term that is an object may keep state, and count on one call in each policy step.
        can_sample=lambda term: inspect.isfunction(term.func) and not slow_sensor(env, term),
        own_delays=list(_own_delays(env, observations)),
    )
    choice = choose_delays(task, profile, options, **choices)
    summary = choice.summary
    if folds_physics_steps(env):
        summary += f"\n  Newton takes one physics step in each call, not {env.cfg.decimation}, so that delays are exact"
        step_physics_singly(env)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        for name, (path, channel, chosen) in choice.actions.items():
            delay_action_term(actions[name], env, _settings(path, channel, **chosen), bypass=is_exporting)
        for (group, name), (path, channel, chosen) in choice.observations.items():
            shared = groups.term(observations[group][name], group).share_line(_settings(path, channel, **chosen))
            manager._group_obs_class_instances.append(shared)  # which the manager resets
    # Isaac Lab 3.0's train and play commands discard all output while the environment is being built.
    at_first_step(env, partial(announce, summary, [*choice.warnings, *(str(one.message) for one in caught)]))


def _settings(path: str, channel: str, physics_step: bool = False, **options: Any) -> Settings:
    return make_settings(path, channel, options, "delay_task", physics_step=physics_step)


def _own_delays(env: Any, observations: dict[str, dict[str, Any]]) -> Iterator[str]:
    """Yield the places where Isaac Lab's own delay is on."""
    for asset in env.scene.articulations.values():
        for name, actuator in asset.cfg.actuators.items():
            if getattr(actuator, "max_delay", 0):
                yield f"actuator {name!r} (max_delay={actuator.max_delay})"
    for terms in observations.values():
        for name, term in terms.items():
            if getattr(term, "delay_max_lag", 0):
                yield f"observation {name!r} (delay_max_lag={term.delay_max_lag})"
