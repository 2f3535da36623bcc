"""Declare the two ROS 2 probes: one listens to topics, and one times round trips to an echo node."""

from __future__ import annotations

from truelag.core import table_schemas as tables
from truelag.core.table_schemas import TableSchema
from truelag.core.validation import Choice
from truelag.probes.options import POISSON, RATE, SIZE, Option
from truelag.probes.spec import NamePattern, ProbeSpec

RELIABLE = "reliable"
QOS_PROFILES = (RELIABLE, "best-effort")
QOS: Option[str | None] = Option(
    "qos", Choice(QOS_PROFILES, "QoS"), None, "Of a ROS echo: reliable, or best-effort.", "QOS"
)

TOPICS = ProbeSpec(
    scheme="ros2:",
    usage="ros2:/TOPIC",
    noun="a topic",
    target=NamePattern(r"/[\w/*?]+(,/[\w/*?]+)*", "/arm/state"),
    recorder="truelag.probes.ros.listener:record",
    tables=(TableSchema(f"{tables.TOPIC}*", tables.TOPIC_COLUMNS),),
    feed_kind="ros2",
    derivation="truelag.derive.feeds:derive_topics",
    takes_publisher=True,
)
ECHO = ProbeSpec(
    scheme="ros2-echo:",
    usage="ros2-echo:/NAME",
    noun="a ROS echo",
    target=NamePattern(r"(/[A-Za-z_]\w*)+", "/arm/state"),
    recorder="truelag.probes.ros.echo:record",
    options=(RATE, SIZE, POISSON, QOS),
    responder="truelag.probes.ros.echo:open_echo",
)
SPECS = (TOPICS, ECHO)
