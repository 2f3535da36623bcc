"""Make checkpoints as the training projects export them, and walk them with no delay."""

import warnings

import numpy as np


def load(policy, model, config=None, hook=None):
    from truelag.analysis.evaluation.checkpoint.loading import load_robot
    from truelag.analysis.evaluation.checkpoint.sources import Sources

    return load_robot(Sources(policy, model, config, hook))


def standing(robot):
    """Reset the robot, and return its data in the starting pose."""
    import mujoco

    robot.reset()
    data = mujoco.MjData(robot.model)
    data.qpos[:], data.ctrl[:] = robot.start_qpos, robot.start_ctrl
    return data


def walk(robot, seconds=20.0, command=(0.5, 0, 0)):
    """Return the base's position after a walk with no delay."""
    import mujoco

    data = standing(robot)
    for _ in range(round(seconds / robot.period_s)):
        data.ctrl[:] = robot.act(robot.read(data), np.array(command))
        mujoco.mj_step(robot.model, data, round(robot.period_s / robot.model.opt.timestep))
    return data.qpos[robot.base_qpos : robot.base_qpos + 3].copy()


def write_motion_pt(corpus, path):
    """Write the corpus's 12-joint G1 walker as TorchScript, with the interface of unitree_rl_gym's motion.pt."""
    import torch

    class Walker(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.memory = torch.nn.LSTM(47, 64)
            self.actor = torch.nn.Sequential(torch.nn.Linear(64, 32), torch.nn.ELU(), torch.nn.Linear(32, 12))
            self.register_buffer("hidden_state", torch.zeros(1, 1, 64))
            self.register_buffer("cell_state", torch.zeros(1, 1, 64))

        def forward(self, observation):
            output, state = self.memory(observation[None], (self.hidden_state, self.cell_state))
            self.hidden_state.copy_(state[0])
            self.cell_state.copy_(state[1])
            return self.actor(output[0])

        @torch.jit.export
        def reset_memory(self):
            self.hidden_state.zero_()
            self.cell_state.zero_()

    walker, weights = Walker(), np.load(corpus / "g1/g1_policy.npz")
    for name, parameter in walker.named_parameters():
        parameter.data = torch.from_numpy(weights[name])
    save_script(walker, path)
    return path


def save_script(module, path):
    import torch

    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        torch.jit.script(module).save(str(path))
    return path
