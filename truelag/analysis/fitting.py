"""From recorded streams to the channels of a profile."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from truelag.analysis.additions import added
from truelag.analysis.clock_faults import spoilers
from truelag.analysis.reduction import reduce
from truelag.analysis.timeline import find_pauses
from truelag.core.channel import Channel
from truelag.core.errors import TruelagError
from truelag.core.profile import MOST_BYTES, Profile, to_json
from truelag.core.run import Run
from truelag.core.stream import Ints, Stream, never_back, runs
from truelag.core.units import MISSING, MS, SECOND

_MOST_SAMPLES = MOST_BYTES // 2  # none takes less than a digit and a comma
_TICKS_PER_GAP = 8
_FINE_TICKS = 2_000_000


class Pick(NamedTuple):
    """A stream, and the channel to make of it. Two names split a round trip."""

    names: tuple[str, ...]
    run: Run
    stream: Stream


def fit(
    picks: Sequence[Pick],
    provenance: dict[str, Any] | None = None,
    most_bytes: int = MOST_BYTES,
    additions: Sequence[tuple[str, str]] = (),
) -> Profile:
    """The streams exactly if they fit in the file. Else rounded to four digits, and if need be reduced."""
    for pick in picks:
        _check(pick)
    sources = {id(pick.run): [other for other in picks if other.run is pick.run] for pick in picks}
    groups = [_aligned_channels(together) for together in sources.values()]
    for name, amount in additions:
        groups = [[added(one, amount) if one.name == name else one for one in group] for group in groups]
    whole = groups
    names = [name for pick in picks for name in pick.names]
    allowed = math.inf  # stored samples for each source
    for attempt in range(40):
        channels = {channel.name: channel for group in groups for channel in group}
        profile = Profile((channels[name] for name in names), provenance)
        stored = sum(map(_samples, groups))
        size = len(to_json(profile)) if stored <= _MOST_SAMPLES else 5 * stored
        if size <= most_bytes and stored <= _MOST_SAMPLES:
            return profile
        if attempt == 0:
            whole = groups = [[_rounded(channel) for channel in group] for group in groups]
            continue
        allowed = min(allowed, max(map(_samples, groups))) * 0.95 * most_bytes / size
        groups = [
            group if _samples(group) <= allowed else reduce(group, int(group[0].ticks * allowed / _samples(group)))
            for group in whole
        ]
    raise TruelagError(f"{len(names)} channels do not fit in one profile. Choose fewer with --channel.")


def _samples(group: Sequence[Channel]) -> int:
    return sum(len(channel.delays_ns) for channel in group)


def _check(pick: Pick) -> None:
    stream, where = pick.stream, f"{pick.run.source}, stream {pick.stream.name!r}"
    if stream.sent_ns is None:
        raise TruelagError(
            f"{where}: replay needs send times, and there are none. Give the time between messages, like "
            "--period 100ms (ping's is 1s unless it was given -i)."
        )
    if stream.lost.all():
        raise TruelagError(f"{where}: nothing arrived, so there are no delays to replay. Record again.")
    for fault in spoilers(stream):
        raise TruelagError(f"{where}: its clocks spoil it for replay ({fault.code}). {fault.message}")
    if stream.period_s is None and np.ptp(stream.sent_ns) == 0:
        raise TruelagError(f"{where}: all its messages have one send time. Record for longer, or name it with --sent.")
    if len(pick.names) > 1 and stream.kind not in ("round_trip", None):
        raise TruelagError(f"{where}: --split halves a round trip, and this is none. If it is, say --kind round-trip.")


def _aligned_channels(picks: Sequence[Pick]) -> list[Channel]:
    """Channels on one time axis, from streams that were recorded together."""
    streams = [pick.stream for pick in picks]
    period_s = streams[0].period_s
    gaps: list[Ints | None]
    if period_s and len({stream.details.get("same_messages_as", stream.name) for stream in streams}) == 1:
        # One direction has no sample for a probe that was lost in the other.
        numbers = [stream.column("seq") for stream in streams]
        first, last = min(seq[0] for seq in numbers), max(seq[-1] for seq in numbers)
        steps = [np.diff(seq[1:], prepend=first, append=last + 1) for seq in numbers]
        tick_ns, gaps = round(period_s * SECOND), [own if np.any(own != 1) else None for own in steps]
        rates = [1 / period_s] * len(streams)
    elif period_s and all((stream.period_s, len(stream)) == (period_s, len(streams[0])) for stream in streams):
        tick_ns, gaps = round(period_s * SECOND), [None] * len(streams)
        rates = [1 / period_s] * len(streams)
    else:
        times = [never_back(stream.column("sent_ns")) for stream in streams]
        densest = max(range(len(streams)), key=lambda at: len(times[at]))
        pauses = find_pauses(times[densest], streams[densest].delay_ns)
        times = [np.maximum.accumulate(pauses.closed_up(sent)) for sent in times]
        begin, end = min(sent[0] for sent in times), max(sent[-1] for sent in times)
        mean_gap = (end - begin) / max(len(times[densest]) - 1, 1)
        tick_ns = _round_number_below(min(mean_gap / _TICKS_PER_GAP, max(MS, (end - begin) / _FINE_TICKS)))
        length = round((end - begin + mean_gap) / tick_ns)
        gaps = [np.diff((sent[1:] - begin + tick_ns // 2) // tick_ns, prepend=0, append=length) for sent in times]
        rates = [len(sent) * SECOND / (length * tick_ns) for sent in times]

    channels = []
    for (names, run, stream), own_gaps, rate_hz in zip(picks, gaps, rates):
        assumed = ["the sender waited for each reply" * stream.has("restored"), stream.details.get("corrected")]
        channel = Channel(
            names[0],
            stream.delay_ns,
            tick_ns,
            own_gaps,
            kind=stream.kind if stream.is_delay else None,
            origin=stream.origin,
            source=f"{run.name}:{stream.name}",
            rate_hz=float(f"{rate_hz:.6g}"),
            size_bytes=stream.size_bytes,
            error_bound_s=stream.error_bound_s or None,
            assumed="; ".join(filter(None, assumed)) or None,
        )
        channels += [channel] if len(names) == 1 else _halves(channel, names)
    return channels


def _round_number_below(value: float) -> int:
    power = 10 ** int(math.log10(max(value, 1)))
    return int(max((digit for digit in (2, 5) if digit * power <= value), default=1) * power)


def _halves(trip: Channel, names: tuple[str, ...]) -> list[Channel]:
    """Each way takes half of an ordinary delay, and the whole of every other run of long delays or losses.

    Half a stall each way would add up to less: a message held for the first half meets only what is left of the second.
    """
    delays = trip.delays_ns
    lost = delays == MISSING
    median = int(np.median(delays[~lost]))
    troubled = lost | (delays > 2 * median)
    spared = np.where(troubled, median, delays) // 2
    first, end = runs(troubled)
    turn = np.zeros(len(delays), dtype=np.int64)  # by length, so that the few longest do not all go one way
    turn[troubled] = np.repeat(np.argsort(np.argsort(first - end, kind="stable")) % 2, end - first)
    assumed = "; ".join(filter(None, [trip.assumed, "half of a round trip, with stalls and losses taking turns"]))
    struck = np.where(lost, MISSING, delays - spared)
    return [
        replace(trip, name=name, delays_ns=np.where(turn == way, struck, spared), kind="one_way", assumed=assumed)
        for way, name in enumerate(names)
    ]


def _rounded(channel: Channel) -> Channel:
    lost = channel.delays_ns == MISSING
    typical = max(float(np.median(channel.delays_ns[~lost])) if not lost.all() else 0, 1000)
    unit = 10 ** (int(math.log10(typical)) - 3)
    return replace(channel, delays_ns=np.where(lost, MISSING, (channel.delays_ns + unit // 2) // unit * unit))
