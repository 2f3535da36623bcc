"""What the sending process tells the recording one: bare events, so that its timed loop has nothing to work out.

kind      first                second           third          payload
SENT      probe's number       planned time     t1
SKIPPED   (unused)             planned time
REFUSED   error number
LEFT      probe's number       kernel's stamp   card's stamp
REPLIED   t4                   kernel's stamp   card's stamp   the reply
WALL      the wall clock's lead, from here on
TIME      now
"""

from __future__ import annotations

import struct
from typing import Iterator

SENT, SKIPPED, REFUSED, LEFT, REPLIED, WALL, TIME = range(7)
EVENT = struct.Struct("<BqqqH")


def read_events(batch: bytes) -> Iterator[tuple[int, int, int, int, bytes]]:
    at = 0
    while at < len(batch):
        kind, first, second, third, length = EVENT.unpack_from(batch, at)
        at += EVENT.size + length
        yield kind, first, second, third, batch[at - length : at]
