import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from truelag import TruelagError
from truelag.analysis.evaluation.sweep.margin import curves
from truelag.analysis.evaluation.sweep.results import DELAY, FELL, SCALE, Tally, Trial, to_result

LEVELS = {DELAY: (0, 0.05, 0.1), SCALE: (0, 1, 2)}


def swept(policy, seeds=48, levels=LEVELS):
    """Return the curves of a function of the axis, the level and the seed."""
    trials = (Trial("p", axis, level, seed) for axis in levels for level in levels[axis] for seed in range(seeds))
    return curves({trial: to_result(policy(*trial[1:]), "p") for trial in trials}, 0.1)["p"]


def distinct(policy):
    return [list(curve.distinct_seeds.values()) for curve in swept(policy).values()]


def draw(seed, size=None):
    return np.random.default_rng(seed).random(size)


@pytest.mark.parametrize(
    ("policy", "delays", "scales"),
    [
        (lambda axis, level, seed: level > 0.07, [1, 1, 1], [1, 1, 1]),
        (lambda axis, level, seed: draw(0, 100) < level, [1, 1, 1], [1, 1, 1]),
        (lambda axis, level, seed: {FELL: False, "x": level + draw(0)}, [1, 1, 1], [1, 1, 1]),
        (lambda axis, level, seed: level > 0.07 if axis == DELAY else draw(seed) < level / 2, [1] * 3, [1, 48, 48]),
        (lambda axis, level, seed: {"x": level * draw(seed * (axis == SCALE))}, [1, 1, 1], [1, 48, 48]),
        (lambda axis, level, seed: {"x": draw(seed % 4)}, [4, 4, 4], [4, 4, 4]),
        (lambda axis, level, seed: draw(seed % 4, 100) < 0.5, [4, 4, 4], [4, 4, 4]),
        (lambda axis, level, seed: {"x": np.pi + level * draw(seed)}, [1, 48, 48], [1, 48, 48]),
    ],
    ids=["flag", "flags", "metric", "place only", "place only, metric", "four seeds", "four patterns", "one level"],
)
def test_copies_count_once(policy, delays, scales):
    assert distinct(policy) == [delays, scales]


@pytest.mark.parametrize(
    "policy",
    [
        lambda axis, level, seed: draw(seed) < 10 * level,
        lambda axis, level, seed: {FELL: False, "x": draw(seed)},
        lambda axis, level, seed: {FELL: draw(seed) < 10 * level, "setting": np.pi * level},
        lambda axis, level, seed: {"stood_s": 0.02 * min(int(draw(seed) * 100 / (level + 0.01)), 999)},
        lambda axis, level, seed: {"success": np.mean(draw(seed, 3) < 10 * level)},
        lambda axis, level, seed: np.random.default_rng(seed).permutation(100) < 50,
    ],
    ids=["flag", "never falls", "constant metric", "capped time", "thirds", "equal counts"],
)
def test_results_that_agree_by_chance_count_in_full(policy):
    assert distinct(policy) == [[48] * 3] * 2


@given(st.integers(2, 8), st.integers(2, 5), st.integers(0, 1000))
def test_copying_every_seed_changes_no_mean_or_interval(seeds, copies, offset):
    def policy(axis, level, seed):
        values = draw(offset + seed % seeds, 3)
        return {FELL: values < 0.4, "x": values}

    few, many = (swept(policy, count, {DELAY: [0]})[DELAY].metrics for count in (seeds, seeds * copies))
    for (one,), (other,) in zip(few.values(), many.values()):
        assert (other.mean, other.low, other.high) == pytest.approx((one.mean, one.low, one.high))


def test_a_trial_of_the_first_release_does_not_differ_from_its_copy():
    new = to_result(np.arange(100) < 50, "p")
    results = {Trial("p", DELAY, 0, 0): {FELL: Tally(50, 100, is_flag=True)}, Trial("p", DELAY, 0, 1): new}
    assert new[FELL].fingerprint
    assert curves(results, 0.1)["p"][DELAY].distinct_seeds == {0: 1}


@pytest.mark.parametrize(
    ("returned", "message"),
    [
        ({}, "must return whether it fell"),
        ({FELL: 1}, "must return whether it fell"),
        ([[True], [True, False]], "must return whether it fell"),
        ({3: 0.5}, "name must be text"),
        ({"x": "far"}, "'x' must be a number"),
        ({"x": None}, "'x' must be a number"),
        ({"x": {"y": 1}}, "'x' must be a number"),
    ],
)
def test_what_is_not_a_result(returned, message):
    with pytest.raises(TruelagError, match=message):
        to_result(returned, "p")


def test_tensors_are_results(torch, device):
    error = torch.tensor([[0.5, 1.5]], device=device, dtype=torch.bfloat16, requires_grad=True)
    assert to_result({FELL: error > 1, "x": error}, "p") == {FELL: Tally(1, 2, is_flag=True), "x": Tally(2, 2)}


@pytest.mark.parametrize("alike", [1, 20])
@pytest.mark.slow
def test_the_interval_holds_the_true_margin_even_when_a_seeds_episodes_are_alike(alike):
    random, levels, held = np.random.default_rng(0), np.arange(10, 110, 5), 0
    truth = 50 - 8 * np.log(9)
    for _ in range(200):
        fell = random.random((len(levels), 48)) < 1 / (1 + np.exp((50 - levels[:, None]) / 8))
        results = {
            Trial("p", DELAY, levels[at], seed): {FELL: Tally(int(one) * alike, alike, is_flag=True)}
            for (at, seed), one in np.ndenumerate(fell)
        }
        _, low, high = curves(results, 0.1)["p"][DELAY].margin
        held += (low or 0) < truth <= high
    assert held >= 190


@pytest.mark.slow
def test_a_metrics_interval_holds_its_mean_with_correlated_episodes_and_copied_seeds():
    random, held = np.random.default_rng(0), 0
    for _ in range(400):
        values = random.normal(3, 1, (8, 1)) + random.normal(0, 0.3, (8, 5))
        (point,) = swept(lambda *trial, values=values: {"x": values[trial[2] % 8]}, 20, {DELAY: [0]})[DELAY].metrics[
            "x"
        ]
        held += point.low < 3 < point.high
    assert 368 <= held <= 392
