"""Look up the delay or loss of each environment's next message, as recorded or with a random scale and offset."""

from __future__ import annotations

from typing import Callable, ClassVar

import numpy as np

from truelag.injectors._engine import rules
from truelag.injectors._engine.backends import NUMPY, Array, Backend
from truelag.injectors._engine.config import Ranges, ReplayConfig
from truelag.injectors._engine.trace_cursor import TraceCursor

LagEncoder = Callable[[Backend, Array, int, int], Array]
"""The type of a buffer's `encode_lags`."""


class DelayLookup:
    """Look up each environment's next delay, encoded for the buffer in use.

    While `ranges` is None the table holds encoded lags, and a lookup is one gather. Once there are ranges it holds
    delays in steps, which are scaled, shifted and encoded at each lookup.
    """

    CHECKPOINT_KEYS: ClassVar = {"factor": "_scale", "added": "_offset_s"}

    def __init__(self, config: ReplayConfig, cursor: TraceCursor, encode_lags: LagEncoder, num_envs: int) -> None:
        self._config, self._cursor, self._encode_lags, self._num_envs = config, cursor, encode_lags, num_envs
        self._scale: Array = np.ones(num_envs, dtype=np.float32)
        self._offset_s: Array = np.zeros(num_envs, dtype=np.float32)
        self.ranges: Ranges | None = None
        if config.is_randomised:
            self.randomise(config.widest)
        else:
            codes = encode_lags(NUMPY, config.recorded_lags(), config.max_lag, num_envs)
            self._table: Array = codes.astype(np.int32) if config.units_per_step == 1 and codes.max() < 2**31 else codes

    def move_to(self, backend: Backend) -> None:
        """Copy all arrays to another backend, which must be the cursor's."""
        for name in (*self.CHECKPOINT_KEYS.values(), "_table"):
            setattr(self, name, backend.copy(getattr(self, name)))

    def round_to_float32(self) -> None:
        """Store scales and offsets as float32. A checkpoint from before the first step loads them as float64."""
        xp = self._cursor.backend
        like = xp.copy(np.empty(0, dtype=np.float32))
        self._scale, self._offset_s = (xp.copy(xp.cast(array, like)) for array in (self._scale, self._offset_s))

    def randomise(self, ranges: Ranges) -> None:
        """Set the ranges from which later episodes draw."""
        self._config.check_within_widest(ranges)
        if self.ranges is None:
            self._table = self._cursor.backend.copy(self._config.delays_in_steps())
        self.ranges = ranges

    def start_episodes(self, step: int) -> Array:
        """Draw new episodes for the environments that were just reset, as of this step, and return their selection."""
        xp, cursor = self._cursor.backend, self._cursor
        selection, draws = cursor.take_resets()
        episode = rules.draw_episode(xp, draws, cursor.starts, self.ranges, self._scale)
        cursor.move(selection, episode, step)
        if self.ranges is not None:
            xp.set_selected(self._scale, selection, episode.scale)
            xp.set_selected(self._offset_s, selection, episode.offset)
        return selection

    def read(self, step: int) -> Array:
        """Return the encoded lag of the message that each environment sends in this step, shape (num_envs,)."""
        entries = self._cursor.read(self._table, step)
        if self.ranges is None:
            return entries
        xp, config = self._cursor.backend, self._config
        lags = rules.randomised_lag(xp, config.limits, config.units_per_step, entries, self._scale, self._offset_s)
        lags = xp.cast(lags, self._cursor.resets).clip(None, config.max_lag)
        return self._encode_lags(xp, lags, config.max_lag, self._num_envs)
