"""Compare the recommendation with ranges of delay, by training cart-poles and testing them on held-out real Wi-Fi.

The protocol, committed before any policy met a test recording:

- The task and the learner are in ppo.py. The split of the recordings and the shared conditions are in comparison.py.
  The learner's settings and the recommendation's rule were developed on the training and validation recordings, with
  seeds 100 to 102. Only the test recordings are new to them.
- Every condition gets the same inputs, learner and number of steps, and seeds 0 to 4. No run is dropped or repeated.
- Each policy runs 10 s episodes under plain replay, on its observations and its actions: 1,000 for each validation
  recording and 2,000 for each test recording. For one seed, all policies meet the same pushes, commands and delays.
- The primary metric is the percent of episodes that fall, and the second is the RMS speed error before any fall. Each
  is averaged over the recordings.
- The best range is the one of `RANGES` with the fewest falls on validation. The best variant is chosen likewise, from
  `VARIANTS`, plain replay and the recommended replay.
- A difference is paired by seed. It is a win or a loss if its 95% confidence interval (Student's) excludes zero, and
  otherwise a tie. There is no correction for the number of comparisons.
- The target is judged on test falls, for the recommended replay and the recommended range apart: a win or a tie against
  the best range, and a win against both of the usual settings. Speed error is reported beside it, whatever it shows.
- The best variant beats the grid only with a win on test falls against the best range.
- For information, each policy also runs with no delay, and with one stall that is just too long to train for.

Two checks were added after the test results were seen, and do not count towards the target. Each uses the same seeds,
and is compared with the recommended replay: the best of `REDRAWN` on validation, and `LONGER`.

Finished runs are kept in build/benchmarks, so an interrupted benchmark resumes.
"""

import hashlib
import itertools
import zlib
from pathlib import Path

import comparison
import numpy as np
import ppo
from comparison import RECOMMENDED_RANGE, RECOMMENDED_REPLAY, REPLAY, SPLITS, USUAL, constant, replay
from recordings import on_all_cores

from truelag import Profile
from truelag.core.training.recommendation import TRAINABLE_STALL_S

SEEDS = range(5)
EPISODES = {"validation": 1000, "test": 2000, "no delay": 500, "one stall": 500}  # under each profile
RANGES = {**comparison.GRID, "range 0 to 100 ms": (0, 0.1), "range 40 to 100 ms": (0.04, 0.1)}
VARIANTS = {  # the options of each direction
    "replay, focus only": {"focus": 0.75},
    "replay, offset only": {"offset": (0, 0.02)},
    "replay, focus and a wider offset": {"focus": 0.75, "offset": (0, 0.03)},
}
REDRAWN = {f"redrawn, 0 to {ms} ms each way": ms / 1000 for ms in (40, 60, 80, 100)}
LONGER = {f"{name}, trained 3 times as long": name for name in ("range 0 to 100 ms", RECOMMENDED_REPLAY)}


def conditions():
    """Return each timing to train under, by name."""
    timings = {
        **comparison.conditions(),
        **{name: constant(*limits) for name, limits in RANGES.items()},
        **{name: replay(comparison.mixed("training"), **options) for name, options in VARIANTS.items()},
        **{name: redrawn(high) for name, high in REDRAWN.items()},
    }
    return {**timings, **{name: timings[usual] for name, usual in LONGER.items()}}


def redrawn(high):
    """Return a link on which each direction draws a new delay, from 0 to `high` seconds, every 0.4 s on average."""
    random, period, count = np.random.default_rng(0), ppo.DT_S * ppo.DECIMATION, 5000
    delays = {
        name: np.repeat(random.uniform(0, high, count), random.geometric(period / 0.4, count))
        for name in ("observation", "action")
    }
    return replay(Profile.from_delays(delays, period))


def one_stall():
    """Return a link with no delay, which holds the actions back for `TRAINABLE_STALL_S` once in each episode."""
    sent_s = np.arange(0, ppo.EPISODE_S, ppo.DT_S)
    delays = {"observation": 0 * sent_s, "action": (TRAINABLE_STALL_S - sent_s).clip(0)}
    return replay(Profile.from_delays(delays, ppo.DT_S))


def trials():
    """Return the timings to evaluate under, for each key of `EPISODES`."""
    held_out = {split: [replay(comparison.wifi(name)) for name in SPLITS[split]] for split in ("validation", "test")}
    return {**held_out, "no delay": [constant(0, 0)], "one stall": [one_stall()]}


def run(condition, seed):
    """Train one policy, or find it in the cache. Return its falls and speed error under each timing of `trials`."""
    timing = conditions()[condition]

    def compute():
        actor = ppo.train(timing, seed, ppo.UPDATES * (3 if condition in LONGER else 1))
        return {
            key: [
                ppo.evaluate(actor, one, EPISODES[key], zlib.crc32(f"{key} {index} {seed}".encode()))
                for index, one in enumerate(timings)
            ]
            for key, timings in trials().items()
        }

    settings = Path(ppo.__file__).read_text() + repr((timing, EPISODES, SPLITS))
    name = f"{condition} {seed} {hashlib.sha256(settings.encode()).hexdigest()[:8]}.json"
    return comparison.cached(comparison.CACHE / "training" / name.replace(" ", "_"), compute)


def report(results):
    """Print the tables. `results` maps each condition to a result of `run` for each seed."""

    def column(key, metric, recordings=slice(None)):
        by_condition = {name: np.array([one[key] for one in runs]) for name, runs in results.items()}
        return {name: values[:, recordings, metric].mean(1) for name, values in by_condition.items()}

    validation = column("validation", 0)
    test = {"test falls, %": column("test", 0), "test speed error, cm/s": column("test", 1)}
    extra = {"speed error with no delay": column("no delay", 1), "falls with one stall": column("one stall", 0)}
    comparison.print_table({"validation falls, %": validation, **test, **extra})
    comparison.print_table({name: column("test", 0, [index]) for index, name in enumerate(SPLITS["test"])})
    best_range = comparison.best(validation, RANGES)
    best_variant = comparison.best(validation, (REPLAY, RECOMMENDED_REPLAY, *VARIANTS))
    print(f"Chosen on validation: {best_range}; {best_variant}.\n")
    pairs = itertools.product((RECOMMENDED_REPLAY, RECOMMENDED_RANGE), (best_range, *USUAL))
    comparison.print_differences(test, dict.fromkeys((*pairs, (REPLAY, best_range), (best_variant, best_range))))
    print("Added after the test results were seen:\n")
    longer_range, longer_replay = LONGER
    added = (RECOMMENDED_REPLAY, comparison.best(validation, REDRAWN)), (longer_replay, longer_range)
    comparison.print_differences(test, added)


if __name__ == "__main__":
    print(__doc__)
    names = list(conditions())
    runs = on_all_cores(run, *zip(*itertools.product(names, SEEDS)))
    report({name: runs[index * len(SEEDS) : (index + 1) * len(SEEDS)] for index, name in enumerate(names)})
