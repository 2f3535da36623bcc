"""Run the manual's recipes, from registering to exporting. test_legged_gym.py runs this script on Python 3.8."""

import sys
import warnings

import in_legged_gym_tasks as tasks
import torch

from truelag import Profile

warnings.simplefilter("error")
JOINT_VELOCITY = {"a1_delayed": 24, "g1_delayed": 21, "humanoid_delayed": 4 * 47 + 17}  # its column

for given in ("lab.json", Profile.load("lab.json")):
    registry = tasks.TaskRegistry()
    for code in sys.argv[1:]:
        exec(code, {**vars(tasks), "task_registry": registry})
    assert list(registry) == list(JOINT_VELOCITY)
    for name, column in JOINT_VELOCITY.items():
        cfg, train_cfg = registry.get_cfgs(name)
        assert train_cfg.runner.experiment_name == name
        cfg.timing.profile = given
        _, actor = tasks.train(registry, name)
        env = tasks.play(registry, name, actor, "policy_1.pt")
        assert env.dof_vel[0, 0] - env.obs_buf[0, column] * 16 == round(0.005 / cfg.sim.dt)
        forces, late = torch.cat(env.gym.forces)[:, 0], round(0.01 / cfg.sim.dt)
        assert int(forces.nonzero()[0]) == cfg.control.decimation + late  # the reset's step has no action
        assert torch.equal(torch.jit.load("policy_1.pt")(env.obs_buf), actor(env.obs_buf))
print("All is well on", *sys.version_info[:2])
