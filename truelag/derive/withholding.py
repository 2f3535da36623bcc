"""Find when a reliable subscriber could first take each message, where the middleware stamped the packet's arrival.

A reliable reader delivers one publisher's messages in order, so those behind a lost one wait until it is sent again.
Some versions of Fast DDS leave that wait out of their timestamps of receipt, which rosbag2 logs as they are. The
wait still shows: in the order of delivery, the timestamp falls back after the message that was sent again.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from truelag.core.findings import Finding
from truelag.core.stream import Bools, Ints
from truelag.core.units import MS, SECOND, count_of
from truelag.derive.arrivals import Arrivals, publisher_counter

_MAX_WAIT_NS = 60 * SECOND  # by then a reader has given its publisher up
_MIN_SHARED_WAIT_NS = 100 * MS  # the messages of several publishers overtake each other while they wait to be fetched
_FLOOR_ROWS = 1024


class Qos(NamedTuple):
    """Hold what a recording says about a topic's publishers."""

    is_reliable: bool | None = None
    publishers: int = 0  # 0 if unknown


def as_delivered(arrivals: Arrivals, qos: Qos) -> tuple[Arrivals, list[Finding]]:
    """Return the messages with the times at which a subscriber could take them, and a note if that changes any.

    `arrivals` are in the order in which they were recorded.
    """
    if qos.is_reliable is False:
        return arrivals, []
    ordered = _in_order_of_delivery(arrivals) if qos.is_reliable and qos.publishers == 1 else arrivals
    received = ordered.received_ns
    falls = np.flatnonzero(np.diff(received) < 0) + 1
    if not len(falls) or not (is_wait := _find_waits(ordered, falls, qos)).any():
        return arrivals, []
    # Each message waits for the latest before it, back to the last fall that has another cause.
    order, ranks, bases = np.argsort(received, kind="stable"), np.empty_like(received), np.zeros_like(received)
    ranks[order], bases[falls[~is_wait]] = np.arange(len(order)), len(order)
    bases = np.cumsum(bases)
    awaited = order[np.maximum.accumulate(ranks + bases) - bases]
    message = (
        f"At least {count_of(int(np.count_nonzero(received[awaited] > received)), 'message')} arrived behind a lost "
        "one, and the middleware withheld them until that was sent again. Their delays include the wait, as a "
        "reliable subscriber's do. A best-effort subscriber would not wait."
    )
    delivered = ordered._replace(received_ns=received[awaited], time_ns=ordered.time_ns[awaited])
    return delivered, [Finding("withheld", "info", message)]


def _in_order_of_delivery(arrivals: Arrivals) -> Arrivals:
    """Return one reliable publisher's messages in the order sent, if they were sorted by their times of receipt."""
    sent = arrivals.sent_ns
    if sent is None or not (is_late := sent < np.maximum.accumulate(sent)).any():
        return arrivals
    if np.any(np.diff(arrivals.received_ns) < 0):
        return arrivals
    if (counter := publisher_counter(arrivals)) is not None:
        return arrivals.rows(np.argsort(counter))
    # A message that was sent again fills a hole in the rate. A wrong stamp, or a second publisher's message, does not.
    order = np.argsort(sent, kind="stable")
    gaps = np.diff(sent[order])
    room = np.minimum(np.append(0, gaps), np.append(gaps, 0))[is_late[order]]
    return arrivals.rows(order) if np.mean(room > 0.6 * np.median(gaps)) > 0.8 else arrivals


def _find_waits(arrivals: Arrivals, falls: Ints, qos: Qos) -> Bools:
    """Return which falls in the time of receipt follow a message that was sent again. `falls` are the rows after them.

    After such a message, the delay goes back to its usual level. After a clock was set back, it goes far below.
    """
    received, sent = arrivals.received_ns, arrivals.sent_ns
    if sent is None:
        if not qos.is_reliable:
            return np.zeros(len(falls), dtype=bool)
        sent = np.arange(len(received), dtype=np.int64) * int(np.median(np.diff(received)))
    drops, delays = received[falls - 1] - received[falls], received - sent
    is_usual = delays[falls] > _recent_minimum(delays)[falls - 1] - drops // 2
    is_first_burst = received[falls - 1] - received[0] < (sent[falls] - sent[0]) // 2  # no usual level is known yet
    if arrivals.seq.max() > 0:
        is_one_publisher = publisher_counter(arrivals) is not None
    else:
        is_one_publisher = qos.publishers <= 1 and bool(np.mean(np.diff(sent) < 0) < 0.001)
    is_possible = (drops > (0 if is_one_publisher else _MIN_SHARED_WAIT_NS)) & (drops < _MAX_WAIT_NS)
    is_wait: Bools = is_possible & (sent[falls] >= sent[falls - 1]) & (is_usual | is_first_burst)
    return is_wait


def _recent_minimum(values: Ints) -> Ints:
    """Return the least of each value and those before it, looking back over one to two times `_FLOOR_ROWS`."""
    blocks = np.pad(values, (0, -len(values) % _FLOOR_ROWS), "edge").reshape(-1, _FLOOR_ROWS)
    least = np.minimum.accumulate(blocks, axis=1)
    least[1:] = np.minimum(least[1:], least[:-1, -1:])
    return least.ravel()[: len(values)]
