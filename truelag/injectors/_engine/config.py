"""Hold a delay line's timing arguments, checked and converted to steps once for every backend."""

from __future__ import annotations

import hashlib
import math
import numbers
import weakref
from fractions import Fraction
from typing import Any, NamedTuple, Tuple, TypedDict, Union

import numpy as np

from truelag.core.channel import Channel
from truelag.core.errors import TruelagError
from truelag.core.stream import Ints
from truelag.core.units import MISSING, SECOND, format_duration, format_share, to_ns
from truelag.injectors._engine import rules
from truelag.injectors._engine.backends import Array
from truelag.injectors._engine.focus import check_focus, focus_table
from truelag.injectors._engine.trace_table import TraceTable
from truelag.injectors._engine.validation import check_channel, check_dt, check_range, warn

Range = Union[float, Tuple[float, float]]

_LIVE_CONFIGS: weakref.WeakSet[ReplayConfig] = weakref.WeakSet()


class Ranges(NamedTuple):
    """Hold the ranges from which each episode draws a scale for its delays, and an offset in seconds."""

    scale: tuple[float, float] = (1.0, 1.0)
    offset: tuple[float, float] = (0.0, 0.0)

    def updated(self, scale: Range | None, offset: Range | None) -> Ranges:
        """Return a copy in which each range that is given is checked and replaced."""
        return Ranges(
            self.scale if scale is None else check_range(scale, "scale", 0, "(0.5, 2)"),
            self.offset if offset is None else check_range(offset, "offset", -math.inf, "(0, 0.005) in seconds"),
        )


class SendSchedule(NamedTuple):
    """Describe a rate of `messages` in every `steps`."""

    messages: int
    steps: int

    @classmethod
    def every(cls, send_every: float) -> SendSchedule:
        """Return the schedule with this many steps, not necessarily whole, from one message to the next."""
        if isinstance(send_every, bool) or not (isinstance(send_every, numbers.Real) and 1 - 1e-9 <= send_every <= 1e6):
            raise TruelagError(f"send_every must be a number of steps, 1 or more, not {send_every!r}.")
        period = Fraction(float(send_every)).limit_denominator(1000)
        return cls(period.denominator, period.numerator)

    def message_index(self, step: Any) -> Any:
        """Return the index of the latest message sent at or before a step, or each of an array of steps."""
        return rules.message_index(self.messages, self.steps, step)

    def is_due(self, step: Any) -> Any:
        """Return whether a message is sent in a step, or in each of an array of steps."""
        return rules.is_due(self.messages, self.steps, step)


class _Use(NamedTuple):
    """Describe what a line is used for, as far as that is known."""

    channel: str
    num_envs: int | None
    direction: str | None
    draws: tuple[int, ...]
    shape: object = None  # of its input, from the first step on

    def is_opposite(self, other: _Use) -> bool:
        """Return whether two lines seem to carry the two directions of one simulation.

        Lines that differ only in their seeds are copies for separate simulations.
        """
        if self.num_envs != other.num_envs:
            return False
        if self.direction and other.direction:
            return self.direction != other.direction
        if (
            self.shape is None and other.shape is not None
        ):  # it may replace the other, as in a loop: its first step tells
            return False
        carry_other_signals = None not in (self.shape, other.shape) and self.shape != other.shape
        return self.draws == other.draws or self.channel != other.channel or carry_other_signals


class _PickledFocus(TypedDict, total=False):
    """Describe the keys that only a line with `focus=` has in its pickle."""

    focus: float
    focus_starts: Ints | None


class PickledConfig(_PickledFocus):
    """Describe a `ReplayConfig` in a pickle. The keys are a stored format."""

    channel: Channel
    dt: float
    send_every: float
    max_delay: float
    scale: tuple[float, float]
    offset: tuple[float, float]
    start_positions: list[int] | None  # `start=`, as a position in each recording


