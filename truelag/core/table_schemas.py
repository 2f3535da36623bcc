"""Define the schema of a table, and name the tables and columns that several layers share."""

from __future__ import annotations

from typing import Iterable, NamedTuple


class TableSchema(NamedTuple):
    """Declare a table of int64 records, or a family of such tables."""

    name: str  # in parts that ":" separates. A part `*` stands for any text, as in `stage:*`
    columns: tuple[str, ...]

    def matches(self, table: str) -> bool:
        """Return whether a table of this name has this schema. A final `*` may stand for text that contains ":"."""
        declared = self.name.split(":")
        parts = table.split(":", len(declared) - 1)
        return len(parts) == len(declared) and all(wanted in ("*", part) for wanted, part in zip(declared, parts))


def declared_columns(table: str, schemas: Iterable[TableSchema]) -> tuple[str, ...]:
    """Return the columns of the first schema that the table matches, or no columns if it matches none."""
    return next((schema.columns for schema in schemas if schema.matches(table)), ())


# In the tables of a feed, `time_ns` is always the time of arrival.
FRAMES, ECHOES = "frames", "echoes"
ALIVE = "alive"
"""The table of every feed that shows how long the probe kept listening."""
ALIVE_TABLE = TableSchema(ALIVE, ("time_ns",))
STAGE, OCCLUDED, TOPIC = "stage:", "occluded:", "topic:"  # each is followed by a name

FRAME_COLUMNS = ("time_ns", "row", "frame", "connection")
"""`row` counts the frames received. `connection` counts the reconnections and the changes of the server's rate."""
NATNET_COLUMNS = (*FRAME_COLUMNS, "t4_ns", "exposure_ns", "processing_ns", "transmit_ns")
"""`t4_ns` is also the arrival time. In a lab's run, unlike `time_ns`, it stays on the clock of the echoes."""
ECHO_COLUMNS = ("t1_ns", "t2_ns", "t4_ns")
VIDEO_COLUMNS = (
    "time_ns",  # when the frame had been received and decoded
    "wall_ns",  # the same time on the wall clock
    "connection",
    "stamp_ns",  # the source's own timestamp, or MISSING
    "checksum",  # of the pixels
    "codes",  # the number of time codes that were read, or `NOT_READ`. Without any, the other columns are MISSING
    "oldest_ns",
    "oldest_late_ns",
    "newest_ns",
    "newest_late_ns",
    "step_ns",
    "refresh_ns",
    "is_local",  # 1 if the screen is on the probe's host
)
"""One row for each frame, with the time and the total lateness that its oldest and newest time codes state."""
NOT_READ = -1
"""The probe did not look for codes in this frame, since it had fallen behind or had only just connected."""
STAGE_COLUMNS = ("row", "delay_ns")
OCCLUDED_COLUMNS = ("row",)
TOPIC_COLUMNS = ("received_ns", "stamp_ns", "published_ns", "seq", "tick", "size", "time_ns")
"""On a topic of transforms, `tick` is the index of the message's frame in the feed's `frames`."""

# The tables of DDS traffic. Each prefix is followed by a writer's GUID in hexadecimal.
SAMPLES, JOINTS, NOTICES = "samples:", "joints:", "notices:"
SAMPLE_COLUMNS = TOPIC_COLUMNS
"""One row for the first whole copy of each sample. `received_ns` is the capture's wall time of its last fragment.

A Unitree command has no tick, so its `tick` is a CRC-32 of its content, which tells a new command from a repeated one.
"""
MAX_JOINTS = 35
JOINT_COLUMNS = ("time_ns", "seq", *(f"q{index}" for index in range(MAX_JOINTS)))
"""The measured or commanded angles of a Unitree message, in microradians, and MISSING for a motor that it lacks."""
NOTICE_COLUMNS = ("time_ns", "first_seq", "last_seq", "kind")
"""What the traffic says about a writer's sequence numbers, other than a whole sample. `kind` is one of those below."""
NO_DATA = 0
"""The number was used to dispose of an instance, or to unregister it. It is neither a sample nor a loss."""
WITHDRAWN = 1
"""A GAP says that these numbers, which were not captured, will not be sent: they were filtered out, or overwritten."""
REQUESTED = 2
"""A reader asked for these numbers again, so it had not received them, whether or not the capture has them."""
WRITTEN = 3
"""A HEARTBEAT says that these numbers were written, and they are above all that had been captured by then."""
PARTIAL = 4
"""Only some fragments of this sample were captured. A whole copy may follow."""
RELEASED = 5
"""A HEARTBEAT says that the writer no longer has these numbers, which were not captured. Readers stop waiting."""
ACKNOWLEDGED = 6
"""A reader acknowledged these numbers, which were not captured, and not withdrawn or released before."""
CAPTURE_DROPS = "capture_drops"
CAPTURE_DROP_COLUMNS = ("time_ns", "since_ns", "packets")
"""The capture itself dropped this many packets between `since_ns` and `time_ns`."""
DDS_TABLES = (
    TableSchema(f"{SAMPLES}*", SAMPLE_COLUMNS),
    TableSchema(f"{JOINTS}*", JOINT_COLUMNS),
    TableSchema(f"{NOTICES}*", NOTICE_COLUMNS),
    TableSchema(CAPTURE_DROPS, CAPTURE_DROP_COLUMNS),
)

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
"""A beat leaves the coordinator at t1, is timed on the host's two clocks (t2 and monotonic), and is back at t4."""
LOAD_COLUMNS = ("time_ns", "sent_bytes", "arrived_bytes")
_COUNTERS = ("received_bytes", "sent_bytes", "receive_errors", "send_errors", "receive_drops", "send_drops")
INTERFACE_COLUMNS = ("time_ns", *_COUNTERS, "signal_dbm")

HOST_TABLES = (
    TableSchema("*:clock", CLOCK_COLUMNS),
    TableSchema("*:load:*", LOAD_COLUMNS),
    TableSchema("*:interface:*", INTERFACE_COLUMNS),
)
"""The tables that a lab records for each host. The first part of each name is the host's."""
