"""Match a policy's joints to those of a scene: by name, or by the motor order of Unitree's SDK."""

from __future__ import annotations

import re
from typing import NamedTuple

from truelag.analysis.evaluation.checkpoint.setup import Setup
from truelag.core.errors import TruelagError

_NAMES_REMEDY = 'name the robot\'s motors in order, in a --hook with SETUP = {"joint_names": [...]}'
_LOPSIDED_RAD = 0.05  # exports add up to 0.01 of random calibration error to each default angle


class SceneJoints(NamedTuple):
    """List the joints of a scene's robot, without its floating base."""

    where: str
    names: list[str]  # in the order of the tree
    actuated: list[int]  # indices of `names`, in the order of their actuators. With no actuators, all of them


class _Layout(NamedTuple):
    """Describe a family of robots. Each limb maps its joints, from the base outwards, to their motors in the SDK."""

    name: str
    legs: list[dict[str, int]]  # in the order of legged_gym's policies
    others: list[dict[str, int]]


def _limb(side: str, joints: str, motors: range | tuple[int, ...]) -> dict[str, int]:
    return dict(zip((side + joint for joint in joints.split()), motors, strict=True))


_G1_LEG = "hip_pitch hip_roll hip_yaw knee ankle_pitch ankle_roll"
_H1_2_LEG = "hip_yaw hip_pitch hip_roll knee ankle_pitch ankle_roll"
_H1_LEG = "hip_yaw hip_roll hip_pitch knee ankle"
_ARM = "shoulder_pitch shoulder_roll shoulder_yaw elbow"
_LONG_ARM = f"{_ARM} wrist_roll wrist_pitch wrist_yaw"
_LAYOUTS = (
    _Layout(
        "G1",
        [_limb("left_", _G1_LEG, range(6)), _limb("right_", _G1_LEG, range(6, 12))],
        [
            _limb("waist_", "yaw roll pitch", range(12, 15)),
            _limb("left_", _LONG_ARM, range(15, 22)),
            _limb("right_", _LONG_ARM, range(22, 29)),
        ],
    ),
    _Layout(
        "H1",
        [_limb("left_", _H1_LEG, (7, 3, 4, 5, 10)), _limb("right_", _H1_LEG, (8, 0, 1, 2, 11))],
        [{"torso": 6}, _limb("left_", _ARM, range(16, 20)), _limb("right_", _ARM, range(12, 16))],
    ),
    _Layout(
        "H1-2",
        [_limb("left_", _H1_2_LEG, range(6)), _limb("right_", _H1_2_LEG, range(6, 12))],
        [{"torso": 12}, _limb("left_", _LONG_ARM, range(13, 20)), _limb("right_", _LONG_ARM, range(20, 27))],
    ),
    _Layout(
        "quadruped",
        [
            _limb(leg, "hip thigh calf", range(at, at + 3))
            for leg, at in {"fl_": 3, "fr_": 0, "rl_": 9, "rr_": 6}.items()
        ],
        [{"fr_wheel": 12}, {"fl_wheel": 13}, {"rr_wheel": 14}, {"rl_wheel": 15}],
    ),
)
_SYNONYMS = {"elbow_pitch": "elbow", "elbow_roll": "wrist_roll", "foot": "wheel"}  # Unitree's own files use both


def match_joints(setup: Setup, scene: SceneJoints, trained_names: list[str], assumptions: list[str]) -> list[int]:
    """Return, for each of the policy's joints, its index in `scene.names`.

    `trained_names` are the joints that the network's own metadata lists, if any. They must agree with the set-up.
    """
    count = len(setup.default_pose)
    trained_names = trained_names if len(trained_names) == count else []
    layout = next((one for one in _LAYOUTS if _fits(one, scene)), None)
    if setup.names:
        return _by_name(setup.names, setup, scene)
    if layout is None:
        return _by_name(trained_names, setup, scene) if trained_names else _by_position(setup, scene, assumptions)
    if setup.motors is not None:
        name_of = {motor: name for limb in layout.legs + layout.others for name, motor in limb.items()}
        names = [name_of.get(motor, f"motor {motor}") for motor in setup.motors]
    elif count != len(names := [name for leg in layout.legs for name in leg]):
        return _by_position(setup, scene, assumptions)
    elif layout.name == "quadruped":
        assumptions.append("The policy's legs are taken to be in legged_gym's order: FL, FR, RL, RR.")
    _check_order(names, trained_names, layout, setup)
    return _by_name(names, setup, scene)


