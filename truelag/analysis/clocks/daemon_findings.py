"""What a person should know about a daemon's log or a capture. A new finding is a function and a line in `_CHECKS`."""

from __future__ import annotations

from collections.abc import Callable, Iterator

import numpy as np

from truelag.analysis.clocks.series import Series
from truelag.core.clock_log import LOCKED, LOCKING, LOST, OBSERVED, REFERENCE, SILENT, STEPPED, ClockLog, Track
from truelag.core.findings import Finding
from truelag.core.units import SECOND, count_of, format_duration
from truelag.timesync.fitting.convex_hull import Points
from truelag.timesync.fitting.steps_and_drift import TAI_MINUS_UTC_S, find_drift, is_tai_utc
from truelag.timesync.sync_state import STEP_THRESHOLD_S

_FAR_S, _JUMP_S, _LONG_PATH_S = 0.01, 0.001, 0.0005
_FOUGHT_PPM = 5000  # ten times what any oscillator needs


def log_findings(log: ClockLog) -> Iterator[Finding]:
    if log.skipped:
        what = count_of(log.skipped, "packet" if log.format == "capture" else "line")
        yield Finding("skipped-lines", "warning", f"Skipped {what}, cut off or garbled. The rest was read.")
    for kind, traffic in log.details.get("messages", {}).items():
        if traffic["missed"]:
            message = (
                f"{count_of(traffic['missed'], f'{kind} message')} never reached the capture, and the longest gap is "
                f"{format_duration(traffic['longest_gap_s'])}. Look for loss on the link, or for a busy sender."
            )
            yield Finding("message-gaps", "warning", message)


def track_findings(track: Track, series: Series, *, ends_synchronised: bool) -> list[Finding]:
    """`handed_over` says that the daemon is synchronised in the end, if by another source than this."""
    checks = _CHECKS if ends_synchronised else (_unlocked, *_CHECKS)
    return [finding for check in checks for finding in check(track, series)]


def _unlocked(track: Track, series: Series) -> Iterator[Finding]:
    state = track.samples[-1].state if track.samples else LOCKING if track.details else OBSERVED
    if state == REFERENCE:
        yield Finding("reference-clock", "info", "This clock is the reference. It follows none, and has no offset.")
    elif state == LOST:
        message = (
            "The daemon lost its master, and the clock has run free since. The last offset that it showed is stale. "
            "Check that the master still runs, and that its packets get here."
        )
        yield Finding("not-synchronised", "warning", message)
    elif state == SILENT:
        message = (
            "The daemon's lines stop long before the log does. If it died, the clock has run free since: restart it."
        )
        yield Finding("not-synchronised", "warning", message)
    elif state not in (LOCKED, OBSERVED):
        how = "is not locked at the end" if series.locked.any() else "never locks"
        hint = "Give it a minute, and see that nothing tells it only to measure, as ptp4l's `free_running 1` does."
        if np.isnan(series.offsets_s).all():
            hint = "It has heard no master: check the address, the domain and the firewall."
        yield Finding("not-synchronised", "warning", f"The clock {how}, so nothing keeps it right. {hint}")


def _offset(track: Track, series: Series) -> Iterator[Finding]:
    recent = series.offsets_s[~np.isnan(series.offsets_s)][-5:]
    if not len(recent) or np.isnan(series.offsets_s[-1]) or abs(series.offsets_s[-1]) < _FAR_S:
        return
    offset = float(np.median(recent))
    side = "from" if series.summary[-1] else "ahead of" if offset > 0 else "behind"
    said = f"The clock is {format_duration(abs(offset))} {side} its reference"
    if is_tai_utc(offset, 1):
        message = (
            f"{said}: one keeps TAI and the other UTC, which are {TAI_MINUS_UTC_S} s apart. Have phc2sys take the UTC "
            "offset from ptp4l, with `-a -r` or `-w`, not `-O 0`, and see that the grandmaster announces it."
        )
        yield Finding("tai-utc", "warning", message)
    elif abs(offset) >= _FAR_S:
        message = (
            f"{said}, and every one-way delay stamped with it is wrong by as much. Have it stepped once, by restarting "
            "its daemon, and keep it synchronised to a master in the lab."
        )
        yield Finding("clock-offset", "warning", message)


