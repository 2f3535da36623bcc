"""Translate unitree_rl_gym's YAML files, from deploy_mujoco or deploy_real, to the keys of deploy.yaml."""

from __future__ import annotations

from collections.abc import Collection
from typing import Any

import numpy as np

from truelag.analysis.evaluation.checkpoint.setup import COMMAND_AXES
from truelag.analysis.evaluation.checkpoint.values import MAX_JOINTS, Section

_GAIT_PERIOD_S = 0.8  # fixed in unitree_rl_gym's code
_LIN_VEL_SCALE = 2.0  # legged_gym's default


def translate_gym_config(config: Section, supplied: Collection[str], assumptions: list[str]) -> dict[str, Any]:
    """Return the set-up, without the observations if the hook has `supplied` them."""
    count = config.count("num_actions", 1, MAX_JOINTS)
    pose = config.numbers("default_angles", count)
    setup: dict[str, Any] = {
        "default_joint_pos": pose,
        "stiffness": config.numbers("kps", count),
        "damping": config.numbers("kds", count),
        "actions": {"JointPositionAction": {"scale": config.numbers("action_scale", count), "offset": pose}},
    }
    if config.has("control_dt"):
        setup["step_dt"] = config.number("control_dt", 0.0005, 1)
    else:
        setup["simulation_dt"] = config.number("simulation_dt", 0.00001, 0.1)
        setup["step_dt"] = setup["simulation_dt"] * config.count("control_decimation", 1, 1000)
    if config.has("leg_joint2motor_idx"):
        config.numbers("leg_joint2motor_idx", count)
        setup["joint_ids_map"] = motors = config.indices("leg_joint2motor_idx", MAX_JOINTS)
        for key in ("stiffness", "damping"):  # here they are in the policy's order
            setup[key] = setup[key][np.argsort(motors)]
    if config.has("max_cmd"):
        ranges = {axis: [-most, most] for axis, most in zip(COMMAND_AXES, config.numbers("max_cmd", 3))}
        setup["commands"] = {"base_velocity": {"ranges": ranges}}
    if "observations" not in supplied:
        setup["observations"] = _observations(config, count, assumptions)
    return setup


def _observations(config: Section, count: int, assumptions: list[str]) -> dict[str, Any]:
    """Return the terms. The file gives only the observation's size, which selects one of three layouts."""
    terms: dict[str, Any] = {
        "base_ang_vel": {"scale": config.number("ang_vel_scale")},
        "projected_gravity": {},
        "velocity_commands": {"scale": config.numbers("cmd_scale", 3)},
        "joint_pos_rel": {"scale": config.number("dof_pos_scale")},
        "joint_vel_rel": {"scale": config.number("dof_vel_scale")},
        "last_action": {},
    }
    size, plain = config.number("num_obs"), 9 + 3 * count
    if size == plain + 2:
        return {**terms, "gait_phase": {"params": {"period": _GAIT_PERIOD_S, "stand_threshold": 0}}}
    if size == plain + 3:
        terms = {"base_lin_vel": {"scale": config.number("lin_vel_scale", default=_LIN_VEL_SCALE)}, **terms}
    elif size != plain:
        config.refuse(
            "num_obs",
            f"{plain + 2} for {count} joints, {plain} without the gait phase, or {plain + 3} with the base's linear "
            'velocity in its place. For another layout, list the terms in a --hook, as SETUP = {"observations": ...}',
        )
    assumptions.append(f"The {size:g} observations are taken to be in legged_gym's order: {', '.join(terms)}.")
    return terms
