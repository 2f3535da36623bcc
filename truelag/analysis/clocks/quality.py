"""A clock's figures, under the keys of `truelag clock --json`. What cannot be known is None."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from truelag.analysis.clocks.daemon_findings import log_findings, track_findings
from truelag.analysis.clocks.series import Series
from truelag.analysis.clocks.stream_findings import clock_faults
from truelag.core.clock_log import LOCKED, OBSERVED, REFERENCE, UNSYNCHRONISED, ClockLog, Sample, Track
from truelag.core.errors import TruelagError
from truelag.core.findings import Finding
from truelag.core.run import Run
from truelag.core.stream import Floats
from truelag.core.units import SECOND
from truelag.timesync.daemons.common import STEP_THRESHOLD_S
from truelag.timesync.daemons.status import Survey
from truelag.timesync.stability import stability

Figures = dict[str, Any]

_PACE = ("rate_hz", "longest_gap_s")


class Quality(NamedTuple):
    log: ClockLog
    main: str  # the clock whose figures stand at the top
    clocks: dict[str, Figures]
    synchronised: bool | None
    findings: list[Finding]

    def to_json(self) -> dict[str, Any]:
        return {
            **self.clocks[self.main],
            "synchronised": self.synchronised,
            "clock": self.main,
            "clocks": self.clocks,
            "format": self.log.format,
            "skipped": self.log.skipped,
            "details": {**self.clocks[self.main]["details"], **self.log.details},
            "findings": [finding._asdict() for finding in self.findings],
        }


def assess(log: ClockLog) -> Quality:
    tracks = {name: track for name, track in log.tracks.items() if track.samples} or log.tracks or {"clock": Track()}
    series = {name: Series.of(track) for name, track in tracks.items()}
    clocks = {name: _figures(track, series[name], log) for name, track in tracks.items()}
    most = max(figures["count"] for figures in clocks.values())
    main = max(clocks, key=lambda name: (clocks[name]["count"], clocks[name]["all"]["count"]))
    if most and not log.chained:  # of sources that were heard about as often, the clock follows the one that it is near
        main = min(
            (name for name in clocks if 2 * clocks[name]["count"] >= most), key=lambda name: clocks[name]["rms_s"]
        )
    # Of a daemon's several sources one is enough. In a chain of daemons, each must hold.
    judged = [name for name in clocks if clocks[name]["state"] != REFERENCE] if log.chained else []
    verdicts = [clocks[name]["synchronised"] for name in judged or clocks]
    synchronised = all(verdicts) if judged else any(verdicts) or clocks[main]["synchronised"]
    findings = [*log.notes, *log_findings(log)]
    if log.format == "run":
        said = {spell.get("synchronised") for spell in log.details["sync"]}
        doubted = any(finding.severity == "warning" for finding in findings)
        synchronised = False if doubted or False in said else True if said == {True} else None
    else:
        for name in judged or [main]:
            found = track_findings(tracks[name], series[name], handed_over=bool(synchronised))
            findings += [finding._replace(stream=name) for finding in found]
    return Quality(log, main, clocks, synchronised, findings)


def assess_run(run: Run) -> Quality:
    """A table's stamps give no offset, but may show that two clocks disagree."""
    if run.clock_log:
        return assess(run.clock_log)
    if not any(stream.error_bound_s is None for stream in run.values()):
        raise TruelagError(
            f"{run.source}: says nothing of two clocks. Give a daemon's log, a capture or a probe's run."
        )
    found = [one._replace(stream=name) for name, stream in run.items() for one in clock_faults(stream)]
    spoilt = any(finding.severity == "warning" for finding in found)
    return assess(ClockLog("table"))._replace(synchronised=False if spoilt else None, findings=found)


def assess_live(found: Survey) -> Quality:
    """One reading of each daemon, under the same keys as a log's."""
    log = ClockLog("live")
    for status in found.all:
        track = log.track(status.daemon if status is found.main or status.daemon != found.main.daemon else "other")
        track.samples = [Sample(None, status.state, status.offset_s, status.delay_s, error_s=status.error_s)]
        track.references = [(None, status.reference)] if status.reference else []
        track.details = {"steers": status.steers, "remark": status.remark} if status.daemon != "kernel" else {}
    clocks = {name: _figures(track, Series.of(track), log) for name, track in log.tracks.items()}
    return Quality(log, found.main.daemon, clocks, found.synchronised, found.findings)


def _figures(track: Track, series: Series, log: ClockLog) -> Figures:
    last = track.samples[-1] if track.samples else Sample(None, UNSYNCHRONISED if log.chained else OBSERVED)
    locked, read = series.locked, ~np.isnan(series.offsets_s)
    used = locked if locked.any() else read
    summarised = bool(np.any(series.summary))
    near = abs(last.offset_s or 0) <= STEP_THRESHOLD_S
    steady = series.timed and not summarised and log.format != "run"
    return {
        "synchronised": None if last.state in (OBSERVED, REFERENCE) else last.state == LOCKED and near,
        "state": last.state,
        "offset_s": None if last.peak_s is not None else last.offset_s,
        "error_s": last.error_s,
        **_offsets(series.offsets_s[locked], series.peaks_s[locked], summarised),
        "all": _offsets(series.offsets_s[read], series.peaks_s[read], summarised),
        "duration_s": int(series.times_ns[-1] - series.times_ns[0]) / SECOND if series.timed else None,
        **(_pace(series) if log.format != "run" else dict.fromkeys(_PACE)),
        "time_to_lock_s": _time_to_lock(track, series),
        "lock_losses": int(np.count_nonzero(locked[:-1] & ~locked[1:])),
        "grandmaster": track.references[-1][1] if track.references else None,
        "grandmaster_changes": len(track.references) - 1 if track.references else None,
        "path_delay_s": _median(series.delays_s[read]),
        "frequency_ppm": _median(series.frequencies_ppm[read]),
        "stability": stability(series.times_ns[used], series.offsets_s[used]) if steady else None,
        "details": track.details,
    }


def _offsets(offsets: Floats, peaks: Floats, summarised: bool) -> Figures:
    figures: Figures = {"count": len(offsets), **dict.fromkeys(("rms_s", "max_abs_s", "mean_s", "p50_s", "p99_abs_s"))}
    if len(offsets):
        figures.update(rms_s=float(np.sqrt(np.mean(offsets**2))), max_abs_s=float(peaks.max()))
    if len(offsets) and not summarised:
        figures.update(mean_s=float(offsets.mean()), p50_s=_median(offsets), p99_abs_s=float(np.quantile(peaks, 0.99)))
    return figures


def _pace(series: Series) -> Figures:
    gaps = np.diff(series.times_ns[~np.isnan(series.offsets_s)])
    if not series.timed or not gaps.any():
        return dict.fromkeys(_PACE)
    return {"rate_hz": SECOND / float(gaps.mean()), "longest_gap_s": int(gaps.max()) / SECOND}


def _time_to_lock(track: Track, series: Series) -> float | None:
    """From the daemon's start, or from the log's if that is not locked yet."""
    if not series.locked.any() or not series.timed:
        return None
    first = int(series.locked.argmax())
    began = track.samples[0].time_ns if track.began_ns is None and first else track.began_ns
    return None if began is None else max(int(series.times_ns[first]) - began, 0) / SECOND


def _median(values: Floats) -> float | None:
    known = values[~np.isnan(values)]
    return float(np.median(known)) if len(known) else None
