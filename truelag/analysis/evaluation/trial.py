"""Load a checkpoint in a worker, and run its episodes there. Arguments and results are small and can be pickled."""

from __future__ import annotations

import functools
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from truelag.analysis.evaluation.checkpoint.sources import Sources
from truelag.analysis.evaluation.outcome import Outcome
from truelag.analysis.evaluation.scenario import EPISODE_S, Conditions, Scenario, usual_commands
from truelag.analysis.evaluation.timing import Start, Timing, channels_of
from truelag.core.profile import Profile
from truelag.core.stream import Floats

if TYPE_CHECKING:
    from truelag.analysis.evaluation.checkpoint.robot import Robot

_LOADED_CHECKPOINTS = 8


class Description(NamedTuple):
    """Hold what the planning of episodes needs to know of a checkpoint."""

    text: str
    dt_s: float
    period_s: float
    command_ranges: Floats | None
    takes_command: bool
    assumptions: list[str]


def describe(sources: Sources) -> Description:
    """Load a checkpoint, and describe it."""
    robot = _robot(sources)
    timing = float(robot.model.opt.timestep), robot.period_s
    commands = robot.command_ranges, robot.takes_command
    return Description(robot.description, *timing, *commands, robot.assumptions)


def run_timed(sources: Sources, conditions: Conditions, seed: int, timing: Timing, *, film: bool = False) -> Outcome:
    """Run the episode of a seed under a given timing."""
    from truelag.analysis.evaluation.episode import run_episode

    robot = _robot(sources)
    commands = conditions.commands or usual_commands([robot.command_ranges])
    scenario = Scenario.draw(seed, len(robot.joint_qpos), conditions.push_mps, commands)
    return run_episode(robot, scenario, timing, film=film)


def run_seed(sources: Sources, conditions: Conditions, profile: Profile, seed: int) -> dict[str, float | bool]:
    """Run the episode of a seed from a random place in a profile. Return whether it fell, and its metrics."""
    robot, channels = _robot(sources), channels_of(profile, "The profile")
    random, weights = np.random.default_rng([seed, 2]), [weight for weight, _ in next(iter(channels.values())).parts]
    start = Start(int(random.choice(len(weights), p=np.divide(weights, sum(weights)))), random.random())
    timing = Timing.constant(robot.model.opt.timestep, robot.period_s, EPISODE_S).replaying(channels, start)
    outcome = run_timed(sources, conditions, seed, timing)
    return {"fell": outcome.fell, **outcome.metrics}


@functools.lru_cache(_LOADED_CHECKPOINTS)
def _robot(sources: Sources) -> Robot:
    """Load a checkpoint once. A worker's process lasts for one command, so its files are not watched."""
    from truelag.analysis.evaluation.checkpoint.loading import load_robot

    return load_robot(sources)
