"""Define the metrics of a stream that a gate can judge."""

from __future__ import annotations

import re
from collections.abc import Callable
from typing import Literal, NamedTuple

import numpy as np

from truelag.analysis.loops.recorded import RecordedLoop
from truelag.analysis.loops.summary import overrun_stats, planned_clock_warnings
from truelag.analysis.stats import summary
from truelag.core import dds_limits
from truelag.core.errors import UnknownNameError
from truelag.core.imported_histogram import ImportedHistogram
from truelag.core.run import Run
from truelag.core.stream import Stream
from truelag.core.units import SECOND, format_duration, format_share

TIME, SHARE, COUNT, RATE = "s", "share", "count", "hz"
NO_ORDER = "The file holds no order, which this needs. Run cyclictest with -v."


class MetricUnavailable(Exception):
    """Report that a stream cannot give a metric. The message says why, and what to do."""


class Metric(NamedTuple):
    """Describe one metric, and how to compute it."""

    name: str
    unit: str  # also the ending of its JSON keys
    of: Callable[[Stream, float | None], float]  # given a stream in which something arrived, and a deadline in seconds
    percentile: float | None = None  # as a share
    across_clocks: bool = False  # an error in the clocks is an error in this metric
    uses_deadline: bool = False  # it counts the values above a deadline
    is_age: bool = False  # it describes the age of the data, and not the delays
    of_loop: Callable[[RecordedLoop], float] | None = None  # set in place of `of`, if it needs a loop's other streams

    def value(self, run: Run, stream: Stream, deadline_s: float | None = None) -> float:
        """Return the metric of one of a run's streams. A metric of a whole loop belongs to the loop's lateness."""
        if self.of_loop and stream.kind == "lateness" and (loop := RecordedLoop.of(run, stream.loop)):
            return self.of_loop(loop)
        return self.of(stream, deadline_s)

    def format(self, value: float | None) -> str:
        """Format a value in the metric's unit."""
        if value is None:
            return "unknown"
        if self.unit == RATE:
            return f"{value:,.5g} Hz"
        return {TIME: format_duration, SHARE: format_share, COUNT: "{:,.0f}".format}[self.unit](value)


def find_metric(name: str, where: str, noun: str = "metric", others: tuple[str, ...] = ()) -> Metric:
    """Return the metric with this name: a percentile like `p50`, `p999` or `p99.9`, or a named one."""
    if match := re.fullmatch(r"p([1-9]\d?|99\.?\d{0,3}[1-9])", name):
        digits = match[1].replace(".", "")
        share = int(digits) / 10 ** max(len(digits), 2)
        compute = _of_delays(lambda stream: stream.ranked_ns.quantile(share), lambda bins: bins.quantile(share))
        return Metric(f"p{digits}", TIME, compute, share, across_clocks=True)
    if name not in _METRICS:
        raise UnknownNameError(where, noun, name, ("p50", "p90", "p99", "p999", *_METRICS, *others))
    return _METRICS[name]


def _of_delays(
    of_samples: Callable[[Stream], float], of_histogram: Callable[[ImportedHistogram], float | None]
) -> Callable[[Stream, float | None], float]:
    """Return a metric's function, given how to get it in nanoseconds from samples, and from a histogram."""

    def compute(stream: Stream, _: float | None) -> float:
        if stream.histogram:
            return _from_histogram(of_histogram(stream.histogram)) / SECOND
        return float(of_samples(stream)) / SECOND

    return compute


def _from_histogram(value: float | None) -> float:
    """Return a value that was read from a histogram, or raise if the histogram did not reach it."""
    if value is None:
        raise MetricUnavailable(
            "The file has no histogram that reaches this. Run cyclictest with a large -h, or with -v."
        )
    return float(value)


def _check_order(stream: Stream) -> None:
    if stream.histogram:
        raise MetricUnavailable(NO_ORDER)


def _jitter(stream: Stream, _: float | None) -> float:
    _check_order(stream)
    delays = stream.delay_ns[~stream.lost]
    if len(delays) < 2:
        raise MetricUnavailable("Jitter needs two samples. Record for longer.")
    return summary.jitter_s(delays)


def _loss(stream: Stream, _: float | None) -> float:
    if "lost" in stream.blind_to:
        if stream.loop or stream.kind == "period":
            raise MetricUnavailable(f"A {'loop' if stream.loop else 'period'} loses nothing: limit its misses.")
        if stream.info.is_captured and not stream.info.is_pooled:
            raise MetricUnavailable(
                "This capture cannot show its loss. Capture whole packets on the subscriber's host, with `truelag "
                "probe dds://` or `tcpdump -i any`, and end that before the publisher."
            )
        if any(note.code == "loss-unknown" and note.is_warning for note in stream.notes):  # which is shown too
            raise MetricUnavailable("Loss is unknown, since its evidence conflicts.")
        doubts = (note.message for note in stream.notes if note.code == "loss-unknown")
        remedy = f" {dds_limits.NUMBERS}" if stream.info.topic and not stream.info.is_pooled else ""
        raise MetricUnavailable(next(doubts, f"Loss is unknown: it needs sequence numbers.{remedy}"))
    return stream.loss_share


