"""Check the adapter against the release of Isaac Lab that is on the path. test_isaaclab.py runs this script.

The environment's step and resets, its action and observation managers, its joint action and its configurations are
real. Isaac Sim's modules, the scene and the simulation are mocks. It then runs the checks of whole tasks, in
in_isaaclab_tasks.py and in_isaaclab_unitree.py, so that Isaac Lab is imported only once.

Usage: in_isaaclab.py VERSION FOLDER..., where each FOLDER holds a truelag release's stored files. With `--write` after
one FOLDER, the script stores the configurations there instead.
"""

import os
import pickle
import shutil
import sys
import tempfile
import warnings
from pathlib import Path
from unittest.mock import MagicMock

import in_isaaclab_tasks
import in_isaaclab_unitree
import isaac_mocks  # noqa: F401
import pytest
import torch
from isaaclab.actuators import DelayedPDActuator, DelayedPDActuatorCfg
from isaaclab.envs.manager_based_rl_env import ManagerBasedRLEnv
from isaaclab.envs.mdp.actions.actions_cfg import JointEffortActionCfg
from isaaclab.managers import (
    ActionManager,
    CurriculumTermCfg,
    ObservationGroupCfg,
    ObservationManager,
    ObservationTermCfg,
)
from isaaclab.utils.configclass import configclass
from isaaclab.utils.io import dump_yaml, load_yaml
from isaaclab.utils.types import ArticulationActions

from truelag import Profile, TruelagError, TruelagWarning
from truelag.analysis.profiling.export.advice import built_in_delay, replay_code
from truelag.core.training.advice import advise
from truelag.core.training.control_loop import control_loop
from truelag.injectors.isaaclab import age, delay_action, delay_observation, ramp, randomise

MANAGERS = ("recorder", "termination", "reward", "command", "event", "curriculum")


def steps_so_far(env):
    return torch.full((env.num_envs, 1), float(env.common_step_counter))


@configclass
class Actions:
    effort: object = None


@configclass
class Probe(ObservationGroupCfg):
    concatenate_terms = False
    counter: object = None
    observation: object = None
    action: object = None


@configclass
class Observations:
    probe: object = None


@configclass
class Config:
    actions: object = None
    observations: object = None
    ramp: object = None


def make_config(action_channel="action"):
    """Return delayed terms that read lab.json in the working directory."""
    effort = JointEffortActionCfg(asset_name="robot", joint_names=[".*"], scale=2.0)
    probe = Probe(
        counter=delay_observation(ObservationTermCfg(func=steps_so_far), "lab.json", "observation", scale=(1.0, 1.0)),
        observation=ObservationTermCfg(func=age, params={"channel": "observation"}),
        action=ObservationTermCfg(func=age, params={"channel": "action"}),
    )
    return Config(
        actions=Actions(effort=delay_action(effort, "lab.json", action_channel)),
        observations=Observations(probe=probe),
        ramp=CurriculumTermCfg(func=ramp, params={"steps": 100}),
    )


def make_env(config, one_physics_call=False):
    env = ManagerBasedRLEnv.__new__(ManagerBasedRLEnv)
    for name in ("sim", "scene", "cfg", *(f"{kind}_manager" for kind in MANAGERS)):
        setattr(env, name, MagicMock())
    env.cfg.configure_mock(decimation=4, seed=None, compute_final_obs=True, num_rerenders_on_reset=0)
    env.cfg.sim.configure_mock(dt=0.005, render_interval=4)
    env.sim.configure_mock(device="cpu", **{"consume_reset_request.return_value": False})
    env.scene.num_envs, env.recorder_manager.active_terms = 3, ["so that observations are computed twice"]
    for kind in MANAGERS:
        getattr(env, f"{kind}_manager").reset.return_value = {}
    env.termination_manager.compute.return_value = torch.zeros(3, dtype=torch.bool)
    vars(env).update(_is_closed=True, _sim_step_counter=0, common_step_counter=0, extras={}, video_recorders=[])
    vars(env).update(episode_length_buf=torch.zeros(3), render_enabled=False)
    env._physics_handles_decimation = one_physics_call

    robot, env.efforts = env.scene["robot"], []
    robot.num_joints = 1
    robot.find_joints.return_value = MagicMock(torch=torch.tensor([0]), __len__=lambda _: 1), ["knee"]
    robot.set_joint_effort_target = lambda target, joint_ids: env.efforts.append(target[:, 0].tolist())
    robot.set_joint_effort_target_index = robot.set_joint_effort_target
    env.action_manager = ActionManager(config.actions, env)
    env.observation_manager = ObservationManager(config.observations, env)
    env._reset_idx(torch.arange(3))
    env.observation_manager.compute(update_history=True)
    return env


def lags(env, action=0.0):
    """Take a step, and return how many steps late each environment's counter is."""
    seen = env.step(torch.full((3, 1), action))[0]["probe"]
    assert torch.allclose(seen["observation"], (env.common_step_counter - seen["counter"]) * 0.02)
    return (env.common_step_counter - seen["counter"]).flatten().tolist()


