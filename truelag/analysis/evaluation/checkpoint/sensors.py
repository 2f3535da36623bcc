"""Measure what qpos and qvel do not hold directly: the IMU's velocities, and the sensors of a hook."""

from __future__ import annotations

import re
from collections.abc import Callable
from typing import Any

import numpy as np

from truelag.analysis.evaluation.checkpoint.sources import INSTALL_REMEDY
from truelag.core.errors import optional_import
from truelag.core.stream import Floats

with optional_import("mujoco", "Running a checkpoint", INSTALL_REMEDY):
    import mujoco

_PHYSICS_STATE = mujoco.mjtState.mjSTATE_INTEGRATION


class Sensors:
    """Measure on a copy of the data, since after `mj_step` all but qpos and qvel are one step old."""

    def __init__(self, model: Any, imu: tuple[Any, int] | None, hooked: dict[str, Callable[..., Floats]]) -> None:
        self._model, self._imu, self._hooked, self._copy = model, imu, hooked, mujoco.MjData(model)
        self._state = np.zeros(mujoco.mj_stateSize(model, _PHYSICS_STATE))

    def read(self, data: Any) -> dict[str, Floats]:
        """Return each sensor's values now."""
        model, copy = self._model, self._copy
        if self._hooked:
            mujoco.mj_getState(model, data, self._state, _PHYSICS_STATE)
            mujoco.mj_setState(model, copy, self._state, _PHYSICS_STATE)
            mujoco.mj_forward(model, copy)
        elif self._imu:
            copy.qpos, copy.qvel = data.qpos, data.qvel
            mujoco.mj_kinematics(model, copy)
            mujoco.mj_comPos(model, copy)
            mujoco.mj_comVel(model, copy)
        values = {}
        if self._imu:
            velocity = np.empty(6)
            mujoco.mj_objectVelocity(model, copy, *self._imu, velocity, 1)
            values = {"imu_ang_vel": velocity[:3], "imu_lin_vel": velocity[3:]}
        for name, measure in self._hooked.items():
            values[name] = measure(model, copy)
        return values


def find_imu(model: Any, base_body: int, assumptions: list[str]) -> tuple[Any, int]:
    """Return the type and id of the IMU's frame: the site of mjlab's sensor, the base's IMU site, or the base."""
    for sensor in range(model.nsensor):
        is_on_site = model.sensor_objtype[sensor] == int(mujoco.mjtObj.mjOBJ_SITE)
        if is_on_site and re.search("imu_(ang|lin)_vel$", model.sensor(sensor).name):
            return mujoco.mjtObj.mjOBJ_SITE, int(model.sensor_objid[sensor])
    for site in np.flatnonzero(model.site_bodyid == base_body):
        if "imu" in model.site(site).name.lower():
            return mujoco.mjtObj.mjOBJ_SITE, int(site)
    assumptions.append("The scene has no IMU site on the base, so velocities are measured at the base's origin.")
    return mujoco.mjtObj.mjOBJ_XBODY, base_body
