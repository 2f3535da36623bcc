"""Buffer messages for `interpolate=True`: weight each by the share of the step for which it is the newest received.

Each environment has a circular queue of the messages that will be output, in order of arrival. A new message removes
those that it overtakes from the end of the queue, found by bisection. Beside each message is stored the blend for the
step that it arrives in, assuming that no later message arrives in that step too. Each blend is computed from the
previous entry, so no step sums over the queue.

Times and lags are fixed-point numbers, with 2**24 units in a step. Shapes, for N environments, messages of shape S, and
queues of D = `rows(max_lag, schedule) // 2` entries:

    values         (2 * D * N, *S)   entry i of environment e is at i % D * N + e, and its blend D * N further on
    send_times     (2 * D * N,)      int64, laid out and blended like the values
    arrivals       (D * N,)          int64 arrival times
    head, tail     (N,)              the newest entry that has arrived, and the last entry
    output_index   (N,)              the index in `values` of each environment's output

In this example, environment 0 has a lag of 1.5 steps, and environment 1 a lag of 0.25.

    >>> from truelag.injectors._engine.backends import NUMPY
    >>> unit = InterpolatingBuffer.UNITS_PER_STEP
    >>> buffer = InterpolatingBuffer(NUMPY, np.zeros(2), max_lag=2 * unit, schedule=SendSchedule.every(1))
    >>> lags = buffer.encode_lags(NUMPY, np.array([3 * unit // 2, unit // 4]), max_lag=2 * unit, num_envs=2)
    >>> def step(number, reset=()):
    ...     value = np.array([10.0, 20.0]) + number
    ...     buffer.restart(number, np.array(reset, dtype=int), value, after_send=False)
    ...     buffer.send(number, value, lags)
    ...     return buffer.receive(number).tolist()
    >>> step(0, reset=[0, 1])  # nothing older exists, so the first input is returned
    [10.0, 20.0]
    >>> step(1)  # environment 1 has 20 for a quarter of the step, and then 21
    [10.0, 20.75]
    >>> step(2), step(3)
    ([10.5, 21.75], [11.5, 22.75])
    >>> (buffer.send_times() / unit).tolist()
    [1.5, 2.75]

Just after a reset an environment gets its new input at once, and nothing from before the reset is blended in.

    >>> step(4, reset=[0]), step(5), step(6)
    ([14.0, 23.75], [14.0, 24.75], [14.5, 25.75])
"""

from __future__ import annotations

from typing import ClassVar

import numpy as np

from truelag.injectors._engine.backends import Array, Backend, per_env
from truelag.injectors._engine.config import SendSchedule

_FRACTION_BITS = 24
_NEVER = 1 << 62  # the lag of a lost message