def check_delays_and_resets(config):
    env = make_env(config)
    assert [lags(env, count) for count in (1.0, 2.0, 3.0)] == [[1, 1, 1], [2, 2, 2], [2, 2, 2]]
    assert [efforts[0] for efforts in env.efforts] == [2] * 7 + [4] * 4 + [6]
    assert env.observation_manager.compute()["probe"]["action"].flatten().tolist() == pytest.approx([0.015] * 3)

    randomise(env, scale=0.5)
    env.termination_manager.compute.return_value = torch.tensor([False, True, False])
    assert lags(env, 4.0) == [2, 0, 2]
    env.termination_manager.compute.return_value = torch.zeros(3, dtype=torch.bool)
    assert [lags(env, 5.0), lags(env, 6.0)] == [[2, 1, 2], [2, 1, 2]]
    assert env.efforts[16] == [8, 10, 8]
    assert config.ramp.func(env, None, **config.ramp.params) == 0.06


def check_one_physics_call(config):
    with pytest.warns(UserWarning, match="rounding up to steps of 20 ms"):
        env = make_env(config, one_physics_call=True)
    if "steps_per_call" in ManagerBasedRLEnv.step.__code__.co_varnames:
        assert [lags(env, count) for count in (1.0, 2.0, 3.0)][-1] == [2, 2, 2]
        assert [efforts[0] for efforts in env.efforts] == [2, 2, 4]
    else:
        lags(env)
        with pytest.raises(TruelagError, match="applied 4 times in a step"):
            lags(env)


def check_recommendation(folder):
    """Run the code that `truelag export` recommends, and check the delays that it gives."""
    path = Path(folder, "steady.json")
    for name in ("observation", "imu"):  # the user has to choose the second, and then gets code for single terms
        profile = Profile.from_delays({"action": [0.011], name: [0.03]}, period=1)
        profile.save(path)
        advice = advise(control_loop(profile, profile[name], "observation"), {"inference": 8_000_000})
        low, high = advice.replay_options["offset"]
        exec(replay_code(advice, "isaaclab", str(path)), {"self": (config := in_isaaclab_tasks.load())})
        env = in_isaaclab_tasks.build(in_isaaclab_tasks.through_hydra(config))
        added = 0.005 * in_isaaclab_tasks.action_lag(env) - 0.011  # rounded up to a physics step
        assert low <= added < high + 0.005, added
        seen = in_isaaclab_tasks.lags(env)
        added = 0.005 * torch.tensor([seen[term] for term in in_isaaclab_tasks.SENSORS[1:]]) - 0.03
        assert ((low <= added) & (added < high + 0.005)).all(), added

    usage = built_in_delay(advice, "isaaclab", 0.005)[1].usage
    fields = 'joint_names_expr=[".*"], stiffness=1.0, damping=0.0, effort_limit=1e3, velocity_limit=1e3'
    cfg = eval(usage.replace("...", fields), {"DelayedPDActuatorCfg": DelayedPDActuatorCfg})
    actuator, zeros = DelayedPDActuator(cfg, ["knee"], slice(None), 2000, "cpu"), torch.zeros(2000, 1)
    actuator.reset(slice(None))
    for count in range(60):
        effort = actuator.compute(ArticulationActions(zeros + count, zeros, zeros), zeros, zeros).joint_efforts
    delays = (count - effort) * 0.005
    assert [delays.min(), delays.max()] == pytest.approx(advice.range_s, abs=0.005)


def through_hydra(config):
    config.from_dict(config.to_dict())
    return config


def write_config(stem):
    dump_yaml(f"./{stem}.yaml", make_config())
    Path(f"{stem}.pickle").write_bytes(pickle.dumps(make_config(), protocol=4))


def check_stored_config(stem):
    """Check that a release's YAML and pickle both load and work, and that today's YAML is the same."""
    check_delays_and_resets(pickle.loads(Path(f"{stem}.pickle").read_bytes()))
    config = make_config(action_channel="fine")  # the file must put this right
    config.from_dict(load_yaml(f"{stem}.yaml"))
    check_delays_and_resets(config)
    with tempfile.TemporaryDirectory() as folder:
        dump_yaml(f"{folder}/today.yaml", make_config())
        assert Path(folder, "today.yaml").read_text() == Path(f"{stem}.yaml").read_text()


if __name__ == "__main__":
    warnings.filterwarnings("error", module="truelag|__main__")
    warnings.filterwarnings("error", category=TruelagWarning)
    version, *folders = sys.argv[1:]
    if folders[-1] == "--write":
        os.chdir(folders[0])
        write_config(f"isaaclab-{version}")
        sys.exit()
    for folder in folders:
        os.chdir(folder)
        check_stored_config(f"isaaclab-{version}")
    with tempfile.TemporaryDirectory() as folder:
        shutil.copy("lab.json", folder)
        os.chdir(folder)  # Hydra writes its logs here
        check_delays_and_resets(through_hydra(make_config()))
        check_one_physics_call(through_hydra(make_config()))
        check_recommendation(folder)
        os.environ["XDG_CACHE_HOME"] = folder
        in_isaaclab_tasks.profile().save("lab.json")
        for name, check in {**vars(in_isaaclab_tasks), **vars(in_isaaclab_unitree)}.items():
            if name.startswith("check_"):
                check()
    print("All is well.")