def _misses(key: Literal["count", "share", "longest_run"]) -> Callable[[Stream, float | None], float]:
    def compute(stream: Stream, deadline_s: float | None) -> float:
        if deadline_s is None and stream.info.loop:
            deadline_s = stream.info.loop.deadline_s
        if deadline_s is None:
            raise MetricUnavailable("Misses need a deadline, which only a loop's lateness has of its own. Give it one.")
        if stream.histogram and key != "longest_run":
            count = _from_histogram(stream.histogram.count_above(deadline_s * SECOND))
            return count / stream.histogram.total if key == "share" else count
        _check_order(stream)
        return float(summary.miss_stats(stream, deadline_s)[key] or 0)

    return compute


def _overruns(unit: Literal["count", "share"]) -> Metric:
    def of_stream(stream: Stream, _: float | None) -> float:
        raise MetricUnavailable("Only a loop that truelag recorded has overruns. Limit them under NAME/lateness.")

    def of_loop(loop: RecordedLoop) -> float:
        for fault in planned_clock_warnings(loop.lateness):
            raise MetricUnavailable(fault.message)
        if (value := overrun_stats(loop)[unit]) is None:
            raise MetricUnavailable(
                "Overruns are unknown, since nothing records when a cycle's work ends. Put the work in a span that "
                "begins after `tick`."
            )
        return float(value)

    return Metric("overruns", unit, of_stream, of_loop=of_loop)


def _age(key: Literal["p50_s", "p99_s", "p999_s", "max_s"]) -> Callable[[Stream, float | None], float]:
    def compute(stream: Stream, _: float | None) -> float:
        if stream.kind == "age":
            raise MetricUnavailable("This stream is the age already. Limit its p50, p99 or max.")
        if stream.loop or not stream.is_delay:
            raise MetricUnavailable("Only messages have an age. Limit a loop's period.")
        timeline = summary.timeline_of(stream)
        if timeline is None or (age := summary.age_stats(timeline)) is None:
            raise MetricUnavailable(
                "Age needs several messages, and their send times. Give those with --sent or --period."
            )
        if "lost" in stream.blind_to and len(timeline.pauses.lengths_ns):
            raise MetricUnavailable(
                "The recording has pauses that may be outages. Log a sequence number, so that they count."
            )
        return float(age[key])

    return compute


def _rate(stream: Stream, _: float | None) -> float:
    """Return the rate of arrivals over the whole recording. Unlike `rate_hz`, losses and pauses lower it."""
    _check_order(stream)
    timeline = summary.timeline_of(stream)
    if timeline is None:
        raise MetricUnavailable(
            "A rate needs several messages, and their send times. Give those with --sent or --period."
        )
    whole_ns = timeline.duration_ns + int(timeline.pauses.lengths_ns.sum())
    if stream.kind == "period":
        whole_ns = max(int(stream.delay_ns.sum()), 1)  # the last cycle counts too, however long it was
    return int(np.count_nonzero(~stream.lost)) * SECOND / whole_ns


def _clock_error(stream: Stream, _: float | None) -> float:
    if stream.error_bound_s is None:
        raise MetricUnavailable("Nothing bounds the error of its clocks. Measure the link with `truelag probe`.")
    return stream.error_bound_s


AS_COUNTS = {"misses": Metric("misses", COUNT, _misses("count"), uses_deadline=True), "overruns": _overruns("count")}
"""The shares that a budget may also limit by a whole number."""

_METRICS = {
    metric.name: metric
    for metric in (
        Metric(
            "max",
            TIME,
            _of_delays(lambda stream: stream.arrived_ns.max(), lambda bins: bins.max_ns),
            across_clocks=True,
        ),
        Metric(
            "mean",
            TIME,
            _of_delays(lambda stream: stream.delay_ns[~stream.lost].mean(), lambda bins: bins.mean),
            across_clocks=True,
        ),
        Metric("jitter", TIME, _jitter),
        Metric("loss", SHARE, _loss),
        Metric("misses", SHARE, _misses("share"), uses_deadline=True),
        Metric("consecutive_misses", COUNT, _misses("longest_run"), uses_deadline=True),
        _overruns("share"),
        Metric("age_p50", TIME, _age("p50_s"), 0.5, across_clocks=True, is_age=True),
        Metric("age_p99", TIME, _age("p99_s"), 0.99, across_clocks=True, is_age=True),
        Metric("age_p999", TIME, _age("p999_s"), 0.999, across_clocks=True, is_age=True),
        Metric("age_max", TIME, _age("max_s"), across_clocks=True, is_age=True),
        Metric("min_rate", RATE, _rate),
        Metric("clock_error", TIME, _clock_error),
    )
}
