"""Compare new runs with base runs. The unit of evidence is a whole run, since its samples are not independent."""

from __future__ import annotations

import os
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from truelag.analysis.findings.analyse import check_has_delays
from truelag.analysis.gates import evidence, inference
from truelag.analysis.gates.inference import Estimate
from truelag.analysis.gates.metrics import COUNT, RATE, SHARE, Metric, MetricUnavailable, find_metric
from truelag.analysis.gates.result import FAIL, INCONCLUSIVE, PASS, PRESENCE, Judgement, Pair, Result
from truelag.analysis.loops.summary import last_cycle_s
from truelag.analysis.stats.intervals import samples_needed
from truelag.core.errors import TruelagError, UnknownNameError
from truelag.core.files import PathLike
from truelag.core.findings import Finding
from truelag.core.run import Run
from truelag.core.stream import Floats, Stream
from truelag.core.units import SECOND, count_of, format_duration, format_share
from truelag.readers import load

MARGIN = 0.1
MIN_RUNS = 3
_DEFAULT_METRICS = ("p50", "p99", "misses")
_SETTING_NAMES = ("deadline", "planned period", "probing rate")
_SLACK_S, _SLACK_SHARE = 1e-6, 1e-4
_OUTLIER_RATIO, _MIN_OUTLIER_S = 10, 0.05

Sources = PathLike | Run | Iterable[PathLike | Run]


class _Tested(NamedTuple):
    """Hold one metric's test, before the correction for multiple comparisons."""

    judgement: Judgement  # inconclusive, until all the tests are looked at together
    excess: Estimate | None = None
    gap: str = ""  # why a recording is incomplete, if one is


def compare(
    base: Sources,
    new: Sources,
    *,
    margin: float = MARGIN,
    metrics: Sequence[str] | None = None,
    streams: Sequence[str] | None = None,
) -> Result:
    """Judge whether `new` is worse than `base` by more than the margin. Each is several runs, or sources of them.

    Args:
        margin: the share by which a metric may be worse and still pass.
        metrics: as in a budget. By default p50, p99, and misses for a loop or loss for a link.
        streams: names or patterns. By default all of a loop's streams, and a link's `rtt`.
    """
    chosen = check_options(margin, metrics)
    before, after = _load_side(base, "base"), _load_side(new, "new")
    names = _stream_names(before, after, streams)
    pairs = {name: Pair(*([run[name] for run in side if name in run] for side in (before, after))) for name in names}
    tested = [one for name in names for one in _test_stream(name, before, after, chosen, margin)]
    judgements = _decide(tested, min(len(before), len(after)), margin)
    more = _more_runs(judgements, tested)
    return Result(
        "compare",
        f"{count_of(len(after), 'new run')} against {len(before):,} of the base, with a margin of {margin * 100:g}%",
        judgements,
        pairs,
        list(_findings(pairs, before, after, chosen_streams=bool(streams))),
        f"About {count_of(more, 'more run')} a side would decide it, if they are like these." if more else "",
        extra={
            "margin": margin,
            "base_runs": len(before),
            "new_runs": len(after),
            "more_runs": more,
            "base": [run.source for run in before],
            "new": [run.source for run in after],
        },
    )


def check_options(margin: float, metrics: Sequence[str] | None) -> list[Metric] | None:
    """Validate the margin, and return the named metrics without repeats, or None for the defaults."""
    if not 0 <= margin <= 100:
        raise TruelagError(f"The margin must be a share of zero or more, like 0.1 for 10%, not {margin!r}.")
    names = [metrics] if isinstance(metrics, str) else metrics or ()
    return list({metric.name: metric for metric in (find_metric(name, "--metric") for name in names)}.values()) or None


def _load_side(sources: Sources, side: str) -> list[Run]:
    """Open the runs of one side, refusing a run that is given twice."""
    given = [sources] if isinstance(sources, str | os.PathLike | Run) else list(sources)
    runs = [load(source) for source in given]
    if not runs:
        raise TruelagError(f"There are no {side} runs. Give several of each side.")
    for run in runs:
        check_has_delays(run)
    paths = Counter(os.path.realpath(run.source) for run in runs if os.path.exists(run.source))
    for path, times in paths.items():
        if times > 1:
            raise TruelagError(f"{path}: given {times} times as a {side} run, which adds no evidence. Give each once.")
    return runs


