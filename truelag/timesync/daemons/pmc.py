"""Parse pmc's responses, from one or many clocks, queried once or polled.

A line like `# 1700000000.5` gives the time of the responses after it.
"""

from __future__ import annotations

import re
from decimal import Decimal
from typing import Iterable

from truelag.core.clock_log import LOCKING, LOST, OBSERVED, REFERENCE, UNSYNCHRONISED, ClockLog, Sample, Track
from truelag.core.units import SECOND
from truelag.timesync.daemons.common import NUMBER
from truelag.timesync.sync_state import state_from_offset

SIGNATURE = re.compile(r"seq \d+ RESPONSE MANAGEMENT|sending: GET ")
QUERIES = ("GET TIME_STATUS_NP", "GET PORT_DATA_SET", "GET CURRENT_DATA_SET")

_RESPONSE = re.compile(r"(?P<clock>[0-9a-f.]{18})-(?P<port>\d+) seq \d+ RESPONSE (?:MANAGEMENT\S*) ?(?P<what>\S*)")
_FIELD = re.compile(r"(?P<key>[A-Za-z][\w.]*) +(?P<value>\S+(?: \S+)?)")
_TIME = re.compile(r"(?:# *)?(\d{9,10}(?:\.\d+)?)")
_NUMBERS = ("master_offset", "ingress_time", "offsetFromMaster", "meanPathDelay", "peerMeanPathDelay", "stepsRemoved")


class _Poll:
    """Collect one clock's responses to one round of queries."""

    def __init__(self, time_ns: int | None) -> None:
        self.time_ns = time_ns
        self.answered: set[tuple[str, str]] = set()
        self.fields: dict[str, str] = {}
        self.ports: set[str] = set()


def read(lines: Iterable[str], log: ClockLog) -> None:
    """Add a track for each clock in these lines to the log, and count the lines that cannot be parsed."""
    log.format = "pmc"
    polls: dict[str, list[_Poll]] = {}
    time_ns, current = None, None
    for line in lines:
        if response := _RESPONSE.match(line):
            known = polls.setdefault(response["clock"], [])
            answer = response["port"], response["what"]
            if not known or known[-1].time_ns != time_ns or answer in known[-1].answered:
                known.append(_Poll(time_ns))
            current = known[-1]
            current.answered.add(answer)
        elif dated := _TIME.fullmatch(line):
            time_ns = int(Decimal(dated[1]) * SECOND)
        elif current and (field := _FIELD.fullmatch(line)) and _is_well_formed(field["key"], field["value"]):
            current.fields[field["key"]] = field["value"]
            if field["key"] == "portState":
                current.ports.add(field["value"])
        elif not line.startswith(("sending: ", "#")):
            log.skipped += 1
            current = None  # the line may have been the heading of another clock's response
    for clock, known in polls.items():
        for before, poll in zip(known, known[1:]):
            poll.ports = poll.ports or before.ports  # the last poll may be truncated
        for poll in known:
            _add_sample(clock, poll, log.track(clock))


def _is_well_formed(key: str, value: str) -> bool:
    return key not in _NUMBERS or bool(re.fullmatch(NUMBER, value))


def _add_sample(clock: str, poll: _Poll, track: Track) -> None:
    """Add the sample that one poll of a clock gives, if it holds an offset or a port state."""
    fields, ports = poll.fields, poll.ports
    number = {key: float(fields[key]) for key in _NUMBERS if key in fields}
    offset = number.get("master_offset", number.get("offsetFromMaster"))
    if offset is None and not ports:
        return
    master = fields.get("gmIdentity") or fields.get("grandmasterIdentity")
    is_grandmaster = master == clock or fields.get("gmPresent") == "false" or number.get("stepsRemoved") == 0
    # When the master dies, gmPresent stays true and the offset freezes. The port state and ingress_time show it.
    follows = bool(ports & {"SLAVE", "UNCALIBRATED"}) if ports else not is_grandmaster
    if follows and number.get("ingress_time") != 0 and offset is not None:
        offset_state = OBSERVED if not ports and "ingress_time" not in number else state_from_offset(offset / 1e9)
        delay = number.get("meanPathDelay") or number.get("peerMeanPathDelay")
        state = LOCKING if ports and "SLAVE" not in ports else offset_state
        error = None if delay is None else (abs(offset) + abs(delay)) / 1e9
        track.samples.append(Sample(poll.time_ns, state, offset / 1e9, delay and delay / 1e9, error_s=error))
        if master:
            track.follow(poll.time_ns, master)
        return
    if follows and ports:
        state = LOCKING if "ingress_time" in number else OBSERVED
    elif offset or track.references or (master and not is_grandmaster):
        state = LOST
    else:
        state = REFERENCE if not ports or ports & {"MASTER", "GRAND_MASTER"} else UNSYNCHRONISED
    track.samples.append(Sample(poll.time_ns, state))
