"""Record the times of the messages on ROS topics. Only the header stamp or the tick of a message is read."""

from __future__ import annotations

import contextlib
import fnmatch
import os
import struct
from typing import Any, NamedTuple

from truelag.core import table_schemas as tables
from truelag.core.errors import TruelagError, unknown_name_message
from truelag.core.findings import Finding
from truelag.core.units import MISSING, MS, SECOND
from truelag.probes.base import Feed
from truelag.probes.ros.node import Node, TopicOffer, find_field_offsets
from truelag.system.clocks import wall_ns
from truelag.wire.ros import TRANSFORM_TYPES, ChildFrames, FieldOffsets, read_stamp

DISCOVERY_NS = 10 * SECOND
"""The time that the first message may take to arrive."""

_FULL_DISCOVERY_NS = 5 * SECOND
"""Fast DDS announces a node every 3 s, and a publisher often stays unknown until then."""

_DRAIN_EVERY_NS, _DISCOVER_EVERY_NS = 20 * MS, 500 * MS
_DRAIN_OFTEN_NS = 2 * MS
"""The period of fetching once a message was withheld unstamped, since the end of such a wait is known only to that."""
_SYSTEM_TOPICS = ("/rosout", "/parameter_events")


class _Topic(NamedTuple):
    """Hold a subscription, and where its messages keep their stamp and tick."""

    offer: TopicOffer
    subscription: Any
    places: FieldOffsets
    empty_size: int


def record(feed: Feed) -> None:
    """Record every topic that matches the target. Raise a TruelagError if no message arrives."""
    with contextlib.closing(Node("probe")) as node:
        listener = _Listener(feed, node)
        deadline_ns, discovered_ns = feed.clock.now() + DISCOVERY_NS, 0
        while feed.keep_running() and (feed.began_ns or feed.clock.now() < deadline_ns):
            if feed.clock.now() > discovered_ns + (_DISCOVER_EVERY_NS if feed.began_ns else _DRAIN_EVERY_NS):
                discovered_ns = feed.clock.now()
                listener.discover()
            # A message can wait in its queue only if the middleware has timestamped its receipt.
            node.wait([] if node.stamps_receipt else listener.subscriptions, listener.drain_every_ns)
            listener.drain()
        listener.finish()


