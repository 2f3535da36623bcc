"""A node that publishes one topic's messages on another, with a channel's delays and losses. They are not changed."""

from __future__ import annotations

import contextlib
import heapq
import re
import threading
import time
from typing import Any

from truelag.core.channel import Channel
from truelag.core.errors import TruelagError
from truelag.core.units import MISSING, MS
from truelag.injectors.relays.common import Ways
from truelag.probes.ros.node import Node, Offer

_LOOK_NS, _MATCH_EVERY_NS = 50 * MS, 500 * MS
_MAX_HELD_BYTES = 512 << 20


class TopicRelay:
    """As in DDS and in DelayLine, a message that a newer one has overtaken is dropped."""

    def __init__(self, source: str, target: str, forward: Channel, back: Channel | None, start_ns: int) -> None:
        for flag, topic in (("--listen", source), ("--to", target)):
            if not re.fullmatch(r"(/[A-Za-z_]\w*)+", topic, re.ASCII):
                raise TruelagError(f"{flag}: {topic!r} is no topic. Write it like ros2:/arm/state.")
        if source == target:
            raise TruelagError(
                f"--listen and --to are both {source}. Remap its publisher, like -r {source}:={source}_raw."
            )
        if back is not None:
            raise TruelagError("A topic goes one way. Leave out --return-channel, and relay the other topic too.")
        self.address, self._target, self._ways = source, target, Ways(forward, None, start_ns)
        self._node = Node("relay")
        self._held: list[tuple[int, int, bytes]] = []  # when each is due, and its number
        self._held_bytes = self._newest = 0
        self._offer: Offer | None = None
        self._sources: list[Any] = []  # one subscription, once there is a publisher
        self._publisher: Any = None

    def serve(self, stop: threading.Event, duration_ns: int | None) -> None:
        end_ns = time.monotonic_ns() + (duration_ns or 1 << 62)
        with contextlib.closing(self._node) as node:
            looked_ns = 0
            while not stop.is_set() and (now := time.monotonic_ns()) < end_ns:
                if now > looked_ns + (_MATCH_EVERY_NS if self._sources else 0):
                    looked_ns = now
                    self._match()
                node.wait(self._sources, min(max(self._held[0][0] - now, 0), _LOOK_NS) if self._held else _LOOK_NS)
                for message in (message for source in self._sources for message in node.take(source)):
                    self._hold(message.data, time.monotonic_ns() - max(time.time_ns() - message.received_ns, 0))
                self._publish()

    def summary(self) -> dict[str, Any]:
        return self._ways.summary()

    def _match(self) -> None:
        """A reliable subscription hears no best-effort publisher, so it makes way when one appears."""
        offer = self._node.offer(self.address)
        if offer and (self._offer is None or offer.is_reliable < self._offer.is_reliable):
            for source in self._sources:
                self._node.unsubscribe(source)
            self._offer, self._sources = offer, [self._node.subscribe(self.address, offer)]
            self._publisher = self._publisher or self._node.publisher(self._target, offer)

    def _hold(self, data: bytes, came_ns: int) -> None:
        way = self._ways.forward
        if (delay_ns := self._ways.receive(way, came_ns)) == MISSING:
            way.lost += 1
        elif self._held_bytes > _MAX_HELD_BYTES:
            way.dropped += 1
        else:
            self._held_bytes += len(data)
            heapq.heappush(self._held, (came_ns + delay_ns, way.received, data))

    def _publish(self) -> None:
        way = self._ways.forward
        while self._held and self._held[0][0] <= (now := time.monotonic_ns()):
            due_ns, number, data = heapq.heappop(self._held)
            self._held_bytes -= len(data)
            if number < self._newest:
                way.lost += 1
            else:
                self._publisher.publish(data)
                way.error.add(now - due_ns)
                self._newest = number
