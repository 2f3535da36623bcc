"""Simulate the table that a video probe records, from frames whose exposure is known."""

import numpy as np

from truelag.core.run import Run
from truelag.core.stream import make_records
from truelag.core.table_schemas import ALIVE, FRAMES, VIDEO_COLUMNS
from truelag.core.units import MISSING, MS
from truelag.derive.feeds import with_feed
from truelag.wire.timecode import CELLS, LATE_WRAP_MS, TOLERANCE_MS

START_MS = 1_800_000_000_000


def to_ns(times_ms):
    return START_MS * MS + np.rint(np.asarray(times_ms) * MS).astype(np.int64)


def film(exposed_ms, received_ms, step_ms=15, refresh_hz=60, exposure_ms=8, screen_stalls=(), screen_ahead_ms=0):
    """Return the table of frames with these times, and the exposure as the source's timestamp.

    Frames with equal exposures have equal pixels. `screen_stalls` lists (time, length) in ms.
    """
    exposed_ms, refresh_ms = np.asarray(exposed_ms, dtype=float), 1000 / refresh_hz
    planned = np.arange(-20 * step_ms, exposed_ms.max() + 20 * step_ms, step_ms).astype(np.int64)
    late = np.zeros_like(planned)
    for time_ms, length_ms in screen_stalls:
        late[planned.searchsorted(time_ms)] = length_ms
    total = np.cumsum(late) - late
    stated = planned + total
    drawn = stated + late + np.random.default_rng(0).uniform(0, TOLERANCE_MS, len(stated))
    appeared = np.ceil(drawn / refresh_ms) * refresh_ms
    # A code is read if it fills 80% of the exposure.
    newest = appeared.searchsorted(exposed_ms - 0.3 * exposure_ms, side="right") - 1
    oldest = appeared.searchsorted(exposed_ms + 0.3 * exposure_ms, side="right") - CELLS
    same = np.ones(len(exposed_ms), dtype=np.int64)
    table = make_records(
        time_ns=to_ns(received_ms),
        wall_ns=to_ns(received_ms),
        connection=0 * same,
        stamp_ns=to_ns(exposed_ms),
        checksum=np.rint(exposed_ms * 1000).astype(np.int64),
        codes=newest - oldest + 1,
        oldest_ns=to_ns(stated[oldest] + screen_ahead_ms),
        oldest_late_ns=total[oldest] % LATE_WRAP_MS * MS,
        newest_ns=to_ns(stated[newest] + screen_ahead_ms),
        newest_late_ns=total[newest] % LATE_WRAP_MS * MS,
        step_ns=same * step_ms * MS,
        refresh_ns=same * round(refresh_ms * MS),
        is_local=same * (not screen_ahead_ms),
    )
    return unreadable(table, newest < oldest)


def unreadable(table, rows):
    """Return a copy of the table in which these frames have no codes."""
    table = table.copy()
    table["codes"][rows] = 0
    for column in VIDEO_COLUMNS[VIDEO_COLUMNS.index("oldest_ns") :]:
        table[column][rows] = MISSING
    return table


def video_run(table, display_delay_ms=None, listened_ms=0, wall_offset=None):
    """Return the run of a probe that recorded this table, and went on listening for `listened_ms`."""
    delay_ns = display_delay_ms and display_delay_ms * MS
    feed = {"kind": "video", "origin": "measured", "source": "video:0", "image_size": [640, 480]}
    alive = make_records(time_ns=table["time_ns"][-1:] + listened_ms * MS)
    tables = {FRAMES: table, ALIVE: alive}
    return with_feed(Run("run", [], {"feed": {**feed, "display_delay_ns": delay_ns}}, tables=tables), wall_offset)
