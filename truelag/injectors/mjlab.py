"""Replay timing into mjlab: actions at the physics step, and observations at the policy step."""

from __future__ import annotations

import inspect
from dataclasses import dataclass, replace
from typing import Any

from truelag.core.errors import TruelagError, optional_import
from truelag.core.files import PathLike
from truelag.injectors import managers
from truelag.injectors.managers import age, ramp, randomise

with optional_import("mjlab", "truelag.injectors.mjlab"):
    import torch
    from mjlab.managers.action_manager import ActionTermCfg

__all__ = ["age", "delay_action", "delay_observation", "ramp", "randomise"]


def delay_action(action: Any, profile: PathLike, channel: str, **options: Any) -> Any:
    """The configuration of an action term, delayed by a channel. `options` are those of `DelayLine`."""
    replay = managers.settings(profile, channel, options, "delay_action")
    return DelayedActionCfg(entity_name=action.entity_name, action=action, replay=replay)


def delay_observation(term: Any, profile: PathLike, channel: str, **options: Any) -> Any:
    """A copy of an observation term's configuration, delayed by a channel. `options` are those of `DelayLine`."""
    if "replay" in term.params:
        raise TruelagError("This observation is delayed already, or has a parameter 'replay' of its own.")
    replay = managers.settings(profile, channel, options, "delay_observation")
    return replace(term, func=DelayedObservation, params={**term.params, "replay": {**replay, "func": term.func}})


@dataclass(kw_only=True)
class DelayedActionCfg(ActionTermCfg):  # type: ignore[misc]
    action: ActionTermCfg
    replay: dict[str, Any]

    def build(self, env: Any) -> Any:
        managers.check_untouched(self)
        return managers.delayed_action(self.action.build(env), env, self.replay)


class DelayedObservation:
    """Terms with the same settings share a line, since most of a line's cost is the same however much it carries."""

    def __init__(self, cfg: Any, env: Any) -> None:
        self._cfg, self._env = cfg, env
        self._replay = dict(cfg.params["replay"])
        self._func = self._replay.pop("func")
        if inspect.isclass(self._func):
            own = replace(cfg, func=self._func, params=self._params())
            self._func = own.func(cfg=own, env=env)
        self._bundle: _Bundle | None = None

    def __call__(self, env: Any, **_: Any) -> Any:
        if self._bundle is not None:
            return self._bundle.arrived(self)
        value = self.fresh()  # the manager is being built, and wants to know the shape
        bundles, key = vars(env).setdefault("_truelag_bundles", {}), (repr(self._replay), value.dtype)
        if key not in bundles or bundles[key].began:
            bundles[key] = _Bundle(env, self._replay)
        self._bundle = bundles[key]
        bundles[key].terms.append(self)
        return value

    def fresh(self) -> Any:
        return self._func(self._env, **self._params())

    def reset(self, env_ids: Any = None) -> None:
        if self._bundle is not None and self._bundle.terms[0] is self:
            self._bundle.reset(env_ids)
        if hasattr(self._func, "reset"):
            self._func.reset(env_ids=env_ids)

    def _params(self) -> dict[str, Any]:
        return {name: value for name, value in self._cfg.params.items() if name != "replay"}


class _Bundle:
    """The first of its terms to be asked, after a step or a reset, computes them all."""

    def __init__(self, env: Any, replay: dict[str, Any]) -> None:
        self.terms: list[DelayedObservation] = []
        self.began = False
        self._observer = managers.Observer(env, replay)
        self._arrived: dict[DelayedObservation, Any] = {}

    def arrived(self, term: DelayedObservation) -> Any:
        if self._observer.is_behind or not self._arrived:
            values = [one.fresh() for one in self.terms]
            rows = [value.reshape(len(value), -1) for value in values]
            parts = self._observer(torch.cat(rows, 1)).split([row.shape[1] for row in rows], 1)
            self._arrived = {one: part.reshape(value.shape) for one, part, value in zip(self.terms, parts, values)}
            self.began = True
        return self._arrived[term]

    def reset(self, env_ids: Any) -> None:
        self._observer.line.reset(env_ids)
        self._arrived = {}
