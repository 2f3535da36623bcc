"""Lay out a channel's recordings as lookup tables that can be stepped through at any dt."""

from __future__ import annotations

from fractions import Fraction
from typing import Callable

import numpy as np

from truelag.core.channel import Channel
from truelag.core.stream import Ints
from truelag.injectors._engine.backends import Array
from truelag.injectors._engine.random_draws import DRAW_BITS
from truelag.injectors._engine.rules import Starts, TraceLayout


class TraceTable:
    """Hold the delay of every stored tick of a channel, and the tables that map a position to its row.

    Each recording is laid out for two passes, so that the sum of two positions needs no wrapping. A played tick plus
    the shift of its segment is a row of `delays_ns`. A plain table, of one recording that was never reduced, stores
    its delays twice instead and needs no shifts.
    """

    def __init__(self, channel: Channel, dt_ns: int, start_ns: int | None) -> None:
        weights, parts = zip(*channel.parts)
        self.is_plain = len(parts) == 1 and not parts[0].segments
        self.has_start = start_ns is not None
        self.focus = 0.0  # the share of episodes that begin at a row of `focus_starts`
        self.focus_starts: Ints | None = None  # from `focus_table`; None with no focus, or with no stall to focus on
        self.delays_ns = np.concatenate([part.delay_by_tick for part in parts] * (2 if self.is_plain else 1))
        self.thresholds = np.rint(np.cumsum(weights)[:-1] * (2**DRAW_BITS - 1)).astype(np.int64)
        self.layouts: list[TraceLayout] = []
        shifts: list[Array] = []
        row = 0
        for part in parts:
            stride, tick = _ticks_per_step(dt_ns, part.tick_ns)
            segment, order = part.segments or (part.ticks, np.zeros(1, dtype=np.int64))
            length = part.ticks * tick
            start = (start_ns or 0) * tick // part.tick_ns % length
            self.layouts.append(TraceLayout(stride % length, tick, length, segment, sum(map(len, shifts)), start))
            shifts.append(row + (np.tile(order, 2) - np.arange(2 * len(order), dtype=np.int64)) * segment)
            row += len(part.delay_by_tick)
        self.shifts = np.concatenate(shifts)

    def starts(self, convert: Callable[[Ints], Array]) -> Starts:
        """Return the tables from which episodes draw their starts. `convert` copies an array to the engine."""
        thresholds = convert(self.thresholds) if len(self.thresholds) else None
        if self.focus_starts is None:
            return Starts(thresholds, None, None, -1)
        recordings, positions = (convert(np.ascontiguousarray(column)) for column in self.focus_starts.T)
        return Starts(thresholds, recordings, positions, round(self.focus * (2**DRAW_BITS - 1)))

    def start_at(self, positions: list[int]) -> None:
        """Fix the position, in units, at which episodes start in each recording."""
        self.has_start = True
        self.layouts = [layout._replace(start=start) for layout, start in zip(self.layouts, positions)]


def _ticks_per_step(dt_ns: int, tick_ns: int) -> tuple[int, int]:
    """Return the number of ticks in a step, as a numerator and a denominator.

    A simple ratio is preferred if rounding explains the difference: 1/30 s is exactly two ticks of 1/60 s, although
    the two round to nanoseconds differently.
    """
    exact = Fraction(dt_ns, tick_ns)
    simple = exact.limit_denominator(64)
    ratio = simple if simple and abs(simple * tick_ns - dt_ns) <= (simple + 1) / 2 else exact
    return ratio.numerator, ratio.denominator
