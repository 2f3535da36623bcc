"""Describe findings."""

from __future__ import annotations

from typing import NamedTuple


class Finding(NamedTuple):
    """Something that a person should know about a recording, in plain words."""

    code: str
    severity: str  # "warning" or "info"
    message: str
    stream: str | None = None


GAPS = {
    "incomplete-run",
    "partial-run",
    "truncated-file",
    "dropped-records",
    "loop-missed",
    "loop-stopped",
    "program-failed",
    "stage-late",
    "stage-stopped",
}
"""The codes of findings that say a recording may lack its worst moments."""
