"""Judge a checkpoint from its episodes, and say why in one sentence."""

from __future__ import annotations

from typing import NamedTuple

from truelag.analysis.evaluation.estimates import Estimate
from truelag.analysis.evaluation.margins import DELAY, FALL_THRESHOLD, KINDS, SCALE, Margin
from truelag.analysis.evaluation.study import STANDS_STILL, ReplayResults, Study
from truelag.analysis.gates.result import FAIL, INCONCLUSIVE, PASS
from truelag.core.units import count_of, format_duration


class Ruling(NamedTuple):
    """Hold the verdict on one checkpoint."""

    verdict: str
    reason: str  # the rest of a sentence that begins with the checkpoint's name
    brief: str  # the same in a few words, for a sentence on several checkpoints
    remedy: str = ""


def judge(study: Study, profile: str, max_per_hour: float | None) -> Ruling:
    """Return the verdict. With `max_per_hour` some falls are allowed, and else none that the timing causes."""
    if study.fault:
        count = f"falls in {study.no_delay.fell:,} of {count_of(study.no_delay.episodes, 'episode')}"
        what = "does not follow its command" if study.fault == STANDS_STILL else count
        return Ruling(INCONCLUSIVE, f"{what} even with no delay, so the set-up is wrong", "fails even with no delay")
    if study.replay is None:
        delay = _tolerates(study.margins[DELAY])
        return Ruling(
            PASS, f"stands with no delay, and {delay}", delay, "Give --profile to test it on your lab's timing."
        )
    rate = study.replay.summary.per_hour
    falls = f"falls about {_times(rate.value)} an hour"
    stated = (
        f"{falls} under {profile} (95% confidence interval {format_number(rate.low)} to {format_number(rate.high)})"
    )
    if max_per_hour is None:
        return _judge_any_falls(study, study.replay, profile, stated, falls)
    limit = f"the limit of {max_per_hour:g} an hour"
    if not rate.value:
        falls = "does not fall"
        stated = f"does not fall under {profile} (at most {_times(rate.high)} an hour, with 95% confidence)"
    if rate.low > max_per_hour:
        return Ruling(FAIL, f"{stated}, over {limit}", falls)
    if rate.high <= max_per_hour:
        return Ruling(PASS, f"{stated}, within {limit}", falls)
    return Ruling(INCONCLUSIVE, f"{stated}, which may be over {limit}", "needs more episodes", "Give more --episodes.")


def format_number(value: float) -> str:
    """Format a rate to two significant digits, with no exponent."""
    return f"{float(f'{value:.2g}'):,f}".rstrip("0").rstrip(".")


def format_estimate(estimate: Estimate) -> str:
    """Format a rate with its confidence interval."""
    return "{} ({} to {})".format(*map(format_number, estimate))


def _judge_any_falls(study: Study, replay: ReplayResults, profile: str, stated: str, falls: str) -> Ruling:
    """Fail a checkpoint if the timing makes it fall, and pass it if enough episodes show no sign of that."""
    summary, (caused, spared, pairs) = replay.summary, replay.disagreement
    if replay.disagreement.first_falls_more or summary.share.low >= FALL_THRESHOLD:
        least_s = min((one.age_s for one in replay.moments), default=None)
        cause = f", after stalls that leave its data {format_duration(least_s)} old or more" if least_s else ""
        return Ruling(FAIL, stated + cause, falls)
    if caused > spared:
        counts = f"{caused:,} of {count_of(pairs, 'episode')} only under {profile}, and {spared:,} only with no delay"
        remedy = "It is near its limit. Give more --episodes to decide."
        return Ruling(INCONCLUSIVE, f"fell in {counts}, which could be chance", "is near its limit", remedy)
    count = count_of(summary.episodes, "episode")
    result = (
        f"fell in {summary.fell:,} of {count}, no more than with no delay" if summary.fell else f"stood in all {count}"
    )
    if summary.share.high >= FALL_THRESHOLD:
        reason = f"{result} under {profile}, but those are too few to show that under {FALL_THRESHOLD:.0%} fall"
        remedy = "Give a gentler --push, or more --episodes." if summary.fell else "Give --episodes 80, or more."
        return Ruling(INCONCLUSIVE, reason, "needs more episodes", remedy)
    scale = study.margins[SCALE].tolerated
    spare = f"tolerates {scale:g} times that timing" if scale and scale > 1 else "has little margin to spare"
    return Ruling(PASS, f"copes with {profile}: it {result}, and {spare}", "copes")


def _times(value: float) -> str:
    return "once" if format_number(value) == "1" else f"{format_number(value)} times"


def _tolerates(margin: Margin) -> str:
    kind = KINDS[DELAY]
    if margin.fails_at is None:
        return f"tolerates a {kind.label} of {kind.format(kind.levels[-1])}"
    return f"falls at a {kind.label} of {kind.format(margin.fails_at)}"
