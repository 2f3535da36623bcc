"""Hold one environment's messages in flight, in JAX.

A buffer has only constants. Its data are four fields of a `truelag.injectors.jax.State`: `calendar`, `ring`, `shown`
and `sent`. S is the shape of a message. If a message is a pytree, `ring` and `shown` are too.
"""

from __future__ import annotations

from typing import Any

import jax
import jax.numpy as jnp

from truelag.core.errors import TruelagError
from truelag.injectors._engine import rules
from truelag.injectors._engine.config import ReplayConfig
from truelag.injectors._engine.interpolating_buffer import InterpolatingBuffer


class JaxLatestBuffer:
    """Output the newest message that has arrived.

    calendar   (max_lag + 1,)   for each coming step, the `sent` of the newest message that arrives in it
    ring       (rows, *S)       the messages in flight
    shown      S                the output
    sent       ()               twice the step in which the output was sent, plus 1 unless it is the initial value
    """

    UNITS_PER_STEP = 1

    def __init__(self, config: ReplayConfig) -> None:
        self._schedule, self._slots = config.schedule, config.max_lag + 1
        self._rows = config.max_lag * config.schedule.messages // config.schedule.steps + 2

    def empty(self, shown: Any) -> dict[str, Any]:
        """Return the buffer's fields before the first step, for messages like `shown`."""
        calendar = jnp.full(self._slots, -1, jnp.int32)
        return {"calendar": calendar, "ring": _zero_rows(shown, self._rows), "shown": shown, "sent": jnp.int32(0)}

    def restart(self, state: Any, first: Any) -> Any:
        """Return a state that, if it is fresh, outputs `first` until a new message arrives."""
        shown, sent = _where(state.fresh, (first, 2 * state.step), (state.shown, state.sent))
        return state._replace(shown=shown, sent=sent)

    def send(self, state: Any, value: Any, lag_steps: Any, lag_units: Any) -> Any:
        """Return a state with `value` in flight, unless `lag_steps` is negative."""
        step, is_sent = state.step, lag_steps >= 0
        return state._replace(
            calendar=_put(state.calendar, (step + lag_steps) % self._slots, 2 * step + 1, is_sent),
            ring=_put(state.ring, self._schedule.message_index(step) % self._rows, value, is_sent),
        )

    def receive(self, state: Any) -> Any:
        """Return a state whose `shown` is this step's output."""
        arrived = state.calendar[state.step % self._slots]
        message = _take(state.ring, self._schedule.message_index(arrived >> 1) % self._rows)
        shown, sent = _where(arrived > state.sent, (message, arrived), (state.shown, state.sent))
        return state._replace(shown=shown, sent=sent)

    def age_in_steps(self, state: Any) -> Any:
        """Return the age of the last step's output."""
        return state.step - 1 - (state.sent >> 1)


