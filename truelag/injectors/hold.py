"""The receiver that holds the newest message. A step costs one write and one gather, whatever the delays.

Messages lie in a ring, a row for each send. Each has a key: its send step in the high bits, its row in the low ones.
On sending, the key is entered in a calendar under the step of arrival. Each step then takes the larger of today's entry
and the key it holds. Nothing is ever cleared: an entry that is stale, or from before a reset, is smaller and loses.

The calendar has three laps of pages. Today is in the first. An arrival past its end lands in the second, which is read
along with the first, and a lost message lands in the third, which is never read.

The ring would overwrite a message that is held through a long loss. So every few steps the output is copied to a spare
row, and the keys are pointed there.
"""

from __future__ import annotations

import numpy as np

from truelag.injectors.arrays import Array, Arrays
from truelag.injectors.replay import Pace

_MAX_STEPS_BETWEEN_RESCUES = 4


class Hold:
    STATE = ("_ring", "_calendar", "_key")
    UNITS_PER_STEP = 1

    @staticmethod
    def rows(longest: int, pace: Pace) -> int:
        """The messages of each environment that the buffer must hold, if the longest lag is so many steps."""
        return (longest + _rescue_every(longest) - 1) * pace.messages // pace.steps + 2 + (pace.messages > 1)

    @staticmethod
    def code(xp: Arrays, lags: Array, longest: int, count: int) -> Array:
        """What `send` needs to know of each lag, which is negative for a lost message: how far ahead its page is."""
        return xp.where(lags < 0, 2 * (longest + 1), lags) * count

    def __init__(self, xp: Arrays, first: Array, longest: int, pace: Pace) -> None:
        self._xp, self._ix = xp, xp.for_indices
        self._count = count = len(first)
        self._pace, self._rescue_every, self._lap = pace, _rescue_every(longest), longest + 1
        rows = self.rows(longest, pace)
        self._spare, self._bits = rows - 1, (rows * count).bit_length()
        self._envs = self._ix.copy(np.arange(count, dtype=np.int64))
        self._calendar = self._ix.zeros((3 * self._lap * count,), self._envs)
        self._key = self._ix.zeros((count,), self._envs)
        self._ring = xp.zeros((rows * count, *first.shape[1:]), first)

    def restart(self, step: int, fresh: Array, value: Array, *, after_send: bool) -> None:
        xp, spare, chosen = self._xp, self._row(self._spare), self._xp.adopt(fresh)
        xp.update(spare, chosen, xp.pick(value, chosen))
        # It beats every message sent so far, this step's by its row, and loses to any that is yet to be sent.
        self._ix.update(self._key, fresh, (2 * step + after_send << self._bits) + self._spare * self._count)

    def send(self, step: int, value: Array, ahead: Array) -> None:
        row = self._pace.number(step) % self._spare
        self._xp.assign(self._row(row), value)
        from_today = self._calendar[step % self._lap * self._count :]
        self._ix.fill(from_today, ahead + self._envs, (2 * step + 1 << self._bits) + row * self._count)

    def receive(self, step: int) -> Array:
        ix, count, key = self._ix, self._count, self._key
        for page in (step % self._lap, step % self._lap + self._lap):
            ix.raise_to(key, self._calendar[page * count : (page + 1) * count])
        place = key & (1 << self._bits) - 1
        rescuing = step % self._rescue_every == 0
        if rescuing:
            key += self._spare * count - place
        place += self._envs
        output = self._xp.take(self._ring, self._xp.adopt(place))
        if rescuing:
            self._xp.assign(self._row(self._spare), output)
        return output

    def sent(self) -> Array:
        """When each environment's output was sent."""
        return self._key >> self._bits + 1

    def _row(self, number: int) -> Array:
        return self._ring[number * self._count : (number + 1) * self._count]


def _rescue_every(longest: int) -> int:
    """Rarer rescues are faster, but need a longer ring."""
    return min(max(longest, 2), _MAX_STEPS_BETWEEN_RESCUES)
