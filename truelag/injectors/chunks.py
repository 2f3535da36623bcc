"""Delay the output of a slow policy, which plans a chunk of actions at a time."""

from __future__ import annotations

from typing import Any

import numpy as np

from truelag.core.channel import Channel
from truelag.core.errors import TruelagError
from truelag.core.units import SECOND
from truelag.injectors import _migration
from truelag.injectors._chunks import delays
from truelag.injectors._chunks.client import Client
from truelag.injectors._chunks.lerobot import LeRobotClient
from truelag.injectors._chunks.openpi import OpenpiClient
from truelag.injectors._common import check_options
from truelag.injectors._engine.backends import Array, backend_of
from truelag.injectors._engine.config import SendSchedule
from truelag.injectors._engine.pickling import PickledChunkLine, added_attributes
from truelag.injectors._engine.validation import check_channel, check_dt, check_int, period_in_steps
from truelag.injectors.delay_line import DelayLine

_CLIENTS: dict[str, type[Client]] = {"openpi": OpenpiClient, "lerobot": LeRobotClient}


class ChunkLine:
    """Delay each chunk by the channel's inference time, and pick from it the action that the robot gets now.

    With `policy_period`, chunks are asked for at a fixed rate. Action i of a chunk is meant for i·`action_period` after
    the observation, so actions that were due during inference are skipped. With `client`, each environment asks and
    plays as that client does, on its own schedule. When a chunk runs out, its last action is held.

    Args:
        dt: seconds between calls of `step`.
        policy_period: seconds from one observation that the policy is given to the next.
        action_period: seconds between the actions of a chunk. By default `dt`.
        client: "openpi" waits for each reply, and then plays `action_horizon` actions from the first. `max_hz`, in
            place of `action_period`, paces them as openpi's `Runtime` does.
            "lerobot" asks again while its queue is down to `chunk_size_threshold` (0.5) of `actions_per_chunk`, and
            blends the overlap by `aggregate_fn_name` ("weighted_average").
            Either gives up a lost reply after `max_delay`, and asks again.
        options: those of the client, and those of `DelayLine`.

    With a delay of two steps, openpi's client holds its last action for two steps between chunks:

        >>> from truelag import Profile
        >>> channel = Profile.from_delays({"rtt": [0.04]}, period=0.1)["rtt"]
        >>> line = ChunkLine(channel, num_envs=1, dt=0.02, client="openpi", action_horizon=3, initial=0)
        >>> chunks = iter(np.array([[[11, 12, 13]], [[21, 22, 23]]]))
        >>> [line.step(next(chunks) if line.due else None).item() for _ in range(10)]
        [0, 0, 11, 12, 13, 13, 13, 21, 22, 23]
    """

    # Every attribute is declared here, so that pickling can tell them from those of a subclass.
    line: DelayLine  # carries the chunks, or with a client only gives their delays
    _dt: float
    _schedule: SendSchedule  # of the actions within a chunk
    _envs: Array
    _chunk: Array  # the last one that was given, or None. A client keeps its own
    _client: Client | None

    def __init__(
        self,
        channel: Channel,
        num_envs: int,
        dt: float,
        *,
        policy_period: float | None = None,
        action_period: float | None = None,
        client: str | None = None,
        **options: Any,
    ) -> None:
        for name in {"send_every", "interpolate"} & options.keys():
            raise TruelagError(f"A ChunkLine has no {name}=. It sends whole chunks, as policy_period= or client= says.")
        self._dt, num_envs = check_dt(dt), check_int(num_envs, "num_envs", 1)
        parameters = _take_parameters(client, options)
        if "fps" in options:
            raise TruelagError("A ChunkLine has no fps=. Give the time between actions, as action_period=1 / fps.")
        check_options({name: one for name, one in options.items() if name != "direction"}, "ChunkLine", also=parameters)
        if (client is None) == (policy_period is None):
            raise TruelagError(
                "Give either policy_period=, to ask for chunks at a fixed rate, or client='openpi' or 'lerobot', "
                "which decides when to ask."
            )
        steps_per_action = _steps_per_action(dt, action_period, parameters.get("max_hz"))
        self._schedule = SendSchedule.every(steps_per_action)
        self._envs = np.arange(num_envs, dtype=np.int64)
        self._chunk = self._client = None
        if policy_period is not None:
            send_every = period_in_steps(policy_period, dt, "policy_period")
        elif client is not None:
            initial = options.pop("initial", None)
            initial = None if initial is None else backend_of(initial).copy(initial)
            self._client = _CLIENTS[client](num_envs, self._schedule, parameters, initial)
            # This estimate decides only whether the line warns that the channel was measured at a far different rate.
            playing = self._client.actions_per_request(parameters) * steps_per_action
            send_every = float(np.clip(playing + _mean_delay(channel) / dt, 1, 1e6))
        self.line = DelayLine(channel, num_envs, dt, send_every=send_every, **options)

    @property
    def due(self) -> bool:
        """Return whether the next step needs a new chunk, for any environment."""
        return bool(self._client.due().any()) if self._client else self.line.due

    @property
    def due_envs(self) -> Array:
        """Return a numpy mask, shape (num_envs,), of the rows of the chunk that the next step may read.

        The policy need not run for the others. Without a client, it is the same as `due` for all.
        """
        return self._client.due() if self._client else np.full(len(self._envs), self.line.due)

    @property
    def age(self) -> Array:
        """Return the seconds since the observation from which each action was planned, shape (num_envs,)."""
        if self._client:
            xp = self._client.backend
            return xp.to_float(xp.asarray(self._client.age_in_steps()), self._dt)
        return self.line.age

    @property
    def exhausted(self) -> Array:
        """Return a mask, shape (num_envs,), of environments that hold an action because they have none left to play."""
        if self._client:
            return self._client.backend.copy(self._client.state["exhausted"])
        return self._action_index() >= (1 if self._chunk is None else self._chunk.shape[1])

    def step(self, chunk: Array = None) -> Array:
        """Return this step's actions, (num_envs, ...). When `due`, give a chunk of shape (num_envs, horizon, ...)."""
        due = self.due
        if due and (chunk is None or len(np.shape(chunk)) < 2 or not np.shape(chunk)[1]):
            given = "None" if chunk is None else f"the shape {tuple(np.shape(chunk))}"
            raise TruelagError(f"A chunk of shape (num_envs, horizon, ...) is due in this step, not {given}.")
        if self._client:
            chunk = self._client.accept(chunk) if due else None
            return self._client.step(
                chunk, delays.next_lags(self.line, len(self._envs)), delays.timeout_steps(self.line)
            )
        if due:
            self._chunk = backend_of(chunk).asarray(chunk)
        arrived = self.line.step(self._chunk)
        self._envs = backend_of(arrived).asarray(self._envs)
        return arrived[self._envs, self._action_index().clip(None, arrived.shape[1] - 1)]

    def reset(self, env_ids: Any = None) -> None:
        """Discard these environments' chunks, as `DelayLine.reset` does. A new chunk is then due."""
        self.line.reset(env_ids)
        if self._client:
            self._client.reset(delays.just_reset(self.line))

    def __getstate__(self) -> PickledChunkLine:
        pickled: PickledChunkLine = {
            "line": self.line,
            "num_envs": len(self._envs),
            "dt": self._dt,
            "steps_per_action": self._schedule.steps / self._schedule.messages,
            "chunk": self._chunk,
            "attributes": added_attributes(self, ChunkLine),
        }
        if client := self._client:
            pickled["client"] = {
                "name": client.NAME,
                "parameters": client.parameters,
                "initial": client.initial,
                "state": client.state,
                "actions": client.actions,
            }
        return pickled

    def __setstate__(self, pickled: PickledChunkLine) -> None:
        if _migration.is_old(pickled):
            pickled = _migration.upgrade_chunk_line(pickled)
        vars(self).update(pickled["attributes"])
        self.line, self._dt, self._chunk = pickled["line"], pickled["dt"], pickled["chunk"]
        self._schedule = SendSchedule.every(pickled["steps_per_action"])
        self._envs = np.arange(pickled["num_envs"], dtype=np.int64)
        self._client = None
        if saved := pickled.get("client"):
            client_type = _CLIENTS[saved["name"]]
            self._client = client_type(pickled["num_envs"], self._schedule, saved["parameters"], saved["initial"])
            self._client.restore(saved["state"], saved["actions"])

    def _action_index(self) -> Array:
        """Return the index in each environment's chunk of the action for now, which may be past its end."""
        steps = (self.line.age / self._dt).round()
        xp = backend_of(steps)
        return self._schedule.message_index(xp.cast(steps, xp.asarray(self._envs)))


