"""Correct a stream's delays for its clocks. This is done only on request, and the stream records it."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from truelag.core.errors import TruelagError
from truelag.core.findings import Finding
from truelag.core.run import Run
from truelag.core.stream import Ints, Stream
from truelag.core.units import MISSING, SECOND, format_duration
from truelag.derive.delay_steps import delays_above_floor
from truelag.derive.topics import CROSS_CLOCK_SPANS


def correct_feeds(run: Run, offset_ns: int | None, floor_ns: int | None) -> Run:
    """Return a bag or a run with its unbounded streams corrected.

    A topic's stamp-to-receipt delay changes by as much as its last part, from publish to receipt, does.
    """
    if offset_ns is None and floor_ns is None:
        return run
    unbounded = {
        name: stream
        for name, stream in run.items()
        if stream.error_bound_s is None
        and (stream.info.covers in CROSS_CLOCK_SPANS or (stream.info.chain is not None and offset_ns == 0))
    }
    if not unbounded:
        raise TruelagError(f"{run.source}: a run allows for its clocks itself. Leave out --clock-offset and --floor.")
    streams = dict(run)
    for name, stream in unbounded.items():
        if floor_ns is not None or not stream.info.is_above_floor:
            streams[name] = correct_stream(stream, offset_ns, floor_ns, run.source)
    for name, stream in unbounded.items():
        if stream.info.covers == "stamp_to_receipt" and (last := f"{name}:publish_to_receipt") in run:
            records = stream.records.copy()
            records["delay_ns"] += streams[last].records["delay_ns"] - run[last].records["delay_ns"]
            streams[name] = replace(streams[name], records=records)
    return Run(run.source, streams.values(), run.info, run.notes, run.clock_log, run.tables)


def correct_stream(stream: Stream, offset_ns: int | None, floor_ns: int | None, path: str) -> Stream:
    """Return the stream with `offset_ns` subtracted, or with its fastest messages moved to `floor_ns`.

    An offset of 0 changes no delay, and marks the clocks as trusted.
    """
    if offset_ns is None and floor_ns is None:
        return stream
    if offset_ns is not None and floor_ns is not None:
        raise TruelagError("Give --clock-offset or --floor, not both: --floor takes out any offset.")
    if stream.error_bound_s == 0:
        raise TruelagError(f"{path}: these delays were timed on one clock. Leave out --clock-offset and --floor.")
    delays: Ints = stream.delay_ns[~stream.lost]
    if offset_ns == 0:
        return replace(stream, details={**stream.details, "clocks_trusted": True})
    if offset_ns is not None:
        changes = np.full(len(delays), -offset_ns)
        description = f"a clock offset of {format_duration(offset_ns / SECOND)} was taken out"
    else:
        assert floor_ns is not None
        changes = delays_above_floor(stream) + floor_ns - delays
        description = (
            f"offset, drift and steps were taken out, and the floor was put at {format_duration(floor_ns / SECOND)}"
        )
        description += "" if floor_ns else ", so these are delays above an unknown floor"
    records = stream.records.copy()
    arrived = records["delay_ns"] != MISSING
    records["delay_ns"][arrived] += changes[
        np.searchsorted(stream.column("seq")[~stream.lost], records["seq"][arrived])
    ]
    note = Finding("clock-corrected", "info", f"As asked, {description}.")
    return replace(
        stream, records=records, details={**stream.details, "corrected": description}, notes=(*stream.notes, note)
    )
