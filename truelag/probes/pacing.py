"""When to send, and how to wake on time."""

from __future__ import annotations

import contextlib
import itertools
import os
import random
import sys
from pathlib import Path
from typing import Iterator

from truelag.core.units import SECOND


def schedule(rate_hz: float, duration_ns: int, *, poisson: bool) -> Iterator[int]:
    """Planned send times, in ns from the start. They depend on nothing that happens meanwhile."""
    times: Iterator[float]
    if poisson:
        times = itertools.accumulate((random.expovariate(rate_hz) * SECOND for _ in itertools.count()), initial=0)
    else:
        times = (slot * SECOND / rate_hz for slot in itertools.count())
    return itertools.takewhile(lambda time: time < duration_ns, map(round, times))


def wake_promptly() -> bool:
    """Drop timer slack, and take the lowest real-time priority if allowed. Returns whether the thread is real-time.

    The lowest priority never delays a real-time controller on the same host.
    """
    if sys.platform != "linux":
        return False
    with contextlib.suppress(OSError):
        Path("/proc/self/timerslack_ns").write_text("1")
    with contextlib.suppress(OSError):
        if os.sched_getscheduler(0) == os.SCHED_OTHER:
            os.sched_setscheduler(0, os.SCHED_FIFO, os.sched_param(1))
    return os.sched_getscheduler(0) in (os.SCHED_FIFO, os.SCHED_RR)
