"""Format a clock's statistics as labelled text, and its verdict as a sentence."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence

from truelag.analysis.clocks.quality import ClockStats, Quality
from truelag.analysis.report.formatting.streams import Cells
from truelag.core.clock_log import OBSERVED, UNREADABLE, MessageStats, SyncInterval
from truelag.core.stream_info import ClockSummary
from truelag.core.units import format_duration
from truelag.timesync.stability import Stability, StabilityPoint


def _format_offset(clock: ClockSummary) -> str:
    """Return an estimated offset, with the distance to the farther of its bounds."""
    offset, low, high = clock["offset_s"], clock["offset_low_s"], clock["offset_high_s"]
    return f"{format_duration(offset)} ± {format_duration(max(high - offset, offset - low))}"


def clock_verdict(quality: Quality) -> str:
    """Return the sentence that says whether, and how well, a source's clocks are synchronised."""
    stats = quality.clocks[quality.main]
    if quality.log.format == "run":
        if "offset_s" in quality.log.details:
            return f"At the end, the remote clock minus this host's was {_format_offset(quality.log.details)}."
        pairs = (f"{name}, {_format_offset(track.details)}" for name, track in quality.log.tracks.items())
        return f"At the end, each clock's offset was: {'; '.join(pairs)}."
    if quality.log.format == "table":
        looks = "show that two clocks disagree" if quality.synchronised is False else "show no sign of wrong clocks"
        return f"The timestamps {looks}. They cannot show the offset itself: `truelag probe` does."
    if quality.synchronised is None and quality.log.is_mostly_unread:
        return "Too little of this log was understood to tell whether the clock is locked."
    if quality.synchronised is None:
        known = "the reference for other clocks" if stats["state"] != OBSERVED else None
        return f"This clock is {known}." if known else "This source does not show whether a clock is locked."
    if not quality.synchronised:
        return "Not known to be synchronised." if stats["state"] == UNREADABLE else "Not synchronised."
    if stats["count"] > 1:
        spread = f"{format_duration(stats['rms_s'])} RMS and {format_duration(stats['max_abs_s'])} at worst"
        return f"Synchronised: by the daemon's own measure, {spread} while locked."
    error = stats["error_s"]
    return f"Synchronised, says {quality.main}" + ("." if error is None else f", to within {format_duration(error)}.")


def clock_cells(stats: ClockStats) -> Cells:
    """Return the known statistics of a clock, as text."""
    all_samples = stats["all"]
    cells = {"state": stats["state"]}
    is_single_reading = all_samples["count"] <= 1
    if not is_single_reading:
        locked = "" if stats["state"] == OBSERVED else f"{stats['count']:,} locked, of "
        cells["samples"] = f"{locked}{all_samples['count']:,}"
    durations = {
        "latest offset": stats["offset_s"],
        "error at most": stats["error_s"],
        "offset RMS": None if is_single_reading else stats["rms_s"],
        "offset p99": None if is_single_reading else stats["p99_abs_s"],
        "offset max": None if is_single_reading else stats["max_abs_s"],
        "offset mean": None if is_single_reading else stats["mean_s"],
        "path delay": stats["path_delay_s"],
        "time to lock": None if is_single_reading else stats["time_to_lock_s"],
        "duration": None if is_single_reading else stats["duration_s"],
        "longest gap": None if is_single_reading else stats["longest_gap_s"],
    }
    cells |= {label: format_duration(seconds) for label, seconds in durations.items() if seconds is not None}
    if not all_samples["count"]:
        cells["latest offset"] = "unknown"
    elif not is_single_reading and not stats["count"]:
        cells["unlocked RMS, max"] = (
            f"{format_duration(all_samples['rms_s'])}, {format_duration(all_samples['max_abs_s'])}"
        )
    if stats["rate_hz"]:
        cells["rate"] = f"{stats['rate_hz']:.3g} Hz"
    if stats["frequency_ppm"] is not None:
        cells["frequency"] = f"{stats['frequency_ppm']:+.3f} ppm"
    if stats["lock_losses"]:
        cells["lock lost"] = f"{stats['lock_losses']:,}×"
    if stats["grandmaster"]:
        cells["follows"] = stats["grandmaster"]
        if not is_single_reading:
            cells["changes of master"] = f"{stats['grandmaster_changes']:,}"
    if "steers" in stats["details"]:
        cells["steers the clock"] = "yes" if stats["details"]["steers"] else "no"
    return cells | _stability_cells(stats["stability"]) if stats["stability"] else cells


def _stability_cells(stability: Stability) -> Cells:
    """Return the Allan deviation, TDEV and MTIE at the shortest and the longest averaging time."""
    curves: list[tuple[str, list[StabilityPoint], Callable[[float], str]]] = [
        ("Allan deviation", stability["oadev"], "{:.2g}".format),
        ("TDEV", stability["tdev"], format_duration),
        ("MTIE", stability["mtie"], format_duration),
    ]
    return {
        f"{name}, {format_duration(point['tau_s'])}": format_value(point["value"])
        for name, curve, format_value in curves
        for point in (curve[0], curve[-1])
    }


def sync_interval_columns(intervals: Sequence[SyncInterval]) -> dict[str, Cells]:
    """Return the daemon and the state of a run's own host, as columns by title with cells by start time."""
    return {
        "daemon": {str(one.get("from")): str(one.get("daemon")) for one in intervals},
        "state": {str(one.get("from")): str(one.get("state")) for one in intervals},
    }


def message_columns(messages: Mapping[str, MessageStats]) -> dict[str, Cells]:
    """Return the statistics of a capture's messages, as columns by title with cells by kind of message."""
    timed = {kind: one for kind, one in messages.items() if one["rate_hz"]}
    return {
        "count": {
            kind: f"{one['count']:,}" + (f", {one['missed']:,} missed" if one["missed"] else "")
            for kind, one in messages.items()
        },
        "rate": {kind: f"{one['rate_hz']:.3g} Hz" for kind, one in timed.items()},
        "longest gap": {kind: format_duration(one["longest_gap_s"]) for kind, one in timed.items()},
    }
