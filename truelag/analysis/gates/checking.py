"""Check a recording against a budget."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from truelag.analysis.findings.analyse import check_has_delays
from truelag.analysis.gates import evidence
from truelag.analysis.gates.budget import Budget, Limit, Section
from truelag.analysis.gates.metrics import COUNT, RATE, SHARE, MetricUnavailable
from truelag.analysis.gates.result import FAIL, INCONCLUSIVE, PASS, PRESENCE, Judgement, Pair, Result
from truelag.analysis.loops.recorded import RecordedLoop
from truelag.analysis.loops.summary import describe_loops, last_cycle_s
from truelag.analysis.stats.clock_error import delay_limits
from truelag.analysis.stats.intervals import quantile_interval, samples_needed
from truelag.core.errors import UnknownNameError
from truelag.core.run import Run
from truelag.core.stream import Stream
from truelag.core.units import SECOND, format_duration, format_share

_ZERO_LIMIT_SHARE = 0.01  # a limit of 0% needs as many samples as a limit of this share


def check(run: Run, budget: Budget) -> Result:
    """Judge every limit of the budget on the streams that its pattern matches."""
    check_has_delays(run)
    judgements = [one for section in budget.sections for one in _judge_section(run, section)]
    names = [name for name in dict.fromkeys(one.stream for one in judgements) if name in run]
    failed = {run[one.stream].loop for one in judgements if one.verdict == FAIL and one.stream in run}
    return Result(
        "check",
        f"{run.source} against {budget.name}",
        judgements,
        {name: Pair((), [run[name]]) for name in names},
        list(evidence.cautions([run], names)),
        loops={name: loop for name, loop in describe_loops(run).items() if name in failed} if any(failed) else {},
    )


def _judge_section(run: Run, section: Section) -> Iterator[Judgement]:
    """Yield a judgement for each of a section's limits on each matching stream. A missing or empty stream fails."""
    names = evidence.selected(section.pattern, run)
    if not names:
        message = str(UnknownNameError(run.source, "stream", section.pattern, run))
        yield Judgement(section.pattern, PRESENCE, FAIL, message=message)
    for name in names:
        if evidence.is_empty(run[name]):
            yield Judgement(name, PRESENCE, FAIL, None, 0, "It is empty: nothing was recorded, or nothing arrived.")
    streams = [run[name] for name in names if not evidence.is_empty(run[name])]
    judged = []
    for limit in section.limits:
        if limit.metric.of_loop:
            judged += [_judge(run, stream, limit, None) for stream in _one_for_each_loop(run, streams)]
            continue
        judgements = [_judge(run, stream, limit, section.deadline_s) for stream in streams]
        # A pattern over a loop may limit misses, which its period and its spans do not have.
        applicable = [one for one in judgements if one.after is not None or not run[one.stream].loop]
        judged += applicable if any(one.after is not None for one in applicable) else judgements
    yield from sorted(judged, key=lambda one: names.index(one.stream) if one.stream in names else len(names))


def _one_for_each_loop(run: Run, streams: list[Stream]) -> list[Stream]:
    """Return the lateness of each loop that these streams belong to or, if they belong to none, the streams."""
    loops = (RecordedLoop.of(run, name) for name in dict.fromkeys(stream.loop for stream in streams))
    return [loop.lateness for loop in loops if loop] or streams


def _judge(run: Run, stream: Stream, limit: Limit, deadline_s: float | None) -> Judgement:
    """Judge one limit on one stream. It passes only if the evidence is enough, and the recording is complete."""
    metric = limit.metric
    pending = Judgement(stream.name, metric, INCONCLUSIVE, limit.value)
    try:
        value = metric.value(run, stream, deadline_s)
        pending = pending._replace(after=value)
        best, worst = _best_and_worst(stream, limit, value, deadline_s)
    except MetricUnavailable as error:
        return pending._replace(message=str(error))
    sign = -1 if metric.unit == RATE else 1
    over = sign * best > sign * limit.value

    share = 1 - (limit.value or _ZERO_LIMIT_SHARE) if metric.unit == SHARE else metric.percentile
    count = max(stream.message_count if metric.unit == SHARE else 0, evidence.sample_count(stream))
    if (
        share
        and count < (needed := samples_needed(share))
        and not (over and _fails_regardless(stream, limit, best, needed))
    ):
        return pending._replace(message=evidence.too_few_message(count, needed), needs=needed)
    if over:
        return pending._replace(verdict=FAIL, message=_caveats(stream, limit))
    if sign * worst > sign * limit.value and stream.info.is_watched_thread:
        return pending._replace(message=evidence.hidden_message(metric, best, worst))
    if sign * worst > sign * limit.value:
        cause, remedy = "clocks", "Limit the round trip, or measure over a faster link."
        if stream.info.resolution_s:
            cause, remedy = "coarse timestamps", "Log them with more digits."
        message = (
            f"The {cause} leave it between {metric.format(max(best, 0))} and {metric.format(worst)}, on both sides of "
            f"the limit. {remedy}"
        )
        return pending._replace(message=message)
    sources = [one for one in run.values() if one.loop == stream.loop] if metric.of_loop else [stream]
    for gap in (gap for source in sources for gap in evidence.incompleteness(run, source)):
        return pending._replace(message=gap.message)
    if (metric.uses_deadline or metric.is_age) and evidence.loss_conflicts(stream):
        return pending._replace(message=evidence.LOSS_WOULD_ADD)
    if _last_cycle_decides(stream, limit, value):
        message = (
            f"The loop was open for {format_duration(last_cycle_s(stream))} after its last tick. If that was a stall, "
            "this fails. If not, close the loop as soon as it is done."
        )
        return pending._replace(message=message)
    return pending._replace(verdict=PASS, message=_caveats(stream, limit))


