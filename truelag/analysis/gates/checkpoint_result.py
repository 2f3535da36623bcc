"""Present an evaluation of checkpoints as a gate's result: a sentence, tables and JSON."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass

from truelag.analysis.evaluation.estimates import Disagreement, Estimate, Summary
from truelag.analysis.evaluation.margins import DELAY, KINDS, STEADY_DELAY, Kind, Margin
from truelag.analysis.evaluation.running import Evaluation
from truelag.analysis.evaluation.scenario import EPISODE_S
from truelag.analysis.evaluation.study import Study
from truelag.analysis.gates.checkpoint_findings import evaluation_findings
from truelag.analysis.gates.checkpoint_tables import Rows, margin_rows, metric_rows, moment_rows
from truelag.analysis.gates.checkpoint_verdict import Ruling, format_estimate, judge
from truelag.analysis.gates.metrics import SHARE, Metric
from truelag.analysis.gates.result import FAIL, INCONCLUSIVE, PASS, Judgement, Pair, Result, bullet_list, table_cells
from truelag.core.training.advice import Advice
from truelag.core.units import count_of, format_duration

GATE = "evaluate"
_FALLS = Metric("falls", SHARE, lambda stream, _: float("nan"))  # it comes from episodes, and not from a stream
_NAMED_IN_HEADLINE = 3
_BEST_FIRST = (PASS, INCONCLUSIVE, FAIL)


@dataclass(frozen=True, repr=False, kw_only=True)
class CheckpointResult(Result):
    """Hold the verdict on each checkpoint, and the evaluation behind it. `subject` names the profile, if any."""

    evaluation: Evaluation
    rulings: Mapping[str, Ruling]
    recommendation: Advice | None  # on what to train with, if there is a profile

    @classmethod
    def of(
        cls, evaluation: Evaluation, recommendation: Advice | None, profile: str, max_per_hour: float | None
    ) -> CheckpointResult:
        """Judge each checkpoint of an evaluation."""
        studies = evaluation.studies
        rulings = {name: judge(study, evaluation.plan, profile, max_per_hour) for name, study in studies.items()}
        judgements = [
            Judgement(name, _FALLS, rulings[name].verdict, *_shares(study), f"{name} {rulings[name].reason}.")
            for name, study in studies.items()
        ]
        findings = evaluation_findings(evaluation, recommendation)
        remedies = [one.remedy for one in rulings.values() if one.remedy]
        if any(one.verdict == PASS for one in rulings.values()):  # more delay could overturn that
            remedies += [one.message for one in findings if one.code == "partial-delay"]
        advice = " ".join(dict.fromkeys(remedies))
        common = GATE, profile, judgements, dict[str, Pair](), findings, advice
        return cls(*common, evaluation=evaluation, rulings=rulings, recommendation=recommendation)

    @property
    def training_advice(self) -> str:
        """Return what to train with, if the timing makes a checkpoint fall, or nearly so."""
        if self.recommendation is None or not any(one.needs_training for one in self.rulings.values()):
            return ""
        return f"{self.recommendation.summary()} The command truelag export gives the code for each simulator."

    @property
    def headline(self) -> str:
        """Return the answer in one sentence."""
        if len(self.rulings) == 1:
            return f"{self.verdict.upper()}: {self.judgements[0].message}"
        under = f"under {self.subject}, " if self.subject else "with no profile to judge by, "
        if len(self.rulings) <= _NAMED_IN_HEADLINE:
            return f"{self.verdict.upper()}: {under}{'; '.join(f'{n} {one.brief}' for n, one in self.rulings.items())}."
        passed = sum(one.verdict == PASS for one in self.rulings.values())
        best = self.ranking[0]
        totals = f"{passed:,} of {len(self.rulings):,} checkpoints passed"
        return f"{self.verdict.upper()}: {under}{totals}, and the first in rank, {best}, {self.rulings[best].brief}."

    @property
    def ranking(self) -> list[str]:
        """Return the checkpoints' names, by verdict, then by fewest falls and then by widest delay margin."""

        def key(name: str) -> tuple[bool, int, float, float]:
            study = self.evaluation.studies[name]
            tolerated_s = study.margins[DELAY].tolerated if study.margins else None
            per_hour = study.replay.summary.per_hour.value if study.replay else 0
            return bool(study.fault), _BEST_FIRST.index(self.rulings[name].verdict), per_hour, -(tolerated_s or 0)

        return sorted(self.rulings, key=key)

    @property
    def method(self) -> str:
        """Return what the episodes were, in a sentence or two."""
        plan, conditions = self.evaluation.plan, self.evaluation.plan.conditions
        pushes = f"pushes of up to {conditions.push_mps:g} m/s" if conditions.push_mps else "no pushes"
        speeds = " to ".join(f"{speed:g}" for speed in dict.fromkeys((conditions.commands or [()])[0]))
        has_steady = any(STEADY_DELAY in one.margins for one in self.evaluation.studies.values())
        steady = f" The steady speed is {conditions.mean_command[0]:g} m/s." * has_steady
        covered = f"{self.recommendation.covered()} " if self.recommendation else ""
        rate = f" Under replay the policy ran at {plan.rate_hz:g} Hz." if plan.rate_hz else ""
        return (
            f"{count_of(plan.episodes, 'episode')} of {EPISODE_S:g} s in MuJoCo, at {speeds} m/s with {pushes}."
            f"{steady}{rate} {covered}Ranges and ± are 95% confidence intervals."
        )

    def tables(self) -> Iterator[tuple[str, Rows]]:
        """Yield the title and the rows of each table. A title may be empty."""
        studies, ranking, several = self.evaluation.studies, self.ranking, len(self.rulings) > 1
        if several:
            against_best = {name: counts for name, _, counts in self.comparisons()}
            yield "", [self._overview_row(name, against_best.get(name)) for name in ranking]
        for name in ranking if len(studies) <= _NAMED_IN_HEADLINE else ranking[:1]:
            for rows in filter(
                None, (metric_rows(studies[name]), margin_rows(studies[name]), moment_rows(studies[name]))
            ):
                yield name if several else "", rows

    def comparisons(self) -> Iterator[tuple[str, str, Disagreement]]:
        """Yield each checkpoint, the first in rank, and the episodes in which only one of them fell under replay."""
        studies, ranking = self.evaluation.studies, self.ranking
        outcomes = {name: replay.outcomes for name in ranking if (replay := studies[name].replay)}
        for name in list(outcomes)[1:]:
            yield name, ranking[0], Disagreement.of(outcomes[name], outcomes[ranking[0]])

    def paragraphs(self, escape: Callable[[str], str], lay_out: Callable[[list[list[str]]], str]) -> Iterator[str]:
        yield from map(escape, filter(None, (self.advice, self.training_advice)))
        for title, group in itertools.groupby(self.tables(), key=lambda table: table[0]):
            if title:
                yield escape(f"{title} {self.rulings[title].reason}.")
            for _, rows in group:
                yield lay_out(table_cells(rows, escape))
        if self.findings:
            yield bullet_list(self.findings, escape)
        yield escape(self.method)

    def to_json(self) -> dict[str, object]:
        plan = self.evaluation.plan
        keys = "name", "best", "only_it_fell", "only_best_fell", "worse"
        comparisons = [
            dict(zip(keys, (name, best, counts.first, counts.second, counts.first_falls_more)))
            for name, best, counts in self.comparisons()
        ]
        return {
            "verdict": self.verdict,
            "summary": self.headline,
            "policies": [self._policy_json(name, study) for name, study in self.evaluation.studies.items()],
            "comparisons": comparisons,
            "recommendation": self.recommendation and self.recommendation.summary(),
            "conditions": {
                "episode_s": EPISODE_S,
                "push_mps": plan.conditions.push_mps,
                "commands": plan.conditions.commands,
                "rate_hz": plan.rate_hz,
                "seed": plan.seed,
            },
            "findings": [finding.to_json() for finding in self.findings],
        }

    def _overview_row(self, name: str, counts: Disagreement | None) -> dict[str, str]:
        study, verdict = self.evaluation.studies[name], self.rulings[name].verdict
        row = {"checkpoint": name, "verdict": verdict.upper() if verdict == FAIL else verdict}
        if study.replay:
            row["falls an hour"] = format_estimate(study.replay.summary.per_hour)
            row["worse than the first"] = "" if counts is None else "yes" if counts.first_falls_more else "not shown"
        tolerated_s = study.margins[DELAY].tolerated if study.margins else None
        return {**row, "tolerates a delay of": "" if tolerated_s is None else format_duration(tolerated_s)}

    def _policy_json(self, name: str, study: Study) -> dict[str, object]:
        replay = study.replay
        return {
            "name": name,
            "verdict": self.rulings[name].verdict,
            "summary": f"{name} {self.rulings[name].reason}.",
            "description": study.description.text,
            "delay_margin_s": study.steady_margin and study.steady_margin.fails_at,
            "no_delay": _summary_json(study.no_delay),
            "replay": replay and _summary_json(replay.summary),
            "change": replay and _metrics_json(replay.changes),
            "margins": {key: _margin_json(KINDS[key], margin) for key, margin in study.margins.items()},
            "moments": [moment._asdict() for moment in replay.moments] if replay else [],
        }


def _shares(study: Study) -> tuple[float, float | None]:
    return study.no_delay.share.value, study.replay.summary.share.value if study.replay else None


def _summary_json(summary: Summary) -> dict[str, object]:
    return {
        "episodes": summary.episodes,
        "fell": summary.fell,
        **dict(zip(("fall_share", "low_share", "high_share"), summary.share)),
        **dict(zip(("falls_per_hour", "low_per_hour", "high_per_hour"), summary.per_hour)),
        **_metrics_json(summary.metrics),
    }


def _metrics_json(metrics: Mapping[str, Estimate]) -> dict[str, float]:
    return {
        prefix + key: value
        for key, estimate in metrics.items()
        for prefix, value in zip(("", "low_", "high_"), estimate)
    }


def _margin_json(kind: Kind, margin: Margin) -> dict[str, object]:
    return dict(zip((f"tolerated{kind.suffix}", f"fails_at{kind.suffix}", "fell", "episodes"), margin))
