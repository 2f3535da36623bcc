"""Apply a channel's delays and losses to a batch of simulated messages."""

from __future__ import annotations

import math
import os
import sys
from typing import TYPE_CHECKING, Any, Mapping, Sequence

from truelag.core.channel import Channel
from truelag.core.errors import TruelagError
from truelag.injectors import _migration
from truelag.injectors._engine import handles
from truelag.injectors._engine.backends import (
    NUMPY,
    Array,
    Backend,
    backend_of,
    device_backend,
    is_compiling,
    is_tensor,
)
from truelag.injectors._engine.config import Range, Ranges, ReplayConfig
from truelag.injectors._engine.delay_lookup import DelayLookup
from truelag.injectors._engine.env_ids import checked_ids, first_axis, to_mask
from truelag.injectors._engine.interpolating_buffer import InterpolatingBuffer
from truelag.injectors._engine.latest_buffer import LatestBuffer
from truelag.injectors._engine.pickling import PickledLine, added_attributes
from truelag.injectors._engine.queue_migration import upgrade_queues
from truelag.injectors._engine.trace_cursor import TraceCursor
from truelag.injectors._engine.validation import check_int

if TYPE_CHECKING:
    from truelag.injectors._engine.fused.launcher import Launcher

_CHECKPOINT_FORMATS = (1, 2)  # they differ in the arrays of an interpolating buffer
_INDEX_BYTES = 24  # of bookkeeping, for each environment and each step of the longest lag


