"""Check the recipe for unitree_rl_lab, through the calls that its scripts make. in_isaaclab.py runs these checks.

That repository is not a package. Its G1 tasks are rebuilt here on Isaac Lab's G1, with the same kinds of term.
"""

import sys
import types

import gymnasium as gym
import pytest
import torch
import yaml
from in_isaaclab_tasks import (
    EXACT,
    ROUND_TRIP,
    build,
    first_step_output,
    load,
    profile,
    run_recipe,
    step,
    through_hydra,
)
from isaaclab.envs import mdp
from isaaclab.managers import ObservationGroupCfg, ObservationTermCfg
from isaaclab.utils.configclass import configclass
from isaaclab.utils.io import dump_yaml
from isaaclab.utils.noise import UniformNoiseCfg
from isaaclab_tasks.utils import load_cfg_from_registry

from truelag import Profile, TruelagWarning
from truelag.injectors.isaaclab import delay_action, delay_observation, delay_task

TASK = "Unitree-G1-29dof-Velocity"


def gait_phase(env, period):
    return (env.episode_length_buf[:, None] * env.step_dt % period).float()


def motion_anchor_ori_b(env, command_name):
    return env.scene["robot"].data.root_quat_w.clone()


@configclass
class Group(ObservationGroupCfg):
    history_length = 5
    base_ang_vel = ObservationTermCfg(func=mdp.base_ang_vel, scale=0.2, noise=UniformNoiseCfg(n_min=-0.2, n_max=0.2))
    velocity_commands = ObservationTermCfg(func=mdp.generated_commands, params={"command_name": "base_velocity"})
    joint_pos_rel = ObservationTermCfg(func=mdp.joint_pos_rel, clip=(-1e6, 1e6))
    last_action = ObservationTermCfg(func=mdp.last_action)
    gait_phase = ObservationTermCfg(func=gait_phase, params={"period": 0.8})


@configclass
class Observations:
    policy = Group()
    critic = Group(concatenate_terms=False)


@configclass
class Actions:
    JointPositionAction = mdp.JointPositionActionCfg(asset_name="robot", joint_names=[".*"], scale=0.25)


@configclass
class RobotEnvCfg(type(load())):
    def __post_init__(self):
        super().__post_init__()
        self.actions, self.observations = Actions(), Observations()


@configclass
class RobotPlayEnvCfg(RobotEnvCfg):
    def __post_init__(self):
        super().__post_init__()
        self.scene.num_envs = 32


def deployment(env):
    """Return, as YAML, all that the repository's exporter reads of the live terms."""
    found = {}
    for name, term in env.action_manager._terms.items():
        found[name] = [term.cfg.copy().to_dict(), term._scale, term._offset.tolist(), term._joint_ids, term.action_dim]
    manager = env.observation_manager
    for name, term in zip(manager.active_terms["policy"], manager._group_obs_term_cfgs["policy"]):
        copied = term.copy()
        copied.scale = None if term.scale is None else term.scale.tolist()
        found[name] = [copied.to_dict(), list(term.func(env, **term.params).shape)]
    return yaml.dump(found)


def check_the_recipe_for_unitree():
    package, module = types.ModuleType("g1"), types.ModuleType("g1.velocity_env_cfg")
    sys.modules.update({one.__name__: one for one in (package, module)})
    vars(module).update(configclass=configclass, RobotEnvCfg=RobotEnvCfg, RobotPlayEnvCfg=RobotPlayEnvCfg)
    package.gym = gym
    gym.register(TASK, "isaaclab.envs:ManagerBasedRLEnv", kwargs={"env_cfg_entry_point": RobotEnvCfg})
    run_recipe("unitree_rl_lab", package, module)

    plain, delayed = (build(through_hydra(task, ROUND_TRIP), named=False) for task in (TASK, f"{TASK}-Delayed"))
    dump_yaml("./env.yaml", delayed.cfg)
    assert deployment(delayed) == deployment(plain)
    assert "left alone: velocity_commands, last_action, gait_phase" in first_step_output(delayed)
    assert deployment(delayed) == deployment(plain)
    assert delayed.single_observation_space == plain.single_observation_space
    assert delayed.single_action_space == plain.single_action_space

    env = build(load_cfg_from_registry(f"{TASK}-Delayed", "play_env_cfg_entry_point"))
    seen = env.step(torch.zeros(3, 4))[0]
    assert (seen["policy"]["joint_pos_rel"][:, -1] < seen["critic"]["joint_pos_rel"][:, -1]).all()

    cfg = RobotEnvCfg()
    cfg.actions.JointPositionAction = delay_action(cfg.actions.JointPositionAction, "lab.json", "action")
    policy = cfg.observations.policy
    policy.base_ang_vel = delay_observation(policy.base_ang_vel, "lab.json", "observation", interpolate=True)
    assert deployment(build(cfg, named=False)) == deployment(plain)


def check_that_history_stacks_what_arrived():
    """While messages are lost, the history repeats the last one to arrive."""
    lost = [float("nan") if 9 <= count <= 18 else 0.0 for count in range(100)]
    source = Profile.from_delays({"observation": lost, "action": [0.0] * 100}, period=0.005)
    env = build(delay_task(RobotEnvCfg(), source, start=0.0, **EXACT))
    history = [step(env) for _ in range(5)][-1]["joint_pos_rel"][0, ::4] % 1000
    assert history.tolist() == [4, 8, 8, 8, 20]


def check_a_mimic_task():
    def mimic(**choice):
        cfg = RobotEnvCfg()
        term = ObservationTermCfg(func=motion_anchor_ori_b, params={"command_name": "motion"})
        cfg.observations.policy.motion_anchor_ori_b = term
        return build(delay_task(cfg, profile(), **choice, **EXACT))

    with pytest.warns(TruelagWarning, match=r"motion_anchor_ori_b.* with a command"):
        assert step(mimic())["motion_anchor_ori_b"][0, -1] == 1004
    assert step(mimic(exclude=["motion_anchor_ori_b"]))["motion_anchor_ori_b"][0, -1] == 1004
    assert step(mimic(include=["motion_anchor_ori_b"]))["motion_anchor_ori_b"][0, -1] == 1003
