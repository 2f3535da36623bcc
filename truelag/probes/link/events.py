"""Define the events that the sending process reports to the recording process.

They are raw, so that the timed loop has nothing to compute. All times are in ns.

kind      first                second                third              payload
SENT      probe's number       planned time          t1
SKIPPED   (unused)             planned time
REFUSED   error number
LEFT      probe's number       kernel's timestamp    card's timestamp
REPLIED   t4                   kernel's timestamp    card's timestamp   the reply
WALL      the wall clock's offset from the probe's clock, for the events that follow
TIME      the current time
"""

from __future__ import annotations

import struct
from typing import Iterator

SENT, SKIPPED, REFUSED, LEFT, REPLIED, WALL, TIME = range(7)
EVENT = struct.Struct("<BqqqH")


def read_events(batch: bytes) -> Iterator[tuple[int, int, int, int, bytes]]:
    """Yield each event in a batch as (kind, first, second, third, payload)."""
    offset, end, unpack, size = 0, len(batch), EVENT.unpack_from, EVENT.size
    while offset < end:
        kind, first, second, third, length = unpack(batch, offset)
        offset += size + length
        yield kind, first, second, third, batch[offset - length : offset] if length else b""
