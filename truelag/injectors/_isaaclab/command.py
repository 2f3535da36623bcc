"""Delay the command of an Isaac Lab direct task: all that its `_pre_physics_step` hands to its `_apply_action`.

A direct task has no fixed place for its processed action. `_pre_physics_step` stands for the policy's host and
`_apply_action` for the robot, so the message between them is what the first one writes: tensors that the task keeps,
and joint targets that it sets on an asset. `_apply_action` runs with the values that have arrived. All other code, such
as rewards and observations, sees the values that were sent.
"""

from __future__ import annotations

import re
from functools import partial
from typing import Any, Callable, Iterable, NamedTuple

from truelag.core.errors import TruelagError
from truelag.injectors.delay_line import DelayLine

_TARGET_SETTER = re.compile(r"set_(joint_|fixed_tendon_)?(position|velocity|effort|thrust)(_target)?(_index|_mask)?")
_OTHER_COMMAND = re.compile(r"(set|add)_(external_force|forces)_and_torque.*|write_joint_(stiffness|damping)_to_sim.*")


class Slot(NamedTuple):
    """Locate a tensor as `holder[key]`. `attribute` is the task's attribute that leads to it."""

    attribute: str
    holder: Any
    key: Any

    @property
    def tensor(self) -> Any:
        return self.holder[self.key]


