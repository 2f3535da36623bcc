"""Track each environment's position in the recorded trace."""

from __future__ import annotations

from typing import ClassVar

import numpy as np

from truelag.injectors._engine import rules
from truelag.injectors._engine.backends import NUMPY, Array, Backend
from truelag.injectors._engine.random_draws import EpisodeDraws, env_keys
from truelag.injectors._engine.trace_table import TraceTable


class TraceCursor:
    """Hold each environment's recording, position and number of resets, in arrays of shape (num_envs,).

    A position is the environment's own offset plus the distance that all environments have moved. Each of the two is
    less than the recording's length.
    """

    CHECKPOINT_KEYS: ClassVar = {
        "resets": "resets",
        "fresh": "just_reset",
        "offset": "_offset",
        "recording": "_recording",
    }

    def __init__(self, trace: TraceTable, num_envs: int, seed: int, env_offset: int) -> None:
        self._trace = trace
        self._shifts: Array = trace.shifts
        self.starts = trace.starts(NUMPY.asarray)
        self._layouts: Array = np.array(trace.layouts, dtype=np.int64)
        self.env_keys: Array = env_keys(seed, np.arange(env_offset, env_offset + num_envs, dtype=np.int64))
        self.backend = NUMPY
        self.resets: Array = np.zeros(num_envs, dtype=np.int64)
        self.just_reset: Array = np.ones(num_envs, dtype=bool)  # reset, and not stepped since
        self._offset: Array = np.zeros(num_envs, dtype=np.int64)
        self._recording: Array = np.zeros(num_envs, dtype=np.int64)

    def move_to(self, backend: Backend) -> None:
        """Copy all arrays to another backend."""
        self.backend = backend
        for name in (*self.CHECKPOINT_KEYS.values(), "env_keys", "_shifts", "_layouts"):
            setattr(self, name, backend.copy(getattr(self, name)))
        self.starts = self._trace.starts(backend.copy)

    def reset(self, mask: Array) -> None:
        """Count a reset for the masked environments. They get new positions in `move`."""
        self.resets = self.resets + mask
        self.just_reset = self.just_reset | mask

    def take_resets(self) -> tuple[Array, EpisodeDraws]:
        """Return the selection of the environments that were just reset, and their draws. They then count as begun."""
        xp = self.backend
        selection, self.just_reset = xp.select(self.just_reset), self.just_reset ^ self.just_reset
        keys, resets = (xp.get_selected(array, selection) for array in (self.env_keys, self.resets))
        return selection, EpisodeDraws(keys, resets)

    def move(self, selection: Array, episode: rules.Episode, step: int) -> None:
        """Put the selected environments at the starts of their episodes, as of this step."""
        if self.starts.thresholds is not None:
            self.backend.set_selected(self._recording, selection, episode.recording)
        offset = rules.start_offset(self._layout(episode.recording), episode.position, not self._trace.has_start, step)
        self.backend.set_selected(self._offset, selection, offset)

    def read(self, table: Array, step: int) -> Array:
        """Return each environment's entry at this step, shape (num_envs,). `table` has one for each trace row."""
        xp, layout = self.backend, self._layout(self._recording)
        moved = rules.distance(layout, step)
        if self._trace.is_plain and layout.tick == 1:
            return xp.take(table[moved:], self._offset)
        tick = (self._offset + moved) // layout.tick
        return xp.take(table, tick if self._trace.is_plain else rules.trace_row(xp, layout, self._shifts, tick))

    def _layout(self, recording: Array) -> rules.TraceLayout:
        """Return the layout of each given recording of a mix, or else the channel's only layout."""
        if self.starts.thresholds is None:
            return self._trace.layouts[0]
        return rules.TraceLayout(*self.backend.take(self._layouts, recording).T)
