"""Replay timing into mjlab: actions at the physics step, and observations at the physics or the policy step."""

from __future__ import annotations

import inspect
from dataclasses import dataclass, replace
from typing import Any

from truelag.core.errors import TruelagError, optional_import
from truelag.core.files import PathLike
from truelag.core.profile import Profile
from truelag.injectors._manager_envs import Settings, check_wrapper_unmodified, delay_action_term, make_settings
from truelag.injectors._term_groups import SharedTerm
from truelag.injectors.managers import age, ramp, randomise

with optional_import("mjlab", "truelag.injectors.mjlab"):
    from mjlab.managers.action_manager import ActionTermCfg

    from truelag.injectors._mjlab_sampling import sample_each_physics_step

__all__ = ["age", "delay_action", "delay_observation", "ramp", "randomise"]


def delay_action(action: Any, profile: PathLike | Profile, channel: str, **options: Any) -> Any:
    """Return the configuration of an action term, delayed by a channel. `options` are those of `DelayLine`."""
    replay = make_settings(profile, channel, options, "delay_action")
    return DelayedActionCfg(entity_name=action.entity_name, action=action, replay=replay)


def delay_observation(
    term: Any, profile: PathLike | Profile, channel: str, *, physics_step: bool = False, **options: Any
) -> Any:
    """Return a copy of an observation term's configuration, delayed by a channel. `options` are `DelayLine`'s.

    With `physics_step` the term is computed and sent at each physics step, and the policy gets the newest to arrive.
    """
    if "replay" in term.params:
        raise TruelagError("This observation is delayed already, or has a parameter 'replay' of its own.")
    replay = make_settings(profile, channel, options, "delay_observation", physics_step=physics_step)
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
