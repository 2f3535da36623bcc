"""Where on the tape each environment is."""

from __future__ import annotations

import numpy as np

from truelag.injectors.arrays import NUMPY, Array, Arrays
from truelag.injectors.tape import DRAW_BITS, POSITION, RECORDING, Tape, Track, draw, identity


class Playhead:
    """A position is an environment's offset plus the distance that all have moved, each less than the recording."""

    STATE = ("resets", "fresh", "_offset", "_recording")

    def __init__(self, tape: Tape, num_envs: int, seed: int, env_offset: int) -> None:
        self._tape = tape
        self._shifts: Array = tape.shifts
        self._bounds: Array = tape.bounds
        self._tracks: Array = np.array(tape.tracks, dtype=np.int64)
        self._identity: Array = identity(seed, np.arange(env_offset, env_offset + num_envs, dtype=np.int64))
        self.xp = NUMPY
        self.resets: Array = np.zeros(num_envs, dtype=np.int64)
        self.fresh: Array = np.ones(num_envs, dtype=bool)  # reset, and not stepped since
        self._offset: Array = np.zeros(num_envs, dtype=np.int64)
        self._recording: Array = np.zeros(num_envs, dtype=np.int64)

    def move_to(self, xp: Arrays) -> None:
        if xp != self.xp:
            self.xp = xp
            for name in (*self.STATE, "_identity", "_shifts", "_bounds", "_tracks"):
                setattr(self, name, xp.copy(getattr(self, name)))

    def reset(self, chosen: Array) -> None:
        self.resets = self.resets + chosen
        self.fresh = self.fresh | chosen

    def begin(self, step: int) -> Array:
        """Give the fresh environments their new positions as of this step, and return their selection."""
        xp = self.xp
        fresh, self.fresh = xp.select(self.fresh), self.fresh ^ self.fresh
        recording = None
        if len(self._bounds):
            recording = (self.draw(RECORDING, fresh)[:, None] >= self._bounds).sum(1)
            xp.update(self._recording, fresh, recording)
        track = self._track(recording)
        start = track.start
        if not self._tape.has_start:
            share, low = self.draw(POSITION, fresh), track.length & (1 << DRAW_BITS) - 1
            start = share * (track.length >> DRAW_BITS) + (share * low >> DRAW_BITS)
        xp.update(self._offset, fresh, (start - step * track.stride) % track.length)
        return fresh

    def draw(self, what: int, selection: Array) -> Array:
        return draw(what, self.xp.pick(self._identity, selection), self.xp.pick(self.resets, selection))

    def read(self, table: Array, step: int) -> Array:
        """Each environment's entry, at this step, of a table that has one for each row of the tape."""
        xp, track = self.xp, self._track(self._recording)
        moved = step * track.stride % track.length
        if self._tape.is_plain and track.tick == 1:
            return xp.take(table[moved:], self._offset)
        row = (self._offset + moved) // track.tick
        if not self._tape.is_plain:
            row = row + xp.take(self._shifts, track.first_shift + row // track.segment)
        return xp.take(table, row)

    def _track(self, recording: Array) -> Track:
        return Track(*self.xp.take(self._tracks, recording).T) if len(self._bounds) else self._tape.tracks[0]
