"""Derive the streams of motion capture from its frames: `frames`, the server's processing time, and each subject's."""

from __future__ import annotations

import contextlib
from dataclasses import replace
from typing import Iterator, Mapping

import numpy as np
from numpy.typing import NDArray

from truelag.core import counters
from truelag.core import table_schemas as tables
from truelag.core.errors import TruelagError
from truelag.core.findings import Finding
from truelag.core.sequence import with_losses
from truelag.core.stream import Bools, Ints, Stream, true_runs
from truelag.core.stream_info import Details
from truelag.core.units import MISSING, SECOND, US, count_of, format_duration, format_share
from truelag.derive.bad_stamps import find_bad_stamps, without_bad_stamps
from truelag.derive.outages import fill_outages
from truelag.timesync.fitting.counter import fit_counter
from truelag.timesync.fitting.two_way import fit

_SUSPECT_DELAY_NS, _REBOOT_JUMP_NS = SECOND // 10, 10 * SECOND
_MAX_BURST_NS = 60 * SECOND  # a counter that runs further ahead of the clock than this has jumped


def streams_of(recorded: Mapping[str, NDArray[np.void]], origin: str, feed: Details, end_ns: int) -> list[Stream]:
    """Return the streams of a recording that ended at `end_ns`, from its tables. `feed` goes into their details."""
    if tables.FRAMES not in recorded or len(recorded[tables.FRAMES]) < 2:
        return []
    frames, notes = _drop_stray_frames(recorded[tables.FRAMES])
    times = np.ascontiguousarray(frames["time_ns"])
    seq, restarts = _unwrap_frame_numbers(frames)
    if len(restarts):
        how_often = count_of(len(restarts), "time")
        message = f"The frame numbers restart {how_often}. The time between counts as lost frames."
        notes.append(Finding("server-restart", "warning", message))
    breaks = np.union1d(restarts, np.flatnonzero(np.diff(frames["connection"])) + 1)
    start_event, start_ns, bounded, is_bad = _start_event(frames), None, None, np.zeros(len(frames), dtype=bool)
    if start_event:
        boots = _split_at_reboots(recorded.get(tables.ECHOES))
        is_bad = _mend_stamps(frames, f"{start_event}_ns", seq, breaks, boots)
        start_ns = frames[f"{start_event}_ns"]
        bounded = _bounded_delays(frames, start_ns, boots, notes) if boots else None
    if bounded:
        delays, low, high = bounded
        bound_s = int(np.maximum(delays - low, high - delays).max()) / SECOND
    else:
        delays, low, high, bound_s = _delays_above_floor(seq, times, breaks, notes), None, None, None

    records = with_losses(
        seq, times - delays, delays, None, tables.FRAMES, frame=frames["frame"], time_ns=times, low_ns=low, high_ns=high
    )
    details = {**feed, "covers": f"{start_event}_to_arrival" if bounded else "above_floor"}
    main = Stream(tables.FRAMES, records, "one_way", origin, bound_s, details=details, notes=tuple(notes))
    if start_ns is None:
        covers, (spans, is_unreported) = "server_report", _server_stages(recorded, frames["row"])
    else:
        covers, spans = f"{start_event}_to_transmit", {"server": frames["transmit_ns"] - start_ns}
        is_unreported = np.zeros(len(frames), dtype=bool)
    details = {**feed, "covers": covers, "same_messages_as": main.name}
    server = (
        Stream(name, with_losses(seq, times - delays, durations, None, name), "compute", origin, 0.0, details=details)
        for name, durations in spans.items()
    )
    streams = [main, *server, *_subject_streams(recorded, frames["row"], main)]
    main, *others = fill_outages(streams, end_ns - int(times[-1]), is_scheduled=True)
    others = [_without_unreported(other, is_unreported) if other.name in spans else other for other in others]
    return [
        without_bad_stamps(main, is_bad),
        *(replace(without_bad_stamps(other, is_bad), notes=other.notes) for other in others),
    ]


def _drop_stray_frames(frames: NDArray[np.void]) -> tuple[NDArray[np.void], list[Finding]]:
    """Return a copy of the frames without those whose number is far from their neighbours', and a note on them."""
    steps = np.diff(frames["frame"])
    step_in, step_out = np.append(0, steps), np.append(steps, 0)
    stray = (np.abs(step_in) > counters.MAX_REORDERING) & (np.abs(step_in + step_out) <= counters.MAX_REORDERING)
    message = f"{count_of(int(stray.sum()), 'frame')} had a stray number, and were left out."
    return frames[~stray], [Finding("junk", "warning", message)] if stray.any() else []


