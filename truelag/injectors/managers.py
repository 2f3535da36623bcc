"""What mjlab and Isaac Lab share: their environments are built from terms of the same kinds."""

from __future__ import annotations

import dataclasses
import inspect
import os
import weakref
from typing import Any, Mapping

from truelag.core.errors import TruelagError, UnknownNameError
from truelag.core.files import PathLike
from truelag.injectors.adapting import checked_options, coarse_line, load_channel
from truelag.injectors.delay_line import DelayLine
from truelag.injectors.replay import Range, Ranges, whole

_LINES: weakref.WeakKeyDictionary[Any, list[tuple[Mapping[str, Any], DelayLine]]] = weakref.WeakKeyDictionary()


def settings(profile: PathLike, channel: str, options: Mapping[str, Any], where: str) -> dict[str, Any]:
    """Plain values for a configuration, checked now rather than when the simulator has started."""
    load_channel(profile, channel)
    return {"profile": os.fspath(profile), "channel": channel, **checked_options(options, where)}


def check_untouched(wrapper: Any) -> None:
    """What is set on the wrapper of an action's configuration would never reach the action."""
    strays = set(vars(wrapper)) - {field.name for field in dataclasses.fields(wrapper)}
    for name in sorted(strays | ({"clip"} if wrapper.clip else set())):
        raise TruelagError(f"{name!r} was set after delay_action. Set it before, or as .action.{name}.")


def delayed_action(term: Any, env: Any, replay: Mapping[str, Any], *, applied_once: bool = False) -> Any:
    """The same term, which applies its processed actions as they arrive. Its raw actions stay the policy's own."""
    original = type(term)
    methods = (vars(kind)["apply_actions"] for kind in original.__mro__ if "apply_actions" in vars(kind))
    names = {name.lstrip("_") for method in methods for name in inspect.unwrap(method).__code__.co_names}
    if "processed_actions" not in names or not hasattr(term, "_processed_actions"):
        raise TruelagError(
            f"{original.__name__} does not apply `_processed_actions`, so a delay on those would do nothing. "
            "Delay a joint action, or put a DelayLine inside this term."
        )
    steps = 1 if applied_once else env.cfg.decimation
    line = _line(env, replay, "action", steps)
    applied = steps

    class Delayed(original):  # type: ignore[misc,valid-type]
        _processed_actions: Any

        def process_actions(self, actions: Any) -> None:
            nonlocal applied
            if applied != steps:
                raise TruelagError(f"The action was applied {applied} times in a step, and its delay counts {steps}.")
            applied = 0
            super().process_actions(actions)

        def apply_actions(self) -> None:
            nonlocal applied
            applied += 1
            sent, self._processed_actions = self._processed_actions, line.step(self._processed_actions)
            try:
                super().apply_actions()
            finally:
                self._processed_actions = sent

        def reset(self, env_ids: Any = None) -> Any:
            line.reset(env_ids)
            return super().reset(env_ids)

    Delayed.__name__, Delayed.__doc__ = original.__name__, original.__doc__  # exporters go by these
    term.__class__ = Delayed
    return term


class Observer:
    """Delays an observation. Managers compute one again after a reset and whenever asked, and no time passes then."""

    def __init__(self, env: Any, replay: Mapping[str, Any]) -> None:
        self._env, self._seen = env, -1
        self.line = _line(env, replay, "observation", 1)

    @property
    def is_behind(self) -> bool:
        return bool(self._env._sim_step_counter != self._seen)

    def __call__(self, value: Any) -> Any:
        advance, self._seen = self.is_behind, self._env._sim_step_counter
        return self.line.step(value, advance=advance)


def age(env: Any, channel: str) -> Any:
    """An observation term: seconds since what was last delivered over this channel was sent, shape (num_envs, 1)."""
    import torch

    lines = {replay["channel"]: line for replay, line in reversed(_LINES.get(env, []))}
    if channel not in lines:
        raise UnknownNameError("age, which must come after the delayed terms", "channel", channel, lines)
    return torch.as_tensor(lines[channel].age, dtype=torch.float32, device=env.device)[:, None]


def randomise(env: Any, *, scale: Range | None = None, offset: Range | None = None) -> None:
    """Change either range of all the environment's delays, from each one's next reset."""
    for _, line in _lines_of(env):
        line.randomise(scale=scale, offset=offset)


def ramp(env: Any, env_ids: Any, steps: int) -> float:
    """A curriculum term: the scale of every delay grows from 0 to its own range, over so many policy steps."""
    share = min(int(env.common_step_counter) / whole(steps, "steps", 1), 1.0)
    for replay, line in _lines_of(env):
        low, high = Ranges().changed(replay.get("scale"), None).scale
        line.randomise(scale=(low * share, high * share))
    return share


def _lines_of(env: Any) -> list[tuple[Mapping[str, Any], DelayLine]]:
    env = getattr(env, "unwrapped", env)
    if env not in _LINES:
        raise TruelagError("This environment has no delayed term. Add one with delay_action or delay_observation.")
    return _LINES[env]


def _line(env: Any, replay: Mapping[str, Any], direction: str, steps: int) -> DelayLine:
    options = {"seed": max(getattr(env.cfg, "seed", None) or 0, 0), "may_wait": True, **replay}
    channel = load_channel(options.pop("profile"), options.pop("channel"))
    make = coarse_line if steps == 1 else DelayLine
    line = make(channel, env.num_envs, env.step_dt / steps, send_every=steps, direction=direction, **options)
    _LINES.setdefault(env, []).append((replay, line))
    return line
