"""Read can-utils' candump: its log files, and what it prints with timestamps. Each CAN id gives a stream of periods."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from truelag.core.errors import TruelagError
from truelag.core.findings import Finding
from truelag.core.run import Run
from truelag.core.sequence import collect_within_limits
from truelag.core.stream import Stream
from truelag.core.units import count_of
from truelag.readers.option_sets import CLOCK_LOG
from truelag.readers.options import Options
from truelag.readers.source import Source
from truelag.readers.tables import events
from truelag.readers.tables.table import Table

OPTIONS = CLOCK_LOG  # it takes none

_FRAME = re.compile(
    r" {0,9}(?:\((?P<time>\d{1,12}\.\d{1,9}|\d{4}-\d\d-\d\d \d\d:\d\d:\d\d\.\d{1,9})\) +)?"
    r"(?P<bus>[\w.:-]{1,32}) +(?:(?P<direction>[RT])X [-B] [-E] +)?(?P<id>[\dA-F]{3}|[\dA-F]{5}|[\dA-F]{8})"
    r"(?:#(?P<remote>R)?[\dA-F#:._]*(?: (?P<logged_direction>[RT]))?\s*$"  # a log file
    r"| +[\[{][\dA-F]{1,4}[\]}](?P<printed_remote> +remote)?)",  # the terminal
    re.ASCII | re.IGNORECASE,
)
_COLOUR = re.compile(r"\x1b\[[\d;]*m")
_DROPS = re.compile(r"DROPCOUNT: dropped (\d{1,10}) CAN frame")
_ERROR_FLAG = 0x20000000
_MIN_RISING_SHARE = 0.9  # of an id's timestamps
_REMEDY = "Record with `candump -l can0`, and give the file that it writes."


def sniff(source: Source, options: Options) -> bool:
    """Return whether most of the first lines are frames. candump -e explains an error frame in indented lines."""
    lines = [line for line in _COLOUR.sub("", source.text[:8192]).splitlines() if line.strip() and line[0] != "\t"]
    return 2 * sum(bool(_FRAME.match(line)) for line in lines) > len(lines)


def read(source: Source, options: Options) -> Run:
    """Return the periods of each id on each interface, as `can0/141`.

    Frames that the log marks as sent by this host are `can0/141:tx`, and remote requests `can0/141:rtr`.
    """
    path = source.name
    frames, notes = _collect_frames(_COLOUR.sub("", source.text), path)
    if single := [name for name, (_, times) in frames.items() if times[0] == times[-1]]:
        message = f"Left out: {count_of(len(single), 'id')} seen only once, such as {single[0]}."
        notes.append(Finding("skipped-lines", "info", message))
    repeated = {name: one for name, one in sorted(frames.items()) if one[1][0] != one[1][-1]}
    if not repeated:
        raise TruelagError(f"{path}: candump's output, but no CAN id is in it twice. Record for longer.")
    _check_not_deltas(max((times for _, times in frames.values()), key=len), path)
    return Run(path, collect_within_limits(_period_streams(repeated, path), path), notes=tuple(notes))


def _collect_frames(text: str, path: str) -> tuple[dict[str, tuple[list[int], list[str]]], list[Finding]]:
    """Return each stream's line numbers and timestamps, and findings about the lines that are no data frames."""
    frames: dict[str, tuple[list[int], list[str]]] = defaultdict(lambda: ([], []))
    skipped, errors, dropped = [], [], 0
    for number, line in enumerate(text.split("\n"), 1):
        if not (frame := _FRAME.match(line)) or not frame["time"]:
            if drops := _DROPS.match(line):
                dropped += int(drops[1])
            elif line.strip() and line[0] not in "#\t":
                skipped.append(number)
        elif int(frame["id"], 16) & _ERROR_FLAG:
            errors.append(number)
        else:
            is_sent = (frame["direction"] or frame["logged_direction"]) == "T"
            suffix = ":rtr" if frame["remote"] or frame["printed_remote"] else ":tx" if is_sent else ""
            lines, times = frames[f"{frame['bus']}/{frame['id'].upper()}{suffix}"]
            lines.append(number)
            times.append(frame["time"])
    if not frames:
        raise TruelagError(f"{path}: candump's output, but no data frame in it has a timestamp. {_REMEDY}")
    notes = [
        Finding("skipped-lines", "warning", f"Left out: {count_of(len(lines), noun)}, from line {lines[0]}. {remedy}")
        for lines, noun, remedy in (
            (skipped, "unreadable line", "A frame that is missing shows as a long period."),
            (errors, "error frame", "Check the bus's wiring, termination and bit rate."),
        )
        if lines
    ]
    if dropped:
        message = f"candump dropped {count_of(dropped, 'frame')}, which lengthens periods. Give it more room with -r."
        notes.append(Finding("dropped-records", "warning", message))
    return frames, notes


def _check_not_deltas(times: list[str], path: str) -> None:
    """Raise an error if an id's timestamps do not rise, as those of `candump -td` do not."""
    is_relative = times[0].index(".") < 10  # an absolute time is padded to 10 digits
    if is_relative and np.mean(np.diff(np.array(times, dtype=float)) > 0) < _MIN_RISING_SHARE:
        raise TruelagError(f"{path}: its timestamps do not rise, as with candump's -td. {_REMEDY}")


def _period_streams(frames: dict[str, tuple[list[int], list[str]]], path: str) -> Iterator[Stream]:
    """Yield each id's periods, read as a table's column of event times."""
    from truelag.readers.tables.cells import Cells

    for name, (lines, times) in frames.items():
        table = Table(path, ["time_s"], 1, np.array(lines), [Cells.of(times)].__getitem__)
        stream = events.read(table, 0, Options(events="time_s"))
        details = {key: value for key, value in stream.details.items() if key != "columns"}
        yield replace(stream, name=name, details={**details, "format": "candump"})
