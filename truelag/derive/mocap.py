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
from truelag.core.stream import Ints, Stream, true_runs
from truelag.core.stream_info import Details
from truelag.core.units import MISSING, SECOND, US, count_of, format_duration, format_share
from truelag.derive.outages import fill_outages
from truelag.timesync.fitting.counter import fit_counter
from truelag.timesync.fitting.two_way import fit

_SUSPECT_DELAY_NS, _REBOOT_JUMP_NS = SECOND // 10, 10 * SECOND
_MAX_BURST_NS = 60 * SECOND  # a counter that runs further ahead of the clock than this has jumped


def streams_of(recorded: Mapping[str, NDArray[np.void]], origin: str, feed: Details, end_ns: int) -> list[Stream]:
    """Return the streams of a recording that ended at `end_ns`, from its tables. `feed` goes into their details."""
    if tables.FRAMES not in recorded or len(recorded[tables.FRAMES]) < 2:
        return []
    frames, start_event, notes = _drop_invalid_frames(recorded[tables.FRAMES])
    times = np.ascontiguousarray(frames["time_ns"])
    seq, restarts = _unwrap_frame_numbers(frames)
    if len(restarts):
        how_often = count_of(len(restarts), "time")
        message = f"The frame numbers begin anew {how_often}. The time between counts as lost frames."
        notes.append(Finding("server-restart", "warning", message))
    start_ns = frames[f"{start_event}_ns"] if start_event else None
    bounded = None if start_ns is None else _bounded_delays(frames, start_ns, recorded.get(tables.ECHOES), notes)
    if bounded:
        delays, low, high = bounded
        bound_s = int(np.maximum(delays - low, high - delays).max()) / SECOND
    else:
        breaks = np.union1d(restarts, np.flatnonzero(np.diff(frames["connection"])) + 1)
        delays, low, high, bound_s = _delays_above_floor(seq, times, breaks, notes), None, None, None

    records = with_losses(
        seq, times - delays, delays, None, tables.FRAMES, frame=frames["frame"], time_ns=times, low_ns=low, high_ns=high
    )
    details = {**feed, "covers": f"{start_event}_to_arrival" if bounded else "above_floor"}
    main = Stream(tables.FRAMES, records, "one_way", origin, bound_s, details=details, notes=tuple(notes))
    if start_ns is None:
        covers, spans = "server_report", _server_stages(recorded, frames["row"])
    else:
        covers, spans = f"{start_event}_to_transmit", {"server": frames["transmit_ns"] - start_ns}
    details = {**feed, "covers": covers, "same_messages_as": main.name}
    server = (
        Stream(name, with_losses(seq, times - delays, durations, None, name), "compute", origin, 0.0, details=details)
        for name, durations in spans.items()
    )
    return fill_outages([main, *server, *_subject_streams(recorded, frames["row"], main)], end_ns - int(times[-1]))


def _drop_invalid_frames(frames: NDArray[np.void]) -> tuple[NDArray[np.void], str | None, list[Finding]]:
    """Drop frames with a stray number or no timestamp, and return the rest.

    Also return the name of the server's earliest event that most frames have a timestamp for, and a note on the drops.
    """
    steps = np.diff(frames["frame"])
    step_in, step_out = np.append(0, steps), np.append(steps, 0)
    invalid = (np.abs(step_in) > counters.MAX_REORDERING) & (np.abs(step_in + step_out) <= counters.MAX_REORDERING)
    stamps = [name for name in ("exposure", "processing") if f"{name}_ns" in (frames.dtype.names or ())]
    start_event = next((name for name in stamps if np.mean(frames[f"{name}_ns"] != MISSING) > 0.9), None)
    invalid |= frames[f"{start_event}_ns"] == MISSING if start_event else False
    message = (
        f"{count_of(int(invalid.sum()), 'frame')} had a stray number, or lacked the others' stamps, and were left out."
    )
    return frames[~invalid], start_event, [Finding("junk", "warning", message)] if invalid.any() else []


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
    frames: NDArray[np.void], start_ns: Ints, echoes: NDArray[np.void] | None, notes: list[Finding]
) -> tuple[Ints, Ints, Ints] | None:
    """Return each frame's delay from `start_ns` with its low and high bound, in ns, or None without echoes.

    The echoes bound the server's clock, which restarts when its host reboots. Add to `notes` if they cover only a part.
    """
    if echoes is None or not len(echoes):
        return None
    received, echo_offsets = np.ascontiguousarray(frames["t4_ns"]), echoes["t2_ns"] - echoes["t1_ns"]
    boots = np.split(echoes, np.flatnonzero(np.abs(np.diff(echo_offsets)) > _REBOOT_JUMP_NS) + 1)
    distances = [
        np.abs(frames["transmit_ns"] - received - int(np.median(boot["t2_ns"] - boot["t1_ns"]))) for boot in boots
    ]
    offsets, nearest_boot = np.zeros((3, len(received)), dtype=np.int64), np.argmin(distances, axis=0)
    for index, boot in enumerate(boots):
        sent, there, back = (np.ascontiguousarray(boot[name]) for name in tables.ECHO_COLUMNS)
        clock, rows = fit(sent, there, there, back, resolution_ns=US, steered=False), nearest_boot == index
        offsets[:, rows] = clock.offset(received[rows]), *clock.bounds(received[rows])
    estimate, low, high = received - start_ns + offsets
    min_delay = np.maximum(low, frames["transmit_ns"] - start_ns)  # no frame arrives before it was sent
    max_delay = np.maximum(high, min_delay)
    if max(received[-1] - echoes["t4_ns"][-1], echoes["t1_ns"][0] - received[0]) > SECOND:
        best = format_duration(int((max_delay - min_delay).min()) / 2 / SECOND)
        message = f"Echoes cover only a part of the recording. The bound is ± {best} there, and widens away from it."
        notes.append(Finding("not-recorded", "info", message))
    return np.clip(estimate, min_delay, max_delay), min_delay, max_delay


def _server_stages(recorded: Mapping[str, NDArray[np.void]], rows: Ints) -> dict[str, Ints]:
    """Return the duration of each of the server's stages for these rows, in ns, with their sum as `server`.

    A stage that a frame does not name took no time in it.
    """
    stages = {}
    for name, table in _tables_with_prefix(recorded, tables.STAGE):
        _, frame_rows, stage_rows = np.intersect1d(rows, table["row"], return_indices=True)
        stages[f"server/{name}"] = np.zeros(len(rows), dtype=np.int64)
        stages[f"server/{name}"][frame_rows] = table["delay_ns"][stage_rows]
    return {"server": np.sum(list(stages.values()), axis=0), **stages} if stages else {}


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
