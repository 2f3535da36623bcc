"""Read truelag's own recordings: a run folder, or the `run.json` in one."""

from __future__ import annotations

from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from truelag.core.columns.lazy import BLOCK
from truelag.core.lab_run import lab_info, probe_name
from truelag.core.recording import MANIFEST
from truelag.core.run import Run, open_run
from truelag.core.time_range import ORIGIN_KEY, Part, moments_ns, origin_ns
from truelag.core.units import SECOND
from truelag.derive.lab_timeline import on_lab_timeline, timeline_maps
from truelag.derive.streams import derive_streams
from truelag.readers.option_sets import RECORDING
from truelag.readers.options import Options
from truelag.readers.source import Source

OPTIONS = RECORDING

_SAMPLED_ROWS = 512
_MAX_LENGTH_NS = 366 * 86_400 * SECOND
_DISORDER_NS = 61 * SECOND  # a probe logs a reply up to a minute after those that were sent with it


def sniff(source: Source, options: Options) -> bool:
    """Return whether the source is a manifest or any folder. `read` explains a folder that holds no run."""
    path = source.path
    return path is not None and (path.is_dir() or (path.name == MANIFEST and path.exists()))


def read(source: Source, options: Options) -> Run:
    """Return the recorded streams, and those that are derived from its raw timestamps."""
    path = Path(source.argument)
    folder = path if path.is_dir() else path.parent
    part = options.part
    return derive_streams(open_run(folder) if part is None else _open_around(folder, part), part)


def _open_around(folder: Path, part: Part) -> Run:
    """Open a run with only those rows of its long streams that may lie in the part, so that the rest is never read."""
    long_streams = []

    def first_rows(name: str, records: NDArray[np.void]) -> slice:
        long_streams.append(name)
        return slice(BLOCK)

    head = open_run(folder, first_rows)
    if not long_streams:
        return head
    lab = lab_info(head)
    time_maps = timeline_maps(head, lab) if lab else {}
    origin = origin_ns(on_lab_timeline(head, lab) if lab else head) or 0
    begin_ns, end_ns = part.on_clock(origin)

    def near_rows(name: str, records: NDArray[np.void]) -> slice:
        if not head[name].has("sent_ns"):
            return slice(None)
        rows = np.linspace(0, len(records) - 1, _SAMPLED_ROWS).astype(np.int64)
        moments = moments_ns(head[name], records)
        times = time_maps.get(f"{probe_name(name)}/", np.asarray)(np.array([moments[row] for row in rows], np.int64))
        is_timed = np.abs(times.astype(float) - origin) < _MAX_LENGTH_NS  # a damaged time that passes widens the range
        rows, times = rows[is_timed], times[is_timed]
        if len(rows) < 2:
            return slice(None)
        first = np.searchsorted(np.maximum.accumulate(times) + _DISORDER_NS, begin_ns) - 1
        last = np.searchsorted(np.minimum.accumulate(times[::-1])[::-1] - _DISORDER_NS, end_ns)
        return slice(
            rows[min(first, len(rows) - 2)] if first > 0 else 0, rows[max(last, 1)] if last < len(rows) else None
        )

    run = open_run(folder, near_rows)
    run.info[ORIGIN_KEY] = origin
    return run
