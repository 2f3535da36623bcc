"""Compare today's recording with the profile that a policy was trained on.

The profile is exact, since it is what the policy met. Only today's statistics are uncertain, and a block jackknife
estimates by how much.
"""

from __future__ import annotations

import math
import shlex
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from truelag.analysis.findings.analyse import check_has_delays
from truelag.analysis.gates import evidence, inference
from truelag.analysis.gates.comparison_findings import estimates_only
from truelag.analysis.gates.inference import Estimate
from truelag.analysis.gates.margin import check_share
from truelag.analysis.gates.metrics import NO_ORDER, SHARE, Metric, MetricUnavailable, find_metric
from truelag.analysis.gates.result import FAIL, INCONCLUSIVE, PASS, PRESENCE, Judgement, Pair, Result
from truelag.analysis.stats import summary
from truelag.analysis.stats.intervals import samples_needed
from truelag.core.assumptions import lower_bound_in
from truelag.core.channel import Channel
from truelag.core.errors import TruelagError, UnknownNameError
from truelag.core.findings import Finding
from truelag.core.profile import Profile
from truelag.core.run import Run
from truelag.core.stalls import stall_threshold_ns
from truelag.core.stream import Stream, make_records
from truelag.core.units import SECOND, format_duration, format_share

MARGIN = 0.25
_BLOCKS = 12
_UNSEEN_STALL_RATIO, _MIN_UNSEEN_STALL_S = 5, 1
_SLACK_S, _SLACK_SHARE = 1e-4, 2e-3  # 0.1 ms, or one message in 500, makes no difference to a policy
_STALLED = find_metric("misses", "")._replace(name="stalled")
_METRICS = (find_metric("p50", ""), find_metric("p99", ""), find_metric("loss", ""), _STALLED)


class _Match(NamedTuple):
    """Pair channels with the stream that stands for them today. Two channels are the halves of a round trip."""

    channels: tuple[Channel, ...]
    stream: str

    @property
    def label(self) -> str:
        return ",".join(channel.name for channel in self.channels)


def drift(profile: Profile, path: str, run: Run, channels: Sequence[str] = (), margin: float = MARGIN) -> Result:
    """Judge whether today's timing has left the profile by more than the margin.

    `channels` are like `action=forward`. With none, each channel is compared with the stream that it was made from.
    """
    check_share(margin)
    check_has_delays(run)
    matches = _matches(profile, run, channels)
    pairs = {one.label: Pair([_as_stream(one.channels)], [run[one.stream]]) for one in matches}
    tested = [
        test for label, ((trained,), (today,)) in pairs.items() for test in _test(label, trained, today, run, margin)
    ]
    beyond = iter(inference.significant_excesses([excess for _, excess in tested if excess is not None]))
    unseen = {label for label, ((trained,), (today,)) in pairs.items() if _has_unseen_stall(trained, today)}
    judgements = [
        _decide(one, excess, excess is not None and (next(beyond) or one.stream in unseen), margin)
        for one, excess in tested
    ]
    update = _update_command(matches, run, path)
    result = Result(
        "drift",
        f"{run.source} against {path}, with a margin of {margin * 100:g}%",
        judgements,
        pairs,
        list(_findings(matches, run)),
        extra={"margin": margin, "update_command": update},
    )
    return replace(result, advice=_advice(judgements, update)) if result.verdict == FAIL else result


def _matches(profile: Profile, run: Run, asked: Sequence[str]) -> list[_Match]:
    """Pair each chosen channel with a stream of its kind."""
    named = {name: stream or None for name, _, stream in (text.partition("=") for text in asked)}
    together: dict[tuple[str, str], list[Channel]] = {}
    for name, stream in (named or dict.fromkeys(profile)).items():
        channel = profile[name]
        stream = stream or _stream_of(channel, run)
        if stream not in run:
            raise UnknownNameError(run.source, "stream", stream, run)
        halved = "half of a round trip" in (channel.assumed or "") and run[stream].kind != "one_way"
        if channel.kind and run[stream].kind not in (channel.kind, None) and not halved:
            kinds = (str(kind).replace("_", " ") for kind in (channel.kind, run[stream].kind))
            raise TruelagError(
                f"The channel {name!r} is of the kind '{next(kinds)}', and the stream {stream!r} of '{next(kinds)}'. "
                f"Name a stream of its kind, like --channel {name}=STREAM. Choose from: {', '.join(run)}."
            )
        _check_same_parts(channel, run[stream], run.source)
        together.setdefault((stream, "" if halved else name), []).append(channel)
    for (stream, name), halves in together.items():
        if not name and (len(halves) != 2 or len({len(half.delays_ns) for half in halves}) != 1):
            raise TruelagError(f"{halves[0].name!r} is half of a round trip. To meet {stream!r}, name both its halves.")
    return [_Match(tuple(channels), stream) for (stream, _), channels in together.items()]


