"""Run the legged benchmark at a tiny size, in its own process because its modules' names clash with the tests'."""

import subprocess
import sys

from support import ROOT

SCRIPT = """
import comparison, legged, legged_learner, numpy as np, torch

def distillation_loss(delay_s):
    walkers, policy = legged.make_walkers(comparison.constant(delay_s, delay_s), 2, 0), legged_learner.Policy()
    memories = torch.zeros(2, 2, 1, 2, legged_learner.HIDDEN)
    batch, _ = legged_learner.collect(walkers, policy, policy, memories)
    assert (walkers.step(np.zeros((2, 12))) == round(delay_s / 0.02)).all()
    return legged_learner.loss(policy, memories[0], *batch).item()

assert distillation_loss(0) < 1e-8 and distillation_loss(0.04) > 0.01

def falls(delay_s):
    walkers = legged.make_walkers(comparison.constant(delay_s, delay_s), 4, 0)
    return legged_learner.evaluate(legged_learner.Policy(), walkers, 200)[0]

assert (falls(0), falls(0.16)) == (0, 1)

legged.SEEDS, legged.UPDATES, legged.EVALUATION_STEPS, legged_learner.ENVS = range(2), 1, 5, 4
legged.EPISODES = {split: dict.fromkeys(legged.FOCUS, 2) for split in legged.EPISODES}
results = {(seed, name): legged.run(name, seed) for seed in legged.SEEDS for name in legged.CONDITIONS}
assert legged.run("recommended replay", 1)["test"] == results[1, "recommended replay"]["test"]
legged.report(results)
"""


def test_the_walker_feels_its_delay_and_every_condition_is_compared(corpus, extra, torch):
    extra("mujoco")
    done = subprocess.run([sys.executable, "-c", SCRIPT], cwd=ROOT / "benchmarks", capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert "| recommended replay | range 0 to 20 ms |" in done.stdout
    assert "| recommended range | no delay |" in done.stdout
