"""Build a camera's two streams: `glass_to_glass`, and `frame_period`."""

from __future__ import annotations

from dataclasses import replace
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from truelag.core import table_schemas as tables
from truelag.core.findings import Finding
from truelag.core.sequence import with_losses
from truelag.core.stream import Ints, Stream
from truelag.core.stream_info import FRAME_PERIOD, GLASS_TO_GLASS, ROLE_KEY, VIDEO_KEY, Role, VideoInfo
from truelag.core.units import SECOND
from truelag.derive.events import period_stream
from truelag.derive.feeds import RecordedFeed, table_of
from truelag.derive.outages import fill_outages
from truelag.derive.video import notes
from truelag.derive.video.readings import Readings, read_frames
from truelag.derive.video.schedule import Exposures, Schedule, fit_schedule, usual_period_ns
from truelag.timesync.offset_interpolation import OffsetFunction, zero_offset


class _Rows(NamedTuple):
    """Hold the rows of each kind of frame, from the first that has a delay to the last."""

    known: Ints  # the new frames that have a delay
    new: Ints  # all that are no repeats
    repeats: Ints

    @classmethod
    def of(cls, readings: Readings) -> _Rows | None:
        """Return the rows, or None if fewer than two frames have a delay."""
        known, repeats = readings.rows[readings.has_delay], readings.rows[readings.is_repeat]
        if len(known) < 2:
            return None
        within = np.arange(known[0], known[-1] + 1)
        return cls(known, np.setdiff1d(within, repeats), np.intersect1d(within, repeats))


class _Delays(NamedTuple):
    """Hold the delay of each known frame, and its limits."""

    estimate_ns: Ints
    low_ns: Ints
    high_ns: Ints
    is_bounded: bool  # False if the limits leave out an unknown offset of the screen's clock

    def less(self, display_ns: int) -> _Delays:
        """Return the delays without the screen's own. No frame can arrive before it was exposed."""
        estimate_ns, low_ns, high_ns = (one - display_ns for one in self[:3])
        low_ns = np.where(self.is_bounded & (high_ns >= 0), np.maximum(low_ns, 0), low_ns)
        return _Delays(np.maximum(estimate_ns, low_ns), low_ns, high_ns, self.is_bounded)


def derive_video(feed: RecordedFeed) -> list[Stream | Finding]:
    """Return the streams of a video probe. A repeated frame is a duplicate, and a dropped frame is lost."""
    frames = table_of(feed, tables.FRAMES, tables.VIDEO_COLUMNS)
    if len(frames) < 2:
        return [notes.too_few_frames(len(frames))]
    readings = read_frames(frames, usual_period_ns(frames["time_ns"], np.arange(len(frames))))
    if (rows := _Rows.of(readings)) is None:
        return [notes.too_few_frames(len(frames))]
    schedule, delays = _time_frames(frames, readings, rows, feed.wall_offset)
    display_ns: int | None = feed.details["display_delay_ns"]
    found = []
    if display_ns and delays.is_bounded and display_ns > np.median(delays.high_ns):
        found, display_ns = [notes.display_delay_too_long(display_ns)], None

    video = VideoInfo(
        frames=len(frames),
        repeated=int(np.count_nonzero(readings.is_repeat)),
        unreadable=len(frames) - int(np.count_nonzero(readings.is_repeat)) - len(rows.known),
        skipped=int(np.count_nonzero(frames["codes"] == tables.NOT_READ)),
        screen_late=int(np.count_nonzero(readings.is_screen_late)),
        frame_period_s=schedule.period_ns / SECOND,
        interval_s=float(np.median(schedule.exposures.latest_ns - schedule.exposures.earliest_ns)) / 2 / SECOND,
        display_delay_s=None if display_ns is None else display_ns / SECOND,
    )
    found += notes.video_notes(video, readings.final_freeze_ns, is_bounded=delays.is_bounded)
    shared = {ROLE_KEY: Role.VIDEO.value, "source": feed.details["source"]}
    details = {
        **shared,
        "covers": "exposure_to_decoded_frame",
        "image_size": feed.details["image_size"],
        VIDEO_KEY: video._asdict(),
        "bad_stamps": len(rows.new) - len(rows.known),
        "can_pause": False,
        **({"assumed": "the screen had no delay of its own"} if display_ns is None else {}),
    }
    main = _delay_stream(feed, frames["time_ns"], rows, schedule.numbers, delays.less(display_ns or 0))
    received_ns = np.delete(frames["time_ns"], readings.rows[readings.is_repeat])
    periods = {**shared, "covers": "receipt_to_receipt", "same_messages_as": GLASS_TO_GLASS}
    return [
        replace(main, details=details, notes=(*main.notes, *found)),
        period_stream(FRAME_PERIOD, received_ns, feed.origin, periods),
    ]


