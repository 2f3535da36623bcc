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
_DATE = r"[12]\d{3}-(?:0[1-9]|1[0-2])-[0-3]\d[ T]\d\d:\d\d:\d\d"
_N, _SEP = NUMBER, r'[",; ]+'  # commas, or what a spreadsheet has made of them
# ptpd 2.3.1 prints the nanoseconds of a Unix time without leading zeros, so they are read as an integer.
_ROW = re.compile(
    rf"(?:(?P<date>{_DATE})[.:](?P<us>\d{{6}})|^(?P<unix>\d{{1,10}})\.(?P<ns>\d{{1,9}})){_SEP}(?P<state>{_STATE})"
    rf"(?:{_SEP}[\d.]+{_SEP}(?P=state))?(?:{_SEP}|$)(?P<values>.*)"
)
_VALUES = re.compile(
    rf"(?P<master>[0-9a-f:]+)(?:\(.*?\))?(?:/\d+)?{_SEP}(?P<delay>{_N}){_SEP}(?P<offset>{_N})(?:{_SEP}{_N}){{2}}{_SEP}"
    rf"(?P<drift>{_N}){_SEP}(?:\d+{_SEP})?(?P<packet>[A-Z])\b"
)
_ANY_HEADING = r"One Way Delay.*Offset From Master|Offset From Master.*One Way Delay"
_HEADING = re.compile(_SEP.join(("State", "Clock ID", "One Way Delay", "Offset From Master")), re.IGNORECASE)
_MESSAGE = re.compile(r"ptpd2?\[\d+\]\.\S+ \(\w+\)")
SIGNATURE = re.compile(rf"(?i){_ANY_HEADING}|{_MESSAGE.pattern}|\d{_SEP}slv{_SEP}[0-9a-f:]{{12}}")


def read(lines: Iterable[str], log: ClockLog) -> None:
    """Add the samples in these lines to the log, and count the lines that cannot be parsed."""
    log.format = "ptpd"
    track, has_usual_columns = log.track("ptpd"), True
    for line in lines:
        row = _ROW.search(line)
        if row is None and re.search(_ANY_HEADING, line, re.IGNORECASE):
            has_usual_columns = bool(_HEADING.search(line))
        elif row is None or not has_usual_columns:
            log.skipped += not _MESSAGE.search(line)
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
    track.follow(time_ns, values["master"])
    if values["packet"] == "I":
        track.samples.append(Sample(time_ns, LOCKING))
    elif values["packet"] == "S":
        offset, delay = float(values["offset"]), float(values["delay"])
        state = state_from_offset(offset) if delay else LOCKING  # until the path is measured, the offset includes it
        track.samples.append(Sample(time_ns, state, offset, delay or None, float(values["drift"]) / 1e3))
