"""Plan and run all the episodes of one checkpoint: with no delay, under replay, and in search of its margins."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from truelag.analysis.evaluation import estimates
from truelag.analysis.evaluation.batches import Episode, Rounds, together
from truelag.analysis.evaluation.estimates import Disagreement, Estimate, Summary
from truelag.analysis.evaluation.margins import (
    DELAY,
    FALL_THRESHOLD,
    KINDS,
    RATE,
    SCALE,
    STALL,
    STEADY_DELAY,
    Margin,
    find_margin,
)
from truelag.analysis.evaluation.moments import Moment, Replayed, find_moments
from truelag.analysis.evaluation.outcome import Outcome, Track
from truelag.analysis.evaluation.scenario import EPISODE_S, Conditions
from truelag.analysis.evaluation.severity import Sample, sample_starts
from truelag.analysis.evaluation.timing import Start, Timing
from truelag.analysis.evaluation.trial import Description
from truelag.core.channel import Channel
from truelag.core.stream import Floats
from truelag.core.units import MISSING

MAX_EPISODES = 5000

FALLS, FALLS_WHEN_PUSHED, STANDS_STILL = "falls", "falls when pushed", "stands still"
"""The ways to fail with no delay."""

_SEED_STRIDE = 2 * MAX_EPISODES
_MIN_MARGIN_EPISODES = 8
_CONFIRMING_PAIRS = 24
_STALL_FROM_S, _AFTER_STALL_S = 6.0, 3.0
_FILM_LEAD_S = 5.0  # of walking before the fall that is shown, if there is such a fall
_MIN_WALK_MPS, _MIN_SPEED_SHARE = 0.2, 0.25  # a robot that is told to walk must reach this share of the speed


@dataclass(eq=False)
class Plan:
    """Hold the episodes that every checkpoint meets."""

    conditions: Conditions
    channels: dict[str, Channel]  # by direction. Empty if there is no profile
    episodes: int
    seed: int = 0
    rate_hz: float | None = None  # of the policy's loop under replay, if that is not the trained rate
    _scaled: dict[float, dict[str, Channel]] = field(default_factory=dict)
    _timings: dict[tuple[float, float], list[Timing]] = field(default_factory=dict)

    @functools.cached_property
    def samples(self) -> list[Sample]:
        if not self.channels:
            return [Sample(Start(0, 0.0), 1 / self.episodes, 0.0)] * self.episodes
        return sample_starts(self.channels.values(), self.episodes, self.seed)

    @property
    def weights(self) -> Floats:
        return np.array([one.weight for one in self.samples])

    @property
    def margin_episodes(self) -> int:
        return min(max(self.episodes // 10, _MIN_MARGIN_EPISODES), self.episodes)

    def replay(self, undelayed: Timing, index: int, scale: float = 1) -> Timing:
        """Return the timing of one episode under the profile, or under a multiple of it."""
        if scale != 1 and scale not in self._scaled:
            self._scaled[scale] = {name: one.scaled(scale, stalls=True) for name, one in self.channels.items()}
        timing = undelayed._replace(period_s=1 / self.rate_hz) if self.rate_hz else undelayed
        return timing.replaying(self._scaled.get(scale, self.channels), self.samples[index].start)

    def replays(self, undelayed: Timing) -> list[Timing]:
        """Return the timing of every episode under the profile. Checkpoints with the same steps share them."""
        key = undelayed.dt_s, undelayed.period_s
        if key not in self._timings:
            self._timings[key] = [self.replay(undelayed, index) for index in range(self.episodes * bool(self.channels))]
        return self._timings[key]


class Film(NamedTuple):
    """Hold one episode that fell under replay, beside the same episode with no delay."""

    start: Start
    no_delay: Track
    replay: Track


class ReplayResults(NamedTuple):
    """Hold what a checkpoint did under the profile."""

    summary: Summary
    changes: dict[str, Estimate]  # in each metric, from no delay
    disagreement: Disagreement  # replay against no delay, with the pairs that were run to confirm a few falls
    outcomes: list[Outcome]
    episodes: list[Replayed]
    moments: list[Moment]
    film: Film | None

    @property
    def causes_falls(self) -> bool:
        """Return whether the timing surely makes it fall, given that it rarely falls with no delay."""
        return self.disagreement.first_falls_more or self.summary.share.low >= FALL_THRESHOLD


class Study(NamedTuple):
    """Hold everything that was measured of one checkpoint. If it has a `fault` with no delay, it has no margins."""

    description: Description
    no_delay: Summary
    fault: str | None
    replay: ReplayResults | None
    margins: dict[str, Margin]

    @property
    def steady_margin(self) -> Margin | None:
        """Return the margin of constant action delay under a steady command."""
        return self.margins.get(STEADY_DELAY, self.margins.get(DELAY))


class Examiner:
    """Run a plan on one checkpoint. `run` takes conditions, a seed, a timing and `film`, and can be pickled."""

    def __init__(self, plan: Plan, description: Description, run: Callable[..., Outcome]) -> None:
        self._plan, self._description, self._run = plan, description, run
        self._undelayed = Timing.constant(description.dt_s, description.period_s, EPISODE_S)

    def study(self) -> Rounds[Study]:
        """Run every episode that the checkpoint needs, and return the results."""
        plan = self._plan
        episodes = [self._episode(index, self._undelayed) for index in range(plan.episodes)]
        outcomes = yield episodes + [self._episode(*one) for one in enumerate(plan.replays(self._undelayed))]
        undelayed, replayed = outcomes[: plan.episodes], outcomes[plan.episodes :]
        no_delay = estimates.summarise(undelayed, plan.weights)
        fault = yield from self._find_fault(undelayed, no_delay)
        replay = (yield from self._replay_results(undelayed, replayed, bool(fault))) if replayed else None
        margins = {} if fault else (yield from self._margins(undelayed, replay))
        return Study(self._description, no_delay, fault, replay, margins)

    def _episode(self, index: int, timing: Timing, other: Conditions | None = None, *, film: bool = False) -> Episode:
        """Return the call that runs one seed, under the plan's conditions or `other` ones."""
        seed = self._plan.seed * _SEED_STRIDE + index
        return functools.partial(self._run, other or self._plan.conditions, seed, timing, film=film)

    def _find_fault(self, outcomes: Sequence[Outcome], summary: Summary) -> Rounds[str | None]:
        """Return the way in which the checkpoint fails with no delay, if it does."""
        conditions = self._plan.conditions
        fallen = [index for index, one in enumerate(outcomes) if one.fell]
        if len(fallen) / len(outcomes) >= FALL_THRESHOLD:
            if not conditions.push_mps:
                return FALLS
            calm = conditions._replace(push_mps=0.0)
            unpushed = yield [self._episode(index, self._undelayed, calm) for index in fallen[:_MIN_MARGIN_EPISODES]]
            return FALLS if any(one.fell for one in unpushed) else FALLS_WHEN_PUSHED
        wanted_mps = conditions.mean_command[0] * self._description.takes_command
        if abs(wanted_mps) >= _MIN_WALK_MPS and summary.metrics["speed_mps"].value / wanted_mps < _MIN_SPEED_SHARE:
            return STANDS_STILL
        return None

    def _replay_results(self, undelayed: list[Outcome], replayed: list[Outcome], brief: bool) -> Rounds[ReplayResults]:
        """Summarise the replay. Unless `brief`, also confirm a few falls with fresh seeds, and film one."""
        plan, timings = self._plan, self._plan.replays(self._undelayed)
        episodes = [
            Replayed(sample.start, one.stood_s, one.fell, base.fell)
            for sample, one, base in zip(plan.samples, replayed, undelayed)
        ]
        caused = [] if brief else [at for at, one in enumerate(episodes) if one.fell_only_under_replay]
        disagreement, film = Disagreement.of(replayed, undelayed), None
        if disagreement.first > disagreement.second and caused and not disagreement.first_falls_more:
            fresh = [(MAX_EPISODES + pair, timings[caused[pair % len(caused)]]) for pair in range(_CONFIRMING_PAIRS)]
            more = yield [self._episode(at, one) for at, timing in fresh for one in (timing, self._undelayed)]
            disagreement = Disagreement.of(replayed + more[::2], undelayed + more[1::2])
        if caused:
            shown = max(caused, key=lambda at: (min(episodes[at].stood_s, _FILM_LEAD_S), at))
            calm, fall = yield [self._episode(shown, one, film=True) for one in (self._undelayed, timings[shown])]
            film = calm.track and fall.track and Film(episodes[shown].start, calm.track, fall.track)
        summary, changes = (
            estimates.summarise(replayed, plan.weights),
            estimates.changes(undelayed, replayed, plan.weights),
        )
        moments = find_moments(plan.channels, episodes, timings) if caused else []
        return ReplayResults(summary, changes, disagreement, replayed, episodes, moments, film)

    def _margins(self, undelayed: list[Outcome], replay: ReplayResults | None) -> Rounds[dict[str, Margin]]:
        """Search for each margin. That of delay is also found for a steady command, as others publish it."""
        plan, (dt_s, period_s, *_) = self._plan, self._undelayed
        steady = plan.conditions._replace(commands=tuple((speed, speed) for speed in plan.conditions.mean_command))
        count = plan.margin_episodes

        def under(timings: list[Timing], batch: int, other: Conditions | None = None) -> list[Episode]:
            return [self._episode(index, one, other) for index, one in enumerate(timings, batch * count)]

        def delayed(delay_s: float, batch: int, other: Conditions | None = None) -> list[Episode]:
            return under([Timing.constant(dt_s, period_s, EPISODE_S, delay_s)] * count, batch, other)

        def stalled(length_s: float, batch: int) -> list[Episode]:
            times_s = _STALL_FROM_S + np.arange(count) / count  # through a whole stride
            calm = Timing.constant(dt_s, period_s, times_s[-1] + length_s + _AFTER_STALL_S)
            return under([calm.with_stall(time_s, length_s) for time_s in times_s], batch)

        def slowed(rate_hz: float, batch: int) -> list[Episode]:
            return under([self._undelayed._replace(period_s=1 / rate_hz)] * count, batch)

        searches = {
            DELAY: find_margin(KINDS[DELAY].levels, delayed),
            STEADY_DELAY: find_margin(KINDS[STEADY_DELAY].levels, functools.partial(delayed, other=steady)),
            STALL: find_margin(KINDS[STALL].levels, stalled),
            **({SCALE: self._scale_margin(undelayed, replay)} if replay else {}),
            RATE: find_margin([round(share / period_s, 3) for share in KINDS[RATE].levels], slowed),
        }
        if steady == plan.conditions:
            del searches[STEADY_DELAY]
        return (yield from together(searches))

    def _scale_margin(self, undelayed: list[Outcome], replay: ReplayResults) -> Rounds[Margin]:
        """Search for the multiple of the profile, on the worst episodes of those that stood with no delay."""
        plan, causes_falls = self._plan, replay.causes_falls
        stood = [index for index, one in enumerate(undelayed) if not one.fell]
        worst = sorted(stood, key=lambda index: (causes_falls and replay.outcomes[index].fell, index))

        def scaled(scale: float, batch: int) -> list[Episode]:
            is_settled = batch > 0 and causes_falls and scale <= 1
            return [
                self._episode(batch * MAX_EPISODES + index, plan.replay(self._undelayed, index, scale))
                for index in ([] if is_settled else worst[-plan.margin_episodes :])
            ]

        # Scaling down does not shorten a run of losses, so a link that has any is only scaled up.
        has_losses = any((one.delays_ns == MISSING).any() for one in plan.channels.values())
        return find_margin([level for level in KINDS[SCALE].levels if level >= 1 or not has_losses], scaled, first=1)