class ReplayConfig:
    """Hold the channel and timing of one delay line, and convert its delays to lags.

    A lag is a delay in units, of which a step has `units_per_step`. With one unit per step, lags are rounded up.
    A lost message has the lag -1. `max_lag` is the longest lag that the buffer must hold, and `widest` are the ranges
    that were given at construction.
    """

    def __init__(
        self,
        channel: Channel,
        dt: float,
        *,
        send_every: float,
        start: float | None,
        max_delay: float,
        scale: Range | None,
        offset: Range | None,
        units_per_step: int,
        focus: float = 0,
    ) -> None:
        check_channel(channel)
        self.channel, self.dt, self.units_per_step = channel, check_dt(dt), units_per_step
        self.schedule, self.widest = SendSchedule.every(send_every), Ranges().updated(scale, offset)
        self.max_delay_ns = math.inf if max_delay == math.inf else to_ns(max_delay, "max_delay", min_ns=0)
        if max(map(abs, self.widest.offset)) * SECOND > self.max_delay_ns:
            raise TruelagError(f"offset={offset!r} is in seconds, and beyond max_delay, which is {max_delay:g} s.")
        start_ns = None if start is None else to_ns(start, "start", min_ns=0)
        self.trace = TraceTable(channel, to_ns(dt, "dt"), start_ns)
        if focus := check_focus(focus, start):
            self.trace.focus, self.trace.focus_starts = focus, focus_table(channel)
        self._use: _Use | None = None
        self._has_warned = False  # of a double count

        delays_ns = self._longest_randomised(self.trace.delays_ns[self.trace.delays_ns != MISSING])
        if self.is_randomised:
            delays_ns = np.minimum(delays_ns, self.max_delay_ns)  # a lower draw can give any delay up to the limit
        self.max_lag = int(self._to_lags(delays_ns[delays_ns <= self.max_delay_ns]).max(initial=0))
        lost_above = self.max_delay_ns / (self.dt * SECOND) + rules.ROUNDING_TOLERANCE
        self.limits = rules.Limits(1 / self.dt, lost_above, self.max_lag / units_per_step)

    @property
    def is_randomised(self) -> bool:
        """Return whether a scale or an offset was given at construction."""
        return self.widest != Ranges()

    def recorded_lags(self) -> Ints:
        """Return the lag of each row of the trace table, with no scale or offset applied."""
        delays = self.trace.delays_ns
        lost = (delays == MISSING) | (delays > self.max_delay_ns)
        return np.where(lost, -1, self._to_lags(np.where(lost, 0, delays)))

    def delays_in_steps(self) -> Array:
        """Return the delay of each row of the trace table as float32 steps, or -1 if lost, for `randomised_lag`."""
        delays = self.trace.delays_ns
        # With no ranges at construction the buffer has no room for delays over max_delay, so those stay lost.
        lost = delays == MISSING if self.is_randomised else self.recorded_lags() < 0
        return np.where(lost, -1, delays / (self.dt * SECOND)).astype(np.float32)

    def check_within_widest(self, ranges: Ranges) -> None:
        """Refuse ranges that could give longer delays than the buffer was sized for."""
        if ranges.scale[1] > self.widest.scale[1] or ranges.offset[1] > self.widest.offset[1]:
            raise TruelagError(
                f"The buffer is made for a scale of up to {self.widest.scale[1]:g} and an offset of up to "
                f"{self.widest.offset[1]:g} s, not {ranges.scale[1]:g} and {ranges.offset[1]:g} s. Give the widest "
                "scale= and offset= at construction, and narrow them afterwards."
            )

    def fingerprint(self, num_envs: int, seed: int, env_offset: int) -> str:
        """Return the hash by which a checkpoint recognises a line with the same channel and arguments.

        The hashed text is a stored format, down to the words in it: any change makes existing checkpoints fail.
        """
        trace, schedule, widest = self.trace, self.schedule, self.widest
        layouts = ", ".join(
            f"Track(stride={one.stride!r}, tick={one.tick!r}, length={one.length!r}, segment={one.segment!r}, "
            f"first_shift={one.first_shift!r}, start={one.start!r})"
            for one in trace.layouts
        )
        text = (
            f"({self.dt!r}, {self.units_per_step}, Pace(messages={schedule.messages}, steps={schedule.steps}), "
            f"Ranges(scale={widest.scale!r}, offset={widest.offset!r}), {self.max_delay_ns!r}, [{layouts}], "
            f"{trace.has_start}, {num_envs}, {seed}, {env_offset})"
        )
        tables = b"".join(table.tobytes() for table in (trace.delays_ns, trace.shifts, trace.thresholds))
        if trace.focus_starts is not None:
            text, tables = f"{text}, focus={trace.focus!r}", tables + trace.focus_starts.tobytes()
        return hashlib.sha256(text.encode() + tables).hexdigest()

    def to_pickled(self) -> PickledConfig:
        """Return the plain values from which `from_pickled` rebuilds this configuration."""
        pickled: PickledConfig = {
            "channel": self.channel.with_siblings(()),
            "dt": self.dt,
            "send_every": self.schedule.steps / self.schedule.messages,
            "max_delay": self.max_delay_ns / SECOND,
            "scale": self.widest.scale,
            "offset": self.widest.offset,
            "start_positions": [layout.start for layout in self.trace.layouts] if self.trace.has_start else None,
        }
        if self.trace.focus:
            pickled["focus"], pickled["focus_starts"] = self.trace.focus, self.trace.focus_starts
        return pickled

    @classmethod
    def from_pickled(cls, pickled: PickledConfig, units_per_step: int) -> ReplayConfig:
        config = cls(
            pickled["channel"],
            pickled["dt"],
            send_every=pickled["send_every"],
            start=None,
            max_delay=pickled["max_delay"],
            scale=pickled["scale"],
            offset=pickled["offset"],
            units_per_step=units_per_step,
        )
        if pickled["start_positions"] is not None:
            config.trace.start_at(pickled["start_positions"])
        config.trace.focus, config.trace.focus_starts = pickled.get("focus", 0.0), pickled.get("focus_starts")
        return config

    def warn_of_late_messages(self) -> None:
        """Warn if some messages can be later than `max_delay`, and so count as lost."""
        delays_ns, shares = self.channel.distribution()
        delays_ns = self._longest_randomised(delays_ns)
        if (late := delays_ns > self.max_delay_ns).any():
            warn(
                f"{'At the top of scale= and offset=, ' if self.is_randomised else ''}"
                f"{format_share(shares[late].sum())} of the messages on channel {self.channel.name!r} are later than "
                f"max_delay ({format_duration(self.max_delay_ns / SECOND)}), and count as lost. The latest takes "
                f"{format_duration(delays_ns.max() / SECOND)}."
            )

    def warn_of_misuse(self, num_envs: int | None, direction: str | None, draws: tuple[int, ...]) -> None:
        """Warn of a send rate far from the measured one, and of a round trip that another line replays too.

        `draws` are the arguments that decide the line's random positions.
        """
        self._use = _Use(self.channel.name, num_envs, direction, draws)
        rate_hz = self.schedule.messages / (self.dt * self.schedule.steps)
        if message := self.channel.rate_warning(rate_hz):
            warn(message)
        self._warn_of_double_count()
        _LIVE_CONFIGS.add(self)

    def note_input(self, shape: object) -> None:
        """Take the shape of the first input, which may show that a line with another seed is the other direction."""
        if self._use and self._use.shape is None and not self._has_warned:
            self._use = self._use._replace(shape=shape)
            self._warn_of_double_count()

    def _warn_of_double_count(self) -> None:
        """Warn if this line and another seem to be the two directions of one round trip."""
        for other in list(_LIVE_CONFIGS):
            is_opposite = other is not self and self._use and other._use and self._use.is_opposite(other._use)
            if is_opposite and (message := self.channel.double_count_warning(other.channel)):
                self._has_warned = other._has_warned = True
                warn(message)
                return

    def _longest_randomised(self, delays_ns: Ints) -> Array:
        """Return the delays, in ns, under the largest scale and offset that can be drawn."""
        return np.maximum(delays_ns * self.widest.scale[1] + self.widest.offset[1] * SECOND, 0)

    def _to_lags(self, delays_ns: Array) -> Ints:
        unit_ns = self.dt * SECOND / self.units_per_step
        # Delays were rounded to a nanosecond, so allow half of one: 0.1 s is three steps of 1/30 s, not four.
        lags = np.ceil((delays_ns - 0.501) / unit_ns) if self.units_per_step == 1 else np.rint(delays_ns / unit_ns)
        return np.asarray(lags, dtype=np.int64)
