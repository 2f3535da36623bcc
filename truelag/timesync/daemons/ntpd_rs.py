"""Parse the status of ntpd-rs, as `ntp-ctl status -f prometheus` and its metrics exporter print it.

It gives each source's clock minus the host's, so every offset is negated. It does not say which sources it follows.
"""

from __future__ import annotations

import re
from typing import Iterable, Mapping

from truelag.core.clock_log import LOCKING, LOST, REFERENCE, UNSYNCHRONISED, ClockLog, Sample
from truelag.timesync.daemons.common import NUMBER
from truelag.timesync.sync_state import state_from_offset

SIGNATURE = re.compile(r"(?m)^ntp_system_stratum \d")

_METRIC = re.compile(rf"ntp_(?P<name>\w+?)(?:_seconds)?(?:\{{(?P<labels>.*)\}})? (?P<value>{NUMBER})")
_SYSTEM_KEYS = {"system_stratum", "system_leap_indicator", "system_root_delay", "system_root_dispersion"}
_SOURCE_KEYS = {"source_offset", "source_delay", "source_unanswered_polls"}
_UNSYNCHRONISED_STRATUM, _UNKNOWN_LEAP = 16, 3
_MAX_UNANSWERED = 3  # as for ntpd, a source is lost after four polls
_UNMEASURED_S = 2**31 - 1  # a source that has no sample yet shows the largest delay

_Reading = Mapping[str, Mapping[str, float]]  # the values by their labels, which are empty for the system's own


def read(lines: Iterable[str], log: ClockLog) -> None:
    """Add a sample to the log for each status in these lines, and count the lines that cannot be parsed."""
    log.format = "ntpd-rs"
    readings: list[dict[str, dict[str, float]]] = [{}]
    for line in lines:
        if line == "# EOF":
            readings.append({})
        elif metric := _METRIC.fullmatch(line):
            readings[-1].setdefault(metric["labels"] or "", {})[metric["name"]] = float(metric["value"])
        elif not line.startswith("#"):
            log.skipped += 1
    for reading in readings[:-1]:  # one without its end may lack sources
        if reading.get("", {}).keys() >= _SYSTEM_KEYS:
            _add_reading(reading, log)
    log.skipped += sum(map(len, readings[-1].values()))


def _add_reading(reading: _Reading, log: ClockLog) -> None:
    """Add one sample. Its offset is that of the answering source at the median distance, so no falseticker sets it."""
    system, track = reading[""], log.track("ntpd-rs")
    sources = {labels: values for labels, values in reading.items() if values.keys() >= _SOURCE_KEYS}
    answering = [
        source
        for source in sources.values()
        if source["source_unanswered_polls"] <= _MAX_UNANSWERED and source["source_delay"] < _UNMEASURED_S
    ]
    has_locked = system["system_stratum"] < _UNSYNCHRONISED_STRATUM and system["system_leap_indicator"] < _UNKNOWN_LEAP
    if not answering:
        has_followed = sources or system["system_root_delay"]
        track.samples.append(Sample(None, UNSYNCHRONISED if not has_locked else LOST if has_followed else REFERENCE))
        return
    median = sorted(answering, key=lambda source: abs(source["source_offset"]))[len(answering) // 2]
    offset, delay = -median["source_offset"], median["source_delay"] / 2
    if not has_locked:
        track.samples.append(Sample(None, LOCKING, offset, delay))
        return
    error = abs(offset) + abs(system["system_root_dispersion"]) + abs(system["system_root_delay"]) / 2
    track.samples.append(Sample(None, state_from_offset(offset), offset, delay, error_s=error))
    names = {name for labels in sources for name in re.findall(r'\bname="([^"]*)"', labels)}
    track.follow(None, ", ".join(sorted(names)) or "unknown")
