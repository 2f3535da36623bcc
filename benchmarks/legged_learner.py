"""Fine-tune Unitree's pretrained LSTM walker for a network by distillation, and evaluate it.

The student walks the robots through the delays. Its teacher is the pretrained walker, which sees the true state with no
delay. The loss compares the action that is in force at each physics step with the teacher's for that moment.
"""

import numpy as np
import torch
from legged_task import EPISODE_STEPS, OBSERVATIONS
from recordings import corpus
from torch import nn

ENVS, ROLLOUT, EPOCHS, BATCHES, LEARNING_RATE = 64, 32, 2, 4, 6e-3
HIDDEN, FALLING_STEPS = 64, 50


class Policy(nn.Module):
    """Hold the pretrained walker. The layers have the names that their weights are stored under."""

    def __init__(self):
        super().__init__()
        self.memory = nn.LSTM(OBSERVATIONS, HIDDEN)
        self.actor = nn.Sequential(nn.Linear(HIDDEN, 32), nn.ELU(), nn.Linear(32, 12))
        with np.load(corpus() / "g1" / "g1_policy.npz") as weights:
            self.load_state_dict({name: torch.from_numpy(weights[name]) for name in weights})

    def forward(self, observations, memory):
        """Return the actions, (steps, count, 12), and the next memory, (2, 1, count, HIDDEN)."""
        hidden, memory = self.memory(observations, tuple(memory))
        return self.actor(hidden), torch.stack(memory)


def fine_tune(walkers, updates, seed):
    """Return the student after this many updates on these robots."""
    torch.manual_seed(seed)
    student, teacher, count = Policy(), Policy(), len(walkers.steps)
    optimiser = torch.optim.Adam(student.parameters())
    memories = torch.zeros(2, 2, 1, count, HIDDEN)  # the student's and the teacher's
    walkers.steps[:] = walkers.random.integers(EPISODE_STEPS, size=count)  # so that episodes do not end together
    for update in range(updates):
        optimiser.param_groups[0]["lr"] = LEARNING_RATE * min(1, 2 * (1 - update / updates))
        batch, next_memories = collect(walkers, student, teacher, memories)
        for robots in (robots for _ in range(EPOCHS) for robots in torch.randperm(count).chunk(BATCHES)):
            optimiser.zero_grad()
            loss(student, memories[0][:, :, robots], *(one[:, robots] for one in batch)).backward()
            nn.utils.clip_grad_norm_(student.parameters(), 1)
            optimiser.step()
        ended = ~walkers.upright | (walkers.steps >= EPISODE_STEPS)
        walkers.reset(ended)
        memories = next_memories * torch.from_numpy(~ended)[:, None]
    return student


@torch.no_grad()
def collect(walkers, student, teacher, memories):
    """Run `ROLLOUT` steps with no reset. Return the arguments of `loss`, each (steps, count, ...), and the memories."""
    observations, undelayed, sent, upright, memory = [], [], [], [], memories[0]
    for step in range(ROLLOUT):
        observations.append(walkers.observe())
        undelayed.append(walkers.observe_undelayed())
        (action,), memory = student(torch.from_numpy(observations[-1])[None], memory)
        sent.append(step - walkers.step(action.numpy()))
        upright.append(walkers.upright.copy())
    observations, undelayed, sent, upright = (
        torch.tensor(np.array(x)) for x in (observations, undelayed, sent, upright)
    )
    targets, teacher_memory = teacher(undelayed, memories[1])
    return (observations, targets, sent, upright), torch.stack((memory, teacher_memory))


def loss(student, memory, observations, targets, sent, upright):
    """Return the mean Huber loss between the actions in force and the teacher's.

    `sent`, of shape (steps, count, DECIMATION), is the step that sent each physics step's action. It is negative for
    an action of the previous rollout, which is left out.
    """
    in_force = student(observations, memory)[0][sent.clamp(min=0), torch.arange(sent.shape[1])[:, None]]
    errors = nn.functional.huber_loss(in_force, targets[:, :, None].expand_as(in_force), reduction="none").sum(-1)
    return (errors * ((sent >= 0) & upright[..., None])).mean()


@torch.no_grad()
def evaluate(policy, walkers, steps):
    """Run one episode of each robot. Return the share that fell, and the mean tracking cost.

    The cost leaves out the last `FALLING_STEPS` before a fall, so that it does not count the falls again.
    """
    memory, costs, upright = torch.zeros(2, 1, len(walkers.steps), HIDDEN), [], []
    for _ in range(steps):
        (action,), memory = policy(torch.from_numpy(walkers.observe())[None], memory)
        walkers.step(action.numpy())
        costs.append(walkers.tracking_cost())
        upright.append(walkers.upright.copy())
    walking = np.array(upright)[np.minimum(np.arange(steps) + FALLING_STEPS, steps - 1)]
    return float(1 - walkers.upright.mean()), float(np.array(costs)[walking].mean())
