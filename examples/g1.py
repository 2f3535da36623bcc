"""Run Unitree's pretrained G1 walker in MuJoCo, with its actions crossing a profile's channel.

    python g1.py FOLDER lab.json [CHANNEL]
    G1_FOLDER=FOLDER truelag sweep lab.json --policy g1.py:metrics -o sweep/

FOLDER has `g1_12dof.xml` and `g1_policy.npz`: the model and the weights of unitreerobotics/unitree_rl_gym, the latter
as plain arrays under their names in PyTorch.
"""

import functools
import os
import sys
from pathlib import Path

import mujoco
import numpy as np

import truelag
from truelag.injectors.mujoco import Sensor, Stepper

PERIOD_S, GAIT_S, WALK_S, FALLEN_M = 0.02, 0.8, 20, 0.45
KP, KD = np.tile([100, 100, 100, 150, 40, 40], 2), np.tile([2, 2, 2, 4, 2, 2], 2)
REST = np.tile([-0.1, 0, 0, 0.3, -0.2, 0], 2)
PUSH_MPS, PUSH_EVERY_S = 0.5, 4
COMMAND = np.array([0.5, 0, 0]) * (2, 2, 0.25)


class Walker:
    """Compute joint targets from the robot's state, with an LSTM and a small network."""

    def __init__(self, weights):
        self.weights, self.time = weights, 0.0
        self.hidden, self.cell, self.action = np.zeros(64), np.zeros(64), np.zeros(12)

    def __call__(self, readings):
        w, phase = self.weights, 2 * np.pi * self.time / GAIT_S
        state, self.time = readings["state"], self.time + PERIOD_S
        observation = np.concatenate((state[:6], COMMAND, state[6:], self.action, [np.sin(phase), np.cos(phase)]))
        gates = w["memory.weight_ih_l0"] @ observation + w["memory.weight_hh_l0"] @ self.hidden
        gates = (gates + w["memory.bias_ih_l0"] + w["memory.bias_hh_l0"]).reshape(4, -1)
        input_gate, forget_gate, _, output_gate = 0.5 + 0.5 * np.tanh(gates / 2)
        self.cell = forget_gate * self.cell + input_gate * np.tanh(gates[2])
        self.hidden = output_gate * np.tanh(self.cell)
        layer = w["actor.0.weight"] @ self.hidden + w["actor.0.bias"]
        self.action = w["actor.2.weight"] @ np.where(layer > 0, layer, np.expm1(layer.clip(max=0))) + w["actor.2.bias"]
        return REST + 0.25 * self.action


def read_state(data):
    """Return the scaled angular velocity, gravity direction, joint angles and joint speeds, shape (30,)."""
    w, x, y, z = data.qpos[3:7]
    gravity = [2 * (w * y - x * z), -2 * (y * z + w * x), 1 - 2 * (w * w + z * z)]
    return np.concatenate((0.25 * data.qvel[3:6], gravity, data.qpos[7:] - REST, 0.05 * data.qvel[6:]))


def drive_joints(data, target):
    """Apply PD control towards the joint targets. It runs on the robot, so its feedback has no delay."""
    data.ctrl[:] = KP * (target - data.qpos[7:]) - KD * data.qvel[6:]


@functools.cache
def load(folder):
    """Return the model and the policy's weights."""
    return mujoco.MjModel.from_xml_path(str(Path(folder, "g1_12dof.xml"))), dict(np.load(Path(folder, "g1_policy.npz")))


def walk(folder, channel, seed=0, *, push=0.0, **options):
    """Walk for `WALK_S` seconds. Return whether the robot fell, and the metres that it moved forward.

    Every `PUSH_EVERY_S`, it is pushed at `push` m/s. The seed chooses the moments and the directions.
    """
    model, weights = load(folder)
    data, sensors = mujoco.MjData(model), {"state": Sensor(read=read_state)}
    timing = {"period": PERIOD_S, "sensors": sensors, "action": channel, "initial": REST, "seed": seed, **options}
    stepper = Stepper(model, data, Walker(weights), apply=drive_joints, **timing)
    random = np.random.default_rng(seed)
    first_push = random.integers(10, 10 * PUSH_EVERY_S)
    for tenth in range(10 * WALK_S):
        if push and tenth % (10 * PUSH_EVERY_S) == first_push:
            angle = random.uniform(0, 2 * np.pi)
            data.qvel[:2] += push * np.cos(angle), push * np.sin(angle)
        stepper.run(0.1)
        if data.qpos[2] <= FALLEN_M:
            break
    return bool(data.qpos[2] <= FALLEN_M), float(data.qpos[0])


def metrics(profile, seed):
    """Return whether a walk with pushes ends in a fall, and how far it got, for `truelag sweep`."""
    fell, metres = walk(os.environ["G1_FOLDER"], profile["action"], seed, push=PUSH_MPS)
    return {"fell": fell, "distance_m": metres}


def falls(profile, seed):
    """Return only whether that walk ends in a fall, which is the least that `truelag sweep` needs."""
    return metrics(profile, seed)["fell"]


if __name__ == "__main__":
    if len(sys.argv) < 3:
        sys.exit(__doc__)
    folder, path, name = [*sys.argv[1:], "action"][:3]
    for label, channel in (("no delay", None), (name, truelag.Profile.load(path)[name])):
        fell, metres = walk(folder, channel)
        print(f"With {label}, it {'fell after' if fell else 'walked'} {metres:.2f} m.")
