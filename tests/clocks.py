"""Simulate clocks and paths whose truth is known. The benchmark uses them too."""

from typing import NamedTuple

import numpy as np

START = 1_800_000_000 * 10**9


class World(NamedTuple):
    """Describe two clocks and the path between them, in seconds. `steps` are (time, size), `slews` (from, to, rate)."""

    seed: int = 0
    duration: float = 600
    rate: float = 20
    offset: float = 0
    skew_ppm: float = 0
    wander_ppm: float = 0
    steps: tuple = ()
    slews: tuple = ()
    floors: tuple = (0.003, 0.001)
    jitters: tuple = (0.0002, 0.0002)
    loss: float = 0
    stalls: int = 0
    congestion: float = 0  # the share of the time in which a direction has a queue of milliseconds, as on poor Wi-Fi

    HOLD_S = 30e-6

    def truth(self, local_ns):
        """Return the remote clock minus the local one at these local times, in ns."""
        t = (np.asarray(local_ns) - START) / 1e9
        cycle, phase = np.random.default_rng(self.seed).uniform((20, 0), (400, 2 * np.pi))
        moved = self.skew_ppm * 1e-6 * t + self.wander_ppm * 1e-6 * cycle / (2 * np.pi) * np.sin(
            2 * np.pi * t / cycle + phase
        )
        moved += sum(rate * (np.clip(t, begin, end) - begin) for begin, end, rate in self.slews)
        stepped = sum(round(size * 1e9) * (t >= when) for when, size in self.steps)
        return round(self.offset * 1e9) + stepped + np.rint(moved * 1e9).astype(np.int64)

    def exchanges(self):
        """Return t1, t2, t3 and t4 of the exchanges that were not lost, in ns."""
        rng = np.random.default_rng(self.seed)
        times = [np.arange(0, self.duration, 1 / self.rate)]
        for floor, jitter in zip(self.floors, self.jitters):
            sent = times[-1].copy()
            for begin, length in rng.uniform((0, 0.02), (self.duration, 0.5), (self.stalls, 2)):
                sent[(sent >= begin) & (sent < begin + length)] = begin + length
            arrived = sent + floor + rng.exponential(jitter, len(sent))
            if self.congestion:
                is_queued = np.repeat(rng.random(len(sent)) < self.congestion, rng.geometric(0.3, len(sent)))
                arrived += is_queued[: len(sent)] * rng.lognormal(-6, 1.4, len(sent)).clip(max=0.15)
            times += [arrived, arrived + self.HOLD_S]
        kept = rng.random(len(times[0])) >= self.loss
        t1, t2, t3, t4 = (START + np.rint(t[kept] * 1e9).astype(np.int64) for t in times[:4])
        return t1, t2 + self.truth(t2), t3 + self.truth(t3), t4


def random_world(seed):
    """Return a random world: offsets up to days, skew to 100 ppm, 1 ppm of wander, steps from 10 µs to an hour."""
    rng = np.random.default_rng(seed)
    floors = 10 ** rng.uniform(-4, -2, 2)
    sizes = rng.choice([-1, 1], 3) * np.where(
        rng.random(3) < 0.7, floors.sum() * 10 ** rng.uniform(-1.5, 0.5, 3), 10 ** rng.uniform(-2, 3.5, 3)
    )
    return World(
        seed,
        rate=rng.choice([10, 20, 50]),
        offset=rng.uniform(-3, 3) * 86400,
        skew_ppm=rng.uniform(-100, 100),
        wander_ppm=1,
        steps=tuple(zip(rng.uniform(0, 600, rng.integers(4)), sizes)),
        floors=tuple(floors),
        jitters=tuple(floors.sum() * 10 ** rng.uniform(-2, 0, 2)),
        loss=rng.uniform(0, 0.2),
        stalls=rng.integers(20),
    )


def wifi_world(seed, *, step_count=0):
    """Return three minutes of poor Wi-Fi, between clocks that drift, and step by 0.1 ms to 10 s."""
    rng = np.random.default_rng(seed)
    sizes = rng.choice([-1, 1], step_count) * 10 ** rng.uniform(-4, 1, step_count)
    return World(
        seed,
        duration=180,
        rate=rng.choice([5, 20, 50]),
        offset=rng.uniform(-200, 200) * 86400,
        skew_ppm=rng.uniform(-100, 100),
        wander_ppm=1,
        steps=tuple(zip(rng.uniform(10, 170, step_count), sizes)),
        floors=tuple(rng.uniform(0.0005, 0.0015, 2)),
        jitters=tuple(rng.uniform(0.0001, 0.0005, 2)),
        congestion=rng.uniform(0.1, 0.6),
    )
