"""Define the observation terms that truelag knows, and what a term is computed from."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass
from operator import attrgetter
from typing import Any

import numpy as np

from truelag.analysis.evaluation.checkpoint.hook import Hook
from truelag.analysis.evaluation.checkpoint.setup import Setup, Term, read_joint_ids
from truelag.analysis.evaluation.checkpoint.values import Section
from truelag.core.errors import TruelagError
from truelag.core.stream import Floats

IMU_TERMS = ("imu_ang_vel", "imu_lin_vel")
COMMAND_TERMS = ("velocity_commands", "keyboard_velocity_commands")
STAND_THRESHOLD = 0.1
"""The size of command below which unitree_rl_mjlab shows its policies a gait phase of zero."""


@dataclass(slots=True)
class Inputs:
    """Hold what the policy's host knows at one step. A hook's terms get this, so its fields are public."""

    base_quat: Floats
    base_ang_vel: Floats
    base_lin_vel: Floats
    projected_gravity: Floats
    joint_pos: Floats
    joint_vel: Floats
    sensors: dict[str, Floats]
    default_joint_pos: Floats
    command: Floats
    last_action: Floats
    time_s: float


TermFunction = Callable[[Inputs], Any]

_PLAIN: dict[str, TermFunction] = {
    **{name: attrgetter(name) for name in ("base_ang_vel", "base_lin_vel", "projected_gravity", "last_action")},
    **dict.fromkeys(COMMAND_TERMS, attrgetter("command")),
}
_OF_JOINTS: dict[str, TermFunction] = {
    "joint_pos": attrgetter("joint_pos"),
    "joint_pos_rel": lambda now: now.joint_pos - now.default_joint_pos,
    "joint_vel": attrgetter("joint_vel"),
    "joint_vel_rel": attrgetter("joint_vel"),
}
KNOWN_TERMS = (*_PLAIN, *_OF_JOINTS, *IMU_TERMS, "gait_phase")


def kind_of(term: Term) -> str:
    """Return the name of the known term that computes this one. It is the term's own, unless `func` gives another."""
    return str(term.options.values.get("func") or term.name)


def check_known(setup: Setup, hook: Hook) -> None:
    """Raise an error that names every term that neither truelag nor the hook defines, and shows what to write."""
    terms = (term for group in setup.groups.values() for term in group.terms if kind_of(term) not in KNOWN_TERMS)
    if unknown := {term.name: kind_of(term) for term in terms if not hook.defines(term.name)}:
        first = next(iter(unknown))
        listed = ", ".join(repr(name) + f" (computed by {kind!r})" * (kind != name) for name, kind in unknown.items())
        raise TruelagError(
            f"{setup.where}: unknown observation term{'s' * (len(unknown) > 1)} {listed}. "
            "Define each in a file, in one of these two ways, and give that file as --hook:\n"
            f"  SENSORS = {{{first!r}: lambda model, data: [...]}}  # measured on the robot, so it is delayed\n"
            f"  TERMS = {{{first!r}: lambda now, params: [...]}}  # computed on the policy's host\n"
            "docs/checkpoints.md has examples."
        )


def build_term(term: Term, setup: Setup, hook: Hook, assumptions: list[str]) -> TermFunction:
    """Return the function that gives a term's values, before its scale and clip. The hook's definition comes first."""
    params, kind = term.options.section("params"), kind_of(term)
    if term.name in hook.terms:
        return lambda now: hook.terms[term.name](now, params.values)
    if term.name in hook.sensors:
        return lambda now: now.sensors[term.name]
    if kind in IMU_TERMS:
        return lambda now: now.sensors[kind]
    if kind in _OF_JOINTS:
        everything = list(range(len(setup.default_pose)))
        chosen = np.array(read_joint_ids(params.section("asset_cfg"), len(everything)))
        return _OF_JOINTS[kind] if list(chosen) == everything else lambda now: _OF_JOINTS[kind](now)[chosen]
    return _gait_phase(params, setup, assumptions) if kind == "gait_phase" else _PLAIN[kind]


def _gait_phase(params: Section, setup: Setup, assumptions: list[str]) -> TermFunction:
    """Return the gait clock's term. unitree_rl_mjlab's is zero while standing, and unitree_rl_lab's never stops."""
    rate = 2 * math.pi / params.number("period", 0.01, 1000)
    # The two write the same file, but MuJoCo orders joints leg by leg, and Isaac Lab by their depth in the tree.
    is_leg_by_leg = setup.motors is not None and np.diff(setup.motors[:3]).tolist() == [1, 1]
    threshold = params.number("stand_threshold", 0, 100, STAND_THRESHOLD * is_leg_by_leg)
    if is_leg_by_leg and not params.has("stand_threshold"):
        assumptions.append(
            f"gait_phase is taken to be zero while the command is below {threshold}, as in unitree_rl_mjlab. "
            "If it never stops, add `stand_threshold: 0` to its params."
        )

    def phase(now: Inputs) -> Floats:
        if math.hypot(*now.command) < threshold:
            return np.zeros(2)
        return np.array((math.sin(rate * now.time_s), math.cos(rate * now.time_s)))

    return phase
