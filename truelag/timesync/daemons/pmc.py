"""pmc's answers, from one or many clocks, once or polled. A line like `# 1700000000.5` dates those after it."""

from __future__ import annotations

import re
from decimal import Decimal
from typing import Iterable

from truelag.core.clock_log import LOCKING, LOST, OBSERVED, REFERENCE, UNSYNCHRONISED, ClockLog, Sample, Track
from truelag.core.units import SECOND
from truelag.timesync.daemons.common import NUMBER
from truelag.timesync.sync_state import state_from_offset

SIGNATURE = re.compile(r"seq \d+ RESPONSE MANAGEMENT|sending: GET ")
QUESTIONS = ("GET TIME_STATUS_NP", "GET PORT_DATA_SET", "GET CURRENT_DATA_SET")

_RESPONSE = re.compile(r"(?P<clock>[0-9a-f.]{18})-(?P<port>\d+) seq \d+ RESPONSE (?:MANAGEMENT\S*) ?(?P<what>\S*)")
_FIELD = re.compile(r"(?P<key>[A-Za-z][\w.]*) +(?P<value>\S+(?: \S+)?)")
_TIME = re.compile(r"(?:# *)?(\d{9,10}(?:\.\d+)?)")
_NUMBERS = ("master_offset", "ingress_time", "offsetFromMaster", "meanPathDelay", "peerMeanPathDelay", "stepsRemoved")


class _Round:
    """One clock's answers to one round of questions."""

    def __init__(self, time_ns: int | None) -> None:
        self.time_ns = time_ns
        self.answered: set[tuple[str, str]] = set()
        self.fields: dict[str, str] = {}
        self.ports: set[str] = set()


def read(lines: Iterable[str], log: ClockLog) -> None:
    log.format = "pmc"
    rounds: dict[str, list[_Round]] = {}
    time_ns, current = None, None
    for line in lines:
        if response := _RESPONSE.match(line):
            known = rounds.setdefault(response["clock"], [])
            answer = response["port"], response["what"]
            if not known or known[-1].time_ns != time_ns or answer in known[-1].answered:
                known.append(_Round(time_ns))
            current = known[-1]
            current.answered.add(answer)
        elif dated := _TIME.fullmatch(line):
            time_ns = int(Decimal(dated[1]) * SECOND)
        elif current and (field := _FIELD.fullmatch(line)) and _well_formed(field["key"], field["value"]):
            current.fields[field["key"]] = field["value"]
            if field["key"] == "portState":
                current.ports.add(field["value"])
        elif not line.startswith(("sending: ", "#")):
            log.skipped += 1
            current = None  # it may have been the heading of another clock's answer
    for clock, known in rounds.items():
        for before, answers in zip(known, known[1:]):
            answers.ports = answers.ports or before.ports  # as in a last round that is cut off
        for answers in known:
            _add(clock, answers, log.track(clock))


def _well_formed(key: str, value: str) -> bool:
    return key not in _NUMBERS or bool(re.fullmatch(NUMBER, value))


def _add(clock: str, answers: _Round, track: Track) -> None:
    fields, ports = answers.fields, answers.ports
    number = {key: float(fields[key]) for key in _NUMBERS if key in fields}
    offset = number.get("master_offset", number.get("offsetFromMaster"))
    if offset is None and not ports:
        return
    master = fields.get("gmIdentity") or fields.get("grandmasterIdentity")
    leads = master == clock or fields.get("gmPresent") == "false" or number.get("stepsRemoved") == 0
    # When the master dies, gmPresent stays true and the offset freezes. The port's state and ingress_time tell.
    follows = bool(ports & {"SLAVE", "UNCALIBRATED"}) if ports else not leads
    if follows and number.get("ingress_time") != 0 and offset is not None:
        unsure = OBSERVED if not ports and "ingress_time" not in number else state_from_offset(offset / 1e9)
        delay = number.get("meanPathDelay") or number.get("peerMeanPathDelay")
        state = LOCKING if ports and "SLAVE" not in ports else unsure
        error = None if delay is None else (abs(offset) + abs(delay)) / 1e9
        track.samples.append(Sample(answers.time_ns, state, offset / 1e9, delay and delay / 1e9, error_s=error))
        if master:
            track.follow(answers.time_ns, master)
        return
    if follows and ports:
        state = LOCKING if "ingress_time" in number else OBSERVED
    elif offset or track.references or (master and not leads):
        state = LOST
    else:
        state = REFERENCE if not ports or ports & {"MASTER", "GRAND_MASTER"} else UNSYNCHRONISED
    track.samples.append(Sample(answers.time_ns, state))
