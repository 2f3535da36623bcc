"""Delay the output of a slow policy, which plans a chunk of actions at a time."""

from __future__ import annotations

from typing import Any

import numpy as np

from truelag.core.channel import Channel
from truelag.core.errors import TruelagError
from truelag.injectors import _migration
from truelag.injectors._engine.backends import Array, backend_of
from truelag.injectors._engine.config import SendSchedule
from truelag.injectors._engine.pickling import PickledChunkLine, added_attributes
from truelag.injectors._engine.validation import check_dt, period_in_steps
from truelag.injectors.delay_line import DelayLine


class ChunkLine:
    """Delay each chunk by the channel's inference time, and pick from it the action that was planned for now.

    Action i of a chunk is meant for i·`action_period` after the observation. So actions that were due during
    inference are skipped. When a chunk runs out before the next one arrives, its last action is held.

    Args:
        dt: seconds between calls of `step`.
        policy_period: seconds from one observation that the policy is given to the next.
        action_period: seconds between the actions of a chunk. By default `dt`.
        options: those of `DelayLine`.
    """

    # Every attribute is declared here, so that pickling can tell them from those of a subclass.
    line: DelayLine
    _dt: float
    _schedule: SendSchedule  # of the actions within a chunk
    _envs: Array
    _chunk: Array  # the last one that was given, or None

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
        action_period = dt if action_period is None else action_period
        self._schedule = SendSchedule.every(period_in_steps(action_period, dt, "action_period"))
        send_every = period_in_steps(policy_period, dt, "policy_period")
        self.line = DelayLine(channel, num_envs, dt, send_every=send_every, **options)
        self._envs = np.arange(num_envs, dtype=np.int64)
        self._chunk = None

    @property
    def due(self) -> bool:
        """Return whether the next step needs a new chunk."""
        return self.line.due

    @property
    def age(self) -> Array:
        """Return the seconds since the observation from which each action was planned, shape (num_envs,)."""
        return self.line.age

    @property
    def exhausted(self) -> Array:
        """Return a mask, shape (num_envs,), of environments that hold the last action of a chunk that has run out."""
        return self._action_index() >= (1 if self._chunk is None else self._chunk.shape[1])

    def step(self, chunk: Array = None) -> Array:
        """Return this step's actions, (num_envs, ...). When `due`, give a chunk of shape (num_envs, horizon, ...)."""
        if self.due:
            if chunk is None or len(np.shape(chunk)) < 2 or not np.shape(chunk)[1]:
                given = "None" if chunk is None else f"the shape {tuple(np.shape(chunk))}"
                raise TruelagError(f"A chunk of shape (num_envs, horizon, ...) is due in this step, not {given}.")
            self._chunk = backend_of(chunk).asarray(chunk)
        arrived = self.line.step(self._chunk)
        self._envs = backend_of(arrived).asarray(self._envs)
        return arrived[self._envs, self._action_index().clip(None, arrived.shape[1] - 1)]

    def reset(self, env_ids: Any = None) -> None:
        """Discard these environments' chunks, as `DelayLine.reset` does. A new chunk is then due."""
        self.line.reset(env_ids)

    def __getstate__(self) -> PickledChunkLine:
        return {
            "line": self.line,
            "num_envs": len(self._envs),
            "dt": self._dt,
            "steps_per_action": self._schedule.steps / self._schedule.messages,
            "chunk": self._chunk,
            "attributes": added_attributes(self, ChunkLine),
        }

    def __setstate__(self, pickled: PickledChunkLine) -> None:
        if _migration.is_old(pickled):
            pickled = _migration.upgrade_chunk_line(pickled)
        vars(self).update(pickled["attributes"])
        self.line, self._dt, self._chunk = pickled["line"], pickled["dt"], pickled["chunk"]
        self._schedule = SendSchedule.every(pickled["steps_per_action"])
        self._envs = np.arange(pickled["num_envs"], dtype=np.int64)

    def _action_index(self) -> Array:
        """Return the index in each environment's chunk of the action for now, which may be past its end."""
        steps = (self.line.age / self._dt).round()
        xp = backend_of(steps)
        return self._schedule.message_index(xp.cast(steps, xp.asarray(self._envs)))
