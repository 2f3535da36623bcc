"""Replay timing into a Gymnasium environment, single or vector. Delays resolve to the environment's step."""

from __future__ import annotations

import secrets
from typing import Any, Callable

import numpy as np

from truelag.core.errors import TruelagError, optional_import
from truelag.core.stream import Floats

with optional_import("gymnasium", "ReplayTiming"):
    import gymnasium
    from gymnasium import spaces
    from gymnasium.vector import VectorEnv, VectorWrapper
    from gymnasium.vector.utils import batch_space, concatenate, create_empty_array, iterate

from truelag.injectors._common import Lines, check_options
from truelag.injectors._engine.config import Range
from truelag.injectors._gym_spaces import Channels, SpaceLines

__all__ = ["ReplayTiming"]

_DT_ATTRIBUTES = ("step_dt", "dt", "tau")


class _DelayMixin:
    """Implement the parts that the single and vector wrappers share. A single environment is a batch of one.

    Pickled wrappers hold the attributes of both classes, so their names are a stored format.
    """

    def _set_up(self, env: Any, observation: Channels, action: Channels, **options: Any) -> Any:
        """Create the lines, and return the wrapper's observation space for one environment."""
        count, prefix = (env.num_envs, "single_") if isinstance(env, VectorEnv) else (1, "")
        self._spaces = [getattr(env, f"{prefix}{name}_space") for name in ("observation", "action")]
        dt, observe_age = options.pop("dt", None), options.pop("observe_age", False)
        options = check_options(options, "ReplayTiming", without=("initial",))
        self._seed, self._observe_age = options.get("seed"), observe_age
        options.setdefault("seed", secrets.randbits(63))  # otherwise unseeded copies would replay the same stalls
        self.lines, dt = Lines(), _dt_of(env) if dt is None else dt
        self._observations = SpaceLines("observation", self._spaces[0], observation, self.lines, count, dt, options)
        self._actions = SpaceLines("action", self._spaces[1], action, self.lines, count, dt, options)
        if not self.lines:
            raise TruelagError('ReplayTiming was given nothing to delay. Give it a channel: action=profile["action"].')
        if not observe_age:
            return self._spaces[0]
        parts = self._as_dict(self._spaces[0])
        if "age" in parts:
            raise TruelagError("observe_age=True adds the key 'age', which this observation has already.")
        return spaces.Dict({**parts, "age": spaces.Box(0, np.inf, (len(self._ages()),), np.float32)})

    def randomise(self, *, scale: Range | None = None, offset: Range | None = None) -> None:
        """Change either range, from each environment's next reset."""
        self.lines.randomise(scale=scale, offset=offset)

    def _restart(self, seed: int | None, env_ids: Any = None) -> None:
        """Reseed the lines if all environments are reset with a seed, and otherwise reset them."""
        if seed is None or env_ids is not None:
            self.lines.reset(env_ids)
        else:
            self.lines.reseed(seed + ((self._seed or 0) << 32))

    def _ages(self) -> dict[str, Floats]:
        return {**self._observations.ages(), **self._actions.ages()}

    def _as_dict(self, observation: Any) -> dict[str, Any]:
        """Return an observation or its space as a dictionary, to which "age" can be added."""
        return dict(observation) if isinstance(self._spaces[0], spaces.Dict) else {"observation": observation}

    def _delay_observations(self, observations: Any, *, advance: bool) -> Any:
        """Send a batch of observations, and return the batch that has arrived, with its ages if they are observed."""
        arrived = self._observations.step(observations, advance=advance)
        if not self._observe_age:
            return arrived
        return {**self._as_dict(arrived), "age": np.stack(list(self._ages().values()), axis=1).astype(np.float32)}


class ReplayTiming(_DelayMixin, gymnasium.Wrapper, gymnasium.utils.RecordConstructorArgs):
    """Delay an environment's observations, its actions or both. `info` gains their ages, in seconds.

    Args:
        env: a single or a vector environment.
        observation: a channel, or for a Dict space a channel for each key that is to be delayed.
        action: the same, for the action.
        dt: seconds in a step. By default the environment's own `step_dt`, `dt` or `tau`.
        observe_age: make the observation a Dict with the key "age", which holds those ages.
        options: those of `DelayLine`, such as `interpolate=True` and `scale=(0.5, 2)`.
    """

    def __new__(cls, env: Any = None, *arguments: Any, **options: Any) -> Any:
        return _ReplayVectorTiming(env, *arguments, **options) if isinstance(env, VectorEnv) else super().__new__(cls)

    def __init__(
        self,
        env: Any,
        observation: Channels = None,
        action: Channels = None,
        *,
        dt: float | None = None,
        observe_age: bool = False,
        **options: Any,
    ) -> None:
        if not isinstance(env, gymnasium.Env):
            raise TruelagError(
                f"ReplayTiming wraps a Gymnasium environment, not a {type(env).__name__}. With Stable-Baselines3, "
                "wrap each one: make_vec_env(..., wrapper_class=ReplayTiming, wrapper_kwargs=...)."
            )
        given = {"observation": observation, "action": action, "dt": dt, "observe_age": observe_age, **options}
        gymnasium.utils.RecordConstructorArgs.__init__(self, _disable_deepcopy=True, **given)
        gymnasium.Wrapper.__init__(self, env)
        self.observation_space = self._set_up(env, **given)

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, dict[str, Any]]:
        observation, info = self.env.reset(seed=seed, options=options)
        self._restart(seed)
        return self._delay_observation(observation, advance=False), self._with_ages(info)

    def step(self, action: Any) -> tuple[Any, Any, bool, bool, dict[str, Any]]:
        applied = _unbatch(self._spaces[1], self._actions.step(_batch_of_one(self._spaces[1], action)))
        observation, reward, terminated, truncated, info = self.env.step(applied)
        return self._delay_observation(observation, advance=True), reward, terminated, truncated, self._with_ages(info)

    def _delay_observation(self, observation: Any, *, advance: bool) -> Any:
        batch = self._delay_observations(_batch_of_one(self._spaces[0], observation), advance=advance)
        return _unbatch(self.observation_space, batch)

    def _with_ages(self, info: dict[str, Any]) -> dict[str, Any]:
        return {**info, **{key: float(ages[0]) for key, ages in self._ages().items()}}