def _stream_names(before: Sequence[Run], after: Sequence[Run], patterns: Sequence[str] | None) -> list[str]:
    """Return the names of the streams to compare: those that match the patterns, or the base's main streams."""
    if not patterns:
        names = list(dict.fromkeys(name for run in before for name in evidence.main_streams(run)))
        if not names:
            raise TruelagError(f"{before[0].source}: holds no stream to compare. Record it again.")
        return names
    known = {name: stream for run in (*before, *after) for name, stream in run.items()}
    patterns = [patterns] if isinstance(patterns, str) else patterns
    for pattern in patterns:
        if not evidence.selected(pattern, known):
            raise UnknownNameError("--stream", "stream", pattern, known)
    return list(dict.fromkeys(name for pattern in patterns for name in evidence.selected(pattern, known)))


def _test_stream(
    name: str, before: Sequence[Run], after: Sequence[Run], chosen: list[Metric] | None, margin: float
) -> Iterator[_Tested]:
    """Yield a test for each metric of one stream, or one judgement of its absence."""
    for run in (*before, *after):
        if name not in run or evidence.is_empty(run[name]):
            fell_silent = all(
                name in one and evidence.is_empty(one[name]) == (one in after) for one in (*before, *after)
            )
            message = f"{run.source} has nothing of it. If that is as it should be, choose streams with --stream."
            yield _Tested(Judgement(name, PRESENCE, FAIL if fell_silent else INCONCLUSIVE, message=message))
            return
    sides = [run[name] for run in before], [run[name] for run in after]
    gaps = (
        f"{run.source}: {gap.message}" for run in (*before, *after) for gap in evidence.incompleteness(run, run[name])
    )
    gap = next(gaps, "")
    for metric in chosen or _default_metrics(sides[0][0]):
        try:
            yield _test(metric, *sides, margin)._replace(gap=gap)
        except MetricUnavailable as error:
            others = any(_has_metric(metric, one) for one in before[0].values() if one.loop)
            if not (sides[0][0].loop and others and not _has_metric(metric, sides[0][0])):  # as a span has no misses
                yield _Tested(Judgement(name, metric, INCONCLUSIVE, message=str(error)))


def _has_metric(metric: Metric, stream: Stream) -> bool:
    """Return whether the metric can be computed for this stream."""
    try:
        return not evidence.is_empty(stream) and metric.of(stream, None) is not None
    except MetricUnavailable:
        return False


def _default_metrics(stream: Stream) -> list[Metric]:
    """Return p50, p99, and misses for a stream that has a deadline, or else loss."""
    metrics = [find_metric(name, "") for name in (*_DEFAULT_METRICS, "loss")]
    return [*metrics[:2], *[metric for metric in metrics[2:] if _has_metric(metric, stream)][:1]]


def _test(metric: Metric, before: Sequence[Stream], after: Sequence[Stream], margin: float) -> _Tested:
    """Estimate how far the new runs' metric exceeds what the base and the margin allow."""
    for fault in (fault for stream in (*before, *after) for fault in evidence.faults(stream)):
        raise MetricUnavailable(fault.message)
    base, new = (np.array([metric.of(stream, None) for stream in side]) for side in (before, after))
    judgement = Judgement(before[0].name, metric, INCONCLUSIVE, float(np.median(base)), float(np.median(new)))
    min_samples = min(map(evidence.sample_count, (*before, *after)))
    if metric.percentile and min_samples < (needed := samples_needed(metric.percentile)):
        message = f"A run has only {count_of(min_samples, 'sample')}, and this needs {needed:,}. Record for longer."
        return _Tested(judgement._replace(message=message))
    if (lacking := MIN_RUNS - min(len(base), len(new))) > 0:
        message = f"It takes {MIN_RUNS} runs a side to tell a change from how runs differ anyway. 8 is better."
        return _Tested(judgement._replace(message=message, needs=lacking))

    if metric.unit == RATE:
        base, new = 1 / base, 1 / new
    event = {SHARE: 1 / min(map(len, (*before, *after))), COUNT: 1.0}.get(metric.unit, 0)
    slack = max(event, _SLACK_SHARE if metric.unit == SHARE else _SLACK_S)

    def estimate(values: Floats, counted: Floats) -> Estimate:
        # Runs that happen to agree on a count of rare events still have at least the variance of a Poisson count.
        noise = float(counted.mean() * event / (values.mean() + slack) ** 2)
        return inference.trimmed_mean(inference.log_with_slack(values, slack), noise)

    return _Tested(judgement, estimate(new, new).minus(estimate(inference.allowed(base, margin, slack), base)))


