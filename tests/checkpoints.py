"""Make checkpoints as the training projects export them, and walk them with no delay."""

import json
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


def weights_for(inputs, outputs):
    """Return a dense matrix, so that each action of a linear policy depends on every observation."""
    return np.random.RandomState(0).uniform(-1, 1, (inputs, outputs)).astype(np.float32) / inputs**0.5


def write_linear_onnx(path, inputs, outputs, metadata=None, **save_options):
    """Write the policy `observation @ weights_for(...)`. `inputs` is a size, or a size for each named input."""
    import onnx
    from onnx import helper

    sizes = inputs if isinstance(inputs, dict) else {"obs": inputs}
    graph = helper.make_graph(
        [
            helper.make_node("Concat", list(sizes), ["all"], axis=1),
            helper.make_node("MatMul", ["all", "w"], ["actions"]),
        ],
        "policy",
        [helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, [1, size]) for name, size in sizes.items()],
        [helper.make_tensor_value_info("actions", onnx.TensorProto.FLOAT, [1, outputs])],
        [onnx.numpy_helper.from_array(weights_for(sum(sizes.values()), outputs), "w")],
    )
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 13)], ir_version=8)
    helper.set_model_props(model, metadata or {})
    path.parent.mkdir(parents=True, exist_ok=True)
    onnx.save(model, path, **save_options)
    return path


def quadruped_xml(legs=("FL", "FR", "RL", "RR"), parts=("hip", "thigh", "calf"), actuators="", more=""):
    """Return a small robot with no floor. With the default legs, its joints are in the order of a Go2's tree."""
    chains = ""
    for leg in legs:
        place = f"{0.2 if leg[0] == 'F' else -0.2} {0.1 if leg[1] == 'L' else -0.1} 0"
        for part in parts:
            limits = 'range="-2.7 -0.8"' if part == "calf" else ""
            chains += f'<body pos="{place}"><joint name="{leg}_{part}_joint" axis="0 1 0" armature=".01" {limits}/>'
            chains, place = chains + '<geom size=".02" mass=".2"/>', "0 0 -.1"
        chains += "</body>" * len(parts)
    trunk = f'<body pos="0 0 1"><freejoint/><geom size=".05" mass="2"/>{chains}</body>'
    sections = f"<worldbody>{trunk}</worldbody><actuator>{actuators}</actuator>{more}"
    return f'<mujoco><compiler angle="radian"/>{sections}</mujoco>'


def go2_config(**changes):
    """Return a deploy.yaml's content for a Go2 in Isaac Lab's joint order. Each motor's stiffness is 20 + its index."""
    pose = [0.1, -0.1, 0.1, -0.1, 0.8, 0.8, 1.0, 1.0, -1.5, -1.5, -1.5, -1.5]
    terms = ("base_ang_vel", "projected_gravity", "velocity_commands", "joint_pos_rel", "joint_vel_rel", "last_action")
    return {
        "joint_ids_map": [3, 0, 9, 6, 4, 1, 10, 7, 5, 2, 11, 8],
        "step_dt": 0.02,
        "stiffness": list(range(20, 32)),
        "damping": [0.5] * 12,
        "default_joint_pos": pose,
        "actions": {"JointPositionAction": {"scale": [0.25] * 12, "offset": pose, "clip": None, "joint_ids": None}},
        "observations": {name: {"params": {}, "clip": None, "history_length": 1} for name in terms},
        **changes,
    }


def write_export(folder, config, inputs=45, outputs=12, **options):
    """Write a folder as unitree_rl_lab does, with a linear policy. JSON is YAML too."""
    write_linear_onnx(folder / "exported/policy.onnx", inputs, outputs, **options)
    (folder / "params").mkdir(exist_ok=True)
    (folder / "params/deploy.yaml").write_text(json.dumps(config))
    return folder


def driven_names(robot):
    """Return the names of the joints that the policy's actions drive, in its order."""
    return [robot.model.joint(joint).name for joint in robot.model.actuator_trnid[robot.actuators, 0]]
