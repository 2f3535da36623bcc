"""What the causes share: bursts, which are the unit of evidence, and the odds of counts of them."""

from __future__ import annotations

import math

import numpy as np

from truelag.core.stream import Bools, Ints, runs
from truelag.core.units import SECOND, format_duration

FALSE_ALARMS = 0.004  # for one test; a finding may rest on several


def bursts(flags: Bools, places: Ints, within: float) -> tuple[Ints, Ints]:
    """As `runs`, but those whose places are no further apart than `within` are one."""
    first, end = runs(flags)
    if not len(first):
        return first, end
    apart = places[first[1:]] - places[end[:-1] - 1] > within
    return first[np.append(True, apart)], end[np.append(apart, True)]


def log_choose(count: int, chosen: int) -> float:
    return math.lgamma(count + 1) - math.lgamma(chosen + 1) - math.lgamma(count - chosen + 1)


def at_least(hits: int, trials: int, chance: float) -> float:
    """A close upper limit on the binomial tail. scipy's exact one takes a quarter second to import."""
    if hits <= trials * chance or chance >= 1:
        return 1.0
    exactly = math.exp(log_choose(trials, hits) + hits * math.log(chance) + (trials - hits) * math.log1p(-chance))
    return min(exactly / (1 - (trials - hits) * chance / (hits + 1) / (1 - chance)), 1.0)


def said(ns: float) -> str:
    return format_duration(float(ns) / SECOND)
