"""Check a recorded control loop as a whole."""

from __future__ import annotations

import functools
from collections.abc import Iterator

from truelag.analysis.loops import hidden_cycles as hiding
from truelag.analysis.loops.overruns import find_overruns
from truelag.analysis.loops.recorded import RecordedLoop
from truelag.analysis.loops.starvation import find_starvation
from truelag.analysis.loops.summary import last_cycle_s, planned_clock_warnings
from truelag.analysis.stats.schema import LoopStats, StreamStats
from truelag.core.columns.lazy import Column, where
from truelag.core.columns.quantiles import median
from truelag.core.findings import Finding
from truelag.core.lab_run import lab_info, probe_name
from truelag.core.stream import Stream
from truelag.core.stream_info import REFERENCE_LOOP
from truelag.core.units import SECOND, count_of, format_duration, format_share

_RATE_TOLERANCE = 0.05
_HARMFUL_MISSES, _HARMFUL_OVERRUNS = 0.02, 0.01  # shares of the cycles
_STALL_S = 0.02  # one cycle that is this late is harmful too
_EXPLAINED = 0.5  # waits for a core that make up this share of the time lost are its cause
_LATE_RATIO = 1.5  # a period this long began a cycle half a period late, which is a loop's default deadline
_BUSY_SHARE = 0.7  # of a host that has no core to spare

_REAL_TIME = "Give the loop a real-time priority (`chrt -f 50 COMMAND`), or a core of its own."
_LOCK_MEMORY = "Allocate the loop's memory before it starts, and lock it with mlockall."
_AFTER_THE_HOST = "The loop waits for a core, so fix that first."
_AFTER_THE_WORK = "Its work does not fit in the period, so fix that first."
_REMEDY_OF_CAUSE = {
    "span": "Shorten the slow span, or move it to another thread.",
    "gc": "Call gc.freeze() once the program has started, and create fewer objects in each cycle.",
    "cpu-wait": _REAL_TIME,
    "preemption": _REAL_TIME,
    "cpu-load": _REAL_TIME,
    "blocking": "Move logging, locks and other blocking calls out of the loop.",
    "major-faults": _LOCK_MEMORY,
    "minor-faults": _LOCK_MEMORY,
    "memory-pressure": "Free some memory on the host.",
    "cpu-stolen": "Run the loop on a physical machine, or give its virtual machine dedicated cores.",
    "cpu-frequency": "Use the performance governor: `truelag doctor` says how.",
}
_NO_CAUSE = "Time the loop's work in spans, and run `truelag reference` to see whether the host alone is as late."
_HOST_ALONE = (
    "This loop does no work, so the host is late. Try --priority 80, and the fixes that `truelag doctor` prints."
)


def has_valid_timing(loop: RecordedLoop, stats: LoopStats) -> bool:
    """Return whether a loop ticked at least twice, with planned times that give its lateness a meaning."""
    return len(loop.periods) > 0 and not planned_clock_warnings(loop.lateness)


def check_ticks(loop: RecordedLoop, stats: LoopStats) -> Iterator[Finding]:
    """Report why a loop has no valid timing. A program that only records marks has no need to tick."""
    if len(loop.periods):
        yield from planned_clock_warnings(loop.lateness)
    elif not stats["marks"]:
        message = f"The loop {loop.name!r} was open, and did not tick twice."
        finding = Finding("no-cycles", "warning", message, title="the loop never ticked")
        yield finding.with_remedy("Call `tick` as each cycle begins.")


def check_last_cycle(loop: RecordedLoop, stats: LoopStats) -> Iterator[Finding]:
    """Report a loop that stayed open long after its last tick."""
    if open_s := last_cycle_s(loop.periods):
        message = (
            f"The loop was open for {format_duration(open_s)} after its last tick, which no period or lateness holds."
        )
        finding = Finding("long-last-cycle", "warning", message, loop.periods.name, title="a long last cycle")
        remedy = "If that was no stall, close the loop as soon as it is done."
        yield finding.with_remedy(remedy).with_impact(open_s, 1 / (len(loop.periods) + 1))


def check_starvation(loop: RecordedLoop, stats: LoopStats) -> Iterator[Finding]:
    """Report a loop whose thread waits for a core, constantly or in bursts."""
    if (found := find_starvation(loop)) is None:
        return
    lab = lab_info(loop.run)
    host = probe.host if lab and (probe := lab.probes.get(probe_name(loop.name))) else "the host"
    waited, duration = (format_duration(ns / SECOND) for ns in (found.waited_ns, found.duration_ns))
    message = f"The loop's thread waited for a core for {waited} of {duration}"
    message += f", in {count_of(found.bursts, 'burst')}" if found.bursts else ""
    message += "." if found.busy_share is None else f", while {host} was {found.busy_share:.0%} busy."
    if stats["worst_cycles"]:
        message += f" Cycles began up to {format_duration(stats['worst_cycles'][0]['lateness_s'])} late."
    remedy = f"Stop other work on {host} (`top` shows it)"
    if found.busy_share is not None and found.busy_share < _BUSY_SHARE:
        remedy = "Other cores had time to spare, so check the loop's pinning (`taskset`) and any container's CPU limit"
    remedy += ", or give the loop a real-time priority (`chrt -f 50 COMMAND`)."
    finding = Finding("host-overloaded", "warning", message, loop.lateness.name, title="the host is overloaded")
    yield finding.with_remedy(remedy).with_impact(found.delay_ns / SECOND, found.share)


