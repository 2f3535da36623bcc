"""Find the seeds that gave the same trial, so that they count once.

Only the results show it. Flags and round numbers agree by chance, so they count in full once any two seeds have given
different results. Detailed values do not agree by chance, so seeds that share them are copies.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Hashable, Mapping

from truelag.analysis.evaluation.sweep.results import BUILT_IN, DELAY, FELL, SCALE, Result

Levels = Mapping[float, Mapping[int, Result]]
"""One policy's results along one axis, by level and seed."""

Copies = list[Result]
"""The results of the seeds that count as one trial."""


def group_copies(policy: str, by_axis: Mapping[str, Levels]) -> dict[str, dict[float, list[Copies]]]:
    """Return one policy's distinct trials, by axis and level.

    Seeds that differ under a constant delay show that the policy has randomness of its own, which it has at any level.
    Seeds that differ under the profile may only have begun at different places in it, which shows nothing about
    constant delays, or about a scale of 0.
    """
    delays, scales = by_axis.get(DELAY, {}), by_axis.get(SCALE, {})
    own = {FELL} if policy == BUILT_IN else _varying_metrics(delays)  # the built-in task's seed draws its pushes
    zero, scaled = ({level: scales[level] for level in scales if bool(level) == wanted} for wanted in (False, True))
    return {DELAY: _group(delays, own), SCALE: {**_group(zero, own), **_group(scaled, own)}}


def _group(levels: Levels, also_varying: set[str]) -> dict[float, list[Copies]]:
    """Group the seeds at levels whose timing is of one kind."""
    varying = _varying_metrics(levels) | also_varying

    def is_detailed(result: Result) -> bool:
        return any(tally.fingerprint for name, tally in result.items() if name in varying)

    histories: dict[int, list[Result]] = defaultdict(list)
    for by_seed in levels.values():
        for seed, result in by_seed.items():
            histories[seed].append(result)
    keys: dict[int, Hashable] = {
        seed: tuple(frozenset(result.items()) for result in history) if any(map(is_detailed, history)) else seed
        for seed, history in histories.items()
    }
    found = {}
    for level, by_seed in sorted(levels.items()):
        first, *others = by_seed.values()
        is_one_trial = not varying or (is_detailed(first) and all(result == first for result in others))
        groups: dict[Hashable, Copies] = defaultdict(list)
        for seed, result in by_seed.items():
            groups[None if is_one_trial else keys[seed]].append(result)
        found[level] = list(groups.values())
    return found


def _varying_metrics(levels: Levels) -> set[str]:
    """Return the names of the metrics in which two seeds differ at the same level."""
    varying = set()
    for by_seed in levels.values():
        for name in {name for result in by_seed.values() for name in result}:
            tallies = [result.get(name) for result in by_seed.values()]
            # A trial that the first release stored has no fingerprint, which does not make it a different trial.
            sums = {tally and tally._replace(fingerprint=None) for tally in tallies}
            fingerprints = {tally.fingerprint for tally in tallies if tally and tally.fingerprint}
            if len(sums) > 1 or len(fingerprints) > 1:
                varying.add(name)
    return varying
