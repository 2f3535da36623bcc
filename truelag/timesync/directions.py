"""In which direction a round trip's messages were lost, from the reflector's own count."""

from __future__ import annotations

import numpy as np

from truelag.core.stream import Bools, Stream
from truelag.core.units import MISSING


def lost_by_direction(stream: Stream) -> tuple[Bools, Bools] | None:
    """Which messages were lost on the way out, and which on the way back. None if the reflector does not count.

    A number that the reflector gave to a reply that never came is a loss on the way back. Among losses in a row, the
    first are taken to be those. Losses before the first reply, after the last, or across a restart of the reflector
    are in neither direction.
    """
    if not stream.has("reflector_seq"):
        return None
    replies = stream.records[["seq", "reflector_seq", "t2_ns"]][stream.records["reflector_seq"] != MISSING]
    if not len(replies):
        return None
    order = np.lexsort((replies["reflector_seq"], replies["t2_ns"]))
    counts, seq = replies["reflector_seq"][order], replies["seq"][order]
    places = np.flatnonzero(stream.lost)
    lost_seq = stream.column("seq")[places]
    out, back = np.zeros((2, len(stream)), dtype=bool)
    breaks = np.flatnonzero(np.diff(counts) < 0) + 1
    for counted, numbers in zip(np.split(counts, breaks), np.split(seq, breaks)):
        first, end = np.searchsorted(lost_seq, [numbers.min(), numbers.max()])
        skipped = np.clip(np.diff(counted) - 1, 0, end - first)
        follows = np.sort(np.repeat(numbers[:-1], skipped)[: end - first])  # the reply before each unreturned one
        turn = np.arange(len(follows))
        # Each takes the next loss that is not taken, and leaves enough for those after it.
        taken = np.minimum(np.maximum.accumulate(np.searchsorted(lost_seq, follows) - turn), end - len(follows)) + turn
        back[places[taken]] = True
        out[places[first:end]] = True
    return out & ~back, back
