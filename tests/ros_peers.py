"""Provide ROS programs for a Python that has rclpy. The benchmark uses them too.

publish TOPIC TYPE HZ QOS AGE_MS [BYTES]   publish with stamps that are AGE_MS old, and print a line when ready
subscribe TOPIC TYPE SECONDS               subscribe as a user would, and print the message count and CPU seconds
mark TOPIC QOS BYTE                        publish at 100 Hz, and fill every 150th message with this byte
listen TOPIC,...                           subscribe to that as a user would, and log each stamp and the time it is seen
transforms TOPIC                           publish a TFMessage's bytes as a String: `base` fresh, `tag` 60 ms old
cyclone TOPIC TYPE HZ                      publish with Cyclone DDS and no ROS, as a Unitree robot does

Commands that are joined by `+` run in one process, and each prints its own line. If PEER_LOGS names a folder, a
publisher logs the wall time in ns just before and just after each message in TOPIC.log, and `listen` writes TOPIC.seen.
"""

import array
import functools
import importlib
import itertools
import os
import struct
import sys
import threading
import time
import traceback

_STARTING = threading.RLock()


def message_class(name):
    package, _, kind = name.partition("/")
    return getattr(importlib.import_module(f"{package}.msg"), kind)


def open_log(topic, suffix):
    folder = os.environ.get("PEER_LOGS")
    return open(f"{folder}/{topic.replace('/', '_')}{suffix}" if folder and topic else os.devnull, "w", buffering=1)


def ticks(rate_hz, topic=None):
    """Yield the wall time in ns at this rate, for ever. The caller publishes one message each time."""
    with open_log(topic, ".log") as log:
        print(flush=True)
        began = time.monotonic()
        for count in itertools.count():
            time.sleep(max(began + count / float(rate_hz) - time.monotonic(), 0))
            now_ns = time.time_ns()
            yield now_ns
            log.write(f"{now_ns} {time.time_ns()}\n")


@functools.cache
def shared_node():
    import rclpy

    rclpy.init()
    return rclpy.create_node("peer")


def publisher_of(topic, name, qos):
    """Return a publisher with a queue of 100, and an empty message."""
    with _STARTING:
        from rclpy.qos import QoSProfile, ReliabilityPolicy

        kind, profile = message_class(name), QoSProfile(depth=100, reliability=ReliabilityPolicy[qos])
        return shared_node().create_publisher(kind, topic, profile), kind()


def publish(topic, name, rate_hz, qos, age_ms, size=0):
    publisher, message = publisher_of(topic, name, qos)
    stamp = getattr(getattr(message, "header", message), "stamp", None)
    if size:
        message.data = array.array("B", bytes(int(size)))
    for now_ns in ticks(rate_hz, topic):
        if stamp:
            stamp.sec, stamp.nanosec = divmod(now_ns - int(float(age_ms) * 1e6), 10**9)
        publisher.publish(message)


def subscribe(topic, name, seconds):
    import rclpy

    rclpy.init()
    node, receipts = rclpy.create_node("plain"), []
    node.create_subscription(message_class(name), topic, lambda message: receipts.append(time.process_time()), 1000)
    node.create_timer(float(seconds), lambda: sys.exit(print(len(receipts), receipts[-1] - receipts[0])))
    rclpy.spin(node)


def mark(topic, qos, byte):
    publisher, message = publisher_of(topic, "sensor_msgs/JointState", qos)
    plain, marked = (array.array("d", bytes([one]) * 800) for one in (0, int(byte)))
    for count, now_ns in enumerate(ticks(100, topic), 1):
        message.header.stamp.sec, message.header.stamp.nanosec = divmod(now_ns, 10**9)
        message.position = plain if count % 150 else marked
        publisher.publish(message)


def listen(topics):
    import rclpy

    def note(log, data):
        seconds, ns = struct.unpack_from("<iI", data, 4)
        log.write(f"{seconds * 10**9 + ns} {time.time_ns()}\n")

    kind, node = message_class("sensor_msgs/JointState"), shared_node()
    for topic in topics.split(","):
        log = open_log(topic, ".seen")
        node.create_subscription(kind, topic, functools.partial(note, log), 1000, raw=True)
        while not log.tell():
            rclpy.spin_once(node)
    print(flush=True)
    rclpy.spin(node)


def transforms(topic):
    publisher, _ = publisher_of(topic, "std_msgs/String", "RELIABLE")
    for now_ns, (child, age_ns) in zip(ticks(100), itertools.cycle([(b"base", 0), (b"tag", 60_000_000)])):
        stamp = divmod(now_ns - age_ns, 10**9)
        publisher.publish(struct.pack("<4sIiII4sI8s60x", b"\0\1", 1, *stamp, 4, b"map", len(child) + 1, child))


def cyclone_message(name):
    """Return a Temperature under this type's name, and its stamp.

    Fast DDS 3 matches a writer only if its type has the same nesting and names as the reader's.
    """
    from cyclonedds.idl import make_idl_struct, types

    def define(name, **fields):
        package, _, kind = name.partition("/")
        return make_idl_struct(f"{kind}_", f"{package}::msg::dds_::{kind}_", fields)

    stamp = define("builtin_interfaces/Time", sec=types.int32, nanosec=types.uint32)(0, 0)
    header = define("std_msgs/Header", stamp=type(stamp), frame_id=str)(stamp, "motor")
    return define(name, header=type(header), temperature=types.float64, variance=types.float64)(header, 40, 0), stamp


def cyclone(topic, name, rate_hz):
    with _STARTING:
        from cyclonedds.domain import DomainParticipant
        from cyclonedds.pub import DataWriter
        from cyclonedds.topic import Topic

        participant, (message, stamp) = DomainParticipant(), cyclone_message(name)
        writer = DataWriter(participant, Topic(participant, f"rt{topic}", type(message)))
    for now_ns in ticks(rate_hz, topic):
        stamp.sec, stamp.nanosec = divmod(now_ns - 7_000_000, 10**9)
        writer.write(message)


def exit_on_error(error):
    traceback.print_exception(error.exc_value)
    os._exit(1)


if __name__ == "__main__":
    *others, last = [list(words) for is_plus, words in itertools.groupby(sys.argv[1:], "+".__eq__) if not is_plus]
    threading.excepthook = exit_on_error
    for command, *arguments in others:
        threading.Thread(target=globals()[command], args=arguments, daemon=True).start()
    globals()[last[0]](*last[1:])
