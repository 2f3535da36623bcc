"""Convert the state of an interpolating line from checkpoint format 1, in which each environment had a queue.

Shapes in that format, for N environments and queues of Q entries, which hold the messages in order of arrival:

    values, times   (2 * Q * N, ...)   entry i of environment e is at i % Q * N + e, and its blend Q * N further on
    arrivals        (Q * N,)           in units of 2**-24 steps, like the send times
    head, tail      (N,)               the newest entry that has arrived, and the last entry
"""

from __future__ import annotations

from typing import Mapping

import numpy as np

from truelag.injectors._engine.backends import NUMPY, Array, backend_of
from truelag.injectors._engine.config import SendSchedule
from truelag.injectors._engine.interpolating_buffer import FRACTION_BITS, NEVER


def upgrade_queues(old: Mapping[str, Array], step: int, depth: int, schedule: SendSchedule) -> dict[str, Array]:
    """Return the arrays of an `InterpolatingBuffer` with a ring of `depth` rows, whose latest step is `step`."""
    times, arrivals, head, tail = (NUMPY.asarray(old[key]) for key in ("times", "arrivals", "head", "tail"))
    envs, queue_length = np.arange(len(head)), len(arrivals) // len(head)
    sources = np.zeros((2 * depth + 1, len(head)), dtype=np.int64)  # the old index of each new row
    sources[depth] = head % queue_length * len(head) + envs
    ring = np.full((depth + 1, len(head)), NEVER, dtype=np.int64)
    ring[depth] = -1
    output_rows = np.full(len(head), depth)
    for entries in head + np.arange(queue_length)[:, None]:
        index = entries % queue_length * len(head) + envs
        kept = np.flatnonzero((entries <= tail) & (arrivals[index] >= step << FRACTION_BITS))
        index = index[kept]
        rows = schedule.message_index(times[index] >> FRACTION_BITS) % depth
        sources[rows, kept], sources[depth + 1 + rows, kept] = index, index + len(arrivals)
        ring[rows, kept] = arrivals[index]
        has_arrived = entries[kept] == head[kept]
        output_rows[kept[has_arrived]] = depth + 1 + rows[has_arrived]
    xp = backend_of(old["values"])
    return {
        "messages": xp.take(old["values"], xp.asarray(sources.ravel())),
        "send_times": times[sources.ravel()],
        "arrival_times": ring.ravel(),
        "output_index": output_rows * len(head) + envs,
    }
