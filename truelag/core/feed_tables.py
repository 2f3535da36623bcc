"""The columns of the tables that a feed's streams are worked out from. `time_ns` is always the time of arrival."""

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
