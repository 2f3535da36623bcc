"""What a person should know about a stream, in plain words. A new finding is a function and a line in `_CHECKS`."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterator
from typing import Any, NamedTuple

import numpy as np

from truelag.analysis.chains.attribution import chain_findings, describe_chains
from truelag.analysis.clocks.stream_findings import clock_faults
from truelag.analysis.findings.directions import one_direction_worse
from truelag.analysis.findings.lab import LabAnalysis
from truelag.analysis.findings.loss import LOSS_BURST, loss
from truelag.analysis.findings.periodic import periodic_stall
from truelag.analysis.findings.regimes import regime_change
from truelag.analysis.loops.summary import describe_loops, loop_findings
from truelag.analysis.stats.intervals import MIN_BURSTS, samples_needed
from truelag.analysis.stats.progress import step
from truelag.analysis.stats.summary import Stats, describe
from truelag.core.columns.lazy import Column
from truelag.core.errors import TruelagError
from truelag.core.findings import Finding, warnings_first
from truelag.core.lab_run import lab_info, with_records
from truelag.core.run import Run
from truelag.core.stream import Stream, iter_releasing
from truelag.core.units import count_of, format_duration, format_share
from truelag.readers.closed_loop import hidden_stalls

_POINTS = {"t1": "sending here", "t2": "receiving there", "t3": "sending there", "t4": "receiving here"}


class Analysis(NamedTuple):
    streams: dict[str, Stats]
    findings: list[Finding]
    loops: dict[str, Stats]
    lab: Stats | None = None
    chains: dict[str, Stats] | None = None

    def to_json(self) -> dict[str, Any]:
        parts = {key: part for key in ("loops", "lab", "chains") if (part := getattr(self, key))}
        return {"streams": self.streams, **parts, "findings": [finding._asdict() for finding in self.findings]}


def analyse(run: Run) -> Analysis:
    """Figures for every stream, and the findings, warnings first."""
    check_has_delays(run)
    streams, findings = {}, list(run.notes)
    for stream in iter_releasing(run.values()):
        with step(0.55 / len(run), stream.name):
            streams[stream.name] = describe(stream)
        with step(0.45 / len(run), f"{stream.name}: looking for causes"):
            findings += findings_of(stream, streams[stream.name])
    loops = describe_loops(run)
    findings += [finding for name, loop in loops.items() for finding in loop_findings(run, name, loop)]
    findings += _lopsided(run)
    lab = LabAnalysis(run, facts) if (facts := lab_info(run)) else None
    findings += lab.findings() if lab else ()
    chains = describe_chains(run, streams)
    findings += [finding for chain in chains.values() for finding in chain_findings(chain)]
    return Analysis(streams, warnings_first(findings), loops, lab.figures if lab else None, chains)


def check_has_delays(run: Run) -> None:
    if run.clock_log and not run:
        raise TruelagError(
            f"{run.source}: tells of clocks, and holds no delays. Give it to `truelag clock`, or to `report`."
        )


def findings_of(stream: Stream, stats: Stats, *, alone: bool = False, unwanted: Collection[str] = ()) -> list[Finding]:
    """`alone` says that no other stream of the same messages is shown beside it. `unwanted` holds codes."""
    checks = _CHECKS
    if stream.loop:
        checks = () if stream.kind == "period" else (_few_cycles,)
    elif stream.kind in ("period", "age"):
        checks = ()
    elif stream.kind == "lateness":
        checks = (_late_sends,)
    elif "same_messages_as" in stream.details and not alone:  # all else has been said of that stream
        checks = (_timestamps,)
    elif "same_messages_as" in stream.details:
        checks = (*_CHECKS, _timestamps)
    if "periodic-stall" in unwanted:  # it takes longer than all the others together
        checks = tuple(check for check in checks if check is not _periodic)
    found = list(stream.notes)
    for check in checks:
        with step(1 / len(checks)):
            found += check(stream, stats)
    return [finding._replace(stream=stream.name) for finding in found if finding.code not in unwanted]


def _not_real(stream: Stream, stats: Stats) -> Iterator[Finding]:
    if stream.origin in ("emulated", "synthetic"):
        yield Finding("not-measured", "info", f"These delays are {stream.origin}, and say nothing of a real network.")


def _clocks(stream: Stream, stats: Stats) -> Iterator[Finding]:
    yield from (faults := clock_faults(stream))
    if stream.details.get("covers") == "above_floor":
        message = (
            "These are delays above those of the fastest messages, by the sender's own counter. What the fastest took "
            "cannot be seen here."
        ) + " `truelag offset` can measure it." * ("topic" not in stream.details)
        yield Finding("above-floor", "info", message)
    elif stream.kind == "one_way" and stream.error_bound_s is None and all(one.severity == "info" for one in faults):
        message = (
            "If sender and receiver have different clocks, every delay is wrong by their offset, which is unknown."
        )
        yield Finding("unbounded", "info", message)


def _stalls(stream: Stream, stats: Stats) -> Iterator[Finding]:
    stalls = stats["stalls"]
    if stalls and stalls["count"]:
        message = (
            f"{count_of(stalls['count'], 'stall')} took {format_share(stalls['time_share'])} of the time. In the "
            f"worst, the receiver fell {format_duration(stalls['longest_s'])} behind; the usual delay is "
            f"{format_duration(stats['p50_s'])}. A controller has to ride that out on old data."
        )
        yield Finding("stalls", "warning", message)


def _periodic(stream: Stream, stats: Stats) -> Iterator[Finding]:
    yield from periodic_stall(_without_waiting(_while_idle(stream)), stats)


def _without_waiting(stream: Stream) -> Stream:
    """A chain's messages wait for ticks, for longer and shorter as its rates beat. That is no stall."""
    if not stream.has("waiting_ns"):
        return stream
    records = stream.records.copy()
    records["delay_ns"] -= np.where(stream.lost, 0, records["waiting_ns"])
    return with_records(stream, records)


