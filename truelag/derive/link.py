"""Derive a link probe's one-way streams from its raw timestamps, whenever a run is opened."""

from __future__ import annotations

from dataclasses import replace
from typing import cast

import numpy as np

from truelag.core.clock_log import SyncInterval
from truelag.core.findings import Finding
from truelag.core.run import Run
from truelag.core.stream import Stream, make_records
from truelag.core.stream_info import BACK, FORWARD, RTT, ClockSummary, Leg
from truelag.core.units import MISSING, SECOND, count_of
from truelag.derive.link_clock_findings import ClockOwners, link_clock_log
from truelag.derive.link_offsets import TIMESTAMP_COLUMNS, LinkOffsets, fit_link_offsets
from truelag.derive.loss_direction import lost_by_direction
from truelag.derive.sync_claims import check_claims


def with_one_way(run: Run) -> Run:
    """Return a link probe's run with `forward`, `back` and their `_wire` streams added, and any other run unchanged."""
    offsets = fit_link_offsets(run) if FORWARD not in run else None
    return run if offsets is None else add_one_way_streams(run, offsets, ClockOwners())


def add_one_way_streams(run: Run, offsets: LinkOffsets, owners: ClockOwners, tightened_by: str | None = None) -> Run:
    """Return the run with the one-way streams and the clock log that these offsets give.

    `tightened_by` names the probe whose estimate the offsets hold, if it is not this one.
    """
    believed, mismatch = check_claims(offsets)
    if believed is not None:  # synchronised clocks reveal an asymmetric path, which the probe alone cannot
        equal_wall_clocks = offsets.local_wall_ns - offsets.remote_wall_ns
        offsets = offsets._replace(estimate=np.where(believed, equal_wall_clocks, offsets.estimate))
    summary = _summary(offsets, "symmetric path" if believed is None else "synchronised clocks")
    if tightened_by:
        summary["tightened_by"] = tightened_by
    streams = []
    for stream in run.values():
        streams.append(stream)
        leg = stream.info.leg
        if leg and leg.direction == RTT and not leg.prefix:
            streams += _one_way_streams(stream, leg, run[RTT], offsets, summary)
    log = link_clock_log(offsets, mismatch, _sync_intervals(run), owners)
    log.details = {**log.details, **summary}
    return Run(run.source, streams, run.info, (*run.notes, *log.notes), log, run.tables)


def _sync_intervals(run: Run) -> list[SyncInterval]:
    """Return the recording host's sync intervals, or none if the run's record of them is absent or damaged."""
    try:
        return [cast(SyncInterval, dict(interval)) for interval in run.info["clocks"]["local"]["sync"]]
    except (KeyError, TypeError, ValueError):
        return []


def _summary(offsets: LinkOffsets, basis: str) -> ClockSummary:
    """Return the wall clocks' offset at the end of the run. `basis` names what the estimate rests on."""
    row = offsets.best_recent_row
    estimate_s, low_s, high_s = (int(values[row]) / SECOND for values in offsets.between_wall_clocks())
    return {
        "estimate": basis,
        "offset_s": estimate_s,
        "offset_low_s": low_s,
        "offset_high_s": high_s,
        "skew_ppm": offsets.clock.skew_ppm,
        "wander_ppm": offsets.clock.wander_ppm,
    }


def _one_way_streams(
    round_trip: Stream, leg: Leg, probes: Stream, offsets: LinkOffsets, summary: ClockSummary
) -> list[Stream]:
    """Return the forward and back streams of `round_trip`. `probes` is the stream that records each probe's fate."""
    seq = probes.column("seq")
    rows = np.searchsorted(round_trip.column("seq"), seq[offsets.answered])
    t1, t2, t3, t4 = (round_trip.column(stamp)[rows] for stamp in TIMESTAMP_COLUMNS)
    total = np.where((t3 >= t2) & (t3 - t2 <= t4 - t1), (t4 - t1) - (t3 - t2), t4 - t1)
    # Whatever the clocks did, a one-way delay lies between zero and its round trip.
    low, high, forward = (t2 - t1 - offset for offset in (offsets.high, offsets.low, offsets.estimate))
    is_contradicted = (low > total) | (high < 0)
    low = np.where(is_contradicted, 0, np.maximum(low, 0))
    high = np.where(is_contradicted, total, np.minimum(high, total))
    across_step = is_contradicted | (np.abs(forward - total // 2) > total + offsets.clock.resolution_ns)
    forward = np.clip(np.where(across_step, total // 2, forward), low, high)
    bound_s = int(np.maximum(forward - low, high - forward).max()) / SECOND

    lost_forward, lost_back = lost_by_direction(probes) or np.zeros((2, len(probes)), dtype=bool)
    undirected = probes.lost & ~lost_forward & ~lost_back
    directions = {
        FORWARD: (lost_forward, {"delay_ns": forward, "low_ns": low, "high_ns": high, "t1_ns": t1, "t2_ns": t2}),
        BACK: (
            lost_back,
            {"delay_ns": total - forward, "low_ns": total - high, "high_ns": total - low, "t3_ns": t3, "t4_ns": t4},
        ),
    }
    streams = []
    for direction, (lost, columns) in directions.items():
        kept = offsets.answered | lost | undirected  # a probe lost in the other direction has no row here
        filled = {name: np.full(np.count_nonzero(kept), MISSING) for name in columns}
        for name, values in columns.items():
            filled[name][offsets.answered[kept]] = values
        streams.append(
            replace(
                round_trip,
                name=leg._replace(direction=direction).name,
                records=make_records(seq=seq[kept], sent_ns=probes.column("sent_ns")[kept], **filled),
                kind="one_way",
                error_bound_s=bound_s,
                blind_to=(*{"lost"}.intersection(probes.blind_to), "duplicates", "reordered"),
                details={**probes.details, "same_messages_as": RTT, "clock": summary},
                notes=_undirected_note(int(undirected.sum())) if round_trip is probes and direction == FORWARD else (),
            )
        )
    return streams


def _undirected_note(count: int) -> tuple[Finding, ...]:
    """Return a note on `count` losses whose direction is unknown, or nothing if there are none."""
    message = (
        f"{count_of(count, 'probe')} went missing in a direction that cannot be told: lost in both forward and back."
    )
    return (Finding("undirected-loss", "info", message),) if count else ()
