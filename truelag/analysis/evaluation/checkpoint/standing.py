"""Stand a robot on its scene's floor, and add a floor if there is none."""

from __future__ import annotations

from typing import Any

import numpy as np

from truelag.analysis.evaluation.checkpoint.sources import INSTALL_REMEDY
from truelag.core.errors import optional_import
from truelag.core.stream import Floats

with optional_import("mujoco", "Running a checkpoint", INSTALL_REMEDY):
    import mujoco

_STRIDE_M, _REACH_M, _HALVINGS = 0.02, 3.0, 10
_EVERY_CONTACT_TYPE = 2**31 - 1


def stand_on_floor(spec: Any, pose: Floats, base_joint: int) -> tuple[Any, Floats]:
    """Compile a scene. Return the model, and the pose with its base at the height where the feet just touch."""
    model = spec.compile()
    if (standing := _touch_down(model, pose, base_joint)) is None:
        floor = spec.worldbody.add_geom()
        floor.type, floor.size, floor.condim = mujoco.mjtGeom.mjGEOM_PLANE, (0, 0, 1), 3
        floor.contype = floor.conaffinity = _EVERY_CONTACT_TYPE
        model = spec.compile()
        if (standing := _touch_down(model, pose, base_joint)) is None:
            raise ValueError("no geom of the robot collides with the floor")
    return model, standing


def count_obstacles(model: Any) -> int:
    """Return the number of fixed geoms that collide, besides the floor."""
    is_fixed = model.body_weldid[model.geom_bodyid] == 0
    return max(int(np.count_nonzero((model.geom_contype | model.geom_conaffinity)[is_fixed])) - 1, 0)


def _touch_down(model: Any, pose: Floats, base_joint: int) -> Floats | None:
    """Move the base up or down until the robot just clears the fixed geoms. Return None if it meets none."""
    data, address = mujoco.MjData(model), model.jnt_qposadr[base_joint] + 2
    data.qpos[:] = pose
    is_robot = model.body_rootid[model.geom_bodyid] == model.jnt_bodyid[base_joint]
    is_fixed = model.body_weldid[model.geom_bodyid] == 0

    def touches(height: float) -> bool:
        data.qpos[address] = height
        mujoco.mj_kinematics(model, data)
        mujoco.mj_collision(model, data)
        pairs = data.contact.geom[data.contact.dist <= 0]
        return bool((is_robot[pairs].any(axis=1) & is_fixed[pairs].any(axis=1)).any())

    began_touching = touches(pose[address])
    stride = _STRIDE_M if began_touching else -_STRIDE_M
    heights = pose[address] + stride * np.arange(1, round(_REACH_M / _STRIDE_M))
    if (crossed := next((height for height in heights if touches(height) != began_touching), None)) is None:
        return None
    low, high = sorted((crossed - stride, crossed))
    for _ in range(_HALVINGS):
        middle = (low + high) / 2
        low, high = (middle, high) if touches(middle) else (low, middle)
    standing = pose.copy()
    standing[address] = high
    return standing
