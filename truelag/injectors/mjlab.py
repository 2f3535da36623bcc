"""Replay timing into mjlab: actions at the physics step, and observations at the policy step."""

from __future__ import annotations

import inspect
from dataclasses import dataclass, replace
from typing import Any

from truelag.core.errors import TruelagError, needing
from truelag.core.files import PathLike
from truelag.injectors import managers
from truelag.injectors.managers import age, ramp, randomise

with needing("mjlab", "truelag.injectors.mjlab"):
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
    def __init__(self, cfg: Any, env: Any) -> None:
        params = dict(cfg.params)
        replay = dict(params.pop("replay"))
        func = replay.pop("func")
        self._func: Any = func
        if inspect.isclass(func):
            self._func = self._func(cfg=replace(cfg, func=func, params=params), env=env)
        self._observer = managers.Observer(env, replay)

    def __call__(self, env: Any, replay: Any, **params: Any) -> Any:
        return self._observer(self._func(env, **params))

    def reset(self, env_ids: Any = None) -> None:
        self._observer.line.reset(env_ids)
        if hasattr(self._func, "reset"):
            self._func.reset(env_ids=env_ids)
