"""What a delay line replays, and at what pace: its arguments, checked and worked out once for every backend."""

from __future__ import annotations

import hashlib
import math
import numbers
import operator
import sys
import warnings
import weakref
from fractions import Fraction
from typing import Any, NamedTuple, Tuple, Union

import numpy as np

from truelag.core.channel import Channel
from truelag.core.errors import TruelagError, TruelagWarning
from truelag.core.stream import Ints
from truelag.core.units import MISSING, SECOND, US, format_duration, format_share, to_ns
from truelag.injectors.arrays import Array
from truelag.injectors.tape import DRAW_BITS, Tape

Range = Union[float, Tuple[float, float]]

HAIR = 1e-4  # of a step. A randomised delay is a float32, and must not be rounded up for its last bit
_REPLAYS: weakref.WeakSet[Replay] = weakref.WeakSet()


class Ranges(NamedTuple):
    """From which each episode draws a scale for its delays, and an offset in seconds."""

    scale: tuple[float, float] = (1.0, 1.0)
    offset: tuple[float, float] = (0.0, 0.0)

    def changed(self, scale: Range | None, offset: Range | None) -> Ranges:
        return Ranges(
            self.scale if scale is None else _range(scale, "scale", 0, "(0.5, 2)"),
            self.offset if offset is None else _range(offset, "offset", -math.inf, "(0, 0.005) in seconds"),
        )


class Pace(NamedTuple):
    """So many messages in so many steps. Each is sent in the first step at or after its time."""

    messages: int
    steps: int

    def number(self, step: Any) -> Any:
        """Of the latest message by this step."""
        return step // self.steps * self.messages + step % self.steps * self.messages // self.steps

    def is_due(self, step: Any) -> Any:
        return step % self.steps * self.messages % self.steps < self.messages


class Replay:
    """Lags are in units, of which a step has `units`. With one, they are rounded up. A lost message has -1."""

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
        units: int,
    ) -> None:
        check_channel(channel)
        self.channel, self.dt, self.units = channel, check_dt(dt), units
        self.pace, self.widest = pace_of(send_every), Ranges().changed(scale, offset)
        self.limit_ns = math.inf if max_delay == math.inf else to_ns(max_delay, "max_delay", min_ns=0)
        if max(map(abs, self.widest.offset)) * SECOND > self.limit_ns:
            raise TruelagError(f"offset={offset!r} is in seconds, and beyond max_delay, which is {max_delay:g} s.")
        start_ns = None if start is None else to_ns(start, "start", min_ns=0)
        self.tape = Tape(channel, to_ns(dt, "dt"), start_ns)
        self._peers: tuple[object, str | None] = (None, None)

        latest = self._at_widest(self.tape.delays_ns[self.tape.delays_ns != MISSING])
        if self.widest != Ranges():
            latest = np.minimum(latest, self.limit_ns)  # any delay up to the limit may then be drawn
        self.longest = int(self._lags(latest[latest <= self.limit_ns]).max(initial=0))
        self._warn_of_late_messages()

    def lags(self) -> Ints:
        """Of each row of the tape, as it was recorded."""
        delays = self.tape.delays_ns
        lost = (delays == MISSING) | (delays > self.limit_ns)
        return np.where(lost, -1, self._lags(np.where(lost, 0, delays)))

    def delays_in_steps(self) -> Array:
        """Of each row of the tape, for `randomised`."""
        delays = self.tape.delays_ns
        lost = self.lags() < 0 if self.widest == Ranges() else delays == MISSING  # what the buffer was not made for
        return np.where(lost, -1, delays / (self.dt * SECOND)).astype(np.float32)

    def randomised(self, recorded: Array, scale: Array, offset: Array) -> tuple[Array, Array]:
        """Delays in steps, and which are lost. It suits every kind of array."""
        delays = (recorded * scale + offset * (1 / self.dt)).clip(0, None)
        lost = (recorded < 0) | (delays > self.limit_ns / (self.dt * SECOND) + HAIR)
        return delays.clip(None, self.longest / self.units), lost

    def check_within_widest(self, ranges: Ranges) -> None:
        if ranges.scale[1] > self.widest.scale[1] or ranges.offset[1] > self.widest.offset[1]:
            raise TruelagError(
                f"The buffer is made for a scale of up to {self.widest.scale[1]:g} and an offset of up to "
                f"{self.widest.offset[1]:g} s, not {ranges.scale[1]:g} and {ranges.offset[1]:g} s. Give the widest "
                "scale= and offset= at construction, and narrow them afterwards."
            )

    def fingerprint(self, *more: object) -> str:
        tape = self.tape
        settings = self.dt, self.units, self.pace, self.widest, self.limit_ns, tape.tracks, tape.has_start, *more
        tables = b"".join(table.tobytes() for table in (tape.delays_ns, tape.shifts, tape.bounds))
        return hashlib.sha256(repr(settings).encode() + tables).hexdigest()

    def warn_of_misuse(self, num_envs: int | None, direction: str | None) -> None:
        self._peers = num_envs, direction
        others = [
            one for one in _REPLAYS if one._peers[0] == num_envs and not (direction and one._peers == self._peers)
        ]
        doubled = next(filter(None, (self.channel.double_count_warning(one.channel) for one in others)), None)
        rate_hz = self.pace.messages / (self.dt * self.pace.steps)
        for message in filter(None, (self.channel.rate_warning(rate_hz), doubled)):
            warn(message)
        _REPLAYS.add(self)

    def _at_widest(self, delays_ns: Ints) -> Array:
        return np.maximum(delays_ns * self.widest.scale[1] + self.widest.offset[1] * SECOND, 0)

    def _lags(self, delays_ns: Array) -> Ints:
        unit_ns = self.dt * SECOND / self.units
        # Delays were rounded to a nanosecond: 0.1 s is three steps of 1/30 s, not a hair more.
        lags = np.ceil((delays_ns - 0.501) / unit_ns) if self.units == 1 else np.rint(delays_ns / unit_ns)
        return np.asarray(lags, dtype=np.int64)

    def _warn_of_late_messages(self) -> None:
        delays_ns, shares = self.channel.distribution()
        delays_ns = self._at_widest(delays_ns)
        if (late := delays_ns > self.limit_ns).any():
            warn(
                f"{'' if self.widest == Ranges() else 'At the top of scale= and offset=, '}"
                f"{format_share(shares[late].sum())} of the messages on channel {self.channel.name!r} are later than "
                f"max_delay ({format_duration(self.limit_ns / SECOND)}), and count as lost. The latest takes "
                f"{format_duration(delays_ns.max() / SECOND)}."
            )


