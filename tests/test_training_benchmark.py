"""Run the training benchmark's harness at a tiny size, and check what its conclusions rest on."""

import importlib

import numpy as np
import pytest
from support import ROOT

pytestmark = pytest.mark.filterwarnings("ignore::truelag.TruelagWarning")  # of the recordings' low rates


@pytest.fixture
def training(torch, corpus, monkeypatch, tmp_path):
    monkeypatch.syspath_prepend(ROOT / "benchmarks")
    training = importlib.import_module("training")
    monkeypatch.setattr(training.comparison, "CACHE", tmp_path)
    monkeypatch.setattr(training, "EPISODES", dict.fromkeys(training.EPISODES, 4))
    monkeypatch.setattr(training.ppo, "ENVS", 8)
    monkeypatch.setattr(training.ppo, "UPDATES", 1)
    monkeypatch.setattr(training.ppo, "EPISODE_STEPS", 10)
    return training


def test_a_run_depends_only_on_its_seed_and_is_cached(training, tmp_path):
    first = training.run("recommended replay", 0)
    (saved,) = tmp_path.glob("training/*")
    saved.unlink()
    assert training.run("recommended replay", 0) == first != training.run("recommended replay", 1)
    saved.write_text('"from the cache"')
    assert training.run("recommended replay", 0) == "from the cache"


def test_the_best_range_is_chosen_on_validation_and_judged_on_test(training, capsys):
    def runs(validation, test):
        one = [[validation, 20]] * 5
        return [{**dict.fromkeys(training.EPISODES, one), "test": [[test + seed, 20]] * 5} for seed in range(5)]

    results = {name: runs(5, 5) for name in training.conditions()}
    results.update({"range 0 to 60 ms": runs(1, 4), "range 0 to 80 ms": runs(2, 1), "recommended replay": runs(3, 3)})
    training.report(results)
    printed = capsys.readouterr().out
    assert "| recommended replay | range 0 to 60 ms | -1.00 ± 0.00, win | 0.00 ± 0.00, tie |" in printed
    assert "| recommended range | range 0 to 60 ms | 1.00 ± 0.00, loss |" in printed


def test_the_recordings_are_held_out_whole(training, corpus):
    dealt = sorted(name for names in training.SPLITS.values() for name in names)
    assert dealt == sorted(path.stem for path in corpus.glob("wifi/*scan_*.csv"))


def test_the_action_reaches_the_cart_after_the_delay(training, torch):
    task = training.ppo.Task(training.constant(0.04, 0.04), 2, seed=0)
    speeds = []
    for action in (0.0, 1.0, 1.0, 1.0):
        task.step(torch.full((2, 1), action))
        speeds.append(task.poles.state[1, 0])
    np.testing.assert_allclose(speeds, [0, 0, 0, 0.2])
