"""Hand calls to an existing Dask cluster. `cluster_worker` is the part that runs there."""

from __future__ import annotations

import asyncio
import contextlib
import logging
import os
import pickle
import time
import uuid
from collections.abc import Callable, Iterator
from concurrent.futures import CancelledError, Future
from typing import Any

from truelag.analysis.evaluation.cluster_worker import end_pool
from truelag.core.errors import TruelagError, optional_import
from truelag.core.version import __version__

CONNECT_S = 10
NO_WORKERS_S = 30  # a cluster that scales with its load starts workers only once it has tasks


class _FetchedFuture(Future[Any]):
    """Fetch a finished task's result in the thread that asks for it.

    Dask runs all callbacks in one thread, and a fetch there waits for ever if the client closes meanwhile.
    """

    def __init__(self, fetch: Callable[[], Any]) -> None:
        super().__init__()
        self._fetch = fetch

    def result(self, timeout: float | None = None) -> Any:
        super().result(timeout)
        return self._fetch()


class Cluster:
    """Submit one command's calls through a `distributed.Client`."""

    def __init__(self, client: Any, where: str) -> None:
        self._client, self._where = client, where
        self._command = uuid.uuid4().hex
        self._task = _make_task(self._command, os.getcwd(), __version__)
        self._unfinished: set[Any] = set()
        self._empty_since: float | None = None

    def submit(self, call: Callable[[], Any]) -> Future[Any]:
        """Start a picklable call, and return the future of its result."""
        self._check_connected()
        future = self._client.submit(self._task, pickle.dumps(call), key=f"truelag-{uuid.uuid4().hex}")
        outcome = _FetchedFuture(lambda: self._result(future))

        def settle(future: Any) -> None:
            self._unfinished.discard(future)
            outcome.set_result(None)

        self._unfinished.add(future)
        future.add_done_callback(settle)
        return outcome

    def count_threads(self) -> int:
        """Return how many calls the cluster can run at once."""
        self._check_connected()
        try:
            return int(sum(self._client.nthreads(callback_timeout=CONNECT_S * 3).values()))
        except (OSError, asyncio.TimeoutError):
            raise self._lost() from None

    def check_alive(self) -> None:
        """Raise an error if the scheduler is gone, or has been without workers for too long."""
        now = time.monotonic()
        self._empty_since = None if self.count_threads() else self._empty_since or now
        if self._empty_since and now - self._empty_since > NO_WORKERS_S:
            raise TruelagError(
                f"{self._where}: the cluster has had no workers for {NO_WORKERS_S} s. Start some with `dask worker`."
            )

    def close(self) -> None:
        """Cancel our tasks, and end the processes that the workers keep for us."""
        if self._client.status == "running":
            with contextlib.suppress(OSError, asyncio.TimeoutError):
                self._client.cancel(list(self._unfinished))
                self._client.run(end_pool, self._command, on_error="ignore", callback_timeout=CONNECT_S)

    def _result(self, future: Any) -> Any:
        from distributed import KilledWorker

        try:
            reply = future.result(timeout=CONNECT_S)
        except (TimeoutError, asyncio.TimeoutError):  # its worker has died since, and Dask is running it again
            self.check_alive()
            return self._result(future)
        except KilledWorker:
            raise TruelagError(
                f"{self._where}: several workers died on one trial. See their logs, and give them more memory."
            ) from None
        except (CancelledError, OSError):
            raise self._lost() from None
        if isinstance(reply, str):
            raise TruelagError(f"{self._where}: {reply}. Install truelag {__version__} there, and restart the worker.")
        return pickle.loads(reply)

    def _check_connected(self) -> None:
        if self._client.status != "running":
            raise self._lost()

    def _lost(self) -> TruelagError:
        return TruelagError(f"{self._where}: the scheduler went away, or dropped our trials. Check it, and run again.")


@contextlib.contextmanager
def connect(address: str) -> Iterator[Cluster]:
    """Yield the cluster whose scheduler has this address. Leaving the block leaves the cluster running."""
    with optional_import("distributed", "--scheduler", "Run pip install '.[dask]' in truelag's clone."):
        from distributed import Client

    where = f"--scheduler {address}"
    if not address.strip():  # Dask would start a cluster of its own
        raise TruelagError("--scheduler needs an address, such as tcp://host:8786.")
    for name in ("distributed", "distributed.client"):  # they log a traceback for each failure that we report
        logging.getLogger(name).setLevel(logging.CRITICAL)
    try:
        client = Client(address, timeout=CONNECT_S, set_as_default=False)
    except (OSError, ValueError, TypeError) as error:
        raise TruelagError(
            f"{where}: cannot connect: {error}. Give the address that `dask scheduler` prints, such as tcp://host:8786."
        ) from None
    with client, contextlib.closing(Cluster(client, where)) as cluster:
        yield cluster


def _make_task(command: str, folder: str, version: str) -> Callable[[bytes], bytes | str]:
    """Return the function that Dask runs. It returns a pickled result, or says why its worker cannot run the call.

    Dask sends a nested function by value, so the scheduler needs no truelag, and a worker without it can say so. The
    function must not use this module's names.
    """

    def task(call: bytes) -> bytes | str:
        from distributed import get_worker

        worker = get_worker()
        try:
            from truelag.core.version import __version__ as installed

            if installed != version:
                return f"the worker {worker.address} has truelag {installed}"
            from truelag.analysis.evaluation.cluster_worker import run_in_pool
        except ImportError as error:
            return f"the worker {worker.address} cannot import truelag ({error})"
        return run_in_pool(command, worker.address, worker.state.nthreads, folder, call)

    return task
