"""Compare ways to train a Unitree G1 for Wi-Fi, on recordings that are held out whole.

The protocol, fixed before any policy met a test recording:

- Unitree's pretrained walker follows a random velocity command, and is pushed every 2 s by up to 0.8 m/s on each axis.
- Each condition fine-tunes it for 409,600 steps, with seeds 0 to 4. The learner is distillation from the same walker
  with no delay, because PPO did not improve it in pilots of this length. With no delay the student already equals its
  teacher, so that condition is the walker before fine-tuning.
- Pilots set the pushes and the learner, on training and validation recordings only.
- The conditions are the usual settings (no delay, and 0 to 20 ms), a grid of ranges from 0 to 20, 40, 80, 120 and
  160 ms, plain replay, and the replay and the range that `recommend` gives for the training recordings, untuned.
- A policy walks episodes of 6 s, with half of a recorded round trip on its observations and half on its actions.
  Of its test episodes, 1,024 begin shortly before a stall (`focus=1`), and 384 begin anywhere. The grid also walks
  512 and 128 validation episodes. For one seed, all conditions meet the same episodes.
- The primary metrics are the share of falls before a stall, and the tracking cost anywhere. Falls anywhere and the cost
  before a stall are reported too.
- There are two best ranges: for each primary metric, the one of the grid with the lowest mean on validation.
- Intervals are Student's 95% confidence intervals over the seeds. A difference is paired by seed. It is a tie if its
  interval includes zero, and otherwise a win or a loss. There is no correction for the number of comparisons.
- A recommendation meets the target on a primary metric if it wins against both usual settings, and does not lose to
  that metric's best range.

The recommendation lost. Two checks were added after that was seen: the recommended replay with each of its options
alone, and three times the training for it and for the best range.

Each finished run is kept in build/benchmarks/legged. Delete that folder to run them again.
"""

import itertools
import time

import comparison
import legged_learner
from comparison import NO_DELAY, RECOMMENDED_RANGE, RECOMMENDED_REPLAY, REPLAY, USUAL
from legged_task import DECIMATION, DT_S, Walkers
from recordings import on_all_cores

SEEDS, UPDATES, EVALUATION_STEPS = range(5), 200, 300
GRID = [f"range 0 to {ms} ms" for ms in (20, 40, 80, 120, 160)]
ONE_OPTION = {f"replay with {option} only": option for option in ("offset", "focus")}
LONGER = {f"{name}, 3 times as long": name for name in (RECOMMENDED_REPLAY, "range 0 to 40 ms")}
CONDITIONS = (NO_DELAY, *GRID, REPLAY, RECOMMENDED_REPLAY, RECOMMENDED_RANGE, *ONE_OPTION, *LONGER)
FOCUS = {"before a stall": 1, "anywhere": 0}
EPISODES = {"validation": {"before a stall": 512, "anywhere": 128}, "test": {"before a stall": 1024, "anywhere": 384}}
PRIMARY = ("% falls before a stall", "cost anywhere")


def make_walkers(timing, count, seed):
    """Return robots that send their state at the physics rate, and receive actions at the policy's."""
    observation_line = timing.line("observation", count, DT_S, seed)
    return Walkers(observation_line, timing.line("action", count, DT_S, seed, send_every=DECIMATION), count, seed)


def measure(policy, split, seed):
    """Return a policy's metrics on the recordings of one split, by name. Shares and costs are multiplied by 100."""
    metrics = {}
    for start, count in EPISODES[split].items():
        timing = comparison.replay(comparison.mixed(split), focus=FOCUS[start])
        falls, cost = legged_learner.evaluate(policy, make_walkers(timing, count, seed), EVALUATION_STEPS)
        metrics |= {f"% falls {start}": 100 * falls, f"cost {start}": 100 * cost}
    return metrics


def training(condition):
    """Return a condition's timing, and its number of updates."""
    timings = comparison.conditions()
    if option := ONE_OPTION.get(condition):
        both = timings[RECOMMENDED_REPLAY]
        return comparison.replay(both.profile, **{option: both.action_options[option]}), UPDATES
    if condition in LONGER:
        return timings[LONGER[condition]], 3 * UPDATES
    return timings[condition], 0 if condition == NO_DELAY else UPDATES


def run(condition, seed):
    """Train one policy. Return its metrics by split, and the CPU seconds that it took."""
    began = time.process_time()
    timing, updates = training(condition)
    policy = legged_learner.fine_tune(make_walkers(timing, legged_learner.ENVS, seed), updates, seed)
    result = {"test": measure(policy, "test", 2000 + seed)}
    if condition in GRID:
        result["validation"] = measure(policy, "validation", 1000 + seed)
    return {**result, "cpu_s": time.process_time() - began}


def cached_run(seed, condition):
    return comparison.cached(comparison.CACHE / "legged" / f"{condition} {seed}.json", lambda: run(condition, seed))


def report(results):
    """Print the tables, from a mapping of each seed and condition to its run's result."""

    def columns(split, names):
        metrics = results[SEEDS[0], GRID[0]][split]
        return {key: {name: [results[seed, name][split][key] for seed in SEEDS] for name in names} for key in metrics}

    validation, test = columns("validation", GRID), columns("test", CONDITIONS)
    print("Validation:\n")
    comparison.print_table(validation)
    best = [comparison.best(validation[metric], GRID) for metric in PRIMARY]
    for metric, name in zip(PRIMARY, best):
        print(f"Best for {metric}: {name}")
    print("\nTest:\n")
    comparison.print_table(test)
    pairs = itertools.product((RECOMMENDED_REPLAY, RECOMMENDED_RANGE), dict.fromkeys((*USUAL, *best, REPLAY)))
    comparison.print_differences(test, pairs)
    print("Added after those results were seen:\n")
    pairs = itertools.product((REPLAY, *ONE_OPTION), dict.fromkeys((*USUAL, *best)))
    comparison.print_differences(test, [*pairs, *((name, REPLAY) for name in ONE_OPTION), tuple(LONGER)])
    print(f"The runs took {sum(result['cpu_s'] for result in results.values()) / 60:.0f} CPU minutes.")


if __name__ == "__main__":
    print(__doc__)
    runs = list(itertools.product(SEEDS, CONDITIONS))
    report(dict(zip(runs, on_all_cores(cached_run, *zip(*runs)))))