def _time_frames(
    frames: NDArray[np.void], readings: Readings, rows: _Rows, wall_offset: OffsetFunction | None
) -> tuple[Schedule, _Delays]:
    """Return the camera's schedule and the known frames' delays, given the offset of the screen's clock, if known."""
    known, time_ns = frames[rows.known], frames["time_ns"][rows.known]
    if known["is_local"].all():  # whichever host a lab file names
        wall_offset = zero_offset
    offset_ns, offset_low_ns, offset_high_ns = (wall_offset or zero_offset)(time_ns)
    to_timeline_ns = time_ns - known["wall_ns"] - offset_ns
    limits_ns = (one[readings.has_delay] + to_timeline_ns for one in (readings.earliest_ns, readings.latest_ns))
    exposures = Exposures(rows.new.searchsorted(rows.known), *limits_ns)
    schedule = fit_schedule(exposures, frames["stamp_ns"][rows.new], frames["time_ns"][rows.new])
    return schedule, _Delays(
        time_ns - schedule.exposures.middle_ns,
        time_ns - schedule.exposures.latest_ns + offset_low_ns - offset_ns,
        time_ns - schedule.exposures.earliest_ns + offset_high_ns - offset_ns,
        is_bounded=wall_offset is not None,
    )


def _delay_stream(feed: RecordedFeed, times_ns: Ints, rows: _Rows, numbers: Ints | None, delays: _Delays) -> Stream:
    """Return `glass_to_glass`, given the time of receipt of every frame, and the new frames' numbers if known."""
    logged = np.union1d(rows.new, rows.repeats)
    picture = rows.new.searchsorted(logged, side="right") - 1  # the index in `new` of the frame that each one shows
    first_rows, time_ns = rows.new[picture], times_ns[logged]
    # An unreadable frame borrows a delay, so that it keeps its place until the silences have been found.
    nearest = rows.known.searchsorted(first_rows, side="right") - 1
    estimate_ns, low_ns, high_ns = (one[nearest] + time_ns - times_ns[first_rows] for one in delays[:3])
    usual_ns = int(np.median(delays.estimate_ns))
    clock_error_ns = 0 if delays.is_bounded or 0 <= usual_ns < SECOND else usual_ns  # keeps send times on the timeline
    records = with_losses(
        picture if numbers is None else numbers[picture],
        time_ns - estimate_ns + clock_error_ns,
        estimate_ns,
        None,
        GLASS_TO_GLASS,
        time_ns=time_ns,
        **({"low_ns": low_ns, "high_ns": high_ns} if delays.is_bounded else {}),
    )
    bound_ns = np.maximum(delays.estimate_ns - delays.low_ns, delays.high_ns - delays.estimate_ns).max()
    bound_s = int(bound_ns) / SECOND if delays.is_bounded else None
    blind_to = ("lost",) * (numbers is None) + ("reordered",)
    stream = Stream(GLASS_TO_GLASS, records, "one_way", feed.origin, bound_s, blind_to=blind_to)
    (stream,) = fill_outages([stream], feed.end_ns - int(times_ns[-1]), is_scheduled=numbers is not None)
    return replace(stream, records=np.delete(stream.records, np.flatnonzero(rows.known[nearest] != first_rows)))
