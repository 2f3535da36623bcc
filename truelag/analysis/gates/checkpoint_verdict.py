"""Judge a checkpoint from its episodes, and say why in one sentence."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

from truelag.analysis.evaluation.estimates import Estimate
from truelag.analysis.evaluation.margins import DELAY, FALL_THRESHOLD, KINDS, RATE, SCALE, STALL, Margin
from truelag.analysis.evaluation.moments import Moment
from truelag.analysis.evaluation.study import FALLS_WHEN_PUSHED, MAX_EPISODES, STANDS_STILL, Plan, ReplayResults, Study
from truelag.analysis.gates.result import FAIL, INCONCLUSIVE, PASS
from truelag.core.units import count_of, format_duration


class Ruling(NamedTuple):
    """Hold the verdict on one checkpoint."""

    verdict: str
    reason: str  # the rest of a sentence that begins with the checkpoint's name
    brief: str  # the same in a few words, for a sentence on several checkpoints
    remedy: str = ""
    needs_training: bool = False


def judge(study: Study, plan: Plan, profile: str, max_per_hour: float | None) -> Ruling:
    """Return the verdict. With `max_per_hour` some falls are allowed, and else none that the timing causes."""
    if study.fault:
        count = f"falls in {study.no_delay.fell:,} of {count_of(study.no_delay.episodes, 'episode')}"
        what = "does not follow its command" if study.fault == STANDS_STILL else count
        other = "the pushes are too strong" if study.fault == FALLS_WHEN_PUSHED else "it has not learned to walk"
        why = f"the set-up is wrong or {other}"
        return Ruling(INCONCLUSIVE, f"{what} even with no delay, so {why}", "fails even with no delay")
    if study.replay is None:
        delay, remedy = _delay_margin(study.margins[DELAY]), "Give --profile to test it on your lab's timing."
        steady = study.steady_margin if study.steady_margin != study.margins[DELAY] else None
        more = f" ({format_duration(steady.fails_at)} at a steady speed)" if steady and steady.fails_at else ""
        return Ruling(PASS, f"stands with no delay, and {delay}{more}", delay, remedy)
    too_slow_hz = study.margins[RATE].fails_at
    if plan.rate_hz and too_slow_hz and plan.rate_hz <= too_slow_hz and study.replay.causes_falls:
        reason = f"falls at a rate of {plan.rate_hz:g} Hz, even on a perfect link"
        return Ruling(FAIL, reason, "needs a faster loop", "Make the loop run at the rate that it was trained at.")
    if sample_s := _too_sparse(study, study.replay, plan):
        each = f"each sample stands for {format_duration(sample_s)}"
        reason = (
            f"falls only after one or two late or lost samples of {profile}, which is too sparse to judge by: {each}"
        )
        return Ruling(INCONCLUSIVE, reason, "needs a denser recording", "Record again, at the policy's rate.")
    if max_per_hour is None:
        return _judge_any_falls(study, study.replay, profile)
    return _judge_rate(study, study.replay, profile, max_per_hour)


def format_number(value: float) -> str:
    """Format a rate to two significant digits, with no exponent."""
    return f"{float(f'{value:.2g}'):,f}".rstrip("0").rstrip(".")


def format_estimate(estimate: Estimate) -> str:
    """Format a rate with its confidence interval."""
    return "{} ({} to {})".format(*map(format_number, estimate))


def format_ages(moments: Sequence[Moment]) -> str:
    """Format the least and the greatest age at some moments, or only one if they read alike."""
    ages_s = [one.age_s for one in moments]
    return " to ".join(dict.fromkeys(map(format_duration, (min(ages_s), max(ages_s)))))


def _too_sparse(study: Study, replay: ReplayResults, plan: Plan) -> float | None:
    """Return the time between a recording's samples, if one is too long a stall and no longer stall caused a fall."""
    rates_hz = [part.rate_hz for one in plan.channels.values() for _, part in one.parts if part.rate_hz]
    sample_s, fatal_s = 1 / min(rates_hz, default=math.inf), study.margins[STALL].fails_at
    if not (fatal_s and sample_s >= fatal_s and replay.moments):
        return None
    are_all_traced = sum(one.fell for one in replay.moments) >= replay.summary.fell - study.no_delay.fell
    return sample_s if are_all_traced and max(one.age_s for one in replay.moments) < 3 * sample_s else None


