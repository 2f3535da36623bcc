"""Replay a new profile's channels as a simulator would, and refuse any that does not reproduce the measured age.

A simulator sends at a steady rate, and each message takes the delay of the latest sample. The age is read at a fixed
number of moments, from the stored samples alone, so replay costs no more for a long recording.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from truelag.analysis.chains.attribution import chain_info
from truelag.analysis.profiling.align import Pick, fit
from truelag.analysis.stats.summary import timeline_of
from truelag.core.chain import ACTION, AGE, END_TO_END, OBSERVATION, group_by_chain, with_role
from truelag.core.channel import Channel
from truelag.core.errors import TruelagError
from truelag.core.profile import Profile
from truelag.core.stream import Floats, Ints, Stream
from truelag.core.units import MISSING, MS, SECOND, format_duration

# The share of each percentile, a higher share that stands for it on the other side, and the messages that it needs.
# A percentile jumps where stalls take just that share of the time, so it is never compared with itself.
_PERCENTILES = {"p50": (0.5, 0.55, 20), "p99": (0.99, 0.993, 200)}
_SHARES = [share for low, high, _ in _PERCENTILES.values() for share in (low, high)]
_MAX_RATIO = 1.25
_MIN_SLACK_NS = MS
_MOMENTS = 50_000
_MAX_SENDS = 4_000_000
_NEVER = np.iinfo(np.int64).max


class _Ages(NamedTuple):
    """Hold ages in ns at each of `_SHARES`. Replay may lie between `low` and `high`, or beyond them by the slack."""

    replay: Floats
    low: Floats
    high: Floats
    slack_ns: float
    messages: int  # that were measured


def check_ages(picks: Sequence[Pick], profile: Profile, added_ns: Mapping[str, int]) -> None:
    """Raise an error if a channel's replay has a very different age from its source.

    `added_ns` holds the constants that were added to the channels, by name.
    """
    channels = [_as_measured(pick, profile, added_ns) for pick in picks]
    for run in {id(pick.run): pick.run for pick in picks}.values():
        made = {pick.stream.name: channel for pick, channel in zip(picks, channels) if pick.run is run}
        for streams in group_by_chain(run.values()).values():
            for path in ((OBSERVATION, ACTION), (END_TO_END,)):
                members = [Pick((role,), run, stream) for role in path for stream in with_role(streams, role)]
                _check_chain(streams, members, made)
    for pick, channel in zip(picks, channels):
        if pick.stream.is_delay and (mismatch := _mismatch(_stream_ages(pick.stream, channel))):
            flag = "--channel" if len(pick.names) == 1 else "--split"
            remedy = (
                f"It is silent for part of the recording. Profile it alone: {flag} {','.join(pick.names)}"
                f"={pick.stream.name}. Leave it out by naming the other streams with --channel."
                if sum(other.run is pick.run for other in picks) > 1
                else "Replay needs messages at a steady rate. Record them so."
            )
            if pick.stream.info.is_pooled:
                frames = ", ".join(name for name in pick.run if name.startswith(f"{pick.stream.name}:frame/"))
                remedy = f"It pools frames with delays of their own. Give {flag} one of them: {frames}."
            raise TruelagError(f"{pick.run.source}, stream {pick.stream.name!r}: {mismatch} {remedy}")


def _check_chain(streams: Sequence[Stream], path: Sequence[Pick], made: Mapping[str, Channel]) -> None:
    """Raise an error if the streams of a path through a chain, replayed in turn, do not give the chain's age.

    `made` holds the profile's channels by their streams' names. A path with none there is not checked.
    """
    channels = {pick.names[0]: made[pick.stream.name] for pick in path if pick.stream.name in made}
    if not channels:
        return
    if len(channels) < len(path):
        channels = dict(fit(path))
    if mismatch := _mismatch(_chain_ages(streams, channels)):
        last = with_role(streams, "stage")[-1].name
        remedy = (
            "Leave out --channel, to get the chain's observation and action."
            if END_TO_END in channels
            else "Trace the recording again with `truelag chain`, and begin the stages where messages arrive. Or "
            f"replay one stage alone, like --channel action={last}."
        )
        names = " and ".join(repr(pick.stream.name) for pick in path)
        raise TruelagError(f"{path[0].run.source}, {names}: {mismatch} {remedy}")


def _mismatch(ages: _Ages | None) -> str | None:
    """Return a sentence that states how the replay misses the measured age, or None if it does not."""
    for index, (name, (*_, needed)) in enumerate(_PERCENTILES.items()):
        if ages is None or ages.messages < needed:
            break
        own, higher, slack_ns = 2 * index, 2 * index + 1, max(ages.slack_ns, _MIN_SLACK_NS)
        is_low = ages.low[own] > _MAX_RATIO * ages.replay[higher] + slack_ns
        if is_low or ages.replay[own] > _MAX_RATIO * ages.high[higher] + slack_ns:
            replayed, measured = (one[own] / SECOND for one in (ages.replay, ages.low if is_low else ages.high))
            return (
                f"replay does not reproduce the age that was measured. At {name} it gives {format_duration(replayed)}, "
                f"and the recording has {format_duration(measured)}."
            )
    return None


def _as_measured(pick: Pick, profile: Profile, added_ns: Mapping[str, int]) -> Channel:
    """Return a pick's channel without its added constant. The halves of a round trip are joined again."""
    halves = [profile[name] for name in pick.names]
    lost = np.any([half.delays_ns == MISSING for half in halves], axis=0)
    delays = sum(np.where(lost, 0, half.delays_ns) - added_ns.get(half.name, 0) for half in halves)
    return replace(halves[0], delays_ns=np.where(lost, MISSING, delays))


