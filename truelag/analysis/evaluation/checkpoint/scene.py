"""Turn any MJCF scene of a robot into a model whose actuators are the policy's PD loop."""

from __future__ import annotations

import math
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from truelag.analysis.evaluation.checkpoint.joints import SceneJoints, match_joints
from truelag.analysis.evaluation.checkpoint.setup import Setup
from truelag.analysis.evaluation.checkpoint.sources import INSTALL_REMEDY
from truelag.analysis.evaluation.checkpoint.standing import count_obstacles, stand_on_floor
from truelag.core.errors import TruelagError, optional_import
from truelag.core.files import printable
from truelag.core.stream import Floats

with optional_import("mujoco", "Running a checkpoint", INSTALL_REMEDY):
    import mujoco

_HOLD_STIFFNESS, _HOLD_DAMPING = 500.0, 10.0
_USUAL_ARMATURE = 0.01  # kg m², as in Unitree's own scenes
_RANGE_TOLERANCE = 0.02  # radians


class Scene(NamedTuple):
    """Hold the model, whose actuator i drives the policy's joint i."""

    model: Any
    base_joint: int
    joints: list[int]
    start_qpos: Floats


def build_scene(path: Path, setup: Setup, trained_names: list[str], assumptions: list[str]) -> Scene:
    """Return the scene with the set-up's PD loop in place of its actuators, and the robot standing on a floor."""
    try:
        spec = mujoco.MjSpec.from_file(str(path))
        original = spec.compile()
    except ValueError as error:
        raise _unloadable(path, error) from None
    base, own = _find_robot(original, path)
    actuated = [joint for joint in dict.fromkeys(_actuated_joints(original).values()) if joint in own] or own
    listing = SceneJoints(str(path), [original.joint(one).name for one in own], [own.index(one) for one in actuated])
    joints = [own[index] for index in match_joints(setup, listing, trained_names, assumptions)]
    _check_default_pose(original, joints, setup, path)

    by_id = {joint.id: joint for joint in spec.joints}
    _remove_actuators(spec)
    limits = _torque_limits(original, joints, setup, assumptions)
    for index, joint in enumerate(joints):
        _add_pd_actuator(spec, by_id[joint], index, setup, limits[index])
    _supply_armature([by_id[joint] for joint in joints], setup, assumptions)
    physics_step_s = setup.physics_step_s or original.opt.timestep
    spec.option.timestep = setup.period_s / math.ceil(setup.period_s / physics_step_s - 1e-6)
    spec.option.integrator = mujoco.mjtIntegrator.mjINT_IMPLICITFAST  # explicit damping makes light joints chatter

    pose = original.qpos0.copy()
    pose[original.jnt_qposadr[joints]] = setup.default_pose
    try:
        model, start_qpos = stand_on_floor(spec, pose, base)
    except ValueError as error:
        raise _unloadable(path, error) from None
    _hold(model, [joint for joint in actuated if joint not in joints], assumptions)
    if obstacles := count_obstacles(model):
        assumptions.append(
            f"The robot may walk into the scene's {obstacles} obstacles. For flat ground, give a scene with none."
        )
    return Scene(model, base, joints, start_qpos)


def _unloadable(path: Path, error: ValueError) -> TruelagError:
    reason = printable(" ".join(str(error).split())).rstrip(".")
    return TruelagError(f"{path}: cannot be simulated: {reason}. Give an MJCF scene, with its meshes in place.")


def _find_robot(model: Any, path: Path) -> tuple[int, list[int]]:
    """Return the free joint that carries the most hinges and slides, and those."""
    roots = model.body_rootid[model.jnt_bodyid]
    is_simple = np.isin(model.jnt_type, (int(mujoco.mjtJoint.mjJNT_HINGE), int(mujoco.mjtJoint.mjJNT_SLIDE)))
    free = np.flatnonzero(model.jnt_type == int(mujoco.mjtJoint.mjJNT_FREE))
    robots = [(int(base), np.flatnonzero(is_simple & (roots == roots[base])).tolist()) for base in free]
    base, joints = max(robots, key=lambda robot: len(robot[1]), default=(0, []))
    if not joints:
        raise TruelagError(f"{path}: has no robot with a floating base. Add <freejoint/> to the robot's first body.")
    return base, joints


def _actuated_joints(model: Any) -> dict[int, int]:
    """Return the joint of each actuator that drives one directly."""
    direct = np.flatnonzero(model.actuator_trntype == int(mujoco.mjtTrn.mjTRN_JOINT))
    return {int(actuator): int(model.actuator_trnid[actuator, 0]) for actuator in direct}


