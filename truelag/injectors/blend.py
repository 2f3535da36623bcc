"""The receiver for `interpolate=True`: each message counts by the share of the step for which it is the output.

Each environment has a queue of the messages that will be seen, in order of arrival. A new message drops those that it
overtakes from the end, found by bisection. Beside each message lies the blend of the step that it arrives in, supposing
that no later one arrives in that step too. It follows from the entry before it, so no step sums over the queue.
"""

from __future__ import annotations

import numpy as np

from truelag.injectors.arrays import Array, Arrays, per_env
from truelag.injectors.replay import Pace

_BITS = 24
_NEVER = 1 << 62


class Blend:
    STATE = ("_values", "_times", "_arrivals", "_head", "_tail", "_shown")
    UNITS_PER_STEP = 1 << _BITS

    @staticmethod
    def rows(longest: int, pace: Pace) -> int:
        """The messages of each environment that the buffer must hold, if the longest lag is so many units."""
        return 2 * ((longest >> _BITS) * pace.messages // pace.steps + 2 + (pace.messages > 1))

    @staticmethod
    def code(xp: Arrays, lags: Array, longest: int, count: int) -> Array:
        """What `send` needs to know of each lag, which is negative for a lost message."""
        return xp.where(lags < 0, _NEVER, lags)

    def __init__(self, xp: Arrays, first: Array, longest: int, pace: Pace) -> None:
        self._xp, self._ix = xp, xp.for_indices
        self._count = count = len(first)
        self._depth = self.rows(longest, pace) // 2
        self._blends = self._depth * count  # in `_values` and `_times`, the distance from a message to its blend
        self._envs = self._ix.copy(np.arange(count, dtype=np.int64))
        self._values = xp.zeros((2 * self._blends, *first.shape[1:]), first)
        self._times = self._ix.zeros((2 * self._blends,), self._envs)  # send times, blended like the values
        self._arrivals = self._ix.zeros((self._blends,), self._envs)
        self._head = self._tail = self._shown = self._ix.zeros((count,), self._envs)  # the head has arrived

    def restart(self, step: int, fresh: Array, value: Array, *, after_send: bool) -> None:
        xp, ix = self._xp, self._ix
        self._head, self._tail, chosen = ix.copy(self._head), ix.copy(self._tail), xp.adopt(fresh)
        xp.update(self._values[: self._count], chosen, xp.pick(value, chosen))  # their queues begin again at entry 0
        for array, first in ((self._head, 0), (self._tail, 0), (self._times, step << _BITS), (self._arrivals, -1)):
            ix.update(array[: self._count], fresh, first)

    def send(self, step: int, value: Array, lag: Array) -> None:
        xp, ix = self._xp, self._ix
        now = step << _BITS
        arrival = lag + now
        before = self._last_before(arrival)
        self._tail = before + (arrival < _NEVER)  # a lost message is written just past the tail, and so forgotten
        previous, place = self._place(before, self._envs), self._place(before + 1, self._envs)
        so_far = self._seen(previous, arrival >> _BITS)
        share = self.UNITS_PER_STEP - (arrival & self.UNITS_PER_STEP - 1)

        time = ix.take(self._times, so_far) + (now - ix.take(self._times, previous) >> _BITS) * share
        ix.put(self._times, place + self._blends, time)
        ix.fill(self._times, place, now)
        ix.put(self._arrivals, place, arrival)

        weight = per_env(xp.cast(xp.adopt(ix.scaled(share, 1 / self.UNITS_PER_STEP)), value), value)
        with np.errstate(invalid="ignore"):
            displaced = xp.take(self._values, xp.adopt(previous)) * weight
            blend = xp.take(self._values, xp.adopt(so_far)) - displaced + value * weight
        blend = xp.where(blend == blend, blend, value)  # an infinite range or depth has no blend, and must not turn NaN
        xp.put(self._values, xp.adopt(place + self._blends), blend)
        xp.put(self._values, xp.adopt(place), value)

    def receive(self, step: int) -> Array:
        self._head = self._last_before(step + 1 << _BITS)
        self._shown = self._seen(self._place(self._head, self._envs), step)
        return self._xp.take(self._values, self._xp.adopt(self._shown))

    def sent(self) -> Array:
        """The weighted mean send time of each environment's output."""
        return self._ix.take(self._times, self._shown)

    def _place(self, entry: Array, envs: Array) -> Array:
        return (entry - entry // self._depth * self._depth) * self._count + envs  # numpy's % is several times slower

    def _seen(self, place: Array, step: Array) -> Array:
        """Where the output of a step lies, if the message at `place` is the last to arrive by its end."""
        return place + (self._ix.take(self._arrivals, place) >> _BITS == step) * self._blends

    def _last_before(self, time: Array) -> Array:
        """Often that is the last of all, and only the other environments need a search."""
        ix, last = self._ix, self._tail + 0
        unsure = ix.select(ix.take(self._arrivals, self._place(last, self._envs)) >= time)
        entry, tail, envs = (ix.pick(array, unsure) for array in (self._head, self._tail, self._envs))
        time = time if isinstance(time, int) else ix.pick(time, unsure)
        for bit in reversed(range((self._depth - 1).bit_length())):
            further = entry + (1 << bit)
            fits = (further <= tail) & (ix.take(self._arrivals, self._place(further, envs)) < time)
            entry = ix.where(fits, further, entry)
        ix.update(last, unsure, entry)
        return last
