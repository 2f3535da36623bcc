"""Read irtt's JSON. Timestamps come from the monotonic clocks where it has them, as irtt's own round trips do."""

from __future__ import annotations

import re
from typing import Any

import numpy as np

from truelag.core.errors import TruelagError
from truelag.core.findings import Finding
from truelag.core.run import Run
from truelag.core.stream import Ints
from truelag.core.units import MISSING, count_of
from truelag.derive.loss_direction import LOST_BACK, LOST_FORWARD
from truelag.readers.documents import expect_structure, parse_single_json, to_integer
from truelag.readers.exchanges import round_trip_stream, with_one_way_streams
from truelag.readers.option_sets import TOOL_OUTPUT
from truelag.readers.options import Options
from truelag.readers.source import Source

OPTIONS = TOOL_OUTPUT

_PRINTED = re.compile(r"(?m)^seq=\d+ rtt=\S+ .*ipdv=")
_EVENTS = (("client", "send"), ("server", "receive"), ("server", "send"), ("client", "receive"))


def sniff(source: Source, options: Options) -> bool:
    """Return whether the text is irtt's JSON, or its printed output, which `read` refuses with advice."""
    text = source.text
    is_json = re.match(r"\s*\{", text[:4096]) and '"round_trips"' in text and re.search(r'"irtt"\s*:', text)
    return bool(is_json or _PRINTED.search(text[:4096]))


def read(source: Source, options: Options) -> Run:
    """Return the round trips, and the one-way delays if the server gave its timestamps."""
    text, path = source.text, source.name
    if _PRINTED.search(text[:4096]):
        raise TruelagError(f"{path}: what irtt prints lacks its timestamps. Run it with -o FILE.json, and give that.")
    with expect_structure("irtt", path):
        document = parse_single_json(text, path)
        if not (trips := document["round_trips"]):
            raise TruelagError(f"{path}: irtt sent nothing. Run it for longer.")
        seq = np.array([to_integer(trip["seqno"]) for trip in trips], np.int64)
        wall, monotonic = (
            np.array([_timestamps(trips, *event, clock) for event in _EVENTS], np.int64)
            for clock in ("wall", "monotonic")
        )
        outcomes = np.array([str(trip["lost"]).lower() for trip in trips])
        size = to_integer(document.get("config", {}).get("params", {}).get("length", 0))
        duplicates = to_integer(document.get("stats", {}).get("duplicates", 0))
    for clock in (wall, monotonic):  # a server may be told to give only one timestamp
        clock[1:3] = np.where(clock[1:3] == MISSING, clock[2:0:-1], clock[1:3])
    stamps, extra = wall.copy(), {}
    for rows, name in (([0, 3], "lead_here_ns"), ([1, 2], "lead_there_ns")):
        stamps[rows], extra[name] = _on_monotonic_clock(wall[rows], monotonic[rows])
    if np.all(stamps[0] == MISSING):
        raise TruelagError(f"{path}: irtt's round trips have no send times. Give the file unedited.")
    if "true" not in outcomes[: np.flatnonzero(outcomes == "false").max(initial=0)]:  # else the server did not count
        extra["lost_way"] = LOST_FORWARD * (outcomes == "true_up") + LOST_BACK * (outcomes == "true_down")
    message = f"irtt met {count_of(duplicates, 'duplicate')}, and does not say which."
    notes = (Finding("duplicates", "info", message),) if duplicates else ()
    rtt = round_trip_stream(
        path,
        seq,
        stamps,
        extra,
        details={"format": "irtt"},
        size_bytes=size or None,
        blind_to=("duplicates",),
        notes=notes,
    )
    run = with_one_way_streams(path, rtt)
    has_wall_clocks = np.all(
        np.any(wall != MISSING, axis=1)
    )  # else the offset is that of two uptimes, and means nothing
    return run if has_wall_clocks else Run(path, run.values(), run.info)


def _timestamps(trips: list[Any], host: str, event: str, clock: str) -> list[int]:
    """Return one timestamp of every round trip, in nanoseconds, or MISSING where it was not taken."""
    found = (trip["timestamps"].get(host, {}).get(event, {}).get(clock) for trip in trips)
    return [MISSING if stamp is None else to_integer(stamp) for stamp in found]


def _on_monotonic_clock(wall: Ints, monotonic: Ints) -> tuple[Ints, Ints]:
    """Return one host's timestamps on a clock that is never stepped, and its wall clock's offset from that.

    Both inputs and the timestamps have shape (2, n), and the offset has shape (n,). All are in nanoseconds.
    """
    has_both = (wall[0] != MISSING) & (monotonic[0] != MISSING)
    if not has_both.any():
        return np.where(wall == MISSING, monotonic, wall), np.full(len(has_both), MISSING)
    wall_offset = wall[0] - monotonic[0]
    anchor = wall_offset[has_both.argmax()]
    return np.where(monotonic == MISSING, MISSING, monotonic + anchor), np.where(
        has_both, wall_offset - anchor, MISSING
    )