def _judge_any_falls(study: Study, replay: ReplayResults, profile: str) -> Ruling:
    """Fail a checkpoint if the timing makes it fall, and pass it if enough episodes show no sign of that."""
    summary, (caused, _, pairs) = replay.summary, replay.disagreement
    if replay.causes_falls:
        return Ruling(FAIL, _stated_rate(replay, profile) + _cause(replay), _brief_rate(replay), needs_training=True)
    if caused and not (replay.disagreement.second or study.no_delay.fell):
        reason = f"fell in {caused:,} of {count_of(pairs, 'episode')} under {profile} and in none with no delay"
        remedy = "It is near its limit. Give more --episodes to decide."
        return Ruling(INCONCLUSIVE, f"{reason}, which could be chance", "is near its limit", remedy)
    count = count_of(summary.episodes, "episode")
    result = f"stood in all {count}"
    if summary.fell:
        result = f"fell in {summary.fell:,} of {count} ({study.no_delay.fell:,} with no delay)"
    if summary.share.high >= FALL_THRESHOLD:
        reason = f"{result} under {profile}, but those are too few to show that under {FALL_THRESHOLD:.0%} fall"
        remedy = "Give a gentler --push, or more --episodes." if summary.fell else "Give --episodes 80, or more."
        return Ruling(INCONCLUSIVE, reason, "needs more episodes", remedy)
    scale = study.margins[SCALE].tolerated
    if scale is None or scale <= 1:
        reason = f"only just copes with {profile}: it {result}, but falls if the timing is a little worse"
        return Ruling(PASS, reason, "only just copes", needs_training=True)
    return Ruling(PASS, f"copes with {profile}: it {result}, and tolerates {scale:g} times that timing", "copes")


def _judge_rate(study: Study, replay: ReplayResults, profile: str, max_per_hour: float) -> Ruling:
    """Judge the confidence interval of the falls an hour against a limit."""
    rate, limit = replay.summary.per_hour, f"the limit of {max_per_hour:g} an hour"
    stated, brief = _stated_rate(replay, profile), _brief_rate(replay)
    if rate.high <= max_per_hour:
        return Ruling(PASS, f"{stated}, within {limit}", brief)
    verdict, reason = FAIL, f"{stated}, over {limit}"
    if rate.low <= max_per_hour:
        verdict, reason = INCONCLUSIVE, f"{stated}, which may be over {limit}"
    if study.no_delay.fell and not replay.causes_falls:
        remedy = "The timing is not the cause. Give a gentler --push."
        return Ruling(verdict, f"{reason}, and about as often with no delay", brief, remedy)
    if verdict == FAIL:
        return Ruling(FAIL, reason, brief, needs_training=True)
    needed = math.ceil(replay.summary.episodes * (rate.high - rate.value) / max_per_hour)
    remedy = f"Give more --episodes: at least {needed:,}." if not rate.value else "Give more --episodes."
    if needed > MAX_EPISODES:
        remedy = f"Give a higher --max-falls: even {MAX_EPISODES:,} episodes cannot show so low a rate."
    return Ruling(INCONCLUSIVE, reason, "needs more episodes", remedy)


def _brief_rate(replay: ReplayResults) -> str:
    rate = replay.summary.per_hour
    return f"falls about {_times(rate.value)} an hour" if rate.value else "does not fall"


def _stated_rate(replay: ReplayResults, profile: str) -> str:
    low, high = map(format_number, replay.summary.per_hour[1:])
    unit = "" if replay.summary.fell else " falls an hour"
    return f"{_brief_rate(replay)} under {profile} (95% confidence interval {low} to {high}{unit})"


def _cause(replay: ReplayResults) -> str:
    """Return a clause on the stalls after which it fell, or none if no moment stands out."""
    return f", after stalls in which its data grew {format_ages(replay.moments)} old" if replay.moments else ""


def _times(value: float) -> str:
    return "once" if format_number(value) == "1" else f"{format_number(value)} times"


def _delay_margin(margin: Margin) -> str:
    kind = KINDS[DELAY]
    if margin.fails_at is None:
        return f"tolerates a {kind.label} of {kind.format(kind.levels[-1])}"
    return f"falls at a {kind.label} of {kind.format(margin.fails_at)}"
