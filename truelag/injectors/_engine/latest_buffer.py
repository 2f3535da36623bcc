"""Buffer messages in flight, and return the newest that has arrived. A step costs one write and one gather.

Messages are stored in a ring buffer, one row for each send. Each message has a key, with its send step in the high
bits and its row in the low bits, so a newer message has a larger key. Sending writes the key into a timing wheel, in
the slot of the arrival step. Receiving takes the larger of the current slot's key and the key already held. Nothing is
ever cleared: a stale entry, or one from before a reset, has a smaller key and is ignored.

The wheel has three sections of `max_lag + 1` slots, so that a send needs no modulo. The current slot is in the first.
An arrival past the end of the first falls in the second, which is read along with it. A lost message falls in the
third, which is never read.

During a long loss the ring would overwrite the message that is being held. So every few steps the output is copied to
a spare row, and the keys are pointed there.

Shapes, for N environments, messages of shape S, and R = `rows(max_lag, schedule)`:

    ring    (R * N, *S)                  row r of environment e is at r * N + e. The last row is the spare
    wheel   (3 * (max_lag + 1) * N,)     int64 keys, laid out in the same way by slot
    key     (N,)                         int64, the key of each environment's output

In this example, environment 0 has a lag of 2 steps. Environment 1 has a lag of 1, and loses the message of step 2.

    >>> from truelag.injectors._engine.backends import NUMPY
    >>> buffer = LatestBuffer(NUMPY, np.zeros(2, dtype=int), max_lag=2, schedule=SendSchedule.every(1))
    >>> def step(number, lags, reset=()):
    ...     value = np.array([10, 20]) + number
    ...     buffer.restart(number, np.array(reset, dtype=int), value, after_send=False)
    ...     buffer.send(number, value, buffer.encode_lags(NUMPY, np.array(lags), max_lag=2, num_envs=2))
    ...     return buffer.receive(number).tolist()
    >>> step(0, [2, 1], reset=[0, 1])  # nothing has arrived, so the first input is returned
    [10, 20]
    >>> step(1, [2, 1]), step(2, [2, -1])
    ([10, 20], [10, 21])
    >>> step(3, [2, 1])  # 22 was lost, so 21 is held
    [11, 21]
    >>> buffer.send_times().tolist()
    [1, 1]

Just after a reset an environment gets its new input at once. Its messages in flight, 12 and 13, never arrive.

    >>> step(4, [2, 1], reset=[0]), step(5, [2, 1]), step(6, [2, 1]), step(7, [2, 1])
    ([14, 23], [14, 24], [14, 25], [15, 26])
"""

from __future__ import annotations

from typing import ClassVar

import numpy as np

from truelag.injectors._engine.backends import Array, Backend
from truelag.injectors._engine.config import SendSchedule

_MAX_SPARE_INTERVAL = 4  # steps


class LatestBuffer:
    """Hold each environment's messages in flight. `example` gives their shape, (num_envs, ...), and their dtype."""

    CHECKPOINT_KEYS: ClassVar = {"ring": "_ring", "calendar": "_wheel", "key": "_key"}
    UNITS_PER_STEP = 1

    @staticmethod
    def rows(max_lag: int, schedule: SendSchedule) -> int:
        """Return the number of messages to store for each environment, given the longest lag in steps."""
        steps = max_lag + _spare_interval(max_lag) - 1
        return steps * schedule.messages // schedule.steps + 2 + (schedule.messages > 1)

    @staticmethod
    def encode_lags(xp: Backend, lags: Array, max_lag: int, num_envs: int) -> Array:
        """Convert lags in steps, negative if lost, to the distances in the wheel that `send` takes."""
        return xp.where(lags < 0, 2 * (max_lag + 1), lags) * num_envs

    def __init__(self, xp: Backend, example: Array, max_lag: int, schedule: SendSchedule) -> None:
        self._xp, self._ix = xp, xp.index_backend  # the backends of the messages, and of the keys
        self._num_envs = num_envs = len(example)
        self._schedule, self.spare_interval, self.slots = schedule, _spare_interval(max_lag), max_lag + 1
        rows = self.rows(max_lag, schedule)
        self.spare_row, self.row_bits = rows - 1, (rows * num_envs).bit_length()
        self._envs = self._ix.copy(np.arange(num_envs, dtype=np.int64))
        self._wheel = self._ix.zeros((3 * self.slots * num_envs,), self._envs)
        self._key = self._ix.zeros((num_envs,), self._envs)
        self._ring = xp.zeros((rows * num_envs, *example.shape[1:]), example)

    def restart(self, step: int, selection: Array, value: Array, *, after_send: bool) -> None:
        """Discard the selected environments' messages, and output `value`, (num_envs, ...), until a new one arrives.

        `after_send` says that this step's message has been sent already, and must be discarded too.
        """
        xp, spare, data_selection = self._xp, self._row(self.spare_row), self._xp.asarray(selection)
        xp.set_selected(spare, data_selection, xp.get_selected(value, data_selection))
        # The key is above every key already sent, and below every later one. With after_send, it has the same high
        # bits as this step's message, and is larger because the spare row is the last.
        key = (2 * step + after_send << self.row_bits) + self.spare_row * self._num_envs
        self._ix.set_selected(self._key, selection, key)

    def send(self, step: int, value: Array, encoded_lags: Array) -> None:
        """Store `value`, (num_envs, ...), and schedule its arrival by `encoded_lags`, (num_envs,)."""
        row = self._schedule.message_index(step) % self.spare_row
        self._xp.assign(self._row(row), value)
        from_now = self._wheel[step % self.slots * self._num_envs :]
        self._ix.fill(from_now, encoded_lags + self._envs, (2 * step + 1 << self.row_bits) + row * self._num_envs)

    def receive(self, step: int) -> Array:
        """Return each environment's newest message that has arrived by this step, as a new array (num_envs, ...)."""
        ix, num_envs, key = self._ix, self._num_envs, self._key
        for slot in (step % self.slots, step % self.slots + self.slots):
            ix.maximum_in_place(key, self._wheel[slot * num_envs : (slot + 1) * num_envs])
        index = key & (1 << self.row_bits) - 1
        copy_to_spare = step % self.spare_interval == 0
        if copy_to_spare:
            key += self.spare_row * num_envs - index
        index += self._envs
        output = self._xp.take(self._ring, self._xp.asarray(index))
        if copy_to_spare:
            self._xp.assign(self._row(self.spare_row), output)
        return output

    def send_times(self) -> Array:
        """Return the step in which each environment's output was sent, shape (num_envs,)."""
        return self._key >> self.row_bits + 1

    def _row(self, row: int) -> Array:
        """Return a view of one row of the ring, shape (num_envs, ...)."""
        return self._ring[row * self._num_envs : (row + 1) * self._num_envs]


def _spare_interval(max_lag: int) -> int:
    """Return the steps between copies to the spare row. A longer interval is faster, but needs a longer ring."""
    return min(max(max_lag, 2), _MAX_SPARE_INTERVAL)
