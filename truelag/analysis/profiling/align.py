"""Turn recorded streams into the channels of a profile, on one time axis for each source."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from truelag.analysis.clocks.stream_findings import clock_warnings
from truelag.analysis.profiling.constant_delays import add_constant
from truelag.analysis.profiling.draft import Draft
from truelag.analysis.profiling.reduce import Reduction
from truelag.analysis.stats.progress import preload, step
from truelag.analysis.stats.summary import timeline_of
from truelag.analysis.stats.timeline import find_pauses
from truelag.core.assumptions import ABOVE_FLOOR, HALF_ROUND_TRIP
from truelag.core.chain import OBSERVATION, with_role
from truelag.core.channel import Channel
from truelag.core.columns.lazy import Column, concatenate, where
from truelag.core.columns.quantiles import Ranking, median
from truelag.core.errors import TruelagError
from truelag.core.profile import MAX_BYTES, Profile, to_json
from truelag.core.run import Run
from truelag.core.stream import Stream, fill_ranges, make_monotonic
from truelag.core.units import MISSING, MS, SECOND

_MAX_SAMPLES = MAX_BYTES // 2  # a sample takes at least a digit and a comma
_TICKS_PER_GAP = 8
_FINE_TICKS = 2_000_000

NO_DELAYS_IN_EVENTS = (
    "holds the times between events, which are never replayed as delays. Give it to `truelag stats` or `check`. "
    "A profile needs each message's delay, or when it was sent and received."
)


class Pick(NamedTuple):
    """Pair a stream with the name of the channel to make of it. Two names split a round trip."""

    names: tuple[str, ...]
    run: Run
    stream: Stream


def fit(
    picks: Sequence[Pick],
    provenance: dict[str, Any] | None = None,
    max_bytes: int = MAX_BYTES,
    additions: Sequence[tuple[str, str]] = (),
    messages: int | None = None,
) -> Profile:
    """Return a profile of the streams: exact if it fits in `max_bytes`, else rounded to four digits and reduced.

    With `messages`, only that many from the start of each stream are used.
    """
    for pick in picks:
        with step(0.45 / len(picks)):
            preload(pick.stream)
        with step(0.05 / len(picks)):
            _check_replayable(pick)
    sources = {_time_axis(pick): [one for one in picks if _time_axis(one) == _time_axis(pick)] for pick in picks}
    with step(0.05):
        drafts = [_aligned_drafts(together, messages) for together in sources.values()]
    for name, amount in additions:
        drafts = [[add_constant(one, amount) if one.labels.name == name else one for one in group] for group in drafts]
    names = [name for pick in picks for name in pick.names]
    groups: Sequence[Sequence[Draft | Channel]] = drafts
    reductions: list[Reduction] = []
    allowed = math.inf  # stored samples for each source
    for attempt in range(40):
        stored = sum(map(_sample_count, groups))
        size = 5 * stored
        if stored <= _MAX_SAMPLES:
            made = (one.to_channel() if isinstance(one, Draft) else one for group in groups for one in group)
            profile = Profile(sorted(made, key=lambda channel: names.index(channel.name)), provenance)
            if (size := len(to_json(profile))) <= max_bytes:
                return profile
        if not reductions:
            with step(0.05):
                groups = drafts = [[_rounded(draft) for draft in group] for group in drafts]
            reductions = [Reduction(group) for group in drafts]
            continue
        allowed = min(allowed, max(map(_sample_count, groups))) * 0.95 * max_bytes / size
        with step(0.3 / 4 ** (attempt - 1)):
            groups = [
                group
                if _sample_count(group) <= allowed
                else reduction.reduce_to(int(group[0].ticks * allowed / _sample_count(group)))
                for group, reduction in zip(drafts, reductions)
            ]
    raise TruelagError(f"{len(names)} channels do not fit in one profile. Choose fewer with --channel.")


def send_times(stream: Stream) -> Column:
    """Return a stream's send times, which never decrease, without the time of the messages that were left out."""
    assert stream.sent_ns is not None
    timeline = timeline_of(stream) if stream.info.left_out else None
    return make_monotonic(stream.reloading("sent_ns")) if timeline is None else timeline.sent_ns


