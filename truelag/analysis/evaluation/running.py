"""Evaluate several checkpoints on the same episodes, with a set of workers."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import NamedTuple

from truelag.analysis.evaluation.batches import Episode, finish, together
from truelag.analysis.evaluation.checkpoint.sources import Sources, digest
from truelag.analysis.evaluation.margins import KINDS
from truelag.analysis.evaluation.outcome import Outcome
from truelag.analysis.evaluation.scenario import usual_commands
from truelag.analysis.evaluation.shared_files import SharedFiles
from truelag.analysis.evaluation.study import Examiner, Plan, Study
from truelag.analysis.evaluation.trial import describe, run_timed
from truelag.analysis.evaluation.workers import Workers


class Evaluation(NamedTuple):
    """Hold the plan, with its commands settled, and the study of each checkpoint by name."""

    plan: Plan
    studies: dict[str, Study]


def evaluate(
    checkpoints: Mapping[str, Sources], plan: Plan, workers: Workers, watch: Callable[[float, str], None]
) -> Evaluation:
    """Run the plan on each checkpoint. `watch` is told roughly what share is done, and a line of status."""
    files = {name: SharedFiles.of(name, digest, one) for name, one in checkpoints.items()}
    descriptions = dict(workers.run({name: files[name].checked(describe, one) for name, one in checkpoints.items()}))
    commands = plan.conditions.commands or usual_commands(one.command_ranges for one in descriptions.values())
    plan = replace(plan, conditions=plan.conditions._replace(commands=commands))
    searched = sum(math.log2(len(kind.levels) + 1) for kind in KINDS.values()) * plan.margin_episodes
    expected, done = len(checkpoints) * (plan.episodes * (1 + bool(plan.channels)) + searched), 0

    def run_round(episodes: list[Episode]) -> list[Outcome]:
        nonlocal done
        outcomes = {}
        for index, outcome in workers.run(dict(enumerate(episodes))):
            outcomes[index], done = outcome, done + 1
            total = max(expected, done + len(episodes) - len(outcomes))
            watch(done / total, f"{done:,} of about {total:,.0f} episodes")
        return [outcomes[index] for index in range(len(episodes))]

    works = {
        name: Examiner(plan, descriptions[name], files[name].checked(run_timed, sources)).study()
        for name, sources in checkpoints.items()
    }
    return Evaluation(plan, finish(together(works), run_round))
