"""From the frames of motion capture to streams: `frames`, the server's own time, and each subject's."""

from __future__ import annotations

import contextlib
from dataclasses import replace
from typing import Any, Iterator, Mapping

import numpy as np
from numpy.typing import NDArray

from truelag.core import counters
from truelag.core import table_schemas as tables
from truelag.core.errors import TruelagError
from truelag.core.findings import Finding
from truelag.core.sequence import with_losses
from truelag.core.stream import Ints, Stream, true_runs
from truelag.core.units import MISSING, SECOND, US, count_of, format_duration, format_share
from truelag.derive.outages import with_silences
from truelag.timesync.fitting.counter import fit_counter
from truelag.timesync.fitting.two_way import fit

_FAR_ABOVE_NS, _ANOTHER_BOOT_NS = SECOND // 10, 10 * SECOND
_LONGEST_HEAP_NS = 60 * SECOND  # a counter that gains more than this on the clock has leapt


def streams_of(
    recorded: Mapping[str, NDArray[np.void]], origin: str, feed: dict[str, Any], end_ns: int
) -> list[Stream]:
    if tables.FRAMES not in recorded or len(recorded[tables.FRAMES]) < 2:
        return []
    frames, begin, notes = _sound(recorded[tables.FRAMES])
    times = np.ascontiguousarray(frames["time_ns"])
    seq, restarts = _numbers(frames)
    if len(restarts):
        how_often = count_of(len(restarts), "time")
        message = f"The frame numbers begin anew {how_often}. The time between counts as lost frames."
        notes.append(Finding("server-restart", "warning", message))
    limits = _from_stamps(frames, frames[f"{begin}_ns"], recorded.get(tables.ECHOES), notes) if begin else {}
    breaks = np.union1d(restarts, np.flatnonzero(np.diff(frames["connection"])) + 1)
    delays = limits.pop("delay_ns") if limits else _above_floor(seq, times, breaks, notes)
    bound_s = int(np.maximum(delays - limits["low_ns"], limits["high_ns"] - delays).max()) / SECOND if limits else None

    records = with_losses(
        seq, times - delays, delays, None, tables.FRAMES, frame=frames["frame"], time_ns=times, **limits
    )
    details = {**feed, "covers": f"{begin}_to_arrival" if limits else "above_floor"}
    main = Stream(tables.FRAMES, records, "one_way", origin, bound_s, details=details, notes=tuple(notes))
    spans = {"server": frames["transmit_ns"] - frames[f"{begin}_ns"]} if begin else _stages(recorded, frames["row"])
    details = {**feed, "covers": f"{begin}_to_transmit" if begin else "server_report", "same_messages_as": main.name}
    server = (
        Stream(name, with_losses(seq, times - delays, own, None, name), "compute", origin, 0.0, details=details)
        for name, own in spans.items()
    )
    return with_silences([main, *server, *_subjects(recorded, frames["row"], main)], end_ns - int(times[-1]))


def _sound(frames: NDArray[np.void]) -> tuple[NDArray[np.void], str | None, list[Finding]]:
    """Those that are like the others, and the first of the server's stamps that most of them have."""
    steps = np.diff(frames["frame"])
    into, out_of = np.append(0, steps), np.append(steps, 0)
    odd = (np.abs(into) > counters.MAX_REORDERING) & (np.abs(into + out_of) <= counters.MAX_REORDERING)
    stamps = [name for name in ("exposure", "processing") if f"{name}_ns" in (frames.dtype.names or ())]
    begin = next((name for name in stamps if np.mean(frames[f"{name}_ns"] != MISSING) > 0.9), None)
    odd |= frames[f"{begin}_ns"] == MISSING if begin else False
    message = (
        f"{count_of(int(odd.sum()), 'frame')} had a stray number, or lacked the others' stamps, and were left out."
    )
    return frames[~odd], begin, [Finding("junk", "warning", message)] if odd.any() else []


