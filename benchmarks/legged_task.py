"""Simulate a batch of Unitree G1s that follow velocity commands and are pushed, with a network in their control loop.

The model and the observation are those of examples/g1.py. To save time, physics runs at 5 ms, as in training
simulators, with no dry friction in the joints. The PD loop runs at that rate, undelayed.
"""

import mujoco
import numpy as np
from mujoco import rollout
from recordings import corpus

DT_S, DECIMATION, GAIT_S, EPISODE_STEPS = 0.005, 4, 0.8, 500
PERIOD_S = DT_S * DECIMATION
KP, KD = np.tile([100, 100, 100, 150, 40, 40], 2), np.tile([2, 2, 2, 4, 2, 2], 2)
REST, ACTION_SCALE = np.tile([-0.1, 0, 0, 0.3, -0.2, 0], 2), 0.25
MAX_COMMAND, COMMAND_SCALE = np.array([0.8, 0.4, 0.5]), np.array([2, 2, 0.25])  # forward, sideways and turning
PUSH_STEPS, MAX_PUSH_MPS = 100, 0.8
START_HEIGHT_M, FALLEN_HEIGHT_M, FALLEN_TILT = 0.785, 0.5, 0.8
# The columns of MuJoCo's full physics state: the time, qpos and qvel.
HEIGHT, QUATERNION, ANGLES = 3, slice(4, 8), slice(8, 20)
VELOCITY, SPIN, SPEEDS = slice(20, 22), slice(23, 26), slice(26, 38)
OBSERVATIONS = 47


def load_model():
    """Return the G1's model, with position actuators in place of its motors."""
    model = mujoco.MjModel.from_xml_path(str(corpus() / "g1" / "g1_12dof.xml"))
    model.opt.timestep = DT_S
    model.opt.disableflags |= mujoco.mjtDisableBit.mjDSBL_FRICTIONLOSS | mujoco.mjtDisableBit.mjDSBL_ISLAND
    model.actuator_biastype[:] = mujoco.mjtBias.mjBIAS_AFFINE
    model.actuator_gainprm[:, 0], model.actuator_biasprm[:, 1], model.actuator_biasprm[:, 2] = KP, -KP, -KD
    return model


def gravity(state):
    """Return the direction of gravity in the pelvis frame, shape (count, 3)."""
    w, x, y, z = state[:, QUATERNION].T
    return np.stack((2 * (w * y - x * z), -2 * (y * z + w * x), 1 - 2 * (w * w + z * z)), 1)


class Walkers:
    """Step robots whose states and actions cross two DelayLines, which both step at the physics rate.

    A robot that falls is not simulated again until it is reset. Commands, pushes and starting states depend on the seed
    and the order of resets, so that policies which are evaluated with one seed meet the same episodes.
    """

    def __init__(self, observation_line, action_line, count, seed):
        self.model, self.random = load_model(), np.random.default_rng(seed)
        self.data, self.runner = mujoco.MjData(self.model), rollout.Rollout(nthread=0)
        self.observation_line, self.action_line = observation_line, action_line
        self.state, self.command = np.zeros((count, SPEEDS.stop)), np.zeros((count, 3))
        self.action, self.applied = np.zeros((count, 12)), np.zeros((count, 12))
        self.steps_to_push = np.zeros(count, dtype=int)
        self.steps, self.upright = np.zeros(count, dtype=int), np.ones(count, dtype=bool)
        self.reset(np.ones(count, dtype=bool))

    def reset(self, ended):
        """Begin a new episode for the robots of this mask."""
        count = ended.sum()
        start = np.zeros((count, SPEEDS.stop))
        start[:, HEIGHT], start[:, QUATERNION.start] = START_HEIGHT_M, 1
        start[:, ANGLES] = REST + self.random.uniform(-0.03, 0.03, (count, 12))
        self.state[ended], self.upright[ended] = start, True
        self.action[ended] = self.applied[ended] = self.steps[ended] = 0
        self.command[ended] = self.random.uniform(-MAX_COMMAND, MAX_COMMAND, (count, 3))
        self.steps_to_push[ended] = self.random.integers(PUSH_STEPS, size=count) + PUSH_STEPS // 2
        self.observation_line.reset(ended)
        self.action_line.reset(ended)
        self.received = self.observation_line.step(self.state, advance=False)

    def observe(self):
        """Return what the policy sees, from the newest state that has arrived, shape (count, OBSERVATIONS)."""
        return self._observation(self.received, self.action)

    def observe_undelayed(self):
        """Return what a policy on the robot itself would see: the true state, and the action that was last in force."""
        return self._observation(self.state, self.applied)

    def step(self, action):
        """Send actions, shape (count, 12), and simulate one policy step.

        Return how many policy steps ago the action of each physics step was sent, shape (count, DECIMATION).
        """
        self.steps += 1
        self.steps_to_push -= 1
        pushed = self.steps_to_push == 0
        self.state[pushed, VELOCITY] += self.random.uniform(-MAX_PUSH_MPS, MAX_PUSH_MPS, (pushed.sum(), 2))
        self.steps_to_push[pushed] = PUSH_STEPS

        self.action = action.astype(float)
        message = np.column_stack((self.action, self.steps))
        arrived = np.stack([self.action_line.step(message) for _ in range(DECIMATION)], 1)
        states = np.repeat(self.state[:, None], DECIMATION, 1)
        if self.upright.any():
            targets = REST + ACTION_SCALE * arrived[self.upright, :, :-1]
            states[self.upright] = self.runner.rollout(self.model, self.data, self.state[self.upright], targets)[0]
        for substep in range(DECIMATION):
            self.received = self.observation_line.step(states[:, substep])
        self.state, self.applied = states[:, -1].copy(), arrived[:, -1, :-1]
        self.upright &= (self.state[:, HEIGHT] > FALLEN_HEIGHT_M) & (gravity(self.state)[:, 2] < -np.cos(FALLEN_TILT))
        return self.steps[:, None] - arrived[..., -1].astype(int)

    def tracking_cost(self):
        """Return the squared error of the velocity in m/s, plus a quarter of that of the turning rate in rad/s."""
        w, x, y, z = self.state[:, QUATERNION].T
        heading = np.arctan2(2 * (w * z + x * y), 1 - 2 * (y * y + z * z))
        error = self.state[:, VELOCITY] @ (1, 1j) * np.exp(-1j * heading) - self.command[:, :2] @ (1, 1j)
        return np.abs(error) ** 2 + 0.25 * (self.state[:, SPIN][:, 2] - self.command[:, 2]) ** 2

    def _observation(self, state, action):
        phase = 2 * np.pi * PERIOD_S / GAIT_S * self.steps[:, None]
        columns = 0.25 * state[:, SPIN], gravity(state), COMMAND_SCALE * self.command, state[:, ANGLES] - REST
        return np.hstack((*columns, 0.05 * state[:, SPEEDS], action, np.sin(phase), np.cos(phase)), dtype=np.float32)
