"""ROS programs, run by a Python that has rclpy. The benchmark uses them too.

publish TOPIC TYPE HZ QOS AGE_MS [BYTES]   stamps are AGE_MS old. It prints a line when it is up
subscribe TOPIC TYPE SECONDS               as a user would, and prints how many came and its CPU seconds
cyclone TOPIC HZ                           Cyclone DDS with no ROS, as on a Unitree robot
"""

import array
import dataclasses
import importlib
import itertools
import sys
import time


def class_of(name):
    package, _, kind = name.partition("/")
    return getattr(importlib.import_module(f"{package}.msg"), kind)


def ticks(rate_hz):
    print(flush=True)
    began = time.monotonic()
    for count in itertools.count():
        time.sleep(max(began + count / float(rate_hz) - time.monotonic(), 0))
        yield count


def publish(topic, name, rate_hz, qos, age_ms, size=0):
    import rclpy
    from rclpy.qos import QoSProfile, ReliabilityPolicy

    rclpy.init()
    node, message = rclpy.create_node("peer"), class_of(name)()
    publisher = node.create_publisher(type(message), topic, QoSProfile(depth=100, reliability=ReliabilityPolicy[qos]))
    if size:
        message.data = array.array("B", bytes(int(size)))
    for _ in ticks(rate_hz):
        if hasattr(message, "header"):
            stamp = message.header.stamp
            stamp.sec, stamp.nanosec = divmod(time.time_ns() - int(float(age_ms) * 1e6), 10**9)
        publisher.publish(message)


def subscribe(topic, name, seconds):
    import rclpy

    rclpy.init()
    node, came = rclpy.create_node("plain"), []
    node.create_subscription(class_of(name), topic, lambda message: came.append(time.process_time()), 1000)
    node.create_timer(float(seconds), lambda: sys.exit(print(len(came), came[-1] - came[0])))
    rclpy.spin(node)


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
    for _ in ticks(rate_hz):
        writer.write(Temperature(*divmod(time.time_ns() - 7_000_000, 10**9), "motor", 40, 0))


if __name__ == "__main__":
    globals()[sys.argv[1]](*sys.argv[2:])
