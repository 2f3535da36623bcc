"""Check sampling by severity, and the estimates made from it, against exact values and plain sampling."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from toy_policies import stalling

from truelag import Profile
from truelag.analysis.evaluation import estimates
from truelag.analysis.evaluation.outcome import METRICS, Outcome
from truelag.analysis.evaluation.severity import sample_starts
from truelag.analysis.stats.intervals import share_interval
from truelag.core.channel import Segments


def outcomes_of(starts_s, stalls, duration_s, random):
    """Return episodes that fall at each `(time_s, length_s, chance)` with that chance."""
    times_s, _, chances = np.transpose(stalls)
    ahead_s = (times_s - np.asarray(starts_s)[:, None]) % duration_s
    stood_s = np.where(random.random(ahead_s.shape) < chances, ahead_s, np.inf).min(1).clip(max=20)
    return [Outcome(bool(one < 20), one, dict.fromkeys(METRICS, 1.0)) for one in stood_s]


@settings(max_examples=30)
@given(st.integers(2, 200), st.integers(30, 1500), st.floats(0, 0.97), st.integers(0, 1000))
def test_weights_add_up_and_the_worst_stall_is_met(episodes, duration_s, place, seed):
    at_s = round(place * duration_s)
    samples = sample_starts(stalling(duration_s, [(at_s, 0.5)]).values(), episodes, seed)
    assert len(samples) == episodes
    assert sum(one.weight for one in samples) == pytest.approx(1)
    assert max(one.weight for one in samples) <= 2.0001 / (episodes - 1)
    meeting = [one for one in samples if (at_s + 0.5 - one.start.position * duration_s) % duration_s < 20.75]
    assert len(meeting) >= episodes // 12
    assert meeting or episodes < 4


def test_a_steady_link_is_sampled_plainly():
    delays = np.random.default_rng(0).uniform(0.001, 0.006, 30_000)
    samples = sample_starts(Profile.from_delays({"action": delays}, 0.02).values(), 50, 0)
    assert [one.weight for one in samples] == pytest.approx([1 / 50] * 50)
    assert [int(one.start.position * 50) for one in samples] == list(range(50))


def test_a_mix_is_sampled_by_its_weights_and_its_rare_recording_is_met():
    mix = stalling(100, []).mix(stalling(300, [(150, 1)]), weights=[99, 1])
    samples = sample_starts(mix.values(), 400, 0)
    assert sum(one.weight for one in samples if one.start.recording == 1) == pytest.approx(0.01, rel=0.3)
    assert sum(one.start.recording == 1 and 130 <= one.start.position * 300 <= 151 for one in samples) >= 30


def test_a_reduced_channel_is_sampled_in_its_played_order():
    order = np.zeros(2000, dtype=np.int64)
    order[1234] = 1
    channel = replace(stalling(2, [(1.2, 0.4)])["action"], segments=Segments(50, order))
    worst = [one for one in sample_starts([channel], 80, 0) if one.severity_s > 0.3]
    assert len(worst) >= 6
    assert all(1214 <= one.start.position * 2000 <= 1235 for one in worst)
    assert sum(one.weight for one in worst) == pytest.approx(0.01)


@pytest.mark.parametrize(
    "stalls",
    [
        pytest.param([(700, 0.8, 1.0)], id="one rare stall"),
        pytest.param([(300, 0.8, 0.9), (700, 0.4, 0.5), *((t, 0.15, 0.1) for t in range(50, 1200, 120))], id="graded"),
        pytest.param([(300, 0.8, 0.0), *((t, 0.1, 0.6) for t in range(50, 1200, 120))], id="the worst is harmless"),
    ],
)
def test_the_fall_rate_agrees_with_plain_sampling(stalls):
    random, duration_s = np.random.default_rng(0), 1200
    profile = stalling(duration_s, [one[:2] for one in stalls])
    plain = outcomes_of(random.uniform(0, duration_s, 60_000), stalls, duration_s, random)
    truth = 3600 * sum(one.fell for one in plain) / sum(one.stood_s for one in plain)
    found = []
    for seed in range(100):
        samples = sample_starts(profile.values(), 80, seed)
        outcomes = outcomes_of([one.start.position * duration_s for one in samples], stalls, duration_s, random)
        found.append(estimates.summarise(outcomes, np.array([one.weight for one in samples])).per_hour)
    value, low, high = np.transpose(found)
    assert value.mean() == pytest.approx(truth, rel=0.1)
    assert ((low <= truth) & (truth <= high)).mean() >= 0.95
    assert (low > 0).all()  # 80 plain episodes would miss the rare stall one time in four


def test_equal_weights_give_the_plain_interval():
    outcomes = [Outcome(index < 7, 20.0, dict.fromkeys(METRICS, 1.0)) for index in range(50)]
    assert estimates.summarise(outcomes, np.full(50, 0.02)).share == pytest.approx((0.14, *share_interval(0.14, 50)))


def test_a_paired_change_is_covered_and_far_narrower_than_either_side():
    random, weights = np.random.default_rng(0), np.repeat([0.03, 0.01], 25)
    covered = 0
    for _ in range(300):
        values = random.normal(1, 0.3, 50)
        before, after = (
            [Outcome(False, 20.0, dict.fromkeys(METRICS, value)) for value in side]
            for side in (values, values + random.normal(0.05, 0.02, 50))
        )
        change = estimates.changes(before, after, weights)["effort_nm"]
        covered += change.low <= 0.05 <= change.high
        assert change.high - change.low < 0.03
    assert 0.92 <= covered / 300 <= 0.99
