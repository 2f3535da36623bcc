"""Write bags with known timestamps, through rosbags and mcap."""

from typing import NamedTuple

import numpy as np
from mcap.writer import CompressionType
from mcap.writer import Writer as McapWriter
from rosbags import rosbag1, rosbag2
from rosbags.typesys import Stores, get_types_from_msg, get_typestore

START_NS = 1_800_000_000 * 10**9
TRANSFORMS = "tf2_msgs/msg/TFMessage"
POINT, JOINTS = "geometry_msgs/msg/PointStamped", "sensor_msgs/msg/JointState"


class Message(NamedTuple):
    """Describe one message to write. `fields` holds only the values that are not zero."""

    topic: str
    type: str
    fields: dict
    received_ns: int
    published_ns: int | None = None
    seq: int = 0


def store_of(ros=2, **definitions):
    """Return the type store of ROS 1 or 2, with each further definition registered as `lab/msg/NAME`."""
    store = get_typestore(Stores.ROS2_JAZZY if ros == 2 else Stores.ROS1_NOETIC)
    if TRANSFORMS not in store.types:
        store.register(get_types_from_msg("geometry_msgs/TransformStamped[] transforms", TRANSFORMS))
    for name, text in definitions.items():
        store.register(get_types_from_msg(text, f"lab/msg/{name}"))
    return store


def build_message(store, name, given):
    """Return a message with the given fields, and zeros in the others. A stamp is given in nanoseconds."""
    if name == "builtin_interfaces/msg/Time":
        given = dict(zip(("sec", "nanosec"), divmod(int(given or 0), 10**9)))

    def value(kind, own):
        node, what = kind
        if node.name == "NAME":
            return build_message(store, what, own)
        if node.name == "BASE":
            return own or ("" if what[0] == "string" else 0)
        items = [value(what[0], item) for item in ([None] * what[1] if own is None else own)]
        return np.array(items, what[0][1][0]) if what[0][0].name == "BASE" and what[0][1][0] != "string" else items

    fields = store.fielddefs[name][1]
    return store.types[name](**{field: value(kind, (given or {}).get(field)) for field, kind in fields})


def points(count=500, topic="/point", seed=0):
    """Return PointStamped messages at 100 Hz, and each one's delay in nanoseconds."""
    delays = 2_000_000 + np.random.default_rng(seed).integers(1_000_000, size=count)
    stamps = START_NS + np.arange(count) * 10_000_000
    return [
        Message(topic, POINT, {"header": {"stamp": stamp, "seq": index, "frame_id": "map"}}, int(stamp + delay))
        for index, (stamp, delay) in enumerate(zip(stamps, delays))
    ], delays


def transform(child, stamp_ns, received_ns, published_ns=None, topic="/tf"):
    """Return a message with a transform to this child frame, and a second one after it."""
    header = {"stamp": stamp_ns, "frame_id": "world"}
    transforms = [{"header": header, "child_frame_id": name} for name in (child, "other")]
    return Message(topic, TRANSFORMS, {"transforms": transforms}, int(received_ns), published_ns)


def offered_qos(reliabilities, is_latched=False):
    """Return the YAML that rosbag2 keeps of a topic's publishers."""
    durability = f"- durability: {'transient_local' if is_latched else 2}"
    return "".join(f"{durability}\n  reliability: {one}\n" for one in reliabilities) or durability


def write_mcap(
    path,
    messages,
    store=None,
    compression="ZSTD",
    defined=True,
    little_endian=True,
    latched=None,
    offered=(),
    **options,
):
    """Write an MCAP file, and return its path.

    `latched` names a topic, `offered` has each publisher's reliability, and `options` go to mcap's writer.
    """
    store, channels = store or store_of(), {}
    with open(path, "wb") as file:
        writer = McapWriter(file, **{"chunk_size": 4000, "compression": CompressionType[compression], **options})
        writer.start("ros2")
        for one in messages:
            if one.topic not in channels:
                text = store.generate_msgdef(one.type, ros_version=2)[0] if defined else ""
                schema = writer.register_schema(one.type, "ros2msg", text.encode())
                qos = {"offered_qos_profiles": offered_qos(offered, one.topic == latched)}
                channels[one.topic] = writer.register_channel(one.topic, "cdr", schema, qos)
            data = store.serialize_cdr(
                build_message(store, one.type, one.fields), one.type, little_endian=little_endian
            )
            published_ns = one.published_ns or one.received_ns
            writer.add_message(channels[one.topic], one.received_ns, bytes(data), published_ns, one.seq)
        writer.finish()
    return path


def write_sqlite(path, messages, store=None, mode=None):
    """Write a rosbag2 folder in sqlite3, and return its path. `mode` is "FILE" or "MESSAGE" for zstd."""
    writer = rosbag2.Writer(path, version=8)
    if mode:
        kinds = writer if hasattr(writer, "CompressionMode") else rosbag2
        writer.set_compression(kinds.CompressionMode[mode], kinds.CompressionFormat.ZSTD)
    store = store or store_of()
    _write(writer, messages, store, store.serialize_cdr)
    return path


def write_ros1(path, messages, compression=None):
    """Write a ROS 1 bag with small chunks, and return its path."""
    writer, store = rosbag1.Writer(path), store_of(1)
    writer.chunk_threshold = 4000
    if compression:
        writer.set_compression(writer.CompressionFormat[compression])
    _write(writer, messages, store, store.serialize_ros1)
    return path


def _write(writer, messages, store, serialise):
    """Write the messages through one of rosbags' writers."""
    with writer:
        types = {one.topic: one.type for one in messages}
        connections = {topic: writer.add_connection(topic, name, typestore=store) for topic, name in types.items()}
        for one in messages:
            writer.write(
                connections[one.topic], one.received_ns, serialise(build_message(store, one.type, one.fields), one.type)
            )
