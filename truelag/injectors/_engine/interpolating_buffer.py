"""Buffer messages for `interpolate=True`: weight each by the share of the step for which it is the newest received.

Messages are stored in a ring buffer, one row for each send, with their arrival times. Messages that are lost, or
discarded by a reset, never arrive. Comparing all of those times finds the newest message to arrive before some time.

Beside each message is stored the blend for the step that it arrives in, assuming that no later message arrives in that
step too. Each blend is computed from the previous message's, so no step sums over the ring. A spare row holds an
episode's first output, or a message that is still the newest when the ring overwrites it.

Times and lags are fixed-point numbers, with 2**24 units in a step. Shapes, for N environments, messages of shape S, and
a ring of D = `most_in_flight(max_lag, schedule)` rows:

    values         ((2 * D + 1) * N, *S)   row r of environment e is at r * N + e: the ring, the spare, and the blends
    send_times     ((2 * D + 1) * N,)      int64, laid out and blended like the values
    arrivals       ((D + 1) * N,)          int64 arrival times. The spare's is always -1
    output_index   (N,)                    the index in `values` of each environment's output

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

from truelag.injectors._engine import rules
from truelag.injectors._engine.backends import Array, Backend
from truelag.injectors._engine.config import SendSchedule

FRACTION_BITS = 24
NEVER = (1 << 62) - 1  # the lag of a lost message


class InterpolatingBuffer:
    """Hold each environment's messages in flight. `example` gives their shape, (num_envs, ...), and their dtype."""

    CHECKPOINT_KEYS: ClassVar = {
        "messages": "_values",
        "send_times": "_send_times",
        "arrival_times": "_arrivals",
        "output_index": "_output_index",
    }
    UNITS_PER_STEP = 1 << FRACTION_BITS

    @staticmethod
    def most_in_flight(max_lag: int, schedule: SendSchedule) -> int:
        """Return the most messages that can be on their way in one step, given the longest lag in units."""
        steps = (max_lag >> FRACTION_BITS) + 1
        return -(-steps * schedule.messages // schedule.steps)

    @classmethod
    def rows(cls, max_lag: int, schedule: SendSchedule) -> int:
        """Return the number of messages and blends to store for each environment."""
        return 2 * cls.most_in_flight(max_lag, schedule) + 1

    @staticmethod
    def encode_lags(xp: Backend, lags: Array, max_lag: int, num_envs: int) -> Array:
        """Convert lags in units, -1 if lost, to those that `send` takes, in which a lost one never arrives."""
        return lags & NEVER

    def __init__(self, xp: Backend, example: Array, max_lag: int, schedule: SendSchedule) -> None:
        # These are the backends of the caller's arrays, of the stored messages, and of the times and indices.
        self._given, self._xp, self._ix = xp, xp.arithmetic_backend(example), xp.index_backend
        example = self._xp.asarray(example)
        self._num_envs = num_envs = len(example)
        self._schedule, self.depth = schedule, self.most_in_flight(max_lag, schedule)
        self._envs = self._ix.copy(np.arange(num_envs, dtype=np.int64))
        # A row's rank rises from 1 for the oldest to `depth` for the newest. Each table is cut at the oldest row.
        twice = np.tile(np.arange(self.depth), 2)
        self._ranks = self._ix.copy((twice + 1).astype(np.uint8 if self.depth < 256 else np.int32)[:, None])
        self._row_starts = self._ix.copy(twice * num_envs)
        self._values = self._xp.zeros(((2 * self.depth + 1) * num_envs, *example.shape[1:]), example)
        # Allocating these in each step would make the allocator return their pages, and fault them in again.
        self._without, self._previous = (self._xp.zeros(tuple(example.shape), example) for _ in range(2))
        self._send_times = self._ix.zeros((len(self._values),), self._envs)
        self._arrivals = self._ix.copy(np.full((self.depth + 1) * num_envs, -1, dtype=np.int64))
        self._output_index = self._ix.zeros((num_envs,), self._envs)

    def restart(self, step: int, selection: Array, value: Array, *, after_send: bool) -> None:
        """Discard the selected environments' messages, and output `value`, (num_envs, ...), until a new one arrives.

        That discards this step's message too, so `after_send` has no effect.
        """
        self._fill_spare(selection, self._xp.asarray(value), step << FRACTION_BITS)
        self._ix.set_selected(self._ring_arrivals().T, selection, NEVER)
        self._ix.set_selected(self._output_index, selection, -1)

    def send(self, step: int, value: Array, encoded_lags: Array) -> None:
        """Store `value`, (num_envs, ...), with its blend, to arrive after `encoded_lags`, (num_envs,)."""
        xp, ix, value = self._xp, self._ix, self._xp.asarray(value)
        now, row = step << FRACTION_BITS, self._schedule.message_index(step) % self.depth
        values, send_times = self._row(self._values, row), self._row(self._send_times, row)
        shown = self._output_index - row * self._num_envs
        if len(held := ix.select((shown == self._envs) | (shown == self._envs + len(self._arrivals)))):
            self._fill_spare(held, values, ix.get_selected(send_times, held))

        arrival = encoded_lags + now
        ix.assign(self._row(self._arrivals, row), arrival)
        previous_index = self._last_before(arrival, step)
        without_index = self._output_in_step(previous_index, arrival & -self.UNITS_PER_STEP)
        share = self.UNITS_PER_STEP - (arrival & self.UNITS_PER_STEP - 1)  # of its arrival step, in units

        steps_newer = now - ix.take(self._send_times, previous_index) >> FRACTION_BITS
        blended_time = ix.take(self._send_times, without_index) + steps_newer * share
        ix.assign(self._row(self._send_times, self.depth + 1 + row), blended_time)
        send_times[...] = now

        weight = xp.spread(xp.cast(xp.asarray(ix.to_float(share, 1 / self.UNITS_PER_STEP)), value), value)
        xp.take_into(self._without, self._values, xp.asarray(without_index))
        xp.take_into(self._previous, self._values, xp.asarray(previous_index))
        with np.errstate(all="ignore"):
            blend = xp.replace_nan(rules.blend(self._without, self._previous, value, weight), value)
        xp.assign(self._row(self._values, self.depth + 1 + row), blend)
        xp.assign(values, value)

    def receive(self, step: int) -> Array:
        """Return each environment's weighted mean message over this step, as a new array (num_envs, ...)."""
        newest = self._last_before(step + 1 << FRACTION_BITS, step)
        self._output_index = self._output_in_step(newest, step << FRACTION_BITS)
        return self._given.asarray(self._xp.take(self._values, self._xp.asarray(self._output_index)))

    def send_times(self) -> Array:
        """Return the weighted mean send time of each environment's output, in units, shape (num_envs,)."""
        return self._ix.take(self._send_times, self._output_index)

    def _row(self, array: Array, row: int) -> Array:
        """Return a view of one row of a flat array, shape (num_envs, ...)."""
        return array[row * self._num_envs : (row + 1) * self._num_envs]

    def _ring_arrivals(self) -> Array:
        """Return a view of the ring's arrival times, shape (depth, num_envs)."""
        return self._arrivals[: -self._num_envs].reshape(self.depth, self._num_envs)

    def _fill_spare(self, selection: Array, value: Array, send_times: Array) -> None:
        """Copy the selected environments' rows of `value`, (num_envs, ...), to the spare row."""
        xp, data_selection = self._xp, self._xp.asarray(selection)
        xp.set_selected(self._row(self._values, self.depth), data_selection, xp.get_selected(value, data_selection))
        self._ix.set_selected(self._row(self._send_times, self.depth), selection, send_times)

    def _last_before(self, time: Array, step: int) -> Array:
        """Return the index of each environment's last message to arrive before `time`, a number or an array."""
        ix, depth = self._ix, self.depth
        newest = self._schedule.message_index(step) % depth
        ranks = self._ranks[depth - 1 - newest :][:depth]
        rank = ix.max_by_column((self._ring_arrivals() < time), ranks)
        starts = self._row_starts[newest:][: depth + 1] + 0
        starts[:1] = depth * self._num_envs  # if no message of the ring is in time, the spare is
        return ix.take(starts, rank) + self._envs

    def _output_in_step(self, index: Array, begin: Array) -> Array:
        """Return the index of the output in the step from `begin`, given the last message to arrive by its end.

        The output is that message's blend if it arrives in the step, and otherwise the message itself.
        """
        return index + (self._ix.take(self._arrivals, index) >= begin) * len(self._arrivals)