def _decide(tested: Sequence[_Tested], runs: int, margin: float) -> list[Judgement]:
    """Give each test its verdict, correcting for multiple comparisons."""
    excesses = [one.excess for one in tested if one.excess is not None]
    beyond = iter(inference.significant_excesses(excesses))
    judgements = []
    for judgement, excess, gap in tested:
        if excess is None:
            pass
        elif next(beyond):
            message = f"Worse by more than {format_share(margin)}, and by more than runs differ anyway."
            judgement = judgement._replace(verdict=FAIL, message=message)
        elif excess.is_within:
            judgement = judgement._replace(verdict=INCONCLUSIVE if gap else PASS, message=gap)
        else:
            more = inference.more_runs(excess, runs, len(excesses))
            message = (
                f"It looks {'worse than' if excess.mean > 0 else 'within'} the margin, but the runs differ too much"
            )
            message += f": about {more:,} more a side would tell." if more else ", and no number of them may tell."
            judgement = judgement._replace(message=message, needs=more)
        judgements.append(judgement)
    return judgements


def _more_runs(judgements: Sequence[Judgement], tested: Sequence[_Tested]) -> int | None:
    """Return how many more runs a side would decide the gate: one failing metric does, or else all must pass."""
    if any(one.verdict == FAIL for one in judgements):
        return None
    undecided = [(one.needs, test.excess) for one, test in zip(judgements, tested) if one.verdict == INCONCLUSIVE]
    failing = [needs for needs, excess in undecided if needs and excess is not None and excess.mean > 0]
    return min(failing, default=None) or max((needs or 0 for needs, _ in undecided), default=0) or None


def _findings(
    pairs: dict[str, Pair], before: Sequence[Run], after: Sequence[Run], *, chosen_streams: bool
) -> Iterator[Finding]:
    """Yield the findings that qualify a comparison without changing its verdict."""
    yield from evidence.cautions([*before, *after], pairs)
    for name, (base, new) in pairs.items():
        if any(stream.kind == "one_way" and stream.error_bound_s != 0 for stream in (*base, *new)):
            yield estimates_only(name)
        if any(stream.is_delay and not stream.loop and "lost" in stream.blind_to for stream in (*base, *new)):
            yield Finding("loss-unknown", "info", "Loss is unknown in at least one run, so it is not judged.", name)
        for what, values in zip(_SETTING_NAMES, zip(*map(_settings, (*base, *new)))):
            if len(set(values)) > 1:
                yield Finding("unlike-runs", "warning", f"The runs differ in their {what}.", name)
        yield from _outlier_runs(name, before, after)
    paths = [{os.path.realpath(run.source) for run in side if os.path.exists(run.source)} for side in (before, after)]
    if both := paths[0] & paths[1]:
        yield Finding("same-runs", "warning", f"{min(both)} is on both sides, which hides a change.")
    added = [name for name in evidence.main_streams(after[0]) if not any(name in run for run in before)]
    if added and not chosen_streams:
        yield Finding("new-streams", "info", f"Only the new runs have {', '.join(added)}, so that is not judged.")


def _settings(stream: Stream) -> tuple[float | None, ...]:
    """Return the settings that `_SETTING_NAMES` lists, which should be the same in all runs."""
    loop = stream.info.loop
    return loop.deadline_s if loop else None, loop.period_s if loop else None, stream.info.rate_hz


def _outlier_runs(name: str, before: Sequence[Run], after: Sequence[Run]) -> Iterator[Finding]:
    """Warn of new runs with a spike far above the base's.

    The test trims the highest runs and the table shows medians, so a rare deadlock would otherwise go unseen.
    """

    def longest_s(run: Run) -> float:
        return max(int(run[name].delay_ns.max(initial=0)) / SECOND, last_cycle_s(run[name])) if name in run else 0

    base_s = max(map(longest_s, before))
    if outliers := [run for run in after if longest_s(run) > max(_OUTLIER_RATIO * base_s, _MIN_OUTLIER_S)]:
        worst = max(outliers, key=longest_s)
        message = (
            f"{count_of(len(outliers), 'new run')} had a far longer spike than any of the base: {worst.source} took "
            f"{format_duration(longest_s(worst))}, against {format_duration(base_s)}. The verdict is of typical runs, "
            "so limit `max` in a budget too."
        )
        yield Finding("odd-run", "warning", message, name)


def estimates_only(stream: str) -> Finding:
    """Return the note that one-way delays are compared without their error bounds."""
    message = "One-way delays are compared as estimated. A change in a clock, or in the other direction, can move them."
    return Finding("estimates-only", "info", message, stream)
