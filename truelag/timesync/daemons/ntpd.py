"""Parse `ntpq -p`, loopstats and peerstats, from ntpd and NTPsec.

These give the server's clock minus the host's, so every offset is negated.
"""

from __future__ import annotations

import re
from decimal import Decimal
from typing import Iterable

from truelag.core.clock_log import LOCKING, LOST, REFERENCE, UNSYNCHRONISED, ClockLog, Sample
from truelag.core.units import SECOND, UNITS
from truelag.timesync.daemons.common import NUMBER
from truelag.timesync.sync_state import state_from_offset

_N, _F = NUMBER, r"-?\d{1,12}\.\d{6,}"
_DATED = r"(?P<day>[4-7]\d{4}) (?P<second>\d{1,5}\.\d{3}) "
_LOOP = re.compile(rf"{_DATED}(?P<offset>{_F}) (?P<freq>{_N}) {_F} {_N} \d+")
_PEER = re.compile(
    rf"{_DATED}(?P<source>\S+) (?P<status>[0-9a-f]{{3,4}}) (?P<offset>{_F}) (?P<delay>{_F})(?: {_F}){{1,2}}"
)
_HEADING = r"remote +refid +st t when poll reach"
_DURATION = rf"{_N}(?:[num]?s)?"  # milliseconds, unless NTPsec's `ntpq -u` says otherwise
_ROW = re.compile(
    rf"(?P<source>\S+) +(?P<refid>\S+) +(?P<stratum>\d+) \S +\S+ +\S+ +(?P<reach>[0-7]+) +(?P<delay>{_DURATION}) +"
    rf"(?P<offset>{_DURATION}) +{_DURATION}"
)
SIGNATURE = re.compile("|".join([_HEADING, *(re.sub(r"\?P<\w+>", "?:", row.pattern) for row in (_LOOP, _PEER))]))

_UNIX_EPOCH_MJD = 40587
_SYSTEM_PEER = 6  # the selection code in a peer's status word; 7 is a PPS peer


def read(lines: Iterable[str], log: ClockLog) -> None:
    """Add the samples in these lines to the log, and count the lines that cannot be parsed."""
    log.format = "ntpd"
    tables: list[list[re.Match[str]]] = []
    name = ""  # `ntpq -w` puts a long name on a line of its own
    for line in lines:
        if loop := _LOOP.fullmatch(line):
            offset = -float(loop["offset"])
            log.track("ntpd").samples.append(
                Sample(_time_ns(loop), state_from_offset(offset), offset, None, float(loop["freq"]))
            )
        elif peer := _PEER.fullmatch(line):
            offset, selected = -float(peer["offset"]), int(peer["status"], 16) >> 8 & 7 >= _SYSTEM_PEER
            sample = Sample(
                _time_ns(peer), state_from_offset(offset) if selected else LOCKING, offset, float(peer["delay"]) / 2
            )
            log.track(f"ntpd {peer['source']}").samples.append(sample)
        elif re.match(_HEADING, line):
            tables.append([])
        elif tables and (row := _ROW.fullmatch(f"{name} {line}".strip())):
            tables[-1].append(row)
            name = ""
        elif not line.startswith("=="):
            log.skipped += bool(name) + (" " in line or not tables)
            name = "" if " " in line or not tables else line
    log.skipped += bool(name)
    for rows in tables:
        _add_peer_table(rows, log)


def _time_ns(row: re.Match[str]) -> int:
    return int(((int(row["day"]) - _UNIX_EPOCH_MJD) * 86400 + Decimal(row["second"])) * SECOND)


def _seconds(duration: str) -> float:
    """Convert a duration from ntpq, which is in milliseconds unless it has a unit, to seconds."""
    number = duration.rstrip("nums")
    return float(number) * UNITS[duration[len(number) :] or "ms"] / SECOND


def _add_peer_table(rows: list[re.Match[str]], log: ClockLog) -> None:
    """Add one sample for a table: that of the selected peer, or else of the nearest one that has replied."""
    track = log.track("ntpd")
    track.details["peers"] = len(rows)
    # The mark "o" selects a PPS peer, which has stratum 0. A host name may begin with that letter too.
    selected = [row for row in rows if row["source"][0] == "*" or (row["source"][0] == "o" and row["stratum"] == "0")]
    reachable = [row for row in rows if int(row["reach"], 8) & 0b1111 and row["refid"] != ".LOCL."]
    best = min(
        [row for row in selected if row in reachable] or reachable, key=lambda row: _seconds(row["delay"]), default=None
    )
    if any(row["refid"] == ".LOCL." for row in selected):
        track.samples.append(Sample(None, REFERENCE))
    elif best is None:
        track.samples.append(Sample(None, LOST if selected else UNSYNCHRONISED))
    else:
        offset, delay = -_seconds(best["offset"]), _seconds(best["delay"]) / 2
        if best in selected:
            track.follow(None, best["source"][1:])
        state = state_from_offset(offset) if best in selected else LOCKING
        track.samples.append(Sample(None, state, offset, delay, error_s=abs(offset) + delay))
