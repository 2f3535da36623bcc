"""Run a command's calls under a Dask worker.

A Dask worker has several threads, outlives the command, and keeps the modules that it has imported. So it runs none of
the calls itself. It passes them to a pool of processes, like the local one, that lasts only as long as the command.
"""

from __future__ import annotations

import multiprocessing
import os
import pickle
import threading
from concurrent.futures import BrokenExecutor, ProcessPoolExecutor
from dataclasses import dataclass

from truelag.analysis.evaluation.processes import Failure, kill_pool, start_pool

_IDLE_S = 60  # a command that was killed cannot end its pools, so an idle pool ends by itself


@dataclass
class _Pool:
    executor: ProcessPoolExecutor
    running: int = 0
    timer: threading.Timer | None = None


_pools: dict[tuple[str, str], _Pool] = {}  # by command and worker, since workers may share a process
_ended: set[str] = set()  # commands. A task may start before its worker hears that it was cancelled
_lock = threading.Lock()


def run_in_pool(command: str, worker: str, size: int, folder: str, call: bytes) -> bytes:
    """Return the pickled result of a pickled call. It runs in the command's working folder, if this machine has it."""
    key = command, worker
    with _lock:
        if command in _ended:
            raise BrokenExecutor
        if key not in _pools:
            _pools[key] = _Pool(start_pool(size, folder))
        pool, process = _pools[key], multiprocessing.current_process()
        was_daemon, process.daemon = process.daemon, False  # Dask's workers are daemons, which may start no process
        try:
            future = pool.executor.submit(_run_pickled, worker, folder, call)
        finally:
            process.daemon = was_daemon
        pool.running += 1
        if pool.timer:
            pool.timer.cancel()
    try:
        return future.result()
    finally:
        with _lock:
            pool.running -= 1
            if not pool.running and key in _pools:
                pool.timer = threading.Timer(_IDLE_S, _end_if_idle, (key,))
                pool.timer.daemon = True
                pool.timer.start()


def end_pool(command: str) -> None:
    """End the processes that this worker keeps for a command, and any calls that they are running."""
    with _lock:
        _ended.add(command)
        for key in [key for key in _pools if key[0] == command]:
            kill_pool(_pools.pop(key).executor)


def _end_if_idle(key: tuple[str, str]) -> None:
    with _lock:
        if key in _pools and not _pools[key].running:
            kill_pool(_pools.pop(key).executor)


def _run_pickled(worker: str, folder: str, call: bytes) -> bytes:
    result = pickle.loads(call)()
    if isinstance(result, Failure) and not os.path.isdir(folder):
        note = f"This ran on the Dask worker {worker}, which has no folder {folder}. Share that folder with it."
        result = result._replace(message=f"{result.message} {note}")
    return pickle.dumps(result)
