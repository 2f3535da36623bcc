"""Print, for each installed message type, where the probe finds its stamp and where ROS's serialiser puts it."""

import importlib
import json
import struct

from rclpy.serialization import serialize_message

from truelag.probes.ros.node import find_field_offsets

PACKAGES = ("action_msgs", "geometry_msgs", "rcl_interfaces", "sensor_msgs", "service_msgs", "std_msgs")
MARKER = 0x1A2B3C4D, 0x0E5F6071


def serialised_offset(message):
    if not (stamp := getattr(getattr(message, "header", message), "stamp", None)):
        return None
    stamp.sec, stamp.nanosec = MARKER
    return serialize_message(message).index(struct.pack("<iI", *MARKER))


kinds = {
    f"{package}/msg/{name}": kind
    for package in PACKAGES
    for name, kind in vars(importlib.import_module(f"{package}.msg")).items()
    if isinstance(kind, type)
}
print(
    json.dumps({name: (find_field_offsets(name)[0].stamp, serialised_offset(kind())) for name, kind in kinds.items()})
)
