"""Run the trials that a sweep's folder lacks."""

from __future__ import annotations

import hashlib
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path

from truelag.analysis.evaluation.sweep.journal import Journal
from truelag.analysis.evaluation.sweep.trials import Trial, run_trial, source_of
from truelag.analysis.evaluation.workers import CrashedError, StoppedError, Workers
from truelag.core.errors import TruelagError
from truelag.core.files import read_bytes


def run_sweep(
    trials: Sequence[Trial],
    profile: Path,
    channel: str,
    folder: Path,
    *,
    workers: Workers,
    force: bool,
    watch: Callable[[int, int], None],
) -> dict[Trial, tuple[int, int]]:
    """Return the falls and the episodes of each trial. Trials that the folder already has are not run again."""
    done = 0
    try:
        timing = hashlib.sha256(read_bytes(profile) + channel.encode()).hexdigest()
        policies = dict.fromkeys(trial.policy for trial in trials)
        sources = dict(workers.run({policy: partial(source_of, policy) for policy in policies}))
        journal = Journal(folder, timing, sources, force=force)
        calls = {one: partial(run_trial, one, profile, channel) for one in trials if one not in journal.results}
        done = len(trials) - len(calls)
        for trial, result in workers.run(calls):
            journal.add(trial, *result)
            done += 1
            watch(done, len(trials))
    except StoppedError:
        left = f"{len(trials) - done:,} of {len(trials):,}"
        raise TruelagError(f"{folder}: stopped with {left} trials to go. The same command goes on from here.") from None
    except CrashedError as error:
        raise TruelagError(f"{folder}: {error} What was done is kept.") from None
    return {trial: journal.results[trial] for trial in trials}
