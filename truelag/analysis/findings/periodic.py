"""Stalls, spikes and outages that recur on a period, and what has such a period."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from truelag.analysis.findings.period_folding import Rhythm, Series, resultant, unaliased
from truelag.analysis.findings.period_from_gaps import spaced_rhythm
from truelag.analysis.findings.period_from_spectrum import steady_rhythm
from truelag.analysis.findings.significance import said
from truelag.analysis.stats.progress import step
from truelag.analysis.stats.summary import Stats
from truelag.core.columns.lazy import Column
from truelag.core.findings import Finding
from truelag.core.stream import Stream
from truelag.core.units import MS, SECOND

_BEACON_NS, _BEACONS = 102.4 * MS, (1, 2, 3, 4, 5, 10)
_BEAT = 100  # messages; only a period within 1% of theirs beats more slowly
_POWER_SAVE = (
    "That fits Wi-Fi beacons, which are 102.4 ms apart, so power save is the likely cause. Try "
    "`iw dev wlan0 set power_save off`."
)
_STARLINK = "If the path crosses Starlink, that is its change of satellite. On Wi-Fi, look for a background scan."
_CAUSES = (  # up to which period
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


def periodic_stall(stream: Stream, stats: Stats) -> Iterator[Finding]:
    if series := Series.of(stream):
        for rhythm in _rhythms(series):
            if not _planned(stream, series, rhythm):
                yield Finding("periodic-stall", "warning", _message(series, rhythm, "chain" not in stream.details))


def _planned(stream: Stream, series: Series, rhythm: Rhythm) -> bool:
    """Whether its bursts are only a lab's phases, which may well be evenly spaced."""
    if not stream.has("phase"):
        return False
    changes = np.append(0, series.sent_ns[stream.lazy("phase").diff().flatnonzero() + 1])
    onsets = series.sent_ns[rhythm.first]
    latest = np.searchsorted(changes, onsets, side="right") - 1
    return len(np.unique(latest)) == len(onsets) and bool(np.median(onsets - changes[latest]) < rhythm.period_ns / 4)


def _rhythms(series: Series) -> Iterator[Rhythm]:
    """At most two: a steady one, and one of greater bursts, such as scans on top of power save."""
    with step(0.3):
        steady = steady_rhythm(series)
    above_ns = 1.2 * float(np.quantile(series.sizes_ns(steady.first, steady.end), 0.75)) if steady else 0
    with step(0.6):
        spaced = spaced_rhythm(series, above_ns)
    if spaced and not (steady and abs(resultant(series.sent_ns[spaced.first], 1 / steady.period_ns)) > 0.95):
        yield spaced
    if steady:
        yield steady


def _message(series: Series, rhythm: Rhythm, is_probed: bool) -> str:
    _, first, end, _ = rhythm
    true_ns = unaliased(series, rhythm)
    period_ns, size_ns = true_ns or rhythm.period_ns, float(np.median(series.sizes_ns(first, end)))
    lost, late = (
        Column.of(flags).astype(np.int64).reduce_runs(np.add, first, end)
        for flags in (series.lost, series.excess_ns > rhythm.level_ns)
    )
    what = f"the delay rises by about {said(size_ns)}"
    if np.median(lost / late) > 0.5:
        what = f"messages are lost for about {said(size_ns)}"
    message = f"Every {_period(period_ns)}, {what}. "
    if len(first) == 3 and period_ns == rhythm.period_ns:
        message += "This rests on only three bursts, alike and evenly spaced: record for longer to be sure. "
    message += _cause(period_ns, size_ns)
    may_beat = series.regular and not true_ns and (size_ns < 1.5 * series.gap_ns or period_ns < _BEAT * series.gap_ns)
    if may_beat and is_probed:
        message += " This may be the beat of a shorter period with the sender's own: probe with --poisson to be sure."
    return message


def _period(period_ns: float) -> str:
    """With a fourth digit where that tells beacons from a timer."""
    return f"{period_ns / MS:.4g} ms" if 100 * MS <= period_ns < SECOND else said(period_ns)


def _cause(period_ns: float, size_ns: float) -> str:
    if any(abs(period_ns / (count * _BEACON_NS) - 1) < 0.004 for count in _BEACONS):
        return _POWER_SAVE
    if abs(period_ns / (15 * SECOND) - 1) < 0.004:
        return _STARLINK
    if size_ns < 10 * MS and period_ns > _CAUSES[1][0]:  # too brief for a visit to another channel
        return "Look for a timed job on either host."
    return next(words for longest, words in _CAUSES if period_ns <= longest).format(rate=SECOND / period_ns)
