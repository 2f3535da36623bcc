"""Find by bisection how much of each kind of bad timing a policy tolerates."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import NamedTuple

from truelag.analysis.evaluation.batches import Episode, Rounds
from truelag.core.units import format_duration

FALL_THRESHOLD = 0.1
"""The share of episodes at which falls are too many: with no delay, under replay, and at a margin."""

DELAY, STEADY_DELAY, STALL, SCALE, RATE = "delay", "steady_delay", "stall", "scale", "rate"


class Kind(NamedTuple):
    """Describe one kind of margin."""

    label: str
    suffix: str  # of its JSON keys
    format: Callable[[float], str]
    levels: Sequence[float]  # from the mildest


def _seconds(*milliseconds: int) -> list[float]:
    return [one / 1000 for one in milliseconds]


_DELAYS_S = _seconds(*range(5, 40, 5), *range(40, 160, 10), *range(160, 300, 20), *range(300, 501, 50))

KINDS = {
    DELAY: Kind("constant action delay", "_s", format_duration, _DELAYS_S),
    STEADY_DELAY: Kind("the same, at a steady speed", "_s", format_duration, _DELAYS_S),
    STALL: Kind(
        "one stall on a perfect link",
        "_s",
        format_duration,
        _seconds(*range(20, 300, 20), *range(300, 600, 50), *range(600, 1000, 100), *range(1000, 2001, 250)),
    ),
    SCALE: Kind(
        "multiple of the lab's timing",
        "",
        "× {:g}".format,
        (0.05, 0.1, 0.2, 0.3, 0.5, 0.75, 1, 1.25, 1.5, 2, 3, 4, 6, 8, 12, 16, 24, 32, 50, 100),
    ),
    RATE: Kind(  # its levels are shares of the trained rate
        "policy rate",
        "_hz",
        "{:.3g} Hz".format,
        (0.96, 0.92, 0.86, 0.8, 0.74, 0.68, 0.6, 0.5, 0.4, 0.3, 0.2),
    ),
}


class Margin(NamedTuple):
    """Hold the two neighbouring levels between which a policy begins to fall. Either is None past the ends."""

    tolerated: float | None
    fails_at: float | None
    fell: int  # at `fails_at`, and else 0
    episodes: int  # likewise


def find_margin(
    levels: Sequence[float], episodes_at: Callable[[float, int], list[Episode]], first: float | None = None
) -> Rounds[Margin]:
    """Bisect the levels, beginning at `first` if it is given. This assumes that falls only grow along them.

    `episodes_at` takes a level and a batch: 0, or 1 for the further episodes that check a lone fall.
    """
    low, high, fell, count = -1, len(levels), 0, 0
    middle = len(levels) // 2 if first is None else levels.index(first)
    while high - low > 1:
        falls = [one.fell for one in (yield episodes_at(levels[middle], 0))]
        if sum(falls) == 1:
            falls += [one.fell for one in (yield episodes_at(levels[middle], 1))]
        if sum(falls) / len(falls) >= FALL_THRESHOLD:
            high, fell, count = middle, sum(falls), len(falls)
        else:
            low = middle
        middle = (low + high) // 2
    return Margin(levels[low] if low >= 0 else None, levels[high] if high < len(levels) else None, fell, count)
