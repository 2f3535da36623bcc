"""Run the trials that a sweep's folder lacks."""

from __future__ import annotations

import hashlib
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path

from truelag.analysis.evaluation.sweep.journal import Journal
from truelag.analysis.evaluation.sweep.results import FELL, MAX_METRICS, Result, Trial
from truelag.analysis.evaluation.sweep.trials import Task, inspect_policy, run_trial
from truelag.analysis.evaluation.workers import CrashedError, StoppedError, Workers
from truelag.core.errors import TruelagError
from truelag.core.files import read_bytes


def run_sweep(
    tasks: Sequence[Task],
    trials: Sequence[Trial],
    folder: Path,
    *,
    workers: Workers,
    force: bool,
    watch: Callable[[int, int], None],
) -> tuple[dict[Trial, Result], list[str]]:
    """Return the result of each trial, and a sentence for each thing that was assumed about a checkpoint.

    The tasks have one profile and channel. Trials that the folder already has are not run again. `watch` is told how
    many trials this call has run, and how many it needs to.
    """
    left = len(trials)
    try:
        timing = hashlib.sha256(read_bytes(tasks[0].profile) + tasks[0].channel.encode()).hexdigest()
        files = {task.policy: task.shared_files() for task in tasks}
        found = dict(workers.run({task.policy: files[task.policy].checked(inspect_policy, task) for task in tasks}))
        journal = Journal(folder, timing, {policy: found[policy].digest for policy in files}, force=force)
        names: dict[str, set[str]] = {}
        for trial in filter(journal.results.__contains__, trials):
            _check_names(names, trial, journal.results[trial])
        run = {task.policy: files[task.policy].checked(run_trial, task) for task in tasks}
        calls = {one: partial(run[one.policy], one) for one in trials if one not in journal.results}
        left = len(calls)
        for trial, result in workers.run(calls):
            _check_names(names, trial, result)
            journal.add(trial, result)
            left -= 1
            watch(len(calls) - left, len(calls))
    except StoppedError:
        rest = f"{left:,} of {len(trials):,}"
        raise TruelagError(f"{folder}: stopped with {rest} trials to go. The same command goes on from here.") from None
    except CrashedError as error:
        raise TruelagError(f"{folder}: {error} What was done is kept.") from None
    assumptions = [f"{policy}: {text}" for policy in files for text in found[policy].assumptions]
    return {trial: journal.results[trial] for trial in trials}, assumptions


def _check_names(names: dict[str, set[str]], trial: Trial, result: Result) -> None:
    """Add a result's metrics to those that its policy has returned so far, and check that they go together."""
    known = names.setdefault(trial.policy, set(result))
    if (FELL in known) != (FELL in result):
        raise TruelagError(f'{trial.policy}: returns "{FELL}" in only some trials. Return it in all, or in none.')
    known.update(result)
    if len(known) > MAX_METRICS:
        raise TruelagError(f"{trial.policy}: returns over {MAX_METRICS} metrics. Return fewer, under fixed names.")
