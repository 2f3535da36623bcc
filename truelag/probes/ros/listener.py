"""The times of the messages on some topics. Of each, only a stamp or a tick is read."""

from __future__ import annotations

import contextlib
import fnmatch
import os
import struct
import time
from typing import Any, NamedTuple

from truelag.core import table_schemas as tables
from truelag.core.errors import TruelagError, unknown_name_message
from truelag.core.findings import Finding
from truelag.core.units import MISSING, MS, SECOND
from truelag.probes.base import Feed
from truelag.probes.ros.node import Node, Offer, places_in
from truelag.wire.ros import Places

DISCOVERY_NS = 10 * SECOND
"""How long the first message may take."""

_ALL_FOUND_NS = 5 * SECOND
"""Fast DDS announces a node every 3 s, and a publisher often stays unknown until then."""

_DRAIN_EVERY_NS, _DISCOVER_EVERY_NS = 20 * MS, 500 * MS
_OWN_TOPICS = ("/rosout", "/parameter_events")


class _Topic(NamedTuple):
    offer: Offer
    subscription: Any
    places: Places
    empty_size: int


def record(feed: Feed) -> None:
    with contextlib.closing(Node("probe")) as node:
        listener = _Listener(feed, node)
        give_up_ns, discovered_ns = feed.clock.now() + DISCOVERY_NS, 0
        while feed.goes_on() and (feed.began_ns or feed.clock.now() < give_up_ns):
            if feed.clock.now() > discovered_ns + (_DISCOVER_EVERY_NS if feed.began_ns else _DRAIN_EVERY_NS):
                discovered_ns = feed.clock.now()
                listener.discover()
            # Where the middleware stamps a message's receipt, it can wait. Elsewhere it is stamped here, at once.
            node.wait([] if node.stamps_receipt else listener.subscriptions, _DRAIN_EVERY_NS)
            listener.drain()
        listener.finish()


class _Listener:
    def __init__(self, feed: Feed, node: Node) -> None:
        self._feed, self._node, self._patterns = feed, node, feed.settings.name.split(",")
        self._topics: dict[str, _Topic] = {}
        self._types: dict[str, str] = {}  # of those that a message came on

    @property
    def subscriptions(self) -> list[Any]:
        return [topic.subscription for topic in self._topics.values()]

    def discover(self) -> None:
        """A reliable subscription hears no best-effort publisher, so it makes way when one appears."""
        for name in filter(self._is_wanted, self._node.topics()):
            offer, old = self._node.offer(name), self._topics.get(name)
            if offer is None or name in self._feed.notes or (old and offer.is_reliable >= old.offer.is_reliable):
                continue
            try:
                self._topics[name] = _Topic(offer, self._node.subscribe(name, offer), *places_in(offer.type))
            except TruelagError as error:
                self._feed.notes[name] = Finding("not-recorded", "warning", f"{name} was left out. {error}")
            else:
                if old:
                    self._node.unsubscribe(old.subscription)

    def drain(self) -> None:
        feed = self._feed
        lead_ns = time.time_ns() - feed.clock.now()
        for name, topic in self._topics.items():
            table, (stamp_at, _, tick_at) = tables.TOPIC + name, topic.places
            for data, received_ns, published_ns, seq in self._node.take(topic.subscription):
                if name not in self._types and not self._begin(name, topic.offer):
                    continue
                order, stamp_ns, tick = "<" if data[1] % 2 else ">", MISSING, MISSING
                if stamp_at and len(data) >= stamp_at + 8:
                    seconds, ns = struct.unpack_from(f"{order}iI", data, stamp_at)
                    stamp_ns = seconds * SECOND + ns
                if tick_at and abs(len(data) - topic.empty_size) < 4:  # some middlewares pad to whole words
                    (tick,) = struct.unpack_from(f"{order}I", data, tick_at)
                feed.add(table, received_ns, stamp_ns, published_ns, seq, tick, len(data), received_ns - lead_ns)

    def finish(self) -> None:
        feed, known = self._feed, [name for name in self._node.topics() if name not in _OWN_TOPICS]
        is_all_found = set(self._patterns) <= {*self._types, *feed.notes}  # so far, notes are of topics left out
        unheard = [one for one in self._patterns if not fnmatch.filter(self._types, one)]
        for pattern in unheard:
            if not fnmatch.filter(known, pattern):
                domain = os.environ.get("ROS_DOMAIN_ID", "0")
                why = f"In ROS domain {domain} there is {unknown_name_message('topic', pattern, known[:40])}"
            else:
                why = f"Nothing came on {pattern}. Check that it is being published."
            if not fnmatch.filter(feed.notes, pattern):
                feed.notes[pattern] = Finding("not-recorded", "warning", why)
        if feed.began_ns is None:
            raise feed.unreachable(" ".join(note.message for note in feed.notes.values()))
        if feed.clock.now() < feed.began_ns + _ALL_FOUND_NS and not is_all_found:
            why = f"Topics may be missing, as ROS is slow to find some. Record for {_ALL_FOUND_NS // SECOND} s or more."
            feed.notes["discovery"] = Finding("not-recorded", "warning", why)

    def _begin(self, name: str, offer: Offer) -> bool:
        feed = self._feed
        if feed.began_ns is None:
            feed.begin()
        if not feed.table(tables.TOPIC + name, tables.TOPIC_COLUMNS):
            return False
        self._types[name] = offer.type
        receipt = "middleware" if self._node.stamps_receipt else "user"
        feed.describe("ros2", types={**self._types}, middleware=self._node.middleware, receipt_stamped_by=receipt)
        return True

    def _is_wanted(self, name: str) -> bool:
        return name in self._patterns or (
            name not in _OWN_TOPICS and any(fnmatch.filter([name], one) for one in self._patterns)
        )
