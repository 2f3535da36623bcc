"""Describe a profile's recordings on their time axes, and what the episodes met there, for scripts/recording.js."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from truelag.analysis.evaluation.moments import Replayed
from truelag.analysis.evaluation.severity import peak_waits
from truelag.analysis.evaluation.study import ReplayResults
from truelag.core.channel import Channel
from truelag.core.units import SECOND

_MAX_BUCKETS = 1200  # about the plot's greatest width in pixels


def waits(channel: Channel) -> dict[str, object]:
    """Return the longest wait for a message in each of a bounded number of equal spans of one recording."""
    peaks_s, ticks = peak_waits(channel)
    merged = math.ceil(len(peaks_s) / _MAX_BUCKETS)
    longest_s = np.maximum.reduceat(peaks_s, np.arange(0, len(peaks_s), merged))
    return {
        "duration_s": channel.duration_s,
        "span_s": merged * ticks * channel.tick_ns / SECOND,
        "waits_s": [float(f"{one:.3g}") for one in longest_s],
    }


def marks(channel: Channel, recording: int, replay: ReplayResults) -> dict[str, object]:
    """Return the moments of one of a channel's recordings that caused falls, and the parts that were replayed."""
    episodes = [one for one in replay.episodes if one.start.recording == recording]
    return {
        "moments": [
            one._asdict() for one in replay.moments if (one.recording, one.channel) == (recording, channel.name)
        ],
        "covered_s": _covered(episodes, channel.parts[recording][1].duration_s),
    }


def _covered(episodes: Sequence[Replayed], duration_s: float) -> list[list[float]]:
    """Return the start and end of each span that a robot met on its feet. An episode wraps at the recording's end."""
    spans = []
    for episode in episodes:
        begin_s = episode.start.position * duration_s
        end_s = begin_s + min(episode.stood_s, duration_s)
        spans.append((begin_s, min(end_s, duration_s)))
        if end_s > duration_s:
            spans.append((0.0, end_s - duration_s))
    merged: list[list[float]] = []
    for begin_s, end_s in np.round(sorted(spans), 2).tolist():
        if merged and begin_s <= merged[-1][1]:
            merged[-1][1] = max(merged[-1][1], end_s)
        else:
            merged.append([begin_s, end_s])
    return merged