def _while_idle(stream: Stream) -> Stream:
    """A lab's longest phase without load, since the load has a rhythm and a direction of its own."""
    if not stream.has("loaded") or not stream.records["loaded"].any():
        return stream
    idle = stream.records[stream.records["loaded"] == 0]
    return with_records(stream, idle[idle["phase"] == np.bincount(idle["phase"], minlength=1).argmax()])


def _lopsided(run: Run) -> Iterator[Finding]:
    """From kernel to kernel, so that a host which is slow to wake is not taken for the link."""
    for name, forward in run.items():
        link = name.removesuffix("forward_wire")
        if forward.has("low_ns") and link != name and f"{link}back_wire" in run:
            found = one_direction_worse(_while_idle(forward), _while_idle(run[f"{link}back_wire"]))
            yield from (finding._replace(stream=f"{link}rtt") for finding in found)


def _disorder(stream: Stream, stats: Stats) -> Iterator[Finding]:
    if stats["reordered"]:
        message = (
            f"{count_of(stats['reordered'], 'message')} arrived after a newer one. A receiver should compare sequence "
            "numbers, or it will step back in time."
        )
        yield Finding("reordering", "info", message)
    if stats["duplicates"]:
        yield Finding(
            "duplicates", "info", f"{count_of(stats['duplicates'], 'duplicate')} arrived. The first copy counts."
        )


def _closed_loop(stream: Stream, stats: Stats) -> Iterator[Finding]:
    if stats["restored"]:
        message = (
            f"Added {count_of(stats['restored'], 'message')} that the sender would have sent while it waited for "
            "replies. They count in every figure except the number received."
        )
        yield Finding("restored", "info", message)
    elif hidden := hidden_stalls(stream):
        flags = "--closed-loop" if stream.sent_ns is not None else "--closed-loop and --period"
        message = (
            f"The sender seems to have waited for each reply: {count_of(hidden, 'long delay')} stood alone, with no "
            f"late messages behind. Such a log shows a stall as one sample, and hides the tail. If so, add {flags}."
        )
        yield Finding("closed-loop", "warning", message)