def _take_parameters(client: str | None, options: dict[str, Any]) -> dict[str, Any]:
    """Remove the client's own arguments from `options`, and return them, checked and with their defaults."""
    if client is not None and not (isinstance(client, str) and client in _CLIENTS):
        raise TruelagError(f"client must be 'openpi' or 'lerobot', not {client!r}.")
    for name, other in _CLIENTS.items():
        if name != client and (misplaced := sorted(other.PARAMETERS.keys() & options.keys())):
            raise TruelagError(f"{misplaced[0]}= is for client={name!r}, but this line has client={client!r}.")
    if client is None:
        return {}
    client_type = _CLIENTS[client]
    if (horizon := next(iter(client_type.PARAMETERS))) not in options:
        raise TruelagError(f"client={client!r} needs {horizon}=, the number of actions that it uses of each chunk.")
    return client_type.check({name: options.pop(name, default) for name, default in client_type.PARAMETERS.items()})


def _steps_per_action(dt: float, action_period: float | None, max_hz: float | None) -> float:
    """Return the steps from one action to the next, from whichever of the period and the rate is given."""
    if max_hz is None:
        return period_in_steps(dt if action_period is None else action_period, dt, "action_period")
    if action_period is not None:
        raise TruelagError("Give max_hz= or action_period=, not both: each sets the time between actions.")
    return period_in_steps(1 / max_hz, dt, "1 / max_hz")


def _mean_delay(channel: Channel) -> float:
    """Return a channel's mean delay in seconds, with a loss counted as none."""
    check_channel(channel)
    delays_ns, shares = channel.distribution()
    return float(delays_ns @ shares) / SECOND
