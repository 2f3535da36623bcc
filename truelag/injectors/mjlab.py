"""Replay timing into mjlab: actions at the physics step, and observations at the policy step."""

from __future__ import annotations

import inspect
from dataclasses import dataclass, replace
from typing import Any

from truelag.core.errors import TruelagError, optional_import
from truelag.core.files import PathLike
from truelag.injectors._manager_envs import (
    ObservationDelay,
    Settings,
    check_wrapper_unmodified,
    delay_action_term,
    make_settings,
)
from truelag.injectors.managers import age, ramp, randomise

with optional_import("mjlab", "truelag.injectors.mjlab"):
    import torch
    from mjlab.managers.action_manager import ActionTermCfg

__all__ = ["age", "delay_action", "delay_observation", "ramp", "randomise"]


def delay_action(action: Any, profile: PathLike, channel: str, **options: Any) -> Any:
    """Return the configuration of an action term, delayed by a channel. `options` are those of `DelayLine`."""
    replay = make_settings(profile, channel, options, "delay_action")
    return DelayedActionCfg(entity_name=action.entity_name, action=action, replay=replay)


def delay_observation(term: Any, profile: PathLike, channel: str, **options: Any) -> Any:
    """Return a copy of an observation term's configuration, delayed by a channel. `options` are `DelayLine`'s."""
    if "replay" in term.params:
        raise TruelagError("This observation is delayed already, or has a parameter 'replay' of its own.")
    replay = make_settings(profile, channel, options, "delay_observation")
    return replace(term, func=DelayedObservation, params={**term.params, "replay": {**replay, "func": term.func}})


@dataclass(kw_only=True)
class DelayedActionCfg(ActionTermCfg):  # type: ignore[misc]
    """Wrap an action term's configuration. Dumped configurations hold this class's name and fields."""

    action: ActionTermCfg
    replay: Settings

    def build(self, env: Any) -> Any:
        check_wrapper_unmodified(self)
        return delay_action_term(self.action.build(env), env, self.replay)


class DelayedObservation:
    """Compute and delay an observation term. Dumped configurations hold this class's name.

    Terms with the same settings share a line, since most of a line's cost does not depend on how much it carries.
    """

    def __init__(self, cfg: Any, env: Any) -> None:
        self._cfg, self._env = cfg, env
        self._settings = dict(cfg.params["replay"])
        self._func = self._settings.pop("func")
        if inspect.isclass(self._func):
            own = replace(cfg, func=self._func, params=self._params())
            self._func = own.func(cfg=own, env=env)
        self._group: _TermGroup | None = None

    def __call__(self, env: Any, **_: Any) -> Any:
        if self._group is not None:
            return self._group.arrived(self)
        value = self.compute()  # the manager is being built, and calls the term to learn its shape
        groups, key = vars(env).setdefault("_truelag_groups", {}), (repr(self._settings), value.dtype)
        if key not in groups or groups[key].started:
            groups[key] = _TermGroup(env, self._settings)
        self._group = groups[key]
        groups[key].terms.append(self)
        return value

    def compute(self) -> Any:
        """Return the term's current value, with no delay."""
        return self._func(self._env, **self._params())

    def reset(self, env_ids: Any = None) -> None:
        if self._group is not None and self._group.terms[0] is self:
            self._group.reset(env_ids)
        if hasattr(self._func, "reset"):
            self._func.reset(env_ids=env_ids)

    def _params(self) -> dict[str, Any]:
        return {name: value for name, value in self._cfg.params.items() if name != "replay"}


class _TermGroup:
    """Delay several observation terms on one line. The first to be called after a step or a reset computes them all."""

    def __init__(self, env: Any, settings: Settings) -> None:
        self.terms: list[DelayedObservation] = []
        self.started = False  # once the line has stepped, no term can join
        self._delay = ObservationDelay(env, settings)
        self._arrived: dict[DelayedObservation, Any] = {}

    def arrived(self, term: DelayedObservation) -> Any:
        """Return a term's delayed value."""
        if self._delay.has_stepped or not self._arrived:
            values = [one.compute() for one in self.terms]
            rows = [value.reshape(len(value), -1) for value in values]
            parts = self._delay(torch.cat(rows, 1)).split([row.shape[1] for row in rows], 1)
            self._arrived = {one: part.reshape(value.shape) for one, part, value in zip(self.terms, parts, values)}
            self.started = True
        return self._arrived[term]

    def reset(self, env_ids: Any) -> None:
        self._delay.line.reset(env_ids)
        self._arrived = {}
