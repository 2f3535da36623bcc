"""Run by test_isaaclab.py with one release of Isaac Lab on the path.

Its environment's own step and resets, its action and observation managers, its joint action and its configurations are
real. Isaac Sim is not: its modules, the scene and the simulation are mocks.
"""

import importlib.abc
import importlib.machinery
import sys
import warnings
from unittest.mock import MagicMock

import pytest
import torch

ABSENT = ("carb", "isaacsim", "isaaclab_contrib", "omni", "pxr", "usdrt", "h5py", "hid", "toml", "flatdict")


class Anything(MagicMock):
    def _get_child_mock(self, **options):
        return Anything(__name__="anything", **options)


class Absent(importlib.abc.MetaPathFinder, importlib.abc.Loader):
    def find_spec(self, name, path, target=None):
        return importlib.machinery.ModuleSpec(name, self, is_package=True) if name.partition(".")[0] in ABSENT else None

    def create_module(self, spec):
        return Anything(__spec__=spec, __name__=spec.name, __path__=[])

    def exec_module(self, module):
        pass


sys.meta_path.append(Absent())

from isaaclab.envs.manager_based_rl_env import ManagerBasedRLEnv  # noqa: E402
from isaaclab.envs.mdp.actions.actions_cfg import JointEffortActionCfg  # noqa: E402
from isaaclab.managers import ActionManager, ObservationGroupCfg, ObservationManager, ObservationTermCfg  # noqa: E402
from isaaclab.utils.configclass import configclass  # noqa: E402

from truelag import TruelagError  # noqa: E402
from truelag.injectors.isaaclab import age, delay_action, delay_observation, randomise  # noqa: E402

PROFILE = sys.argv[1]


def steps_so_far(env):
    return torch.full((env.num_envs, 1), float(env.common_step_counter))


def make(at_once=False):
    @configclass
    class Actions:
        effort = delay_action(
            JointEffortActionCfg(asset_name="robot", joint_names=[".*"], scale=2.0), PROFILE, "action"
        )

    @configclass
    class Probe(ObservationGroupCfg):
        concatenate_terms = False
        counter = delay_observation(ObservationTermCfg(func=steps_so_far), PROFILE, "observation", scale=(1.0, 1.0))
        observation = ObservationTermCfg(func=age, params={"channel": "observation"})
        action = ObservationTermCfg(func=age, params={"channel": "action"})

    @configclass
    class Observations:
        probe = Probe()

    actions, observations = Actions(), Observations()
    for cfg in (actions, observations):
        cfg.from_dict(cfg.to_dict())  # as Hydra does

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
    vars(env).update(episode_length_buf=torch.zeros(3), _physics_handles_decimation=at_once, render_enabled=False)

    robot, env.efforts = env.scene["robot"], []
    robot.num_joints = 1
    robot.find_joints.return_value = MagicMock(torch=torch.tensor([0]), __len__=lambda _: 1), ["knee"]
    robot.set_joint_effort_target = lambda target, joint_ids: env.efforts.append(target[:, 0].tolist())
    robot.set_joint_effort_target_index = robot.set_joint_effort_target
    env.action_manager = ActionManager(actions, env)
    env.observation_manager = ObservationManager(observations, env)
    env._reset_idx(torch.arange(3))
    env.observation_manager.compute(update_history=True)
    return env


def lags(env, action=0.0):
    seen = env.step(torch.full((3, 1), action))[0]["probe"]
    assert torch.allclose(seen["observation"], (env.common_step_counter - seen["counter"]) * 0.02)
    return (env.common_step_counter - seen["counter"]).flatten().tolist()


MANAGERS = ("recorder", "termination", "reward", "command", "event", "curriculum")
warnings.filterwarnings("error", module="truelag|__main__")

env = make()
assert [lags(env, count) for count in (1.0, 2.0, 3.0)] == [[1, 1, 1], [2, 2, 2], [2, 2, 2]]
assert [efforts[0] for efforts in env.efforts] == [2] * 7 + [4] * 4 + [6]
assert env.observation_manager.compute()["probe"]["action"].flatten().tolist() == pytest.approx([0.015] * 3)

randomise(env, scale=0.5)
env.termination_manager.compute.return_value = torch.tensor([False, True, False])
assert lags(env, 4.0) == [2, 0, 2]
env.termination_manager.compute.return_value = torch.zeros(3, dtype=torch.bool)
assert [lags(env, 5.0), lags(env, 6.0)] == [[2, 1, 2], [2, 1, 2]]
assert env.efforts[16] == [8, 10, 8]

with pytest.warns(UserWarning, match="rounding up to steps of 20 ms"):
    env = make(at_once=True)
if "steps_per_call" in ManagerBasedRLEnv.step.__code__.co_varnames:
    assert [lags(env, count) for count in (1.0, 2.0, 3.0)][-1] == [2, 2, 2]
    assert [efforts[0] for efforts in env.efforts] == [2, 2, 4]
else:
    lags(env)
    with pytest.raises(TruelagError, match="applied 4 times in a step"):
        lags(env)
print("All is well.")
