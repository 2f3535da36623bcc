"""Time reading a million small messages from a zstd MCAP all the way to streams, against rosbags' raw read."""

import struct
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from harness import Targets
from mcap.writer import Writer
from rosbags.highlevel import AnyReader
from rosbags.typesys import Stores, get_typestore

import truelag

COUNT, IMU = 1_000_000, "sensor_msgs/msg/Imu"


def write_bag(path):
    """Write the IMU messages, on four topics."""
    values = np.random.default_rng(0).standard_normal((1000, 10))
    bodies = [struct.pack("<I4s4d72x3d72x3d72x", 4, b"imu", *row) for row in values]
    with open(path, "wb") as file:
        writer = Writer(file, chunk_size=768 << 10)
        writer.start("ros2")
        definition = get_typestore(Stores.ROS2_JAZZY).generate_msgdef(IMU, ros_version=2)[0]
        schema = writer.register_schema(IMU, "ros2msg", definition.encode())
        channels = [
            writer.register_channel(f"/imu{index}", "cdr", schema, {"offered_qos_profiles": ""}) for index in range(4)
        ]
        for index in range(COUNT):
            stamp_ns = 1_800_000_000 * 10**9 + index * 250_000
            data = struct.pack("<4siI", b"\0\1", *divmod(stamp_ns, 10**9)) + bodies[index % 1000]
            writer.add_message(
                channels[index % 4], stamp_ns + 900_000 + index % 977, data, stamp_ns + 500_000, index // 4
            )
        writer.finish()


def read_with_truelag(path):
    """Load the bag with truelag, and return the number of messages."""
    return sum(len(stream) for name, stream in truelag.load(path).items() if ":" not in name)


def read_with_rosbags(path):
    """Read the bag's serialised messages with rosbags, and return their number."""
    with AnyReader([path]) as reader:
        return sum(1 for _ in reader.messages())


if __name__ == "__main__":
    targets, seconds = Targets(), {read_with_truelag: [], read_with_rosbags: []}
    with tempfile.TemporaryDirectory() as folder:
        write_bag(path := Path(folder) / "million.mcap")
        for read in [read_with_truelag, read_with_rosbags] * 3:
            began = time.process_time()
            if read(path) != COUNT:
                sys.exit(f"{read.__name__} missed messages")
            seconds[read].append(time.process_time() - began)
    own, peer = map(np.median, seconds.values())
    print(f"{COUNT:,} messages: truelag {own:.2f} s, rosbags {peer:.2f} s of CPU")
    targets.at_most("over rosbags' raw read", own / peer, 0.5)
    targets.exit()