class _ReplayVectorTiming(_DelayMixin, VectorWrapper):
    """Implement `ReplayTiming` for a vector environment, in any autoreset mode."""

    def __init__(self, env: Any, observation: Channels = None, action: Channels = None, **options: Any) -> None:
        VectorWrapper.__init__(self, env)
        self.single_observation_space = self._set_up(env, observation, action, **options)
        self.observation_space = batch_space(self.single_observation_space, env.num_envs)
        mode = env.metadata.get("autoreset_mode", "NextStep")
        self._mode = getattr(mode, "value", mode)
        self._ended = np.zeros(env.num_envs, dtype=bool)

    def reset(self, *, seed: Any = None, options: dict[str, Any] | None = None) -> tuple[Any, dict[str, Any]]:
        mask = (options or {}).get("reset_mask")  # read first, because the environment removes it
        observations, info = self.env.reset(seed=seed, options=options)
        self._restart(seed[0] if isinstance(seed, (list, tuple)) else seed, mask)
        self._ended[slice(None) if mask is None else mask] = False
        return self._delay_observations(observations, advance=False), self._with_ages(info)

    def step(self, actions: Any) -> tuple[Any, Any, Any, Any, dict[str, Any]]:
        observations, rewards, terminated, truncated, info = self.env.step(self._actions.step(actions))
        restarted, self._ended = self._ended, np.logical_or(terminated, truncated)
        if self._mode == "SameStep" and self._ended.any():
            info = {**info, "final_obs": self._delay_final_observations(observations, info["final_obs"])}
            self.lines.reset(self._ended)
            delayed = self._delay_observations(observations, advance=False)
        else:
            if self._mode == "NextStep" and restarted.any():
                self.lines.reset(restarted)
            delayed = self._delay_observations(observations, advance=True)
        return delayed, rewards, terminated, truncated, self._with_ages(info)

    def _delay_final_observations(self, observations: Any, finals: Any) -> Any:
        """Step the lines with the final observations of the episodes that ended, and return the delayed `final_obs`."""
        space, each = self._spaces[0], iterate(self.env.observation_space, observations)
        latest = [final if ended else one for one, final, ended in zip(each, finals, self._ended)]
        empty: Any = create_empty_array(space, len(latest))
        delayed = self._delay_observations(concatenate(space, latest, empty), advance=True)
        arrived = np.full(len(latest), None, dtype=object)
        for index, one in enumerate(iterate(self.observation_space, delayed)):
            arrived[index] = one if self._ended[index] else None
        return arrived

    def _with_ages(self, info: dict[str, Any]) -> dict[str, Any]:
        ages = self._ages()
        return {**info, **ages, **{f"_{key}": np.ones(self.num_envs, dtype=bool) for key in ages}}


def _dt_of(env: Any) -> float:
    """Return the seconds in a step, from the first of `_DT_ATTRIBUTES` on which all sub-environments agree."""
    inner = env.unwrapped
    found: Any
    for name in _DT_ATTRIBUTES:
        if isinstance(inner, VectorEnv) and hasattr(inner, "call"):
            found = inner.call("get_wrapper_attr", name) if all(inner.call("has_wrapper_attr", name)) else ()
        elif isinstance(env, VectorEnv):
            found = [getattr(inner, name)] if hasattr(inner, name) else []
        else:
            found = [env.get_wrapper_attr(name)] if env.has_wrapper_attr(name) else []
        if len(set(found)) == 1:
            return found[0]  # type: ignore[no-any-return]
    raise TruelagError("This environment does not say how long a step is. Give ReplayTiming dt=, in seconds.")


def _batch_of_one(space: Any, value: Any) -> Any:
    return _map_leaves(space, value, lambda leaf: [leaf])


def _unbatch(space: Any, batch: Any) -> Any:
    return _map_leaves(space, batch, lambda leaf: leaf[0])


def _map_leaves(space: Any, value: Any, change: Callable[[Any], Any]) -> Any:
    """Apply `change` to each array in a value of a space, keeping its structure of dictionaries and tuples."""
    if isinstance(space, spaces.Dict):
        return {key: _map_leaves(one, value[key], change) for key, one in space.items()}
    if isinstance(space, spaces.Tuple):
        return tuple(_map_leaves(one, part, change) for one, part in zip(space, value))
    return change(value)
