"""Simulate deployment loops of many shapes, whose true age is known, and replay their profiles through DelayLine.

`python tests/pipelines.py COUNT` prints the distribution of replay's error over so many shapes.
"""

import sys
import warnings
from typing import NamedTuple

import numpy as np
from chains import MS, Marks, followed, program, source

from truelag.analysis.profiling.build import make_profile
from truelag.injectors import DelayLine

FLOOR_MS = 4
NUMBERINGS = {
    "count": lambda sent: sent.ids,
    "8 bits": lambda sent: sent.ids % 256,
    "16 bits": lambda sent: (sent.ids + 65_000) % 65_536,
    "milliseconds": lambda sent: sent.times // MS,
    "32-bit milliseconds": lambda sent: (sent.times // MS - 10**6 - 5000) % 2**32,
    "nanoseconds": lambda sent: sent.times + 1_700_000_000 * 10**9,
    "hashes": lambda sent: sent.ids * 0x5851F42D4C957F2D,
}
POLICIES = ("samples on a plan", "samples and sleeps", "waits for the next", "takes the newest when free")
MARKINGS = ("received,observed,sent", "received,sent", "observed,sent", "sensed,observed,sent")


class Shape(NamedTuple):
    """Describe a sensor, its link to a policy, and how the two are marked. `sensed` is marked at the sensor."""

    sensor_ms: float = 2.0
    numbering: str = "count"
    jitter_ms: float = 0.1
    stall_ms: float = 0  # every 3 s the link holds its messages for so long, and delivers them in a burst
    outage_ms: float = 0  # every 3 s it loses them for so long
    loss: float = 0
    policy: str = POLICIES[0]
    policy_ms: float = 20.0
    has_ticks: bool = True
    stages: str = MARKINGS[0]
    seconds: int = 15
    seed: int = 0

    @classmethod
    def drawn(cls, seed):
        rng = np.random.default_rng([1, seed])

        def one_of(*choices):
            return choices[rng.integers(len(choices))]

        return cls(
            sensor_ms=one_of(1, 2, 4 / 3, 5, 10, 100 / 3) * (1 + rng.uniform(0, 1e-4)),
            numbering=one_of(*NUMBERINGS),
            jitter_ms=one_of(0.05, 0.3, 1),
            **one_of({}, {"stall_ms": rng.uniform(80, 200)}, {"outage_ms": rng.uniform(80, 200)}),
            loss=one_of(0, 0, 0.02, 0.15),
            policy=one_of(*POLICIES),
            policy_ms=one_of(10, 20, 40) * rng.uniform(1, 1.1),
            has_ticks=one_of(True, True, False),
            stages=one_of(*MARKINGS),
            seed=seed,
        )


class Pipeline(NamedTuple):
    """Hold the chain that was traced through a simulated pipeline, and the truth about it."""

    shape: Shape
    chain: object
    ages_ms: np.ndarray  # of the state behind the newest command, at even times. Less the floor, where none can see it
    policy_ms: float  # the median time between commands
    dropped: int


def simulated(shape):
    """Run a pipeline of this shape, and trace its marks."""
    rng, sent = np.random.default_rng(shape.seed), source(shape.sensor_ms, shape.seconds)
    since_ms = ((sent.times - sent.times[0]) / MS + 1500) % 3000
    delays = FLOOR_MS + np.maximum(rng.exponential(shape.jitter_ms, len(since_ms)), shape.stall_ms - since_ms)
    arrivals = np.maximum.accumulate(sent.times + np.rint(delays * MS).astype(np.int64)) + 100 * sent.ids
    is_dropped = (since_ms < shape.outage_ms) | (rng.random(len(since_ms)) < shape.loss)
    received = Marks(arrivals[~is_dropped], sent.ids[~is_dropped])
    ticks, observed, commands = _run_policy(shape, received, rng)

    ids = NUMBERINGS[shape.numbering](sent)
    marks = {"received": received, "observed": observed, "sent": commands}
    marks = {name: one.with_ids(lambda rows: ids[rows]) for name, one in marks.items()}
    policy = program("policy", ticks if shape.has_ticks else (), planned=shape.policy == POLICIES[0], **marks)
    chain = followed(shape.stages, program("sensor", sensed=Marks(sent.times, ids)), policy)
    times = np.arange(commands.times[0], commands.times[-1], MS // 4)
    ages_ms = (times - sent.times[commands.ids[np.searchsorted(commands.times, times, "right") - 1]]) / MS
    ages_ms -= FLOOR_MS * (not shape.stages.startswith("sensed"))
    return Pipeline(shape, chain, ages_ms, np.median(np.diff(observed.times)) / MS, int(is_dropped.sum()))


def _run_policy(shape, received, rng):
    """Return the policy's ticks, the marks at which it took its input, and those of its commands."""
    period, now, last, cycles = round(shape.policy_ms * MS), int(received.times[0]) + MS, -1, []
    plan = now
    while now < received.times[-1] - 2 * period:
        newest = np.searchsorted(received.times, now, "right") - 1
        if shape.policy == POLICIES[2] or (shape.policy == POLICIES[3] and newest == last):
            now = int(received.times[newest + 1]) + 50_000
            newest = np.searchsorted(received.times, now, "right") - 1
        done = now + round(period * (0.1 + min(rng.exponential(0.1), 0.7)))
        cycles.append((now, done, received.ids[newest]))
        last, plan = newest, plan + period
        next_ns = {POLICIES[0]: plan, POLICIES[3]: done + period // 100}.get(shape.policy, done + period * 0.8)
        now = int(next_ns + rng.exponential(30_000))
    ticks, done, ids = np.array(cycles).T
    return ticks, Marks(ticks + 10_000, ids), Marks(done, ids)


def replayed_ages_ms(profile, sensor_ms, policy_ms, envs=400, dt_ms=0.5):
    """Return the ages of the commands in a simulator that has these periods, from 0.3 s after its start."""
    periods = {"observation": sensor_ms, "action": policy_ms}
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Channel .* was measured at")
        lines = [
            DelayLine(profile[name], envs, dt_ms / 1000, send_every=max(period / dt_ms, 1))
            for name, period in periods.items()
        ]
    ages = []
    for time in np.arange(0, 700, dt_ms):
        ages.append(time - lines[1].step(lines[0].step(np.full(envs, time))))
    return np.array(ages[round(300 / dt_ms) :])


def true_and_replayed_ms(pipeline):
    """Return the age at p50 and p99: the true one, and that in a replay of the chain's profile."""
    made = make_profile([pipeline.chain]).profile
    nothing = made.from_delays({"none": [0.0]}, 0.001)["none"]
    channels = {name: made[name] if name in list(made) else nothing for name in ("observation", "action")}
    shape, policy_ms = pipeline.shape, pipeline.policy_ms
    # A policy that waits for its input is simulated with a sensor that sends in every step, as the manual says.
    is_waiting = shape.policy == POLICIES[2] or (
        shape.policy == POLICIES[3] and policy_ms > 0.9 * shape.sensor_ms > shape.policy_ms / 5
    )
    replayed = replayed_ages_ms(channels, 0 if is_waiting else shape.sensor_ms, policy_ms)
    return np.quantile(pipeline.ages_ms, [0.5, 0.99]), np.quantile(replayed, [0.5, 0.99])


if __name__ == "__main__":
    pairs = np.array([true_and_replayed_ms(simulated(Shape.drawn(seed))) for seed in range(int(sys.argv[1]))])
    for name, true, replayed in zip(("p50", "p99"), pairs[:, 0].T, pairs[:, 1].T):
        print(f"The error of the age's {name}, at the median, p90 and maximum of the shapes:")
        print("  ms", np.quantile(np.abs(replayed - true), [0.5, 0.9, 1]).round(1))
        print("  % ", np.quantile(100 * np.abs(replayed / true - 1), [0.5, 0.9, 1]).round(1))
