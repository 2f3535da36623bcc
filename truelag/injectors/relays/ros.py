"""Republish one ROS 2 topic's messages on another, unchanged, with a channel's delays and losses."""

from __future__ import annotations

import contextlib
import heapq
import re
import threading
from typing import Any

from truelag.core.channel import Channel
from truelag.core.errors import TruelagError
from truelag.core.units import MISSING, MS
from truelag.injectors.relays.common import EmulatedPath, RelaySummary
from truelag.probes.ros.node import Node, TopicOffer
from truelag.system.clocks import now_ns, wall_ns

_POLL_NS, _MATCH_EVERY_NS = 50 * MS, 500 * MS
_MAX_QUEUED_BYTES = 512 << 20


class TopicRelay:
    """Relay a topic. As in DDS and in DelayLine, a message that a newer one has overtaken is lost."""

    def __init__(self, source: str, target: str, forward: Channel, back: Channel | None, start_ns: int) -> None:
        for flag, topic in (("--listen", source), ("--to", target)):
            if not re.fullmatch(r"(/[A-Za-z_]\w*)+", topic, re.ASCII):
                raise TruelagError(f"{flag}: {topic!r} is no topic. Write it like ros2:/arm/state.")
        if source == target:
            raise TruelagError(
                f"--listen and --to are both {source}. Remap its publisher, like -r {source}:={source}_raw."
            )
        if back is not None:
            raise TruelagError("A topic goes one direction. Leave out --return-channel, and relay the other topic too.")
        self.address, self._target, self._path = source, target, EmulatedPath(forward, None, start_ns)
        self._node = Node("relay")
        self._queue: list[tuple[int, int, bytes]] = []  # a heap of (due time, sequence number, data)
        self._queued_bytes = self._newest = 0
        self._offer: TopicOffer | None = None
        self._subscriptions: list[Any] = []  # one subscription, once there is a publisher
        self._publisher: Any = None

    def serve(self, stop: threading.Event, duration_ns: int | None) -> None:
        """Relay until `stop` is set or the duration has passed, and then close the node."""
        end_ns = now_ns() + (duration_ns or 1 << 62)
        with contextlib.closing(self._node) as node:
            matched_ns = 0
            while not stop.is_set() and (now := now_ns()) < end_ns:
                if now > matched_ns + (_MATCH_EVERY_NS if self._subscriptions else 0):
                    matched_ns = now
                    self._match_publishers()
                timeout_ns = min(max(self._queue[0][0] - now, 0), _POLL_NS) if self._queue else _POLL_NS
                node.wait(self._subscriptions, timeout_ns)
                for subscription in self._subscriptions:
                    for message in node.take(subscription):
                        self._enqueue(message.data, now_ns() - max(wall_ns() - message.received_ns, 0))
                self._publish()

    def summary(self) -> RelaySummary:
        return self._path.summary()

    def _match_publishers(self) -> None:
        """Subscribe with the publishers' QoS, once there are any.

        A reliable subscription receives nothing from a best-effort publisher, so it is replaced when one appears.
        """
        offer = self._node.offer(self.address)
        if offer and (self._offer is None or offer.is_reliable < self._offer.is_reliable):
            for subscription in self._subscriptions:
                self._node.unsubscribe(subscription)
            self._offer, self._subscriptions = offer, [self._node.subscribe(self.address, offer)]
            self._publisher = self._publisher or self._node.publisher(self._target, offer)

    def _enqueue(self, data: bytes, received_ns: int) -> None:
        """Queue a message until it is due, or count it as lost or dropped."""
        direction = self._path.forward
        if (delay_ns := self._path.receive(direction, received_ns)) == MISSING:
            direction.lost += 1
        elif self._queued_bytes > _MAX_QUEUED_BYTES:
            direction.dropped += 1
        else:
            self._queued_bytes += len(data)
            heapq.heappush(self._queue, (received_ns + delay_ns, direction.received, data))

    def _publish(self) -> None:
        """Publish every message that is due."""
        direction = self._path.forward
        while self._queue and self._queue[0][0] <= (now := now_ns()):
            due_ns, number, data = heapq.heappop(self._queue)
            self._queued_bytes -= len(data)
            if number < self._newest:
                direction.lost += 1
            else:
                self._publisher.publish(data)
                direction.lateness.add(now - due_ns)
                self._newest = number
