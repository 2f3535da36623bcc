"""The shape of `run.json`, checked where it comes in, so that nothing further on has to doubt it.

A shape is a `_Value`, a list of one shape, or an object's shapes by key. A key that ends in `?` may be absent or null,
one that ends in `-` absent, and `*` stands for every key. Keys that are not listed may hold anything.
"""

from __future__ import annotations

from typing import Any, Callable, NamedTuple

from truelag.core.chain import END_TO_END


class _Value(NamedTuple):
    wanted: str
    fits: Callable[[Any], bool]


_TEXT = _Value("text", lambda value: isinstance(value, str))
_WHOLE = _Value("a whole number", lambda value: type(value) is int and abs(value) < 2**62)
_NUMBER = _Value("a number", lambda value: type(value) in (int, float) and abs(value) < 1e12)
_SPAN = _Value("seconds, zero or more", lambda value: type(value) in (int, float) and 0 <= value < 4e8)
_SIGNED = _Value("seconds", lambda value: type(value) in (int, float) and abs(value) < 4e8)
_PERIOD = _Value("seconds, above zero", lambda value: _SPAN.fits(value) and value >= 1e-9)
_FILE = _Value("a file's name", lambda value: isinstance(value, str) and value.isprintable())

NOTES = [{"code": _TEXT, "severity": _TEXT, "message": _TEXT, "stream?": _TEXT}]
DESCRIPTION = {
    "kind?": _TEXT,
    "origin-": _TEXT,
    "error_bound_s?": _SPAN,
    "period_s?": _PERIOD,
    "size_bytes?": _WHOLE,
    "blind_to-": [_TEXT],
    "notes-": NOTES,
    "details-": {
        **dict.fromkeys(("loop-", "chain-", "same_messages_as-", "target-"), _TEXT),
        **dict.fromkeys(("pace_s?", "source_period_s?"), _SPAN),
        **dict.fromkeys(("deadline_s-", "last_cycle_s-", "rate_hz-"), _NUMBER),
        "period_s-": _PERIOD,
        "dropped-": _WHOLE,
        "timestamps-": {"*": _TEXT},
    },
}
"""Of a stream, or a part of that."""
NEW_STREAM = {**DESCRIPTION, "origin": _TEXT}

_OF_LOOP = {"period_s": _PERIOD}
_OF_LATENESS = {**_OF_LOOP, "deadline_s": _NUMBER}
_OF_CHAIN = {
    END_TO_END: {"stages": [_TEXT], "policy?": _TEXT, "before_s": {"*": _SIGNED}, "after_s": {"*": _SIGNED}},
    "stage": {"stage": _TEXT, "parts": [_TEXT]},
    "part": {"stage": _TEXT, "part": _TEXT},
}
_CHAIN_COLUMNS = {END_TO_END: ("sent_ns", "id"), "stage": ("sent_ns", "skipped")}

_SPELL = {"findings": [_TEXT], "max_abs_s?": _NUMBER, "error_s?": _NUMBER}
_CLOCK = {"anchor_ns?": _WHOLE, "resolution_ns?": _WHOLE, "sync-": [_SPELL]}
CLOCKS = {"local-": _CLOCK, "remote-": _CLOCK}
HOST = {"anchor_ns?": _WHOLE, "why?": _TEXT, "lost_after_s-": _SPAN}

_RUN = {
    "streams": {"*": {**NEW_STREAM, "file": _FILE}},
    "tables-": {"*": {"file": _FILE}},
    "notes-": NOTES,
    "command-": [_TEXT],
    "created-": _TEXT,
    "git_commit?": _TEXT,
    "hosts-": {"*": HOST},
    "clocks-": CLOCKS,
}
_LAB_RUN = {
    **_RUN,
    "clocks-": {"*?": CLOCKS},
    "lab": {
        "probes": {"*": {"from": _TEXT, "to?": _TEXT, "publisher?": _TEXT}},
        "phases": [{"begin_ns": _WHOLE, "end_ns": _WHOLE}],
    },
}


def check_manifest(manifest: dict[str, Any]) -> None:
    check(manifest, _LAB_RUN if "lab" in manifest else _RUN, "")
    for name, entry in manifest["streams"].items():
        details, place = entry.get("details", {}), f"streams[{name!r}]['details']"
        if "loop" in details:
            check(details, _OF_LATENESS if entry.get("kind") == "lateness" else _OF_LOOP, place)
        if "chain" in details:
            check(details, _OF_CHAIN.get(check(details.get("role"), _TEXT, f"{place}['role']"), {}), place)


def stream_columns(entry: dict[str, Any]) -> tuple[str, ...]:
    """Those that the stream of a checked entry must have."""
    details = entry.get("details", {})
    further = _CHAIN_COLUMNS.get(details["role"], ()) if "chain" in details else ("sent_ns",) * ("loop" in details)
    return ("seq", "delay_ns", *further)


def check(value: Any, shape: Any, place: str) -> Any:
    """The value, or a ValueError that names the place in it that does not fit."""
    if isinstance(shape, _Value):
        _expect(shape.fits(value), place, shape.wanted)
    elif isinstance(shape, dict):
        _expect(isinstance(value, dict), place, "an object")
        for marked, inner in shape.items():
            for key in value if marked.startswith("*") else [marked.rstrip("?-")]:
                is_excused = value.get(key) is None if marked.endswith("?") else marked[-1] == "-" and key not in value
                if not is_excused:
                    check(value.get(key), inner, f"{place}[{key!r}]" if place else key)
    else:
        _expect(isinstance(value, list), place, "a list")
        for at, item in enumerate(value):
            check(item, shape[0], f"{place}[{at}]")
    return value


def _expect(holds: bool, place: str, wanted: str) -> None:
    if not holds:
        raise ValueError(f"{place} should be {wanted}")
