"""A channel's delays and losses, applied to a batch of simulated messages."""

from __future__ import annotations

import itertools
import math
import os
import sys
import weakref
from typing import Any

import numpy as np

from truelag.core.channel import Channel
from truelag.core.errors import TruelagError
from truelag.injectors.arrays import NUMPY, Array, Arrays, arrays_of, is_compiling, is_tensor
from truelag.injectors.blend import Blend
from truelag.injectors.fates import Fates
from truelag.injectors.hold import Hold
from truelag.injectors.playhead import Playhead
from truelag.injectors.replay import Range, Ranges, Replay, whole

_STATE_FORMAT = 1
_HANDLES = itertools.count()
LINES: weakref.WeakValueDictionary[int, DelayLine] = weakref.WeakValueDictionary()
"""By the number that stands for each in a compiled graph."""


class DelayLine:
    """Each environment gets its input back as it would have arrived over the channel.

    Call k of `step` is at time k·dt, and its input is sent if k is a multiple of `send_every`. The message takes the
    fate of the sample that rules the environment's position in the recording. The output is the newest message that
    has arrived, held while nothing newer comes.

    Args:
        channel: one channel of a profile, such as `profile["action"]`.
        num_envs: the length of each input's first axis.
        dt: seconds between calls of `step`.
        send_every: calls from one message to the next. It need not be whole.
        seed: with an environment's index and its number of resets, this alone decides its position.
        env_offset: added to each index. By default `num_envs` times this process's rank in a distributed run.
        start: seconds into the recording at which every environment starts, in place of a random position.
        initial: the output from a reset to the first arrival, in place of the first input.
        max_delay: a message later than so many seconds counts as lost.
        interpolate: weight each message by the share of the coming dt for which it is the output.
        scale: a number or a range, from which each episode draws a factor for its delays.
        offset: likewise, seconds that are added to them after that.
        direction: such as "observation". Lines of one direction may share a round trip without a warning.
        may_wait: let `reset` wait for a GPU to read its indices. Steps then start far fewer kernels.
        max_bytes: a larger buffer is refused.
    """

    _handle: int
    _step: int
    _restart_due: bool

    def __init__(
        self,
        channel: Channel,
        num_envs: int,
        dt: float,
        *,
        send_every: float = 1,
        seed: int = 0,
        env_offset: int | None = None,
        start: float | None = None,
        initial: Any = None,
        max_delay: float = 1.0,
        interpolate: bool = False,
        scale: Range | None = None,
        offset: Range | None = None,
        direction: str | None = None,
        may_wait: bool = False,
        max_bytes: int = 2 << 30,
    ) -> None:
        self._kind: type[Hold] | type[Blend] = Blend if interpolate else Hold
        timing = {"send_every": send_every, "start": start, "max_delay": max_delay, "scale": scale, "offset": offset}
        self._replay = Replay(channel, dt, units=self._kind.UNITS_PER_STEP, **timing)  # type: ignore[arg-type]
        self._num_envs, self._max_bytes = whole(num_envs, "num_envs", 1), max_bytes
        self._env_offset = _rank() * self._num_envs if env_offset is None else whole(env_offset, "env_offset", 0)
        self._initial = None if initial is None else arrays_of(initial).copy(initial)
        self._may_wait = bool(may_wait)
        self._device: Any = None  # of the last input that was compiled
        self._begin(seed)
        self._replay.warn_of_misuse(self._num_envs, direction)
        self.__setstate__({})

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, _handle=next(_HANDLES))
        LINES[self._handle] = self

    def step(self, value: Array, *, advance: bool = True) -> Array:
        """Send `value`, of shape (num_envs, ...), and return what has arrived: a new array of the same kind.

        With `advance=False` no time passes. The last output is given again, except that environments which were reset
        since begin now, with `value` as their first input.
        """
        if is_compiling():
            from truelag.injectors import compiled

            self._device = value.device
            return compiled.step(compiled.TURN, self._handle, value.detach(), advance)
        xp = arrays_of(value, self._may_wait)
        value = xp.adopt(value)
        receiver = self._receiver or self._allocate(xp, value)
        if (xp, value.shape, value.dtype) != self._layout:
            first, now = (
                f"{tuple(shape)} of {dtype} in {arrays}"
                for arrays, shape, dtype in (self._layout, (xp, value.shape, value.dtype))
            )
            raise TruelagError(f"This DelayLine carries {first}, but was given {now}. Use one line for each signal.")
        again = not advance and self._step > 0
        step = self._step - again
        if self._restart_due:
            fresh = self._playhead.begin(step)
            self._fates.begin(fresh)
            receiver.restart(step, fresh, value if self._initial is None else self._initial, after_send=again)
            self._restart_due = False
        if self._replay.pace.is_due(step) and not again:
            receiver.send(step, value, self._fates.read(step))
        self._step = step + 1
        return receiver.receive(step)

    @property
    def due(self) -> bool:
        """Whether the next step needs a new input: it sends, or an environment was reset."""
        return bool(self._restart_due or self._replay.pace.is_due(self._step))

    @property
    def age(self) -> Array:
        """Seconds since each environment's latest output was sent, shape (num_envs,). 0 just after a reset."""
        if is_compiling():
            from truelag.injectors import compiled

            device = self._device or getattr(self._xp, "device", compiled.TURN.device)
            return compiled.age(compiled.TURN, self._handle, self._num_envs, device)
        playhead, units = self._playhead, self._kind.UNITS_PER_STEP
        if self._receiver is None:
            return playhead.xp.scaled(playhead.resets * 0, 1.0)
        waited = ((self._step - 1) * units - self._receiver.sent()) * ~playhead.fresh
        return self._xp.scaled(self._xp.adopt(waited), self._replay.dt / units)

    def reset(self, env_ids: Any = None) -> None:
        """Forget these environments' messages and move them to new positions. Takes indices, a mask or a slice."""
        if is_compiling():
            from truelag.injectors import compiled

            if env_ids is not None and not is_tensor(env_ids):
                env_ids = compiled.torch.arange(self._num_envs)[env_ids]  # type: ignore[attr-defined]
            compiled.reset(compiled.TURN, self._handle, env_ids)
            return
        playhead = self._playhead
        if self._receiver is None and is_tensor(env_ids):
            self._move_to(arrays_of(env_ids, self._may_wait).for_indices)
        playhead.reset(_mask(playhead.xp, env_ids, playhead.fresh))
        self._restart_due = True

    def randomise(self, *, scale: Range | None = None, offset: Range | None = None) -> None:
        """Change either range, for each environment from its next reset. Neither may end above its first value."""
        self._fates.randomise((self._fates.ranges or Ranges()).changed(scale, offset))

    def reseed(self, seed: int) -> None:
        """Begin again from call 0, as a new line with this seed and the present ranges would."""
        ranges = self._fates.ranges
        self._begin(seed)
        if ranges is not None:
            self._fates.randomise(ranges)

    def state_dict(self) -> dict[str, Any]:
        """A copy of all that later steps depend on. A line on torch gives tensors, fit for `weights_only` loading."""
        state: dict[str, Any] = {"format": _STATE_FORMAT, "fingerprint": self._fingerprint(), "step": self._step}
        state["ranges"] = self._fates.ranges and list(self._fates.ranges)
        state.update({key: self._xp.copy(getattr(part, name)) for key, part, name in self._state()})
        if self._receiver is None:  # which backend it will use is not known yet, and plain lists suit all
            return {key: value.tolist() if isinstance(value, np.ndarray) else value for key, value in state.items()}
        return {**state, "example": self._xp.copy(self._example)}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        """Go on from a `state_dict` of a line that was made with the same channel and arguments."""
        if state.get("format") != _STATE_FORMAT or state.get("fingerprint") != self._fingerprint():
            raise TruelagError("This state is of another DelayLine. Make this one with the same channel and arguments.")
        self._begin(self._seed)
        if state["ranges"]:
            self._fates.randomise(Ranges().changed(*state["ranges"]))
        if "example" in state:
            xp = arrays_of(state["example"], self._may_wait)
            self._allocate(xp, xp.zeros((self._num_envs, *state["example"].shape[1:]), state["example"]))
        for key, part, name in self._state():
            setattr(part, name, arrays_of(getattr(part, name)).copy(state[key]))
        self._step, self._restart_due = state["step"], True

    def _state(self) -> list[tuple[str, Any, str]]:
        parts = filter(None, (self._playhead, self._fates, self._receiver))
        return [(name.lstrip("_"), part, name) for part in parts for name in part.STATE]

    def _begin(self, seed: int) -> None:
        self._seed = whole(seed, "seed", 0)
        self._playhead = Playhead(self._replay.tape, self._num_envs, self._seed, self._env_offset)
        self._fates = Fates(self._replay, self._playhead, self._kind, self._num_envs)
        self._step = 0
        self._restart_due = True
        self._receiver: Hold | Blend | None = None
        self._xp = NUMPY
        self._layout: tuple[Any, ...] = ()  # the first input's arrays, shape and dtype

    def _fingerprint(self) -> str:
        return self._replay.fingerprint(self._num_envs, self._seed, self._env_offset)

    def _move_to(self, xp: Arrays) -> None:
        if xp != self._playhead.xp:
            self._playhead.move_to(xp)
            self._fates.follow_playhead()

    def _allocate(self, xp: Arrays, first: Array) -> Hold | Blend:
        if tuple(first.shape[:1]) != (self._num_envs,):
            raise TruelagError(f"The input's shape is {tuple(first.shape)}, but must be ({self._num_envs}, ...).")
        if self._kind is Blend and not xp.is_float(first):
            raise TruelagError(f"interpolate=True needs floating-point input, not {first.dtype}.")
        longest, pace = self._replay.longest, self._replay.pace
        steps = longest // self._kind.UNITS_PER_STEP
        message_bytes = math.prod(first.shape) * (first.element_size() if is_tensor(first) else first.itemsize)
        size = self._kind.rows(longest, pace) * message_bytes + steps * self._num_envs * 24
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
        self._move_to(xp.for_indices)
        self._xp, self._layout, self._example = xp, (xp, first.shape, first.dtype), xp.copy(first[:0])
        self._receiver = self._kind(xp, first, longest, pace)
        return self._receiver