def _jumps(track: Track, series: Series) -> Iterator[Finding]:
    """A leap right after a locked sample, far out of the ordinary."""
    locked, peaks = series.locked, series.peaks_s
    least = max(_JUMP_S, 1000 * float(np.median(peaks[locked]))) if locked.any() else np.inf
    leaps = np.flatnonzero(locked[:-1] & (peaks[:-1] < least / 2) & (peaks[1:] >= least)) + 1
    if track.samples and track.samples[-1].state == OBSERVED:  # nothing corrects it, so a true step stays
        leaps = np.array(
            [at for at in leaps if np.median(peaks[at : at + 5]) >= least / 2 and at + 1 < len(peaks)], int
        )
    pulled = [at for at in leaps if np.any(np.abs(series.frequencies_ppm[at : at + 3]) > _FOUGHT_PPM)]
    changed = len(track.references) > 1
    if len(leaps):
        when = format_duration(int(series.times_ns[leaps[0]] - series.times_ns[0]) / SECOND)
        said = f"After {when}, the locked clock jumps by {format_duration(peaks[leaps[0]])}"
        said += f" ({count_of(len(leaps), 'jump')} in all)" if len(leaps) > 1 else ""
    else:
        said = f"The daemon says {count_of(track.external_adjustments, 'time')} that something else moved its clock"
    if track.external_adjustments or (pulled and not changed):
        if pulled:
            extreme = max(series.frequencies_ppm[pulled[0] : pulled[0] + 3], key=abs)
            said += f", and its frequency goes to {extreme / 1e4:+.2g}%"
        message = (
            f"{said}: two daemons steer one clock, here or on the master, unless this host was suspended. Keep one, "
            "and stop the other, most often with `systemctl disable --now systemd-timesyncd` or `chrony`."
        )
        yield Finding("competing-daemons", "warning", message)
    elif len(leaps):
        cause = "its master changed" if changed else "it or its master was stepped, or a message was held up"
        yield Finding("clock-step", "warning", f"{said}: {cause}. Delays stamped across that moment are wrong.")


def _steps(track: Track, series: Series) -> Iterator[Finding]:
    """The daemon's own steps, which it takes before it locks."""
    if not series.locked.any():
        return
    first = int(series.locked.argmax())
    if (size := np.nan_to_num(series.peaks_s[:first]).max(initial=0)) > STEP_THRESHOLD_S:
        how = "stepped" if any(sample.state == STEPPED for sample in track.samples[:first]) else "corrected"
        message = (
            f"The clock started {format_duration(float(size))} off, and was {how} before it locked. The figures are "
            "those of the locked samples. Start a recording only after the lock."
        )
        yield Finding("clock-step", "info", message)


def _drift(track: Track, series: Series) -> Iterator[Finding]:
    free = np.array([sample.state != LOCKED for sample in track.samples], dtype=bool) & ~np.isnan(series.offsets_s)
    if series.timed and free.any() and free[-1]:
        times, offsets = series.times_ns[free], series.offsets_s[free]
        if ppm := find_drift(Points((times - times[0]).astype(float), (offsets - offsets[0]) * SECOND), [], 0):
            message = (
                f"The clock {'gains' if ppm > 0 else 'loses'} {abs(ppm):,.1f} ppm on its reference: nothing steers it."
            )
            yield Finding("clock-drift", "warning", f"{message} Run chrony, or ptp4l with phc2sys.")


def _masters(track: Track, series: Series) -> Iterator[Finding]:
    if len(track.references) > 1:
        names = ", ".join(list(dict.fromkeys(name for _, name in track.references))[:4])
        message = (
            f"The reference changed {count_of(len(track.references) - 1, 'time')}, among {names}. In a lab, give every "
            "host the same one: the lowest `priority1` in PTP, or `prefer` in chrony."
        )
        yield Finding("reference-changed", "info", message)


def _asymmetry(track: Track, series: Series) -> Iterator[Finding]:
    delays = series.delays_s[~np.isnan(series.delays_s)]
    if len(delays) and (delay := float(np.median(delays))) > _LONG_PATH_S:
        message = (
            f"The offset assumes that both ways take {format_duration(delay)}. On a lopsided path, as Wi-Fi often is, "
            "it is wrong by up to that much, and the daemon cannot tell. Synchronise over a cable."
        )
        yield Finding("long-path", "info", message)


_CHECKS: tuple[Callable[[Track, Series], Iterator[Finding]], ...] = (
    _offset,
    _jumps,
    _steps,
    _drift,
    _masters,
    _asymmetry,
)
