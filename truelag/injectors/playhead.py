"""Where in the recording each environment is, and what the recording holds there."""

from __future__ import annotations

from fractions import Fraction

import numpy as np

from truelag.core.channel import Channel
from truelag.injectors.arrays import NUMPY, Array, Arrays

_MASK = 0xFFFF_FFFF


class Playhead:
    """Reads a table with an entry for each stored tick of the channel.

    Positions are whole numbers of the largest unit that divides both a step and a tick, so they never drift. A position
    is an environment's offset plus the distance that all have moved, each less than the recording's length. The
    recording is laid out twice over, so that their sum needs no wrapping.
    """

    STATE = ("resets", "fresh", "_offset")

    def __init__(
        self,
        channel: Channel,
        table: Array,
        num_envs: int,
        dt_ns: int,
        seed: int,
        env_offset: int,
        start_ns: int | None,
    ) -> None:
        self._stride, self._tick = _ticks_per_step(dt_ns, channel.tick_ns)
        self._length = channel.ticks * self._tick
        self._start = None if start_ns is None else start_ns * self._tick // channel.tick_ns % self._length
        self._segment, order = channel.segments or (0, np.zeros(1, dtype=np.int64))
        self._table = table if self._segment else np.tile(table, 2)
        self._shifts: Array = (np.tile(order, 2) - np.arange(2 * len(order))) * self._segment  # played tick to stored
        indices = np.arange(env_offset, env_offset + num_envs, dtype=np.int64)
        self._identity: Array = _mix(_mix(_mix(seed >> 32 & _MASK) ^ seed & _MASK) ^ _mix(indices))
        self.xp = NUMPY
        self.resets: Array = np.zeros(num_envs, dtype=np.int64)
        self.fresh: Array = np.ones(num_envs, dtype=bool)  # reset, and not stepped since
        self._offset: Array = np.zeros(num_envs, dtype=np.int64)

    def move_to(self, xp: Arrays) -> None:
        if xp != self.xp:
            self.xp = xp
            for name in (*self.STATE, "_identity", "_table", "_shifts"):
                setattr(self, name, xp.copy(getattr(self, name)))

    def reset(self, chosen: Array) -> None:
        self.resets = self.resets + chosen
        self.fresh = self.fresh | chosen

    def begin(self, step: int) -> Array:
        """Give the fresh environments their new positions as of this step, and return their selection."""
        xp = self.xp
        fresh, self.fresh = xp.select(self.fresh), self.fresh ^ self.fresh
        start = self._start
        if start is None:
            share = _mix(xp.pick(self._identity, fresh) ^ _mix(xp.pick(self.resets, fresh) & _MASK)) >> 1  # of 2**31
            start = share * (self._length >> 31) + (share * (self._length & 0x7FFF_FFFF) >> 31)
        xp.update(self._offset, fresh, (start - self._moved(step)) % self._length)
        return fresh

    def read(self, step: int) -> Array:
        """Each environment's entry of the table at this step."""
        xp, moved = self.xp, self._moved(step)
        if self._tick == 1 and not self._segment:
            return xp.take(self._table[moved:], self._offset)
        tick = (self._offset + moved) // self._tick
        return xp.take(self._table, tick + xp.take(self._shifts, tick // self._segment) if self._segment else tick)

    def _moved(self, step: int) -> int:
        return step * self._stride % self._length


def _ticks_per_step(dt_ns: int, tick_ns: int) -> tuple[int, int]:
    """As a fraction. 1/30 s is exactly two ticks of 1/60 s, though the two are rounded to nanoseconds differently."""
    exact = Fraction(dt_ns, tick_ns)
    simple = exact.limit_denominator(64)
    ratio = simple if simple and abs(simple * tick_ns - dt_ns) <= (simple + 1) / 2 else exact
    return ratio.numerator, ratio.denominator


def _mix(bits: Array) -> Array:
    """A 32-bit hash whose products stay within int64, so that every backend agrees."""
    bits = (bits + 0x9E37_79B9) & _MASK
    for _ in range(2):
        bits = ((bits >> 16) ^ bits) * 0x045D_9F3B & _MASK
    return (bits >> 16) ^ bits