def _start_event(frames: NDArray[np.void]) -> str | None:
    """Return the name of the server's earliest event that most frames have a timestamp for, if there is one."""
    events = [name for name in ("exposure", "processing") if f"{name}_ns" in (frames.dtype.names or ())]
    return next(
        (name for name in events if np.mean(frames[f"{name}_ns"] > 0) > 0.5 and np.ptp(frames[f"{name}_ns"])), None
    )


def _mend_stamps(frames: NDArray[np.void], start: str, seq: Ints, breaks: Ints, boots: list[NDArray[np.void]]) -> Bools:
    """Return which frames have bad server timestamps, and give those in place the delays of a neighbour.

    `start` is the column at which the delays begin. The server's clock may begin anew at `breaks`, and in each boot.
    """
    received, is_bad = frames["t4_ns"], np.zeros(len(frames), dtype=bool)
    reboots = np.flatnonzero(np.diff(_nearest_boots(frames, boots))) + 1 if boots else breaks
    for rows in np.split(np.arange(len(frames)), np.union1d(breaks, reboots)):
        for column in (start, "transmit_ns"):
            stamps = frames[column][rows]
            is_bad[rows] |= find_bad_stamps(np.where(stamps > 0, stamps, MISSING), received[rows], seq[rows])
    if is_bad.all():
        return ~is_bad
    good, bad = np.flatnonzero(~is_bad), np.flatnonzero(is_bad)
    neighbours = good[np.maximum(np.searchsorted(good, bad) - 1, 0)]
    for column in (start, "transmit_ns"):
        frames[column][bad] = frames[column][neighbours] + received[bad] - received[neighbours]
    return is_bad


def _split_at_reboots(echoes: NDArray[np.void] | None) -> list[NDArray[np.void]]:
    """Return the echoes of each boot of the server's host, at which its clock restarts."""
    if echoes is None or not len(echoes):
        return []
    return np.split(echoes, np.flatnonzero(np.abs(np.diff(echoes["t2_ns"] - echoes["t1_ns"])) > _REBOOT_JUMP_NS) + 1)


def _nearest_boots(frames: NDArray[np.void], boots: list[NDArray[np.void]]) -> Ints:
    """Return for each frame the index of the boot whose clock its timestamp is nearest to."""
    offsets = frames["transmit_ns"] - frames["t4_ns"]
    nearest: Ints = np.argmin([np.abs(offsets - int(np.median(one["t2_ns"] - one["t1_ns"]))) for one in boots], axis=0)
    return nearest


