"""Run a collector in a child of the recorded program. If the program crashes, the collector finishes the run."""

from __future__ import annotations

import os
import threading
import time
from typing import Callable

from truelag.core.files import PathLike
from truelag.core.units import SECOND
from truelag.system.worker import Parent, Worker

_shared: dict[tuple[int, str], tuple[Sidecar, list[object]]] = {}
_shared_lock = threading.Lock()
_EXIT_GRACE_S = 0.5  # a dying program's pipe may close before its rings do


class Sidecar:
    """Collect the rings that are created in `folder`, from a child process.

    With `lenient`, a program that is killed within a second of the end does not count as failed.
    """

    def __init__(self, output: PathLike, *, force: bool, lenient: bool = False) -> None:
        self._worker = Worker(_collect, output=os.fspath(output), force=force, lenient=lenient)
        self._messages = iter(self._worker)
        try:
            self.folder: str = next(self._messages)["folder"]
        except BaseException:
            self._worker.close()
            raise

    def finish(self) -> None:
        """Wait until the run is complete. Raise any error that prevented that."""
        with self._worker:
            self._worker.stop()
            list(self._messages)


def share(output: PathLike, *, force: bool) -> tuple[str, Callable[[], None]]:
    """Start or join this process's collector for a run. Return its ring folder and a function that releases it.

    The last release finishes the run.
    """
    key, token = (os.getpid(), os.path.realpath(output)), object()
    with _shared_lock:
        if key not in _shared:
            _shared[key] = Sidecar(output, force=force), []
        collector, tokens = _shared[key]
        tokens.append(token)

    def release() -> None:
        with _shared_lock:
            tokens.remove(token)
            if not tokens:
                del _shared[key]
                collector.finish()

    return collector.folder, release


def _collect(parent: Parent, output: str, force: bool, lenient: bool) -> None:
    """Collect in the child until the parent asks it to stop or dies."""
    # Only the child needs these, so the user's program does not load them.
    from truelag.probes.loop import memory
    from truelag.probes.loop.collector import COLLECT_EVERY_S, Collector

    parent.outlive()
    with memory.private_folder() as folder, Collector(output, force=force) as collector:
        parent.send({"folder": folder})
        while not parent.stop.wait(COLLECT_EVERY_S):
            collector.collect(folder)
        deadline = time.monotonic() + _EXIT_GRACE_S
        while parent.gone and collector.following and time.monotonic() < deadline:
            time.sleep(0.01)  # briefly, since a program that is restarted at once waits for this run's lock
            collector.collect(folder)
        if lenient:
            collector.stop(grace_ns=SECOND)
        collector.collect(folder)
