"""Name the tables that probes, loops and labs record, and their columns."""

from __future__ import annotations

import re

# In the tables of a feed, `time_ns` is always the time of arrival.
FRAMES, ECHOES = "frames", "echoes"
ALIVE = "alive"
"""Has only `time_ns`. It shows how long the probe went on listening."""
STAGE, OCCLUDED, TOPIC = "stage:", "occluded:", "topic:"  # each is followed by a name

FRAME_COLUMNS = ("time_ns", "row", "frame", "connection")
"""`row` counts the frames that came, and `connection` how often the server was met anew, or changed its rate."""
NATNET_COLUMNS = (*FRAME_COLUMNS, "t4_ns", "exposure_ns", "processing_ns", "transmit_ns")
"""`t4_ns` is the arrival too, but stays on the clock of the echoes' stamps in a lab."""
ECHO_COLUMNS = ("t1_ns", "t2_ns", "t4_ns")
STAGE_COLUMNS = ("row", "delay_ns")
OCCLUDED_COLUMNS = ("row",)
TOPIC_COLUMNS = ("received_ns", "stamp_ns", "published_ns", "seq", "tick", "size", "time_ns")

MARK_COLUMNS = ("time_ns", "id")
COLLECTION_COLUMNS = ("began_ns", "ended_ns", "generation")
HOST_COLUMNS = (
    "time_ns",
    "wall_ns",
    "cpu_total_ns",
    "cpu_busy_ns",
    "cpu_stolen_ns",
    "cpu_hz",
    "cpu_wait_ns",
    "voluntary_switches",
    "involuntary_switches",
    "minor_faults",
    "major_faults",
    "memory_stall_ns",
    "memory_available_bytes",
)
CLOCK_COLUMNS = ("t1_ns", "t2_ns", "t4_ns", "monotonic_ns")
"""Of each host's table `HOST:clock`: a beat left the coordinator, met the host's two clocks, and was back."""
LOAD_COLUMNS = ("time_ns", "sent_bytes", "arrived_bytes")
_COUNTERS = ("received_bytes", "sent_bytes", "receive_errors", "send_errors", "receive_drops", "send_drops")
INTERFACE_COLUMNS = ("time_ns", *_COUNTERS, "signal_dbm")

_BY_KIND = {
    "mark": MARK_COLUMNS,
    "collections": COLLECTION_COLUMNS,
    "host": HOST_COLUMNS,
    "clock": CLOCK_COLUMNS,
    "load": LOAD_COLUMNS,
    "interface": INTERFACE_COLUMNS,
}


def columns_of(table: str) -> tuple[str, ...]:
    """Those that a table of this name must have. A feed's has a subject's name, say, where these have their kind."""
    match = re.match(r"(?:[^/:]+/)?(?!stage:|occluded:)[^/:]+:([a-z]+)(?::|$)", table)
    return _BY_KIND.get(match[1], ()) if match else ()