class Command:
    """Pass a task's command through a line that is stepped in each physics step.

    The first policy step shows which tensors make up the command, and later steps are checked against it.
    """

    def __init__(self, env: Any, line: DelayLine) -> None:
        self._env, self._line = env, line
        self._written: dict[str, Slot] = {}  # by `_pre_physics_step`
        self._read: set[str] | None = None  # the attributes that `_apply_action` reads, once it has run
        self._calls: list[tuple[Callable[..., Any], list[Any], dict[str, Any]]] = []  # of setters, held back
        self._targets: list[Slot] = []  # in the arguments of those calls
        self._preparing = False
        self._message: Any = None
        self._entities = {id(env.scene[name]) for name in env.scene.keys()}  # noqa: SIM118 (a scene is not iterable)
        for asset in (*env.scene.articulations.values(), *env.scene.rigid_objects.values()):
            targets = getattr(getattr(asset, "actuators", None), "target_command", None)  # since Isaac Lab 3.0
            for owner in (asset, targets, asset.permanent_wrench_composer, asset.instantaneous_wrench_composer):
                for name in dir(owner):
                    if _TARGET_SETTER.fullmatch(name) or _OTHER_COMMAND.fullmatch(name):
                        setattr(owner, name, partial(self._intercept, name, getattr(owner, name)))

    def prepare(self, pre_physics_step: Callable[[], None]) -> None:
        """Run the task's `_pre_physics_step`, and make a message of what it wrote."""
        import torch

        self._calls, self._targets, self._preparing = [], [], True
        try:
            written = self._written_by(pre_physics_step)
        finally:
            self._preparing = False
        if self._read is not None and (late := sorted(set(written) - set(self._written))):
            raise self._error(
                f"writes {late[0]} in _pre_physics_step now, but did not in the first step. Assign it in every step."
            )
        self._written.update(written)
        parts = [slot.tensor.reshape(self._env.num_envs, -1) for slot in (*self._written.values(), *self._targets)]
        if not parts:
            raise self._not_found()
        self._message = torch.cat(parts, dim=1).float()

    def apply(self, apply_action: Callable[[], None]) -> None:
        """Run the task's `_apply_action` for one physics step, with the message that has arrived."""
        slots = [*self._written.values(), *self._targets]
        sent = [slot.tensor for slot in slots]
        arrived = self._line.step(self._message).split([tensor[0].numel() for tensor in sent], dim=1)
        for slot, tensor, part in zip(slots, sent, arrived):
            whole = part if tensor.is_floating_point() else part.round()
            slot.holder[slot.key] = whole.to(tensor.dtype).reshape(tensor.shape).contiguous()
        try:
            for setter, args, kwargs in self._calls:
                setter(*args, **kwargs)
            if self._read is None:
                self._apply_first(apply_action)
            else:
                apply_action()
        finally:
            for slot, tensor in zip(slots, sent):
                slot.holder[slot.key] = tensor

    def _apply_first(self, apply_action: Callable[[], None]) -> None:
        """Run `_apply_action`, and check that it uses the message and leaves it as it is."""
        read: set[str] = set()
        changed = self._written_by(lambda: read.update(_attributes_read(self._env, apply_action)))
        if both := sorted(set(changed) & set(self._written)):
            raise self._error(
                f"writes {both[0]} in both _pre_physics_step and _apply_action, so that it belongs to neither the "
                "policy nor the robot. In _apply_action, work on a copy with another name."
            )
        if not self._calls and not read & {slot.attribute for slot in self._written.values()}:
            raise self._not_found()
        self._read = read

    def _intercept(self, name: str, setter: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        """Call an asset's method, unless `_pre_physics_step` is running: a joint target then joins the message."""
        if not self._preparing:
            return setter(*args, **kwargs)
        positional = list(args)
        target = Slot(name, positional, 0) if args else Slot(name, kwargs, "value" if "value" in kwargs else "target")
        if not _TARGET_SETTER.fullmatch(name) or not self._is_batch(target.tensor):
            raise self._error(
                f"calls {name} in _pre_physics_step, where it cannot be delayed. Call it in _apply_action."
            )
        target.holder[target.key] = target.tensor.clone()  # the task may reuse the tensor
        self._calls.append((setter, positional, kwargs))
        self._targets.append(target)
        return None

    def _written_by(self, method: Callable[[], None]) -> dict[str, Slot]:
        """Run a method of the task, and return the tensors that it assigned or changed in place, by name.

        In the first step this looks at all attributes, and compares values too, since writes by Warp kernels and to
        inference tensors are not counted. Later it looks only at those in use, and does not wait for the device.
        """
        first = self._read is None
        used = None if self._read is None else self._read | {slot.attribute for slot in self._written.values()}
        before = {
            name: (slot.tensor, _version(slot.tensor), slot.tensor.clone() if first else None)
            for name, slot in self._slots(used).items()
        }
        method()

        def is_written(name: str, now: Any) -> bool:
            tensor, version, values = before.get(name, (None, None, None))
            if now is not tensor or _version(now) != version:
                return True
            return first and not _is_equal(now, values)

        return {name: slot for name, slot in self._slots(used).items() if is_written(name, slot.tensor)}

    def _slots(self, attributes: Iterable[str] | None) -> dict[str, Slot]:
        """Return the batched tensors in these attributes of the task, or in all, and in their dicts, lists and objects.

        The scene's assets and sensors are left out, because their tensors are the robot's own state.
        """
        own, slots = vars(self._env), {}
        for attribute in own if attributes is None else attributes:
            value = own.get(attribute)
            if self._is_batch(value):
                slots[f"self.{attribute}"] = Slot(attribute, own, attribute)
            elif id(value) not in self._entities:
                holder = value if isinstance(value, (dict, list)) else getattr(value, "__dict__", {})
                for key, item in enumerate(holder) if isinstance(holder, list) else holder.items():
                    if self._is_batch(item):
                        name = f"[{key!r}]" if holder is value else f".{key}"
                        slots[f"self.{attribute}{name}"] = Slot(attribute, holder, key)
        return slots

    def _is_batch(self, value: Any) -> bool:
        import torch

        return isinstance(value, torch.Tensor) and value.shape[:1] == (self._env.num_envs,) and value.numel() > 0

    def _not_found(self) -> TruelagError:
        return self._error(
            "has no command that can be delayed. In _pre_physics_step, store the processed action in an attribute, as "
            "a torch tensor with a row for each environment, and read that attribute in _apply_action."
        )

    def _error(self, text: str) -> TruelagError:
        return TruelagError(f"{type(self._env).__name__} {text}")


def _version(tensor: Any) -> int:
    """Return torch's count of the tensor's changes in place, which an inference tensor does not keep."""
    return 0 if tensor.is_inference() else int(tensor._version)


def _is_equal(tensor: Any, other: Any) -> bool:
    return bool(tensor.allclose(other, rtol=0, atol=0, equal_nan=True))


def _attributes_read(env: Any, method: Callable[[], None]) -> set[str]:
    """Run a method of the task, and return the names of the task's attributes that it read."""
    names: set[str] = set()
    original: Any = type(env)

    def record(self: Any, name: str) -> Any:
        names.add(name)
        return original.__getattribute__(self, name)

    env.__class__ = type(original.__name__, (original,), {"__getattribute__": record})
    try:
        method()
    finally:
        env.__class__ = original
    return names