def check_deadlines(loop: RecordedLoop, stats: LoopStats) -> Iterator[Finding]:
    """Report a loop's missed deadlines, and its worst cycle. A few short misses, which any host has, are no warning."""
    missed, cycles = stats["misses"], stats["cycles"]
    if not missed["count"]:
        return
    worst, share = stats["worst_cycles"][0], missed["count"] / cycles
    in_a_row = f", up to {missed['longest_run']:,} in a row" if missed["longest_run"] > 1 else ""
    message = (
        f"{missed['count']:,} of {count_of(cycles, 'cycle')} ({format_share(share)}) began over "
        f"{format_duration(missed['deadline_s'])} late{in_a_row}. The worst was cycle {worst['cycle']:,}, due at "
        f"{worst['at_s']:,.3f} s: {format_duration(worst['lateness_s'])} late."
    )
    severity = "warning" if share >= _HARMFUL_MISSES or worst["lateness_s"] >= _STALL_S else "info"
    remedies = (_REMEDY_OF_CAUSE[one["code"]] for one in stats["coincidences"])
    fallback = _HOST_ALONE if loop.name == REFERENCE_LOOP else _NO_CAUSE
    remedy = _AFTER_THE_HOST if find_starvation(loop) else next(remedies, fallback)
    late_s = loop.lateness.lazy("delay_ns") / SECOND
    rms_s = where(late_s > loop.deadline_s, late_s * late_s, 0.0).mean() ** 0.5
    finding = Finding("missed-deadlines", severity, message, loop.lateness.name, title="missed deadlines")
    yield finding.with_remedy(remedy).with_impact(rms_s)


def check_overruns(loop: RecordedLoop, stats: LoopStats) -> Iterator[Finding]:
    """Report cycles whose work ended after the next was due. That is a warning only if the work itself is too long."""
    if not stats["overruns"]["count"] or (found := find_overruns(loop)) is None:
        return
    message = (
        f"In {found.total:,} of {count_of(found.cycles, 'cycle')} ({format_share(found.total / found.cycles)}), the "
        f"work ended after the next cycle was due, by up to {format_duration(found.worst_ns / SECOND)}."
    )
    finding = Finding("overruns", "info", message, loop.lateness.name, title="the loop's work overruns its period")
    starved, longest_s = find_starvation(loop), found.longest_ns / SECOND
    is_harmful = found.long / found.cycles >= _HARMFUL_OVERRUNS or longest_s - loop.period_s >= _STALL_S
    if starved and starved.waited_ns >= _EXPLAINED * found.excess_ns:
        finding = finding.with_remedy(_AFTER_THE_HOST)
    elif found.span is None or not (is_harmful or found.long > found.total / 2):
        finding = finding._replace(message=f"{message} Most of those cycles began late.")
    else:
        span, period = repr(loop.span_name(found.span)), format_duration(loop.period_s)
        message += f" It took up to {format_duration(longest_s)} of a {period} period, mostly in {span}."
        finding = finding._replace(message=message, severity="warning" if is_harmful else "info")
        finding = finding.with_remedy(f"Shorten {span}, move it to another thread, or lengthen the period.")
    yield finding.with_impact(found.rms_ns / SECOND, found.total / found.cycles)


def check_spike_causes(loop: RecordedLoop, stats: LoopStats) -> Iterator[Finding]:
    """Report each cause that a loop's worst spikes coincided with more often than chance explains."""
    for one in stats["coincidences"]:
        which = "The worst spike" if one["of"] == 1 else f"{one['cycles']} of the {one['of']} worst spikes"
        expected = f"{one['by_chance']:.2g}" if one["by_chance"] >= 0.01 else "under 0.01"
        message = f"{which} coincided with {one['with']}. Chance would give {expected}."
        yield Finding("spike-cause", "info", message, loop.lateness.name)


def check_rate(loop: RecordedLoop, stats: LoopStats) -> Iterator[Finding]:
    """Report a loop whose mean and median periods both differ from the planned one.

    That is no warning if another finding has its cause.
    """
    mean_s, median_s = (statistic(loop.periods.lazy("delay_ns")) / SECOND for statistic in (Column.mean, median))
    if all(_is_off(period_s, loop) for period_s in (mean_s, median_s)):
        message = f"The loop runs at {1 / max(mean_s, 1e-9):,.4g} Hz, and was planned for {1 / loop.period_s:,.4g}."
        remedy = _rate_remedy(loop, stats, mean_s)
        severity = "info" if remedy in (_AFTER_THE_HOST, _AFTER_THE_WORK) else "warning"
        finding = Finding("off-rate", severity, message, loop.periods.name, title="the loop runs at the wrong rate")
        yield finding.with_remedy(remedy).with_impact(abs(mean_s - loop.period_s))


