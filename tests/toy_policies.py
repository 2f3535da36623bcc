"""Provide a policy whose falls are known exactly, and recordings with planted stalls, to test `evaluate`'s methods."""

import functools

import numpy as np
from scipy.spatial.transform import Rotation

from truelag import Profile
from truelag.analysis.evaluation.batches import finish, together
from truelag.analysis.evaluation.outcome import METRICS, Outcome, Track
from truelag.analysis.evaluation.running import Evaluation
from truelag.analysis.evaluation.scenario import Conditions
from truelag.analysis.evaluation.study import Examiner, Plan
from truelag.analysis.evaluation.timing import Schedule, channels_of
from truelag.analysis.evaluation.trial import Description
from truelag.analysis.gates.checkpoint_result import CheckpointResult
from truelag.core.training.advice import advise
from truelag.core.training.control_loop import control_loop

DT_S, PERIOD_S = 0.01, 0.02
DESCRIPTION = Description("a toy", DT_S, PERIOD_S, None, True, [])
CONDITIONS = Conditions(0.5, ((0.0, 1.0), (0.0, 0.0), (0.0, 0.0)))
HUMANOID = (  # each body's parent and position: a pelvis, two legs, a torso and two arms
    [0, 0, 1, 0, 3, 0, 5, 6, 5, 8],
    [(0, 0, 0.8), (0, 0.1, 0.7), (0, 0.1, 0), (0, -0.1, 0.7), (0, -0.1, 0), (0, 0, 0.9)]
    + [(0, side * y, z) for side in (1, -1) for y, z in ((0.15, 1.2), (0.25, 0.8))],
)
QUADRUPED = (
    [0, 0, 1, 0, 3, 0, 5, 0, 7],
    [(0, 0, 0.3)] + [(x, y, z) for x in (0.25, -0.25) for y in (0.1, -0.1) for z in (0.3, 0)],
)


def track_of(ages_s, fell_s, robot=HUMANOID, towards_rad=0.0, turn_radps=0.0):
    """Return a rigid robot that turns on the spot. If it falls, it tips over towards an angle from its heading."""
    times_s = np.arange(PERIOD_S, min(len(ages_s) * DT_S, (fell_s or np.inf) + 0.6), PERIOD_S)
    tilts = np.clip(1 + 2 * (times_s - (fell_s or np.inf)), 0, np.pi / 2)
    tips = Rotation.from_rotvec(np.outer(tilts, [-np.sin(towards_rad), np.cos(towards_rad), 0]))
    turns = Rotation.from_rotvec(np.outer(turn_radps * times_s, [0, 0, 1]))
    positions = np.array(robot[1]) @ (turns * tips).as_matrix().transpose(0, 2, 1)
    return Track(times_s, positions, np.array(robot[0]), ages_s[np.rint(times_s / DT_S).astype(int) - 1], fell_s)


def toy(max_age_s, *, chance=1.0, pushed_over=0.0, speed_mps=0.5):
    """Return a policy that falls, with a chance, when its action is older than a limit, or else when it is pushed."""

    def run(conditions, seed, timing, *, film=False):
        random, ages_s = np.random.default_rng(seed), Schedule.of(timing).ages_s(timing)
        late = np.flatnonzero(ages_s > max_age_s + 1e-9) if random.random() < chance else []
        toppled = random.random() < pushed_over and conditions.push_mps > 0
        stood_s = 1.0 if toppled else (late[0] + 1) * DT_S if len(late) else len(ages_s) * DT_S
        metrics = dict.fromkeys(METRICS, random.uniform(0.1, 0.11) + ages_s.mean())
        fell = bool(toppled or len(late))
        track = track_of(ages_s, stood_s if fell else None) if film else None
        return Outcome(fell, stood_s, {**metrics, "speed_mps": speed_mps}, track)

    return run


def stalling(duration_s, stalls, base_s=0.004, **labels):
    """Return a profile whose actions are held up for `length_s` at each `(time_s, length_s)`."""
    sent_s = np.arange(round(duration_s / PERIOD_S)) * PERIOD_S
    delays_s = np.full(len(sent_s), base_s)
    for time_s, length_s in stalls:
        held = (sent_s >= time_s) & (sent_s < time_s + length_s)
        delays_s[held] += time_s + length_s - sent_s[held]
    return Profile.from_delays({"action": delays_s}, PERIOD_S, **labels)


def evaluated(policies, profile=None, episodes=80, max_per_hour=None, **options):
    """Return the result of evaluating toy policies, by name, in this process."""
    plan = Plan(CONDITIONS, channels_of(profile, "lab.json") if profile else {}, episodes, **options)
    works = {name: Examiner(plan, DESCRIPTION, functools.partial(run)).study() for name, run in policies.items()}
    studies = finish(together(works), lambda calls: [call() for call in calls])
    advice = profile and advise(control_loop(profile), {})
    return CheckpointResult.of(Evaluation(plan, studies), advice, "lab.json" if profile else "", max_per_hour)
