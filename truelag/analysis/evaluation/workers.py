"""Run trials on this machine's cores, or on a Dask cluster."""

from __future__ import annotations

import contextlib
import functools
import os
import queue
import sys
import threading
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import BrokenExecutor, Future
from dataclasses import dataclass
from typing import Any, TypeVar

from truelag.analysis.evaluation.cluster import connect
from truelag.analysis.evaluation.processes import Failure, kill_pool, result_or_failure, start_pool
from truelag.core.errors import TruelagError

_Key = TypeVar("_Key")
_Result = TypeVar("_Result")

_POLL_S = 0.2


class StoppedError(TruelagError):
    """Report that the user stopped the work before it was done."""


class CrashedError(TruelagError):
    """Report that a process ended in the middle of a trial."""


@dataclass(frozen=True)
class Workers:
    """Run calls in other processes. Each process runs one call at a time, and keeps its caches between calls."""

    count: int  # calls that run at once. On a cluster, its threads when we connected, and at least 1
    _submit: Callable[[Callable[[], Any]], Future[Any]]
    _stop: threading.Event
    _check_alive: Callable[[], None] = lambda: None

    def run(self, calls: Mapping[_Key, Callable[[], _Result]]) -> Iterator[tuple[_Key, _Result]]:
        """Yield each key with its call's result, as the calls finish. They must be picklable.

        A call's `TruelagError` is raised here. So is `CrashedError`, and `StoppedError` once `stop` is set.
        """
        keys: dict[Future[Any], _Key] = {}
        finished: queue.SimpleQueue[Future[Any]] = queue.SimpleQueue()
        try:
            for key, call in calls.items():
                self._check_stop()
                keys[future := self._submit(functools.partial(result_or_failure, call))] = key
                future.add_done_callback(finished.put)
            while keys:
                future = self._next(finished)
                if isinstance(result := future.result(), Failure):
                    raise result.to_error()
                yield keys.pop(future), result
        except BrokenExecutor:
            self._check_stop()  # `timeout` and CI runners signal the whole process group
            remedy = "Try fewer --jobs, or on a cluster fewer threads for each worker."
            raise CrashedError(f"A policy's process crashed, or ran out of memory. {remedy}") from None

    def _next(self, finished: queue.SimpleQueue[Future[Any]]) -> Future[Any]:
        """Wait for a call to finish, while there is a reason to."""
        while True:
            self._check_stop()
            with contextlib.suppress(queue.Empty):
                return finished.get(timeout=_POLL_S)
            self._check_alive()

    def _check_stop(self) -> None:
        if self._stop.is_set():
            raise StoppedError("Stopped before the trials were done.")


@contextlib.contextmanager
def start_workers(jobs: int | None, scheduler: str | None, stop: threading.Event) -> Iterator[Workers]:
    """Yield `jobs` processes, by default one for each core, or the Dask cluster whose scheduler has this address.

    Leaving the block ends whatever is still running for us, and leaves a cluster up.
    """
    if scheduler is not None:
        if jobs:
            raise TruelagError("--jobs is for this machine, and --scheduler uses all of a cluster. Give one of them.")
        with connect(scheduler) as cluster:
            yield Workers(max(cluster.count_threads(), 1), cluster.submit, stop, cluster.check_alive)
        return
    jobs = jobs or (len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1)
    pool = start_pool(jobs)
    try:
        yield Workers(jobs, pool.submit, stop)
    finally:
        kill_pool(pool)