class InterpolatingBuffer:
    """Hold each environment's messages in flight. `example` gives their shape, (num_envs, ...), and their dtype."""

    CHECKPOINT_KEYS: ClassVar = {
        "values": "_values",
        "times": "_send_times",
        "arrivals": "_arrivals",
        "head": "_head",
        "tail": "_tail",
        "shown": "_output_index",
    }
    UNITS_PER_STEP = 1 << _FRACTION_BITS

    @staticmethod
    def rows(max_lag: int, schedule: SendSchedule) -> int:
        """Return the number of messages and blends to store for each environment, given the longest lag in units."""
        return 2 * ((max_lag >> _FRACTION_BITS) * schedule.messages // schedule.steps + 2 + (schedule.messages > 1))

    @staticmethod
    def encode_lags(xp: Backend, lags: Array, max_lag: int, num_envs: int) -> Array:
        """Convert lags in units, negative if lost, to those that `send` takes, in which a lost one never arrives."""
        return xp.where(lags < 0, _NEVER, lags)

    def __init__(self, xp: Backend, example: Array, max_lag: int, schedule: SendSchedule) -> None:
        self._xp, self._ix = xp, xp.index_backend  # the backends of the messages, and of the times and indices
        self._num_envs = num_envs = len(example)
        self._depth = self.rows(max_lag, schedule) // 2
        self._blend_offset = self._depth * num_envs
        self._envs = self._ix.copy(np.arange(num_envs, dtype=np.int64))
        self._values = xp.zeros((2 * self._blend_offset, *example.shape[1:]), example)
        self._send_times = self._ix.zeros((2 * self._blend_offset,), self._envs)
        self._arrivals = self._ix.zeros((self._blend_offset,), self._envs)
        self._head = self._tail = self._output_index = self._ix.zeros((num_envs,), self._envs)

    def restart(self, step: int, selection: Array, value: Array, *, after_send: bool) -> None:
        """Discard the selected environments' messages, and output `value`, (num_envs, ...), until a new one arrives.

        Their queues start again at entry 0, which discards this step's message too, so `after_send` has no effect.
        """
        xp, ix = self._xp, self._ix
        self._head, self._tail, data_selection = ix.copy(self._head), ix.copy(self._tail), xp.asarray(selection)
        xp.set_selected(self._values[: self._num_envs], data_selection, xp.get_selected(value, data_selection))
        now = step << _FRACTION_BITS
        for array, first in ((self._head, 0), (self._tail, 0), (self._send_times, now), (self._arrivals, -1)):
            ix.set_selected(array[: self._num_envs], selection, first)

    def send(self, step: int, value: Array, encoded_lags: Array) -> None:
        """Queue `value`, (num_envs, ...), with its blend, to arrive after `encoded_lags`, (num_envs,)."""
        xp, ix = self._xp, self._ix
        now = step << _FRACTION_BITS
        arrival = encoded_lags + now
        before = self._last_entry_before(arrival)
        self._tail = before + (arrival < _NEVER)  # a lost message is written just past the tail, and so is ignored
        previous, index = self._index(before, self._envs), self._index(before + 1, self._envs)
        without_it = self._output_in_step(previous, arrival >> _FRACTION_BITS)
        share = self.UNITS_PER_STEP - (arrival & self.UNITS_PER_STEP - 1)  # of its arrival step, in units

        steps_newer = now - ix.take(self._send_times, previous) >> _FRACTION_BITS
        blended_time = ix.take(self._send_times, without_it) + steps_newer * share
        ix.put(self._send_times, index + self._blend_offset, blended_time)
        ix.fill(self._send_times, index, now)
        ix.put(self._arrivals, index, arrival)

        weight = per_env(xp.cast(xp.asarray(ix.to_float(share, 1 / self.UNITS_PER_STEP)), value), value)
        with np.errstate(invalid="ignore"):
            displaced = xp.take(self._values, xp.asarray(previous)) * weight
            blend = xp.take(self._values, xp.asarray(without_it)) - displaced + value * weight
        blend = xp.where(blend == blend, blend, value)  # an infinite range or depth reading must not become NaN
        xp.put(self._values, xp.asarray(index + self._blend_offset), blend)
        xp.put(self._values, xp.asarray(index), value)

    def receive(self, step: int) -> Array:
        """Return each environment's weighted mean message over this step, as a new array (num_envs, ...)."""
        self._head = self._last_entry_before(step + 1 << _FRACTION_BITS)
        self._output_index = self._output_in_step(self._index(self._head, self._envs), step)
        return self._xp.take(self._values, self._xp.asarray(self._output_index))

    def send_times(self) -> Array:
        """Return the weighted mean send time of each environment's output, in units, shape (num_envs,)."""
        return self._ix.take(self._send_times, self._output_index)

    def _index(self, entry: Array, envs: Array) -> Array:
        """Return the indices in the flat arrays of these environments' queue entries."""
        return (entry - entry // self._depth * self._depth) * self._num_envs + envs  # numpy's % is several times slower

    def _output_in_step(self, index: Array, step: Array) -> Array:
        """Return the index of a step's output, given the `index` of the last message to arrive by the step's end.

        The output is that message's blend if it arrives in the step, and otherwise the message itself.
        """
        return index + (self._ix.take(self._arrivals, index) >> _FRACTION_BITS == step) * self._blend_offset

    def _last_entry_before(self, time: Array) -> Array:
        """Return each environment's last queue entry that arrives before `time`, a number or an array (num_envs,).

        That is often the tail, so only the other environments are searched.
        """
        ix, last = self._ix, self._tail + 0
        searched = ix.select(ix.take(self._arrivals, self._index(last, self._envs)) >= time)
        entry, tail, envs = (ix.get_selected(array, searched) for array in (self._head, self._tail, self._envs))
        time = time if isinstance(time, int) else ix.get_selected(time, searched)
        for bit in reversed(range((self._depth - 1).bit_length())):
            candidate = entry + (1 << bit)
            in_time = (candidate <= tail) & (ix.take(self._arrivals, self._index(candidate, envs)) < time)
            entry = ix.where(in_time, candidate, entry)
        ix.set_selected(last, searched, entry)
        return last
