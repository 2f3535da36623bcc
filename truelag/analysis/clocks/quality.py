"""Compute each clock's statistics, under the keys of `truelag clock --json`. A value that is unknown is None."""

from __future__ import annotations

import math
from typing import NamedTuple, TypedDict, cast

import numpy as np

from truelag.analysis.clocks.daemon_findings import log_findings, track_findings
from truelag.analysis.clocks.series import Series
from truelag.analysis.clocks.stream_findings import clock_faults
from truelag.core.clock_log import (
    FALSETICKER,
    OBSERVED,
    REFERENCE,
    UNSYNCHRONISED,
    ClockLog,
    LogDetails,
    Sample,
    Track,
    TrackDetails,
)
from truelag.core.errors import TruelagError
from truelag.core.findings import Finding, FindingJson
from truelag.core.run import Run
from truelag.core.stream import ClockTrust, Floats
from truelag.core.units import SECOND
from truelag.timesync.daemons.status import Survey
from truelag.timesync.stability import Stability, stability
from truelag.timesync.sync_state import KERNEL, is_synchronised, synchronised_throughout

_NTP_FORMATS = ("chrony", "ntpd", "ntpd-rs", "timedatectl")


class OffsetStats(TypedDict):
    """Summarise the offsets of `count` samples. Summary lines give only `rms_s` and `max_abs_s`."""

    count: int
    rms_s: float | None
    max_abs_s: float | None
    mean_s: float | None
    p50_s: float | None
    p99_abs_s: float | None


class _CommonStats(OffsetStats):
    """Hold the keys that each clock shares with the top level. Those of `OffsetStats` cover the locked samples."""

    synchronised: bool | None
    state: str
    offset_s: float | None
    error_s: float | None
    all: OffsetStats  # over every sample that has an offset
    duration_s: float | None
    rate_hz: float | None
    longest_gap_s: float | None
    time_to_lock_s: float | None
    lock_losses: int
    grandmaster: str | None
    grandmaster_changes: int | None
    path_delay_s: float | None
    frequency_ppm: float | None
    stability: Stability | None


class ClockStats(_CommonStats):
    """Hold one clock's statistics."""

    details: TrackDetails


class MergedDetails(TrackDetails, LogDetails):
    """Hold the details of the main clock together with those of the whole source."""


class QualityJson(_CommonStats):
    """Describe the output of `truelag clock --json`: the main clock's statistics, and those of the whole source."""

    details: MergedDetails
    clock: str
    clocks: dict[str, ClockStats]
    format: str
    skipped: int
    findings: list[FindingJson]


class Quality(NamedTuple):
    """Hold the statistics of every clock in a source, with the verdict and the findings."""

    log: ClockLog
    main: str  # the clock whose statistics stand at the top level
    clocks: dict[str, ClockStats]
    synchronised: bool | None
    findings: list[Finding]
    remarks: dict[str, str]  # the daemons' remarks that no finding includes, by clock. Only a live query has any

    def to_json(self) -> QualityJson:
        """Return the output of `truelag clock --json`."""
        main = self.clocks[self.main]
        overall = {
            "synchronised": self.synchronised,
            "clock": self.main,
            "clocks": self.clocks,
            "format": self.log.format,
            "skipped": self.log.skipped,
            "details": {**main["details"], **self.log.details},
            "findings": [finding.to_json() for finding in self.findings],
        }
        return cast(QualityJson, {**main, **overall})


def assess(log: ClockLog) -> Quality:
    """Return the statistics, verdict and findings of the clocks in a log."""
    tracks = {name: track for name, track in log.tracks.items() if track.samples} or log.tracks or {"clock": Track()}
    series = {name: Series.of(track) for name, track in tracks.items()}
    clocks = {name: _clock_stats(track, series[name], log) for name, track in tracks.items()}
    main = _main_clock(clocks, log)
    # One of a daemon's several sources is enough. In a cascade of daemons, each must be synchronised.
    required = [name for name in clocks if clocks[name]["state"] != REFERENCE] if log.is_cascade else []
    verdicts = [clocks[name]["synchronised"] for name in required or clocks]
    synchronised = all(verdicts) if required else any(verdicts) or clocks[main]["synchronised"]
    findings = [*log.notes, *log_findings(log)]
    if log.format == "run":
        has_warning = any(finding.is_warning for finding in findings)
        synchronised = False if has_warning else synchronised_throughout(log.details["sync"])
    else:
        is_ntp, is_far_off = log.format in _NTP_FORMATS, False
        for name in required or [main]:
            found = track_findings(tracks[name], series[name], ends_synchronised=bool(synchronised), is_ntp=is_ntp)
            findings += [finding._replace(stream=name) for finding in found]
            if not is_ntp and synchronised and any(finding.code == "clock-offset" for finding in found):
                is_far_off = True  # a PTP daemon stays locked at offsets that only NTP may take for normal
        if synchronised and (is_far_off or log.is_mostly_unread):
            synchronised = False if is_far_off else None
    return Quality(log, main, clocks, synchronised, findings, {})


