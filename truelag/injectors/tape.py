"""A channel's recordings, laid out as tables for stepping through them, and the draws that choose a place in them."""

from __future__ import annotations

from fractions import Fraction
from typing import Any, Callable, NamedTuple

import numpy as np

from truelag.core.channel import Channel
from truelag.injectors.arrays import Array

DRAW_BITS = 31
POSITION, RECORDING, SCALE, OFFSET = range(4)  # what is drawn at each reset
_MASK = 0xFFFF_FFFF


class Track(NamedTuple):
    """How to step through one recording, or in arrays through each of several.

    Positions are whole numbers of the largest unit that divides both a step and a tick, so they never drift.
    """

    stride: Any  # units in a step
    tick: Any  # and in a tick
    length: Any  # and in the recording
    segment: Any  # ticks in a segment
    first_shift: Any  # its place in `Tape.shifts`
    start: Any  # the position of `start=`


class Tape:
    """Each recording plays twice over, so that the sum of two positions needs no wrapping.

    A played tick plus the shift of its segment is a row of `delays_ns`. A plain tape, of one recording that was never
    reduced, is stored twice over and needs no shifts.
    """

    def __init__(self, channel: Channel, dt_ns: int, start_ns: int | None) -> None:
        weights, parts = zip(*channel.parts)
        self.is_plain = len(parts) == 1 and not parts[0].segments
        self.has_start = start_ns is not None
        self.delays_ns = np.concatenate([part.delay_by_tick for part in parts] * (2 if self.is_plain else 1))
        self.bounds = np.rint(np.cumsum(weights)[:-1] * (2**DRAW_BITS - 1)).astype(np.int64)  # between the recordings
        self.tracks: list[Track] = []
        shifts: list[Array] = []
        row = 0
        for part in parts:
            stride, tick = _ticks_per_step(dt_ns, part.tick_ns)
            segment, order = part.segments or (part.ticks, np.zeros(1, dtype=np.int64))
            length = part.ticks * tick
            start = (start_ns or 0) * tick // part.tick_ns % length
            self.tracks.append(Track(stride % length, tick, length, segment, sum(map(len, shifts)), start))
            shifts.append(row + (np.tile(order, 2) - np.arange(2 * len(order))) * segment)
            row += len(part.delay_by_tick)
        self.shifts = np.concatenate(shifts)


def identity(seed: int, indices: Array, word: Callable[[int], Any] = int) -> Array:
    return _mix(word(_mix(_mix(seed >> 32 & _MASK) ^ seed & _MASK)) ^ _mix(indices, word), word)


def draw(what: int, identities: Array, resets: Array, word: Callable[[int], Any] = int) -> Array:
    """A whole number under 2**31, which depends on nothing else. `word` makes a constant that suits the arrays."""
    bits = _mix(identities ^ _mix(resets & word(_MASK), word), word)
    return (bits if what == POSITION else _mix(_mix(bits, word) ^ what, word)) >> 1


def _mix(bits: Array, word: Callable[[int], Any] = int) -> Array:
    """A 32-bit hash whose products stay within int64, and may wrap in uint32, so that every backend agrees."""
    bits = (bits + word(0x9E37_79B9)) & word(_MASK)
    for _ in range(2):
        bits = ((bits >> 16) ^ bits) * 0x045D_9F3B & word(_MASK)
    return (bits >> 16) ^ bits


def _ticks_per_step(dt_ns: int, tick_ns: int) -> tuple[int, int]:
    """As a fraction. 1/30 s is exactly two ticks of 1/60 s, though the two are rounded to nanoseconds differently."""
    exact = Fraction(dt_ns, tick_ns)
    simple = exact.limit_denominator(64)
    ratio = simple if simple and abs(simple * tick_ns - dt_ns) <= (simple + 1) / 2 else exact
    return ratio.numerator, ratio.denominator
