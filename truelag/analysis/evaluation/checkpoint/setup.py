"""Read a policy's set-up from the keys of deploy.yaml, as unitree_rl_lab and unitree_rl_mjlab write and run it."""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from truelag.analysis.evaluation.checkpoint.values import MAX_JOINTS, Section
from truelag.core.errors import TruelagError, unknown_name_message
from truelag.core.stream import Floats

KEYS = (
    *("joint_names", "joint_ids_map", "step_dt", "simulation_dt", "stiffness", "damping", "armature", "effort_limit"),
    *("default_joint_pos", "commands", "actions", "observations"),
)
COMMAND_AXES = ("lin_vel_x", "lin_vel_y", "ang_vel_z")
MAX_TERMS, MAX_HISTORY = 64, 1000
_ACTION_TYPES = ("JointPositionAction", "JointVelocityAction")
_GROUP_OPTIONS = ("use_gym_history", "scale_first")


class Term(NamedTuple):
    """Describe one observation term. Its `scale` and `clip` are read from `options` once its size is known."""

    name: str
    options: Section
    history: int
    scale_first: bool


class Group(NamedTuple):
    """Describe one input of the network."""

    terms: list[Term]
    by_frame: bool  # whether history is whole frames, oldest first, and not each term's history in turn


class Actions(NamedTuple):
    """Describe the network's outputs: target = clip(output * scale + offset). Each field has one entry for each."""

    joints: list[int]
    is_velocity: list[bool]
    scale: Floats
    offset: Floats
    clip: Floats


@dataclass(frozen=True)
class Setup:
    """Hold all that runs a network on a robot. Arrays are in the policy's joint order."""

    where: str
    names: list[str] | None  # the joints' names, if they are known
    motors: list[int] | None  # their indices in Unitree's SDK, if they are known
    period_s: float
    physics_step_s: float | None
    stiffness: Floats
    damping: Floats
    armature: Floats | None
    effort_limit: Floats | None
    default_pose: Floats
    command_ranges: Floats | None
    actions: Actions
    groups: dict[str, Group]


def read_setup(config: Section) -> Setup:
    """Return the set-up that a configuration describes, or raise an error that names the key at fault."""
    names = config.names("joint_names") if config.has("joint_names") else None
    motors = config.indices("joint_ids_map", len(names or ()) or MAX_JOINTS) if config.has("joint_ids_map") else None
    order = motors or list(range(len(names) if names else len(config.numbers("default_joint_pos"))))
    if len(order) > MAX_JOINTS:
        config.refuse("default_joint_pos", f"a list of at most {MAX_JOINTS} numbers")
    return Setup(
        where=config.where,
        names=[names[motor] for motor in order] if names else None,
        motors=motors,
        period_s=config.number("step_dt", 0.0005, 1),
        physics_step_s=config.number("simulation_dt", 0.00001, 0.1) if config.has("simulation_dt") else None,
        stiffness=_for_each_motor(config, "stiffness", order),
        damping=_for_each_motor(config, "damping", order),
        armature=_for_each_motor(config, "armature", order) if config.has("armature") else None,
        effort_limit=_for_each_motor(config, "effort_limit", order) if config.has("effort_limit") else None,
        default_pose=config.numbers("default_joint_pos", len(order)),
        command_ranges=_read_command_ranges(config.section("commands").section("base_velocity").section("ranges")),
        actions=_read_actions(config, len(order)),
        groups=_read_groups(config),
    )


def _for_each_motor(config: Section, key: str, motors: list[int]) -> Floats:
    """Return a list that is in the robot's order, in the policy's. The list may leave out motors that are absent."""
    values = config.numbers(key)
    if values.min() < 0:
        config.refuse(key, "zero or more")
    if not np.ndim(config.values[key]):
        return np.resize(values, len(motors))
    if len(values) == len(motors):
        return values[np.argsort(np.argsort(motors))]
    if len(values) <= max(motors) or not config.has("joint_ids_map"):
        config.refuse(key, f"a list of {len(motors)} numbers, one for each joint")
    return values[motors]


def _read_command_ranges(ranges: Section) -> Floats | None:
    if not ranges.values:
        return None
    return np.array([np.sort(ranges.numbers(axis, 2)) for axis in COMMAND_AXES])


def _read_actions(config: Section, joint_count: int) -> Actions:
    section = config.section("actions")
    if not section.values:
        config.refuse("actions", "a mapping with JointPositionAction")
    joints: list[int] = []
    is_velocity: list[bool] = []
    parts = []
    for name in section.values:
        if name not in _ACTION_TYPES:
            raise TruelagError(
                f"{config.where}: truelag has {unknown_name_message('action type', name, _ACTION_TYPES)} "
                "If its targets are output * scale + offset, rename it, and check its offset."
            )
        action = section.section(name)
        own = read_joint_ids(action, joint_count)
        if set(own) & set(joints):
            action.refuse("joint_ids", "joints that no other action drives")
        joints += own
        is_velocity += [name == "JointVelocityAction"] * len(own)
        size = len(own)
        parts.append((action.numbers("scale", size, 1), action.numbers("offset", size, 0), action.bounds("clip", size)))
    return Actions(joints, is_velocity, *map(np.concatenate, zip(*parts)))


def read_joint_ids(section: Section, joint_count: int) -> list[int]:
    """Return the policy's joints that a section's `joint_ids` selects, which by default are all."""
    value = section.values.get("joint_ids")
    if value is None or (isinstance(value, str) and value == "slice(None, None, None)"):
        return list(range(joint_count))
    return section.indices("joint_ids", joint_count)


def _read_groups(config: Section) -> dict[str, Group]:
    """Return the network's inputs by name. `observations` holds either terms, or named groups of terms."""
    section = config.section("observations")
    members = {name: section.section(name) for name in section.values if name not in _GROUP_OPTIONS}
    if not members:
        config.refuse("observations", "a mapping of the policy's observation terms, in order")
    inputs = members if all(map(_is_group, members.values())) else {"obs": section}
    groups = {name: _read_group(group, section) for name, group in inputs.items()}
    if sum(len(group.terms) for group in groups.values()) > MAX_TERMS:
        config.refuse("observations", f"at most {MAX_TERMS} terms")
    return groups


def _is_group(section: Section) -> bool:
    terms = (value for name, value in section.values.items() if name not in _GROUP_OPTIONS)
    return "params" not in section.values and any(isinstance(term, dict) for term in terms)


def _read_group(group: Section, outer: Section) -> Group:
    terms, scale_first = [], False
    for name in group.values:
        if name == "scale_first":  # as in Unitree's code, it holds for the terms after it
            scale_first = group.flag(name)
        elif name not in _GROUP_OPTIONS:
            options = group.section(name)
            terms.append(Term(name, options, max(options.count("history_length", 0, MAX_HISTORY, 1), 1), scale_first))
    by_frame = group.flag("use_gym_history") or outer.flag("use_gym_history")
    for term in terms:
        if by_frame and term.history != terms[0].history:
            term.options.refuse("history_length", f"{terms[0].history} like the first term's, for use_gym_history")
    return Group(terms, by_frame)
