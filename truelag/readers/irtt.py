"""irtt's JSON. Its stamps are taken from the monotonic clocks where it has them, as its own round trips are."""

from __future__ import annotations

import re
from typing import Any

import numpy as np

from truelag.core.errors import TruelagError
from truelag.core.findings import Finding
from truelag.core.run import Run
from truelag.core.stream import Ints
from truelag.core.units import MISSING, count_of
from truelag.derive.loss_direction import BACK, OUT
from truelag.readers.documents import only_value, shaped_as, whole_number
from truelag.readers.exchanges import round_trips, with_each_way
from truelag.readers.option_sets import TOOL_OUTPUT
from truelag.readers.options import Options
from truelag.readers.source import Source

OPTIONS = TOOL_OUTPUT

_PRINTED = re.compile(r"(?m)^seq=\d+ rtt=\S+ .*ipdv=")
_POINTS = (("client", "send"), ("server", "receive"), ("server", "send"), ("client", "receive"))


def sniff(source: Source, options: Options) -> bool:
    is_json = re.match(r'\s*\{.*"irtt"\s*:', source.text[:4096], re.DOTALL) and '"round_trips"' in source.text
    return bool(is_json or _PRINTED.search(source.text[:4096]))


def read(source: Source, options: Options) -> Run:
    text, path = source.text, source.name
    if _PRINTED.search(text[:4096]):
        raise TruelagError(f"{path}: what irtt prints lacks its stamps. Run it with -o FILE.json, and give that.")
    with shaped_as("irtt", path):
        document = only_value(text, path)
        if not (trips := document["round_trips"]):
            raise TruelagError(f"{path}: irtt sent nothing. Run it for longer.")
        seq = np.array([whole_number(trip["seqno"]) for trip in trips])
        wall, steady = (np.array([_stamps(trips, *at, clock) for at in _POINTS]) for clock in ("wall", "monotonic"))
        fates = np.array([str(trip["lost"]).lower() for trip in trips])
        size = whole_number(document.get("config", {}).get("params", {}).get("length", 0))
        duplicates = whole_number(document.get("stats", {}).get("duplicates", 0))
    for clock in (wall, steady):  # a server may be told to give one stamp
        clock[1:3] = np.where(clock[1:3] == MISSING, clock[2:0:-1], clock[1:3])
    stamps, extra = wall.copy(), {}
    for rows, name in (([0, 3], "lead_here_ns"), ([1, 2], "lead_there_ns")):
        stamps[rows], extra[name] = _steadied(wall[rows], steady[rows])
    if np.all(stamps[0] == MISSING):
        raise TruelagError(f"{path}: irtt's round trips have no send times. Give the file unedited.")
    if "true" not in fates[: np.flatnonzero(fates == "false").max(initial=0)]:  # else the server did not count
        extra["lost_way"] = OUT * (fates == "true_up") + BACK * (fates == "true_down")
    message = f"irtt met {count_of(duplicates, 'duplicate')}, and does not say which."
    notes = (Finding("duplicates", "info", message),) if duplicates else ()
    rtt = round_trips(
        path,
        seq,
        stamps,
        extra,
        details={"format": "irtt"},
        size_bytes=size or None,
        blind_to=("duplicates",),
        notes=notes,
    )
    run = with_each_way(path, rtt)
    has_walls = np.all(np.any(wall != MISSING, axis=1))  # else the offset is that of two uptimes, and means nothing
    return run if has_walls else Run(path, run.values(), run.info)


def _stamps(trips: list[Any], host: str, event: str, clock: str) -> list[int]:
    found = (trip["timestamps"].get(host, {}).get(event, {}).get(clock) for trip in trips)
    return [MISSING if stamp is None else whole_number(stamp) for stamp in found]


def _steadied(wall: Ints, steady: Ints) -> tuple[Ints, Ints]:
    """One host's stamps, on a clock that is never stepped, and its wall clock's lead over that."""
    has_both = (wall[0] != MISSING) & (steady[0] != MISSING)
    if not has_both.any():
        return np.where(wall == MISSING, steady, wall), np.full(len(has_both), MISSING)
    lead = wall[0] - steady[0]
    anchor = lead[has_both.argmax()]
    return np.where(steady == MISSING, MISSING, steady + anchor), np.where(has_both, lead - anchor, MISSING)