def _is_off(period_s: float, loop: RecordedLoop) -> bool:
    return abs(period_s / loop.period_s - 1) > _RATE_TOLERANCE


def _rate_remedy(loop: RecordedLoop, stats: LoopStats, mean_s: float) -> str:
    """Return the remedy for a loop whose mean period is not the planned one, by what explains the difference."""
    lost_ns, starved = (mean_s - loop.period_s) * SECOND * len(loop.periods), find_starvation(loop)
    if lost_ns < 0:
        return "Check the period that the loop was opened with, and that it ticks once in each cycle."
    if starved and starved.waited_ns >= _EXPLAINED * lost_ns:
        return _AFTER_THE_HOST
    overruns = find_overruns(loop)
    if overruns and overruns.long > overruns.cycles / 2:
        return _AFTER_THE_WORK
    if not ((info := loop.lateness.info.loop) and info.is_planned):
        return "Check its period, that its work fits in it, and that it sleeps until an absolute time."
    steps = loop.lateness.lazy("sent_ns").diff()
    if len(steps) and _is_off(step_s := median(steps) / SECOND, loop):
        return f"Its planned times are {format_duration(step_s)} apart. Make each one period after the last."
    return "It cannot keep up with its schedule. Time its work in spans, to see what takes so long."


def check_watched_periods(periods: Stream, stats: StreamStats) -> Iterator[Finding]:
    """Report a watched thread's late cycles: those that were seen, and those that may have left no record."""
    usual_s, longest_s = stats["p50_s"], stats["max_s"]
    if not periods.info.is_watched_thread or usual_s is None or longest_s is None:
        return
    is_starved = any(note.code == "host-overloaded" for note in periods.notes)
    if len(late := periods.delay_ns[periods.delay_ns > _LATE_RATIO * usual_s * SECOND]):
        share = len(late) / len(periods)
        message = (
            f"{len(late):,} of {count_of(len(periods), 'period')} ({format_share(share)}) were over {_LATE_RATIO} "
            f"times the usual {format_duration(usual_s)}. The longest was {format_duration(longest_s)}."
        )
        severity = "warning" if share >= _HARMFUL_MISSES or longest_s - usual_s >= max(_STALL_S, usual_s) else "info"
        remedy = "See in the report whether its `cpu` rose then. If not, it waited: for a core, a lock or a reply."
        finding = Finding("missed-deadlines", severity, message, title="late cycles")
        finding = finding.with_remedy(_AFTER_THE_HOST if is_starved else remedy)
        yield finding.with_impact(float(late.mean()) / SECOND - usual_s, share)
    yield from _check_hidden_cycles(periods, usual_s)


def _check_hidden_cycles(periods: Stream, usual_s: float) -> Iterator[Finding]:
    """Report cycles that may have left no record. That is a warning if they are harmful, or could move a percentile."""
    if (hidden := hiding.hidden_cycles(periods)) is None:
        return
    doubts = []
    for name, share in (("p50", 0.5), ("p99", 0.99)):
        quantile_s = functools.partial(_quantile_s, share)
        (low_s, high_s), seen_s = hiding.value_range(periods, hidden, quantile_s), quantile_s(periods)
        if max(high_s - seen_s, seen_s - low_s) > _RATE_TOLERANCE * low_s:
            doubts.append(f"The true {name} lies between {format_duration(low_s)} and {format_duration(high_s)}.")
    if hidden.stretches:
        message = (
            f"The thread was still awake when its next cycle was due {count_of(hidden.stretches, 'time')}, with up to "
            f"{format_duration(hidden.longest_s)} between wake-ups. A cycle that begins without a sleep leaves no "
            "record, so those periods are left out."
        )
    elif doubts:
        message = f"If the loop catches up after waking late, up to {count_of(hidden.cycles, 'cycle')} left no record."
    else:
        return
    share = hidden.long_cycles / (len(periods) + hidden.long_cycles)
    is_common = share >= _HARMFUL_OVERRUNS and hidden.longest_s > _LATE_RATIO * usual_s
    is_harmful = is_common or hidden.longest_s - 2 * usual_s >= _STALL_S
    severity = "warning" if is_harmful or doubts else "info"
    finding = Finding("hidden-cycles", severity, " ".join((message, *doubts)), title="late cycles left no record")
    remedy = f"Its `cpu` and `preempted` show what kept it awake. {hiding.REMEDY}"
    yield finding.with_remedy(remedy).with_impact(hidden.time_s / max(hidden.stretches, 1) - usual_s, share)


def _quantile_s(share: float, stream: Stream) -> float:
    return float(stream.ranked_ns.quantile(share)) / SECOND
