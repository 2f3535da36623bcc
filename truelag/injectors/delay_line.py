"""A channel's delays and losses, applied to a batch of simulated messages."""

from __future__ import annotations

import hashlib
import math
import operator
import warnings
import weakref
from typing import Any

import numpy as np

from truelag.core.channel import Channel
from truelag.core.errors import TruelagError, TruelagWarning
from truelag.core.units import MISSING, SECOND, format_duration, format_share, to_ns
from truelag.injectors.arrays import NUMPY, Array, Arrays, arrays_of, is_tensor
from truelag.injectors.blend import Blend
from truelag.injectors.hold import Hold
from truelag.injectors.playhead import Playhead

_STATE_FORMAT = 1
_LINES: weakref.WeakSet[DelayLine] = weakref.WeakSet()


class DelayLine:
    """Each environment gets its input back as it would have arrived over the channel.

    Call k of `step` is at time k·dt, and its input is sent if k is a multiple of `send_every`. The message takes the
    fate of the sample that rules the environment's position in the recording. The output is the newest message that
    has arrived, held while nothing newer comes.

    Args:
        channel: one channel of a profile, such as `profile["action"]`.
        num_envs: the length of each input's first axis.
        dt: seconds between calls of `step`.
        send_every: calls from one message to the next.
        seed: with an environment's index and its number of resets, this alone decides its position.
        env_offset: added to each index, so that the ranks of a distributed run get different positions.
        start: seconds into the recording at which every environment starts, in place of a random position.
        initial: the output from a reset to the first arrival, in place of the first input.
        max_delay: a message later than so many seconds counts as lost.
        interpolate: weight each message by the share of the coming dt for which it is the output.
        max_bytes: a larger buffer is refused.
    """

    def __init__(
        self,
        channel: Channel,
        num_envs: int,
        dt: float,
        *,
        send_every: int = 1,
        seed: int = 0,
        env_offset: int = 0,
        start: float | None = None,
        initial: Any = None,
        max_delay: float = 1.0,
        interpolate: bool = False,
        max_bytes: int = 2 << 30,
    ) -> None:
        if not isinstance(channel, Channel):
            raise TruelagError(f'DelayLine takes one channel, such as profile["action"], not {channel!r}.')
        dt_ns = to_ns(dt, "dt")
        self._channel, self._dt, self._max_bytes = channel, float(dt), max_bytes
        self._num_envs, self._send_every = _whole(num_envs, "num_envs", 1), _whole(send_every, "send_every", 1)
        self._initial = None if initial is None else arrays_of(initial).copy(initial)
        self._kind: type[Hold] | type[Blend] = Blend if interpolate else Hold
        start_ns = None if start is None else to_ns(start, "start", least_ns=0)
        position = (self._num_envs, dt_ns, _whole(seed, "seed", 0), _whole(env_offset, "env_offset", 0), start_ns)
        lags = self._lags_within(math.inf if max_delay == math.inf else to_ns(max_delay, "max_delay", least_ns=0))
        self._longest = max(int(lags.max()), 0)
        self._playhead = Playhead(channel, self._kind.table(lags, self._num_envs), *position)
        settings = repr((*position, self._send_every, bool(interpolate), channel.tick_ns, channel.ticks))
        self._fingerprint = hashlib.sha256(settings.encode() + lags.tobytes()).hexdigest()
        self._step = 0
        self._restart_due = True
        self._receiver: Hold | Blend | None = None
        self._xp = NUMPY
        self._layout: tuple[Any, ...] = ()  # the first input's arrays, shape and dtype
        self._warn_of_misuse()

    def step(self, value: Array) -> Array:
        """Send `value`, of shape (num_envs, ...), and return what has arrived: a new array of the same kind."""
        xp = arrays_of(value)
        value = xp.adopt(value)
        receiver = self._receiver or self._allocate(xp, value)
        if (xp, value.shape, value.dtype) != self._layout:
            first, now = (
                f"{tuple(shape)} of {dtype} in {arrays}"
                for arrays, shape, dtype in (self._layout, (xp, value.shape, value.dtype))
            )
            raise TruelagError(f"This DelayLine carries {first}, but was given {now}. Use one line for each signal.")
        step = self._step
        if self._restart_due:
            receiver.restart(step, self._playhead.begin(step), value if self._initial is None else self._initial)
            self._restart_due = False
        if step % self._send_every == 0:
            receiver.send(step, value, self._playhead.read(step))
        self._step = step + 1
        return receiver.receive(step)

    @property
    def age(self) -> Array:
        """Seconds since each environment's latest output was sent, shape (num_envs,). 0 just after a reset."""
        playhead, units = self._playhead, self._kind.UNITS_PER_STEP
        if self._receiver is None:
            return playhead.xp.scaled(playhead.resets * 0, 1.0)
        waited = ((self._step - 1) * units - self._receiver.sent()) * ~playhead.fresh
        return self._xp.scaled(self._xp.adopt(waited), self._dt / units)

    def reset(self, env_ids: Any = None) -> None:
        """Forget these environments' messages and move them to new positions. Takes indices, a mask or a slice."""
        playhead = self._playhead
        if self._receiver is None and is_tensor(env_ids):
            playhead.move_to(arrays_of(env_ids).for_indices)
        playhead.reset(_mask(playhead.xp, env_ids, playhead.fresh))
        self._restart_due = True

    def state_dict(self) -> dict[str, Any]:
        """A copy of all that later steps depend on. A line on torch gives tensors, fit for `weights_only` loading."""
        state = {"format": _STATE_FORMAT, "fingerprint": self._fingerprint, "step": self._step}
        state.update({key: self._xp.copy(getattr(part, name)) for key, part, name in self._state()})
        if self._receiver is None:  # which backend it will use is not known yet, and plain lists suit all
            return {key: value.tolist() if isinstance(value, np.ndarray) else value for key, value in state.items()}
        return {**state, "example": self._xp.copy(self._example)}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        """Go on from a `state_dict` of a line that was made with the same channel and arguments."""
        if state.get("format") != _STATE_FORMAT or state.get("fingerprint") != self._fingerprint:
            raise TruelagError("This state is of another DelayLine. Make this one with the same channel and arguments.")
        self._receiver, self._xp = None, NUMPY
        if "example" in state:
            xp = arrays_of(state["example"])
            self._allocate(xp, xp.zeros((self._num_envs, *state["example"].shape[1:]), state["example"]))
        for key, part, name in self._state():
            setattr(part, name, arrays_of(getattr(part, name)).copy(state[key]))
        self._step, self._restart_due = state["step"], True

    def _state(self) -> list[tuple[str, Any, str]]:
        parts = filter(None, (self._playhead, self._receiver))
        return [(name.lstrip("_"), part, name) for part in parts for name in part.STATE]

    def _lags_within(self, limit_ns: float) -> Array:
        """Each stored tick's delay in the receiver's units, or -1 where the message is lost."""
        channel = self._channel
        late = channel.delays_ns > limit_ns
        if late.any():
            ruled = channel.weights() * np.diff(channel.starts)
            _warn(
                f"{format_share(ruled[late].sum() / ruled.sum())} of the messages on channel {channel.name!r} are "
                f"later than max_delay ({format_duration(limit_ns / SECOND)}), and count as lost. The latest takes "
                f"{format_duration(channel.delays_ns.max() / SECOND)}."
            )
        lost = (channel.delay_by_tick == MISSING) | (channel.delay_by_tick > limit_ns)
        delays, unit_ns = np.where(lost, 0, channel.delay_by_tick), self._dt * SECOND / self._kind.UNITS_PER_STEP
        # Delays were rounded to a nanosecond: 0.1 s is three steps of 1/30 s, not a hair more.
        lags = np.ceil((delays - 0.501) / unit_ns) if self._kind is Hold else np.rint(delays / unit_ns)
        return np.where(lost, -1, lags.astype(np.int64))

    def _warn_of_misuse(self) -> None:
        others = (line._channel for line in _LINES if line._num_envs == self._num_envs)
        doubled = next(filter(None, map(self._channel.double_count_warning, others)), None)
        for message in filter(None, (self._channel.rate_warning(1 / (self._dt * self._send_every)), doubled)):
            _warn(message)
        _LINES.add(self)

    def _allocate(self, xp: Arrays, first: Array) -> Hold | Blend:
        if tuple(first.shape[:1]) != (self._num_envs,):
            raise TruelagError(f"The input's shape is {tuple(first.shape)}, but must be ({self._num_envs}, ...).")
        if self._kind is Blend and not xp.is_float(first):
            raise TruelagError(f"interpolate=True needs floating-point input, not {first.dtype}.")
        steps = self._longest // self._kind.UNITS_PER_STEP
        message_bytes = math.prod(first.shape) * (first.element_size() if is_tensor(first) else first.itemsize)
        size = self._kind.rows(self._longest, self._send_every) * message_bytes + steps * self._num_envs * 24
        if size > self._max_bytes:
            raise TruelagError(
                f"Delaying {tuple(first.shape)} of {first.dtype} by up to {steps} steps needs a buffer of "
                f"{size / 2**20:,.0f} MiB, over the limit of {self._max_bytes / 2**20:,.0f} MiB. "
                "Lower max_delay, raise send_every, or raise max_bytes."
            )
        if self._initial is not None:
            initial = xp.zeros(tuple(first.shape), first)
            try:
                initial[...] = xp.copy(self._initial)
            except (ValueError, RuntimeError, TypeError) as error:
                raise TruelagError(f"initial= does not fit input of shape {tuple(first.shape)}: {error}") from error
            self._initial = initial
        self._playhead.move_to(xp.for_indices)
        self._xp, self._layout, self._example = xp, (xp, first.shape, first.dtype), xp.copy(first[:0])
        self._receiver = self._kind(xp, first, self._longest, self._send_every)
        return self._receiver


