"""Define the shape of `run.json`. It is checked when it is read, so that later code can rely on it."""

from __future__ import annotations

from typing import Any, Mapping, Sequence, TypedDict

from truelag.core.chain import END_TO_END
from truelag.core.findings import FindingJson
from truelag.core.stream_info import Details
from truelag.core.validation import TEXT, MapOf, Rule, Shape, check, nullable, optional


class StreamDescription(TypedDict, total=False):
    """Describe a stream as the manifest does. Only `origin` is required. The keys are `Stream`'s fields."""

    kind: str | None
    origin: str
    error_bound_s: float | None
    period_s: float | None
    size_bytes: int | None
    blind_to: Sequence[str]
    notes: list[FindingJson]
    details: Details


class TableEntry(TypedDict):
    """Describe a member of the manifest's `tables`."""

    file: str


class StreamEntry(StreamDescription, TableEntry):
    """Describe a member of the manifest's `streams`."""


_WHOLE = Rule("a whole number", lambda value: type(value) is int and abs(value) < 2**62)
_NUMBER = Rule("a number", lambda value: type(value) in (int, float) and abs(value) < 1e12)
_DURATION = Rule("seconds, zero or more", lambda value: type(value) in (int, float) and 0 <= value < 4e8)
_OFFSET = Rule("seconds", lambda value: type(value) in (int, float) and abs(value) < 4e8)
_PERIOD = Rule("seconds, above zero", lambda value: _DURATION.fits(value) and value >= 1e-9)
_FILE = Rule("a file's name", lambda value: isinstance(value, str) and value.isprintable())

NOTES: Shape = [{"code": TEXT, "severity": TEXT, "message": TEXT, "stream": nullable(TEXT)}]
DESCRIPTION: Mapping[str, Shape] = {
    "kind": nullable(TEXT),
    "origin": optional(TEXT),
    "error_bound_s": nullable(_DURATION),
    "period_s": nullable(_PERIOD),
    "size_bytes": nullable(_WHOLE),
    "blind_to": optional([TEXT]),
    "notes": optional(NOTES),
    "details": optional(
        {
            **dict.fromkeys(("loop", "chain", "same_messages_as", "target"), optional(TEXT)),
            **dict.fromkeys(("pace_s", "source_period_s"), nullable(_DURATION)),
            **dict.fromkeys(("deadline_s", "last_cycle_s", "rate_hz"), optional(_NUMBER)),
            "period_s": optional(_PERIOD),
            "dropped": optional(_WHOLE),
            "timestamps": optional(MapOf(TEXT)),
        }
    ),
}
"""The shape of a `StreamDescription`, or of an update to one."""
NEW_STREAM: Mapping[str, Shape] = {**DESCRIPTION, "origin": TEXT}

_LOOP_DETAILS: Mapping[str, Shape] = {"period_s": _PERIOD}
_LATENESS_DETAILS: Shape = {**_LOOP_DETAILS, "deadline_s": _NUMBER}
_CHAIN_DETAILS: Mapping[str, Shape] = {  # by the stream's role in its chain
    END_TO_END: {"stages": [TEXT], "policy": nullable(TEXT), "before_s": MapOf(_OFFSET), "after_s": MapOf(_OFFSET)},
    "stage": {"stage": TEXT, "parts": [TEXT]},
    "part": {"stage": TEXT, "part": TEXT},
}
_CHAIN_COLUMNS = {END_TO_END: ("sent_ns", "id"), "stage": ("sent_ns", "skipped")}

_SYNC_INTERVAL: Shape = {"findings": [TEXT], "max_abs_s": nullable(_NUMBER), "error_s": nullable(_NUMBER)}
_CLOCK: Shape = {"anchor_ns": nullable(_WHOLE), "resolution_ns": nullable(_WHOLE), "sync": optional([_SYNC_INTERVAL])}
CLOCKS: Shape = {"local": optional(_CLOCK), "remote": optional(_CLOCK)}
HOST: Shape = {"anchor_ns": nullable(_WHOLE), "why": nullable(TEXT), "lost_after_s": optional(_DURATION)}

_RUN: Mapping[str, Shape] = {
    "streams": MapOf({**NEW_STREAM, "file": _FILE}),
    "tables": optional(MapOf({"file": _FILE})),
    "notes": optional(NOTES),
    "command": optional([TEXT]),
    "created": optional(TEXT),
    "git_commit": nullable(TEXT),
    "hosts": optional(MapOf(HOST)),
    "clocks": optional(CLOCKS),
}
_LAB_RUN: Shape = {
    **_RUN,
    "clocks": optional(MapOf(nullable(CLOCKS))),
    "lab": {
        "probes": MapOf({"from": TEXT, "to": nullable(TEXT), "publisher": nullable(TEXT)}),
        "phases": [{"begin_ns": _WHOLE, "end_ns": _WHOLE}],
    },
}


def check_manifest(manifest: Mapping[str, Any]) -> None:
    """Raise a ValueError that names the first place where a parsed `run.json` has the wrong shape."""
    check(manifest, _LAB_RUN if "lab" in manifest else _RUN, "")
    for name, entry in manifest["streams"].items():
        details, place = entry.get("details", {}), f"streams[{name!r}]['details']"
        if "loop" in details:
            check(details, _LATENESS_DETAILS if entry.get("kind") == "lateness" else _LOOP_DETAILS, place)
        if "chain" in details:
            check(details, _CHAIN_DETAILS.get(check(details.get("role"), TEXT, f"{place}['role']"), {}), place)


def stream_columns(entry: StreamDescription) -> tuple[str, ...]:
    """Return the columns that the stream of a checked entry must have."""
    details = entry.get("details", {})
    further = _CHAIN_COLUMNS.get(details["role"], ()) if "chain" in details else ("sent_ns",) * ("loop" in details)
    return ("seq", "delay_ns", *further)