class JaxInterpolatingBuffer:
    """Weight each message by the share of the step for which it is the newest received.

    The blends are `InterpolatingBuffer`'s. The messages that will be output are kept in order of arrival, in a circular
    queue of D entries, with times that fit in 32 bits:

    calendar   "head"     ()     the newest entry that has arrived
               "waiting"  ()     the number of entries after it
               "step"     (D,)   the step in which each entry arrives
               "units"    (D,)   when in that step
               "sent"     (D,)   the step in which it was sent
               "older"    (D,)   float32: how many steps older than the entry its blend is
    ring       (2 * D, *S)       the entries' messages, and then their blends
    shown      S                 the output
    sent       ()                float32: the output's age in steps
    """

    UNITS_PER_STEP = InterpolatingBuffer.UNITS_PER_STEP

    def __init__(self, config: ReplayConfig) -> None:
        self._depth = InterpolatingBuffer.most_in_flight(config.max_lag, config.schedule) + 1  # and the head

    def empty(self, shown: Any) -> dict[str, Any]:
        """Return the buffer's fields before the first step, for messages like `shown`."""
        for leaf in jax.tree.leaves(shown):
            if not jnp.issubdtype(leaf.dtype, jnp.floating):
                raise TruelagError(f"interpolate=True needs floating-point input, not {leaf.dtype}.")
        queue = {"head": jnp.int32(0), "waiting": jnp.int32(0), "older": jnp.zeros(self._depth, jnp.float32)}
        queue.update({key: jnp.zeros(self._depth, jnp.int32) for key in ("step", "units", "sent")})
        return {"calendar": queue, "ring": _zero_rows(shown, 2 * self._depth), "shown": shown, "sent": jnp.float32(0)}

    def restart(self, state: Any, first: Any) -> Any:
        """Return a state that, if it is fresh, has `first` as its only entry, which has arrived."""
        queue, fresh = state.calendar, state.fresh
        queue = _with_entry(queue, queue["head"], {"step": -1, "sent": state.step}, fresh)
        queue["waiting"] = jnp.where(fresh, 0, queue["waiting"])
        return state._replace(calendar=queue, ring=_put(state.ring, queue["head"], first, fresh))

    def send(self, state: Any, value: Any, lag_steps: Any, lag_units: Any) -> Any:
        """Return a state with `value` queued in place of the entries that it overtakes, unless it is lost."""
        queue, now, is_sent = state.calendar, state.step, lag_steps >= 0
        arrival = now + lag_steps
        kept = self._count_before(queue, arrival, lag_units)
        previous, entry = (queue["head"] + kept) % self._depth, (queue["head"] + kept + 1) % self._depth
        without, without_age = self._output(state, previous, arrival)
        weight = (self.UNITS_PER_STEP - lag_units).astype(jnp.float32) / self.UNITS_PER_STEP

        def blend(without: Any, previous: Any, value: Any) -> Any:
            mean = rules.blend(without, previous, value, weight.astype(without.dtype))
            return jnp.where(jnp.isnan(mean), value, mean)

        blended = jax.tree.map(blend, without, _take(state.ring, previous), value)
        older = blend(without_age, (now - queue["sent"][previous]).astype(jnp.float32), 0)
        queue = _with_entry(queue, entry, {"step": arrival, "units": lag_units, "sent": now, "older": older}, is_sent)
        queue["waiting"] = jnp.where(is_sent, kept + 1, queue["waiting"])
        ring = _put(_put(state.ring, entry + self._depth, blended, is_sent), entry, value, is_sent)
        return state._replace(calendar=queue, ring=ring)

    def receive(self, state: Any) -> Any:
        """Return a state whose `shown` is the weighted mean message over this step."""
        queue = state.calendar
        arrived = self._count_before(queue, state.step + 1, 0)
        queue = {**queue, "head": (queue["head"] + arrived) % self._depth, "waiting": queue["waiting"] - arrived}
        shown, age = self._output(state, queue["head"], state.step)
        return state._replace(calendar=queue, shown=shown, sent=age)

    def age_in_steps(self, state: Any) -> Any:
        """Return the weighted mean age of the last step's output."""
        return state.sent

    def _count_before(self, queue: dict[str, Any], step: Any, units: Any) -> Any:
        """Return the number of waiting entries that arrive before a time."""
        is_waiting = (jnp.arange(self._depth) - queue["head"] - 1) % self._depth < queue["waiting"]
        is_before = (queue["step"] < step) | (queue["step"] == step) & (queue["units"] < units)
        return (is_waiting & is_before).sum(dtype=jnp.int32)

    def _output(self, state: Any, entry: Any, step: Any) -> tuple[Any, Any]:
        """Return a step's output and its age now, if `entry` is the last to arrive by that step's end.

        The output is the entry's blend if it arrives in the step, and otherwise its message.
        """
        queue = state.calendar
        is_blend = queue["step"][entry] == step
        age = (state.step - queue["sent"][entry]).astype(jnp.float32) + is_blend * queue["older"][entry]
        return _take(state.ring, entry + is_blend * self._depth), age


def _where(condition: Any, if_true: Any, if_false: Any) -> Any:
    """Return one of two pytrees, by a traced condition."""
    return jax.tree.map(lambda one, other: jnp.where(condition, one, other), if_true, if_false)


def _zero_rows(example: Any, rows: int) -> Any:
    return jax.tree.map(lambda one: jnp.zeros((rows, *one.shape), one.dtype), example)


def _take(arrays: Any, row: Any) -> Any:
    return jax.tree.map(lambda rows: rows[row], arrays)


def _put(arrays: Any, row: Any, value: Any, condition: Any) -> Any:
    """Return a pytree of arrays with one row replaced, if `condition`. An index past the end drops the write."""
    return jax.tree.map(
        lambda rows, one: rows.at[jnp.where(condition, row, len(rows))].set(one, mode="drop"), arrays, value
    )


def _with_entry(queue: dict[str, Any], entry: Any, times: dict[str, Any], condition: Any) -> dict[str, Any]:
    """Return a copy of a queue with some times of one entry replaced, if `condition`."""
    return {**queue, **{key: _put(queue[key], entry, time, condition) for key, time in times.items()}}
