"""Find the old messages that a latched topic hands to a new subscriber. Their age is no delay."""

from __future__ import annotations

import numpy as np

from truelag.core.stream import Bools
from truelag.core.units import MS, SECOND
from truelag.derive.arrivals import Arrivals, are_years_apart

_DISCOVERY_NS = 10 * SECOND  # in which the recorder finds a topic's other publishers
_MIN_AGE_NS, _MIN_AGE_TO_JITTER = 5 * MS, 5
_MIN_GAP_NS = MS  # a backlog arrives faster than this
_RATE_TOLERANCE = 0.2


def find_backlog(arrivals: Arrivals, began_ns: int) -> Bools:
    """Return which of a latched topic's messages were published before the recorder subscribed.

    Where the topic keeps publishing, its fresh messages relate the publisher's clock to the recorder's. Otherwise the
    clocks are taken to agree, and a message is old if it predates `began_ns`, the bag's first time.
    """
    received = arrivals.received_ns
    is_published = arrivals.has_published and not are_years_apart(arrivals.published_ns, received)
    sent = arrivals.published_ns if is_published else np.maximum(arrivals.stamp_ns, 0)
    gaps, subscribed_ns = np.diff(received), int(received.min())
    rates = np.where(gaps > _MIN_GAP_NS, np.diff(sent) / np.maximum(gaps, 1), 0)  # of the publisher's clock
    # Three messages that arrive at one rate are fresh, whatever that rate is.
    fresh = np.flatnonzero(np.abs(np.diff(rates)) < _RATE_TOLERANCE * np.minimum(rates[:-1], rates[1:]))
    if len(fresh):
        rate = np.median(rates[fresh])
        margin_ns = _MIN_AGE_NS + _MIN_AGE_TO_JITTER * np.median(np.abs(rates[fresh] / rate - 1) * gaps[fresh])
        began_ns = int(sent[fresh[0]]) - round(rate * (received[fresh[0]] - subscribed_ns + margin_ns))
    is_old: Bools = (sent > 0) & (sent < began_ns) & (received < subscribed_ns + _DISCOVERY_NS)
    return is_old