def is_loss_unknown(stream: Stream) -> bool:
    """Return whether a stream's messages could have been lost without its showing it."""
    return "lost" in stream.blind_to and stream.is_delay and stream.kind != "compute"


def _time_axis(pick: Pick) -> tuple[int, str | None]:
    """Return a key that the streams of one time axis share. One whose time is cut has its own."""
    return id(pick.run), pick.stream.name if pick.stream.info.left_out else None


def _sample_count(group: Sequence[Draft | Channel]) -> int:
    return sum(len(channel.delays_ns) for channel in group)


def _check_replayable(pick: Pick) -> None:
    """Raise an error if the stream cannot become a channel."""
    stream, where = pick.stream, f"{pick.run.source}, stream {pick.stream.name!r}"
    if stream.info.is_event_log:
        raise TruelagError(f"{where}: {NO_DELAYS_IN_EVENTS}")
    if stream.histogram and not stream.histogram.bins:
        raise TruelagError(f"{where}: the file holds no percentiles to replay. Run cyclictest with -h or -v.")
    if stream.sent_ns is None:
        raise TruelagError(
            f"{where}: replay needs send times, and there are none. Give the time between messages, like "
            "--period 100ms." + " ping's is 1s, unless it was given -i." * (stream.info.format == "ping")
        )
    if stream.lost.all():
        raise TruelagError(f"{where}: nothing arrived, so there are no delays to replay. Record again.")
    for fault in clock_warnings(stream):
        raise TruelagError(f"{where}: its clocks make it invalid for replay ({fault.code}). {fault.message}")
    if stream.period_s is None and np.ptp(stream.sent_ns) == 0:
        raise TruelagError(f"{where}: all its messages have one send time. Record for longer, or name it with --sent.")
    if len(pick.names) > 1 and stream.kind not in ("round_trip", None):
        raise TruelagError(f"{where}: --split halves a round trip, and this is none. If it is, say --kind round-trip.")


