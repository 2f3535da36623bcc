"""Check a recorded control loop as a whole."""

from __future__ import annotations

from collections.abc import Iterator

from truelag.analysis.loops.recorded import RecordedLoop
from truelag.analysis.loops.summary import last_cycle_s, planned_clock_warnings
from truelag.analysis.stats.schema import LoopStats
from truelag.core.columns.lazy import Column
from truelag.core.columns.quantiles import median
from truelag.core.findings import Finding
from truelag.core.units import SECOND, count_of, format_duration, format_share

_RATE_TOLERANCE = 0.05


def has_valid_timing(loop: RecordedLoop, stats: LoopStats) -> bool:
    """Return whether a loop ticked at least twice, with planned times that give its lateness a meaning."""
    return len(loop.periods) > 0 and not planned_clock_warnings(loop.lateness)


def check_ticks(loop: RecordedLoop, stats: LoopStats) -> Iterator[Finding]:
    """Report why a loop has no valid timing. A program that only records marks has no need to tick."""
    if len(loop.periods):
        yield from planned_clock_warnings(loop.lateness)
    elif not stats["marks"]:
        message = f"The loop {loop.name!r} was open, and did not tick twice. Is `tick` called?"
        yield Finding("no-cycles", "warning", message)


def check_last_cycle(loop: RecordedLoop, stats: LoopStats) -> Iterator[Finding]:
    """Report a loop that stayed open long after its last tick."""
    if open_s := last_cycle_s(loop.periods):
        message = (
            f"The loop was open for {format_duration(open_s)} after its last tick, which no period or lateness "
            "holds. If that was no stall, close the loop as soon as it is done."
        )
        yield Finding("long-last-cycle", "warning", message, loop.periods.name)


def check_deadlines(loop: RecordedLoop, stats: LoopStats) -> Iterator[Finding]:
    """Report a loop's missed deadlines, and its worst cycle."""
    missed, cycles = stats["misses"], stats["cycles"]
    if missed["count"]:
        worst = stats["worst_cycles"][0]
        in_a_row = f", up to {missed['longest_run']:,} in a row" if missed["longest_run"] > 1 else ""
        message = (
            f"{missed['count']:,} of {count_of(cycles, 'cycle')} ({format_share(missed['count'] / cycles)}) began over "
            f"{format_duration(missed['deadline_s'])} late{in_a_row}. The worst was cycle {worst['cycle']:,}, due at "
            f"{worst['at_s']:,.3f} s: {format_duration(worst['lateness_s'])} late."
        )
        yield Finding("missed-deadlines", "warning", message, loop.lateness.name)


def check_spike_causes(loop: RecordedLoop, stats: LoopStats) -> Iterator[Finding]:
    """Report each cause that a loop's worst spikes coincided with more often than chance explains."""
    for one in stats["coincidences"]:
        which = "The worst spike" if one["of"] == 1 else f"{one['cycles']} of the {one['of']} worst spikes"
        expected = f"{one['by_chance']:.2g}" if one["by_chance"] >= 0.01 else "under 0.01"
        message = f"{which} coincided with {one['with']}. Chance would give {expected}."
        yield Finding("spike-cause", "info", message, loop.lateness.name)


def check_rate(loop: RecordedLoop, stats: LoopStats) -> Iterator[Finding]:
    """Report a loop whose mean and median periods both differ from the planned one."""
    mean_s, median_s = (statistic(loop.periods.lazy("delay_ns")) / SECOND for statistic in (Column.mean, median))
    if all(abs(period_s / loop.period_s - 1) > _RATE_TOLERANCE for period_s in (mean_s, median_s)):
        message = (
            f"The loop runs at {1 / max(mean_s, 1e-9):,.4g} Hz, and was planned for {1 / loop.period_s:,.4g}. "
            "Check its period, and sleep until an absolute time rather than for an interval."
        )
        yield Finding("off-rate", "warning", message, loop.periods.name)
