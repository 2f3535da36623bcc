"""Draw what makes one episode differ from the next: its starting state, its commands and its pushes."""

from __future__ import annotations

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from truelag.core.stream import Floats

EPISODE_S = 20.0

CommandRanges = tuple[tuple[float, float], ...]
"""The lowest and highest forward speed and sideways speed in m/s, and turning speed in rad/s."""

_USUAL_COMMANDS = ((0.0, 1.0), (-0.3, 0.3), (-0.5, 0.5))
_COMMAND_PAIRS = 2
_FIRST_PUSH_S, _PUSH_GAP_S = (2.0, 4.0), (3.0, 5.0)
_JOINT_NOISE_RAD, _BASE_NOISE_MPS = 0.03, 0.1


class Conditions(NamedTuple):
    """Hold the ranges from which every episode is drawn."""

    push_mps: float
    commands: CommandRanges | None = None  # None stands for `usual_commands`

    @property
    def mean_command(self) -> list[float]:
        """Return the middle of each range of commands."""
        return [(low + high) / 2 for low, high in self.commands or _USUAL_COMMANDS]


class Scenario(NamedTuple):
    """Hold everything in an episode but its timing. It is the same with and without delay."""

    seed: int  # of the moments at which the metrics are sampled
    joint_offsets: Floats  # from the default pose, shape (joints,)
    base_velocity: Floats  # horizontal, shape (2,)
    commands: Floats  # each holds for an equal part of `EPISODE_S`, shape (parts, 3)
    push_times_s: Floats  # shape (pushes,)
    pushes: Floats  # horizontal changes in the base's velocity, shape (pushes, 2)

    @classmethod
    def draw(cls, seed: int, joints: int, push_mps: float, commands: CommandRanges) -> Scenario:
        """Return the scenario of a seed. Its commands and pushes are the same for every robot.

        Each command is followed by its mirror image in the middle of the ranges, so all episodes have one mean command.
        """
        random = np.random.default_rng(seed)
        low, high = np.transpose(commands)
        drawn = random.uniform(low, high, (_COMMAND_PAIRS, 3))
        mirrored = np.stack((drawn, low + high - drawn), axis=1).reshape(-1, 3)
        gaps = random.uniform(*_PUSH_GAP_S, int(EPISODE_S / _PUSH_GAP_S[0]))
        times_s = random.uniform(*_FIRST_PUSH_S) + np.append(0, np.cumsum(gaps))
        angles, speeds = random.uniform(0, 2 * np.pi, len(times_s)), push_mps * random.uniform(0.5, 1, len(times_s))
        pushes = speeds[:, None] * np.column_stack((np.cos(angles), np.sin(angles)))
        velocity = random.uniform(-_BASE_NOISE_MPS, _BASE_NOISE_MPS, 2)
        offsets = random.uniform(-_JOINT_NOISE_RAD, _JOINT_NOISE_RAD, joints)
        return cls(seed, offsets, velocity, mirrored, times_s, pushes)

    def commands_at(self, times_s: Floats) -> Floats:
        """Return the command at each time, shape (times, 3)."""
        parts = (times_s * len(self.commands) / EPISODE_S).astype(int)
        commands: Floats = self.commands[parts.clip(max=len(self.commands) - 1)]
        return commands


def usual_commands(trained: Iterable[Floats | None]) -> CommandRanges:
    """Return the ranges of an ordinary walk, cut to those that each policy was trained on, where they are known."""
    ranges = np.array(_USUAL_COMMANDS)
    for limits in trained:
        if limits is not None:
            ranges = ranges.clip(limits[:, :1], limits[:, 1:])
    return tuple((low, high) for low, high in ranges.tolist())
