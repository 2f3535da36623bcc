"""The real recordings that the proofs use, cut into parts, and the usual stand-ins for replaying them."""

import os
import sys
import warnings
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace
from multiprocessing import get_context
from pathlib import Path

import numpy as np

import truelag
from truelag.analysis.profiling.build import make_profile

CORPUS = Path(__file__).parents[2] / "shared" / "corpus"
FILES = {
    "5G, healthy": ("5g_vehicle_n8_run01.txt", {}),
    "5G, rural": ("5g_vehicle_rural_outages.txt", {}),
    "Wi-Fi": ("ros2_wifi_robot_moving.csv", {"unit": "ms", "period": "100ms"}),
}

warnings.simplefilter("ignore", truelag.TruelagWarning)  # of outages past max_delay, and of the recordings' low rates


def corpus():
    """Return the folder of real recordings, or exit if it is missing."""
    if not CORPUS.is_dir():
        sys.exit(f"This needs the real recordings in {CORPUS}.")
    return CORPUS


def recording(name, part=0, parts=1):
    """As a profile with the channel "action". The parts are equally long in time."""
    file, options = FILES[name]
    whole = make_profile([truelag.load(corpus() / "traces" / file, **options)], ["action"]).profile["action"]
    chosen = whole.starts[:-1] * parts // whole.ticks == part
    gaps = np.diff(whole.starts)[chosen]
    return truelag.Profile([replace(whole, delays_ns=whole.delays_ns[chosen], gaps=gaps)])


def histogram(channel, period):
    """Each message draws its own delay."""
    delays = np.random.default_rng(0).choice(channel.delays_s, 500_000)
    return truelag.Profile.from_delays({"action": delays}, period)


def uniform(low, high):
    """Each episode draws one delay. It gives a channel, and options for its line."""
    return truelag.Profile.from_delays({"action": [0]}, 1)["action"], {"offset": (low, high), "max_delay": high + 1}


def on_all_cores(function, *arguments):
    os.environ.update(OMP_NUM_THREADS="1", OPENBLAS_NUM_THREADS="1")
    with ProcessPoolExecutor(mp_context=get_context("spawn")) as pool:
        return list(pool.map(function, *arguments))
