"""Parse ptpd's statistics, from its statistics file or from `ptpd -V`, with any of its timestamp formats."""

from __future__ import annotations

import calendar
import re
from typing import Iterable

from truelag.core.clock_log import LOCKING, LOST, REFERENCE, UNSYNCHRONISED, ClockLog, Sample, Track
from truelag.core.units import SECOND
from truelag.timesync.daemons.common import NUMBER
from truelag.timesync.sync_state import state_from_offset

_STATE = r"init|flt|lstn_init|lstn_reset|lstn|pass|uncl|slv|pmst|mst|dsbl"
_DATE = r"[12]\d{3}-(?:0[1-9]|1[0-2])-[0-3]\d \d\d:\d\d:\d\d"
# ptpd 2.3.1 prints the nanoseconds of a Unix time without leading zeros, so they are read as an integer.
_ROW = re.compile(
    rf"(?:(?P<date>{_DATE})[.:](?P<us>\d{{6}})|^(?P<unix>\d{{1,10}})\.(?P<ns>\d{{1,9}})), ?(?P<state>{_STATE})"
    rf"(?:, ?[\d.]+, ?(?P=state))?(?:,|$) ?(?P<values>.*)"
)
_N = NUMBER
_VALUES = re.compile(
    rf"(?P<master>[^,]+), ?(?P<delay>{_N}), ?(?P<offset>{_N}), ?{_N}, ?{_N}, ?(?P<drift>{_N}), ?(?:\d+, ?)?"
    r"(?P<packet>[A-Z])(?:,|$)"
)
_HEADING = r"Timestamp, ?State, ?Clock ID, ?One Way Delay"
_MESSAGE = r"ptpd2?\[\d+\]\.\S+ \(\w+\)"
_NOT_A_ROW = re.compile(rf"(?i){_HEADING}|{_MESSAGE}")
SIGNATURE = re.compile(rf"(?i){_HEADING}|{_MESSAGE}|\d, ?slv, ?[0-9a-f:]{{12}}")


def read(lines: Iterable[str], log: ClockLog) -> None:
    """Add the samples in these lines to the log, and count the lines that cannot be parsed."""
    log.format = "ptpd"
    track = log.track("ptpd")
    for line in lines:
        row = _ROW.search(line)
        if row is None:
            log.skipped += not _NOT_A_ROW.search(line)
        elif row["state"] != "slv":
            _add_state(track, _time_ns(row), row["state"])
        elif values := _VALUES.match(row["values"]):
            _add_offset(track, _time_ns(row), values)
        else:
            log.skipped += 1


def _time_ns(row: re.Match[str]) -> int:
    """Return a row's time. A date is in an unknown time zone, and only differences between times are used."""
    if row["date"] is None:
        return min(int(row["unix"]), 2**32) * SECOND + int(row["ns"])
    return calendar.timegm(tuple(map(int, re.findall(r"\d+", row["date"])))) * SECOND + int(row["us"]) * 1000


def _add_state(track: Track, time_ns: int, state: str) -> None:
    """Add a sample for a port that follows no master. A shutdown says nothing of the clock until then."""
    if not track.samples:
        track.start_ns = time_ns
    if state == "dsbl" and track.samples:
        return
    if track.references and state not in ("init", "lstn_init"):
        track.samples.append(Sample(time_ns, LOST))
    else:
        track.samples.append(Sample(time_ns, REFERENCE if state == "mst" else UNSYNCHRONISED))


def _add_offset(track: Track, time_ns: int, values: re.Match[str]) -> None:
    """Add the offset that a Sync message gave. The rows of other messages repeat it, or show 0 before the first."""
    track.follow(time_ns, values["master"].partition("(")[0])
    if values["packet"] == "I":
        track.samples.append(Sample(time_ns, LOCKING))
    elif values["packet"] == "S":
        offset, delay = float(values["offset"]), float(values["delay"])
        state = state_from_offset(offset) if delay else LOCKING  # until the path is measured, the offset includes it
        track.samples.append(Sample(time_ns, state, offset, delay or None, float(values["drift"]) / 1e3))
