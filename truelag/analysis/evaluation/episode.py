"""Run one episode of a checkpoint in MuJoCo, and measure it."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from truelag.analysis.evaluation.checkpoint.robot import Robot
from truelag.analysis.evaluation.checkpoint.sources import INSTALL_REMEDY
from truelag.analysis.evaluation.outcome import Outcome, Track
from truelag.analysis.evaluation.scenario import Scenario
from truelag.analysis.evaluation.timing import Schedule, Timing
from truelag.core.errors import optional_import
from truelag.core.stream import Floats, Ints

with optional_import("mujoco", "Running a checkpoint", INSTALL_REMEDY):
    import mujoco

_FALLEN_HEIGHT_SHARE = 0.55  # of the base's height above the robot's lowest part, at the start
_FALLEN_TILT_COSINE = 0.5
_SAMPLE_EVERY_S = 0.02
_FILM_AFTER_FALL_S = 0.6
_PUSH, _READ, _CALL, _APPLY, _SAMPLE = range(5)  # in their order within one physics step


class _Samples(NamedTuple):
    """Hold the robot's state at the moments at which it is measured, in rows."""

    orientations: Floats  # quaternions of the base
    velocities: Floats  # of the base, horizontal, in the world's frame
    torques: Floats


def run_episode(robot: Robot, scenario: Scenario, timing: Timing, *, film: bool = False) -> Outcome:
    """Simulate until the robot falls or the timing ends. With `film`, also keep the positions of its bodies."""
    model, dt_s, schedule = robot.model, timing.dt_s, Schedule.of(timing)
    data, sample_steps = _start(robot, scenario), _sample_steps(scenario.seed, timing)
    geoms, bodies = (np.flatnonzero(model.body_rootid[ids] == robot.base_body) for ids in (model.geom_bodyid, ...))
    tips = geoms[~np.isin(model.geom_bodyid[geoms], model.body_parentid)]  # a last limb ends in its geoms
    qpos, qvel, ctrl, forces, heights = data.qpos, data.qvel, data.ctrl, data.actuator_force, data.geom_xpos[:, 2]
    base, speed = qpos[robot.base_qpos :][:7], qvel[robot.base_dof :][:2]
    fallen_height = _FALLEN_HEIGHT_SHARE * (base[2] - heights[geoms].min())
    commands = scenario.commands_at(schedule.called.astype(float) * dt_s)
    samples = _Samples(*(np.zeros((len(sample_steps), size)) for size in (4, 2, model.nu)))
    states: dict[int, Any] = {}
    actions: list[Floats] = []
    frames: list[Floats] = []
    sampled, now, standing, fell_s, is_broken = schedule.sampled.tolist(), 0, 0, None, False
    for step, kind, index in _events(schedule, scenario, sample_steps, timing):
        if step > now:
            mujoco.mj_step(model, data, step - now)
            now = step
        if kind == _READ:
            states[step] = robot.read(data)
        elif kind == _CALL:
            action = robot.act(states[sampled[index]], commands[index])
            if not abs(action).max() < mujoco.mjMAXVAL:  # NaN too. MuJoCo would silently use zeros
                action, is_broken = ctrl.copy(), True
            actions.append(action)
        elif kind == _APPLY:
            ctrl[:] = actions[index]
        elif kind == _PUSH:
            speed += scenario.pushes[index]
        else:
            if film:
                frames.append(np.vstack((data.xpos[bodies], data.geom_xpos[tips])))
            if fell_s is None:
                samples.orientations[index], samples.velocities[index], samples.torques[index] = base[3:], speed, forces
                _, _, height, _, x, y, _ = base.tolist()
                standing = index + 1
                is_down = height - heights[geoms].min() < fallen_height or 1 - 2 * (x * x + y * y) < _FALLEN_TILT_COSINE
                has_diverged = data.time < (step - 0.5) * dt_s  # MuJoCo then starts again
                if is_down or is_broken or has_diverged:
                    fell_s = step * dt_s
            if fell_s is not None and step * dt_s >= fell_s + film * _FILM_AFTER_FALL_S:
                break
    times_s = sample_steps.astype(float) * dt_s
    metrics = _metrics(robot, scenario.commands_at(times_s[:standing]), samples, np.array(actions), timing.period_s)
    track = None
    if film:
        parents = np.searchsorted(bodies, np.append(model.body_parentid[bodies], model.geom_bodyid[tips]))
        ages_s = schedule.ages_s(timing)[sample_steps[: len(frames)] - 1]
        track = Track(times_s[: len(frames)], np.array(frames), parents, ages_s, fell_s)
    return Outcome(fell_s is not None, fell_s or len(timing.action_ns) * dt_s, metrics, track)


def _start(robot: Robot, scenario: Scenario) -> Any:
    """Reset the policy, and return MuJoCo's data for the scenario's starting state."""
    mujoco.set_mju_user_warning(lambda _: None)  # a divergence counts as a fall, and would write a log file
    robot.reset()
    data = mujoco.MjData(robot.model)
    data.qpos[:], data.ctrl[:] = robot.start_qpos, robot.start_ctrl
    data.qpos[robot.joint_qpos] += scenario.joint_offsets
    data.qvel[robot.base_dof :][:2] = scenario.base_velocity
    mujoco.mj_forward(robot.model, data)
    return data


def _sample_steps(seed: int, timing: Timing) -> Ints:
    """Return one random physics step in each short span.

    Torques peak just after each new action, so samples at a fixed rate would be biased by the delay.
    """
    span = max(round(_SAMPLE_EVERY_S / timing.dt_s), 1)
    starts = np.arange(0, len(timing.action_ns) - span + 1, span)
    return starts + np.random.default_rng([seed, 1]).integers(span, size=len(starts)) + 1


def _events(schedule: Schedule, scenario: Scenario, sample_steps: Ints, timing: Timing) -> list[list[int]]:
    """Return the step, the kind and the index of everything that interrupts the physics, in order."""
    push_steps = np.rint(scenario.push_times_s / timing.dt_s).astype(np.int64)
    by_kind = (push_steps, np.unique(schedule.sampled), schedule.called, schedule.applied, sample_steps)
    events = np.vstack(
        [np.column_stack((at, np.full(len(at), kind), np.arange(len(at)))) for kind, at in enumerate(by_kind)]
    )
    events = events[events[:, 0] <= len(timing.action_ns)]
    ordered: list[list[int]] = events[np.argsort(events[:, 0], kind="stable")].tolist()
    return ordered


def _metrics(robot: Robot, commands: Floats, samples: _Samples, actions: Floats, period_s: float) -> dict[str, float]:
    """Return the metrics of an episode up to its fall. `commands` has a row for each sample up to there."""
    orientations, velocities, torques = (rows[: len(commands)] for rows in samples)
    w, x, y, z = orientations.T
    heading = np.arctan2(2 * (w * z + x * y), 1 - 2 * (y * y + z * z))
    local = (velocities[:, 0] + 1j * velocities[:, 1]) * np.exp(-1j * heading)  # forward, and to the left
    wanted = (commands[:, 0] + 1j * commands[:, 1]) * robot.takes_command
    changes = np.diff(actions[:, robot.actuators], axis=0, prepend=robot.start_ctrl[None, robot.actuators])
    return {
        "speed_mps": float(local.real.mean()),
        "tracking_error_mps": _rms(np.abs(local - wanted)),
        "action_rate_radps": _rms(changes) / period_s,
        "effort_nm": _rms(torques[:, robot.actuators]),
    }


def _rms(values: Floats) -> float:
    return float(np.sqrt(np.mean(np.square(values))))
