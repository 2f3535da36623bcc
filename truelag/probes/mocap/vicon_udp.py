"""Tracker's UDP object stream, which holds a frame's number and nothing else of time."""

from __future__ import annotations

import contextlib
import select

from truelag.core import table_schemas as tables
from truelag.probes.base import GREETING_NS, Feed
from truelag.system.udp import StampedSocket
from truelag.wire import vicon


def record(feed: Feed) -> None:
    """Only the first sender counts."""
    settings, sender, last, rows = feed.settings, None, None, 0
    with contextlib.closing(StampedSocket.listening(settings.address, settings.timestamps, stamp_sends=False)) as link:
        give_up_ns = feed.clock.now() + GREETING_NS
        while feed.goes_on() and (sender or feed.clock.now() < give_up_ns):
            if (datagram := link.receive(65535)) is None:
                select.select([link.socket], (), (), 0.1)
                continue
            try:
                number = vicon.udp_frame_number(datagram.data)
            except ValueError:
                number = None
            if number is None or sender not in (None, datagram.sender[0]):
                feed.troubles["junk"] += 1
                continue
            if sender is None:
                sender = datagram.sender[0]
                feed.begin()
                feed.describe("vicon")
                feed.table(tables.FRAMES, tables.FRAME_COLUMNS)
            if number != last:  # many objects take several datagrams
                feed.add(tables.FRAMES, feed.arrival(datagram.kernel_ns), rows, number, 1)
                last, rows = number, rows + 1
    if sender is None:
        raise feed.unreachable("no frame came. In Tracker, enable the UDP object stream to this host and port.")
