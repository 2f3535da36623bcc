"""How right `response` and `offset` are on simulated motions, and how often their intervals hold the truth."""

import sys
from pathlib import Path

import numpy as np
from harness import Targets

from truelag.analysis.motion.offset import offset_between
from truelag.analysis.motion.response import fit_response

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
from motions import body, random_joint

JOINTS, BODIES = 200, 50


def judge(targets, what, rows):
    truth, estimate, low, high, reliable = np.array(rows).T
    errors_ms, inside = 1000 * np.abs(estimate - truth), np.mean((low <= truth) & (truth <= high))
    print(f"{what}: {len(rows)} trials, {reliable.mean():.1%} reliable; median error {np.median(errors_ms):.3f} ms")
    targets.at_most("the worst error of a reliable one, in ms", errors_ms[reliable > 0].max(), 1)
    targets.at_most("the share of intervals that miss the truth", 1 - inside, 0.05)


def joints():
    for seed in range(JOINTS):
        dead_s, _, signals = random_joint(seed)
        result = fit_response(*signals).to_json()
        yield dead_s, result["dead_time_s"], *result["intervals"]["dead_time_s"].values(), result["reliable"]


def bodies():
    for seed, offset_s in enumerate(np.linspace(-0.1, 0.1, BODIES)):
        result = offset_between(*body(offset_s, seed))
        yield offset_s, *(result[key] for key in ("offset_s", "low_s", "high_s", "reliable"))


if __name__ == "__main__":
    targets = Targets()
    judge(targets, "Dead time", list(joints()))
    judge(targets, "Offset", list(bodies()))
    targets.exit()