def assess_run(run: Run) -> Quality:
    """Assess a run's clock log or, if it has none, whether its streams' timestamps show that two clocks disagree."""
    if run.clock_log:
        return assess(run.clock_log)
    if all(stream.clock_trust is ClockTrust.BOUNDED for stream in run.values()):
        raise TruelagError(
            f"{run.source}: says nothing of two clocks. Give a daemon's log, a capture or a probe's run."
        )
    found = [finding._replace(stream=name) for name, stream in run.items() for finding in clock_faults(stream)]
    found += [note._replace(stream=name) for name in run for note in run[name].notes if note.code == "bad-stamps"]
    has_warning = any(finding.is_warning for finding in found)
    return assess(ClockLog("table"))._replace(synchronised=False if has_warning else None, findings=found)


def assess_live(survey: Survey) -> Quality:
    """Return one reading of each daemon on this host, under the same keys as a log's statistics."""
    log = ClockLog("live")
    for status in survey.all:
        track = log.track(status.daemon if status is survey.main or status.daemon != survey.main.daemon else "other")
        track.samples = [Sample(None, status.state, status.offset_s, status.delay_s, error_s=status.error_s)]
        track.references = [(None, status.reference)] if status.reference else []
        track.details = {"steers": status.steers, "remark": status.remark} if status.daemon != KERNEL else {}
    clocks = {name: _clock_stats(track, Series.of(track), log) for name, track in log.tracks.items()}
    remarks = {
        name: remark
        for name, track in log.tracks.items()
        if (remark := track.details.get("remark")) and remark != survey.quoted_remark
    }
    return Quality(log, survey.main.daemon, clocks, survey.synchronised, survey.findings, remarks)


def _main_clock(clocks: dict[str, ClockStats], log: ClockLog) -> str:
    """Return the name of the clock with the most locked samples, or of the source that a daemon follows."""
    max_count = max(stats["count"] for stats in clocks.values())
    if log.is_cascade or not max_count:
        return max(clocks, key=lambda name: _rank(clocks[name]))
    # Among sources that were sampled about equally often, the clock follows the one that it is nearest to.
    frequent = (name for name in clocks if 2 * clocks[name]["count"] >= max_count)
    return min(frequent, key=lambda name: clocks[name]["rms_s"] or 0.0)


def _rank(stats: ClockStats) -> tuple[int, int, bool, float]:
    """Return a key that is greatest for the clock with the most samples, and then for the most credible source."""
    error_s = math.inf if stats["error_s"] is None else stats["error_s"]
    return stats["count"], stats["all"]["count"], stats["state"] != FALSETICKER, -error_s


def _clock_stats(track: Track, series: Series, log: ClockLog) -> ClockStats:
    last = track.samples[-1] if track.samples else Sample(None, UNSYNCHRONISED if log.is_cascade else OBSERVED)
    locked, has_offset = series.locked, ~np.isnan(series.offsets_s)
    used = locked if locked.any() else has_offset
    has_summaries = bool(np.any(series.summary))
    has_sample_times = series.timed and log.format != "run"  # a run's track holds only a selection of its exchanges
    gaps = np.diff(series.times_ns[has_offset])
    has_rate, has_stability = has_sample_times and gaps.any(), has_sample_times and not has_summaries
    return {
        "synchronised": is_synchronised(last.state, last.offset_s),
        "state": last.state,
        "offset_s": None if last.peak_s is not None else last.offset_s,
        "error_s": last.error_s,
        **_offset_stats(series.offsets_s[locked], series.peaks_s[locked], has_summaries),
        "all": _offset_stats(series.offsets_s[has_offset], series.peaks_s[has_offset], has_summaries),
        "duration_s": int(series.times_ns[-1] - series.times_ns[0]) / SECOND if series.timed else None,
        "rate_hz": SECOND / float(gaps.mean()) if has_rate else None,
        "longest_gap_s": int(gaps.max()) / SECOND if has_rate else None,
        "time_to_lock_s": _time_to_lock(track, series),
        "lock_losses": int(np.count_nonzero(locked[:-1] & ~locked[1:])),
        "grandmaster": track.references[-1][1] if track.references else None,
        "grandmaster_changes": len(track.references) - 1 if track.references else None,
        "path_delay_s": _median(series.delays_s[has_offset]),
        "frequency_ppm": _median(series.frequencies_ppm[has_offset]),
        "stability": stability(series.times_ns[used], series.offsets_s[used]) if has_stability else None,
        "details": track.details,
    }


def _offset_stats(offsets_s: Floats, peaks_s: Floats, has_summaries: bool) -> OffsetStats:
    count = len(offsets_s)
    has_distribution = count and not has_summaries
    return {
        "count": count,
        "rms_s": float(np.sqrt(np.mean(offsets_s**2))) if count else None,
        "max_abs_s": float(peaks_s.max()) if count else None,
        "mean_s": float(offsets_s.mean()) if has_distribution else None,
        "p50_s": _median(offsets_s) if has_distribution else None,
        "p99_abs_s": float(np.quantile(peaks_s, 0.99)) if has_distribution else None,
    }


def _time_to_lock(track: Track, series: Series) -> float | None:
    """Return the seconds to the first lock from the daemon's start, or from the start of a log that begins unlocked."""
    if not series.locked.any() or not series.timed:
        return None
    first = int(series.locked.argmax())
    start_ns = track.samples[0].time_ns if track.start_ns is None and first else track.start_ns
    return None if start_ns is None else max(int(series.times_ns[first]) - start_ns, 0) / SECOND


def _median(values: Floats) -> float | None:
    """Return the median of the values that are not NaN, or None if there are none."""
    known = values[~np.isnan(values)]
    return float(np.median(known)) if len(known) else None
