"""Where in the recording each environment is."""

from __future__ import annotations

from fractions import Fraction

import numpy as np

from truelag.core.channel import Channel
from truelag.injectors.arrays import NUMPY, Array, Arrays

_MASK = 0xFFFF_FFFF


class Playhead:
    """Positions are whole numbers of the largest unit that divides both a step and a tick, so they never drift."""

    STATE = ("resets", "fresh", "_offset")

    def __init__(
        self, channel: Channel, num_envs: int, dt_ns: int, seed: int, env_offset: int, start_ns: int | None
    ) -> None:
        self._stride, self._tick = _ticks_per_step(dt_ns, channel.tick_ns)
        self._length = channel.ticks * self._tick
        self._start = None if start_ns is None else start_ns * self._tick // channel.tick_ns % self._length
        self._segment = 0
        self._shifts: Array = np.zeros(1, dtype=np.int64)
        if channel.segments:
            self._segment, order = channel.segments
            self._shifts = (order - np.arange(len(order))) * self._segment  # from the tick played to the tick stored
        indices = np.arange(env_offset, env_offset + num_envs, dtype=np.int64)
        self._identity: Array = _mix(_mix(_mix(seed >> 32 & _MASK) ^ seed & _MASK) ^ _mix(indices))
        self.xp = NUMPY
        self.resets: Array = np.zeros(num_envs, dtype=np.int64)
        self.fresh: Array = np.ones(num_envs, dtype=bool)  # reset, and not stepped since
        self._offset: Array = np.zeros(num_envs, dtype=np.int64)  # the position as of step 0, in [-length, 0)

    def move_to(self, xp: Arrays) -> None:
        if xp != self.xp:
            self.xp = xp
            for name in (*self.STATE, "_identity", "_shifts"):
                setattr(self, name, xp.copy(getattr(self, name)))

    def reset(self, chosen: Array) -> None:
        self.resets = self.resets + chosen
        self.fresh = self.fresh | chosen

    def begin(self, step: int) -> Array:
        """Give the fresh environments their new positions as of this step, and say which they were."""
        start = self._start
        if start is None:
            share = _mix(self._identity ^ _mix(self.resets & _MASK)) >> 1  # of 2**31
            start = share * (self._length >> 31) + (share * (self._length & 0x7FFF_FFFF) >> 31)
        offset = (start - step * self._stride % self._length) % self._length - self._length
        fresh, self.fresh = self.fresh, self.fresh ^ self.fresh
        self._offset = self.xp.where(fresh, offset, self._offset)
        return fresh

    def ticks(self, step: int) -> Array:
        """The stored tick that rules each environment at this step."""
        position = self._offset + step * self._stride % self._length
        position += (position >> 63) & self._length  # wraps a negative one, several times faster than % would
        tick = position if self._tick == 1 else position // self._tick
        return tick + self.xp.take(self._shifts, tick // self._segment) if self._segment else tick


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