def _time_axis(stream: Stream, stats: Stats) -> Iterator[Finding]:
    if stream.sent_ns is None:
        message = (
            "The file has no send times, so age and stalls are unknown. Give the time between messages with --period."
        )
        yield Finding("no-send-times", "info", message)
    elif stats["pauses"] and stats["pauses"]["count"]:
        pauses = f"{count_of(stats['pauses']['count'], 'pause')}, {format_duration(stats['pauses']['total_s'])} in all"
        message = f"The recording has {pauses}, which age, stalls and profiles leave out. "
        if stats["lost"] is None:
            message += "If the sender went on meanwhile, they are outages: log a sequence number, so that they count."
            yield Finding("pauses", "warning", message)
        else:
            yield Finding("pauses", "info", message + "Nothing was sent in them.")


def _unanswered_at_end(stream: Stream, stats: Stats) -> Iterator[Finding]:
    if stream.has("reflector_seq") and stats["count"] and (last := Column.of(stream.lost)[::-1].argmin()) >= LOSS_BURST:
        message = (
            f"The last {last:,} probes had no reply when the recording ended. They count as lost, but may be late."
        )
        yield Finding("unanswered-at-end", "warning", message)


def _short_recording(stream: Stream, stats: Stats) -> Iterator[Finding]:
    if not stats["count"]:
        return
    tail, stalls = stats["intervals"]["p99"], stats["stalls"]["count"] if stats["stalls"] else 0
    if 0 < stalls < MIN_BURSTS:
        why = f"it holds only {count_of(stalls, 'stall')}, and the next may be longer"
    elif tail["high_s"] is not None:
        return
    elif stats["count"] < 299:
        why = "an upper limit for p99 needs 299 independent samples"
    else:
        why = f"its slowest 1% comes from only {count_of(tail['bursts'], 'burst')}, so p99 has no upper limit"
    yield Finding("short-recording", "warning", f"The recording is too short for its tail: {why}. Record for longer.")


def _few_cycles(stream: Stream, stats: Stats) -> Iterator[Finding]:
    if 0 < stats["count"] < (needed := samples_needed(0.99)):
        message = f"With {count_of(stats['count'], 'sample')}, p99 means little: it needs {needed}. Record for longer."
        yield Finding("short-recording", "warning", message)


def _late_sends(stream: Stream, stats: Stats) -> Iterator[Finding]:
    if stats["lost"]:
        message = (
            f"The probe was held up, and left {count_of(stats['lost'], 'message')} unsent. They are not counted as "
            "losses of the link. Is this host overloaded, or was it suspended?"
        )
        yield Finding("unsent", "warning", message)
    if stats["count"] and stats["rate_hz"] and stats["p99_s"] > max(1 / stats["rate_hz"], 0.001):
        message = (
            f"One probe in a hundred left over {format_duration(stats['p99_s'])} late, as this host is busy. Delays "
            "count from the real send time, but rtt includes this host's slowness to wake."
        )
        yield Finding("late-sends", "warning", message)


def _timestamps(stream: Stream, stats: Stats) -> Iterator[Finding]:
    takers = stream.details.get("timestamps", {})
    in_program = [where for point, where in _POINTS.items() if takers.get(point) in ("user", "reflector")]
    if in_program:
        message = (
            f"There are no kernel timestamps of truelag's for {', '.join(in_program)}. The program's own stand in, so "
            "this stream includes some of the hosts' time as well as the network's."
        )
        yield Finding("user-timestamps", "info", message)
    if stream.has("stamped") and stats["count"]:
        counts = stream.arrivals.of(stream.lazy("stamped")).value_counts()
        if fewer := sum(counts.values()) - max(counts.values()):
            message = (
                f"For {count_of(fewer, 'message')} a kernel timestamp was missing, as it is when the reply that "
                "carries it is lost. The program's stands in, which adds some microseconds."
            )
            yield Finding("missing-timestamps", "info", message)


_CHECKS: tuple[Callable[[Stream, Stats], Iterator[Finding]], ...] = (
    _not_real,
    _clocks,
    _stalls,
    _periodic,
    regime_change,
    loss,
    _unanswered_at_end,
    _closed_loop,
    _short_recording,
    _disorder,
    _time_axis,
)
