"""Find what qualifies the verdict on a checkpoint: faults of the set-up, and limits of the profile."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from truelag.analysis.evaluation.margins import DELAY
from truelag.analysis.evaluation.running import Evaluation
from truelag.analysis.evaluation.study import FALLS, FALLS_WHEN_PUSHED, STANDS_STILL, Plan, Study
from truelag.core.chain import ACTION
from truelag.core.findings import Finding
from truelag.core.training.advice import Advice
from truelag.core.training.control_loop import is_chains_action
from truelag.core.units import format_duration

_CHECK_SET_UP = (
    "If it walks in the simulator that trained it, the set-up is wrong. Check that --model is the robot that it was "
    "trained on, and that the gains and observations are its own."
)
_FAULTS = {
    FALLS: f"It falls with no delay and no pushes. {_CHECK_SET_UP}",
    FALLS_WHEN_PUSHED: "It falls with no delay, but only when pushed, so the set-up is wrong or the pushes are too "
    "strong for it. Give a gentler --push, or --push 0.",
    STANDS_STILL: f"It does not walk at the commanded speed with no delay. {_CHECK_SET_UP}",
}
_WORSE_TRACKING_SHARE = 0.25
_SLOW_LOOP_SHARES = (0.6, 0.97)  # of the trained rate: what a loop that sleeps after its work reaches
_SHORT_RECORDING_S = 120  # the usual period of Wi-Fi's background scans


def evaluation_findings(evaluation: Evaluation, advice: Advice | None) -> list[Finding]:
    """Return the findings of an evaluation, warnings first."""
    findings = [
        one for name, study in evaluation.studies.items() for one in _of_checkpoint(name, study, evaluation.plan)
    ]
    if advice is not None:
        findings += [*_of_profile(advice), *_of_loop_rate(evaluation)]
    return sorted(dict.fromkeys(findings), key=lambda one: not one.is_warning)


def _of_checkpoint(name: str, study: Study, plan: Plan) -> Iterator[Finding]:
    trained, given = study.description.command_ranges, np.array(plan.conditions.commands)
    if trained is not None and (given.clip(trained[:, :1], trained[:, 1:]) != given).any():
        ranges = ",".join(f"{low:g}:{high:g}" for low, high in trained)
        message = f"It was not trained on such commands, and may fall for that reason. Keep --command within {ranges}."
        yield Finding("untrained-command", "warning", message, name)
    if study.fault:
        yield Finding("wrong-setup", "warning", _FAULTS[study.fault], name)
    elif study.replay and not study.replay.causes_falls:
        before, change = study.no_delay.metrics["tracking_error_mps"].value, study.replay.changes["tracking_error_mps"]
        if change.low > _WORSE_TRACKING_SHARE * before:
            limit = study.margins[DELAY].fails_at
            near = f" It falls at a constant delay of {format_duration(limit)}." if limit else ""
            message = f"It stands, but its tracking error grows by {change.value / before:.0%}.{near}"
            yield Finding("worse-tracking", "warning", message, name).with_remedy("Cut the delay, or train with it.")
    if study.no_delay.fell and not study.fault:
        count = f"{study.no_delay.fell:,} of {study.no_delay.episodes:,} episodes"
        message = f"It fell in {count} with no delay, so its margins may come out too low."
        yield Finding("falls-undelayed", "warning", message, name).with_remedy("Give a gentler --push.")
    for sentence in study.description.assumptions:
        yield Finding("assumed", "info", sentence, name)


def _of_profile(advice: Advice) -> Iterator[Finding]:
    yield from (finding for _, finding in advice.notes())
    channels = list(advice.loop.channels.values())
    parts = [part for channel in channels for _, part in channel.parts]
    recorded_s = sum(part.duration_s for _, part in channels[0].parts)
    if any(part.origin in ("synthetic", "emulated") for part in parts):
        yield Finding("assumed", "info", "The profile is synthetic or emulated, and not a recording of a real link.")
    elif recorded_s < _SHORT_RECORDING_S:
        message = f"The profile covers {format_duration(recorded_s)}, and rarer stalls than that are not in it."
        yield Finding("short-recording", "warning", message).with_remedy("Record for five minutes or more.")


def _of_loop_rate(evaluation: Evaluation) -> Iterator[Finding]:
    """Warn if a robot's own actions were recorded at a rate a little below the one at which the policies were run."""
    action = evaluation.plan.channels.get(ACTION)
    if action is None or not (action.rate_hz and is_chains_action(action)) or evaluation.plan.rate_hz:
        return
    for study in evaluation.studies.values():
        trained_hz = 1 / study.description.period_s
        if _SLOW_LOOP_SHARES[0] < action.rate_hz / trained_hz < _SLOW_LOOP_SHARES[1]:
            message = (
                f"Actions were recorded at {action.rate_hz:.3g} Hz, and the policy ran here at {trained_hz:.3g} Hz."
            )
            remedy = f"If that is the real rate of your loop, give --rate {action.rate_hz:.3g}."
            yield Finding("slower-loop", "warning", message).with_remedy(remedy)
