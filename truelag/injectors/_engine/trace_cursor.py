"""Track each environment's position in the recorded trace."""

from __future__ import annotations

from typing import ClassVar

import numpy as np

from truelag.injectors._engine.backends import NUMPY, Array, Backend
from truelag.injectors._engine.focus import apply_focus
from truelag.injectors._engine.random_draws import DRAW_BITS, FOCUS, POSITION, RECORDING, draw, env_keys
from truelag.injectors._engine.trace_table import TraceLayout, TraceTable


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
        self._thresholds: Array = trace.thresholds
        self._focus_starts: Array = trace.focus_starts
        self._layouts: Array = np.array(trace.layouts, dtype=np.int64)
        self._env_keys: Array = env_keys(seed, np.arange(env_offset, env_offset + num_envs, dtype=np.int64))
        self.backend = NUMPY
        self.resets: Array = np.zeros(num_envs, dtype=np.int64)
        self.just_reset: Array = np.ones(num_envs, dtype=bool)  # reset, and not stepped since
        self._offset: Array = np.zeros(num_envs, dtype=np.int64)
        self._recording: Array = np.zeros(num_envs, dtype=np.int64)

    def move_to(self, backend: Backend) -> None:
        """Copy all arrays to another backend."""
        self.backend = backend
        for name in (*self.CHECKPOINT_KEYS.values(), "_env_keys", "_shifts", "_thresholds", "_layouts"):
            setattr(self, name, backend.copy(getattr(self, name)))
        if self._focus_starts is not None:
            self._focus_starts = backend.copy(self._focus_starts)

    def reset(self, mask: Array) -> None:
        """Count a reset for the masked environments. They get new positions in `start_episodes`."""
        self.resets = self.resets + mask
        self.just_reset = self.just_reset | mask

    def start_episodes(self, step: int) -> Array:
        """Give the environments that were just reset new positions as of this step, and return their selection."""
        xp = self.backend
        selection, self.just_reset = xp.select(self.just_reset), self.just_reset ^ self.just_reset
        is_mix = len(self._thresholds) > 0
        recording = (self.draw(RECORDING, selection)[:, None] >= self._thresholds).sum(1) if is_mix else 0
        drawn = None if self._trace.has_start else self.draw(POSITION, selection)
        if self._focus_starts is not None:
            coin = self.draw(FOCUS, selection)
            recording, drawn = apply_focus(self._trace.focus, self._focus_starts, coin, recording, drawn, xp.where)
        if is_mix:
            xp.set_selected(self._recording, selection, recording)
        layout = self._layout(recording)
        start = layout.start
        if drawn is not None:
            # This is drawn * length >> DRAW_BITS, in two parts so that the product fits in int64.
            low_bits = layout.length & (1 << DRAW_BITS) - 1
            start = drawn * (layout.length >> DRAW_BITS) + (drawn * low_bits >> DRAW_BITS)
        xp.set_selected(self._offset, selection, (start - step * layout.stride) % layout.length)
        return selection

    def draw(self, quantity: int, selection: Array) -> Array:
        """Return the selected environments' random integers, below 2**31, for one quantity of their episode."""
        xp = self.backend
        return draw(quantity, xp.get_selected(self._env_keys, selection), xp.get_selected(self.resets, selection))

    def read(self, table: Array, step: int) -> Array:
        """Return each environment's entry at this step, shape (num_envs,). `table` has one for each trace row."""
        xp, layout = self.backend, self._layout(self._recording)
        moved = step * layout.stride % layout.length
        if self._trace.is_plain and layout.tick == 1:
            return xp.take(table[moved:], self._offset)
        row = (self._offset + moved) // layout.tick
        if not self._trace.is_plain:
            row = row + xp.take(self._shifts, layout.first_shift + row // layout.segment)
        return xp.take(table, row)

    def _layout(self, recording: Array) -> TraceLayout:
        """Return the layout of each given recording of a mix, or else the channel's only layout."""
        if len(self._thresholds):
            return TraceLayout(*self.backend.take(self._layouts, recording).T)
        return self._trace.layouts[0]
