"""What the training benchmarks share: the held-out Wi-Fi, the conditions to train under, and the paired statistics.

The 16 recordings are sorted by name and dealt in turn to training, validation and test, so each is held out whole.
"""

import functools
import json
from pathlib import Path
from typing import NamedTuple

import numpy as np
from recordings import corpus, uniform
from scipy import stats

import truelag
from truelag.analysis.profiling.build import make_profile
from truelag.core.training.recommendation import recommend
from truelag.injectors import DelayLine

RECORDINGS = [f"no_scan_{n:02}" for n in range(1, 6)] + [f"scan_{n:02}" for n in range(1, 12)]
SPLITS = {name: RECORDINGS[first::3] for first, name in enumerate(("training", "validation", "test"))}
CACHE = Path(__file__).parents[1] / "build" / "benchmarks"

# mjlab 1.6's tasks, unitree_rl_lab's robots and unitree_rl_mjlab's Go2 set no delay. Isaac Lab's only delayed robot,
# Spot, has 0 to 4 physics steps on its actions. That is 8 ms there, and 20 ms in its copies with the usual 5 ms step.
NO_DELAY, USUAL_RANGE = USUAL = ("no delay", "range 0 to 20 ms")
GRID = {f"range 0 to {ms} ms": (0, ms / 1000) for ms in (20, 40, 60, 80, 120, 160)}
REPLAY, RECOMMENDED_REPLAY, RECOMMENDED_RANGE = "plain replay", "recommended replay", "recommended range"


class Timing(NamedTuple):
    """Hold a profile with the channels `observation` and `action`, and the DelayLine options of each."""

    profile: truelag.Profile
    observation_options: dict
    action_options: dict

    def line(self, direction, num_envs, dt, seed, **options):
        """Return the line of "observation" or "action". Give both one seed, and reset them together."""
        own = self.observation_options if direction == "observation" else self.action_options
        return DelayLine(self.profile[direction], num_envs, dt, seed=seed, direction=direction, **own, **options)


@functools.cache
def wifi(name):
    """Return one recording's profile, as `truelag profile --split observation,action` makes it."""
    return make_profile([truelag.load(corpus() / "wifi" / f"{name}.csv")], splits=["observation,action"]).profile


@functools.cache
def mixed(split):
    """Return an even mix of the recordings of "training", "validation" or "test"."""
    return truelag.Profile.mix(*map(wifi, SPLITS[split]))


def replay(profile, **options):
    """Return the timing that replays a profile, with the same options in both directions."""
    return Timing(profile, options, options)


def constant(low, high):
    """Return the timing in which each episode draws one action delay, as a simulator's built-in delay does."""
    return Timing(truelag.Profile.from_delays({"observation": [0], "action": [0]}, 1), {}, uniform(low, high)[1])


@functools.cache
def conditions():
    """Return each timing to train under, by name. None of them uses a validation or test recording."""
    training = mixed("training")
    advice = recommend(training)
    return {
        NO_DELAY: constant(0, 0),
        **{name: constant(*limits) for name, limits in GRID.items()},
        REPLAY: replay(training),
        RECOMMENDED_REPLAY: replay(training, **advice.replay_options),
        RECOMMENDED_RANGE: constant(*advice.range_s),
    }


def cached(path, compute):
    """Return the JSON in a file, computing and saving it first if there is none, so that a long run can resume."""
    if not path.exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        unfinished = path.with_suffix(".partial")
        unfinished.write_text(json.dumps(compute()))
        unfinished.replace(path)
    return json.loads(path.read_text())


def interval(by_seed):
    """Return the mean over the seeds, and the half-width of Student's 95% confidence interval."""
    return np.mean(by_seed), stats.sem(by_seed) * stats.t.ppf(0.975, len(by_seed) - 1)


def format_interval(by_seed, digits=2):
    return "{:.{digits}f} ± {:.{digits}f}".format(*interval(by_seed), digits=digits)


def outcome(ours, theirs):
    """Return "win", "tie" or "loss" for a metric in which lower is better. A tie's paired interval includes zero."""
    mean, half_width = interval(np.subtract(ours, theirs))
    return "win" if mean < -half_width else "loss" if mean > half_width else "tie"


def best(by_condition, names):
    """Return the one of these conditions with the lowest mean. `by_condition` maps a name to a value for each seed."""
    return min(names, key=lambda name: np.mean(by_condition[name]))


def print_table(columns):
    """Print a Markdown table. `columns` maps each heading to a mapping from condition to a value for each seed."""
    names = next(iter(columns.values()))
    _print_rows(["trained with", *columns], [[n, *(format_interval(c[n]) for c in columns.values())] for n in names])


def print_differences(columns, pairs):
    """Print a Markdown table of the first condition of each pair minus the second, paired by seed."""

    def cell(ours, theirs):
        return f"{format_interval(np.subtract(ours, theirs))}, {outcome(ours, theirs)}"

    rows = [[one, other, *(cell(c[one], c[other]) for c in columns.values())] for one, other in pairs]
    _print_rows(["this", "minus this", *columns], rows)


def _print_rows(headings, rows):
    for row in (headings, ["---"] * len(headings), *rows):
        print("|", " | ".join(row), "|")
    print()
