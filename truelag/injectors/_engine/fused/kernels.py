"""Define the kernels of a fused line. They follow `LatestBuffer` and `InterpolatingBuffer`, which explain the layouts.

A step is two launches. The first has a thread for each environment. It updates the counters, and writes a `Plan` of the
rows to copy. The second has a thread for each number of a message, and follows the plan.

All that changes from step to step is on the device, the step count included, so a graph can replay the launches.
"""

from typing import Any

import warp as wp

from truelag.injectors._engine.fused.rows import blend_row, copy_row
from truelag.injectors._engine.fused.traced_rules import (
    Ints,
    Replay,
    is_due,
    lag_in_steps,
    lag_in_units,
    message_index,
    start_episode,
)
from truelag.injectors._engine.interpolating_buffer import FRACTION_BITS, NEVER, InterpolatingBuffer

# A fused multiply-add rounds differently from numpy and torch.
wp.set_module_options({"enable_backward": False, "fuse_fp": False})

_NO_ROW = wp.constant(-1)
_ZERO, _ONE, _TWO = (wp.constant(wp.int64(number)) for number in range(3))
_BITS, _NEVER = wp.constant(wp.int64(FRACTION_BITS)), wp.constant(wp.int64(NEVER))
_UNITS = wp.constant(wp.int64(InterpolatingBuffer.UNITS_PER_STEP))
_TICKETS = wp.constant(wp.int64(1 << 32))

Flags: Any = wp.array(dtype=wp.uint8)
Tickets: Any = wp.array(dtype=wp.uint64)  # in Warp 1.8, an atomic addition to an int64 is broken
Calls: Any = wp.array(dtype=wp.int32)
Indices: Any = wp.array(dtype=Any)
Rows: Any = wp.array2d(dtype=Any)


@wp.struct
class Progress:
    """Hold each environment's step count, and whether it was reset and has not stepped since."""

    steps: Ints
    just_reset: Flags


@wp.struct
class Wheel:
    """Hold the keys of a `LatestBuffer`."""

    wheel: Ints
    keys: Ints
    slots: wp.int64
    spare_row: wp.int64
    spare_interval: wp.int64
    row_bits: wp.int64


@wp.struct
class Times:
    """Hold the times of an `InterpolatingBuffer`."""

    arrivals: Ints
    send_times: Ints
    output_indices: Ints
    depth: int


@wp.struct
class Plan:
    """Hold the rows of the buffer that one environment uses in a step, in order. Each field has four bytes."""

    first: int  # gets the episode's first output, or _NO_ROW
    rescue: int  # gets the old contents of `sent`, or _NO_ROW
    sent: int  # gets the input, or _NO_ROW
    blended: int  # gets the blend of the input with the next two rows, or _NO_ROW
    without: int
    previous: int
    weight: float
    output: int
    spare: int  # gets a copy of the output, or _NO_ROW


Plans: Any = wp.array(dtype=Plan)


@wp.func
def _empty_plan() -> Plan:
    return Plan(_NO_ROW, _NO_ROW, _NO_ROW, _NO_ROW, _NO_ROW, _NO_ROW, 0.0, _NO_ROW, _NO_ROW)  # type: ignore[call-arg]


@wp.func
def _begin_step(replay: Replay, progress: Progress, env: int, advance: int):
    """Count a step, and start an episode if one is due. Return the step, and if it repeats or starts an episode."""
    is_repeat = advance == 0 and progress.steps[env] > _ZERO
    step = progress.steps[env] - wp.int64(is_repeat)
    progress.steps[env] = step + _ONE
    is_new = progress.just_reset[env] != wp.uint8(0)
    if is_new:
        progress.just_reset[env] = wp.uint8(0)
        start_episode(replay, env, step)
    return step, is_repeat, is_new


@wp.kernel
def plan_latest(advance: int, replay: Replay, progress: Progress, buffer: Wheel, plans: Plans):
    env = wp.tid()
    envs = wp.int64(plans.shape[0])
    step, is_repeat, is_new = _begin_step(replay, progress, env, advance)
    plan = _empty_plan()
    spare = buffer.spare_row * envs
    slot = step % buffer.slots
    key = buffer.keys[env]
    if is_new:
        plan.first = int(spare) + env
        key = ((_TWO * step + wp.int64(is_repeat)) << buffer.row_bits) + spare
    if is_due(replay, env, step) and not is_repeat:
        row = message_index(replay, env, step) % buffer.spare_row * envs
        plan.sent = int(row) + env
        lag = lag_in_steps(replay, env, step)
        if lag < _ZERO:
            lag = _TWO * buffer.slots
        buffer.wheel[int((slot + lag) * envs) + env] = ((_TWO * step + _ONE) << buffer.row_bits) + row
    key = wp.max(key, buffer.wheel[int(slot * envs) + env])
    key = wp.max(key, buffer.wheel[int((slot + buffer.slots) * envs) + env])
    index = key & ((_ONE << buffer.row_bits) - _ONE)
    plan.output = int(index) + env
    if step % buffer.spare_interval == _ZERO:
        plan.spare = int(spare) + env
        key += spare - index
    buffer.keys[env] = key
    plans[env] = plan


