"""Bind a line's tensors to the kernels, and launch those on torch's current stream."""

from __future__ import annotations

import functools
import math
from typing import Any, Mapping

import numpy as np
import torch

from truelag.core.errors import TruelagError, optional_import
from truelag.injectors._engine.backends import NUMPY, Array, Backend, is_tensor
from truelag.injectors._engine.config import Ranges, ReplayConfig
from truelag.injectors._engine.env_ids import is_mask, to_mask
from truelag.injectors._engine.interpolating_buffer import InterpolatingBuffer
from truelag.injectors._engine.latest_buffer import LatestBuffer
from truelag.injectors._engine.rules import FOCUS_TABLE_BITS

with optional_import("warp-lang", "DelayLine(fused=True)"):
    import warp as wp

from truelag.injectors._engine.fused import kernels, traced_rules

_PLAN_FIELDS = len(kernels.Plan.vars)  # type: ignore[attr-defined]
_WORDS = {1: torch.int8, 2: torch.int16, 4: torch.int32, 8: torch.int64}  # by size in bytes


class Launcher:
    """Step and reset a line through the kernels, which update its arrays of state in place.

    `state` holds those arrays by checkpoint key, and `step` is the number of steps taken so far.
    """

    def __init__(
        self,
        xp: Backend,
        config: ReplayConfig,
        buffer: LatestBuffer | InterpolatingBuffer,
        state: Mapping[str, Array],
        env_keys: Array,
        step: int,
        initial: Array | None,
    ) -> None:
        wp.init()
        rows = state["ring" if isinstance(buffer, LatestBuffer) else "messages"]
        self._xp, self._device, self._num_envs = xp, rows.device, len(env_keys)
        self._word = _word(rows, is_blended=isinstance(buffer, InterpolatingBuffer))
        self._has_initial = initial is not None
        self.steps = xp.copy(np.full(self._num_envs, step, dtype=np.int64))
        self._everyone = xp.copy(np.ones(self._num_envs, dtype=bool))
        self._ranges: Ranges | None = None
        self._range_ends = xp.copy(_range_ends(None))

        replay = self._replay(config, state, env_keys)
        progress = _struct(kernels.Progress, steps=self.steps, just_reset=state["fresh"].view(torch.uint8))
        self._plan_memory = xp.copy(np.zeros((self._num_envs, _PLAN_FIELDS), dtype=np.int32))
        device = wp.device_from_torch(self._device)
        plans = wp.array(ptr=self._plan_memory.data_ptr(), dtype=kernels.Plan, shape=self._num_envs, device=device)
        record = functools.partial(wp.launch, device=device, record_cmd=True)
        planner, indices = _planner(buffer, state)
        self._plan = record(planner, self._num_envs, [1, replay, progress, indices, plans])

        stored = self._rows(rows)
        first, lanes = stored if initial is None else self._rows(initial), _lanes(self._device, stored.shape[1])
        follow = kernels.FOLLOW_PLANS[_name(self._word)]
        self._follow = record(follow, (self._num_envs, lanes), [stored, first, stored, stored, plans, lanes])

        counters = [replay.resets, progress.just_reset]
        self._reset_masked = record(kernels.reset_masked, self._num_envs, [progress.just_reset, *counters])
        counters.append(wp.from_torch(xp.zeros((1,), self.steps), wp.uint64))  # the tickets
        counters.append(_array(xp.copy(np.zeros(self._num_envs, dtype=np.int32))))  # the last calls
        self._reset_indexed = {
            name: record(kernel, 1, [None, *counters]) for name, kernel in kernels.RESET_INDEXED.items()
        }
        self._bound = replay, progress, indices, stored, first, counters  # a launch holds only their addresses

    def step(self, value: Array, advance: bool) -> Array:
        """Send `value`, (num_envs, ...), and return what has arrived, as `DelayLine.step` does."""
        output = torch.empty(value.shape, dtype=value.dtype, device=self._device)
        given = self._rows(value)
        self._plan.set_param_at_index(0, int(advance))
        self._follow.set_param_at_index(0, given)
        if not self._has_initial:
            self._follow.set_param_at_index(1, given)
        self._follow.set_param_at_index(2, self._rows(output))
        self._launch(self._plan, self._follow)
        return output

    def reset(self, ids: Array | slice) -> None:
        """Count a reset for the environments that `env_ids.checked_ids` returned."""
        if isinstance(ids, slice) and ids == slice(None):
            ids = self._everyone
        elif not (is_tensor(ids) and ids.device == self._device):  # type: ignore[union-attr]
            ids = to_mask(NUMPY, ids, np.empty(self._num_envs, dtype=bool))
        ids = self._xp.asarray(ids)
        if not len(ids):
            return
        if is_mask(ids):
            launch, ids = self._reset_masked, ids.view(torch.uint8)
        else:
            ids = ids if _name(ids.dtype) in self._reset_indexed else ids.long()
            launch = self._reset_indexed[_name(ids.dtype)]
            launch.set_dim(len(ids))
        launch.set_param_at_index(0, _array(ids))
        self._launch(launch)

    def randomise(self, ranges: Ranges | None) -> None:
        """Set the ranges from which later episodes draw, or None to replay as recorded."""
        if ranges != self._ranges:
            self._ranges = ranges
            self._range_ends.copy_(torch.from_numpy(_range_ends(ranges)), non_blocking=True)

    def _replay(self, config: ReplayConfig, state: Mapping[str, Array], env_keys: Array) -> Any:
        """Return the arguments of the rules."""
        xp, trace = self._xp, config.trace
        starts = trace.starts(xp.copy)._replace(thresholds=xp.copy(trace.thresholds))
        if starts.focus_positions is None:  # the kernels read the table even if no episode is focused
            zeros = xp.zeros((1 << FOCUS_TABLE_BITS,), self.steps)
            starts = starts._replace(focus_recordings=zeros, focus_positions=zeros)
        return _struct(
            traced_rules.Replay,
            env_keys=env_keys,
            resets=state["resets"],
            recordings=state["recording"],
            offsets=state["offset"],
            scales=state["factor"],
            offsets_s=state["added"],
            layouts=xp.copy(np.array(trace.layouts, dtype=np.int64).ravel()),
            shifts=xp.copy(trace.shifts),
            lags=xp.copy(config.recorded_lags()),
            delays=xp.copy(config.delays_in_steps()),
            ranges=self._range_ends,
            is_drawn=int(not trace.has_start),
            max_lag=config.max_lag,
            **config.schedule._asdict(),
            **starts._asdict(),
            **config.limits._asdict(),
        )

    def _rows(self, tensor: Array) -> Any:
        """Return a Warp array with a row of words for each entry of a tensor's first axis. It is a view if possible."""
        if tensor.is_complex():
            tensor = torch.view_as_real(tensor)
        if tensor.ndim != 2:
            tensor = tensor.reshape(len(tensor), math.prod(tensor.shape[1:]))
        return _array(tensor if tensor.dtype == self._word else tensor.view(self._word))

    def _launch(self, *launches: Any) -> None:
        stream = _warp_stream(torch.cuda.current_stream(self._device)) if self._device.type == "cuda" else None
        # Warp would leave its device as the thread's current one.
        with torch.cuda.device_of(self.steps):  # type: ignore[no-untyped-call]
            for launch in launches:
                launch.launch(stream)