def _check_default_pose(model: Any, joints: list[int], setup: Setup, path: Path) -> None:
    """Raise an error if a default angle is outside its joint's range, which is the mark of a wrong order."""
    for index, (joint, angle) in enumerate(zip(joints, setup.default_pose)):
        low, high = model.jnt_range[joint]
        if model.jnt_limited[joint] and not low - _RANGE_TOLERANCE <= angle <= high + _RANGE_TOLERANCE:
            raise TruelagError(
                f"{setup.where}: the joint order does not match {path}. The policy's joint {index} would be "
                f"{model.joint(joint).name}, whose range of {low:.2f} to {high:.2f} excludes its default, {angle:.2f}. "
                "Check that the scene is of this robot, and that joint_ids_map is as it was exported."
            )


def _remove_actuators(spec: Any) -> None:
    """Remove the scene's actuators, and the sensors and keyframes that depend on them."""
    sensors = [one for one in spec.sensors if one.objtype == mujoco.mjtObj.mjOBJ_ACTUATOR]
    for element in (*sensors, *spec.keys, *spec.actuators):
        spec.delete(element)


def _torque_limits(model: Any, joints: list[int], setup: Setup, assumptions: list[str]) -> Floats:
    """Return each joint's least and greatest torque, from its actuator and the joint itself, or else the set-up."""
    actuator_of = {joint: actuator for actuator, joint in _actuated_joints(model).items()}
    limits = np.tile([-np.inf, np.inf], (len(joints), 1))
    for index, joint in enumerate(joints):
        ranges = [model.jnt_actfrcrange[joint]] if model.jnt_actfrclimited[joint] else []
        if (actuator := actuator_of.get(joint)) is not None:
            gear = model.actuator_gear[actuator, 0]
            if model.actuator_forcelimited[actuator]:
                ranges.append(gear * model.actuator_forcerange[actuator])
            if model.actuator_ctrllimited[actuator] and not model.actuator_biasprm[actuator].any():  # a motor
                ranges.append(gear * model.actuator_gainprm[actuator, 0] * model.actuator_ctrlrange[actuator])
        if not ranges and setup.effort_limit is not None:
            ranges.append(setup.effort_limit[index] * np.array([-1, 1]))
        if ranges:
            limits[index] = max(map(min, ranges)), min(map(max, ranges))
    if unlimited := np.isinf(limits[:, 1]).sum():
        assumptions.append(f"The scene gives no torque limit for {unlimited} joints, so they have none.")
    return limits


def _add_pd_actuator(spec: Any, joint: Any, index: int, setup: Setup, limits: Floats) -> None:
    """Add kp * (ctrl - q) - kd * qd, or for a joint whose action is a velocity, kd * (ctrl - qd)."""
    is_velocity = dict(zip(setup.actions.joints, setup.actions.is_velocity)).get(index)
    stiffness, damping = 0 if is_velocity else setup.stiffness[index], setup.damping[index]
    joint.name = joint.name or f"policy_joint_{index}"
    blank = mujoco.MjSpec()
    actuator = spec.add_actuator(blank.default)  # the scene's own defaults may have a gear, a filter or a delay
    actuator.name = actuator.target = joint.name
    actuator.trntype, actuator.biastype = mujoco.mjtTrn.mjTRN_JOINT, mujoco.mjtBias.mjBIAS_AFFINE
    actuator.gainprm[0] = damping if is_velocity else stiffness
    actuator.biasprm[:3] = 0, -stiffness, -damping
    if np.isfinite(limits).all():
        actuator.forcelimited, actuator.forcerange = 1, limits


def _supply_armature(joints: list[Any], setup: Setup, assumptions: list[str]) -> None:
    """Give the rotors inertia if the scene has none. mjlab's robot files leave it to the training code."""
    if any(joint.armature for joint in joints):
        return
    if setup.armature is None:
        assumptions.append(
            f"The scene's joints have no armature, so each gets {_USUAL_ARMATURE} kg m², like Unitree's."
        )
    for index, joint in enumerate(joints):
        joint.armature = _USUAL_ARMATURE if setup.armature is None else setup.armature[index]


def _hold(model: Any, joints: list[int], assumptions: list[str]) -> None:
    """Hold the joints that the policy does not know where the scene has them, with a stiff spring and a damper."""
    if not joints:
        return
    model.jnt_stiffness[joints], model.dof_damping[model.jnt_dofadr[joints]] = _HOLD_STIFFNESS, _HOLD_DAMPING
    model.qpos_spring[model.jnt_qposadr[joints]] = model.qpos0[model.jnt_qposadr[joints]]
    assumptions.append(
        f"The policy does not drive {len(joints)} of the robot's joints, such as {model.joint(joints[0]).name}, "
        "so they are held still."
    )
