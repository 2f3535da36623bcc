"""In which direction a round trip's messages were lost, from the reflector's own count."""

from __future__ import annotations

import numpy as np

from truelag.core.stream import Stream
from truelag.core.units import MISSING


def lost_by_direction(stream: Stream) -> tuple[int, int] | tuple[None, None]:
    """Lost on the way out, and on the way back.

    A number that the reflector gave to a reply that never came is a loss on the way back. Losses before the first
    reply, after the last, or across a restart of the reflector are in neither figure.
    """
    if not stream.has("reflector_seq"):
        return None, None
    replies = stream.records[stream.records["reflector_seq"] != MISSING]
    if not len(replies):
        return None, None
    order = np.lexsort((replies["reflector_seq"], replies["t2_ns"]))
    counts, seq = replies["reflector_seq"][order], replies["seq"][order]
    lost_seq = stream.column("seq")[stream.lost]
    breaks = np.flatnonzero(np.diff(counts) < 0) + 1
    forward = back = 0
    for counted, numbers in zip(np.split(counts, breaks), np.split(seq, breaks)):
        lost = int(np.diff(np.searchsorted(lost_seq, [numbers.min(), numbers.max()]))[0])
        unreturned = min(int(counted[-1] - counted[0]) + 1 - len(np.unique(counted)), lost)
        forward, back = forward + lost - unreturned, back + unreturned
    return forward, back
