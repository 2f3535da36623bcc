"""Trace the falls under replay to the moments of the recording that caused them."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from truelag.analysis.evaluation.timing import Schedule, Start, Timing
from truelag.core.chain import ACTION, OBSERVATION
from truelag.core.channel import Channel
from truelag.core.units import MISSING

_BEFORE_FALL_S = 4.0  # how long a stumble can last
_SAME_MOMENT_S = 1.0
_STALL_RATIO = 1.5  # a moment stands out if its age is this many times the episode's ordinary peak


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


def find_moments(channels: dict[str, Channel], episodes: Sequence[Replayed], timings: Sequence[Timing]) -> list[Moment]:
    """Return the moments that made the robot fall, those with the most falls first.

    A fall is put down to the greatest age in the seconds before it. Falls under a steady delay have no such moment.
    """
    causes = (_cause(channels, one, timing) for one, timing in zip(episodes, timings) if one.fell_only_under_replay)
    moments: list[Moment] = []
    for cause in sorted(filter(None, causes), key=lambda one: (one.recording, one.time_s)):
        last = moments[-1] if moments else None
        if last and last.recording == cause.recording and cause.time_s - last.time_s < max(_SAME_MOMENT_S, last.age_s):
            moments[-1] = last._replace(age_s=max(last.age_s, cause.age_s), fell=last.fell + 1)
        else:
            moments.append(cause)
    by_name = {channel.name: channel for channel in channels.values()}
    counted = [one._replace(met=max(_count_met(one, by_name[one.channel], episodes), one.fell)) for one in moments]
    return sorted(counted, key=lambda one: (-one.fell, -one.age_s))


def _cause(channels: dict[str, Channel], episode: Replayed, timing: Timing) -> Moment | None:
    """Return the moment that made one episode fall, if any stands out."""
    schedule, fall = Schedule.of(timing), round(episode.stood_s / timing.dt_s)
    ages_s = schedule.ages_s(timing)
    first = max(fall - round(_BEFORE_FALL_S / timing.dt_s), 0)
    peak = first + int(ages_s[first:fall].argmax())
    began = max(peak - round((ages_s[peak] - timing.period_s) / timing.dt_s), 0)
    peaks_s = ages_s[:-1][np.diff(ages_s) <= 0]  # one for each fresh action, so an outage of any length counts once
    if peaks_s.size and ages_s[peak] < _STALL_RATIO * (np.median(peaks_s) + timing.period_s / 2):
        return None
    while peak + 1 < len(ages_s) and ages_s[peak + 1] > ages_s[peak]:  # the stall may outlast the robot
        peak += 1
    delays = {OBSERVATION: timing.observation_ns, ACTION: timing.action_ns}
    during = {name: delays[name][began : peak + 1] for name in channels}
    worst = max(during, key=lambda name: np.where(during[name] == MISSING, np.inf, during[name]).clip(max=1e10).mean())
    duration_s = channels[worst].parts[episode.start.recording][1].duration_s
    time_s = (episode.start.position * duration_s + began * timing.dt_s) % duration_s
    return Moment(episode.start.recording, channels[worst].name, float(time_s), float(ages_s[peak]), 1, 1)


def _count_met(moment: Moment, channel: Channel, episodes: Sequence[Replayed]) -> int:
    duration_s = channel.parts[moment.recording][1].duration_s
    return sum(
        1
        for one in episodes
        if one.start.recording == moment.recording
        and (moment.time_s - one.start.position * duration_s) % duration_s < one.stood_s
    )
