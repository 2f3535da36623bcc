"""Correcting a stream's delays for its clocks. It is done only when asked, and the stream says so."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from truelag.core.errors import Finding, TruelagError
from truelag.core.stream import Ints, Stream
from truelag.core.units import MISSING, SECOND, format_duration
from truelag.timesync.faults import above_own_floor


def correct(stream: Stream, offset_ns: int | None, floor_ns: int | None, path: str) -> Stream:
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
        done = f"a clock offset of {format_duration(offset_ns / SECOND)} was taken out"
    else:
        assert floor_ns is not None
        changes = above_own_floor(stream) + floor_ns - delays
        done = f"offset, drift and steps were taken out, and the floor was put at {format_duration(floor_ns / SECOND)}"
        done += "" if floor_ns else ", so these are delays above an unknown floor"
    records = stream.records.copy()
    arrived = records["delay_ns"] != MISSING
    records["delay_ns"][arrived] += changes[
        np.searchsorted(stream.column("seq")[~stream.lost], records["seq"][arrived])
    ]
    note = Finding("clock-corrected", "info", f"As asked, {done}.")
    return replace(stream, records=records, details={**stream.details, "corrected": done}, notes=(*stream.notes, note))
