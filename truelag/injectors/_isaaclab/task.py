"""Delay a whole Isaac Lab task, once its managers are built.

Only then are its terms known: presets, subclasses and command-line overrides all change them after `__post_init__`.
"""

from __future__ import annotations

import inspect
import io
import warnings
from contextlib import contextmanager, redirect_stdout
from typing import Any, Collection, Iterator

from truelag.core.errors import TruelagError
from truelag.injectors._isaaclab.observations import DelayedGroups, slow_sensor
from truelag.injectors._isaaclab.runtime import folds_physics_steps, is_exporting, step_physics_singly
from truelag.injectors._tasks.term_choice import Task, choose_delays
from truelag.injectors._tasks.terms import Settings, delay_action_term, make_settings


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
    with _shown_at_first_step(env):
        choice = choose_delays(task, profile, options, **choices)
        if folds_physics_steps(env):
            print(f"  Newton takes one physics step in each call, not {env.cfg.decimation}, so that delays are exact")
            step_physics_singly(env)
        for name, (path, channel, chosen) in choice.actions.items():
            try:
                delay_action_term(actions[name], env, _settings(path, channel, **chosen), bypass=is_exporting)
            except TruelagError as error:
                raise TruelagError(f'delay_task: {error} To leave it, give exclude=["actions/{name}"].') from error
        for (group, name), (path, channel, chosen) in choice.observations.items():
            shared = groups.term(observations[group][name], group).share_line(_settings(path, channel, **chosen))
            manager._group_obs_class_instances.append(shared)  # which the manager resets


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


@contextmanager
def _shown_at_first_step(env: Any) -> Iterator[None]:
    """Hold back what is printed and warned until the environment's first step.

    Isaac Lab 3.0's train and play commands discard all output while the environment is being built.
    """
    with redirect_stdout(io.StringIO()) as text, warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        yield
    process_action, is_shown = env.action_manager.process_action, False

    def show_and_process(action: Any) -> None:
        nonlocal is_shown
        if not is_shown:
            is_shown = True
            print(text.getvalue(), end="", flush=True)
            for warning in caught:
                warnings.warn(warning.message, stacklevel=2)
        process_action(action)

    env.action_manager.process_action = show_and_process
