"""Keep a pool of processes for trials, on this machine or under a Dask worker."""

from __future__ import annotations

import contextlib
import multiprocessing
import os
import signal
import sys
import threading
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from typing import Any, NamedTuple

from truelag.core.errors import TruelagError

_THREAD_COUNTS = ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS")


class Failure(NamedTuple):
    """Carry a `TruelagError` between processes. Pickle cannot rebuild one whose class has its own constructor."""

    kind: type[TruelagError]
    message: str
    attributes: dict[str, Any]

    def to_error(self) -> TruelagError:
        error = self.kind.__new__(self.kind)
        error.args = (self.message,)
        vars(error).update(self.attributes)
        return error


def result_or_failure(call: Callable[[], Any]) -> Any:
    """Return the call's result, or its `TruelagError` as a `Failure`."""
    try:
        return call()
    except TruelagError as error:
        return Failure(type(error), str(error), vars(error))


def start_pool(size: int, folder: str | None = None) -> ProcessPoolExecutor:
    """Return a pool of new processes, which work in `folder` if it exists. Several processes get one thread each."""
    if size > 1:
        os.environ.update({name: os.environ.get(name, "1") for name in _THREAD_COUNTS})
    pool = ProcessPoolExecutor(size, multiprocessing.get_context("spawn"), initializer=_prepare, initargs=(folder,))
    # Before Python 3.11.5, a pool whose processes have died waits forever to write its queued calls to their pipe.
    pool._call_queue.cancel_join_thread()  # type: ignore[attr-defined]
    return pool


def kill_pool(pool: ProcessPoolExecutor) -> None:
    """End a pool's processes now, whatever they are running."""
    # The pool's own thread prints a traceback if it meets a cancelled future now, or is still at work when we exit.
    for process in list(pool._processes.values()):
        process.kill()
    pool.shutdown()


def _prepare(folder: str | None) -> None:
    """Make a process leave Ctrl-C and standard output to its parent, and end when its parent does."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    os.dup2(sys.stderr.fileno(), sys.stdout.fileno())
    if folder:
        with contextlib.suppress(OSError):
            os.chdir(folder)

    def follow_parent() -> None:
        if parent := multiprocessing.parent_process():
            parent.join()
            os._exit(1)

    threading.Thread(target=follow_parent, daemon=True).start()
