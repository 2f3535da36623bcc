"""A recorded control loop as a whole: its misses, its worst cycles, and what a person should know of it."""

from __future__ import annotations

import datetime
from collections.abc import Iterator

import numpy as np

from truelag.analysis.loops import spike_causes
from truelag.analysis.stats.summary import Stats, misses
from truelag.core.columns.lazy import Column
from truelag.core.columns.quantiles import median
from truelag.core.findings import Finding
from truelag.core.run import Run
from truelag.core.stream import Stream, iter_releasing
from truelag.core.units import SECOND, count_of, format_duration, format_share

_SHOWN_CYCLES = 5
_OTHER_CLOCK_S = 10
_OFF_RATE = 0.05
_WINDING_UP_S = 0.1


def describe_loops(run: Run) -> dict[str, Stats]:
    """By name, under the keys of `loops` in `truelag stats --json`."""
    streams = (one for one in run.values() if one.kind == "lateness" and f"{one.loop}/period" in run)
    return {one.loop: _describe(run, one.loop, one) for one in iter_releasing(streams, run.values()) if one.loop}


def _describe(run: Run, name: str, lateness: Stream) -> Stats:
    worst = spike_causes.worst_cycles(run, name)
    coincidences, remarks = spike_causes.explain(run, name, worst)
    periods = run[f"{name}/period"]
    start_ns = int(periods.lazy("sent_ns")[0] if len(periods) else worst.end_ns.min(initial=2**62))
    marks = f"{name}:mark:"
    return {
        "period_s": lateness.details["period_s"],
        "cycles": len(lateness),
        "misses": misses(lateness, lateness.details["deadline_s"]),
        "dropped": lateness.details.get("dropped"),
        "marks": {key[len(marks) :]: len(table) for key, table in run.tables.items() if key.startswith(marks)},
        "worst_cycles": [
            {
                "cycle": int(number),
                "at_s": (int(tick_ns - lateness_ns) - start_ns) / SECOND,
                "time": _wall_time(run, name, int(tick_ns - lateness_ns)),
                "lateness_s": int(lateness_ns) / SECOND,
                "coincided_with": said,
            }
            for number, _, tick_ns, lateness_ns, said in zip(*worst, remarks[:_SHOWN_CYCLES])
        ],
        "coincidences": [
            {"code": suspect.code, "with": suspect.words, "cycles": met, "of": top, "by_chance": expected}
            for suspect, met, top, expected in coincidences
        ],
    }


def _wall_time(run: Run, name: str, time_ns: int) -> str | None:
    """For finding the moment in other logs."""
    host = run.tables.get(f"{name}:host")
    if host is None or not len(host):
        return None
    nearest = host[min(int(np.searchsorted(host["time_ns"], time_ns)), len(host) - 1)]
    wall_ns = int(nearest["wall_ns"]) + time_ns - int(nearest["time_ns"])
    return datetime.datetime.fromtimestamp(wall_ns / SECOND, datetime.timezone.utc).isoformat(timespec="milliseconds")


def planned_elsewhere(stream: Stream) -> list[Finding]:
    """Planned times on another clock make every lateness meaningless, and may make it look splendid."""
    if not (stream.loop and stream.kind == "lateness" and len(stream)) or stream.origin == "imported":
        return []
    early_s = -median(stream.lazy("delay_ns")) / SECOND
    if stream.details.get("planned") and stream.details["period_s"] / 2 < early_s < _OTHER_CLOCK_S:
        message = (
            f"Most ticks come {format_duration(early_s)} before their planned time, which hides as much lateness. Give "
            "`tick` the time for which this cycle was planned, and not the next."
        )
        return [Finding("planned-clock", "warning", message, stream.name)]
    nearest_s = int(abs(stream.lazy("delay_ns")).min()) / SECOND
    if nearest_s < max(_OTHER_CLOCK_S, 2 * stream.details["period_s"]):
        return []
    message = (
        f"No tick is within {format_duration(nearest_s)} of its planned time, so that is on another clock or in "
        "another unit. Give nanoseconds on the monotonic clock: time.monotonic_ns(), CLOCK_MONOTONIC or steady_clock."
    )
    return [Finding("planned-clock", "warning", message, stream.name)]


def last_cycle_s(stream: Stream) -> float:
    """How long a loop stayed open after its last tick. 0 if that is no more than winding up may take."""
    seconds = float(stream.details.get("last_cycle_s", 0))
    return seconds if seconds and seconds > _WINDING_UP_S + 2 * stream.details["period_s"] else 0


def loop_findings(run: Run, name: str, loop: Stats) -> Iterator[Finding]:
    lateness, periods = run[f"{name}/lateness"], run[f"{name}/period"]
    if not len(periods):
        if not loop["marks"]:  # a program that only marks has no need to
            message = f"The loop {name!r} was open, and did not tick twice. Is `tick` called?"
            yield Finding("no-cycles", "warning", message)
        return
    if wrong := planned_elsewhere(lateness):
        yield from wrong
        return
    if unfinished_s := last_cycle_s(periods):
        message = (
            f"The loop was open for {format_duration(unfinished_s)} after its last tick, which no period or lateness "
            "holds. If that was no stall, close the loop as soon as it is done."
        )
        yield Finding("long-last-cycle", "warning", message, periods.name)
    if (missed := loop["misses"])["count"]:
        worst = loop["worst_cycles"][0]
        row = f", up to {missed['longest_run']:,} in a row" if missed["longest_run"] > 1 else ""
        message = (
            f"{missed['count']:,} of {count_of(loop['cycles'], 'cycle')} ({format_share(missed['share'])}) began over "
            f"{format_duration(missed['deadline_s'])} late{row}. The worst was cycle {worst['cycle']:,}, due at "
            f"{worst['at_s']:,.3f} s: {format_duration(worst['lateness_s'])} late."
        )
        yield Finding("missed-deadlines", "warning", message, lateness.name)
    for one in loop["coincidences"]:
        which = "The worst spike" if one["of"] == 1 else f"{one['cycles']} of the {one['of']} worst spikes"
        expected = f"{one['by_chance']:.2g}" if one["by_chance"] >= 0.01 else "under 0.01"
        message = f"{which} coincided with {one['with']}. Chance would give {expected}."
        yield Finding("spike-cause", "info", message, lateness.name)
    typical_s = [figure(periods.lazy("delay_ns")) / SECOND for figure in (Column.mean, median)]
    if all(abs(one / loop["period_s"] - 1) > _OFF_RATE for one in typical_s):
        message = (
            f"The loop runs at {1 / max(typical_s[0], 1e-9):,.4g} Hz, and was planned for {1 / loop['period_s']:,.4g}. "
            "Check its period, and sleep until an absolute time rather than for an interval."
        )
        yield Finding("off-rate", "warning", message, periods.name)
