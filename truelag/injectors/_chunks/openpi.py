"""Model openpi's `ActionChunkBroker`, which waits for each reply and then plays its actions from the first."""

from __future__ import annotations

import numbers
from typing import Any, ClassVar

import numpy as np

from truelag.core.errors import TruelagError
from truelag.injectors._chunks.client import Client
from truelag.injectors._engine.backends import Array
from truelag.injectors._engine.validation import check_int


class OpenpiClient(Client):
    """Ask for a chunk when the last one has been played, and hold the last action until the reply arrives.

    With `max_hz` the broker is called by openpi's `Runtime`, which sleeps only for what is left of a period. The wait
    for the reply then comes out of action 0's period, and after a longer wait action 1 follows it at once.
    """

    NAME = "openpi"
    PARAMETERS: ClassVar = {"action_horizon": None, "max_hz": None}
    SCHEDULE: ClassVar = {
        **Client.SCHEDULE,
        "has_chunk": False,
        "started": 0,  # the step in which the period of action `started_index` began
        "started_index": 0,
    }

    @classmethod
    def check(cls, parameters: dict[str, Any]) -> dict[str, Any]:
        max_hz = parameters["max_hz"]
        is_number = isinstance(max_hz, numbers.Real) and not isinstance(max_hz, bool)
        if max_hz is not None and not (is_number and max_hz > 0):
            raise TruelagError(f"max_hz must be a number of actions in a second, above 0, not {max_hz!r}.")
        return {
            "action_horizon": check_int(parameters["action_horizon"], "action_horizon", 1),
            "max_hz": None if max_hz is None else float(max_hz),
        }

    @staticmethod
    def actions_per_request(parameters: dict[str, Any]) -> float:
        return float(parameters["action_horizon"])

    def due(self) -> Array:
        return ~self.state["busy"] & self._has_run_out()

    def _advance(self, chunk: Array, lags: Array, timeout: int) -> None:
        state = self.state
        self._request(self.due(), chunk, state["now"], lags, timeout)
        self._receive()  # replies with no delay
        self._play(state["has_chunk"], self._index().clip(None, self.horizon - 1))
        state["exhausted"] = self._has_run_out()
        state["now"] += 1
        self._receive()

    def _receive(self) -> None:
        state = self.state
        _, answered = self._finish_requests()
        self._copy("chunk", answered, self.actions["request"])
        self._set(answered, has_chunk=True, started=state["now"], started_index=0)
        if self.parameters["max_hz"] is not None:
            overran = self._schedule.message_index(state["now"] - state["request_observed"]) > 0
            self._set(answered, started=np.where(overran, state["now"], state["request_observed"]))
            self._set(answered & overran, started_index=1)

    def _index(self) -> Array:
        """Return the index of the action for now in each environment's chunk, which may be past its end."""
        return self.state["started_index"] + self._schedule.message_index(self.state["now"] - self.state["started"])

    def _has_run_out(self) -> Array:
        return ~self.state["has_chunk"] | (self._index() >= self.horizon)
