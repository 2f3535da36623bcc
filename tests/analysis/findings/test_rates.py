"""Test the findings' false-alarm and detection rates, with smaller runs of benchmarks/findings.py's trials."""

import numpy as np
import pytest
from analysis.findings.links import NULL_MODELS
from analysis.findings.trials import DETECTION, FALSE_ALARM, is_loss_burst_found, random_period_trial


@pytest.mark.slow
@pytest.mark.parametrize("code", FALSE_ALARM)
def test_healthy_and_merely_bursty_links_raise_few_false_alarms(code):
    alarms = {
        name: sum(bool(FALSE_ALARM[code](np.random.default_rng([seed, at]), draw)) for seed in range(35))
        for at, (name, draw) in enumerate(NULL_MODELS.items())
    }
    assert alarms["healthy"] == 0
    assert max(alarms.values()) <= 2, alarms
    assert sum(alarms.values()) <= 0.01 * 35 * len(NULL_MODELS), alarms


@pytest.mark.parametrize(("code", "case"), [(code, case) for code in DETECTION for case in DETECTION[code]])
@pytest.mark.slow
def test_a_known_cause_is_found_and_reported_correctly(code, case):
    verdicts = [DETECTION[code][case](np.random.default_rng(seed)) for seed in range(10)]
    assert verdicts.count(True) >= 8
    assert verdicts.count(False) <= (code == "shared-stall")  # a link's own stalls can hide its part in a group


@pytest.mark.slow
def test_a_random_period_is_mostly_found_and_seldom_misreported():
    verdicts = [random_period_trial(np.random.default_rng(seed)) for seed in range(200)]
    assert verdicts.count("right") >= 150
    assert verdicts.count("wrong") <= 3


@pytest.mark.parametrize(("count", "share"), [(20, 0.25), (300, 0.05), (3000, 0.02), (3000, 0.5)])
def test_independent_losses_are_seldom_called_bursts(count, share):
    assert sum(is_loss_burst_found(np.random.default_rng(seed), count, share) for seed in range(300)) <= 4


def test_short_bursts_of_loss_are_found_even_where_the_longest_is_no_surprise():
    assert sum(is_loss_burst_found(np.random.default_rng(seed), 3000, 0.1, 1.6) for seed in range(30)) >= 29
