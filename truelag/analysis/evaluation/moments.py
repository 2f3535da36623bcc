"""Trace the falls under replay to the moments of the recording that caused them."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from typing import NamedTuple

import numpy as np

from truelag.analysis.evaluation.timing import Schedule, Start, Timing
from truelag.core.channel import Channel
from truelag.core.stalls import served_times
from truelag.core.stream import Bools, Floats
from truelag.core.units import SECOND

_BEFORE_FALL_S = 4.0  # how long a stumble can last
_SAME_MOMENT_S = 1.0
_STALL_SHARE = 0.5  # a stall adds at least this share of the ordinary age at the motors
_ORDINARY_PERIODS = 1.5  # of the policy, in that age: one for which an action is held, and some for jitter


class Replayed(NamedTuple):
    """Describe one episode under replay."""

    start: Start
    stood_s: float
    fell: bool
    fell_without_delay: bool

    @property
    def fell_only_under_replay(self) -> bool:
        return self.fell and not self.fell_without_delay


class Moment(NamedTuple):
    """Describe a moment of the recording after which the robot fell."""

    recording: int  # the index of a mix's part, and else 0
    channel: str  # the one with the longer delay there
    time_s: float  # into the recording
    age_s: float  # the greatest age of the state behind the action at the motors
    fell: int
    met: int  # the episodes that reached this moment on their feet


class _Stalls(NamedTuple):
    """Hold the stalls of one channel in one recording, in arrays of shape (stalls,)."""

    channel: str
    duration_s: float  # of the recording
    starts_s: Floats
    lengths_s: Floats
    waits_s: Floats  # the longest wait for a message in each

    @classmethod
    def of(cls, name: str, part: Channel, threshold_s: float) -> _Stalls:
        """Return the runs of messages for which the receiver waited longer than the threshold."""
        (sent_ns, delays_ns), end_ns = part.played(), part.ticks * part.tick_ns
        waits_ns = served_times(sent_ns, delays_ns, end_ns) - sent_ns
        first, end = np.hstack([np.array(batch) for batch in (waits_ns > round(threshold_s * SECOND)).runs()])
        starts_ns, ends_ns = sent_ns[first], np.append(sent_ns[end[end < len(sent_ns)]], end_ns)[: len(end)]
        longest_ns = waits_ns.reduce_runs(np.maximum, first, end)
        return cls(name, part.duration_s, starts_ns / SECOND, (ends_ns - starts_ns) / SECOND, longest_ns / SECOND)

    def overlap(self, which: int | slice, from_s: float | Floats, span_s: float | Floats) -> Bools:
        """Return whether these stalls overlap these spans of the recording, which wraps at its end."""
        ahead_s = (self.starts_s[which] - from_s) % self.duration_s
        overlaps: Bools = (ahead_s <= span_s) | (self.duration_s - ahead_s < self.lengths_s[which])
        return overlaps


def find_moments(channels: dict[str, Channel], episodes: Sequence[Replayed], timings: Sequence[Timing]) -> list[Moment]:
    """Return the moments that made the robot fall, those with the most falls first.

    A fall is put down to the stall behind the greatest age in the seconds before it, if there is one.
    """
    falls = [(one, timing) for one, timing in zip(episodes, timings) if one.fell_only_under_replay]
    recordings = {one.start.recording for one, _ in falls}
    stalls = {index: _stalls_of(channels.values(), index, timings[0].period_s) for index in recordings}
    causes = (_cause(stalls[one.start.recording], one, timing, episodes) for one, timing in falls)
    moments: list[Moment] = []
    for cause in sorted(filter(None, causes), key=lambda one: (one.recording, one.time_s)):
        last = moments[-1] if moments else None
        if last and last.recording == cause.recording and cause.time_s - last.time_s < _SAME_MOMENT_S:
            fell = last.fell + 1
            moments[-1] = last._replace(age_s=max(last.age_s, cause.age_s), fell=fell, met=max(last.met, fell))
        else:
            moments.append(cause)
    return sorted(moments, key=lambda one: (-one.fell, -one.age_s))


def _stalls_of(channels: Collection[Channel], recording: int, period_s: float) -> list[_Stalls]:
    """Return each channel's stalls in one recording.

    What is a stall depends on the whole loop's delay, so that one is found even where `stats` would call it jitter.
    """
    parts = [channel.parts[recording][1] for channel in channels]
    medians_s = [part.summary()["p50_s"] or 0.0 for part in parts]
    excess_s = _STALL_SHARE * (sum(medians_s) + _ORDINARY_PERIODS * period_s)
    return [_Stalls.of(one.name, part, median_s + excess_s) for one, part, median_s in zip(channels, parts, medians_s)]


def _cause(stalls: list[_Stalls], episode: Replayed, timing: Timing, episodes: Sequence[Replayed]) -> Moment | None:
    """Return the moment that made one episode fall, with the number of all episodes that met it."""
    ages_s, fall, start = Schedule.of(timing).ages_s(timing), round(episode.stood_s / timing.dt_s), episode.start
    first = max(fall - round(_BEFORE_FALL_S / timing.dt_s), 0)
    peak = first + int(ages_s[first:fall].argmax())
    sampled_s = peak * timing.dt_s - ages_s[peak]
    candidates = [
        (one, int(index))
        for one in stalls
        for index in np.flatnonzero(one.overlap(slice(None), start.position * one.duration_s + sampled_s, ages_s[peak]))
    ]
    if not candidates:
        return None
    worst, index = max(candidates, key=lambda pair: pair[0].waits_s[pair[1]])
    while peak + 1 < len(ages_s) and ages_s[peak + 1] > ages_s[peak]:  # the stall may outlast the robot
        peak += 1
    age_s = max(ages_s[peak], worst.waits_s[index])  # the episode may hold only part of the stall
    others = [one for one in episodes if one.start.recording == start.recording]
    begins_s = np.array([one.start.position for one in others]) * worst.duration_s
    met = int(worst.overlap(index, begins_s, np.array([one.stood_s for one in others])).sum())
    return Moment(start.recording, worst.channel, float(worst.starts_s[index]), float(age_s), 1, met)
