import numpy as np
import pytest
from analysis.findings.links import every, healthy, held, link, times, with_columns
from analysis.findings.trials import durations

from truelag.analysis.findings.periodic import periodic_stall


@pytest.fixture
def random():
    return np.random.default_rng(1)


def told(random, sent, extra, **columns):
    return list(periodic_stall(with_columns(link(sent, healthy(random, sent) + extra), **columns), {}))


def test_three_bursts_say_that_they_are_three(random):
    sent = times(random, 4500)
    (finding,) = told(random, sent, held(sent, np.array([9e3, 39e3, 69e3]), 300))
    assert durations(finding) == pytest.approx([30_000, 300], rel=0.05)
    assert "only three bursts" in finding.message
    assert "background scan" in finding.message


@pytest.mark.parametrize(
    ("starts", "lengths"),
    [
        ([9e3, 39e3], 300),
        ([9e3, 41e3, 69e3], 300),
        ([9e3, 39e3, 69e3], [60, 900, 300]),
        ([9e3, 19e3, 29e3], 300),  # and then none for six periods
    ],
)
def test_three_bursts_must_be_even_alike_and_all_that_fit(random, starts, lengths):
    sent = times(random, 4500)
    assert told(random, sent, held(sent, np.array(starts), lengths)) == []


@pytest.mark.parametrize(("period", "beacons"), [(102.4, True), (307.2, True), (100, False), (33.3, False)])
def test_power_save_is_named_only_at_the_beacons_period(random, period, beacons):
    sent = times(random, poisson=True)
    (finding,) = told(random, sent, held(sent, every(random, sent, period), 12))
    assert durations(finding)[0] == pytest.approx(period, rel=0.001)
    assert ("power save" in finding.message) == beacons


def test_scans_are_found_on_top_of_power_save(random):
    sent = times(random, 10_000)
    extra = np.maximum(held(sent, every(random, sent, 102.4), 60), held(sent, every(random, sent, 30_000), 400))
    assert [durations(one)[0] for one in told(random, sent, extra)] == [30_000, 102.4]


def test_outages_are_told_as_losses(random):
    sent = times(random)
    (finding,) = told(random, sent, np.where(held(sent, every(random, sent, 4000), 200) > 0, np.nan, 0))
    assert finding.message.startswith("Every 4 s, messages are lost for about 20")


def test_a_period_that_may_be_an_alias_says_so(random):
    sent = times(random)
    (finding,) = told(random, sent, 5 * (sent % 21 < 4))
    assert "--poisson" in finding.message


def test_a_period_keeps_its_beat_through_a_pause(random):
    sent = times(random, 4000)
    sent = sent[(sent < 30_000) | (sent > 43_210)]
    (finding,) = told(random, sent, held(sent, every(random, sent, 5000), 200))
    assert durations(finding)[0] == 5000


def test_a_ripple_too_small_to_matter_is_not_told(random):
    sent = times(random)
    assert told(random, sent, 0.4 * (sent % 330 < 100)) == []


def test_planned_phases_are_no_rhythm_but_stalls_within_them_are(random):
    sent = times(random, 6000)
    phase = (sent // 15_000 % 2).astype(np.int64)
    assert told(random, sent, 30 * phase)
    assert told(random, sent, 30 * phase, phase=phase) == []
    assert told(random, sent, held(sent, every(random, sent, 4000), 200), phase=phase)
