"""Parse chrony's tracking, statistics and measurements logs, and `chronyc tracking` and `sources` as text or CSV."""

from __future__ import annotations

import calendar
import re
from decimal import Decimal
from typing import Callable, Iterable

from truelag.core.clock_log import FALSETICKER, LOCKING, LOST, REFERENCE, UNSYNCHRONISED, ClockLog, Sample
from truelag.core.units import SECOND, UNITS
from truelag.timesync import clock_findings
from truelag.timesync.clock_findings import SourceReading
from truelag.timesync.daemons.common import NUMBER
from truelag.timesync.sync_state import state_from_offset

_N, _E = NUMBER, r"-?\d\.\d+e(?:-\d{2,3}|\+[01]\d)"
_DATED = r"(?P<date>[12]\d{3}-(?:0[1-9]|1[0-2])-[0-3]\d \d\d:\d\d:\d\d) (?P<source>\S+) +"
_TRACKING_LOG = re.compile(
    rf"{_DATED}\d+ +(?P<freq>{_N}) +{_N} +(?P<offset>{_E}) (?P<leap>[N+?-]) +\d+ +{_E}"
    rf"(?: +{_E}(?: +(?P<delay>{_E}) +(?P<dispersion>{_E}) +{_E})?)?"
)
_STATISTICS_LOG = re.compile(rf"{_DATED}{_E} +(?P<offset>{_E})(?: +{_E}){{4}}(?: +\d+){{3}}(?: +{_N})?")
_MEASUREMENTS_LOG = re.compile(
    rf"{_DATED}[N+?-] +\d+ (?P<tests>[01]{{3}} [01]{{3}} [01]{{4}})(?: +{_N}){{3}} +(?P<offset>{_E}) +(?P<delay>{_E})"
    rf"(?: +{_E}){{3}}(?: .*)?"
)
_TRACKING_CSV = re.compile(
    rf"(?P<id>[0-9A-F]{{8}}),(?P<source>[^,]*),\d+,(?P<time>\d{{1,10}}\.\d+),(?P<behind>{_N}),{_N},{_N},(?P<freq>{_N}),"
    rf"{_N},{_N},(?P<delay>{_N}),(?P<dispersion>{_N}),{_N},(?P<leap>Normal|Not synchronised|\w+ second)"
)
_SOURCE_CSV = re.compile(
    rf"(?P<mode>[\^=#]),(?P<state>.),(?P<source>[^,]+),\d+,-?\d+,(?P<reach>[0-7]+),\d+,(?P<offset>{_N}),{_N},(?P<error>{_N})"
)
_SOURCE_TEXT = re.compile(
    rf"(?P<mode>[\^=#])(?P<state>[-*+?x~]) (?P<source>\S+) +\d+ +-?\d+ +(?P<reach>[0-7]+) +\S+ +"
    rf"(?P<offset>{_N})(?P<unit>[num]?s)\[.*\] \+/- +(?P<error>{_N})(?P<error_unit>[num]?s)"
)
_TRACKING_TEXT = {
    "Reference ID": r"(?P<id>[0-9A-F]{8}|[\d.]+) \((?P<source>.*)\)",
    "System time": rf"(?P<size>{_N}) seconds (?P<offset_sign>slow|fast) of NTP time",
    "Frequency": rf"(?P<ppm>{_N}) ppm (?P<ppm_sign>slow|fast)",
    "Root delay": rf"(?P<delay>{_N}) seconds",
    "Root dispersion": rf"(?P<dispersion>{_N}) seconds",
    "Leap status": r"(?P<leap>Normal|Not synchronised|\w+ second)",
    **dict.fromkeys(("Stratum", "Ref time (UTC)", "Last offset", "RMS offset", "Residual freq", "Skew"), ".*"),
    "Update interval": ".*",
}
_HEADING = re.compile(r"=+$|Date \(UTC\) Time|MS Name/IP|210 Number of sources|[.|/]")
_LOCAL_REFERENCE_IDS = ("7F7F0101", "127.127.1.1")
_NAME = "chrony"


def read(lines: Iterable[str], log: ClockLog) -> None:
    """Add the samples in these lines to the log, and count the lines that cannot be parsed."""
    log.format = "chrony"
    block: dict[str, str] = {}
    sources: dict[str, SourceReading] = {}
    for line in lines:
        label, _, value = (part.strip() for part in line.partition(" :" if " :" in line else ":"))
        if label in _TRACKING_TEXT and (field := re.fullmatch(_TRACKING_TEXT[label], value)):
            block = field.groupdict() if label == "Reference ID" else {**block, **field.groupdict()}
            if label == "Leap status":
                _read_tracking_text(block, log)
                block = {}
            continue
        if row := _SOURCE_CSV.fullmatch(line) or _SOURCE_TEXT.fullmatch(line):
            sources[row["source"]] = _read_source(row, log)
            continue
        for pattern, read_row in _ROW_READERS:
            if row := pattern.fullmatch(line):
                read_row(row, log)
                break
        else:
            log.skipped += not _HEADING.match(line)
    log.skipped += bool(block)
    log.notes += clock_findings.falsetickers(list(sources.values()))


