"""Order accesses to memory that another process or the kernel shares, on processors that reorder them, such as ARM."""

from __future__ import annotations

import os
import sys
import threading

_MACHINE = os.environ.get("PROCESSOR_ARCHITECTURE") if sys.platform == "win32" else os.uname().machine

STORES_KEEP_ORDER = _MACHINE in ("x86_64", "AMD64")
"""Whether other cores see this core's stores in the order in which it made them, with no barrier."""


def order_accesses() -> None:
    """Order earlier loads before any later access, and earlier stores before later stores.

    Python has no fence, but ARM moves no access across a lock's release and its next acquisition. The lock is new, so
    this never blocks, even in a signal handler or after a fork.
    """
    lock = threading.Lock()
    lock.acquire()
    lock.release()
    lock.acquire()