def _mask(xp: Arrays, env_ids: Any, like: Array) -> Array:
    """True for the chosen environments. Indices on a device are not checked, for that would wait on it."""
    mask = xp.zeros(tuple(like.shape), like)
    if env_ids is None or isinstance(env_ids, slice):
        mask[env_ids or slice(None)] = True
        return mask
    on_host = arrays_of(env_ids).for_indices == NUMPY
    ids = (NUMPY if on_host else xp).adopt(env_ids).reshape(-1)
    if str(ids.dtype).endswith("bool") or str(getattr(env_ids, "dtype", "")) == "torch.uint8":  # as torch reads it
        if len(ids) != len(mask):
            raise TruelagError(f"A mask for reset needs {len(mask)} entries, not {len(ids)}.")
        return xp.adopt(ids != 0)
    if on_host and len(ids) == len(mask) > 2 and ids.min() >= 0 and ids.max() <= 1:
        raise TruelagError("reset was given a 0 or 1 for each environment. Pass that mask as booleans: dones != 0.")
    if on_host and ids.size and (ids.dtype.kind not in "iu" or ids.min() < -len(mask) or ids.max() >= len(mask)):
        raise TruelagError(f"reset takes whole numbers from 0 to {len(mask) - 1}, not {env_ids!r}.")
    xp.fill(mask, xp.adopt(ids.astype(np.int64) if on_host else ids if xp == NUMPY else ids.long()), True)
    return mask


def _whole(value: Any, what: str, least: int) -> int:
    try:
        if operator.index(value) >= least:
            return int(value)
    except TypeError:
        pass
    raise TruelagError(f"{what} must be a whole number, {least} or more, not {value!r}.")


def _warn(message: str) -> None:
    warnings.warn(message, TruelagWarning, stacklevel=4)