class _Listener:
    """Subscribe to the wanted topics as they appear, and write a row for each message."""

    def __init__(self, feed: Feed, node: Node) -> None:
        self._feed, self._node, self._patterns = feed, node, feed.settings.name.split(",")
        self._topics: dict[str, _Topic] = {}
        self._types: dict[str, str] = {}  # of the topics on which a message was received
        self._frames: dict[str, ChildFrames] = {}  # of the topics of transforms
        self._drained_ns = 0  # when the last drain began
        self.drain_every_ns = _DRAIN_EVERY_NS

    @property
    def subscriptions(self) -> list[Any]:
        return [topic.subscription for topic in self._topics.values()]

    def discover(self) -> None:
        """Subscribe to wanted topics that are new.

        A reliable subscription receives nothing from a best-effort publisher, so it is replaced when one appears.
        """
        for name in filter(self._is_wanted, self._node.topics()):
            offer, old = self._node.offer(name), self._topics.get(name)
            if offer is None or name in self._feed.notes or (old and offer.is_reliable >= old.offer.is_reliable):
                continue
            try:
                self._topics[name] = _Topic(offer, self._node.subscribe(name, offer), *find_field_offsets(offer.type))
            except TruelagError as error:
                self._feed.notes[name] = Finding("not-recorded", "warning", f"{name} was left out. {error}")
            else:
                if old:
                    self._node.unsubscribe(old.subscription)

    def drain(self) -> None:
        """Write a row for every message that is waiting.

        No message counts as received before the last drain, which would have taken it. Some versions of Fast DDS stamp
        the arrival of a packet, though they then withhold its message behind a lost one, or until it is complete.
        """
        feed, wall_now_ns = self._feed, wall_ns()
        last_drained_ns, self._drained_ns = self._drained_ns, feed.clock.now()
        wall_offset_ns = wall_now_ns - self._drained_ns
        earliest_ns = last_drained_ns + wall_offset_ns
        for name, topic in self._topics.items():
            table, (stamp_at, _, tick_at) = tables.TOPIC + name, topic.places
            for data, received_ns, published_ns, seq in self._node.take(topic.subscription):
                if name not in self._types and not self._add_topic(name, topic.offer):
                    continue
                stamp_ns, tick = read_stamp(data, stamp_at) if stamp_at else MISSING, MISSING
                if tick_at and abs(len(data) - topic.empty_size) < 4:  # some middlewares pad to whole words
                    (tick,) = struct.unpack_from("<I" if data[1] % 2 else ">I", data, tick_at)
                if name in self._frames:
                    tick = self._frame_index(name, data)
                if received_ns < earliest_ns:
                    if received_ns < earliest_ns - _DRAIN_OFTEN_NS:
                        self.drain_every_ns = _DRAIN_OFTEN_NS
                    received_ns = earliest_ns
                feed.add_row(
                    table, received_ns, stamp_ns, published_ns, seq, tick, len(data), received_ns - wall_offset_ns
                )

    def finish(self) -> None:
        """Add a finding for each pattern that gave no message. Raise a TruelagError if none gave any."""
        feed, known = self._feed, [name for name in self._node.topics() if name not in _SYSTEM_TOPICS]
        is_all_found = set(self._patterns) <= {*self._types, *feed.notes}  # the notes so far are on topics left out
        silent_patterns = [one for one in self._patterns if not fnmatch.filter(self._types, one)]
        for pattern in silent_patterns:
            if not fnmatch.filter(known, pattern):
                domain = os.environ.get("ROS_DOMAIN_ID", "0")
                message = f"In ROS domain {domain} there is {unknown_name_message('topic', pattern, known[:40])}"
            else:
                message = f"Nothing was received on {pattern}. Check that it is being published."
                if fnmatch.filter(self._topics, pattern):
                    message += " If it is, check that both ends have the same definition of its type."
            if not fnmatch.filter(feed.notes, pattern):
                feed.notes[pattern] = Finding("not-recorded", "warning", message)
        if feed.began_ns is None:
            raise feed.unreachable(" ".join(note.message for note in feed.notes.values()))
        if feed.clock.now() < feed.began_ns + _FULL_DISCOVERY_NS and not is_all_found:
            seconds = _FULL_DISCOVERY_NS // SECOND
            message = f"Topics may be missing, as ROS is slow to find some. Record for {seconds} s or more."
            feed.notes["discovery"] = Finding("not-recorded", "warning", message)

    def _add_topic(self, name: str, offer: TopicOffer) -> bool:
        """Create the topic's table, and first the recording. Return False if there are too many tables."""
        feed = self._feed
        if feed.began_ns is None:
            feed.begin()
        if not feed.add_table(tables.TOPIC + name):
            return False
        self._types[name] = offer.type
        if offer.type in TRANSFORM_TYPES:
            self._frames[name] = ChildFrames()
        self._describe()
        return True

    def _frame_index(self, name: str, data: bytes) -> int:
        """Return the index of the frame of a message of transforms, and record the frame's name if it is new."""
        frames = self._frames[name]
        known = len(frames.names)
        if (index := frames.index_of(data)) >= known:
            self._describe()
        return index

    def _describe(self) -> None:
        """Record what the derivation needs besides the tables."""
        frames = {name: [*one.names] for name, one in self._frames.items()}
        self._feed.describe(
            types={**self._types},
            middleware=self._node.middleware,
            receipt_stamped_by="middleware" if self._node.stamps_receipt else "user",
            **({"frames": frames} if frames else {}),
        )

    def _is_wanted(self, name: str) -> bool:
        """Return whether the target names the topic. A wildcard does not match ROS's own topics."""
        return name in self._patterns or (
            name not in _SYSTEM_TOPICS and any(fnmatch.filter([name], one) for one in self._patterns)
        )
