"""Let searches that each need rounds of episodes share one set of workers."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Generator, Mapping
from typing import TypeVar

from truelag.analysis.evaluation.outcome import Outcome

_Key = TypeVar("_Key")
_Result = TypeVar("_Result")

Episode = Callable[[], Outcome]
Rounds = Generator[list[Episode], list[Outcome], _Result]
"""Work that yields the episodes of each round, is sent their outcomes, and returns its result."""


def together(works: Mapping[_Key, Rounds[_Result]]) -> Rounds[dict[_Key, _Result]]:
    """Run several works side by side, so that each round holds the next episodes of all of them."""
    results: dict[_Key, _Result] = {}
    answers: dict[_Key, list[Outcome] | None] = dict.fromkeys(works)
    while True:
        asked: dict[_Key, list[Episode]] = {}
        for key, answer in answers.items():
            try:
                asked[key] = next(works[key]) if answer is None else works[key].send(answer)
            except StopIteration as end:
                results[key] = end.value
        if not asked:
            return {key: results[key] for key in works}
        outcomes = iter((yield list(itertools.chain.from_iterable(asked.values()))))
        answers = {key: list(itertools.islice(outcomes, len(episodes))) for key, episodes in asked.items()}


def finish(work: Rounds[_Result], run_round: Callable[[list[Episode]], list[Outcome]]) -> _Result:
    """Run all of a work's rounds, and return its result."""
    try:
        episodes = next(work)
        while True:
            episodes = work.send(run_round(episodes))
    except StopIteration as end:
        result: _Result = end.value
        return result
