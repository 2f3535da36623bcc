"""Correct a stream's delays for its clocks. This is done only on request, and the stream records it."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from truelag.core.errors import TruelagError
from truelag.core.findings import Finding
from truelag.core.run import Run
from truelag.core.stream import Ints, Stream
from truelag.core.units import MISSING, SECOND, format_duration
from truelag.derive.clock_faults import find_clock_faults
from truelag.derive.dds.unitree_joining import with_known_link
from truelag.derive.delay_steps import delays_above_floor, impossible_rate
from truelag.timesync.clock_findings import MAX_QUARTZ_PPM, explain_impossible_rate
from truelag.timesync.fitting.convex_hull import PPM

_STAMP_LEG, _PUBLISH_LEG = "stamp_to_publish", "publish_to_receipt"


def correct_streams(streams: Sequence[Stream], offset_ns: int | None, floor_ns: int | None, path: str) -> list[Stream]:
    """Return another tool's streams, with those corrected that span two clocks."""
    chosen = list(filter(_is_unbounded, streams)) or streams  # with none, `correct_stream` says why
    return [correct_stream(stream, offset_ns, floor_ns, path) if stream in chosen else stream for stream in streams]


def correct_feeds(run: Run, offset_ns: int | None, floor_ns: int | None) -> Run:
    """Return a bag or a run with its unbounded streams corrected. A chain's streams can only be trusted."""
    if offset_ns is None and floor_ns is None:
        return run
    unbounded = [stream for stream in run.values() if _is_unbounded(stream)]
    if not unbounded:
        raise TruelagError(f"{run.source}: a run allows for its clocks itself. Leave out --clock-offset and --floor.")
    if offset_ns != 0 and all(stream.info.chain is not None for stream in unbounded):
        raise TruelagError(
            f"{run.source}: a chain's stages cannot be corrected one by one. If its clocks agree, say --clock-offset 0."
        )
    corrected = {
        stream.name: correct_stream(stream, offset_ns, floor_ns, run.source)
        for stream in unbounded
        if offset_ns == 0 or (stream.info.chain is None and stream.info.covers != _STAMP_LEG)
        if floor_ns is not None or not _has_no_offset(run, stream)
    }
    for name in list(corrected) if offset_ns != 0 else ():
        if f"{name}:{_STAMP_LEG}" in run and f"{name}:{_PUBLISH_LEG}" in corrected:
            corrected |= _correct_topic(run, name, corrected, offset_ns, floor_ns)
        elif f"{name}:{_STAMP_LEG}" in run and run[name].info.is_captured:
            corrected |= _correct_local_topic(run, corrected[name], floor_ns)
    notes = run.notes
    if not corrected:
        message = f"{run.name} was read without --clock-offset: delays above an unknown floor have no offset."
        notes += (Finding("unused-option", "warning", message),)
    run = Run(run.source, {**run, **corrected}.values(), run.info, notes, run.clock_log, run.tables)
    return with_known_link(run, offset_ns, floor_ns)


def _correct_topic(
    run: Run, name: str, corrected: dict[str, Stream], offset_ns: int | None, floor_ns: int | None
) -> dict[str, Stream]:
    """Return the streams that must change again, so that a topic's two legs add up to its stamp-to-receipt delay.

    The second clock is the receiver's, unless the first leg shows a fault: then a sensor stamps with its own.
    """
    first, second = run[f"{name}:{_STAMP_LEG}"], run[f"{name}:{_PUBLISH_LEG}"]
    if not (_is_unbounded(first) and _has_clock_warning(first)):
        records = run[name].records.copy()
        records["delay_ns"] += corrected[second.name].records["delay_ns"] - second.records["delay_ns"]
        return {name: replace(corrected[name], records=records)}
    if floor_ns is not None:
        return {first.name: correct_stream(first, None, 0, run.source)}
    if _has_clock_warning(second):
        return {}
    return {first.name: correct_stream(first, offset_ns, None, run.source), second.name: second}


