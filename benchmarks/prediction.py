"""Compare how well models of a link predict the falls of the pretrained G1 under real recordings."""

import sys
from pathlib import Path

import numpy as np
from recordings import CORPUS, histogram, on_all_cores, recording, uniform

from truelag.analysis.stats.intervals import share_interval

sys.path.insert(0, str(Path(__file__).parents[1] / "examples"))
import g1

RECORDINGS = ("5G, healthy", "5G, rural")


def models(channel):
    """Return each model of a channel by name, as a channel and its DelayLine options."""
    minimum, low, high, maximum = np.nanquantile(channel.delays_s, [0, 0.01, 0.99, 1])
    return {
        "replay": (channel, {}),
        "histogram": (histogram(channel, g1.PERIOD_S)["action"], {}),
        "min to max": uniform(minimum, maximum),
        "p1 to p99": uniform(low, high),
    }


def falls(model, walks):
    """Return the number of walks that end in a fall."""
    channel, options = model
    return sum(g1.walk(CORPUS / "g1", channel, seed, **options)[0] for seed in range(walks))


def row(label, timings, walks):
    """Print the falls under each model, with the confidence interval of their share."""
    cells = []
    for name, fell in zip(timings, on_all_cores(falls, timings.values(), [walks] * len(timings))):
        low, high = share_interval(fell / walks, walks)
        cells.append(f"{name} {fell} ({low:.0%} to {high:.0%})")
    print(f"{label}: {'; '.join(cells)}", flush=True)


if __name__ == "__main__":
    print(__doc__, f"With no delay it walks {g1.walk(CORPUS / 'g1', None)[1]:.2f} m.")
    row("Constant delays", {f"{ms} ms": uniform(ms / 1000, ms / 1000) for ms in (60, 70, 80)}, 1)
    print("Falls in 24 walks, under each whole recording")
    for name in RECORDINGS:
        row(name, models(recording(name)["action"]), 24)
    print("Falls in 48 walks under one half, and as predicted from the other")
    for name in RECORDINGS:
        halves = [recording(name, half, 2)["action"] for half in range(2)]
        for half, which in enumerate(("first", "second")):
            row(f"{name}, models of the {which} half", models(halves[half]), 48)
