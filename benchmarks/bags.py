"""A million small messages from a zstd MCAP: all the way to streams, against rosbags' raw read."""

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


def write(path):
    values = np.random.default_rng(0).standard_normal((1000, 10))
    bodies = [struct.pack("<I4s4d72x3d72x3d72x", 4, b"imu", *row) for row in values]
    with open(path, "wb") as file:
        writer = Writer(file, chunk_size=768 << 10)
        writer.start("ros2")
        definition = get_typestore(Stores.ROS2_JAZZY).generate_msgdef(IMU, ros_version=2)[0]
        schema = writer.register_schema(IMU, "ros2msg", definition.encode())
        channels = [
            writer.register_channel(f"/imu{at}", "cdr", schema, {"offered_qos_profiles": ""}) for at in range(4)
        ]
        for at in range(COUNT):
            stamp_ns = 1_800_000_000 * 10**9 + at * 250_000
            data = struct.pack("<4siI", b"\0\1", *divmod(stamp_ns, 10**9)) + bodies[at % 1000]
            writer.add_message(channels[at % 4], stamp_ns + 900_000 + at % 977, data, stamp_ns + 500_000, at // 4)
        writer.finish()


def ours(path):
    return sum(len(stream) for name, stream in truelag.load(path).items() if ":" not in name)


def theirs(path):
    with AnyReader([path]) as reader:
        return sum(1 for _ in reader.messages())


if __name__ == "__main__":
    targets, seconds = Targets(), {ours: [], theirs: []}
    with tempfile.TemporaryDirectory() as folder:
        write(path := Path(folder) / "million.mcap")
        for read in [ours, theirs] * 3:
            began = time.process_time()
            if read(path) != COUNT:
                sys.exit(f"{read.__name__} missed messages")
            seconds[read].append(time.process_time() - began)
    own, peer = map(np.median, seconds.values())
    print(f"{COUNT:,} messages: truelag {own:.2f} s, rosbags {peer:.2f} s of CPU")
    targets.at_most("over rosbags' raw read", own / peer, 0.5)
    targets.exit()