def _numbers(frames: NDArray[np.void]) -> tuple[Ints, Ints]:
    """A count that goes on through the server's restarts as time did, and the first row after each of those."""
    steps, gaps = np.diff(frames["frame"]), np.maximum(np.diff(frames["time_ns"]), 0)
    usual = (steps > 0) & (steps <= counters.MAX_REORDERING) & (gaps < SECOND // 2)
    period_ns = max(gaps[usual].sum() / max(steps[usual].sum(), 1), 100 * US)
    anew = (steps < -counters.MAX_REORDERING) | ((steps <= 0) & (np.diff(frames["connection"]) > 0))
    anew |= steps * period_ns > gaps + _LONGEST_HEAP_NS
    seq = counters.rebuild(frames["frame"][0], steps, anew, counters.steps_for_elapsed(gaps, period_ns))
    return seq, np.flatnonzero(anew) + 1


def _above_floor(seq: Ints, times: Ints, breaks: Ints, notes: list[Finding]) -> Ints:
    delays = np.zeros_like(times)
    for rows in np.split(np.arange(len(seq)), breaks):
        with contextlib.suppress(TruelagError):  # a frame on its own is its own floor
            delays[rows] = fit_counter(seq[rows], times[rows], wrap=2**62).delay_ns
    if np.quantile(delays, 0.75) > _FAR_ABOVE_NS:
        message = (
            "Many frames are far above the floor. If the frame rate was changed meanwhile, these delays are false."
        )
        notes.append(Finding("server-restart", "warning", message))
    return delays


def _from_stamps(
    frames: NDArray[np.void], began: Ints, echoes: NDArray[np.void] | None, notes: list[Finding]
) -> dict[str, Ints]:
    """Delays and their limits, by the echoes' bound on the server's clock. It begins anew when its host does."""
    if echoes is None or not len(echoes):
        return {}
    came, leads = np.ascontiguousarray(frames["t4_ns"]), echoes["t2_ns"] - echoes["t1_ns"]
    boots = np.split(echoes, np.flatnonzero(np.abs(np.diff(leads)) > _ANOTHER_BOOT_NS) + 1)
    apart = [np.abs(frames["transmit_ns"] - came - int(np.median(boot["t2_ns"] - boot["t1_ns"]))) for boot in boots]
    offsets, own_boot = np.zeros((3, len(came)), dtype=np.int64), np.argmin(apart, axis=0)
    for at, boot in enumerate(boots):
        sent, there, back = (np.ascontiguousarray(boot[name]) for name in tables.ECHO_COLUMNS)
        clock, rows = fit(sent, there, there, back, resolution_ns=US, steered=False), own_boot == at
        offsets[:, rows] = clock.offset(came[rows]), *clock.bounds(came[rows])
    estimate, low, high = came - began + offsets
    least = np.maximum(low, frames["transmit_ns"] - began)  # no frame arrives before it was sent
    most = np.maximum(high, least)
    if max(came[-1] - echoes["t4_ns"][-1], echoes["t1_ns"][0] - came[0]) > SECOND:
        best = format_duration(int((most - least).min()) / 2 / SECOND)
        message = f"Echoes cover only a part of the recording. The bound is ± {best} there, and widens away from it."
        notes.append(Finding("not-recorded", "info", message))
    return {"delay_ns": np.clip(estimate, least, most), "low_ns": least, "high_ns": most}


def _stages(recorded: Mapping[str, NDArray[np.void]], rows: Ints) -> dict[str, Ints]:
    """`server` is their sum. A stage that a frame does not name took no time in it."""
    stages = {}
    for name, table in _named(recorded, tables.STAGE):
        _, ours, theirs = np.intersect1d(rows, table["row"], return_indices=True)
        stages[f"server/{name}"] = np.zeros(len(rows), dtype=np.int64)
        stages[f"server/{name}"][ours] = table["delay_ns"][theirs]
    return {"server": np.sum(list(stages.values()), axis=0), **stages} if stages else {}


def _subjects(recorded: Mapping[str, NDArray[np.void]], rows: Ints, frames: Stream) -> Iterator[Stream]:
    """The same frames, of which those without the subject are lost."""
    for name, table in _named(recorded, tables.OCCLUDED):
        hidden, records = np.isin(rows, table["row"]), frames.records.copy()
        records["delay_ns"][: len(rows)][hidden] = MISSING
        first, end = true_runs(hidden)
        sent = records["sent_ns"][: len(rows)]
        longest_s = int((sent[np.minimum(end, len(rows) - 1)] - sent[first]).max(initial=0)) / SECOND
        occlusion = {"share": float(hidden.mean()), "count": len(first), "longest_s": longest_s}
        message = (
            f"It was occluded in {format_share(hidden.mean())} of the frames: {count_of(len(first), 'time')}, for up "
            f"to {format_duration(longest_s)}. Those count as lost here."
        )
        yield replace(
            frames,
            name=f"subject/{name}",
            records=records,
            details={**frames.details, "same_messages_as": frames.name, "occlusion": occlusion},
            notes=(Finding("occluded", "warning", message),) if len(first) else (),
        )


def _named(recorded: Mapping[str, NDArray[np.void]], prefix: str) -> list[tuple[str, NDArray[np.void]]]:
    return [(name[len(prefix) :], table) for name, table in recorded.items() if name.startswith(prefix)]
