"""Delay the command of an Isaac Lab direct task, with the joint targets that `_pre_physics_step` sets on an asset."""

from __future__ import annotations

import re
from functools import partial
from typing import Any, Callable

from truelag.injectors._tasks.command import Command, Method
from truelag.injectors.delay_line import DelayLine

_TARGET_SETTER = re.compile(r"set_(joint_|fixed_tendon_)?(position|velocity|effort|thrust)(_target)?(_index|_mask)?")
_OTHER_COMMAND = re.compile(r"(set|add)_(external_force|forces)_and_torque.*|write_joint_(stiffness|damping)_to_sim.*")


class DirectCommand(Command):
    """Hold back the calls that set joint targets, and make them in each physics step with what has arrived.

    The targets are kept in the task's attribute `_truelag_targets`, which makes them part of the command.
    """

    def __init__(self, env: Any, line: DelayLine) -> None:
        super().__init__(env, env, line, ("_pre_physics_step", "_apply_action"))
        self._calls: list[Callable[[Any], Any]] = []  # each takes its target
        self._preparing = False
        for asset in (*env.scene.articulations.values(), *env.scene.rigid_objects.values()):
            targets = getattr(getattr(asset, "actuators", None), "target_command", None)  # since Isaac Lab 3.0
            for owner in (asset, targets, asset.permanent_wrench_composer, asset.instantaneous_wrench_composer):
                for name in dir(owner):
                    if _TARGET_SETTER.fullmatch(name) or _OTHER_COMMAND.fullmatch(name):
                        setattr(owner, name, partial(self._intercept, name, getattr(owner, name)))

    def prepare(self, process: Method) -> None:
        count, self._calls, self._env._truelag_targets, self._preparing = len(self._calls), [], [], True
        try:
            super().prepare(process)
        finally:
            self._preparing = False
        if self._paths and len(self._calls) != count:
            raise self.error("sets joint targets in _pre_physics_step in only some steps. Set them in every step.")

    def apply(self, apply: Method) -> None:
        def set_targets_and_apply() -> None:
            for index, call in enumerate(self._calls):
                call(self._env._truelag_targets[index])
            apply()

        super().apply(set_targets_and_apply)

    def _intercept(self, name: str, setter: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        """Call an asset's method, unless `_pre_physics_step` is running: a joint target then joins the message."""
        if not self._preparing:
            return setter(*args, **kwargs)
        key = "value" if "value" in kwargs else "target"
        target: Any = args[0] if args else kwargs.get(key)
        if not _TARGET_SETTER.fullmatch(name) or not self.is_batch(target):
            raise self.error(
                f"calls {name} in _pre_physics_step, where it cannot be delayed. Call it in _apply_action."
            )
        self._env._truelag_targets.append(target.clone())  # the task may reuse the tensor
        self._calls.append(lambda now: setter(now, *args[1:], **kwargs) if args else setter(**{**kwargs, key: now}))
        return None
