"""What the causes share: bursts, which are the unit of evidence, and the odds of counts of them."""

from __future__ import annotations

import math

import numpy as np

from truelag.core.columns.lazy import Column
from truelag.core.stream import Ints
from truelag.core.units import SECOND, format_duration

FALSE_ALARMS = 0.004  # for one test; a finding may rest on several
MAX_BURSTS = 200_000


def bursts(flags: Column, places: Column, within: float) -> tuple[Ints, Ints]:
    """As `runs`, but those whose places are no further apart than `within` are one. At most the first `MAX_BURSTS`."""
    firsts, ends, count = [], [], 0
    end = np.empty(0, dtype=np.int64)
    for first, new_end in flags.runs():
        if len(first):
            before = np.append(end[-1:], new_end[:-1])  # where the run before each ended, if there is one
            opens = np.ones(len(first), dtype=bool)
            later = slice(len(first) - len(before), None)
            opens[later] = places[first[later]] - places[before - 1] > within
            firsts.append(first[opens])
            ends.append(before[opens[later]])
            end, count = new_end, count + len(firsts[-1])
        if count > MAX_BURSTS:
            break
    return np.concatenate([end[:0], *firsts])[:MAX_BURSTS], np.concatenate([*ends, end[-1:]])[:MAX_BURSTS]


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
