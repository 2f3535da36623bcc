"""Hold what the clients share: one request at a time in each environment, and the action that the robot holds.

The schedule is kept in numpy arrays of shape (num_envs,), with times in steps since the environment's reset. Actions
stay on the backend of the first chunk. A reply that arrives during a step is handled at the end of that step, so
which environments need a chunk is known before the next one begins.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from typing import Any, ClassVar

import numpy as np

from truelag.core.errors import TruelagError
from truelag.injectors._engine.backends import NUMPY, Array, Backend, backend_of
from truelag.injectors._engine.config import SendSchedule


class Client(ABC):
    """Ask for chunks and play them, for a batch of environments. A subclass decides when to ask and what to play.

    The keys of `PARAMETERS`, `SCHEDULE` and `ACTIONS` are a stored format.
    """

    NAME: ClassVar[str]
    PARAMETERS: ClassVar[dict[str, Any]]
    """The client's own arguments and their defaults. The first is the number of actions that it uses of a chunk."""

    SCHEDULE: ClassVar[dict[str, int | bool]] = {
        "now": 0,  # the step that is running, or else the next one
        "busy": False,  # a request is in flight
        "arrival": 0,  # the step by which it has been answered or given up
        "lost": False,  # it will be given up
        "request_observed": 0,  # the step of its observation
        "chunk_observed": 0,  # the same for the chunk that is playing
        "action_observed": 0,  # the same for the last output
        "exhausted": False,
    }
    """The arrays of the schedule, and their values after a reset."""

    ACTIONS: ClassVar[tuple[str, ...]] = ("request", "chunk")
    """The arrays of shape (num_envs, horizon, ...). `actions` also has "held", the output, of (num_envs, ...)."""

    def __init__(self, num_envs: int, schedule: SendSchedule, parameters: dict[str, Any], initial: Any) -> None:
        self.parameters, self.initial = parameters, initial
        self._horizon_name = next(iter(self.PARAMETERS))
        self.horizon: int = parameters[self._horizon_name]
        self.state: dict[str, Array] = {key: np.full(num_envs, value) for key, value in self.SCHEDULE.items()}
        self.actions: dict[str, Array] = {}  # allocated at the first step
        self._num_envs, self._schedule = num_envs, schedule

    @classmethod
    @abstractmethod
    def check(cls, parameters: dict[str, Any]) -> dict[str, Any]:
        """Return the client's own arguments as plain values, or refuse them."""

    @staticmethod
    @abstractmethod
    def actions_per_request(parameters: dict[str, Any]) -> float:
        """Return about how many actions are played from a reply to the next request."""

    @abstractmethod
    def due(self) -> Array:
        """Return a mask of the environments whose row of the chunk the next step reads."""

    @abstractmethod
    def _advance(self, chunk: Array, lags: Array, timeout: int) -> None:
        """Run one step, add one to "now", and handle the replies that have arrived by then."""

    @property
    def backend(self) -> Backend:
        """Return the backend of the actions, which is numpy before the first step."""
        return backend_of(self.actions["held"]) if self.actions else NUMPY

    def age_in_steps(self) -> Array:
        """Return the steps from the observation behind each environment's last output to that output."""
        return (self.state["now"] - 1).clip(0, None) - self.state["action_observed"]

    def accept(self, chunk: Array) -> Array:
        """Check a chunk, and return the part that the client uses. The first decides the shape of all the others."""
        xp = backend_of(chunk)
        chunk = xp.asarray(chunk)
        if len(chunk) != self._num_envs or chunk.shape[1] < self.horizon:
            raise TruelagError(
                f"The chunk's shape is {tuple(chunk.shape)}, but must be ({self._num_envs}, horizon, ...) with a "
                f"horizon of at least {self._horizon_name}={self.horizon}."
            )
        chunk = chunk[:, : self.horizon]
        if not self.actions:
            self._allocate(xp, chunk)
        kinds = [(tuple(one.shape), str(one.dtype), backend_of(one)) for one in (self.actions["chunk"], chunk)]
        if kinds[0] != kinds[1]:
            first, now = ("{} of {} in {}".format(*kind) for kind in kinds)
            raise TruelagError(f"This ChunkLine carries {first}, but was given {now}. Use one line for each signal.")
        return chunk

    def step(self, chunk: Array, lags: Array, timeout: int) -> Array:
        """Return this step's actions.

        `chunk` is from `accept`, or None if nothing is due. A request that begins in this step takes `lags` steps. If
        that is negative it is lost, and given up after `timeout` steps.
        """
        if (starting := self.state["now"] == 0).any():
            self._copy("held", starting, chunk[:, 0] if self.initial is None else self.initial)
        self._advance(chunk, lags, timeout)
        return self.backend.copy(self.actions["held"])

    def reset(self, mask: Array) -> None:
        """Start new episodes, with no request in flight and no action left to play."""
        for key, value in self.SCHEDULE.items():
            self.state[key][mask] = value

    def restore(self, state: dict[str, Array], actions: dict[str, Array]) -> None:
        """Take copies of another client's `state` and `actions`."""
        self.state = {key: state[key].copy() for key in self.SCHEDULE}
        self.actions = {key: backend_of(array).copy(array) for key, array in actions.items()}

    def _allocate(self, xp: Backend, chunk: Array) -> None:
        shape = tuple(chunk[:, 0].shape)
        if self.initial is not None:
            initial = xp.zeros(shape, chunk)
            try:
                initial[...] = xp.copy(self.initial)
            except (ValueError, RuntimeError, TypeError) as error:
                raise TruelagError(f"initial= does not fit actions of shape {shape}: {error}") from error
            self.initial = initial
        self.actions = {key: xp.zeros(tuple(chunk.shape), chunk) for key in self.ACTIONS}
        self.actions["held"] = xp.zeros(shape, chunk)

    def _set(self, mask: Array, **values: Any) -> None:
        """Set arrays of the schedule in the masked environments, each to one value or to those of a whole array."""
        for key, value in values.items():
            np.copyto(self.state[key], value, where=mask)

    def _copy(self, key: str, mask: Array, source: Array) -> None:
        """Copy the masked environments' rows of `source` into one of `actions`."""
        if mask.any():
            xp = self.backend
            rows = xp.asarray(np.flatnonzero(mask))
            xp.set_selected(self.actions[key], rows, xp.get_selected(source, rows))

    def _request(self, mask: Array, chunk: Array, observed: Array, lags: Array, timeout: int) -> None:
        """Begin a request in the masked environments, to which `chunk` will be the reply."""
        arrival = self.state["now"] + np.where(lags < 0, timeout, lags)
        self._set(mask, busy=True, arrival=arrival, lost=lags < 0, request_observed=observed)
        self._copy("request", mask, chunk)

    def _finish_requests(self) -> tuple[Array, Array]:
        """End the requests whose time has come. Return masks of those that ended, and of those that were answered."""
        state = self.state
        ended = state["busy"] & (state["arrival"] <= state["now"])
        answered = ended & ~state["lost"]
        self._set(ended, busy=False)
        self._set(answered, chunk_observed=state["request_observed"])
        return ended, answered

    def _play(self, mask: Array, index: Array) -> None:
        """Output the action at `index` of the chunk that is playing, in the masked environments."""
        xp = self.backend
        rows = xp.asarray(np.flatnonzero(mask))
        xp.set_selected(self.actions["held"], rows, self.actions["chunk"][rows, xp.asarray(index[mask])])
        self._set(mask, action_observed=self.state["chunk_observed"])