def _mask(xp: Arrays, env_ids: Any, like: Array) -> Array:
    """True for the chosen environments. Indices on a device are not checked, for that would wait on it."""
    mask = xp.zeros(tuple(like.shape), like)
    if env_ids is None or isinstance(env_ids, slice):
        mask[env_ids or slice(None)] = True
        return mask
    on_host = NUMPY in (xp, arrays_of(env_ids).for_indices)
    ids = (NUMPY if on_host else xp).adopt(env_ids).reshape(-1)
    if str(ids.dtype).endswith("bool") or str(getattr(env_ids, "dtype", "")) == "torch.uint8":  # as torch reads it
        if len(ids) != len(mask):
            raise TruelagError(f"A mask for reset needs {len(mask)} entries, not {len(ids)}.")
        return xp.adopt(ids != 0)
    if on_host and len(ids) == len(mask) > 2 and ids.min() >= 0 and ids.max() <= 1:
        raise TruelagError("reset was given a 0 or 1 for each environment. Pass that mask as booleans: dones != 0.")
    if on_host and ids.size and (ids.dtype.kind not in "iu" or ids.min() < -len(mask) or ids.max() >= len(mask)):
        raise TruelagError(f"reset takes whole numbers from 0 to {len(mask) - 1}, not {env_ids!r}.")
    xp.fill(mask, xp.adopt(ids.astype(np.int64) if on_host else ids.long()), True)
    return mask


def _rank() -> int:
    """Launchers set the variables before the process group exists, which is when simulators make their environments."""
    if "WORLD_SIZE" in os.environ and os.environ.get("RANK", "").isdecimal():
        return int(os.environ["RANK"])
    group = sys.modules.get("torch.distributed")
    return int(group.get_rank()) if group and group.is_available() and group.is_initialized() else 0