def _check_same_parts(channel: Channel, stream: Stream, source: str) -> None:
    """Raise an error if a robot's capture lacks other parts of the delay than the channel of such a capture does."""
    bound = lower_bound_in(stream.info.assumed)
    if bound and bound != lower_bound_in(channel.assumed) and (channel.source or "").endswith(f":{stream.name}"):
        raise TruelagError(
            f"{source}: {stream.name} is {bound}, unlike the channel {channel.name!r}. Capture at the same place, add "
            "the same marks and --floor with `truelag chain CAPTURE marks/ -o today/`, and give today/."
        )


def _stream_of(channel: Channel, run: Run) -> str:
    """Return the name of the stream that the channel was made from, or else of the only candidate."""
    made_from = [name for name in run if (channel.source or "").endswith(f":{name}")]
    for candidates in (made_from, [name for name in run if name == channel.name], evidence.main_streams(run)):
        if len(candidates) == 1:
            return candidates[0]
    raise TruelagError(
        f"{run.source}: which stream corresponds to the channel {channel.name!r}? Say it like --channel "
        f"{channel.name}=STREAM. Choose from: {', '.join(run)}."
    )


def _as_stream(channels: Sequence[Channel]) -> Stream:
    """Return one pass through a channel as a stream, or through two halves of a round trip added together."""
    sent, delays = channels[0].samples()
    for other in (channel.samples()[1] for channel in channels[1:]):
        delays = np.where(np.minimum(delays, other) < 0, np.minimum(delays, other), delays + other)
    records = make_records(seq=np.arange(len(sent)), sent_ns=sent, delay_ns=delays)
    return Stream(channels[0].name, records, channels[0].kind, channels[0].origin)


def _test(
    label: str, trained: Stream, today: Stream, run: Run, margin: float
) -> Iterator[tuple[Judgement, Estimate | None]]:
    """Yield a judgement for each metric, with the estimate of its excess if it has yet to be decided."""
    if evidence.is_empty(today) or evidence.is_empty(trained):
        yield Judgement(label, PRESENCE, FAIL, message="Nothing was received, today or in the profile."), None
        return
    if today.histogram:
        yield Judgement(label, _METRICS[0], INCONCLUSIVE, message=NO_ORDER), None
        return
    stall_s = stall_threshold_ns(trained.ranked_ns) / SECOND
    faults, gaps = evidence.faults(today), evidence.incompleteness(run, today)
    for metric in _METRICS:
        try:
            before, after = (metric.of(stream, stall_s) for stream in (trained, today))
        except MetricUnavailable:  # today's file cannot show loss, which a finding says
            continue
        one = Judgement(label, metric, INCONCLUSIVE, before, after)
        count, needed = evidence.sample_count(today), max(samples_needed(metric.percentile or 0.99), _BLOCKS)
        if faults:
            yield one._replace(message=faults[0].message), None
        elif count < needed and (metric.percentile or len(today) < needed):
            yield one._replace(message=evidence.too_few_message(count, needed), needs=needed), None
        else:
            message, excess = _excess(metric, trained, today, stall_s, margin)
            if excess.mean <= 0 and gaps:
                yield one._replace(message=gaps[0].message), None
            elif excess.mean <= 0 and metric.uses_deadline and evidence.loss_conflicts(today):
                yield one._replace(message=evidence.LOSS_WOULD_ADD), None
            else:
                yield one._replace(message=message, needs=len(today)), excess


