"""Warn of a silence that is under way where a part of a recording begins or ends.

A silence is measured between the messages on either side of it. A part that has only one of those, or neither, would
otherwise look healthy and pass a gate.
"""

from __future__ import annotations

from typing import Iterator

import numpy as np

from truelag.core.columns.lazy import BLOCK, Column, Values, concatenate
from truelag.core.dds_limits import is_wanted
from truelag.core.findings import Finding
from truelag.core.run import Run
from truelag.core.stream import Ints
from truelag.core.table_schemas import ALIVE, FRAMES, SAMPLES, TOPIC, VIDEO_COLUMNS
from truelag.core.time_range import Part, origin_ns
from truelag.core.units import MISSING, SECOND, format_duration, format_moment
from truelag.derive.outages import min_outage_ns

EDGE_SILENCE = "a silence that --start or --end cuts through"


def edge_silences(name: str, times_ns: Values, part: Part, origin: int, *, at_end: bool = True) -> Iterator[Finding]:
    """Yield a warning for each edge of the part that cuts through a silence, given a steady source's rising times."""
    times, (begin_ns, end_ns) = Column.of(times_ns), part.on_clock(origin)
    edges_ns = np.array([begin_ns, end_ns] if at_end else [begin_ns])
    for after in sorted(set(times.searchsorted(edges_ns).tolist()) - {0, len(times)}):
        fell_ns, resumed_ns = int(times[after - 1]), int(times[after])
        hidden_ns = min(resumed_ns, end_ns) - max(fell_ns, begin_ns)
        shortest_ns = min_outage_ns(np.diff(times[max(after - BLOCK, 0) : after + BLOCK].to_array()))
        if shortest_ns is not None and hidden_ns > shortest_ns:
            fell, resumed = (format_moment((ns - origin) / SECOND) for ns in (fell_ns, resumed_ns))
            message = (
                f"{name} was silent from {fell} to {resumed}. The selected part has "
                f"{format_duration(hidden_ns / SECOND)} of that, which its statistics may leave out."
            )
            finding = Finding("incomplete-run", "warning", message, title=EDGE_SILENCE)
            yield finding.with_remedy("Move --start or --end, so that the part has all of the silence or none.")


def edge_silences_of_run(whole: Run, part: Part) -> Iterator[Finding]:
    """Yield those warnings for a run's loops, event times, topics and motion capture. Its streams have origins."""
    for name, stream in whole.items():
        if stream.kind == "period" and len(stream.records) and stream.origin_ns is not None:
            # A period goes by its beginning, so the part has the whole of one that is under way at its end.
            began_ns, last = stream.logged("sent_ns"), stream.records[-1]
            times = concatenate(began_ns, np.array([last["sent_ns"] + max(last["delay_ns"], 0)]))
            yield from edge_silences(
                stream.loop or stream.info.topic or name, times, part, stream.origin_ns, at_end=False
            )
    for name, table in whole.tables.items():
        prefix, is_topic, topic = name.partition(TOPIC)
        if len(table) and (is_topic or name.rpartition("/")[2] == FRAMES):
            alive = whole.tables.get((prefix if is_topic else name[: -len(FRAMES)]) + ALIVE)
            listened_ns = MISSING if alive is None else alive["time_ns"].max(initial=MISSING)
            heard_ns = np.maximum.accumulate(np.append(table["time_ns"], listened_ns))
            source = "The video" if table.dtype.names == VIDEO_COLUMNS else "Motion capture"
            yield from edge_silences(topic or source, heard_ns, part, origin_ns(whole) or 0)
    for topic, by_writer in _dds_times(whole).items():
        yield from edge_silences(topic, np.sort(np.concatenate(by_writer)), part, origin_ns(whole) or 0)


def _dds_times(whole: Run) -> dict[str, list[Ints]]:
    """Return the times of the samples of each captured DDS topic's writers."""
    found: dict[str, list[Ints]] = {}
    for name, table in whole.tables.items():
        prefix, is_samples, guid = name.partition(SAMPLES)
        owner = whole.info["lab"]["probes"].get(prefix[:-1], {}) if "lab" in whole.info else whole.info
        if is_samples and (about := (feed := owner.get("feed") or {}).get("writers", {}).get(guid)):
            topic = about.get("topic")
            if about.get("is_selected", True) and (not topic or is_wanted(topic, feed)):
                found.setdefault(prefix + (topic or f"The writer {guid}"), []).append(table["time_ns"])
    return found
