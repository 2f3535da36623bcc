"""Fuzz the readers of a checkpoint's YAML file and metadata, as far as its first observation."""

from __future__ import annotations

import json
from pathlib import Path

import numpy as np
from checkpoints import go2_config

from truelag.analysis.evaluation.checkpoint.formats import gather_setup
from truelag.analysis.evaluation.checkpoint.hook import Hook
from truelag.analysis.evaluation.checkpoint.observation import Observation
from truelag.analysis.evaluation.checkpoint.terms import IMU_TERMS, Inputs, build_term, check_known

_METADATA = b"""joint_names=hip,knee
joint_stiffness=15.895,35.764
joint_damping=1.012,2.277
default_joint_pos=0.100,-1.800
action_scale=0.373,0.249
command_names=twist
observation_names=base_lin_vel,joint_pos,command,phase
observation_terms_scale=1.000,0.050,2.000;2.000;0.250,1.000
observation_terms_clip=-inf;inf,-2.000;2.000,-inf;inf,-inf;inf
observation_terms_history_length=0.000,3.000,0.000,0.000"""
_DEPLOY = b"""joint_ids_map: [2, 0]
step_dt: 2e-2
stiffness: &gains [20, 0, 40]
damping: *gains
default_joint_pos: [0.1, -1.8]
commands: {base_velocity: {ranges: {lin_vel_x: [-1, 1], lin_vel_y: [0, 0], ang_vel_z: [-1, 1], heading: null}}}
actions:
  JointPositionAction: {clip: [[-1, 1], [-2, 0]], joint_ids: !!python/object/apply:builtins.slice [null, null, null]}
observations:
  history:
    use_gym_history: true
    joint_pos_rel: {params: {asset_cfg: {joint_ids: [1]}}, clip: [-5, 5], scale: [0.5], history_length: 5}
    gait_phase: {params: {period: 0.6}, history_length: 5}
"""
_GYM = b"""{kps: [100, 40], kds: [2, 2], default_angles: [0, 0.3], num_actions: 2, num_obs: 17, action_scale: 0.25,
ang_vel_scale: 0.25, dof_pos_scale: 1.0, dof_vel_scale: 0.05, cmd_scale: [2.0, 2.0, 0.25], TIMING}"""
_ENV = b"""decimation: 4
sim: {mujoco: {timestep: 0.005}}
actions: {joint_pos: {clip: null, use_default_offset: true}}
commands: {twist: {ranges: {lin_vel_x: &range !!python/tuple [-1, 1], lin_vel_y: *range, ang_vel_z: *range}}}
observations:
  actor:
    terms:
      base_lin_vel: {func: !!python/name:mdp.builtin_sensor '', params: {sensor_name: robot/imu_lin_vel}}
      joint_pos: {func: !!python/name:mdp.joint_pos_rel ''}
      command: {func: !!python/name:mdp.generated_commands '', params: {command_name: twist}}
      phase: {func: !!python/name:mdp.phase '', params: {period: 0.6}}
"""


def yaml_files() -> list[bytes]:
    """Return a valid file of each kind."""
    timings = (
        b"simulation_dt: 0.002, control_decimation: 10",
        b"control_dt: 0.02, leg_joint2motor_idx: [7, 3], max_cmd: [1, 1, 1]",
    )
    return [_DEPLOY, _ENV, json.dumps(go2_config()).encode(), *(_GYM.replace(b"TIMING", one) for one in timings)]


def metadata_texts() -> list[bytes]:
    """Return valid metadata, as lines of KEY=VALUE."""
    return [_METADATA]


def read_yaml_file(data: bytes, folder: Path) -> None:
    """Read the input as the configuration of a network with valid metadata."""
    (folder / "config.yaml").write_bytes(data)
    _observe(_METADATA, folder / "config.yaml")


def read_metadata(data: bytes, folder: Path) -> None:
    """Read the input as the metadata of a network with no configuration."""
    _observe(data, None)


def _observe(metadata: bytes, config: Path | None) -> None:
    hook, fields = Hook(None), dict(line.partition("=")[::2] for line in metadata.decode(errors="replace").split("\n"))
    _, setup = gather_setup(Path("policy.onnx"), fields, config, hook, [])
    check_known(setup, hook)
    vector, pose, action = np.ones(3), setup.default_pose, np.ones(len(setup.actions.joints))
    now = Inputs(np.ones(4), *[vector] * 3, pose, pose, dict.fromkeys(IMU_TERMS, vector), pose, vector, action, 1.0)
    for group in setup.groups.values():
        Observation(group, [build_term(term, setup, hook, []) for term in group.terms], now)(now)
