"""The streams of motion capture and of ROS topics. They are worked out from raw stamps whenever a run is opened."""

from __future__ import annotations

from typing import Any

from truelag.core import table_schemas as tables
from truelag.core.errors import TruelagError
from truelag.core.run import Run
from truelag.core.stream import Stream
from truelag.derive import mocap, topics
from truelag.timesync.offset_interpolation import OffsetFunction


def with_feed(run: Run, walls: OffsetFunction | None = None) -> Run:
    """Any other run, as it is."""
    if not run.info.get("feed"):
        return run
    try:
        feed = dict(run.info["feed"])
        kind, origin = feed.pop("kind"), feed.pop("origin")
        end_ns = int(run.tables[tables.ALIVE]["time_ns"].max(initial=0)) if tables.ALIVE in run.tables else 0
        if kind == "ros2":
            streams = _topics(run, origin, feed, walls, end_ns)
        else:
            streams = mocap.streams_of(run.tables, origin, feed, end_ns)
    except TruelagError:
        raise
    except (KeyError, TypeError, ValueError) as error:
        raise TruelagError(f"{run.source}: its feed is damaged ({error!r}). Restore the run from a copy.") from error
    return Run(run.source, [*run.values(), *streams], run.info, run.notes, run.clock_log, run.tables)


def _topics(run: Run, origin: str, feed: dict[str, Any], walls: OffsetFunction | None, end_ns: int) -> list[Stream]:
    types, streams = feed.pop("types"), []
    for topic, name in sorted(dict(types).items()):
        if (table := run.tables.get(tables.TOPIC + topic)) is not None and len(table):
            arrivals = topics.Arrivals(*(table[column] for column in tables.TOPIC_COLUMNS))
            streams += topics.streams_of(topic, arrivals, origin, {**feed, "type": name}, walls=walls, end_ns=end_ns)
    return streams
