"""Measure the clock fit's speed and coverage, and compare MTIE and reading captures with libraries."""

import sys
import tempfile
import timeit
from pathlib import Path

import allantools
import numpy as np
from harness import Targets
from scapy.layers.inet import IP, UDP
from scapy.layers.l2 import Ether
from scapy.layers.ntp import NTPHeader
from scapy.utils import rdpcap, wrpcap
from scipy.spatial import ConvexHull

import truelag
from truelag.timesync import fit, stability

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
from clocks import World, random_world

WORLDS = 10_000


def seconds(work, repeat=3):
    """Return the shortest time that `work` takes in `repeat` calls."""
    return min(timeit.repeat(work, number=1, repeat=repeat))


def speed(targets):
    world = World(
        rate=1000, duration=1000, offset=86400, skew_ppm=50, wander_ppm=1, steps=((300, 0.001), (700, -5)), stalls=100
    )
    million, tenth = world.exchanges(), world._replace(rate=100).exchanges()
    ours, small = (seconds(lambda stamps=stamps: fit(*stamps).bounds(stamps[0])) for stamps in (million, tenth))
    t1, t2, t3, t4 = million
    sides = [np.column_stack((t - t1[0], lead - lead[0])).astype(float) for t, lead in ((t1, t2 - t1), (t4, t3 - t4))]
    hulls = seconds(lambda: [ConvexHull(side) for side in sides])
    print(f"A million exchanges, with their bounds: {ours:.2f} s, or {ours / hulls:.1f} times scipy's two bare hulls")
    targets.at_most("seconds for a million exchanges", ours, 2)
    targets.at_most("times the time of a tenth as many", ours / small, 20)


def coverage(targets):
    missed, widths = [], []
    for seed in range(WORLDS):
        world = random_world(seed)
        t1, t2, t3, t4 = world.exchanges()
        times = np.concatenate((t1, t4))
        low, high = fit(t1, t2, t3, t4).bounds(times)
        truth = world.truth(times)
        trips = (t4 - t1) - world.HOLD_S * 1e9  # not by t3 - t2, which a step may fall between
        missed += [seed] * bool(np.any((truth < low) | (truth > high)))
        widths.append(np.median(high - low) / trips.min())
    print(f"{WORLDS} simulated pairs of clocks: median width {np.median(widths):.3f} times the least round trip")
    targets.at_most(f"pairs in which the truth ever left the bound {missed}", len(missed), 0)
    targets.at_most("widest median width, in least round trips", max(widths), 1.1)


def libraries():
    phase = np.random.default_rng(0).normal(size=30_000)
    ours, theirs = seconds(lambda: stability.mtie(phase)), seconds(lambda: allantools.mtie(phase, taus="octave"), 1)
    print(f"MTIE of {len(phase):,} samples: allantools takes {theirs / ours:,.0f} times as long")
    with tempfile.TemporaryDirectory() as folder:
        frame = (
            Ether(src="02:00:00:00:00:01", dst="02:00:00:00:00:02")
            / IP(src="10.0.0.1", dst="10.0.0.2")
            / UDP()
            / NTPHeader()
        )
        wrpcap(path := f"{folder}/ntp.pcap", [Ether(bytes(frame))] * 10_000)
        ours, theirs = seconds(lambda: truelag.load(path)), seconds(lambda: rdpcap(path), 1)
    print(f"A capture: {ours * 100:.1f} µs a packet. scapy's dissectors take {theirs / ours:.0f} times as long")


if __name__ == "__main__":
    print(__doc__)
    targets = Targets()
    speed(targets)
    coverage(targets)
    libraries()
    targets.exit()
