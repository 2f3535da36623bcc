"""Train the built-in cart-poles to follow a commanded speed across a link, with a small PPO.

The policy runs at 50 Hz. It sees the last states that its host received and its own last actions, but no age: a host
knows an observation's age only with synchronised clocks, and never knows an action's.
"""

import numpy as np
import torch
from torch import nn

from truelag.analysis.evaluation.cartpole import EPISODE_S, MAX_ACCELERATION, Poles

DT_S, DECIMATION, STATES, ACTIONS = 0.005, 4, 4, 8
EPISODE_STEPS = round(EPISODE_S / DT_S / DECIMATION)
MAX_SPEED_MPS, COMMAND_STEPS = 0.5, 125  # a command lasts this many policy steps on average
ENVS, ROLLOUT, UPDATES, EPOCHS, BATCHES, WIDTH = 1024, 24, 80, 2, 8, 48
DISCOUNT, GAE_LAMBDA, CLIP, LEARNING_RATE, NOISE = 0.98, 0.9, 0.2, 3e-3, 0.25
FALL_COST, ERROR_COST = 10, 0.05  # of a fall, and of a step with a speed error of 1 m/s
SCALES = np.array([[1], [5], [1]], dtype=np.float32)  # of speed, angle and angular speed


class Task:
    """Simulate a batch of cart-poles whose states and actions cross a `Timing`.

    The pushes, the commands and the positions in the recording depend on the seed, and not on the policy.
    """

    def __init__(self, timing, count, seed):
        self.poles, self.random = Poles(count, seed, DT_S), np.random.default_rng([seed, 1])
        self.state_line = timing.line("observation", count, DT_S, seed)
        self.action_line = timing.line("action", count, DT_S, seed, send_every=DECIMATION)
        self.states = np.zeros((STATES, 3, count), dtype=np.float32)
        self.actions = np.zeros((ACTIONS, count), dtype=np.float32)
        self.command, self.steps = np.zeros(count), self.random.integers(EPISODE_STEPS, size=count)
        self._sense()

    def observe(self):
        """Return the recent states, with speeds relative to the command, and the recent actions: (count, inputs)."""
        states = self.states.copy()
        states[:, 0] -= self.command
        return torch.from_numpy(np.vstack((*states.clip(-5, 5), self.actions))).T

    def step(self, action):
        """Apply an action, (count, 1), for a policy step. Return squared speed errors and a mask of falls, (count,)."""
        action = action.numpy()[:, 0].clip(-1, 1)
        for _ in range(DECIMATION):
            self.poles.step(self.action_line.step(action * MAX_ACCELERATION))
            received = self._sense()
        self.states[1:], self.states[0] = self.states[:-1], received.T * SCALES
        self.actions[1:], self.actions[0] = self.actions[:-1], action
        self.steps += 1
        squared_error = (self.poles.state[1] - self.command) ** 2
        changed = self.random.random(len(action)) < 1 / COMMAND_STEPS
        self.command[changed] = self.random.uniform(-MAX_SPEED_MPS, MAX_SPEED_MPS, changed.sum())
        return squared_error, self.poles.fallen

    def reset(self, ended):
        self.poles.state[:, ended] = self.states[..., ended] = self.actions[:, ended] = self.steps[ended] = 0
        self.state_line.reset(ended)
        self.action_line.reset(ended)

    def _sense(self):
        """Send the state, as the robot does in each physics step, and return the newest one that has arrived."""
        return self.state_line.step(self.poles.state[1:].T.astype(np.float32))


def network(*, bias):
    """Return a small network. With no bias it is an odd function, as the best policy for this symmetric task is."""
    sizes = ((STATES * 3 + ACTIONS, WIDTH), (WIDTH, WIDTH), (WIDTH, 1))
    first, second, last = (nn.Linear(*size, bias=bias) for size in sizes)
    nn.init.zeros_(last.weight)
    activation = nn.ReLU if bias else nn.Hardtanh
    return nn.Sequential(first, activation(), second, activation(), last)


def train(timing, seed, updates=UPDATES):
    """Return an actor that was trained under this timing."""
    torch.manual_seed(seed)
    task, actor, critic = Task(timing, ENVS, seed), network(bias=False), network(bias=True)
    parameters = [*actor.parameters(), *critic.parameters()]
    optimiser = torch.optim.Adam(parameters, fused=True)

    def policy(obs):
        return torch.distributions.Normal(actor(obs), NOISE, validate_args=False)

    for update in range(updates):
        optimiser.param_groups[0]["lr"] = LEARNING_RATE * (1 - update / updates)
        obs, actions, log_probs, advantages, returns = rollout(task, policy, critic)
        advantages = (advantages - advantages.mean()) / (advantages.std() + 1e-8)
        for rows in (rows for _ in range(EPOCHS) for rows in torch.randperm(len(obs)).chunk(BATCHES)):
            ratio = (policy(obs[rows]).log_prob(actions[rows]) - log_probs[rows]).exp()
            surrogate = torch.minimum(ratio * advantages[rows], ratio.clamp(1 - CLIP, 1 + CLIP) * advantages[rows])
            optimiser.zero_grad()
            ((critic(obs[rows]) - returns[rows]).square().mean() - surrogate.mean()).backward()
            nn.utils.clip_grad_norm_(parameters, 1)
            optimiser.step()
    return actor


@torch.no_grad()
def rollout(task, policy, critic):
    """Return the observations, actions, log-probabilities, GAE advantages and returns of `ROLLOUT` steps."""
    steps = []
    for _ in range(ROLLOUT):
        obs = task.observe()
        actions = (distribution := policy(obs)).sample()
        squared_error, fell = task.step(actions)
        reward = -np.where(fell, FALL_COST, ERROR_COST * np.minimum(squared_error, 2))
        ended = fell | (task.steps >= EPISODE_STEPS)
        reward, upright, not_done = (torch.tensor(one[:, None], dtype=torch.float32) for one in (reward, ~fell, ~ended))
        value = critic(obs)
        td_error = reward + DISCOUNT * upright * critic(task.observe()) - value
        steps.append([obs, actions, distribution.log_prob(actions), td_error, not_done, value])
        task.reset(ended)
    obs, actions, log_probs, advantages, not_done, values = map(torch.stack, zip(*steps))
    for step in reversed(range(ROLLOUT - 1)):
        advantages[step] += DISCOUNT * GAE_LAMBDA * not_done[step] * advantages[step + 1]
    return [one.flatten(0, 1) for one in (obs, actions, log_probs, advantages, advantages + values)]


@torch.no_grad()
def evaluate(actor, timing, episodes, seed):
    """Return the percent of episodes that fall, and the RMS speed error in cm/s up to each episode's end or fall."""
    task, upright = Task(timing, episodes, seed), np.ones(episodes, dtype=bool)
    total = steps = 0
    for _ in range(EPISODE_STEPS):
        squared_error, fell = task.step(actor(task.observe()))
        upright &= ~fell
        total, steps = total + squared_error[upright].sum(), steps + upright.sum()
    return 100 * float(1 - upright.mean()), 100 * float(np.sqrt(total / steps))