@wp.func
def _last_before(buffer: Times, env: int, newest_row: int, time: wp.int64) -> int:
    """Return the index of the newest message to arrive before a time."""
    envs = buffer.output_indices.shape[0]
    row = newest_row
    for _count in range(buffer.depth):
        if buffer.arrivals[row * envs + env] < time:
            return row * envs + env
        if row == 0:
            row = buffer.depth
        row -= 1
    return buffer.depth * envs + env


@wp.func
def _output_in_step(buffer: Times, index: int, begin: wp.int64) -> int:
    return index + int(buffer.arrivals[index] >= begin) * buffer.arrivals.shape[0]


@wp.kernel
def plan_interpolating(advance: int, replay: Replay, progress: Progress, buffer: Times, plans: Plans):
    env = wp.tid()
    envs = plans.shape[0]
    step, is_repeat, is_new = _begin_step(replay, progress, env, advance)
    plan = _empty_plan()
    now = step << _BITS
    row = int(message_index(replay, env, step) % wp.int64(buffer.depth))
    spare = buffer.depth * envs + env
    if is_new:
        plan.first = spare
        buffer.send_times[spare] = now
        for discarded in range(buffer.depth):
            buffer.arrivals[discarded * envs + env] = _NEVER
    if is_due(replay, env, step) and not is_repeat:
        plan.sent = row * envs + env
        if not is_new and int(buffer.output_indices[env]) % buffer.arrivals.shape[0] == plan.sent:
            plan.rescue = spare
            buffer.send_times[spare] = buffer.send_times[plan.sent]
        lag = lag_in_units(replay, env, step)
        if lag < _ZERO:
            lag = _NEVER
        arrival = now + lag
        buffer.arrivals[plan.sent] = arrival
        plan.previous = _last_before(buffer, env, row, arrival)
        fraction = arrival & (_UNITS - _ONE)
        plan.without = _output_in_step(buffer, plan.previous, arrival - fraction)
        plan.blended = plan.sent + buffer.arrivals.shape[0]
        plan.weight = float(_UNITS - fraction) / float(_UNITS)
        steps_newer = (now - buffer.send_times[plan.previous]) >> _BITS
        buffer.send_times[plan.blended] = buffer.send_times[plan.without] + steps_newer * (_UNITS - fraction)
        buffer.send_times[plan.sent] = now
    plan.output = _output_in_step(buffer, _last_before(buffer, env, row, now + _UNITS), now)
    buffer.output_indices[env] = wp.int64(plan.output)
    plans[env] = plan


@wp.kernel
def follow_plans(value: Rows, first: Rows, output: Rows, rows: Rows, plans: Plans, lanes: int):
    """Move the messages. Each of an environment's `lanes` threads takes its own columns, so none waits for another."""
    env, lane = wp.tid()
    plan = plans[env]
    if plan.first != _NO_ROW:
        copy_row(rows[plan.first], first[env], lane, lanes)
    if plan.rescue != _NO_ROW:
        copy_row(rows[plan.rescue], rows[plan.sent], lane, lanes)
    if plan.blended != _NO_ROW:
        weight = rows.dtype(plan.weight)
        blend_row(rows[plan.blended], rows[plan.without], rows[plan.previous], value[env], weight, lane, lanes)
    if plan.sent != _NO_ROW:
        copy_row(rows[plan.sent], value[env], lane, lanes)
    copy_row(output[env], rows[plan.output], lane, lanes)
    if plan.spare != _NO_ROW:
        copy_row(rows[plan.spare], output[env], lane, lanes)


@wp.kernel
def reset_masked(mask: Flags, resets: Ints, just_reset: Flags):
    env = wp.tid()
    if mask[env] != wp.uint8(0):
        resets[env] = resets[env] + _ONE
        just_reset[env] = wp.uint8(1)


@wp.kernel
def reset_indexed(indices: Indices, resets: Ints, just_reset: Flags, tickets: Tickets, last_calls: Calls):
    """Reset the indexed environments, each once however often it is listed. An index out of range is ignored.

    Each thread takes a ticket, whose high half numbers this call. The last to take one moves that number on.
    """
    ticket = wp.int64(wp.atomic_add(tickets, 0, wp.uint64(1)))
    count = wp.int64(indices.shape[0])
    if ticket % _TICKETS == count - _ONE:
        wp.atomic_add(tickets, 0, wp.uint64(_TICKETS - count))
    call = int(ticket / _TICKETS) + 1
    envs = wp.int64(resets.shape[0])
    index = wp.int64(indices[wp.tid()])
    if index >= -envs and index < envs:
        env = int((index + envs) % envs)
        if wp.atomic_max(last_calls, env, call) < call:
            resets[env] = resets[env] + _ONE
            just_reset[env] = wp.uint8(1)


# Declaring every type now compiles the module once. Integers carry any dtype of their size that is not interpolated.
_FLOATS = [getattr(wp, name) for name in ("float16", "bfloat16", "float32", "float64") if hasattr(wp, name)]
FOLLOW_PLANS = {
    dtype.__name__: wp.overload(
        follow_plans, dict.fromkeys(("value", "first", "output", "rows"), wp.array2d(dtype=dtype))
    )
    for dtype in (wp.int8, wp.int16, wp.int32, wp.int64, *_FLOATS)
}
RESET_INDEXED = {
    dtype.__name__: wp.overload(reset_indexed, {"indices": wp.array(dtype=dtype)}) for dtype in (wp.int32, wp.int64)
}
