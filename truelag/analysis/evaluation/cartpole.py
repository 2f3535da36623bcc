"""Simulate a small built-in task: cart-poles under random pushes, balanced by a fixed controller across a link."""

from __future__ import annotations

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from truelag.core.channel import Channel
from truelag.core.stream import Bools, Floats
from truelag.injectors import DelayLine

ROBOTS = 1000
EPISODE_S = 10.0
PHYSICS_DT_S = 0.0025
STEPS_PER_ACTION = 2

_GRAVITY, _POLE_M = 9.81, 0.3
_GAINS = np.array([-2.0, -4.0, -45.0, -8.0])  # on position, speed, angle and angular speed
MAX_ACCELERATION = 10.0
_PUSHES_PER_S, _PUSH_RAD_PER_S = 2.0, 0.8
_FALLEN_RAD = 0.5


class Poles:
    """Simulate a batch of cart-poles. `state` has shape (4, count): position, speed, angle and angular speed."""

    def __init__(self, count: int, seed: int, dt: float = PHYSICS_DT_S) -> None:
        self.state = np.zeros((4, count))
        self._random, self._dt = np.random.default_rng(seed), dt

    @property
    def fallen(self) -> Bools:
        fallen: Bools = np.abs(self.state[2]) > _FALLEN_RAD
        return fallen

    def step(self, command: Floats) -> None:
        """Advance one physics step under the commanded accelerations, shape (count,)."""
        position, speed, angle, angular_speed = self.state
        acceleration = command.clip(-MAX_ACCELERATION, MAX_ACCELERATION)
        pushed = self._random.random(len(angular_speed)) < _PUSHES_PER_S * self._dt
        angular_speed[pushed] += self._random.uniform(-_PUSH_RAD_PER_S, _PUSH_RAD_PER_S, np.count_nonzero(pushed))
        angular_speed += (_GRAVITY * np.sin(angle) - acceleration * np.cos(angle)) / _POLE_M * self._dt
        speed += acceleration * self._dt
        angle += angular_speed * self._dt
        position += speed * self._dt


class Trial(NamedTuple):
    """Count the falls under one kind of timing."""

    key: str
    label: str
    fell: int
    robots: int


def trials(channel: Channel, seed: int = 0) -> list[Trial]:
    """Run the same robots and pushes with no delay, with the channel's delays shuffled, and with their replay."""
    shuffled = replace(channel, delays_ns=np.random.default_rng(seed).permutation(channel.delays_ns))
    conditions = (
        ("no_delay", "No delay", None),
        ("histogram", "Delays drawn from the histogram", shuffled),
        ("replay", "Delays replayed in order", channel),
    )
    return [Trial(key, label, int(episodes(timing, seed).sum()), ROBOTS) for key, label, timing in conditions]


def episodes(channel: Channel | None, seed: int, robots: int = ROBOTS, observation: Channel | None = None) -> Bools:
    """Return a flag for each pole that falls when commands cross `channel`, and states cross `observation`."""
    line, sensors = (
        one and DelayLine(one, robots, PHYSICS_DT_S, send_every=STEPS_PER_ACTION, seed=seed)
        for one in (channel, observation)
    )
    poles, fallen = Poles(robots, seed), np.zeros(robots, dtype=bool)
    for step in range(round(EPISODE_S / PHYSICS_DT_S)):
        seen = sensors.step(poles.state.T).T if sensors else poles.state
        if step % STEPS_PER_ACTION == 0:
            command = -_GAINS @ seen
        poles.step(line.step(command) if line else command)
        fallen |= poles.fallen
    return fallen