class DelayLine:
    """Return each environment's input as it would have arrived over the channel.

    Call k of `step` is at time k·dt, and its input is sent if k is a multiple of `send_every`. The message gets the
    delay or loss of the recorded sample at the environment's position in the recording. The output is the newest
    message that has arrived, held until a newer one does.

    Args:
        channel: one channel of a profile, such as `profile["action"]`.
        num_envs: the length of each input's first axis.
        dt: seconds between calls of `step`.
        send_every: calls from one message to the next. It need not be whole.
        seed: decides an environment's position, together with only its index and its number of resets.
        env_offset: added to each index. By default `num_envs` times this process's rank in a distributed run.
        start: seconds into the recording at which every environment starts, in place of a random position.
        focus: the share of episodes that begin 0.5 to 4 s before a stall, on any channel of this one's profile.
        initial: the output from a reset to the first arrival, in place of the first input.
        max_delay: a message later than this many seconds counts as lost.
        interpolate: weight each message by the share of the coming dt for which it is the output.
        scale: a number or a range, from which each episode draws a factor for its delays.
        offset: a number or a range, from which each episode draws seconds to add to its scaled delays.
        direction: such as "observation". Lines of one direction may share a round trip without a warning.
        may_wait: let `reset` wait for a GPU to read its indices. Steps then launch far fewer kernels.
        max_bytes: a larger buffer is refused.
        fused: step torch input in two Warp kernels, with the same outputs. They never wait, and fit in a CUDA graph.

    With a constant delay of two steps, and a reset of the second environment:

        >>> import numpy as np
        >>> from truelag import Profile
        >>> line = DelayLine(Profile.from_delays({"action": [0.02]}, period=0.01)["action"], num_envs=2, dt=0.01)
        >>> [line.step(np.array([value, value])).tolist() for value in (10, 11, 12, 13)]
        [[10, 10], [10, 10], [10, 10], [11, 11]]
        >>> line.reset([1])
        >>> line.step(np.array([14, 14])).tolist(), line.age.tolist()
        ([12, 14], [0.02, 0.0])
    """

    # Every attribute is declared here, so that pickling can tell them from those of a subclass.
    _config: ReplayConfig
    _buffer_type: type[LatestBuffer | InterpolatingBuffer]
    _num_envs: int
    _seed: int
    _env_offset: int
    _initial: Array | None
    _may_wait: bool
    _max_bytes: int
    _fused: bool
    _handle: int
    _compiled_device: Any = None  # the device of the last input that `torch.compile` traced
    _cursor: TraceCursor
    _lookup: DelayLookup
    _buffer: LatestBuffer | InterpolatingBuffer | None  # allocated at the first step
    _launcher: Launcher | None  # of a fused line, from its first step on torch
    _backend: Backend
    _input_spec: tuple[Any, ...]  # the first input's backend, shape and dtype
    _example: Array | None  # the first input, cut to no rows
    _step: int
    _reset_pending: bool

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
        focus: float = 0,
        initial: Any = None,
        max_delay: float = 1.0,
        interpolate: bool = False,
        scale: Range | None = None,
        offset: Range | None = None,
        direction: str | None = None,
        may_wait: bool = False,
        max_bytes: int = 2 << 30,
        fused: bool = False,
    ) -> None:
        self._buffer_type = InterpolatingBuffer if interpolate else LatestBuffer
        self._config = ReplayConfig(
            channel,
            dt,
            send_every=send_every,
            start=start,
            focus=focus,
            max_delay=max_delay,
            scale=scale,
            offset=offset,
            units_per_step=self._buffer_type.UNITS_PER_STEP,
        )
        self._config.warn_of_late_messages()
        self._num_envs, self._max_bytes = check_int(num_envs, "num_envs", 1), max_bytes
        self._env_offset = _rank() * self._num_envs if env_offset is None else check_int(env_offset, "env_offset", 0)
        self._initial = None if initial is None else backend_of(initial).copy(initial)
        self._may_wait, self._fused = bool(may_wait), bool(fused)
        self._clear(seed)
        self._config.warn_of_misuse(self._num_envs, direction, (self._seed, self._env_offset))
        self._handle = handles.register(self)

    def step(self, value: Array, *, advance: bool = True) -> Array:
        """Send `value`, of shape (num_envs, ...), and return what has arrived: a new array of the same kind.

        With `advance=False` no time passes. The last output is returned again, except that environments which were
        reset since then start now, with `value` as their first input.
        """
        if is_compiling():
            from truelag.injectors._engine import torch_ops

            self._compiled_device = value.device
            return torch_ops.step(torch_ops.ORDER_TOKEN, self._handle, value.detach(), advance)
        xp = self._backend_of(value)
        value = xp.asarray(value)
        buffer = self._buffer or self._allocate(xp, value)
        if (xp, value.shape, value.dtype) != self._input_spec:
            first, now = (
                f"{tuple(shape)} of {dtype} in {backend}"
                for backend, shape, dtype in (self._input_spec, (xp, value.shape, value.dtype))
            )
            raise TruelagError(f"This DelayLine carries {first}, but was given {now}. Use one line for each signal.")
        repeat = not advance and self._step > 0
        step = self._step - repeat
        if self._fused and xp is not NUMPY:
            output = (self._launcher or self._fuse(buffer)).step(value, advance)
            self._step, self._reset_pending = step + 1, False
            return output
        if self._reset_pending:
            selection = self._lookup.start_episodes(step)
            buffer.restart(step, selection, value if self._initial is None else self._initial, after_send=repeat)
            self._reset_pending = False
        if self._config.schedule.is_due(step) and not repeat:
            buffer.send(step, value, self._lookup.read(step))
        self._step = step + 1
        return buffer.receive(step)

    @property
    def due(self) -> bool:
        """Return whether the next step needs a new input, because it sends or an environment was reset."""
        return bool(self._reset_pending or self._config.schedule.is_due(self._step))

    @property
    def age(self) -> Array:
        """Return the seconds since each environment's latest output was sent, shape (num_envs,). 0 after a reset."""
        if is_compiling():
            from truelag.injectors._engine import torch_ops

            device = self._compiled_device or getattr(self._backend, "device", torch_ops.ORDER_TOKEN.device)
            return torch_ops.age(torch_ops.ORDER_TOKEN, self._handle, self._num_envs, device)
        cursor, units = self._cursor, self._config.units_per_step
        if self._buffer is None:
            return cursor.backend.to_float(cursor.resets * 0, 1.0)
        steps = self._launcher.steps if self._launcher else self._step
        elapsed = ((steps - 1) * units - self._buffer.send_times()) * ~cursor.just_reset
        return self._backend.to_float(self._backend.asarray(elapsed), self._config.dt / units)

    def reset(self, env_ids: Any = None) -> None:
        """Discard these environments' messages and move them to new positions.

        `env_ids` are indices, a boolean mask, a slice, or None for all. They may also be `done.nonzero()`, for a
        `done` of shape (num_envs,) or (num_envs, 1).
        """
        env_ids = first_axis(env_ids)
        if is_compiling():
            from truelag.injectors._engine import torch_ops

            if env_ids is not None and not is_tensor(env_ids):
                env_ids = torch_ops.torch.arange(self._num_envs)[env_ids]  # type: ignore[attr-defined]
            torch_ops.reset(torch_ops.ORDER_TOKEN, self._handle, env_ids)
            return
        cursor = self._cursor
        if self._buffer is None and is_tensor(env_ids):
            self._move_indices_to(self._backend_of(env_ids).index_backend)
        ids = checked_ids(env_ids, self._num_envs, may_wait=cursor.backend is NUMPY)
        if self._launcher:
            self._launcher.reset(ids)
        else:
            cursor.reset(to_mask(cursor.backend, ids, cursor.just_reset))
        self._reset_pending = True

    def randomise(self, *, scale: Range | None = None, offset: Range | None = None) -> None:
        """Change either range, for each environment from its next reset. Neither may end above its first value."""
        self._lookup.randomise((self._lookup.ranges or Ranges()).updated(scale, offset))
        if self._launcher:
            self._launcher.randomise(self._lookup.ranges)

    def reseed(self, seed: int) -> None:
        """Start again from call 0, as a new line with this seed and the current ranges would."""
        ranges = self._lookup.ranges
        self._clear(seed)
        if ranges is not None:
            self._lookup.randomise(ranges)

    def state_dict(self) -> dict[str, Any]:
        """Return a checkpoint: a copy of all that later steps depend on.

        A line on torch gives tensors, which `torch.load` accepts with `weights_only=True`.
        """
        arrays = {key: self._backend.copy(array) for key, array in self._arrays().items()}
        if self._buffer is None:  # the backend is not known yet, and plain lists suit any
            arrays = {key: array.tolist() for key, array in arrays.items()}
        else:
            arrays["example"] = self._backend.copy(self._example)
        return {
            "format": 2 if isinstance(self._buffer, InterpolatingBuffer) else 1,
            "fingerprint": self._fingerprint(),
            "step": self._steps_taken(),
            "ranges": self._current_ranges(),
            **arrays,
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        """Resume from the `state_dict` of a line that was made with the same channel and arguments."""
        if state.get("format") not in _CHECKPOINT_FORMATS or state.get("fingerprint") != self._fingerprint():
            raise TruelagError("This state is of another DelayLine. Make this one with the same channel and arguments.")
        self._clear(self._seed)
        self._restore(state["step"], state["ranges"], state.get("example"), state)

    def __getstate__(self) -> PickledLine:
        return {
            "config": self._config.to_pickled(),
            "num_envs": self._num_envs,
            "seed": self._seed,
            "env_offset": self._env_offset,
            "initial": self._initial,
            "interpolate": self._buffer_type is InterpolatingBuffer,
            "may_wait": self._may_wait,
            "max_bytes": self._max_bytes,
            "fused": self._fused,
            "step": self._steps_taken(),
            "reset_pending": self._reset_pending,
            "ranges": self._current_ranges(),
            "example": self._example,
            "arrays": self._arrays(),
            "attributes": added_attributes(self, DelayLine),
        }

    def __setstate__(self, pickled: PickledLine) -> None:
        if _migration.is_old(pickled):
            pickled = _migration.upgrade_line(pickled)
        vars(self).update(pickled["attributes"])
        self._buffer_type = InterpolatingBuffer if pickled["interpolate"] else LatestBuffer
        self._config = ReplayConfig.from_pickled(pickled["config"], self._buffer_type.UNITS_PER_STEP)
        self._num_envs, self._env_offset, self._initial = pickled["num_envs"], pickled["env_offset"], pickled["initial"]
        self._may_wait, self._max_bytes = pickled["may_wait"], pickled["max_bytes"]
        self._fused = pickled.get("fused", False)
        self._clear(pickled["seed"])
        self._move_indices_to(backend_of(pickled["arrays"]["resets"]).index_backend)
        self._restore(pickled["step"], pickled["ranges"], pickled["example"], pickled["arrays"])
        self._reset_pending = pickled["reset_pending"]
        self._handle = handles.register(self)

    def _clear(self, seed: int) -> None:
        """Return to the state before the first step, with this seed and the ranges given at construction."""
        self._seed = check_int(seed, "seed", 0)
        self._cursor = TraceCursor(self._config.trace, self._num_envs, self._seed, self._env_offset)
        self._lookup = DelayLookup(self._config, self._cursor, self._buffer_type.encode_lags, self._num_envs)
        self._step, self._reset_pending = 0, True
        self._buffer, self._launcher, self._backend, self._input_spec, self._example = None, None, NUMPY, (), None

    def _restore(
        self, step: int, ranges: Sequence[Range] | None, example: Array | None, arrays: Mapping[str, Array]
    ) -> None:
        """Copy saved state into a line that has just been cleared. The buffer goes on the device of `example`."""
        if ranges:
            self._lookup.randomise(Ranges().updated(*ranges))
        if example is not None:
            xp = self._backend_of(example)
            self._allocate(xp, xp.zeros((self._num_envs, *example.shape[1:]), example))
        if isinstance(self._buffer, InterpolatingBuffer) and "head" in arrays:
            arrays = {**arrays, **upgrade_queues(arrays, step - 1, self._buffer.depth, self._config.schedule)}
        for key, owner, name in self._checkpoint_fields():
            setattr(owner, name, backend_of(getattr(owner, name)).copy(arrays[key]))
        self._step = step

    def _checkpoint_fields(self) -> list[tuple[str, object, str]]:
        """Return the checkpoint key, the owner and the attribute name of each array of state.

        An owner's `CHECKPOINT_KEYS` maps its keys, which are a stored format, to its attribute names, which are not.
        """
        owners = (self._cursor, self._lookup, self._buffer)
        return [(key, owner, name) for owner in owners if owner for key, name in owner.CHECKPOINT_KEYS.items()]

    def _arrays(self) -> dict[str, Array]:
        """Return the arrays of state themselves, not copies, by checkpoint key."""
        return {key: getattr(owner, name) for key, owner, name in self._checkpoint_fields()}

    def _current_ranges(self) -> list[tuple[float, float]] | None:
        return None if self._lookup.ranges is None else list(self._lookup.ranges)

    def _fingerprint(self) -> str:
        return self._config.fingerprint(self._num_envs, self._seed, self._env_offset)

    def _steps_taken(self) -> int:
        """Return the step count. A fused line's is read from the device, since a graph may have replayed steps."""
        return int(self._launcher.steps[0]) if self._launcher else self._step

    def _backend_of(self, value: Array) -> Backend:
        return device_backend(value) if self._fused and is_tensor(value) else backend_of(value, self._may_wait)

    def _fuse(self, buffer: LatestBuffer | InterpolatingBuffer) -> Launcher:
        """Hand the arrays of state to the kernels, and return their launcher."""
        from truelag.injectors._engine.fused.launcher import Launcher

        self._lookup.round_to_float32()
        state, keys = self._arrays(), self._cursor.env_keys
        with sys.modules["torch"].cuda.device_of(keys):  # Warp would leave its device as the thread's current one
            self._launcher = Launcher(self._backend, self._config, buffer, state, keys, self._step, self._initial)
        self._launcher.randomise(self._lookup.ranges)
        return self._launcher

    def _move_indices_to(self, backend: Backend) -> None:
        if backend != self._cursor.backend:
            self._cursor.move_to(backend)
            self._lookup.move_to(backend)

    def _allocate(self, xp: Backend, first: Array) -> LatestBuffer | InterpolatingBuffer:
        """Check the first input, and create and return a buffer for inputs like it."""
        if tuple(first.shape[:1]) != (self._num_envs,):
            raise TruelagError(f"The input's shape is {tuple(first.shape)}, but must be ({self._num_envs}, ...).")
        if self._buffer_type is InterpolatingBuffer and not xp.is_float(first):
            raise TruelagError(f"interpolate=True needs floating-point input, not {first.dtype}.")
        max_lag, schedule = self._config.max_lag, self._config.schedule
        steps = max_lag // self._config.units_per_step
        message_bytes = math.prod(first.shape) * (first.element_size() if is_tensor(first) else first.itemsize)
        size = self._buffer_type.rows(max_lag, schedule) * message_bytes + steps * self._num_envs * _INDEX_BYTES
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
        self._config.note_input(tuple(first.shape))
        self._move_indices_to(xp.index_backend)
        self._backend, self._input_spec, self._example = xp, (xp, first.shape, first.dtype), xp.copy(first[:0])
        self._buffer = self._buffer_type(xp, first, max_lag, schedule)
        return self._buffer


def _rank() -> int:
    """Return this process's rank in a distributed run, or 0.

    The launcher's environment variables come first, because simulators make their environments before the process
    group exists.
    """
    if "WORLD_SIZE" in os.environ and os.environ.get("RANK", "").isdecimal():
        return int(os.environ["RANK"])
    group = sys.modules.get("torch.distributed")
    return int(group.get_rank()) if group and group.is_available() and group.is_initialized() else 0
