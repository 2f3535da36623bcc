"""A small built-in task: cart-poles under random pushes, each balanced by a fixed controller across a link."""

from __future__ import annotations

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from truelag.core.channel import Channel
from truelag.injectors import DelayLine

ROBOTS = 1000
EPISODE_S = 10.0
PHYSICS_DT_S = 0.0025
STEPS_PER_ACTION = 2

_GRAVITY, _POLE_M = 9.81, 0.3
_GAINS = np.array([-2.0, -4.0, -45.0, -8.0])  # on position, speed, angle and angular speed
_MOST_ACCELERATION = 10.0
_PUSHES_PER_S, _PUSH_RAD_PER_S = 2.0, 0.8
_FALLEN_RAD = 0.5


class Trial(NamedTuple):
    key: str
    label: str
    fell: int
    robots: int


def trials(channel: Channel, seed: int = 0) -> list[Trial]:
    """The same robots and pushes with no delay, with the channel's delays in random order, and with their replay."""
    shuffled = replace(channel, delays_ns=np.random.default_rng(seed).permutation(channel.delays_ns))
    conditions = (
        ("no_delay", "No delay", None),
        ("histogram", "Delays drawn from the histogram", shuffled),
        ("replay", "Delays replayed in order", channel),
    )
    return [Trial(key, label, falls(timing, seed), ROBOTS) for key, label, timing in conditions]


def falls(channel: Channel | None, seed: int) -> int:
    """How many poles fall when the controller's commands cross this channel."""
    random = np.random.default_rng(seed)
    line = channel and DelayLine(channel, ROBOTS, PHYSICS_DT_S, send_every=STEPS_PER_ACTION, seed=seed)
    state = np.zeros((4, ROBOTS))
    position, speed, angle, spin = state
    fallen = np.zeros(ROBOTS, dtype=bool)
    for step in range(round(EPISODE_S / PHYSICS_DT_S)):
        if step % STEPS_PER_ACTION == 0:
            command = np.clip(-_GAINS @ state, -_MOST_ACCELERATION, _MOST_ACCELERATION)
        acceleration = line.step(command) if line else command
        pushed = random.random(ROBOTS) < _PUSHES_PER_S * PHYSICS_DT_S
        spin[pushed] += random.uniform(-_PUSH_RAD_PER_S, _PUSH_RAD_PER_S, np.count_nonzero(pushed))
        spin += (_GRAVITY * np.sin(angle) - acceleration * np.cos(angle)) / _POLE_M * PHYSICS_DT_S
        speed += acceleration * PHYSICS_DT_S
        angle += spin * PHYSICS_DT_S
        position += speed * PHYSICS_DT_S
        fallen |= np.abs(angle) > _FALLEN_RAD
    return int(fallen.sum())