def _check_order(names: list[str], trained_names: list[str], layout: _Layout, setup: Setup) -> None:
    """Raise an error if the names that a layout gives contradict the metadata, or else make the legs' pose lopsided."""
    start = f"{setup.where}: the joint order does not match a Unitree {layout.name}."
    remedy = f"Check that --model is its robot, then joint_ids_map and the default pose, or {_NAMES_REMEDY}."
    for index, (name, trained) in enumerate(zip(names, trained_names)):
        if not _is_same(name, _plain(trained)):
            raise TruelagError(
                f"{start} The policy's joint {index} would be {name}, but the network's metadata says {trained}. "
                f"{remedy}"
            )
    angles = {} if trained_names else dict(zip(names, setup.default_pose))
    for left_leg, right_leg in zip(layout.legs[::2], layout.legs[1::2]):
        for left, right in zip(left_leg, right_leg):
            if {left, right} <= angles.keys() and abs(abs(angles[left]) - abs(angles[right])) > _LOPSIDED_RAD:
                raise TruelagError(
                    f"{start} The default angle of {left} would be {angles[left]:.2f}, and that of {right} "
                    f"{angles[right]:.2f}. {remedy}"
                )


def _plain(name: str) -> str:
    """Return a joint's name without its namespace, its case and the word "joint"."""
    name = re.sub(r"[_-]joint$", "", name.rpartition("/")[2].lower())
    return next((name.removesuffix(old) + new for old, new in _SYNONYMS.items() if name.endswith(f"_{old}")), name)


def _is_same(wanted: str, plain: str) -> bool:
    """Return whether a plain name is the wanted one, with or without a prefix such as `g1_`."""
    return plain == wanted or (plain.endswith(wanted) and not plain[-len(wanted) - 1].isalnum())


def _find(name: str, scene: SceneJoints) -> list[int]:
    """Return the scene's joints that a name may mean. The closest kind of match hides the others."""
    wanted, plain = _plain(name), [_plain(one) for one in scene.names]
    return (
        [index for index, one in enumerate(scene.names) if one == name]
        or [index for index, one in enumerate(plain) if one == wanted]
        or [index for index, one in enumerate(plain) if wanted and _is_same(wanted, one)]
    )


def _fits(layout: _Layout, scene: SceneJoints) -> bool:
    """Return whether the scene has a layout's legs, and the joints of each limb in the layout's sequence.

    The sequence matters, since the R1 and the H2 have the G1's names on other motors.
    """
    for limb in layout.legs + layout.others:
        found = [index for name in limb for index in _find(name, scene)[:1]]
        if found != sorted(found) or (limb in layout.legs and len(found) < len(limb)):
            return False
    return True


def _by_name(names: list[str], setup: Setup, scene: SceneJoints) -> list[int]:
    matches = [_find(name, scene) for name in names]
    if missing := [name for name, found in zip(names, matches) if not found]:
        raise TruelagError(
            f"{scene.where}: its robot has {len(scene.names)} joints, and lacks {len(missing)} of the {len(names)} "
            f"in {setup.where}: {', '.join(missing)}. Give a scene of the policy's robot, or {_NAMES_REMEDY}."
        )
    for name, found in zip(names, matches):
        if len(found) > 1 or matches.count(found) > 1:
            raise TruelagError(
                f"{scene.where}: the joint {name} in {setup.where} does not have one match of its own, among "
                f"{', '.join(scene.names[index] for index in found)}. With their full names, {_NAMES_REMEDY}."
            )
    return [found[0] for found in matches]


def _by_position(setup: Setup, scene: SceneJoints, assumptions: list[str]) -> list[int]:
    """Match joints that have no names as Unitree's own simulators do, if the numbers of joints agree."""
    count, motors = len(setup.default_pose), setup.motors
    if motors is not None and len(scene.actuated) == count:
        matched = [scene.actuated[sorted(motors).index(motor)] for motor in motors]
    elif motors is not None and len(scene.actuated) == max(motors) + 1:
        matched = [scene.actuated[motor] for motor in motors]
    elif len(scene.actuated) == count:
        matched = sorted(scene.actuated)
    else:
        raise TruelagError(
            f"{scene.where}: its robot has {len(scene.actuated)} driven joints, and {setup.where} has {count} with "
            f"no names. Give a scene of the policy's robot, or {_NAMES_REMEDY}."
        )
    order = "joints" if motors is None else "actuators"
    assumptions.append(
        f"The export does not name its joints, so the robot's motors are taken to be in the order of the scene's "
        f"{order}. If they are not, {_NAMES_REMEDY}."
    )
    return matched