def _date_ns(row: re.Match[str]) -> int:
    return calendar.timegm(tuple(map(int, re.findall(r"\d+", row["date"])))) * SECOND


def _add_tracking_sample(log: ClockLog, source: str, following: bool, sample: Sample, dispersion: str | None) -> None:
    """Add a sample of the system clock, without its offset if chrony is unsynchronised or serves its own clock.

    In both of those cases chrony shows an offset of nearly zero, which is meaningless.
    """
    track = log.track(_NAME)
    if source in _LOCAL_REFERENCE_IDS:
        sample = Sample(sample.time_ns, REFERENCE)
    elif not following:
        if not track.samples:
            track.start_ns = sample.time_ns
        sample = Sample(sample.time_ns, LOST if track.references else UNSYNCHRONISED)
    else:
        track.follow(sample.time_ns, source)
        if dispersion is not None and sample.delay_s is not None:
            sample = sample._replace(error_s=abs(sample.offset_s or 0) + float(dispersion) + sample.delay_s)
    track.samples.append(sample)


def _read_tracking_log(row: re.Match[str], log: ClockLog) -> None:
    offset, earlier = float(row["offset"]), log.track(_NAME).samples
    first_update = bool(earlier) and earlier[-1].offset_s is None  # it reports the error from before the lock
    delay = float(row["delay"]) / 2 if row["delay"] else None
    sample = Sample(
        _date_ns(row), LOCKING if first_update else state_from_offset(offset), offset, delay, float(row["freq"])
    )
    _add_tracking_sample(log, row["source"], row["leap"] != "?", sample, row["dispersion"])


def _read_tracking_csv(row: re.Match[str], log: ClockLog) -> None:
    offset, time_ns = -float(row["behind"]), int(Decimal(row["time"]) * SECOND) or None
    sample = Sample(time_ns, state_from_offset(offset), offset, float(row["delay"]) / 2, float(row["freq"]))
    source = row["id"] if row["id"] in _LOCAL_REFERENCE_IDS else row["source"] or row["id"]
    _add_tracking_sample(log, source, row["leap"] != "Not synchronised", sample, row["dispersion"])


def _read_tracking_text(block: dict[str, str], log: ClockLog) -> None:
    if not {"id", "size", "ppm", "delay", "dispersion"} <= set(block):
        log.skipped += 1
        return
    sign = {"fast": 1, "slow": -1}
    offset, frequency = sign[block["offset_sign"]] * float(block["size"]), sign[block["ppm_sign"]] * float(block["ppm"])
    sample = Sample(None, state_from_offset(offset), offset, float(block["delay"]) / 2, frequency)
    source = block["id"] if block["id"] in _LOCAL_REFERENCE_IDS else block["source"] or block["id"]
    _add_tracking_sample(log, source, block["leap"] != "Not synchronised", sample, block["dispersion"])


def _read_statistics(row: re.Match[str], log: ClockLog) -> None:
    offset = float(row["offset"])
    log.track(f"{_NAME} {row['source']}").samples.append(Sample(_date_ns(row), state_from_offset(offset), offset))


def _read_measurement(row: re.Match[str], log: ClockLog) -> None:
    offset = -float(row["offset"])
    state = (
        state_from_offset(offset) if "0" not in row["tests"][:7] else LOCKING
    )  # RFC 5905's tests; the rest are filters
    log.track(f"{_NAME} {row['source']}").samples.append(Sample(_date_ns(row), state, offset, float(row["delay"]) / 2))


def _read_source(row: re.Match[str], log: ClockLog) -> SourceReading:
    """Add a sample of one source, and return it. chrony keeps a dead source selected, so its last four polls decide."""
    units = row.groupdict()
    offset = float(row["offset"]) * UNITS[units.get("unit", "s")] / SECOND
    error = float(row["error"]) * UNITS[units.get("error_unit", "s")] / SECOND
    if not int(row["reach"], 8) & 0b1111 or (row["state"] == "?" and not error):  # zeros stand for no measurement
        sample = Sample(None, LOST if row["state"] == "*" else UNSYNCHRONISED)
    else:
        state = {"*": state_from_offset(offset), "x": FALSETICKER}.get(row["state"], LOCKING)
        sample = Sample(None, state, offset, error_s=abs(offset) + error)
    log.track(f"{_NAME} {row['source']}").samples.append(sample)
    return SourceReading(row["source"], sample.state, offset, error, is_refclock=row["mode"] == "#")


_ROW_READERS: tuple[tuple[re.Pattern[str], Callable[[re.Match[str], ClockLog], None]], ...] = (
    (_TRACKING_LOG, _read_tracking_log),
    (_STATISTICS_LOG, _read_statistics),
    (_MEASUREMENTS_LOG, _read_measurement),
    (_TRACKING_CSV, _read_tracking_csv),
)
_ROWS = (*(row for row, _ in _ROW_READERS), _SOURCE_CSV, _SOURCE_TEXT)
SIGNATURE = re.compile(
    "|".join(["Reference ID +:", "MS Name/IP", *(re.sub(r"\?P<\w+>", "?:", row.pattern) for row in _ROWS)])
)
