"""Model LeRobot's asynchronous `RobotClient` and its `PolicyServer`, as of LeRobot 0.4.4 to 0.6.1.

In each tick the client plays the next action of its queue, if there is one. Then, if the queue is short, it sends an
observation, numbered with the timestep of the last action played. So timesteps count actions and not time, and stand
still while the queue is empty. Action i of the reply has the observation's timestep plus i.

The server works on one observation at a time, and keeps only the newest of those that wait. It refuses a timestep
that it has taken before, unless the observation is marked `must_go`: the first one from an empty queue after a reply.
"""

from __future__ import annotations

import numbers
from typing import Any, ClassVar

import numpy as np

from truelag.core.errors import TruelagError
from truelag.injectors._chunks.client import Client
from truelag.injectors._engine.backends import Array, Backend
from truelag.injectors._engine.validation import check_int

_WEIGHTS = {"weighted_average": (0.3, 0.7), "latest_only": None, "average": (0.5, 0.5), "conservative": (0.7, 0.3)}
"""The weights of the queued action and of the new one, by `aggregate_fn_name`."""


class LeRobotClient(Client):
    """Ask for chunks while the queue is short, drop the actions that are past, and blend the rest into the queue.

    The queue is the part of "chunk" from timestep "next" to the one before "end", which is where the chunk ends.
    """

    NAME = "lerobot"
    PARAMETERS: ClassVar = {
        "actions_per_chunk": None,
        "chunk_size_threshold": 0.5,
        "aggregate_fn_name": "weighted_average",
    }
    SCHEDULE: ClassVar = {
        **Client.SCHEDULE,
        "next": 0,
        "end": 0,
        "must_go": True,
        "request_timestep": -1,  # the last that the server took, and so the highest
        "waiting": False,  # an observation is in the server's queue
        "waiting_timestep": 0,
        "waiting_observed": 0,
    }
    ACTIONS = (*Client.ACTIONS, "waiting")

    @classmethod
    def check(cls, parameters: dict[str, Any]) -> dict[str, Any]:
        threshold, name = parameters["chunk_size_threshold"], parameters["aggregate_fn_name"]
        if isinstance(threshold, bool) or not (isinstance(threshold, numbers.Real) and 0 <= float(threshold) <= 1):
            raise TruelagError(f"chunk_size_threshold must be a share of a chunk, from 0 to 1, not {threshold!r}.")
        if not isinstance(name, str) or name not in _WEIGHTS:
            raise TruelagError(f"aggregate_fn_name must be one of {', '.join(map(repr, _WEIGHTS))}, not {name!r}.")
        return {
            # Action 0 of every chunk but the first is past, so chunks of one action would never move the robot again.
            "actions_per_chunk": check_int(parameters["actions_per_chunk"], "actions_per_chunk", 2),
            "chunk_size_threshold": float(threshold),
            "aggregate_fn_name": str(name),
        }

    @staticmethod
    def actions_per_request(parameters: dict[str, Any]) -> float:
        return float(parameters["actions_per_chunk"] * (1 - parameters["chunk_size_threshold"]))

    def due(self) -> Array:
        """Return a mask of the environments whose next observation the server will run the policy on.

        Most observations that are sent during a request are replaced by that of the next tick, and need no chunk.
        """
        state, ticks = self.state, self._schedule.message_index
        timestep, enqueued, _ = self._observation()
        ticks_again = state["busy"] & (ticks(state["arrival"] - 1) > ticks(state["now"]))
        return enqueued & ~(ticks_again & (timestep > state["request_timestep"]))

    def _advance(self, chunk: Array, lags: Array, timeout: int) -> None:
        state = self.state
        lags = np.where(lags == 0, 1, lags)  # this step's action is played before its observation is sent
        due, (timestep, _, must_go), plays = self.due(), self._observation(), self._plays()
        self._play(plays, state["next"] - (state["end"] - self.horizon))
        state["next"] += plays
        self._set(self._schedule.is_due(state["now"]), exhausted=~plays)
        self._set(must_go, must_go=False)
        self._set(due, waiting=True, waiting_timestep=timestep, waiting_observed=state["now"])
        self._copy("waiting", due, chunk)
        self._serve(lags, timeout)

        state["now"] += 1
        ended, answered = self._finish_requests()
        self._merge(answered)
        self._set(ended, must_go=True)  # LeRobot does so only for a reply, and can stop for good after a lost one
        self._serve(lags, timeout)

    def _plays(self) -> Array:
        """Return a mask of the environments that take an action from their queue in the next step."""
        return self._schedule.is_due(self.state["now"]) & (self.state["next"] < self.state["end"])

    def _observation(self) -> tuple[Array, Array, Array]:
        """Describe the next step's observations: their timesteps, and masks of those enqueued and those `must_go`."""
        state = self.state
        played = state["next"] + self._plays()
        left, timestep = state["end"] - played, (played - 1).clip(0, None)
        sent = self._schedule.is_due(state["now"]) & (left / self.horizon <= self.parameters["chunk_size_threshold"])
        must_go = sent & state["must_go"] & (left == 0)
        return timestep, must_go | (sent & (timestep > state["request_timestep"])), must_go

    def _serve(self, lags: Array, timeout: int) -> None:
        """Let each idle server take the observation that waits for it."""
        state = self.state
        taken = state["waiting"] & ~state["busy"]
        self._request(taken, self.actions["waiting"], state["waiting_observed"], lags, timeout)
        self._set(taken, waiting=False, request_timestep=state["waiting_timestep"])

    def _merge(self, answered: Array) -> None:
        """Replace these environments' chunks by their replies, blended with the old chunk where timesteps overlap."""
        state, xp = self.state, self.backend
        end = state["request_timestep"] + self.horizon
        if answered.any():
            rows = xp.asarray(np.flatnonzero(answered))
            merged = xp.get_selected(self.actions["request"], rows)
            if weights := _WEIGHTS[self.parameters["aggregate_fn_name"]]:
                old_index = (end - state["end"])[answered, None] + np.arange(self.horizon)
                old = self.actions["chunk"][rows[:, None], xp.asarray(old_index.clip(None, self.horizon - 1))]
                overlaps = xp.asarray(old_index < self.horizon)
                overlaps = overlaps.reshape(tuple(overlaps.shape) + (1,) * (merged.ndim - 2))
                merged = xp.where(overlaps, weights[0] * old + weights[1] * merged, merged)
            xp.set_selected(self.actions["chunk"], rows, merged)
        self._set(answered, end=end)

    def _allocate(self, xp: Backend, chunk: Array) -> None:
        if _WEIGHTS[self.parameters["aggregate_fn_name"]] and not xp.is_float(chunk):
            raise TruelagError(
                f"aggregate_fn_name={self.parameters['aggregate_fn_name']!r} needs floating-point actions, not "
                f"{chunk.dtype}. Convert them, or use 'latest_only'."
            )
        super()._allocate(xp, chunk)