def between(low: Array, high: Array, drawn: Array) -> Array:
    """A draw, as a float32, spread over a range."""
    return drawn * 2.0**-DRAW_BITS * (high - low) + low


def check_channel(channel: object, what: str = "A delay line") -> None:
    if not isinstance(channel, Channel):
        raise TruelagError(f'{what} takes one channel, such as profile["action"], not {channel!r}.')


def check_dt(dt: float, what: str = "dt") -> float:
    if not US <= to_ns(dt, what) <= SECOND:
        raise TruelagError(f"{what} is the seconds from one step to the next, from 1e-6 to 1, not {dt!r}.")
    return float(dt)


def pace_of(send_every: float) -> Pace:
    if isinstance(send_every, bool) or not (isinstance(send_every, numbers.Real) and 1 - 1e-9 <= send_every <= 1e6):
        raise TruelagError(f"send_every must be a number of steps, 1 or more, not {send_every!r}.")
    steps = Fraction(float(send_every)).limit_denominator(1000)
    return Pace(steps.denominator, steps.numerator)


def steps_in(period: float, dt: float, what: str) -> float:
    to_ns(period, what)
    if not dt * (1 - 1e-9) <= period <= 100:
        raise TruelagError(f"{what} must be in seconds, from one step of {dt:g} s to 100 s, not {period!r}.")
    return period / dt


def whole(value: Any, what: str, least: int) -> int:
    try:
        if operator.index(value) >= least:
            return int(value)
    except TypeError:
        pass
    raise TruelagError(f"{what} must be a whole number, {least} or more, not {value!r}.")


def warn(message: str) -> None:
    """At the first caller outside truelag."""
    frame, level = sys._getframe(), 1
    while frame.f_back and frame.f_globals.get("__name__", "").startswith("truelag."):
        frame, level = frame.f_back, level + 1
    warnings.warn(message, TruelagWarning, stacklevel=level)


def _range(given: Any, what: str, least: float, example: str) -> tuple[float, float]:
    try:
        ends = np.asarray(given)
        low, high = np.broadcast_to(ends, 2).astype(float).tolist() if ends.dtype.kind in "iuf" else (math.nan,) * 2
    except (TypeError, ValueError):
        low = high = math.nan
    if not (least <= low <= high <= 1e6 and math.isfinite(low)):
        raise TruelagError(f"{what} must be a number, or a range from low to high like {example}, not {given!r}.")
    return low, high
