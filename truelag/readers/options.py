"""What the user says about a file that the file does not say itself."""

from __future__ import annotations

from dataclasses import dataclass


@dataclass(frozen=True)
class Options:
    delay: str | None = None
    sent: str | None = None
    received: str | None = None
    seq: str | None = None
    unit_ns: int | None = None
    period_ns: int | None = None
    kind: str | None = None
    closed_loop: bool = False
    clock_offset_ns: int | None = None
    floor_ns: int | None = None
    clock: bool = False  # a clock's record is what is wanted
    stamps: str | None = None
    sheet: str | None = None
