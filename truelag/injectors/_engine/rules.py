"""Define what a delay line's options mean, once for every engine: numpy, torch, JAX and the fused kernel.

Each rule is arithmetic on the values of one environment, or on arrays with one value for each. It may branch on
whether an argument is None, but never on a value. That lets JAX trace it, and lets `fused.tracing` turn it into C.

A new option that is drawn for each episode belongs in `draw_episode`, and one that changes a delay in `randomised_lag`.
"""

from __future__ import annotations

from typing import Any, NamedTuple, Protocol, Sequence

from truelag.injectors._engine.backends import Array
from truelag.injectors._engine.random_draws import DRAW_BITS, FOCUS, OFFSET, POSITION, RECORDING, SCALE, EpisodeDraws

FOCUS_TABLE_BITS = 12
"""The table of starts for `focus=` has 2**12 rows."""

ROUNDING_TOLERANCE = 1e-4
"""A share of a step. A randomised delay is a float32, whose last bit must not round it up to the next step."""


class Operations(Protocol):
    """Describe what the rules need of an engine, besides operators and the methods `clip` and `round`."""

    def where(self, condition: Array, if_true: Array, if_false: Array) -> Array: ...

    def take(self, array: Array, rows: Array) -> Array: ...

    def cast(self, array: Array, like: Array) -> Array: ...

    def ceil(self, array: Array) -> Array: ...

    def count_reached(self, thresholds: Array, values: Array) -> Array:
        """Return the number of `thresholds`, which are sorted, that each value reaches or exceeds."""


class TraceLayout(NamedTuple):
    """Describe how to step through one recording. For a batch, each field is an array of shape (num_envs,).

    Positions are integer multiples of the largest unit that divides both a step and a tick, so they never drift.
    """

    stride: Any  # units in a step
    tick: Any  # units in a tick
    length: Any  # units in the recording
    segment: Any  # ticks in a segment
    first_shift: Any  # the index of the recording's first entry in `TraceTable.shifts`
    start: Any  # the position that `start=` gives, in units, or else 0


class Starts(NamedTuple):
    """Hold the tables from which an episode draws where it begins."""

    thresholds: Array | None  # a draw picks the recording of a mix by how many of these it reaches
    focus_recordings: Array | None  # of equally likely starts before a stall; None if no episode is focused
    focus_positions: Array | None
    focus_limit: Any  # an episode is focused if its draw is at most this


class Limits(NamedTuple):
    """Hold the numbers that turn a recorded delay into a lag."""

    steps_per_second: Any
    lost_above: Any  # steps
    longest: Any  # steps; the buffer has no room for more


class Episode(NamedTuple):
    """Hold what an environment draws at a reset."""

    recording: Any  # its index in a mix
    position: Any  # as a share of the recording, in units of 2**-31
    scale: Any
    offset: Any  # seconds


def draw_episode(
    xp: Operations, draws: EpisodeDraws, starts: Starts, ranges: Sequence[Sequence[Any]] | None, like: Array
) -> Episode:
    """Return an episode's start, and its scale and offset from `ranges`, with the dtype of `like`.

    A focused episode takes a row of the table in place of its own draws. With no ranges, scale and offset are None.
    """
    position, scale, offset = draws.of(POSITION), None, None
    recording = 0 if starts.thresholds is None else xp.count_reached(starts.thresholds, draws.of(RECORDING))
    if starts.focus_positions is not None:
        is_focused, row = draws.of(FOCUS) <= starts.focus_limit, position >> DRAW_BITS - FOCUS_TABLE_BITS
        recording = xp.where(is_focused, xp.take(starts.focus_recordings, row), recording)
        position = xp.where(is_focused, xp.take(starts.focus_positions, row), position)
    if ranges is not None:
        scale, offset = (
            xp.cast(draws.of(quantity), like) * 2.0**-DRAW_BITS * (high - low) + low
            for quantity, (low, high) in zip((SCALE, OFFSET), ranges)
        )
    return Episode(recording, position, scale, offset)


def randomised_lag(
    xp: Operations, limits: Limits, units_per_step: int, recorded: Array, scale: Array, offset: Array
) -> Array:
    """Apply a scale, and an offset in seconds, to a recorded delay in steps, which is negative if lost.

    Return the lag as a float that holds a whole number of units, or -1 if lost. Whole steps are rounded up.
    """
    delay = (recorded * scale + offset * limits.steps_per_second).clip(0, None)
    is_lost = (recorded < 0) | (delay > limits.lost_above)
    delay = delay.clip(None, limits.longest)
    lag = xp.ceil(delay - ROUNDING_TOLERANCE) if units_per_step == 1 else (delay * units_per_step).round()
    return xp.where(is_lost, -1, lag)


def start_offset(layout: TraceLayout, position: Array, is_drawn: Any, step: Any) -> Array:
    """Return the offset that puts an environment at its episode's start in this step. This needs 64-bit integers.

    `is_drawn` is 0 if `start=` was given, and otherwise 1.
    """
    # This is position * length >> DRAW_BITS, in two parts so that the product fits in int64.
    low_bits = layout.length & (1 << DRAW_BITS) - 1
    drawn = position * (layout.length >> DRAW_BITS) + (position * low_bits >> DRAW_BITS)
    return (drawn * is_drawn + (layout.start + layout.length - distance(layout, step))) % layout.length


def distance(layout: TraceLayout, step: Any) -> Any:
    """Return how far every environment has moved by this step, in units, within one pass of the recording."""
    return step * layout.stride % layout.length


def trace_row(xp: Operations, layout: TraceLayout, shifts: Array, tick: Array) -> Array:
    """Return the row of the trace table that holds a tick of a recording's first or second pass."""
    return tick + xp.take(shifts, layout.first_shift + tick // layout.segment)


def message_index(messages: Any, steps: Any, step: Any) -> Any:
    """Return the index of the latest message sent at or before a step, at a rate of `messages` in every `steps`."""
    return step // steps * messages + step % steps * messages // steps


def is_due(messages: Any, steps: Any, step: Any) -> Any:
    """Return whether a message is sent in a step. Each is sent in the first step at or after its time."""
    return step % steps * messages % steps < messages


def blend(without: Any, previous: Any, value: Any, weight: Any) -> Any:
    """Return a step's mean output, when `value` displaces the `previous` message for the last `weight` of the step.

    `without` is what the mean would be without `value`. All but `value` may be overwritten. Where the result is NaN,
    as with an infinite range or depth reading, the engine outputs `value` instead.
    """
    previous *= weight
    without -= previous
    weight *= value
    without += weight
    return without