def _aligned_drafts(picks: Sequence[Pick], messages: int | None) -> list[Draft]:
    """Return draft channels on one time axis, from streams that were recorded together."""
    streams = [pick.stream for pick in picks]
    delays = [stream.reloading("delay_ns")[:messages] for stream in streams]
    period_s = streams[0].period_s
    starts: Sequence[Column | None]
    same_messages = len({stream.info.same_messages_as or stream.name for stream in streams}) == 1
    if period_s and same_messages and messages is None and not streams[0].info.left_out:
        # One direction has no sample for a probe that was lost in the other.
        numbers = [stream.lazy("seq") for stream in streams]
        first, last = min(seq[0] for seq in numbers), max(seq[-1] for seq in numbers)
        length = int(last + 1 - first)
        starts = [None if len(seq) == length else _starts(seq - first, length) for seq in numbers]
        tick_ns, rates = round(period_s * SECOND), [1 / period_s] * len(streams)
    elif period_s and all((stream.period_s, len(stream)) == (period_s, len(streams[0])) for stream in streams):
        tick_ns, starts = round(period_s * SECOND), [None] * len(streams)
        rates = [1 / period_s] * len(streams)
    else:
        times = [send_times(stream)[:messages] for stream in streams]
        densest = max(range(len(streams)), key=lambda at: len(times[at]))
        # A policy that waits for a stalled sensor sends no action, and that is no pause of the recording.
        clock = next((at for at, one in enumerate(streams) if with_role([one], OBSERVATION)), densest)
        pauses = find_pauses(times[clock], delays[clock])
        if len(pauses.lengths_ns):
            times = [pauses.remove_from(sent).accumulate(np.maximum) for sent in times]
        begin, end = min(sent[0] for sent in times), max(sent[-1] for sent in times)
        mean_gap = (end - begin) / max(len(times[densest]) - 1, 1)
        tick_ns = _round_number_below(min(mean_gap / _TICKS_PER_GAP, max(MS, (end - begin) / _FINE_TICKS)))
        length = round((end - begin + mean_gap) / tick_ns)
        starts = [_starts((sent - (begin - tick_ns // 2)) // tick_ns, length) for sent in times]
        rates = [len(sent) * SECOND / (length * tick_ns) for sent in times]

    drafts = []
    for (names, run, stream), own_delays, own_starts, rate_hz in zip(picks, delays, starts, rates):
        labels = Channel(
            names[0],
            np.empty(0, dtype=np.int64),
            tick_ns,
            kind=stream.kind if stream.is_delay else None,
            origin=stream.origin,
            source=f"{run.name}:{stream.name}",
            rate_hz=float(f"{rate_hz:.6g}"),
            size_bytes=stream.size_bytes,
            error_bound_s=stream.error_bound_s,
            assumed=_assumptions(stream),
        )
        draft = Draft(labels, own_delays, own_starts)
        drafts += [draft] if len(names) == 1 else _split_round_trip(draft, names)
    return drafts


def _assumptions(stream: Stream) -> str | None:
    """Return, in words, what a channel of this stream rests on that was not measured."""
    assumed = [
        "the sender waited for each reply" * stream.has("restored"),
        stream.info.corrected,
        "the file held no order, so its values were shuffled" * bool(stream.histogram),
        ABOVE_FLOOR * (stream.info.is_above_floor and not stream.info.corrected),
        stream.info.assumed,
        "a silence of the source is replayed as loss" * (stream.has("silent") and bool(stream.lazy("silent").any())),
        "loss is unknown, and none was added" * is_loss_unknown(stream),
    ]
    return "; ".join(filter(None, assumed)) or None


def _starts(ticks: Column, length: int) -> Column:
    """Return `Channel.starts` for samples sent in these ticks.

    The first applies from 0, and the last until `length`.
    """
    return concatenate(np.array([0], np.int64), ticks[1:], np.array([length], np.int64))


def _round_number_below(value: float) -> int:
    """Return the largest number of 1, 2 or 5 times a power of ten that is at most `value`, or 1."""
    power = 10 ** int(math.log10(max(value, 1)))
    return int(max((digit for digit in (2, 5) if digit * power <= value), default=1) * power)


def _split_round_trip(round_trip: Draft, names: tuple[str, ...]) -> list[Draft]:
    """Split a round trip into two directions, which each take half of an ordinary delay.

    Runs of long delays or losses go whole to each direction in turn. Half a stall in each direction would add up to
    less: a message held for the first half meets only what is left of the second.
    """
    delays, lost = round_trip.delays_ns, round_trip.lost
    usual = int(median(delays[~lost]))
    abnormal = lost | (delays > 2 * usual)
    unaffected = where(abnormal, usual, delays) // 2
    first, end = map(np.concatenate, zip(*abnormal.runs()))
    # Alternate in order of length, so that the few longest do not all fall on one direction.
    in_second = Column.of(
        fill_ranges(len(delays), first, end, np.argsort(np.argsort(first - end, kind="stable")) % 2 == 1)
    )
    affected = where(lost, MISSING, delays - unaffected)
    return [
        round_trip.changed(
            where(in_second == bool(direction), affected, unaffected),
            HALF_ROUND_TRIP,
            name=name,
            kind="one_way",
            error_bound_s=None,
        )
        for direction, name in enumerate(names)
    ]


def _rounded(draft: Draft) -> Draft:
    """Round the delays to four significant digits of their median."""
    arrived = Ranking(draft.delays_ns[~draft.lost])
    unit = 10 ** (int(math.log10(max(arrived.median() if len(arrived) else 0, 1000))) - 3)
    return draft.changed(where(draft.lost, MISSING, (draft.delays_ns + unit // 2) // unit * unit))
