"""Choose where in a recording episodes begin, so that its rare bad moments are not missed by chance.

The possible starts are ranked by the longest wait for a message in the episode that would follow, and cut into strata
that shrink towards the worst. Half of the episodes are shared among the strata by size, and half equally. An episode's
weight is the share of all starts that it stands for, so weighted results estimate what plain sampling would give.
"""

from __future__ import annotations

import math
from collections.abc import Collection
from typing import NamedTuple

import numpy as np
from scipy.ndimage import maximum_filter1d

from truelag.analysis.evaluation.scenario import EPISODE_S
from truelag.analysis.evaluation.timing import Start
from truelag.core.channel import Channel
from truelag.core.columns.lazy import Column
from truelag.core.stalls import served_times
from truelag.core.stream import Floats, Ints
from truelag.core.units import SECOND

_BIN_NS = SECOND // 4
_RESOLUTION_S = 0.02  # waits that differ by less than a usual policy step are equally severe
_MAX_STRATA = 6
_MIN_SHARE = 1e-9  # of the last stratum, which a mix may weigh at next to nothing


class Sample(NamedTuple):
    """Hold where one episode begins, and what it stands for."""

    start: Start
    weight: float  # the weights of all episodes add up to 1
    severity_s: float


def sample_starts(channels: Collection[Channel], episodes: int, seed: int) -> list[Sample]:
    """Return the starts of the episodes, from the mildest to the most severe."""
    weights = [weight for weight, _ in next(iter(channels)).parts]
    severities = [_severities([one.parts[part][1] for one in channels]) for part in range(len(weights))]
    counts = np.array([len(one) for one in severities])
    severity_s = np.concatenate(severities)
    order = np.argsort(severity_s, kind="stable")
    shares = np.repeat(np.divide(weights, counts), counts)[order]
    edges = np.append(0, np.cumsum(shares)) / shares.sum()
    worst = np.searchsorted(severity_s[order], severity_s[order][shares > 0][-1])
    ranks, episode_weights = _sample_ranks(
        max(1 - edges[worst], _MIN_SHARE), episodes, np.random.default_rng([seed, 3])
    )
    places = (np.searchsorted(edges, ranks, side="right") - 1).clip(max=len(order) - 1)
    cells, within = order[places], (ranks - edges[places]) / np.diff(edges)[places]
    parts = np.searchsorted(np.cumsum(counts), cells, side="right")
    positions = (cells - (np.cumsum(counts) - counts)[parts] + within) / counts[parts]
    rows = zip(parts.tolist(), positions.tolist(), episode_weights.tolist(), severity_s[cells].tolist())
    return [Sample(Start(part, position), weight, severity) for part, position, weight, severity in rows]


def peak_waits(channel: Channel) -> tuple[Floats, int]:
    """Return the longest wait, in seconds, in each short bin of one pass through a recording, and a bin's ticks."""
    sent_ns, end_ns = channel.starts[:-1] * channel.tick_ns, int(channel.starts[-1]) * channel.tick_ns
    waits_ns = served_times(Column.of(sent_ns), Column.of(channel.delays_ns), end_ns).to_array() - sent_ns
    by_tick = np.repeat(waits_ns, np.diff(channel.starts))
    ticks = channel.segments.ticks if channel.segments else max(_BIN_NS // channel.tick_ns, 1)
    peaks_s = np.maximum.reduceat(by_tick, np.arange(0, len(by_tick), ticks)) / SECOND
    return peaks_s[channel.segments.order] if channel.segments else peaks_s, ticks


def _severities(channels: list[Channel]) -> Floats:
    """Return the severity of an episode that begins in each of many equal parts of one recording."""
    binned = [peak_waits(channel) for channel in channels]
    cells = max(len(peaks_s) for peaks_s, _ in binned)
    total_s = np.zeros(cells)
    for channel, (peaks_s, ticks) in zip(channels, binned):
        size = min(math.ceil(EPISODE_S * SECOND / (ticks * channel.tick_ns)), len(peaks_s))
        ahead_s = maximum_filter1d(peaks_s, size, mode="wrap", origin=-(size // 2))
        total_s += ahead_s[((np.arange(cells) + 0.5) * (channel.ticks / ticks / cells)).astype(np.int64)]
    severities_s: Floats = total_s - (total_s - total_s.min()) % _RESOLUTION_S
    return severities_s.round(6)


def _sample_ranks(worst_share: float, episodes: int, random: np.random.Generator) -> tuple[Floats, Floats]:
    """Return each episode's rank from 0 to 1, and its weight. The last stratum is the worst `worst_share` of starts."""
    strata = max(min(round(-math.log2(worst_share)) + 1, _MAX_STRATA, episodes // 2), 1)
    edges = np.append(1 - worst_share ** np.linspace(0, 1, strata), 1)
    firsts: Ints = np.floor(episodes * (edges + np.linspace(0, 1, strata + 1)) / 2 + 0.5).astype(np.int64)
    bounds = np.interp(np.arange(episodes + 1), firsts, edges)
    weights = np.diff(bounds)
    return bounds[:-1] + weights * random.random(episodes), weights
