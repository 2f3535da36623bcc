"""Delay the terms of Isaac Lab's ObservationManager, where its exporters cannot see it.

IO descriptors, LEAPP and unitree_rl_lab's deploy.yaml are all made from the manager's live term configurations. So a
delay is in those only while `compute_group` runs. At any other time they are as in a task with no delay.
"""

from __future__ import annotations

import inspect
from functools import partial
from typing import Any

from truelag.core.errors import TruelagError
from truelag.injectors._isaaclab.runtime import is_exporting, step_physics_singly
from truelag.injectors._tasks.term_groups import SharedTerm, sample_physics_step
from truelag.injectors._tasks.terms import Settings


class DelayedTerm:
    """Hold what replaces a term's function and modifiers while its group is computed.

    Several groups may hold one configuration object. The delay applies in `group`, or with None in them all.
    """

    def __init__(self, env: Any, cfg: Any, group: str | None) -> None:
        self.cfg, self.group, self._env = cfg, group, env
        self.modifiers = list(cfg.modifiers or ())
        self.shared: SharedTerm | None = None

    def share_line(self, settings: Settings) -> SharedTerm:
        """Delay the value of the term's function, on the line of all terms with these settings."""
        if settings.get("physics_step"):
            if sensor := slow_sensor(self._env, self.cfg):
                raise TruelagError(
                    f"A term with physics_step=True reads the sensor {sensor!r}, which is not updated at each physics "
                    "step. Delay that term without physics_step, or set the sensor's update_period to 0."
                )
            _sample_each_physics_step(self._env)
        self.shared = SharedTerm(self._env, settings, self._compute, self._compute().dtype)
        return self.shared

    def replacements(self) -> dict[str, Any]:
        """Return the fields of the term's configuration that make the manager use the delayed value."""
        func = self.cfg.func if self.shared is None else partial(_give, self.shared.arrived())
        return {"func": func, "modifiers": self.modifiers}

    def _compute(self) -> Any:
        return self.cfg.func(self._env, **self.cfg.params)


class DelayedGroups:
    """Stand in for an ObservationManager's `compute_group`."""

    def __init__(self, manager: Any) -> None:
        self._env, self._compute_group = manager._env, manager.compute_group
        self._cfgs: dict[str, list[Any]] = manager._group_obs_term_cfgs
        self._terms: list[DelayedTerm] = []

    @classmethod
    def of(cls, manager: Any) -> DelayedGroups:
        """Return the manager's instance, and install one if it has none."""
        groups: DelayedGroups = vars(manager).setdefault("_truelag_delays", cls(manager))
        manager.compute_group = groups
        return groups

    def is_delayed(self, cfg: Any) -> bool:
        """Return whether a live term configuration has a delay."""
        return any(term.cfg is cfg for term in self._terms)

    def term(self, cfg: Any, group: str | None = None) -> DelayedTerm:
        """Return the entry of a live term configuration, and add one if it has none."""
        for term in self._terms:
            if term.cfg is cfg and term.group == group:
                return term
        self._terms.append(DelayedTerm(self._env, cfg, group))
        return self._terms[-1]

    def __call__(self, group_name: str, *args: Any, **kwargs: Any) -> Any:
        ids = set() if is_exporting() else {id(cfg) for cfg in self._cfgs.get(group_name, ())}
        terms = [term for term in self._terms if id(term.cfg) in ids and term.group in (None, group_name)]
        replacements = [term.replacements() for term in terms]  # all first, since reading one term computes the others
        originals = [{"func": term.cfg.func, "modifiers": term.cfg.modifiers} for term in terms]
        for term, fields in zip(terms, replacements):
            vars(term.cfg).update(fields)
        try:
            return self._compute_group(group_name, *args, **kwargs)
        finally:
            for term, fields in zip(terms, originals):
                vars(term.cfg).update(fields)


def slow_sensor(env: Any, cfg: Any) -> str | None:
    """Return the name of a sensor that a term reads and that misses physics steps: a camera, or one with a period."""
    defaults = {name: parameter.default for name, parameter in inspect.signature(cfg.func).parameters.items()}
    names = [getattr(value, "name", None) for value in {**defaults, **cfg.params}.values()]
    for name, sensor in env.scene.sensors.items():
        if name in names and (sensor.cfg.update_period > env.physics_dt + 1e-9 or hasattr(sensor.cfg, "data_types")):
            return str(name)
    return None


def _give(value: Any, env: Any, /, *, out: Any = None, **_: Any) -> Any:
    """Return a value as a term's function would. The manager copies it before changing it, unless it passes `out`."""
    return value if out is None else out.copy_(value)


def _sample_each_physics_step(env: Any) -> None:
    """Make each physics step begin by sending the terms that have `physics_step`. A second call does nothing.

    An asset's data shows a physics step only after `scene.update`, and applying the next action comes right after that.
    """
    if "_truelag_sampler" in vars(env):
        return
    step_physics_singly(env)
    apply_action = env.action_manager.apply_action

    def sample_and_apply() -> None:
        if not is_exporting():
            sample_physics_step(env)
        apply_action()

    env._truelag_sampler = env.action_manager.apply_action = sample_and_apply