_warp_stream = functools.lru_cache(maxsize=None)(wp.stream_from_torch)


def _array(tensor: Array) -> Any:
    return wp.from_torch(tensor, requires_grad=False)


def _name(dtype: Any) -> str:
    return str(dtype).partition(".")[2]


def _word(rows: Array, *, is_blended: bool) -> Any:
    """Return the dtype as which the kernels see the messages: their own if they are blended, and else an integer."""
    if rows.device.type not in ("cpu", "cuda"):
        raise TruelagError(f"fused=True runs on a CPU or a CUDA GPU, not on {rows.device}. Leave it out.")
    if is_blended and _name(rows.dtype) not in kernels.FOLLOW_PLANS:
        raise TruelagError(f"fused=True cannot interpolate {rows.dtype} in Warp {wp.__version__}. Give it float32.")
    return rows.dtype if is_blended else _WORDS[(rows.real if rows.is_complex() else rows).element_size()]


def _lanes(device: Any, width: int) -> int:
    """Return the threads for each environment. A GPU takes one for each column, and a CPU is faster with one loop."""
    return max(width, 1) if device.type == "cuda" else 1


def _range_ends(ranges: Ranges | None) -> Array:
    """Return the contents of `Replay.ranges`."""
    return np.append(ranges or Ranges(), ranges is not None)


def _planner(buffer: LatestBuffer | InterpolatingBuffer, state: Mapping[str, Array]) -> tuple[Any, Any]:
    """Return the kernel that plans a step of this kind of buffer, and its argument `buffer`."""
    if isinstance(buffer, LatestBuffer):
        sizes = {name: getattr(buffer, name) for name in ("slots", "spare_row", "spare_interval", "row_bits")}
        return kernels.plan_latest, _struct(kernels.Wheel, wheel=state["calendar"], keys=state["key"], **sizes)
    keys = {"arrivals": "arrival_times", "send_times": "send_times", "output_indices": "output_index"}
    arrays = {name: state[key] for name, key in keys.items()}
    return kernels.plan_interpolating, _struct(kernels.Times, depth=buffer.depth, **arrays)


def _struct(kind: Any, **fields: Any) -> Any:
    """Return a Warp struct with these fields, which shares the memory of those that are tensors."""
    struct = kind()
    for name, field in fields.items():
        setattr(struct, name, _array(field) if is_tensor(field) else field)
    return struct