def _best_and_worst(stream: Stream, limit: Limit, value: float, deadline_s: float | None) -> tuple[float, float]:
    """Return the metric's best and worst value that the clocks' error bound, or a thread's hidden cycles, allow."""
    metric, uses_deadline = limit.metric, limit.metric.uses_deadline
    if hidden_range := evidence.hidden_range(stream, metric, deadline_s):
        return hidden_range
    if not (metric.across_clocks or uses_deadline):
        return value, value
    for fault in evidence.faults(stream):
        raise MetricUnavailable(fault.message)
    bound_s = 0 if stream.info.is_above_floor else evidence.clock_error_s(stream)
    if bound_s is None and stream.info.has_corrected_stamps:
        raise MetricUnavailable(
            "The publisher's clock is wrong, so these delays lack the link's floor. Give that like --floor 1ms: half "
            "of the fastest round trip."
        )
    if bound_s is None:
        raise MetricUnavailable(
            "These delays span two clocks, and nothing bounds their offset. If both timestamps are from one clock, "
            "or you trust the two, say --clock-offset 0."
        )
    if limits := delay_limits(stream):
        return metric.of(limits.low, deadline_s), metric.of(limits.high, deadline_s)
    bound_s += stream.info.resolution_s
    if uses_deadline and deadline_s is not None:
        return metric.of(stream, deadline_s + bound_s), metric.of(stream, deadline_s - bound_s)
    return value - bound_s, value + bound_s


def _last_cycle_decides(stream: Stream, limit: Limit, value: float) -> bool:
    """Return whether the limit would be broken if the time after a loop's last tick were a cycle."""
    seconds, period_s = last_cycle_s(stream), stream.info.loop and stream.info.loop.period_s
    if not (seconds and period_s):
        return False
    name = limit.metric.name
    if name == "min_rate":
        return bool(len(stream) / (len(stream) / value + seconds) < limit.value)
    with_last_cycle = {
        "max": seconds - period_s * (stream.kind == "lateness"),
        "consecutive_misses": seconds / period_s - 1,
        "overruns": value + (1 if limit.metric.unit == COUNT else 1 / len(stream)),
    }
    return bool(with_last_cycle.get(name, 0) > limit.value)


def _fails_regardless(stream: Stream, limit: Limit, best: float, needed: int) -> bool:
    """Return whether a recording that is too short would fail even if all the samples that it lacks were perfect."""
    if limit.metric.unit == SHARE:
        return best * stream.message_count > limit.value * needed
    if limit.metric.is_age or limit.metric.percentile is None:
        return False
    over = np.count_nonzero(stream.delay_ns > (limit.value + (stream.error_bound_s or 0)) * SECOND)
    return bool(over > (1 - limit.metric.percentile) * needed + 1)


def _caveats(stream: Stream, limit: Limit) -> str:
    """Return sentences on what the verdict does not cover, or an empty string."""
    metric, remarks = limit.metric, []
    if metric.across_clocks and stream.error_bound_s:
        bound = f"{'at worst ' if delay_limits(stream) else ''}± {format_duration(stream.error_bound_s)}"
        error = "the time code's whole interval" if stream.info.video else "any error of the clocks"
        remarks.append(f"That holds for {error}, which is {bound}.")
    if metric.percentile and not metric.is_age and not stream.histogram:
        delays = stream.delay_ns[~stream.lost]
        low, high, _ = quantile_interval(delays, np.sort(delays), metric.percentile)
        if low is not None and high is not None and low <= limit.value * SECOND < high:
            remarks.append("The limit is within this metric's noise, so another run may go the other way.")
        if (lost := stream.loss_share) > 1 - metric.percentile:
            remarks.append(f"The percentile leaves out the {format_share(lost)} of messages that were lost.")
    return " ".join(remarks)
