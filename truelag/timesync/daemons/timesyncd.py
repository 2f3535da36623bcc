"""Parse `timedatectl timesync-status`, and the one line of plain `timedatectl` that concerns synchronisation."""

from __future__ import annotations

import re
from typing import Iterable

from truelag.core.clock_log import LOCKED, UNSYNCHRONISED, ClockLog, Sample
from truelag.core.units import SECOND, UNITS
from truelag.timesync.sync_state import state_from_offset

SIGNATURE = re.compile(r"Poll interval: .*\(min: |(?:System clock|NTP) synchronized: ")

_PART = r"(\d{1,12}(?:\.\d+)?)(y|month|w|d|h|min|s|ms|us|μs|µs)"
_DURATION = re.compile(rf"([-+]?)((?:{_PART} ?)+|0)(?: ?\(.*\))?")
_SECONDS = {
    "y": 31_557_600.0,
    "month": 2_629_800.0,
    "w": 604_800.0,
    **{unit: ns / SECOND for unit, ns in UNITS.items()},
}


def read(lines: Iterable[str], log: ClockLog) -> None:
    """Add the samples in these lines to the log, and count the lines that cannot be parsed."""
    log.format = "timedatectl"
    blocks: list[dict[str, str]] = [{}]
    for line in lines:
        label, colon, value = line.partition(": ")
        if not colon or (label in ("Offset", "Delay", "Root distance") and not _DURATION.fullmatch(value)):
            log.skipped += 1
            continue
        if label in blocks[-1]:
            blocks.append({})
        blocks[-1][label] = value
    for block in blocks:
        if "Offset" in block:
            offset = -_seconds(block["Offset"])
            delay = _seconds(block["Delay"]) / 2 if "Delay" in block else None
            error = None if delay is None else abs(offset) + delay + _seconds(block.get("Root distance", "0"))
            track = log.track("systemd-timesyncd")
            track.samples.append(Sample(None, state_from_offset(offset), offset, delay, error_s=error))
            track.follow(None, block.get("Server", "unknown"))
        elif block.get("Packet count") == "0":
            log.track("systemd-timesyncd").samples.append(Sample(None, UNSYNCHRONISED))
        elif answer := block.get("System clock synchronized") or block.get("NTP synchronized"):
            log.track("kernel").samples.append(Sample(None, LOCKED if answer == "yes" else UNSYNCHRONISED))


def _seconds(text: str) -> float:
    """Convert a systemd time span, such as `-1min 2.5s`, to seconds."""
    duration = _DURATION.fullmatch(text)
    assert duration is not None
    size = sum(float(number) * _SECONDS[unit] for number, unit in re.findall(_PART + r"\b", duration[2]))
    return -size if duration[1] == "-" else size
