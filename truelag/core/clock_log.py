"""What a daemon, or a capture of its packets, says about clocks. Needs the standard library alone."""

from __future__ import annotations

from typing import Any, NamedTuple

from truelag.core.findings import Finding

LOCKED, LOCKING, STEPPED = "locked", "not locked", "stepped"
UNSYNCHRONISED, LOST, SILENT, REFERENCE = "unsynchronised", "lost its master", "silent", "reference"
OBSERVED = "observed"  # by something that steers no clock, or that does not say how it fares


class Sample(NamedTuple):
    """Offsets are seconds, for daemons state fractions of a nanosecond. Positive is ahead of the reference."""

    time_ns: int | None
    state: str
    offset_s: float | None = None  # None where the daemon's figure means nothing
    delay_s: float | None = None  # one way
    frequency_ppm: float | None = None  # as the daemon states it
    error_s: float | None = None  # the farthest that the clock can be from the reference, by the daemon's figures
    peak_s: float | None = None  # of a summary line, whose `offset_s` is the RMS of many


class Track:
    """One clock against its reference."""

    def __init__(self) -> None:
        self.samples: list[Sample] = []
        self.began_ns: int | None = None  # when the daemon started, if that is seen
        self.references: list[tuple[int | None, str]] = []  # the grandmaster or server, from each time on
        self.disturbed = 0  # how often the daemon says that something else moved its clock
        self.details: dict[str, Any] = {}

    def follow(self, time_ns: int | None, reference: str) -> None:
        if not self.references or self.references[-1][1] != reference:
            self.references.append((time_ns, reference))

    def count(self, key: str) -> None:
        self.details[key] = self.details.get(key, 0) + 1


class ClockLog:
    def __init__(self, format_name: str = "") -> None:
        self.format = format_name
        self.tracks: dict[str, Track] = {}
        self.chained = False  # each track hands its time on to another, so all must be locked
        self.skipped = 0  # lines or packets that could not be read
        self.details: dict[str, Any] = {}
        self.notes: list[Finding] = []

    def track(self, name: str) -> Track:
        if name not in self.tracks:
            self.tracks[name] = Track()
        return self.tracks[name]
