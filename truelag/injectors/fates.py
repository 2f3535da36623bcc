"""The delay or loss of each environment's next message, as recorded or randomised around that."""

from __future__ import annotations

from typing import Any

import numpy as np

from truelag.injectors.arrays import NUMPY, Array
from truelag.injectors.playhead import Playhead
from truelag.injectors.replay import HAIR, Ranges, Replay, between
from truelag.injectors.tape import OFFSET, SCALE


class Fates:
    """Gives them in the receiver's own code. Until they are randomised, that is one look into a table."""

    STATE = ("_factor", "_added")

    def __init__(self, replay: Replay, playhead: Playhead, receiver: Any, num_envs: int) -> None:
        self._replay, self._playhead, self._receiver, self._count = replay, playhead, receiver, num_envs
        self._factor: Array = np.ones(num_envs, dtype=np.float32)
        self._added: Array = np.zeros(num_envs, dtype=np.float32)
        self.ranges: Ranges | None = None
        if replay.widest == Ranges():
            codes = receiver.code(NUMPY, replay.lags(), replay.longest, num_envs)
            self._table: Array = codes.astype(np.int32) if replay.units == 1 and codes.max() < 2**31 else codes
        else:
            self.randomise(replay.widest)

    def follow_playhead(self) -> None:
        """To its device."""
        for name in (*self.STATE, "_table"):
            setattr(self, name, self._playhead.xp.copy(getattr(self, name)))

    def randomise(self, ranges: Ranges) -> None:
        self._replay.check_within_widest(ranges)
        if self.ranges is None:
            self._table = self._playhead.xp.copy(self._replay.delays_in_steps())
        self.ranges = ranges

    def begin(self, fresh: Array) -> None:
        if self.ranges is not None:
            xp = self._playhead.xp
            for values, what, (low, high) in zip((self._factor, self._added), (SCALE, OFFSET), self.ranges):
                drawn = xp.cast(self._playhead.draw(what, fresh), values) if low < high else xp.pick(values, fresh) * 0
                xp.update(values, fresh, between(low, high, drawn))

    def read(self, step: int) -> Array:
        entries = self._playhead.read(self._table, step)
        if self.ranges is None:
            return entries
        xp, replay = self._playhead.xp, self._replay
        delays, lost = replay.randomised(entries, self._factor, self._added)
        lags = -((HAIR - delays) // 1) if replay.units == 1 else (delays * replay.units).round()
        lags = xp.cast(lags, self._playhead.resets).clip(None, replay.longest)
        return self._receiver.code(xp, xp.where(lost, -1, lags), replay.longest, self._count)
