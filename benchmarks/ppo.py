"""Train the built-in cart-poles with a small PPO. The policy runs at 50 Hz, and sees its last states and actions."""

import numpy as np
import torch
from torch import nn

from truelag.analysis.evaluation.cartpole import EPISODE_S, MAX_ACCELERATION, Poles
from truelag.injectors import DelayLine

DT_S, DECIMATION, STATES, ACTIONS = 0.005, 4, 3, 8
EPISODE_STEPS = round(EPISODE_S / DT_S / DECIMATION)
ENVS, ROLLOUT, UPDATES, EPOCHS, BATCHES = 512, 32, 80, 4, 4
DISCOUNT, GAE_LAMBDA, CLIP, LEARNING_RATE = 0.98, 0.9, 0.2, 3e-3
SCALES = np.array([0.3, 0.5, 5, 1])


class Task:
    """Simulate a batch of cart-poles whose actions cross a channel."""

    def __init__(self, channel, options, count, seed, *, sees_age):
        self.poles, self.sees_age = Poles(count, seed, DT_S), sees_age
        self.line = DelayLine(channel, count, DT_S, send_every=DECIMATION, seed=seed, **options)
        self.states, self.actions = np.zeros((count, STATES * 4)), np.zeros((count, ACTIONS))
        self.steps = np.random.default_rng(seed).integers(EPISODE_STEPS, size=count)

    def observe(self):
        """Return the recent states, the recent actions and the age, shape (count, STATES * 4 + ACTIONS + 1)."""
        age = (self.line.age[:, None] * 10).clip(max=3) * self.sees_age
        return torch.from_numpy(np.hstack((self.states.clip(-5, 5), self.actions, age)).astype(np.float32))

    def step(self, action):
        """Apply an action, (count, 1), for one policy step. Return the rewards and a mask of falls, each (count,)."""
        action = action.numpy().clip(-1, 1)
        for _ in range(DECIMATION):
            self.poles.step(self.line.step(action[:, 0] * MAX_ACCELERATION))
        state, fell = self.poles.state.T * SCALES, self.poles.fallen
        self.states = np.hstack((state, self.states[:, :-4]))
        self.actions = np.hstack((action, self.actions[:, :-1]))
        self.steps += 1
        return (1 - 0.1 * np.minimum((state[:, :3] ** 2).sum(1), 5)) * ~fell, fell

    def reset(self, ended):
        self.poles.state[:, ended] = self.states[ended] = self.actions[ended] = self.steps[ended] = 0
        self.line.reset(ended)


def network():
    return nn.Sequential(
        nn.Linear(STATES * 4 + ACTIONS + 1, 64), nn.Tanh(), nn.Linear(64, 64), nn.Tanh(), nn.Linear(64, 1)
    )


def train(channel, options, seed, *, sees_age):
    """Return an actor that was trained with this channel and these DelayLine options."""
    torch.manual_seed(seed)
    task, actor, critic = Task(channel, options, ENVS, seed, sees_age=sees_age), network(), network()
    log_std = nn.Parameter(torch.full((1,), -1.0))
    parameters = [*actor.parameters(), *critic.parameters(), log_std]
    optimiser = torch.optim.Adam(parameters)

    def policy(obs):
        return torch.distributions.Normal(actor(obs), log_std.exp(), validate_args=False)

    for update in range(UPDATES):
        optimiser.param_groups[0]["lr"] = LEARNING_RATE * (1 - update / UPDATES)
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
        reward, fell = task.step(actions)
        ended = fell | (task.steps >= EPISODE_STEPS)
        reward, upright, not_done = (torch.tensor(one[:, None], dtype=torch.float32) for one in (reward, ~fell, ~ended))
        value = critic(obs)
        td_error = (1 - DISCOUNT) * reward + DISCOUNT * upright * critic(task.observe()) - value
        steps.append([obs, actions, distribution.log_prob(actions), td_error, not_done, value])
        task.reset(ended)
    obs, actions, log_probs, advantages, not_done, values = map(torch.stack, zip(*steps))
    for step in reversed(range(ROLLOUT - 1)):
        advantages[step] += DISCOUNT * GAE_LAMBDA * not_done[step] * advantages[step + 1]
    return [one.flatten(0, 1) for one in (obs, actions, log_probs, advantages, advantages + values)]


@torch.no_grad()
def fall_share(actor, channel, episodes, seed, *, sees_age):
    """Return the share of episodes in which the actor's pole falls."""
    task, fallen = Task(channel, {}, episodes, seed, sees_age=sees_age), np.zeros(episodes, dtype=bool)
    for _ in range(EPISODE_STEPS):
        fallen |= task.step(actor(task.observe()))[1]
    return float(fallen.mean())