def _excess(metric: Metric, trained: Stream, today: Stream, stall_s: float, margin: float) -> tuple[str, Estimate]:
    """Return the message for a failure, and the estimate of how far today exceeds what the profile allows."""
    slack = _SLACK_SHARE if metric.unit == SHARE else _SLACK_S
    before, after = metric.of(trained, stall_s), metric.of(today, stall_s)
    rows = np.arange(len(today), dtype=np.int64) * _BLOCKS // len(today)
    all_records = make_records(seq=today.column("seq"), delay_ns=today.delay_ns)
    remainders = (replace(today, records=all_records[rows != block]) for block in range(_BLOCKS))
    without = inference.log_with_slack(
        [metric.of(remainder, stall_s) for remainder in remainders if not evidence.is_empty(remainder)], slack
    )
    variance = float(without.var()) * (_BLOCKS - 1)

    def over(value: float, limit: float) -> Estimate:
        logged = inference.log_with_slack([value, float(inference.allowed(limit, margin, slack))], slack)
        return Estimate(float(logged[0] - logged[1]), variance, _BLOCKS - 1)

    fastest_s = find_metric("p1", "").of(trained, None)
    if metric.name == "p50" and (faster := over(fastest_s, after)).mean > 0:
        return f"The usual delay is now below nearly all that the policy met ({format_duration(fastest_s)} up)", faster
    what = {
        "p50": "The usual delay has grown",
        "p99": "The tail has grown",
        "loss": "More messages are lost",
        "stalled": f"More messages are lost or later than {format_duration(stall_s)}",
    }
    return what[metric.name], over(after, before)


def _has_unseen_stall(trained: Stream, today: Stream) -> bool:
    """Return whether today has a stall far longer than any in the profile.

    One stall says little about how often it recurs, but one of that length cannot be chance.
    """
    if evidence.is_empty(trained):
        return False
    stall_s, longest_s = stall_threshold_ns(trained.ranked_ns) / SECOND, []
    for stream in (trained, today):
        timeline = summary.timeline_of(stream)
        period_s = timeline.duration_ns / SECOND / len(stream) if timeline else 0
        longest_s.append(summary.miss_stats(stream, stall_s)["longest_run"] * period_s)
    return bool(longest_s[1] > max(_UNSEEN_STALL_RATIO * longest_s[0], _MIN_UNSEEN_STALL_S))


def _decide(one: Judgement, excess: Estimate | None, beyond: bool, margin: float) -> Judgement:
    """Give a judgement its verdict. `beyond` says that its excess is significant."""
    if excess is None:
        return one
    if excess.mean <= 0:
        return one._replace(verdict=PASS, message="", needs=None)
    if beyond:
        return one._replace(verdict=FAIL, message=f"{one.message}, by more than {format_share(margin)}.", needs=None)
    more = inference.more_runs(excess, 1, len(_METRICS))
    message = f"{one.message}, but this recording varies too much to be sure."
    if more is None or one.needs is None:
        return one._replace(message=f"{message} It lies at the margin.", needs=None)
    return one._replace(message=f"{message} Record about {more + 1:,} times as long.", needs=one.needs * (more + 1))


def _update_command(matches: Sequence[_Match], run: Run, path: str) -> str:
    """Return the command line that would remake the profile from today's recording."""
    flags = (("--channel" if len(one.channels) == 1 else "--split", f"{one.label}={one.stream}") for one in matches)
    return shlex.join(["truelag", "profile", run.source, *(word for flag in flags for word in flag), "-o", path])


def _advice(judgements: Sequence[Judgement], update: str) -> str:
    """Return what to do about a failure: update the profile or, if only delays grew, scale it."""
    advice = f"If the lab is to stay like this, update the profile and train again: {update}"
    failed = [one for one in judgements if one.verdict == FAIL]
    ratios = [one.after / one.before for one in failed if one.metric.percentile and one.before and one.after]
    if len(ratios) == len(failed) and min(ratios) > 1:
        return f"profile.scaled({math.ceil(10 * max(ratios)) / 10:g}) would cover today's delays. {advice}"
    return advice


def _findings(matches: Sequence[_Match], run: Run) -> Iterator[Finding]:
    """Yield the findings that qualify the result without changing its verdict."""
    yield from evidence.cautions([run], [match.stream for match in matches])
    for match in matches:
        stream, channel = run[match.stream], match.channels[0]
        if stream.kind == "one_way" and stream.error_bound_s != 0:
            yield estimates_only(match.label)
        if "lost" in stream.blind_to and not stream.loop:
            yield Finding("loss-unknown", "info", "Today's loss is unknown, so it is not judged.", match.label)
        if stream.period_s and channel.rate_warning(1 / stream.period_s):
            message = f"The profile was measured at {channel.rate_hz:.4g} Hz, and today at {1 / stream.period_s:.4g}."
            yield Finding(
                "unlike-runs", "warning", f"{message} The rate alone can change a link's timing.", match.label
            )