def _stream_ages(stream: Stream, channel: Channel) -> _Ages | None:
    """Return the ages of a stream and of its channel. The slack is for uneven sends, which replay makes even."""
    timeline = timeline_of(stream)
    if timeline is None or timeline.age is None or channel.rate_hz is None:
        return None
    period_ns = SECOND / channel.rate_hz
    moments = _moments_ns(channel)
    if not channel.segments:  # the measured age goes on until the last message arrives
        moments *= 1 + max(int(channel.delays_ns[-1]), 0) / (channel.ticks * channel.tick_ns)
    replay = _replayed_ns(channel, period_ns, moments)
    measured = np.array(timeline.age.quantiles_ns(_SHARES))
    if channel.segments:  # an outage that is too long to store is pieced together, and its stored part is shorter
        measured = np.minimum(measured, channel.starts[-1] * channel.tick_ns / 8)
        replay = np.minimum(replay, channel.starts[-1] * channel.tick_ns / 8)
    sent = timeline.sent_ns
    after = sent.searchsorted(np.linspace(0, sent[-1], 2000, endpoint=False).astype(np.int64), side="right")
    gap_ns = float(np.quantile(sent[after] - sent[after - 1], _SHARES[-1]))
    if gap_ns > 2 * period_ns and stream.lost.any():  # a loss then lasts for a whole gap, and several may follow
        gap_ns *= max(np.log(1 - _SHARES[-1]) / np.log(stream.lost.mean()), 1)
    return _ages(replay, measured, measured, max(gap_ns, period_ns), len(stream.arrived_ns))


def _chain_ages(streams: Sequence[Stream], channels: Mapping[str, Channel]) -> _Ages | None:
    """Return the ages at a chain's last stage: measured, and replayed through its channels, which are given by role.

    The slack is the waiting that a profile leaves to the simulator: a period of the sensor, and of each other loop.
    """
    (age,), (whole,) = with_role(streams, AGE), with_role(streams, END_TO_END)
    if len(age) < 2 or age.sent_ns is None:
        return None
    periods_ns = {
        info.stage: (info.tick_period_s or 0) * SECOND for info in map(chain_info, with_role(streams, "stage"))
    }
    observation, action = channels.get(OBSERVATION), channels.get(ACTION, channels.get(END_TO_END))
    gaps = np.maximum(np.diff(age.sent_ns), 0)
    policy_ns = periods_ns.pop(chain_info(whole).policy or "", 0) or _usual_gap_ns(action, gaps)
    moments, phases = _moments_ns(next(iter(channels.values()))), np.random.default_rng(1).random(_MOMENTS)
    replay = phases * policy_ns if action is None else _replayed_ns(action, policy_ns, moments)
    slack_ns = sum(periods_ns.values())
    if observation is not None and observation.rate_hz:
        # A simulated policy's ticks do not keep the recorded one's phase to the sensor.
        ticks = moments - np.nan_to_num(replay) + phases[::-1] * policy_ns
        replay = replay + _replayed_ns(observation, SECOND / observation.rate_hz, ticks)
        slack_ns += SECOND / observation.rate_hz

    # The age grows between actuations. A long gap between two may be a pause, so only the upper limit counts it.
    rows = np.arange(_MOMENTS, dtype=np.int64) * len(gaps) // _MOMENTS
    low = age.delay_ns[rows] + phases * np.minimum(gaps, np.median(gaps))[rows]
    ends = np.cumsum(gaps)
    rows = np.searchsorted(ends[:-1], np.linspace(0, ends[-1], _MOMENTS, endpoint=False), side="right")
    high = age.delay_ns[rows] + phases * gaps[rows]
    return _ages(replay, np.quantile(low, _SHARES), np.quantile(high, _SHARES), slack_ns, len(whole.arrived_ns))


def _ages(replay_ns: Floats, low: Floats, high: Floats, slack_ns: float, count: int) -> _Ages | None:
    """Return the ages to compare, or None if nothing arrives in replay. `replay_ns` is NaN until the first arrival."""
    known = replay_ns[~np.isnan(replay_ns)]
    return _Ages(np.quantile(known, _SHARES), low, high, slack_ns, count) if len(known) else None


def _usual_gap_ns(channel: Channel | None, otherwise_ns: Ints) -> float:
    """Return the median time between a channel's samples, or the median of other gaps if there is no channel."""
    gaps = otherwise_ns if channel is None else np.diff(channel.starts) * channel.tick_ns
    return float(np.median(gaps[gaps > 0])) if gaps.any() else 1.0


def _moments_ns(channel: Channel) -> Floats:
    """Return moments spread over one pass through a channel, as times within its stored samples."""
    ticks: Floats = (np.arange(_MOMENTS) + np.random.default_rng(0).random(_MOMENTS)) * channel.ticks / _MOMENTS
    if channel.segments:
        places, within = np.divmod(ticks, channel.segments.ticks)
        ticks = within + channel.segments.order[places.astype(np.int64)] * float(channel.segments.ticks)
    return ticks * channel.tick_ns


def _replayed_ns(channel: Channel, period_ns: float, moments_ns: Floats) -> Floats:
    """Return the age at these moments if a message is sent every `period_ns`, or NaN before the first arrives."""
    length_ns = int(channel.starts[-1]) * channel.tick_ns
    sent = np.rint(np.arange(0, length_ns - 0.5, max(period_ns, length_ns / _MAX_SENDS, 1))).astype(np.int64)
    delays = channel.delays_ns[np.searchsorted(channel.starts[:-1], sent // channel.tick_ns, side="right") - 1]
    arrivals = np.minimum.accumulate(np.where(delays == MISSING, _NEVER, sent + delays)[::-1])[::-1]
    newest = np.searchsorted(arrivals, moments_ns.astype(np.int64), side="right") - 1
    return np.where(newest >= 0, moments_ns - sent[newest], np.nan)
