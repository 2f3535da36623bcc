"""Derive the streams of a feed from its tables of raw timestamps, each time that its run is opened.

A feed is the recording of a probe that only listens, such as to motion capture or to ROS topics. Its `kind` in the
manifest selects the probe's derivation: a function from a `RecordedFeed` to a list of streams. The list may
also hold findings about the recording as a whole.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from truelag.core import table_schemas as tables
from truelag.core.entry_points import describe_fault
from truelag.core.errors import TruelagError
from truelag.core.findings import Finding
from truelag.core.plugins import find_feed_format, load_object
from truelag.core.run import Run
from truelag.core.stream import Stream
from truelag.core.stream_info import Details
from truelag.core.validation import TEXT, check
from truelag.derive import mocap, topics
from truelag.derive.arrivals import Arrivals, Topic
from truelag.derive.withholding import Qos, as_delivered
from truelag.timesync.offset_interpolation import OffsetFunction


class RecordedFeed(NamedTuple):
    """Hold what a probe's derivation works from."""

    tables: Mapping[str, NDArray[np.void]]  # by name, without the probe's prefix in a lab
    origin: str  # for each derived stream
    details: Details  # the probe's `source`, and whatever it passed to `Feed.describe`
    end_ns: int  # when the probe stopped listening, or 0 if that is unknown
    wall_offset: OffsetFunction | None  # the publisher's wall clock against the probing host's, if a lab knows it


def table_of(feed: RecordedFeed, name: str, columns: Sequence[str]) -> NDArray[np.void]:
    """Return one of a feed's tables, or an empty one with these columns if nothing was recorded in it."""
    return feed.tables.get(name, np.zeros(0, dtype=[(column, "<i8") for column in columns]))


def with_feed(run: Run, wall_offset: OffsetFunction | None = None) -> Run:
    """Return the run with the streams of its feed added. A run that has no feed is returned unchanged."""
    if not run.info.get("feed"):
        return run
    derivation = None
    try:
        details = dict(run.info["feed"])
        kind, origin = check(details.pop("kind"), TEXT, "kind"), details.pop("origin")
        end_ns = int(run.tables[tables.ALIVE]["time_ns"].max(initial=0)) if tables.ALIVE in run.tables else 0
        derivation = find_feed_format(kind, run.source).derivation
        feed = RecordedFeed(run.tables, origin, details, end_ns, wall_offset)
        derived = list(load_object(derivation)(feed)) if derivation else []
    except TruelagError:
        raise
    except (KeyError, TypeError, ValueError) as error:
        if derivation and not derivation.startswith("truelag."):
            fault = f"the plug-in's {derivation} failed on it ({describe_fault(error)})"
            raise TruelagError(f"{run.source}: {fault}. Report that to its authors.") from error
        raise TruelagError(f"{run.source}: its feed is damaged ({error!r}). Restore the run from a copy.") from error
    streams = [*run.values(), *(one for one in derived if not isinstance(one, Finding))]
    notes = [*run.notes, *(one for one in derived if isinstance(one, Finding) and one not in run.notes)]
    return Run(run.source, streams, run.info, notes, run.clock_log, run.tables)


def derive_mocap(feed: RecordedFeed) -> list[Stream]:
    """Return the streams of a Vicon or NatNet feed."""
    return mocap.streams_of(feed.tables, feed.origin, feed.details, feed.end_ns)


def derive_topics(feed: RecordedFeed) -> list[Stream | Finding]:
    """Return the streams of every ROS topic on which a message was received, in order of name, and the run's notes."""
    shared = {key: value for key, value in feed.details.items() if key not in ("types", "frames")}
    frames_by_topic, streams, is_numbered = dict(feed.details.get("frames", {})), [], False
    for topic, type_name in sorted(dict(feed.details["types"]).items()):
        if (table := feed.tables.get(tables.TOPIC + topic)) is not None and len(table):
            arrivals, notes = as_delivered(Arrivals(*(table[column] for column in tables.TOPIC_COLUMNS)), Qos())
            details, frames = {**shared, "type": type_name}, list(map(str, frames_by_topic.get(topic, ())))
            streams += topics.streams_of(
                Topic(topic, arrivals, feed.origin, details, notes, frames, feed.wall_offset, feed.end_ns)
            )
            is_numbered |= bool(arrivals.seq.max() > 0)
    if is_numbered or not streams:
        return [*streams]
    return [*streams, topics.note_no_numbers("ROS 2 gave no sequence numbers, as on Humble or with Cyclone DDS")]
