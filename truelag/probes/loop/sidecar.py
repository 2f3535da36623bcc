"""A collector that a program starts beside itself. If the program crashes, it finishes the run."""

from __future__ import annotations

import os
import threading
import time
from typing import Callable

from truelag.core.files import PathLike
from truelag.core.units import SECOND
from truelag.system.worker import Parent, Worker

_shared: dict[tuple[int, str], tuple[Beside, list[object]]] = {}
_sharing = threading.Lock()
_DYING_S = 0.5  # a dying program's pipe may close before its rings do


class Beside:
    """Collects the rings that are made in `folder`. With `lenient`, a program may be killed just before the end."""

    def __init__(self, output: PathLike, *, force: bool, lenient: bool = False) -> None:
        self._worker = Worker(_collect, output=os.fspath(output), force=force, lenient=lenient)
        self._messages = iter(self._worker)
        try:
            self.folder: str = next(self._messages)["folder"]
        except BaseException:
            self._worker.close()
            raise

    def finish(self) -> None:
        """Returns when the run is whole, and raises what kept it from being so."""
        with self._worker:
            self._worker.stop()
            list(self._messages)


def share(output: PathLike, *, force: bool) -> tuple[str, Callable[[], None]]:
    """The folder of this process's collector for a run, and how to give it up. The last to do so finishes the run."""
    key, claim = (os.getpid(), os.path.realpath(output)), object()
    with _sharing:
        if key not in _shared:
            _shared[key] = Beside(output, force=force), []
        collector, claims = _shared[key]
        claims.append(claim)

    def release() -> None:
        with _sharing:
            claims.remove(claim)
            if not claims:
                del _shared[key]
                collector.finish()

    return collector.folder, release


def _collect(parent: Parent, output: str, force: bool, lenient: bool) -> None:
    from truelag.probes.loop import memory
    from truelag.probes.loop.collector import EVERY_S, Collector

    parent.outlive()
    with memory.private_folder() as folder, Collector(output, force=force) as collector:
        parent.send({"folder": folder})
        while not parent.stop.wait(EVERY_S):
            collector.collect(folder)
        if parent.gone:
            time.sleep(_DYING_S)
        if lenient:
            collector.stop(excusing_ns=SECOND)
        collector.collect(folder)
