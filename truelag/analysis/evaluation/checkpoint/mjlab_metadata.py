"""Translate the metadata of mjlab's ONNX export, and the env.yaml of its run, to the keys of deploy.yaml."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from truelag.analysis.evaluation.checkpoint.terms import STAND_THRESHOLD
from truelag.analysis.evaluation.checkpoint.values import Section

USUAL_PERIOD_S = 0.02
_USUAL_GAIT_S = 0.6
_TERMS_BY_NAME = {
    "base_lin_vel": "imu_lin_vel",
    "base_ang_vel": "imu_ang_vel",
    "joint_pos": "joint_pos_rel",
    "actions": "last_action",
    "command": "velocity_commands",
    "phase": "gait_phase",
}
"""What each name means in the velocity tasks of mjlab and unitree_rl_mjlab."""
_NATURAL_FREQUENCY, _DAMPING_RATIO, _TORQUE_SHARE = 20 * math.pi, 2.0, 0.25


def joint_names_in(metadata: dict[str, str]) -> list[str]:
    """Return the joints that a network's metadata lists, in the policy's order."""
    return metadata["joint_names"].split(",") if metadata.get("joint_names") else []


def translate_metadata(
    metadata: dict[str, str], where: str, env: Section | None, assumptions: list[str]
) -> dict[str, Any]:
    """Return the set-up. The period, the command ranges and the terms' functions are only in env.yaml."""
    fields = Section({key: _split(text) for key, text in metadata.items()}, where, "the metadata's ")
    count = len(fields.names("joint_names"))
    pose, scale = fields.numbers("default_joint_pos", count), fields.numbers("action_scale")
    stiffness, damping = fields.numbers("joint_stiffness", count), fields.numbers("joint_damping", count)
    scale = np.resize(scale, count) if len(scale) == 1 else fields.numbers("action_scale", count)
    if (stiffness == 1).all() and not damping.any():
        fields.refuse("joint_stiffness", "the PD gains, which mjlab exports only for its built-in position actuators")
    setup = {
        "joint_names": fields.names("joint_names"),
        "stiffness": stiffness,
        "damping": damping,
        "default_joint_pos": pose,
        "actions": {"JointPositionAction": {"scale": scale, "offset": pose}},
        "observations": _observations(fields, env, assumptions),
    }
    # mjlab derives its robots' gains and action scales from the motors' data, which its XML files lack.
    if np.allclose(damping, stiffness * 2 * _DAMPING_RATIO / _NATURAL_FREQUENCY, rtol=0.01):
        setup["armature"] = stiffness / _NATURAL_FREQUENCY**2
        if len(set(scale)) > 1:
            setup["effort_limit"] = np.abs(scale) * stiffness / _TORQUE_SHARE
    if env:
        step_s = env.section("sim").section("mujoco").number("timestep", 0.00001, 0.1)
        setup["step_dt"] = step_s * env.count("decimation", 1, 1000)
        setup["commands"] = {"base_velocity": env.section("commands").section("twist").values}
    return setup


def _split(text: str) -> list[Any]:
    """Return the entries between commas: numbers, lists of numbers between semicolons, or else text."""
    entries: list[Any] = []
    for entry in text.split(","):
        try:
            entries.append([float(one) for one in entry.split(";")] if ";" in entry else float(entry))
        except ValueError:
            entries.append(entry)
    return entries


def _observations(fields: Section, env: Section | None, assumptions: list[str]) -> dict[str, Any]:
    names = fields.names("observation_names")
    terms: dict[str, Any] = {name: _term_by_name(name, assumptions) if env is None else {} for name in names}
    if env:
        groups = env.section("observations")
        group = groups.section("actor" if groups.has("actor") else "policy")
        for name in names:
            if not group.section("terms").has(name):
                group.section("terms").refuse(name, "there, since the network observes it. Give this run's env.yaml")
            terms[name] = _term_from_env(group.section("terms").section(name), group)
    for option in ("scale", "clip", "history_length"):
        if fields.has(key := f"observation_terms_{option}"):  # older versions do not write these
            if len(fields.values[key]) != len(names):
                fields.refuse(key, f"a list with one entry for each of the {len(names)} observation terms")
            for name, value in zip(names, fields.values[key]):
                terms[name][option] = value
    return terms


def _term_by_name(name: str, assumptions: list[str]) -> dict[str, Any]:
    term: dict[str, Any] = {"func": _TERMS_BY_NAME.get(name, name)}
    if name == "phase":
        assumptions.append(f"The gait's period is taken to be {_USUAL_GAIT_S} s, as in unitree_rl_mjlab.")
        term["params"] = {"period": _USUAL_GAIT_S, "stand_threshold": STAND_THRESHOLD}
    return term


def _term_from_env(term: Section, group: Section) -> dict[str, Any]:
    """Return a term as the function that computed it in training, whatever it was called."""
    function, params = str(term.values.get("func")).rpartition(".")[2], term.section("params").values
    if function == "builtin_sensor":
        function = str(params.get("sensor_name")).rpartition("/")[2]
    elif function == "phase":
        function, params = "gait_phase", {"stand_threshold": STAND_THRESHOLD, **params}
    history = (group if group.has("history_length") else term).values.get("history_length")
    options = {key: term.values.get(key) for key in ("scale", "clip")}
    return {"func": function, "params": params, "history_length": history, **options}
