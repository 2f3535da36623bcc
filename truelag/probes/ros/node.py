"""Wrap a ROS node whose messages stay serialised. Every call that truelag makes to rclpy is here.

It takes from subscriptions itself, without an executor: that costs a tenth as much, and Humble's executor throws the
middleware's stamps away. The calls are internal to rclpy, and the same from Humble to Kilted.
"""

from __future__ import annotations

import importlib
import os
import struct
import time
from typing import Any, Iterator, NamedTuple, Sequence

from truelag.core.errors import TruelagError, optional_import
from truelag.core.units import MISSING
from truelag.system.clocks import wall_ns
from truelag.wire.ros import TRANSFORM_OFFSETS, TRANSFORM_TYPES, FieldOffsets
from truelag.wire.ros_fields import locate_fields

DEPTH = 2000
"""The depth of each queue. A shallow one overflows between two polls, and the topic then seems slower than it is."""

_TICK_MARKER = 0x1A2B3C4D


class Message(NamedTuple):
    """Hold a serialised message, and what the middleware says about it."""

    data: bytes
    received_ns: int  # on the wall clock
    published_ns: int
    seq: int


class TopicOffer(NamedTuple):
    """Describe what all the publishers of a topic have in common."""

    type: str
    is_reliable: bool


class Node:
    """Publish and take serialised messages, in a ROS context of its own."""

    def __init__(self, role: str) -> None:
        with optional_import(
            "rclpy", "A ROS target", "Source your ROS 2 setup file, and run truelag with ROS's own Python."
        ):
            import rclpy
            from rclpy.impl.implementation_singleton import rclpy_implementation
        self._rclpy, self._native = rclpy, rclpy_implementation
        self._context = rclpy.Context()
        self._context.init(args=[], initialize_logging=False)
        self._node = rclpy.create_node(
            f"truelag_{role}_{os.getpid()}", context=self._context, enable_rosout=False, start_parameter_services=False
        )
        self.middleware: str = rclpy.utilities.get_rmw_implementation_identifier()
        self.stamps_receipt = "fastrtps" in self.middleware  # Cyclone gives 0, or the time of the take

    def close(self) -> None:
        self._node.destroy_node()
        self._context.try_shutdown()

    def topics(self) -> list[str]:
        """Return the names of the topics that have been discovered."""
        return [name for name, _ in self._node.get_topic_names_and_types()]

    def offer(self, topic: str) -> TopicOffer | None:
        """Return the topic's type and reliability, or None while no other node publishes it."""
        others = [
            one for one in self._node.get_publishers_info_by_topic(topic) if one.node_name != self._node.get_name()
        ]
        reliable = self._rclpy.qos.ReliabilityPolicy.RELIABLE
        is_reliable = all(one.qos_profile.reliability == reliable for one in others)
        return TopicOffer(min(one.topic_type for one in others), is_reliable) if others else None

    def subscribe(self, topic: str, offer: TopicOffer) -> Any:
        """Return a volatile subscription. That suits every publisher, and leaves out a latched message's age."""
        return self._node.create_subscription(
            _message_class(offer.type), topic, lambda _: None, self._qos(offer), raw=True
        )

    def unsubscribe(self, subscription: Any) -> None:
        self._node.destroy_subscription(subscription)

    def publisher(self, topic: str, offer: TopicOffer) -> Any:
        """Return a publisher whose `publish` takes serialised bytes."""
        return self._node.create_publisher(_message_class(offer.type), topic, self._qos(offer))

    def wait(self, subscriptions: Sequence[Any], timeout_ns: int) -> None:
        """Block until one of the subscriptions has a message, or the timeout is over."""
        if not subscriptions:
            time.sleep(timeout_ns / 1e9)
            return
        with self._context.handle:
            wait_set = self._native.WaitSet(len(subscriptions), 0, 0, 0, 0, 0, self._context.handle)
            for subscription in subscriptions:
                wait_set.add_subscription(subscription.handle)
            wait_set.wait(timeout_ns)

    def take(self, subscription: Any) -> Iterator[Message]:
        """Yield the messages that are waiting, up to one queue's depth."""
        take, message_class = subscription.handle.take_message, subscription.msg_type
        for _ in range(DEPTH):
            if (taken := take(message_class, True)) is None:
                return
            data, info = taken
            received_ns = (self.stamps_receipt and info["received_timestamp"]) or wall_ns()
            seq = info.get("publication_sequence_number")
            yield Message(data, received_ns, info["source_timestamp"], seq if seq and seq < 2**62 else MISSING)

    def _qos(self, offer: TopicOffer) -> Any:
        qos = self._rclpy.qos
        reliability = qos.ReliabilityPolicy.RELIABLE if offer.is_reliable else qos.ReliabilityPolicy.BEST_EFFORT
        return qos.QoSProfile(depth=DEPTH, reliability=reliability)


def deserialise(data: bytes, type_name: str) -> Any:
    """Return the message of this type that the bytes hold."""
    from rclpy.serialization import deserialize_message

    return deserialize_message(data, _message_class(type_name))


def find_field_offsets(type_name: str) -> tuple[FieldOffsets, int]:
    """Return where a type's messages keep their stamp and tick, and the size of an empty message in bytes.

    The tick's offset holds only for messages of that size.
    """
    from rclpy.serialization import serialize_message

    if type_name in TRANSFORM_TYPES:
        return TRANSFORM_OFFSETS, 0
    message_class = _message_class(type_name)
    fields, message = message_class.get_fields_and_field_types(), message_class()
    if fields.get("tick") == "uint32":
        message.tick = _TICK_MARKER
    empty = serialize_message(message)
    tick = empty.find(struct.pack("<I", _TICK_MARKER))
    return FieldOffsets(locate_fields(type_name, _fields_of).stamp, tick=tick if tick > 0 else None), len(empty)


def _fields_of(type_name: str) -> list[tuple[str, str]]:
    """Return the name and type of each field of a message type. rclpy leaves `msg` out of a nested type's name."""
    full_name = type_name.replace("/", "/msg/") if type_name.count("/") == 1 else type_name
    try:
        return list(_message_class(full_name).get_fields_and_field_types().items())
    except TruelagError:  # the parts of an action's messages are not in `msg`
        return []


def _message_class(type_name: str) -> Any:
    """Import and return the class of a message type, or raise a TruelagError."""
    module, _, name = type_name.replace("/", ".").rpartition(".")
    try:
        # The name comes from the network, so nothing is imported but a package's messages.
        if module.partition(".")[2] not in ("msg", "srv", "action"):
            raise ImportError(module)
        message_class = getattr(importlib.import_module(module), name)
        message_class.get_fields_and_field_types()
    except (ImportError, AttributeError, ValueError) as error:
        raise TruelagError(f"The type {type_name} is not installed here. Source the workspace that has it.") from error
    return message_class
