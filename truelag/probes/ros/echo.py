"""A round trip through the middleware: the probe, and the node that answers it on a pair of topics for each QoS."""

from __future__ import annotations

import contextlib
import os
import struct
import threading
from typing import Iterator

from truelag.core.units import MS
from truelag.probes.base import Feed
from truelag.probes.requests import GREETING, Requests
from truelag.probes.ros.listener import DISCOVERY_NS
from truelag.probes.ros.node import Node, Offer
from truelag.probes.settings import ECHO, QOS

_TYPE = "std_msgs/msg/UInt8MultiArray"
_HEAD = struct.Struct("<4s8xI")  # little-endian CDR, an empty layout, and the length of the data
_OURS = struct.Struct("<8sQ")  # which probe, and which of its requests
_LOOK_NS = 100 * MS


def record(feed: Feed) -> None:
    settings, session = feed.settings, os.urandom(8)
    qos = settings.qos or QOS[0]
    head, padding = _HEAD.pack(b"\0\1\0\0", settings.size), bytes(settings.size - _OURS.size)

    def send(seq: int) -> bool:
        requests.publish(head + _OURS.pack(session, seq) + padding)
        return True

    def receive(longest_ns: int) -> Iterator[tuple[int, dict[str, int]]]:
        node.wait([replies], longest_ns)
        for message in node.take(replies):
            if message.data[_HEAD.size : _HEAD.size + 8] == session:
                yield _OURS.unpack_from(message.data, _HEAD.size)[1], {}

    with contextlib.closing(Node("probe")) as node:
        there, back, offer = _pair(settings.name, qos)
        requests, replies = node.publisher(there, offer), node.subscribe(back, offer)
        give_up_ns = feed.clock.now() + DISCOVERY_NS
        while send(GREETING) and not list(receive(_LOOK_NS)):
            if feed.stop.is_set() or feed.clock.now() > give_up_ns:
                start = f"`truelag reflect --listen {settings.target}`"
                raise feed.unreachable(f"no echo came. Start {start} in the same ROS domain, or try a smaller --size.")
        Requests(feed, send, receive, settings.size, (), qos=qos, middleware=node.middleware).run()


class EchoNode:
    def __init__(self, name: str) -> None:
        self._node, self.address = Node("echo"), ECHO + name
        pairs = [_pair(name, qos) for qos in QOS]
        self._requests = [self._node.subscribe(there, offer) for there, _, offer in pairs]
        self._replies = [self._node.publisher(back, offer) for _, back, offer in pairs]
        self.answered = self.refused = 0

    def serve(self, stop: threading.Event) -> None:
        with contextlib.closing(self._node) as node:
            while not stop.is_set():
                node.wait(self._requests, _LOOK_NS)
                for requests, replies in zip(self._requests, self._replies):
                    for message in node.take(requests):
                        replies.publish(message.data)
                        self.answered += 1


def _pair(name: str, qos: str) -> tuple[str, str, Offer]:
    stem = f"{name}/{qos.replace('-', '_')}"
    return f"{stem}/request", f"{stem}/reply", Offer(_TYPE, qos == QOS[0])
