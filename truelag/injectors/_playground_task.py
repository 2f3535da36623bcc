"""Step a MuJoCo Playground task with other physics, and show its policy another state, without editing the task.

A task's `step` calls `mjx_env.step` for the physics, and its own `_get_obs(data, ...)` for the observation. Both are
replaced for the length of that call. Under `jit` that is only while JAX traces it, so the compiled step pays nothing.
"""

from __future__ import annotations

import dataclasses
from typing import Any, Callable, Dict, Mapping, Tuple
from unittest import mock

import jax
from jax.interpreters.partial_eval import dce_jaxpr
from mujoco import mjx
from mujoco_playground._src import mjx_env  # type: ignore[import-untyped]

from truelag.core.errors import TruelagError

Fields = Dict[str, Any]
"""Arrays of `mjx.Data`, by name."""

Physics = Callable[[Any, Any, Any], Tuple[Any, Fields]]
"""A function of (model, data, ctrl) that returns the data one policy step later, and the fields that have arrived."""

_NOT_SENSED = {"time", "ctrl", "mocap_pos", "mocap_quat", "qfrc_applied", "xfrc_applied", "eq_active", "userdata"}
"""The clock, and the fields that a task writes: its commands, targets and pushes."""

_WITHOUT_OBSERVATION = "Leave out observation=, and give action= the whole round trip."


class Task:
    """Hold an environment, and the key of the policy's observation if it has several."""

    def __init__(self, env: Any, policy_key: str) -> None:
        self._env, self._policy_key, self._name = env, policy_key, type(env.unwrapped).__name__

    def step(self, state: Any, action: Any, physics: Physics) -> Any:
        """Return the task's next state, with `physics` in place of `mjx_env.step`."""
        results: list[Fields] = []
        task = self._env.unwrapped
        get_obs = getattr(task, "_get_obs", None)

        def step_physics(model: Any, data: Any, action: Any, n_substeps: int = 1) -> Any:
            if results or n_substeps != self._env.n_substeps:
                raise self._physics_error()
            data, seen = physics(model, data, action)
            results.append(seen)
            return data

        def observe(*arguments: Any, **named: Any) -> Any:
            assert get_obs
            if not (results and results[0] and arguments and isinstance(arguments[0], mjx.Data)):
                return get_obs(*arguments, **named)
            # `_get_obs` updates its random key and histories in `info`. The critic's call gets a copy, so that both
            # calls draw the same noise, and the histories that remain are those of the policy.
            copied, copied_named = jax.tree.map(lambda leaf: leaf, (arguments, named))
            present = get_obs(*copied, **copied_named)
            arrived = get_obs(arguments[0].replace(**results[0]), *arguments[1:], **named)
            return self.with_policy_part(present, self.policy_part(arrived))

        with mock.patch.object(mjx_env, "step", step_physics), mock.patch.object(
            task, "_get_obs", observe, create=True
        ):
            state = self._env.step(state, action)
        if not results:
            raise self._physics_error()
        return state

    def policy_part(self, observation: Any) -> Any:
        """Return the array that the policy reads."""
        if not isinstance(observation, Mapping):
            return observation
        if self._policy_key not in observation:
            raise TruelagError(
                f"{self._name} has no observation {self._policy_key!r}. Give policy_obs_key= the one that the policy "
                f"reads: {', '.join(observation)}."
            )
        return observation[self._policy_key]

    def with_policy_part(self, observation: Any, part: Any) -> Any:
        """Return an observation in which the policy's array is replaced."""
        return {**observation, self._policy_key: part} if isinstance(observation, Mapping) else part

    def sensed_fields(self) -> list[str]:
        """Return the fields of `mjx.Data` from which the policy's observation is computed.

        One step is traced, with the present state and the delayed one as separate inputs. A task is refused if its
        policy would still read the present state, or its reward the delayed one.
        """
        state = jax.eval_shape(self._env.reset, jax.random.PRNGKey(0))
        action = jax.numpy.zeros(self._env.action_size, state.data.ctrl.dtype)
        names = [field.name for field in dataclasses.fields(state.data) if field.name not in _NOT_SENSED]
        present = {name: getattr(state.data, name) for name in names}
        delayed = {name: value for name, value in present.items() if name != "_impl"}  # Warp shares it between worlds

        def outputs(present: Fields, delayed: Fields, state: Any, action: Any) -> Any:
            state = self.step(state, action, lambda _, data, ctrl: (data.replace(ctrl=ctrl, **present), delayed))
            return {"policy": self.policy_part(state.obs), "outcome": (state.reward, state.done), "info": state.info}

        inputs = present, delayed, state, action
        traced, shapes = jax.make_jaxpr(outputs, return_shape=True)(*inputs)

        def read_by(**wanted: Any) -> list[list[str]]:
            """Return the present fields, the delayed fields and the keys of `info` on which some outputs depend."""
            flags = jax.tree.leaves(jax.tree.broadcast({**dict.fromkeys(shapes, False), **wanted}, shapes))
            used = jax.tree.unflatten(jax.tree.structure(inputs), dce_jaxpr(traced.jaxpr, flags)[1])
            return [[key for key in part if any(jax.tree.leaves(part[key]))] for part in (*used[:2], used[2].info)]

        remembered = read_by(policy=True)[2]  # such as histories, which the next step's observation reads
        undelayed, sensed, _ = read_by(policy=True, info={key: key in remembered for key in shapes["info"]})
        if undelayed:
            raise TruelagError(
                f"The observation of {self._name} cannot be delayed: part of it comes from the present "
                f"data.{', data.'.join(undelayed)}, and not from a public field of the data that its _get_obs is "
                f"given. {_WITHOUT_OBSERVATION}"
            )
        if read_by(outcome=True)[1]:
            raise TruelagError(
                f"The observation of {self._name} cannot be delayed, because its reward or its termination is "
                f"computed from it. {_WITHOUT_OBSERVATION}"
            )
        if not sensed:
            raise TruelagError(f"The policy of {self._name} observes nothing of the robot. {_WITHOUT_OBSERVATION}")
        return sensed

    def _physics_error(self) -> TruelagError:
        return TruelagError(
            f"ReplayTiming needs {self._name}.step to call mjx_env.step(model, data, ctrl, self.n_substeps) once, by "
            "that name. In a physics loop of your own, step a truelag.injectors.jax.DelayLine."
        )
