"""Compare with what mjlab itself computed for the same states. record_mjlab.py recorded those."""

import dataclasses
import json
import runpy
from pathlib import Path

import numpy as np
import pytest
from checkpoints import load, standing, walk, write_linear_onnx

from truelag import Profile, TruelagError

HERE = Path(__file__).parent
RECORDED = json.loads((HERE / "mjlab_go1.json").read_text())


@pytest.fixture
def robots(mujoco, extra):
    return Path(extra("mjlab").__file__).parent / "asset_zoo/robots"


@pytest.fixture
def export(robots, tmp_path):
    """Return a function that writes a run's folder with mjlab's own writers, and loads it on mjlab's own Go1."""
    from mjlab.rl.exporter_utils import attach_metadata_to_onnx
    from mjlab.utils.os import dump_yaml

    def export(config=None, hook=None, **changes):
        path = write_linear_onnx(tmp_path / "run/run.onnx", RECORDED["inputs"], 12)
        attach_metadata_to_onnx(str(path), {**RECORDED["metadata"], **changes})
        if config:
            dump_yaml(path.parent / "params/env.yaml", dataclasses.asdict(config))
        return load(path.parent, robots / "unitree_go1/xmls/go1.xml", hook=hook)

    return export


@pytest.fixture
def config(robots):
    return runpy.run_path(str(HERE / "record_mjlab.py"))["go1_config"]()


@pytest.mark.parametrize("with_env_yaml", [False, True])
def test_targets_and_motors_are_mjlabs(export, config, with_env_yaml):
    robot = export(config if with_env_yaml else None)
    data = standing(robot)
    for step in RECORDED["steps"]:
        data.qpos, data.qvel = step["qpos"], step["qvel"]
        assert robot.act(robot.read(data), step["command"]) == pytest.approx(step["targets"], abs=0.002)
    assert robot.model.dof_armature == pytest.approx(RECORDED["armature"], rel=0.001)
    assert robot.model.actuator_forcerange[:, 1] == pytest.approx(RECORDED["torque_limits"], rel=0.01)
    assert robot.takes_command
    assert ["50 Hz" in one for one in robot.assumptions] == [True] * (not with_env_yaml)
    assert (robot.command_ranges is not None) == with_env_yaml


def test_a_run_that_was_trained_with_delay_is_read_as_one_without(export, config, tmp_path):
    from truelag.injectors.mjlab import delay_task

    Profile.from_delays({"action": [0.01], "observation": [0.01]}, period=1).save(tmp_path / "lab.json")
    robot, step = export(delay_task(config, tmp_path / "lab.json")), RECORDED["steps"][0]
    data = standing(robot)
    data.qpos, data.qvel = step["qpos"], step["qvel"]
    assert robot.act(robot.read(data), step["command"]) == pytest.approx(step["targets"], abs=0.002)
    config.actions["joint_pos"].action.use_default_offset = False
    with pytest.raises(TruelagError, match="use_default_offset"):
        export(config)


def test_env_yaml_gives_the_period_the_ranges_and_what_each_term_computes(export, config):
    config.decimation, config.commands["twist"].ranges.lin_vel_y = 2, (-0.1, 0.2)
    robot = export(config)
    assert (robot.period_s, *robot.command_ranges[1]) == (0.01, -0.1, 0.2)
    config.observations["actor"].terms["joint_pos"].func = json.loads
    with pytest.raises(TruelagError, match=r"unknown observation term 'joint_pos' \(computed by 'loads'\)"):
        export(config)
    config.actions["joint_pos"].use_default_offset = False
    with pytest.raises(TruelagError, match=r"actions\.joint_pos\.use_default_offset is False"):
        export(config)


def test_the_command_of_another_task_is_not_taken_for_a_velocity(export):
    with pytest.raises(TruelagError, match="unknown observation term 'command'"):
        export(command_names=["motion"])


def test_the_gains_of_explicit_actuators_come_from_a_hook(export, write):
    motors = {"joint_stiffness": [1.0] * 12, "joint_damping": [-0.0] * 12}
    with pytest.raises(TruelagError, match=r'joint_stiffness .* SETUP = \{"stiffness"'):
        export(**motors)
    robot = export(hook=write('SETUP = {"stiffness": 30, "damping": 1}', "hook.py"), **motors)
    assert np.all(robot.model.actuator_gainprm[:, 0] == 30)


def test_unitrees_policy_walks_on_mjlabs_g1_which_has_no_floor_actuators_or_armature(g1, robots):
    robot = load(g1[0], robots / "unitree_g1/xmls/g1.xml")
    forward, _, height = walk(robot, 4)
    assert forward > 1.5
    assert height > 0.7
    assert ["torque limit" in robot.assumptions[0], "armature" in robot.assumptions[1]] == [True, True]
