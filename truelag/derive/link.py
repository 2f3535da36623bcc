"""The one-way streams of a link probe. They are worked out from its raw stamps whenever a run is opened."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import numpy as np

from truelag.core.findings import Finding
from truelag.core.run import Run
from truelag.core.stream import Stream, make_records
from truelag.core.units import MISSING, SECOND, count_of
from truelag.derive.link_clock_findings import Sides, as_log
from truelag.derive.loss_direction import lost_by_direction
from truelag.timesync.offsets import STAMPS, Offsets, offsets_of


def with_one_way(run: Run) -> Run:
    """A link probe's run, with `forward`, `back` and their `_wire` twins. Any other, as it is."""
    offsets = offsets_of(run) if "forward" not in run else None
    return run if offsets is None else one_way_from(run, offsets, Sides())


def one_way_from(run: Run, offsets: Offsets, sides: Sides, other_path: str | None = None) -> Run:
    """`other_path` names the probe whose estimate the offsets hold, if it is not this one."""
    # The hosts' own clocks know a lopsided path, which the probe cannot.
    agreeing = offsets.well_synchronised & (offsets.walls_apart_ns == 0)
    trusted = not offsets.often(~agreeing)
    if trusted:
        offsets = offsets._replace(
            estimate=np.where(agreeing, offsets.wall_here - offsets.wall_there, offsets.estimate)
        )
    summary = _summary(offsets, "synchronised clocks" if trusted else "symmetric path")
    if other_path:
        summary["tightened_by"] = other_path
    streams = []
    for stream in run.values():
        streams.append(stream)
        if stream.name in ("rtt", "rtt_wire"):
            streams += _directions(stream, run["rtt"], offsets, summary)
    log = as_log(offsets, _spells(run), sides)
    log.details.update(summary)
    return Run(run.source, streams, run.info, (*run.notes, *log.notes), log, run.tables)


def _spells(run: Run) -> list[dict[str, Any]]:
    try:
        return [dict(spell) for spell in run.info["clocks"]["local"]["sync"]]
    except (KeyError, TypeError, ValueError):
        return []


def _summary(offsets: Offsets, basis: str) -> dict[str, Any]:
    walls = (offsets.of_walls(values)[offsets.latest] for values in (offsets.estimate, offsets.low, offsets.high))
    return {
        "estimate": basis,
        **{key: int(value) / SECOND for key, value in zip(("offset_s", "offset_low_s", "offset_high_s"), walls)},
        "skew_ppm": offsets.clock.skew_ppm,
        "wander_ppm": offsets.clock.wander_ppm,
    }


def _directions(trip: Stream, probes: Stream, offsets: Offsets, summary: dict[str, Any]) -> list[Stream]:
    seq = probes.column("seq")
    rows = np.searchsorted(trip.column("seq"), seq[offsets.answered])
    t1, t2, t3, t4 = (trip.column(stamp)[rows] for stamp in STAMPS)
    total = np.where((t3 >= t2) & (t3 - t2 <= t4 - t1), (t4 - t1) - (t3 - t2), t4 - t1)
    # Whatever the clocks did, a message takes no less than no time, and no more than its round trip.
    least, most, out = (t2 - t1 - offset for offset in (offsets.high, offsets.low, offsets.estimate))
    belied = (least > total) | (most < 0)
    least, most = np.where(belied, 0, np.maximum(least, 0)), np.where(belied, total, np.minimum(most, total))
    across_step = belied | (np.abs(out - total // 2) > total + offsets.clock.resolution_ns)
    out = np.clip(np.where(across_step, total // 2, out), least, most)
    bound_s = int(np.maximum(out - least, most - out).max()) / SECOND

    lost_out, lost_back = lost_by_direction(probes) or np.zeros((2, len(probes)), dtype=bool)
    undirected = probes.lost & ~lost_out & ~lost_back
    ways = {
        "forward": (lost_out, {"delay_ns": out, "low_ns": least, "high_ns": most, "t1_ns": t1, "t2_ns": t2}),
        "back": (
            lost_back,
            {"delay_ns": total - out, "low_ns": total - most, "high_ns": total - least, "t3_ns": t3, "t4_ns": t4},
        ),
    }
    streams = []
    for way, (lost, columns) in ways.items():
        kept = offsets.answered | lost | undirected  # a probe that was lost the other way says nothing of this one
        filled = {name: np.full(np.count_nonzero(kept), MISSING) for name in columns}
        for name, values in columns.items():
            filled[name][offsets.answered[kept]] = values
        streams.append(
            replace(
                trip,
                name=trip.name.replace("rtt", way),
                records=make_records(seq=seq[kept], sent_ns=probes.column("sent_ns")[kept], **filled),
                kind="one_way",
                error_bound_s=bound_s,
                blind_to=(*{"lost"}.intersection(probes.blind_to), "duplicates", "reordered"),
                details={**probes.details, "same_messages_as": "rtt", "clock": summary},
                notes=_undirected_note(int(undirected.sum())) if trip is probes and way == "forward" else (),
            )
        )
    return streams


def _undirected_note(count: int) -> tuple[Finding, ...]:
    message = (
        f"{count_of(count, 'probe')} went missing in a direction that cannot be told: lost in both forward and back."
    )
    return (Finding("undirected-loss", "info", message),) if count else ()