def _correct_local_topic(run: Run, main: Stream, floor_ns: int | None) -> dict[str, Stream]:
    """Return the streams of a topic that the capturing host published, given its corrected main stream.

    Only its header stamps can be from another clock. Those that it passes on from a corrected topic lack the floor.
    Otherwise the link's floor says nothing of their age, unless their clock is wrong.
    """
    before, first = run[main.name], run[f"{main.name}:{_STAMP_LEG}"]
    records = main.records
    if floor_ns is not None and before.info.has_corrected_stamps:
        records = before.records.copy()
        records["delay_ns"][records["delay_ns"] != MISSING] += floor_ns
    elif floor_ns is not None and not _has_clock_warning(before):
        return {main.name: before}
    leg = first.records.copy()
    leg["delay_ns"] += records["delay_ns"] - before.records["delay_ns"]
    return {main.name: replace(main, records=records), first.name: replace(first, records=leg)}


def _has_no_offset(run: Run, stream: Stream) -> bool:
    """Return whether a stream's delays, or its topic's, already count from the floor, so that no offset is in them."""
    return stream.info.is_above_floor or run.get(stream.info.same_messages_as or "", stream).info.has_corrected_stamps


def _is_unbounded(stream: Stream) -> bool:
    """Return whether the stream's values may hold an unknown clock error. A period never does."""
    return stream.error_bound_s is None and stream.kind != "period"


def _has_clock_warning(stream: Stream) -> bool:
    return any(finding.is_warning for finding in find_clock_faults(stream))


def correct_stream(stream: Stream, offset_ns: int | None, floor_ns: int | None, path: str) -> Stream:
    """Return the stream with `offset_ns` subtracted, or with its fastest messages moved to `floor_ns`.

    An offset of 0 changes no delay, and marks the clocks as trusted.
    """
    if offset_ns is None and floor_ns is None:
        return stream
    if offset_ns is not None and floor_ns is not None:
        raise TruelagError("Give --clock-offset or --floor, not both: --floor takes out any offset.")
    if not _is_unbounded(stream):
        raise TruelagError(f"{path}: these delays were timed on one clock. Leave out --clock-offset and --floor.")
    delays: Ints = stream.delay_ns[~stream.lost]
    if offset_ns == 0:
        return replace(stream, details={**stream.details, "clocks_trusted": True})
    remark = ""
    if offset_ns is not None:
        changes = np.full(len(delays), -offset_ns, np.int64)
        description = f"a clock offset of {format_duration(offset_ns / SECOND)} was taken out"
    else:
        assert floor_ns is not None
        if (rate := impossible_rate(stream)) is not None:
            where = f"{path}, {stream.name}" if stream.info.covers else path
            advice = explain_impossible_rate(rate, is_table=bool(stream.info.columns))
            raise TruelagError(f"{where}: --floor cannot take out this drift. {advice}")
        heights, drift = delays_above_floor(stream)
        changes = heights + floor_ns - delays
        description = (
            f"offset, drift and steps were taken out, and the floor was put at {format_duration(floor_ns / SECOND)}"
        )
        description += "" if floor_ns else ", so these are delays above an unknown floor"
        if abs(drift) > MAX_QUARTZ_PPM * PPM:
            remark = f" The drift was {drift:+.2%}, which is too much for quartz."
            remark += " If a queue was filling, that delay is now hidden." if drift > 0 else ""
    records = stream.records.copy()
    arrived = records["delay_ns"] != MISSING
    records["delay_ns"][arrived] += changes[
        np.searchsorted(stream.column("seq")[~stream.lost], records["seq"][arrived])
    ]
    note = Finding("clock-corrected", "warning" if remark else "info", f"As asked, {description}.{remark}")
    return replace(
        stream, records=records, details={**stream.details, "corrected": description}, notes=(*stream.notes, note)
    )
