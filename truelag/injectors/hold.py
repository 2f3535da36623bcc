"""The receiver that holds the newest message. A step costs one write and one gather, whatever the delays.

Messages lie in a ring, a row for each send. Each has a key: its send step in the high bits, its row in the low ones.
On sending, the key is entered in a calendar under the step of arrival. Each step then takes the larger of today's entry
and the key it holds. Nothing is ever cleared: an entry that is stale, or from before a reset, is smaller and loses.

The ring would overwrite a message that is held through a long loss. So every few steps the output is copied to a spare
row, and the keys are pointed there.
"""

from __future__ import annotations

import numpy as np
from numpy.typing import NDArray

from truelag.injectors.arrays import Array, Arrays, per_env

_MOST_STEPS_BETWEEN_RESCUES = 8


class Hold:
    STATE = ("_ring", "_calendar", "_key")
    UNITS_PER_STEP = 1

    @staticmethod
    def rows(longest: int, send_every: int) -> int:
        """The messages of each environment that the buffer must hold, if the longest lag is so many steps."""
        return (longest + _rescue_every(longest) - 1) // send_every + 2

    def __init__(self, xp: Arrays, first: Array, lags: NDArray[np.int64], send_every: int) -> None:
        """`lags` gives each tick's delay in steps, and is negative where the message is lost."""
        self._xp, self._ix = xp, xp.for_indices
        count, longest = len(first), max(int(lags.max()), 0)
        self._count, self._send_every, self._rescue_every = count, send_every, _rescue_every(longest)
        self._spare = self.rows(longest, send_every) - 1
        self._bits = (self._spare * count).bit_length()
        self._days = days = longest + 1
        # Today's place in `_pages`, plus a lag, is the page of the arrival. Lost messages land on one never read.
        pages = np.concatenate([np.arange(2 * days) % days, np.full(days, days)]) * count
        self._pages = self._ix.copy(pages.astype(np.int64))
        self._lags = self._ix.copy(np.where(lags < 0, 2 * days, lags).astype(np.int32))
        self._envs = self._ix.copy(np.arange(count, dtype=np.int64))
        self._calendar = self._ix.zeros(((days + 1) * count,), self._envs)
        self._key = self._ix.zeros((count,), self._envs)
        self._ring = xp.zeros(((self._spare + 1) * count, *first.shape[1:]), first)

    def restart(self, step: int, fresh: Array, value: Array) -> None:
        spare = self._row(self._spare)
        self._ring[spare] = self._xp.where(per_env(self._xp.adopt(fresh), value), value, self._ring[spare])
        # Even, so it beats every message sent before this step and loses to this step's own.
        self._key = self._ix.where(fresh, (2 * step << self._bits) + spare.start, self._key)

    def send(self, step: int, value: Array, ticks: Array) -> None:
        ix = self._ix
        row = self._row(step // self._send_every % self._spare)
        self._ring[row] = value
        page = ix.take(self._pages[step % self._days :], ix.take(self._lags, ticks))
        page += self._envs
        ix.fill(self._calendar, page, (2 * step + 1 << self._bits) + row.start)

    def receive(self, step: int) -> Array:
        self._key = self._ix.maximum(self._key, self._calendar[self._row(step % self._days)])
        row = self._key & (1 << self._bits) - 1
        output = self._xp.take(self._ring, self._xp.adopt(row + self._envs))
        if step % self._rescue_every == 0:
            spare = self._row(self._spare)
            self._ring[spare] = output
            self._key = self._key - row + spare.start
        return output

    def sent(self) -> Array:
        """When each environment's output was sent."""
        return self._key >> self._bits + 1

    def _row(self, number: int) -> slice:
        return slice(number * self._count, (number + 1) * self._count)


def _rescue_every(longest: int) -> int:
    """Rarer rescues are faster, but need a longer ring."""
    return min(max(longest, 2), _MOST_STEPS_BETWEEN_RESCUES)
