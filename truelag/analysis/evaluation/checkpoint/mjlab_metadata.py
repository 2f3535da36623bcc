"""Translate the metadata of mjlab's ONNX export, and the env.yaml of its run, to the keys of deploy.yaml."""

from __future__ import annotations

import math
from collections.abc import Collection
from typing import Any

import numpy as np

from truelag.analysis.evaluation.checkpoint.terms import STAND_THRESHOLD
from truelag.analysis.evaluation.checkpoint.values import Section

_USUAL_PERIOD_S, _USUAL_GAIT_S = 0.02, 0.6
_TERMS_BY_NAME = {
    "base_lin_vel": "imu_lin_vel",
    "base_ang_vel": "imu_ang_vel",
    "joint_pos": "joint_pos_rel",
    "actions": "last_action",
    "phase": "gait_phase",
}
"""What each name means in the velocity tasks of mjlab and unitree_rl_mjlab."""
_VELOCITY_COMMAND = "twist"
_NATURAL_FREQUENCY, _DAMPING_RATIO, _TORQUE_SHARE = 20 * math.pi, 2.0, 0.25


def joint_names_in(metadata: dict[str, str]) -> list[str]:
    """Return the joints that a network's metadata lists, in the policy's order."""
    return metadata["joint_names"].split(",") if metadata.get("joint_names") else []


def translate_metadata(
    metadata: dict[str, str], where: str, env: Section | None, supplied: Collection[str], assumptions: list[str]
) -> dict[str, Any]:
    """Return the set-up, without the keys that the hook has `supplied`.

    The period, the command ranges and the terms' functions are not in the metadata, only in env.yaml.
    """
    fields = Section({key: _split(text) for key, text in metadata.items()}, where, "the metadata's ")
    count = len(fields.names("joint_names"))
    setup: dict[str, Any] = {
        "joint_names": fields.names("joint_names"),
        "default_joint_pos": fields.numbers("default_joint_pos", count),
        "step_dt": _USUAL_PERIOD_S,
    }
    if "actions" not in supplied:
        setup["actions"] = {"JointPositionAction": _action(fields, env, count)}
    if "observations" not in supplied:
        setup["observations"] = _observations(fields, env, assumptions)
    if "stiffness" not in supplied or "damping" not in supplied:
        setup |= _motors(fields, count)
    if env:
        step_s = env.section("sim").section("mujoco").number("timestep", 0.00001, 0.1)
        setup["step_dt"] = step_s * env.count("decimation", 1, 1000)
        setup["commands"] = {"base_velocity": env.section("commands").section(_VELOCITY_COMMAND).values}
    elif "step_dt" not in supplied:
        assumptions.append(
            f"The policy is taken to run at {1 / _USUAL_PERIOD_S:g} Hz, with the terms of mjlab's velocity task. "
            "To read those and its command ranges from the run, give its params/env.yaml as --config."
        )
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


def _action(fields: Section, env: Section | None, count: int) -> dict[str, Any]:
    remedy = 'Otherwise, give SETUP = {"actions": ...} in a --hook'
    scale = fields.numbers("action_scale")
    if len(scale) not in (1, count):
        fields.refuse("action_scale", f"one number, or one for each of the {count} joints. {remedy}")
    if env:
        action = env.section("actions").section("joint_pos")
        if action.has("replay"):  # truelag's `delay_action` wraps the task's own term
            action = action.section("action")
        for key, usual in (("clip", None), ("use_default_offset", True), ("preserve_order", False)):
            if action.values.get(key, usual) != usual:
                action.refuse(key, f"mjlab's default, since the metadata leaves it out. {remedy}")
    return {"scale": np.resize(scale, count), "offset": fields.numbers("default_joint_pos", count)}


def _motors(fields: Section, count: int) -> dict[str, Any]:
    """Return the gains. If mjlab derived them from a motor's inertia and torque, which its XML lacks, add those."""
    stiffness, damping = fields.numbers("joint_stiffness"), fields.numbers("joint_damping")
    if len(stiffness) != count or len(damping) != count or ((stiffness == 1) & (damping == 0)).any():
        fields.refuse(
            "joint_stiffness",
            f"the gains of all {count} joints, which mjlab exports only for its built-in position actuators. "
            'Give SETUP = {"stiffness": [...], "damping": [...]} in a --hook',
        )
    motors = {"stiffness": stiffness, "damping": damping}
    if np.allclose(damping, stiffness * 2 * _DAMPING_RATIO / _NATURAL_FREQUENCY, rtol=0.01):
        motors["armature"] = stiffness / _NATURAL_FREQUENCY**2
        if len(scale := fields.numbers("action_scale")) == count and len(set(scale)) > 1:
            motors["effort_limit"] = np.abs(scale) * stiffness / _TORQUE_SHARE
    return motors


def _observations(fields: Section, env: Section | None, assumptions: list[str]) -> dict[str, Any]:
    names = fields.names("observation_names")
    terms = {name: _term_from_env(name, env) if env else _term_by_name(name, fields, assumptions) for name in names}
    for option in ("scale", "clip", "history_length"):
        if fields.has(key := f"observation_terms_{option}"):  # older versions do not write these
            if len(fields.values[key]) != len(names):
                fields.refuse(key, f"a list with one entry for each of the {len(names)} observation terms")
            for name, value in zip(names, fields.values[key]):
                terms[name][option] = value
    return terms


def _term_by_name(name: str, fields: Section, assumptions: list[str]) -> dict[str, Any]:
    term: dict[str, Any] = {"func": _TERMS_BY_NAME.get(name, name), "params": {}}
    if name == "command" and _VELOCITY_COMMAND in fields.values.get("command_names", ()):
        term["func"] = "velocity_commands"
    elif name == "phase":
        assumptions.append(f"The gait's period is taken to be {_USUAL_GAIT_S} s, as in unitree_rl_mjlab.")
        term["params"] = {"period": _USUAL_GAIT_S, "stand_threshold": STAND_THRESHOLD}
    return term


def _term_from_env(name: str, env: Section) -> dict[str, Any]:
    """Return a term as the function that computed it in training, whatever the term was called."""
    groups = env.section("observations")
    group = groups.section("actor" if groups.has("actor") else "policy")
    if not group.section("terms").has(name):
        group.section("terms").refuse(name, "there, since the network observes it. Give the env.yaml of its own run")
    term = group.section("terms").section(name)
    func, params = term.values.get("func"), dict(term.section("params").values)
    if str(func).endswith(".DelayedObservation"):  # truelag's `delay_observation` wraps the task's own function
        func = term.section("params").section("replay").values.get("func")
        params.pop("replay", None)
    function = str(func).rpartition(".")[2]
    if function == "builtin_sensor":
        function = str(params.get("sensor_name")).rpartition("/")[2]
    elif function == "generated_commands" and params.get("command_name") == _VELOCITY_COMMAND:
        function = "velocity_commands"
    elif function == "phase":
        function, params = "gait_phase", {"stand_threshold": STAND_THRESHOLD, **params}
    history = (group if group.has("history_length") else term).values.get("history_length")
    options = {key: term.values.get(key) for key in ("scale", "clip")}
    return {"func": function, "params": params, "history_length": history, **options}