def _unwrap_frame_numbers(frames: NDArray[np.void]) -> tuple[Ints, Ints]:
    """Return frame numbers that continue across server restarts by the elapsed time, and the row after each restart."""
    steps, gaps = np.diff(frames["frame"]), np.maximum(np.diff(frames["time_ns"]), 0)
    ordinary = (steps > 0) & (steps <= counters.MAX_REORDERING) & (gaps < SECOND // 2)
    period_ns = max(gaps[ordinary].sum() / max(steps[ordinary].sum(), 1), 100 * US)
    restarts = (steps < -counters.MAX_REORDERING) | ((steps <= 0) & (np.diff(frames["connection"]) > 0))
    restarts |= steps * period_ns > gaps + _MAX_BURST_NS
    seq = counters.rebuild(frames["frame"][0], steps, restarts, counters.steps_for_elapsed(gaps, period_ns))
    return seq, np.flatnonzero(restarts) + 1


def _delays_above_floor(seq: Ints, times: Ints, breaks: Ints, notes: list[Finding]) -> Ints:
    """Return each frame's delay in ns above a floor that restarts at `breaks`. Add to `notes` if they look false."""
    delays = np.zeros_like(times)
    for rows in np.split(np.arange(len(seq)), breaks):
        with contextlib.suppress(TruelagError):  # a frame on its own is its own floor
            delays[rows] = fit_counter(seq[rows], times[rows], wrap=2**62).delay_ns
    if np.quantile(delays, 0.75) > _SUSPECT_DELAY_NS:
        message = (
            "Many frames are far above the floor. If the frame rate was changed meanwhile, these delays are false."
        )
        notes.append(Finding("server-restart", "warning", message))
    return delays


def _bounded_delays(
    frames: NDArray[np.void], start_ns: Ints, boots: list[NDArray[np.void]], notes: list[Finding]
) -> tuple[Ints, Ints, Ints]:
    """Return each frame's delay from `start_ns` with its low and high bound, in ns.

    The echoes of each boot bound the server's clock. Add to `notes` if they cover only a part of the recording.
    """
    received, nearest_boot = np.ascontiguousarray(frames["t4_ns"]), _nearest_boots(frames, boots)
    offsets = np.zeros((3, len(received)), dtype=np.int64)
    for index, boot in enumerate(boots):
        sent, there, back = (np.ascontiguousarray(boot[name]) for name in tables.ECHO_COLUMNS)
        clock, rows = fit(sent, there, there, back, resolution_ns=US, steered=False), nearest_boot == index
        offsets[:, rows] = clock.offset(received[rows]), *clock.bounds(received[rows])
    estimate, low, high = received - start_ns + offsets
    min_delay = np.maximum(low, frames["transmit_ns"] - start_ns)  # no frame arrives before it was sent
    max_delay = np.maximum(high, min_delay)
    if max(received[-1] - boots[-1]["t4_ns"][-1], boots[0]["t1_ns"][0] - received[0]) > SECOND:
        best = format_duration(int((max_delay - min_delay).min()) / 2 / SECOND)
        message = f"Echoes cover only a part of the recording. The bound is ± {best} there, and widens away from it."
        notes.append(Finding("not-recorded", "info", message))
    return np.clip(estimate, min_delay, max_delay), min_delay, max_delay


def _server_stages(recorded: Mapping[str, NDArray[np.void]], rows: Ints) -> tuple[dict[str, Ints], Bools]:
    """Return each stage's duration in ns for these rows, with their sum as `server`, and which rows name no stage.

    A stage took no time in a frame that names only other stages.
    """
    stages, is_unreported = {}, np.ones(len(rows), dtype=bool)
    for name, table in _tables_with_prefix(recorded, tables.STAGE):
        _, frame_rows, stage_rows = np.intersect1d(rows, table["row"], return_indices=True)
        stages[f"server/{name}"] = np.zeros(len(rows), dtype=np.int64)
        stages[f"server/{name}"][frame_rows] = table["delay_ns"][stage_rows]
        is_unreported[frame_rows] = False
    if is_unreported.all():
        return {}, is_unreported
    return {"server": np.sum(list(stages.values()), axis=0), **stages}, is_unreported


def _without_unreported(stream: Stream, is_unreported: Bools) -> Stream:
    """Return a stream of the server's without the flagged first records, which are neither timed nor lost."""
    if not (count := int(is_unreported.sum())):
        return stream
    message = f"Left out, since the server reported no latency: {count_of(count, 'frame')}."
    return replace(
        stream,
        records=np.delete(stream.records, np.flatnonzero(is_unreported)),
        details={**stream.details, "left_out": count},
        notes=(Finding("not-recorded", "info", message),),
    )


def _subject_streams(recorded: Mapping[str, NDArray[np.void]], rows: Ints, frames: Stream) -> Iterator[Stream]:
    """Yield a stream for each subject: the same frames, with those that lack the subject counted as lost."""
    for name, table in _tables_with_prefix(recorded, tables.OCCLUDED):
        occluded, records = np.isin(rows, table["row"]), frames.records.copy()
        records["delay_ns"][: len(rows)][occluded] = MISSING
        first, end = true_runs(occluded)
        sent = records["sent_ns"][: len(rows)]
        longest_s = int((sent[np.minimum(end, len(rows) - 1)] - sent[first]).max(initial=0)) / SECOND
        occlusion = {"share": float(occluded.mean()), "count": len(first), "longest_s": longest_s}
        message = (
            f"It was occluded in {format_share(occluded.mean())} of the frames: {count_of(len(first), 'time')}, for up "
            f"to {format_duration(longest_s)}. Those count as lost here."
        )
        yield replace(
            frames,
            name=f"subject/{name}",
            records=records,
            details={**frames.details, "same_messages_as": frames.name, "occlusion": occlusion},
            notes=(Finding("occluded", "warning", message),) if len(first) else (),
        )


def _tables_with_prefix(recorded: Mapping[str, NDArray[np.void]], prefix: str) -> list[tuple[str, NDArray[np.void]]]:
    """Return the tables whose names have this prefix, each with the rest of its name."""
    return [(name[len(prefix) :], table) for name, table in recorded.items() if name.startswith(prefix)]
