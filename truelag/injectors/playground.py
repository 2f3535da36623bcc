"""Replay timing into a MuJoCo Playground environment. Delays resolve to the physics step."""

from __future__ import annotations

from typing import Any

from truelag.core.channel import Channel
from truelag.core.errors import TruelagError, optional_import

with optional_import("playground", "truelag.injectors.playground"):
    import jax
    import jax.numpy as jnp
    from mujoco import mjx
    from mujoco_playground import MjxEnv, wrapper  # type: ignore[import-untyped]

from truelag.injectors._common import check_options, warn_of_rounding
from truelag.injectors._engine.validation import check_channel
from truelag.injectors._playground_task import Fields, Task
from truelag.injectors.jax import DelayLine

__all__ = ["ReplayTiming"]

_INFO_KEY = "truelag"  # holds the lines' states, and the simulation's time at the end of the last step
_KEY_SALT = 0x7472_7565  # makes the lines' random key differ from those that the task splits off
_NOT_OPTIONS = ("initial", "env_offset", "may_wait", "max_bytes", "fused")


class ReplayTiming(wrapper.Wrapper):  # type: ignore[misc]
    """Delay an environment's observations, its actions or both. `info` gains their ages, in seconds.

    The controls that the task computes from an action reach the motors late. The task's own `_get_obs` is given the
    newest state that has arrived, so noise and history follow the delay, and commands and the last action have none.

    Args:
        env: one environment, as `registry.load` returns it.
        observation: the channel from the robot to the policy.
        action: the channel from the policy to the robot.
        policy_obs_key: in a dictionary of observations, the one to delay. The others are left alone.
        observe_age: append the ages to that observation.
        options: those of the JAX `DelayLine`, such as `scale=(0.5, 2)`. `interpolate` applies to the action only.
    """

    def __init__(
        self,
        env: Any,
        observation: Channel | None = None,
        action: Channel | None = None,
        *,
        policy_obs_key: str = "state",
        observe_age: bool = False,
        **options: Any,
    ) -> None:
        _check_env(env)
        super().__init__(env)
        options = check_options(options, "ReplayTiming", without=_NOT_OPTIONS)
        self._task, self._observe_age = Task(env, policy_obs_key), observe_age
        self._lines: dict[str, DelayLine] = {}
        if observation is not None:
            check_channel(observation, "observation=")
            unblended = {name: value for name, value in options.items() if name != "interpolate"}
            self._lines["observation"] = DelayLine(observation, env.sim_dt, direction="observation", **unblended)
        if action is not None:
            check_channel(action, "action=")
            steps = env.n_substeps
            self._lines["action"] = DelayLine(action, env.sim_dt, send_every=steps, direction="action", **options)
        if env.n_substeps == 1:  # a physics step is then as coarse as a policy step
            remedy = "Give the whole round trip as action=, with interpolate=True."
            for channel in (observation, None if options.get("interpolate") else action):
                if channel is not None:
                    warn_of_rounding(channel, env.sim_dt, options, remedy)
        if not self._lines:
            raise TruelagError('ReplayTiming was given nothing to delay. Give it a channel: action=profile["action"].')
        self._sensed = [] if observation is None else self._task.sensed_fields()

    def reset(self, rng: Any) -> Any:
        """Return the task's first state. `rng` also decides the position in the recording."""
        state, key = self.env.reset(rng), jax.random.fold_in(rng, _KEY_SALT)
        examples = self._messages(state.data, state.data.ctrl)
        lines = {name: line.init(examples[name], key) for name, line in self._lines.items()}
        return self._with_timing(state, lines, {name: line.age(lines[name]) for name, line in self._lines.items()})

    def step(self, state: Any, action: Any) -> Any:
        """Return the task's next state."""
        info = dict(state.info)
        timing = info.pop(_INFO_KEY)
        # An auto-reset puts back `data` but not `info`, and clears `done`. Only the jump in time shows it.
        restarted = state.data.time != timing["time"]
        lines = {name: line.reset(timing[name], restarted) for name, line in self._lines.items()}
        ages = {}

        def physics(model: Any, data: Any, ctrl: Any) -> tuple[Any, Fields]:
            data, stepped = self._step_physics(model, data, ctrl, lines)
            lines.update(stepped)
            seen: Fields = {}
            if "observation" in lines:
                # This state is sent in the next physics step. Look ahead to that, and keep only the ring: that step
                # writes the same row again, and XLA would copy the whole ring to preserve the old one.
                stepped["observation"], seen = self._lines["observation"].step(lines["observation"], self._sense(data))
                lines["observation"] = lines["observation"]._replace(ring=stepped["observation"].ring)
            ages.update({name: line.age(stepped[name]) for name, line in self._lines.items()})
            return data, seen

        if self._observe_age:  # some tasks keep their history in the last observation
            own = self._task.policy_part(state.obs)[: -len(lines)]
            state = state.replace(obs=self._task.with_policy_part(state.obs, own))
        state = self._task.step(state.replace(info=info), action, physics)
        return self._with_timing(state, lines, ages)

    @property
    def observation_size(self) -> Any:
        """Return the size of the observation, with the ages if they are observed."""
        return MjxEnv.observation_size.fget(self)

    @property
    def unwrapped(self) -> Any:
        """Return this wrapper. Playground's domain randomisation steps `unwrapped`, and would skip the delay."""
        return self

    @property
    def _mjx_model(self) -> Any:
        """Return the task's model, which domain randomisation replaces through this attribute."""
        return self.env.unwrapped._mjx_model

    @_mjx_model.setter
    def _mjx_model(self, model: Any) -> None:
        self.env.unwrapped._mjx_model = model

    def _step_physics(self, model: Any, data: Any, ctrl: Any, lines: dict[str, Any]) -> tuple[Any, dict[str, Any]]:
        """Return the data and the lines' states one policy step later. Each line is stepped before the physics."""

        def substep(carry: Any, _: None) -> tuple[Any, None]:
            data, lines = carry
            sent, stepped, arrived = self._messages(data, ctrl), {}, {"action": ctrl}
            for name, line in self._lines.items():
                stepped[name], arrived[name] = line.step(lines[name], sent[name])
            return (mjx.step(model, data.replace(ctrl=arrived["action"])), stepped), None

        data, lines = jax.lax.scan(substep, (data, lines), length=self.env.n_substeps)[0]
        return data.replace(ctrl=ctrl), lines  # some tasks add the next action to `data.ctrl`, so it stays the policy's

    def _messages(self, data: Any, ctrl: Any) -> dict[str, Any]:
        """Return what is sent in each direction."""
        return {"observation": self._sense(data), "action": jnp.asarray(ctrl, data.ctrl.dtype)}

    def _sense(self, data: Any) -> Fields:
        return {name: getattr(data, name) for name in self._sensed}

    def _with_timing(self, state: Any, lines: dict[str, Any], ages: dict[str, Any]) -> Any:
        """Return the task's state with the lines' states and the ages added."""
        info = {**state.info, **{f"{name}_age": age for name, age in ages.items()}}
        info[_INFO_KEY] = {**lines, "time": state.data.time}
        if self._observe_age:
            extended = jnp.hstack([self._task.policy_part(state.obs), *ages.values()])
            state = state.replace(obs=self._task.with_policy_part(state.obs, extended))
        return state.replace(info=info)


def _check_env(env: Any) -> None:
    """Refuse anything but a single environment with no delay yet."""
    if not isinstance(env, MjxEnv) or isinstance(env, wrapper.BraxAutoResetWrapper):
        raise TruelagError(
            f"ReplayTiming wraps what registry.load returns, before wrap_for_brax_training, not a {type(env).__name__}."
        )
    if isinstance(env.unwrapped, ReplayTiming):
        raise TruelagError("This environment is delayed already. Give one ReplayTiming both channels.")
