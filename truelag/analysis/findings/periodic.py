"""Check a stream for stalls, spikes and outages that recur on a period, and suggest what has that period."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from truelag.analysis.findings.period_folding import ExcessDelays, Periodicity, resultant, true_period_ns
from truelag.analysis.findings.period_from_gaps import period_from_gaps
from truelag.analysis.findings.period_from_spectrum import period_from_spectrum
from truelag.analysis.findings.planned_delays import without_load, without_waiting
from truelag.analysis.findings.significance import format_ns
from truelag.analysis.stats.progress import step
from truelag.analysis.stats.schema import StreamStats
from truelag.core.columns.lazy import Column
from truelag.core.findings import Finding
from truelag.core.stream import Stream
from truelag.core.units import MS, SECOND

_BEACON_NS, _BEACONS = 102.4 * MS, (1, 2, 3, 4, 5, 10)
_MAX_BEAT = 100  # messages. A slower beat needs a period within 1% of the sender's
_POWER_SAVE = (
    "That fits Wi-Fi beacons, which are 102.4 ms apart, so power save is the likely cause. Try "
    "`iw dev wlan0 set power_save off`."
)
_STARLINK = "If the path crosses Starlink, that is its change of satellite. On Wi-Fi, look for a background scan."
_CAUSES = (  # each with the longest period that it applies to
    (
        250 * MS,
        "Look for what runs at {rate:.3g} Hz: a camera or lidar on this link, a radio's time slots, or a task on "
        "either host. Stop each in turn.",
    ),
    (
        8 * SECOND,
        "Look for a timer with that period: a status or discovery message, a job on either host, or on Wi-Fi a scan. "
        "Stop each in turn.",
    ),
    (
        330 * SECOND,
        "On Wi-Fi the likely cause is a background scan: lock the connection to one access point (BSSID), and turn "
        "off location services. On a cable, look for a timed job.",
    ),
    (float("inf"), "Look for a timed job, or the renewal of a DHCP lease or of Wi-Fi keys, in the hosts' logs."),
)


def check_periodic_stalls(stream: Stream, stats: StreamStats) -> Iterator[Finding]:
    """Report stalls that recur on a period, apart from those that a lab's load or a chain's ticks cause."""
    return find_periodic_stalls(without_waiting(without_load(stream)))


def find_periodic_stalls(stream: Stream) -> Iterator[Finding]:
    """Yield a finding for each period on which a stream's messages are late or lost."""
    if series := ExcessDelays.of(stream):
        for periodicity in _find_periods(series):
            if not _follows_phases(stream, series, periodicity):
                yield Finding("periodic-stall", "warning", _message(series, periodicity, stream.info.chain is None))


def _follows_phases(stream: Stream, series: ExcessDelays, periodicity: Periodicity) -> bool:
    """Return whether the bursts are only a lab's phases, which may well be evenly spaced."""
    if not stream.has("phase"):
        return False
    changes = np.append(0, series.sent_ns[stream.lazy("phase").diff().flatnonzero() + 1])
    onsets = series.sent_ns[periodicity.first]
    latest = np.searchsorted(changes, onsets, side="right") - 1
    return len(np.unique(latest)) == len(onsets) and bool(
        np.median(onsets - changes[latest]) < periodicity.period_ns / 4
    )


def _find_periods(series: ExcessDelays) -> Iterator[Periodicity]:
    """Yield at most two periods: a steady one, and one of higher bursts, such as scans on top of power save."""
    with step(0.3):
        steady = period_from_spectrum(series)
    above_ns = 1.2 * float(np.quantile(series.peaks_ns(steady.first, steady.end), 0.75)) if steady else 0
    with step(0.6):
        spaced = period_from_gaps(series, above_ns)
    if spaced and not (steady and abs(resultant(series.sent_ns[spaced.first], 1 / steady.period_ns)) > 0.95):
        yield spaced
    if steady:
        yield steady


def _message(series: ExcessDelays, periodicity: Periodicity, is_probed: bool) -> str:
    """Return the finding's text. `is_probed` says that the user can choose the send times."""
    _, first, end, _ = periodicity
    true_ns = true_period_ns(series, periodicity)
    period_ns, size_ns = true_ns or periodicity.period_ns, float(np.median(series.peaks_ns(first, end)))
    lost, late = (
        Column.of(flags).astype(np.int64).reduce_runs(np.add, first, end)
        for flags in (series.lost, series.excess_ns > periodicity.level_ns)
    )
    what = f"the delay rises by about {format_ns(size_ns)}"
    if np.median(lost / late) > 0.5:
        what = f"messages are lost for about {format_ns(size_ns)}"
    message = f"Every {_format_period(period_ns)}, {what}. "
    if len(first) == 3 and period_ns == periodicity.period_ns:
        message += "This rests on only three bursts, alike and evenly spaced: record for longer to be sure. "
    message += _suggest_cause(period_ns, size_ns)
    may_beat = (
        series.is_regular and not true_ns and (size_ns < 1.5 * series.gap_ns or period_ns < _MAX_BEAT * series.gap_ns)
    )
    if may_beat and is_probed:
        message += " This may be the beat of a shorter period with the sender's own: probe with --poisson to be sure."
    return message


def _format_period(period_ns: float) -> str:
    """Return a period as text, with a fourth digit where that tells Wi-Fi beacons from a timer."""
    return f"{period_ns / MS:.4g} ms" if 100 * MS <= period_ns < SECOND else format_ns(period_ns)


def _suggest_cause(period_ns: float, size_ns: float) -> str:
    """Return advice on what may cause bursts of this period and size."""
    if any(abs(period_ns / (count * _BEACON_NS) - 1) < 0.004 for count in _BEACONS):
        return _POWER_SAVE
    if abs(period_ns / (15 * SECOND) - 1) < 0.004:
        return _STARLINK
    if size_ns < 10 * MS and period_ns > _CAUSES[1][0]:  # too brief for a visit to another channel
        return "Look for a timed job on either host."
    return next(advice for longest, advice in _CAUSES if period_ns <= longest).format(rate=SECOND / period_ns)
