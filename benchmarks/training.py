"""Compare training on replay with training on a tuned range, for the built-in cart-poles on held-out real recordings.

The protocol, fixed before any policy met a real recording:

- Each of three recordings is cut in thirds by time: to train on, to choose on, and to test on.
- Replay trains on an even mix of the first thirds, and the histogram is of the same mix. Ranges use no recording.
- Every condition gets the same learner, whose settings were tried only on synthetic links, and seeds 0 to 4.
- The metric is the share of 10 s episodes that fall: 2,000 under each recording's third, averaged over the three.
- The best range, and the best variant of replay, are those with the fewest falls on the second thirds.
- Intervals are Student's 95% confidence intervals over the seeds. A difference is paired by seed, and is a tie if its
  interval includes zero.
"""

import functools
import itertools

import numpy as np
import ppo
from recordings import FILES, histogram, on_all_cores, recording, uniform
from scipy import stats

from truelag import Profile

SEEDS, EPISODES = range(5), 2000
RANGES = {f"range 0 to {ms} ms": ms / 1000 for ms in (20, 40, 60, 80, 120, 200)}
VARIANTS = {  # the range of the scale, and whether the policy sees the age
    "replay": (None, False),
    "replay, age": (None, True),
    "replay, scale 0.5 to 2": ((0.5, 2), False),
    "replay, scale 0.5 to 2, age": ((0.5, 2), True),
    "replay, scale 0.5 to 4, age": ((0.5, 4), True),
}
CONDITIONS = ("no delay", "histogram", *RANGES, *VARIANTS)


@functools.cache
def thirds(third):
    """Return a profile of this third (0, 1 or 2) of each recording."""
    return [recording(name, third, 3) for name in FILES]


def timing(condition):
    """Return a condition's channel, its DelayLine options, and whether the policy sees the age."""
    if condition in VARIANTS:
        scale, sees_age = VARIANTS[condition]
        return Profile.mix(*thirds(0))["action"], {"scale": scale}, sees_age
    if condition == "histogram":
        pooled = np.concatenate([histogram(one["action"], 1)["action"].delays_s for one in thirds(0)])
        shuffled = np.random.default_rng(0).permutation(pooled)
        return Profile.from_delays({"action": shuffled}, ppo.DT_S * ppo.DECIMATION)["action"], {}, False
    return *uniform(0, RANGES.get(condition, 0)), False


def run(condition, seed):
    """Train one policy, and return its fall shares, shape (2, recordings), for validation and test."""
    channel, options, sees_age = timing(condition)
    actor = ppo.train(channel, options, seed, sees_age=sees_age)
    return [
        [
            ppo.fall_share(actor, one["action"], EPISODES, 1000 * third + seed, sees_age=sees_age)
            for one in thirds(third)
        ]
        for third in (1, 2)
    ]


def interval(by_seed):
    """Format the mean over the seeds, with the half-width of its 95% confidence interval."""
    return f"{by_seed.mean():.1f} ± {stats.sem(by_seed) * stats.t.ppf(0.975, len(by_seed) - 1):.1f}"


if __name__ == "__main__":
    print(__doc__)
    results = on_all_cores(run, *zip(*itertools.product(CONDITIONS, SEEDS)))
    shares = dict(zip(CONDITIONS, 100 * np.reshape(results, (len(CONDITIONS), len(SEEDS), 2, len(FILES)))))
    validation, test = ({name: one[:, third].mean(1) for name, one in shares.items()} for third in range(2))
    print("Percent that fell | validation | test |", " | ".join(FILES))
    for name, one in shares.items():
        print(name, interval(validation[name]), interval(test[name]), *map(interval, one[:, 1].T), sep=" | ")
    tuned, improved = (min(names, key=lambda name: validation[name].mean()) for names in (RANGES, VARIANTS))
    for name, other in dict.fromkeys((("replay", "histogram"), ("replay", tuned), (improved, tuned))):
        print(f"On test, {name} minus {other}: {interval(test[name] - test[other])}")
