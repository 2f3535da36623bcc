"""For slow policies, which plan a chunk of actions at a time."""

from __future__ import annotations

from typing import Any

import numpy as np

from truelag.core.channel import Channel
from truelag.core.errors import TruelagError
from truelag.injectors.arrays import Array, arrays_of
from truelag.injectors.delay_line import DelayLine
from truelag.injectors.replay import check_dt, pace_of, steps_in


class ChunkLine:
    """Delays each chunk by the channel's inference time, and picks from it the action that was planned for now.

    Action i of a chunk is meant for i·`action_period` after the observation. So those that were due during inference
    are skipped, and when a chunk runs out before the next one arrives, its last action is held.

    Args:
        dt: seconds between calls of `step`.
        policy_period: seconds from one observation that the policy is given to the next.
        action_period: seconds between the actions of a chunk. By default `dt`.
        options: those of `DelayLine`.
    """

    def __init__(
        self,
        channel: Channel,
        num_envs: int,
        dt: float,
        *,
        policy_period: float,
        action_period: float | None = None,
        **options: Any,
    ) -> None:
        for name in {"send_every", "interpolate"} & options.keys():
            raise TruelagError(f"A ChunkLine has no {name}=. It sends whole chunks, one in each policy_period.")
        self._dt = check_dt(dt)
        self._actions = pace_of(steps_in(dt if action_period is None else action_period, dt, "action_period"))
        self.line = DelayLine(channel, num_envs, dt, send_every=steps_in(policy_period, dt, "policy_period"), **options)
        self._envs: Array = np.arange(num_envs, dtype=np.int64)
        self._chunk: Array = None

    @property
    def due(self) -> bool:
        """Whether the next step needs a new chunk."""
        return self.line.due

    @property
    def age(self) -> Array:
        """Seconds since the observation from which each environment's action was planned."""
        return self.line.age

    @property
    def exhausted(self) -> Array:
        """Which environments are holding the last action of a chunk that has run out."""
        return self._index() >= (1 if self._chunk is None else self._chunk.shape[1])

    def step(self, chunk: Array = None) -> Array:
        """The actions for now, (num_envs, ...). When `due`, give a chunk of shape (num_envs, horizon, ...)."""
        if self.due:
            if chunk is None or len(np.shape(chunk)) < 2 or not np.shape(chunk)[1]:
                given = "None" if chunk is None else f"the shape {tuple(np.shape(chunk))}"
                raise TruelagError(f"A chunk of shape (num_envs, horizon, ...) is due in this step, not {given}.")
            self._chunk = arrays_of(chunk).adopt(chunk)
        arrived = self.line.step(self._chunk)
        self._envs = arrays_of(arrived).adopt(self._envs)
        return arrived[self._envs, self._index().clip(None, arrived.shape[1] - 1)]

    def reset(self, env_ids: Any = None) -> None:
        self.line.reset(env_ids)

    def _index(self) -> Array:
        steps = (self.line.age / self._dt).round()
        xp = arrays_of(steps)
        return self._actions.number(xp.cast(steps, xp.adopt(self._envs)))
