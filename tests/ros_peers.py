"""Provide ROS programs for a Python that has rclpy. The benchmark uses them too.

publish TOPIC TYPE HZ QOS AGE_MS [BYTES]   publish with stamps that are AGE_MS old, and print a line when ready
subscribe TOPIC TYPE SECONDS               subscribe as a user would, and print the message count and CPU seconds
mark TOPIC DEPTH                           publish reliably at 100 Hz, and fill every 150th message with the byte 0x55
listen TOPIC LOG                           subscribe to that as a user would, and log each stamp and the time it is seen
transforms TOPIC                           publish a TFMessage's bytes as a String: `base` fresh, `tag` 60 ms old
cyclone TOPIC HZ                           publish with Cyclone DDS and no ROS, as a Unitree robot does

If PUBLISH_LOG names a file, a publisher logs the wall time in ns just before and just after each message there.
"""

import array
import dataclasses
import importlib
import itertools
import os
import struct
import sys
import time


def message_class(name):
    package, _, kind = name.partition("/")
    return getattr(importlib.import_module(f"{package}.msg"), kind)


def ticks(rate_hz):
    """Yield the wall time in ns at this rate, for ever. The caller publishes one message each time."""
    with open(os.environ.get("PUBLISH_LOG", os.devnull), "w", buffering=1) as log:
        print(flush=True)
        began = time.monotonic()
        for count in itertools.count():
            time.sleep(max(began + count / float(rate_hz) - time.monotonic(), 0))
            now_ns = time.time_ns()
            yield now_ns
            log.write(f"{now_ns} {time.time_ns()}\n")


def publish(topic, name, rate_hz, qos, age_ms, size=0):
    import rclpy
    from rclpy.qos import QoSProfile, ReliabilityPolicy

    rclpy.init()
    node, message = rclpy.create_node("peer"), message_class(name)()
    publisher = node.create_publisher(type(message), topic, QoSProfile(depth=100, reliability=ReliabilityPolicy[qos]))
    if size:
        message.data = array.array("B", bytes(int(size)))
    for now_ns in ticks(rate_hz):
        if hasattr(message, "header"):
            stamp = message.header.stamp
            stamp.sec, stamp.nanosec = divmod(now_ns - int(float(age_ms) * 1e6), 10**9)
        publisher.publish(message)


def subscribe(topic, name, seconds):
    import rclpy

    rclpy.init()
    node, receipts = rclpy.create_node("plain"), []
    node.create_subscription(message_class(name), topic, lambda message: receipts.append(time.process_time()), 1000)
    node.create_timer(float(seconds), lambda: sys.exit(print(len(receipts), receipts[-1] - receipts[0])))
    rclpy.spin(node)


def mark(topic, depth):
    import rclpy

    rclpy.init()
    node, message = rclpy.create_node("peer"), message_class("sensor_msgs/JointState")()
    publisher = node.create_publisher(type(message), topic, int(depth))
    for count, now_ns in enumerate(ticks(100), 1):
        message.header.stamp.sec, message.header.stamp.nanosec = divmod(now_ns, 10**9)
        message.position = array.array("d", bytes([0 if count % 150 else 0x55]) * 800)
        publisher.publish(message)


def listen(topic, path):
    import rclpy

    rclpy.init()
    with open(path, "w", buffering=1) as log:

        def note(message):
            if not log.tell():
                print(flush=True)
            log.write(f"{message.header.stamp.sec * 10**9 + message.header.stamp.nanosec} {time.time_ns()}\n")

        node = rclpy.create_node("plain")
        node.create_subscription(message_class("sensor_msgs/JointState"), topic, note, 1000)
        rclpy.spin(node)


def transforms(topic):
    import rclpy

    rclpy.init()
    publisher = rclpy.create_node("peer").create_publisher(message_class("std_msgs/String"), topic, 100)
    for now_ns, (child, age_ns) in zip(ticks(100), itertools.cycle([(b"base", 0), (b"tag", 60_000_000)])):
        stamp = divmod(now_ns - age_ns, 10**9)
        publisher.publish(struct.pack("<4sIiII4sI8s60x", b"\0\1", 1, *stamp, 4, b"map", len(child) + 1, child))


def cyclone(topic, rate_hz, package="sensor_msgs"):
    from cyclonedds.domain import DomainParticipant
    from cyclonedds.idl import IdlStruct, types
    from cyclonedds.pub import DataWriter
    from cyclonedds.topic import Topic

    @dataclasses.dataclass
    class Temperature(IdlStruct, typename=f"{package}::msg::dds_::Temperature_"):
        sec: types.int32
        nanosec: types.uint32
        frame_id: str
        temperature: types.float64
        variance: types.float64

    participant = DomainParticipant()
    writer = DataWriter(participant, Topic(participant, f"rt{topic}", Temperature))
    for now_ns in ticks(rate_hz):
        writer.write(Temperature(*divmod(now_ns - 7_000_000, 10**9), "motor", 40, 0))


if __name__ == "__main__":
    globals()[sys.argv[1]](*sys.argv[2:])
