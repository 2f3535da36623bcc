"""Group late messages into bursts, which are the unit of evidence, and compute the probability of their counts."""

from __future__ import annotations

import math

import numpy as np

from truelag.core.columns.lazy import Column
from truelag.core.stream import Ints
from truelag.core.units import SECOND, format_duration

FALSE_ALARM_RATE = 0.004  # of one test. A finding may rest on several tests
MAX_BURSTS = 200_000


def merge_bursts(flags: Column, places: Column, within: float) -> tuple[Ints, Ints]:
    """Return the first index and one past the last of each run of set flags, for at most `MAX_BURSTS` runs.

    Runs whose `places` are no further apart than `within` are merged into one.
    """
    firsts, ends, count = [], [], 0
    end = np.empty(0, dtype=np.int64)
    for first, new_end in flags.runs():
        if len(first):
            before = np.append(end[-1:], new_end[:-1])  # the end of the run before each, if there is one
            starts_burst = np.ones(len(first), dtype=bool)
            later = slice(len(first) - len(before), None)
            starts_burst[later] = places[first[later]] - places[before - 1] > within
            firsts.append(first[starts_burst])
            ends.append(before[starts_burst[later]])
            end, count = new_end, count + len(firsts[-1])
        if count > MAX_BURSTS:
            break
    return np.concatenate([end[:0], *firsts])[:MAX_BURSTS], np.concatenate([*ends, end[-1:]])[:MAX_BURSTS]


def log_choose(count: int, chosen: int) -> float:
    """Return the natural logarithm of the binomial coefficient."""
    return math.lgamma(count + 1) - math.lgamma(chosen + 1) - math.lgamma(count - chosen + 1)


def binomial_tail(hits: int, trials: int, probability: float) -> float:
    """Return a tight upper limit on the probability of at least `hits` successes in independent trials.

    scipy has the exact value, but takes a quarter of a second to import.
    """
    if hits <= trials * probability or probability >= 1:
        return 1.0
    exactly = math.exp(
        log_choose(trials, hits) + hits * math.log(probability) + (trials - hits) * math.log1p(-probability)
    )
    return min(exactly / (1 - (trials - hits) * probability / (hits + 1) / (1 - probability)), 1.0)


def format_ns(ns: float) -> str:
    """Return a duration in nanoseconds as text for a message."""
    return format_duration(float(ns) / SECOND)
