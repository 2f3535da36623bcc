"""Replay timing into Isaac Lab 2.3 and 3.0.

Actions are delayed in an action term, which suits implicit actuators too, and observations in a modifier. Dumped
configurations refer to `build_action` and to this module's classes by name, so those names are a stored format.
"""

from __future__ import annotations

import copy
import inspect
from dataclasses import MISSING
from typing import Any

from truelag.core.errors import TruelagError, optional_import
from truelag.core.files import PathLike
from truelag.injectors._manager_envs import ObservationDelay, check_wrapper_unmodified, delay_action_term, make_settings
from truelag.injectors.managers import age, ramp, randomise

with optional_import(
    "Isaac Lab", "truelag.injectors.isaaclab", "Import it in Isaac Lab's Python, after the AppLauncher."
):
    from isaaclab.managers import ActionTermCfg, ObservationManager
    from isaaclab.utils.configclass import configclass
    from isaaclab.utils.modifiers import ModifierBase, ModifierCfg

__all__ = ["age", "delay_action", "delay_observation", "ramp", "randomise"]


def delay_action(action: Any, profile: PathLike, channel: str, **options: Any) -> Any:
    """Return the configuration of an action term, delayed by a channel. `options` are those of `DelayLine`."""
    replay = make_settings(profile, channel, options, "delay_action")
    return DelayedActionCfg(asset_name=action.asset_name, action=action, replay=replay)


def delay_observation(term: Any, profile: PathLike, channel: str, **options: Any) -> Any:
    """Return a copy of an observation term's configuration, with a last modifier that delays it by a channel."""
    delayed = copy.deepcopy(term)
    replay = make_settings(profile, channel, options, "delay_observation")
    delayed.modifiers = [*(delayed.modifiers or ()), DelayModifierCfg(replay=replay)]
    return delayed


def build_action(cfg: Any, env: Any) -> Any:
    """Build the wrapped action term, delayed. The action manager calls this as it would a term's class."""
    check_wrapper_unmodified(cfg)
    # Newton may take all the physics steps of a policy step in one call.
    once = getattr(env, "_physics_handles_decimation", False)
    return delay_action_term(cfg.action.class_type(cfg.action, env), env, cfg.replay, applied_once=once)


class DelayModifier(ModifierBase):  # type: ignore[misc]
    """Delay an observation at the policy step.

    Isaac Lab puts the instance in its term's configuration, which exporters such as unitree_rl_lab's then copy and
    convert to a dict. So an instance has a name, and a copy of it does not copy the environment.
    """

    __name__ = "DelayModifier"

    def __init__(self, cfg: Any, data_dim: tuple[int, ...], device: str) -> None:
        super().__init__(cfg, data_dim, device)
        self._delay = ObservationDelay(_find_environment(), cfg.replay)

    def __call__(self, data: Any) -> Any:
        return self._delay(data)

    def __deepcopy__(self, memo: dict[int, object]) -> DelayModifier:
        return self

    def reset(self, env_ids: Any = None) -> None:
        self._delay.line.reset(env_ids)


@configclass
class DelayedActionCfg(ActionTermCfg):  # type: ignore[misc]
    """Wrap an action term's configuration with the settings of its delay."""

    class_type: Any = build_action
    action: Any = MISSING
    replay: Any = MISSING


@configclass
class DelayModifierCfg(ModifierCfg):  # type: ignore[misc]
    """Configure a `DelayModifier`."""

    func: Any = DelayModifier
    replay: Any = MISSING


def _find_environment() -> Any:
    """Return the environment of the ObservationManager that is on the call stack.

    Isaac Lab does not pass it to a modifier, but only its step counter tells a new step from a recomputed observation.
    """
    frame = inspect.currentframe()
    while frame := frame and frame.f_back:
        if isinstance(manager := frame.f_locals.get("self"), ObservationManager):
            return manager._env
    raise TruelagError("This modifier works only in an ObservationManager. In a direct environment, use a DelayLine.")
