"""Run a sweep's trials on all cores."""

from __future__ import annotations

import hashlib
import multiprocessing
import os
import signal
import sys
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import FIRST_COMPLETED, BrokenExecutor, ProcessPoolExecutor, wait
from pathlib import Path

from truelag.analysis.evaluation.sweep.journal import Journal
from truelag.analysis.evaluation.sweep.trials import Trial, run_trial, source_of
from truelag.core.errors import TruelagError
from truelag.core.files import read_bytes

_POLL_S = 0.2
_THREAD_COUNTS = ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS")


def run_sweep(
    trials: Sequence[Trial],
    profile: Path,
    channel: str,
    folder: Path,
    *,
    jobs: int | None,
    force: bool,
    stop: threading.Event,
    watch: Callable[[int, int], None],
) -> dict[Trial, tuple[int, int]]:
    """Return the falls and the episodes of each trial. Trials that the folder already has are not run again."""
    jobs = jobs or (len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1)
    if jobs > 1:
        os.environ.update({name: os.environ.get(name, "1") for name in _THREAD_COUNTS})
    others = set(multiprocessing.active_children())
    pool = ProcessPoolExecutor(jobs, multiprocessing.get_context("spawn"), initializer=_prepare_worker)
    try:
        policies = list(dict.fromkeys(trial.policy for trial in trials))
        timing = hashlib.sha256(read_bytes(profile) + channel.encode()).hexdigest()
        sources = {policy: pool.submit(source_of, policy).result() for policy in policies}
        journal = Journal(folder, timing, sources, force=force)
        waiting = {pool.submit(run_trial, one, profile, channel): one for one in trials if one not in journal.results}
        while waiting:
            watch(len(trials) - len(waiting), len(trials))
            if stop.is_set():
                left = f"{len(waiting):,} of {len(trials):,}"
                raise TruelagError(f"{folder}: stopped with {left} trials to go. The same command goes on from here.")
            done, _ = wait(waiting, _POLL_S, FIRST_COMPLETED)
            for future in sorted(done, key=lambda future: future.exception() is not None):
                journal.add(waiting.pop(future), *future.result())
    except BrokenExecutor:
        raise TruelagError(
            f"{folder}: a policy's process crashed, or ran out of memory. What was done is kept. Try fewer --jobs."
        ) from None
    finally:
        # The pool's own thread prints a traceback if it meets a cancelled future now, or is still at work when we exit.
        for worker in set(multiprocessing.active_children()) - others:
            worker.kill()
        pool.shutdown()
    return {trial: journal.results[trial] for trial in trials}


def _prepare_worker() -> None:
    """Make a worker leave Ctrl-C and standard output to its parent, and end when its parent does."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    os.dup2(sys.stderr.fileno(), sys.stdout.fileno())

    def follow_parent() -> None:
        if parent := multiprocessing.parent_process():
            parent.join()
            os._exit(1)

    threading.Thread(target=follow_parent, daemon=True).start()
