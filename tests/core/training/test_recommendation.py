"""Check the recommendation on links whose delays are known, and on real Wi-Fi."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support import ROOT

import truelag
from truelag import Profile, TruelagError
from truelag.analysis.profiling.align import Pick, fit
from truelag.analysis.profiling.build import make_profile
from truelag.core.training.recommendation import recommend
from truelag.injectors import DelayLine

PERIOD_S, COUNT = 0.01, 10_000


def steady(delay_s, lost=slice(0)):
    delays = np.full(COUNT, delay_s)
    delays[lost] = np.nan
    return delays


def profile(**delays):
    return Profile.from_delays(delays, PERIOD_S)


def test_a_cable_gets_the_narrowest_advice():
    advice = recommend(Profile.load(ROOT / "configs/profiles/wired.json"))
    assert advice == ({"offset": (0, 0.01)}, (0.001, 0.021), 0, False)


def test_real_wifi_gets_a_wider_range_and_focus(corpus):
    path = corpus / "wifi/scan_11.csv"
    round_trips_s = np.genfromtxt(path, delimiter=",", skip_header=1)[:, 2] / 1000
    advice = recommend(make_profile([truelag.load(path)], splits=["observation,action"]).profile)
    assert advice.range_s[0] == pytest.approx(np.nanmin(round_trips_s), abs=0.001)
    assert 0.06 < advice.range_s[1] <= np.nanquantile(round_trips_s, 0.99) + 0.001  # later messages overtake some
    assert advice.replay_options["focus"] == 0.75
    assert advice.outage_s == pytest.approx(np.nanmax(round_trips_s), abs=0.02)
    assert not advice.needs_watchdog


def test_the_range_is_of_the_whole_loop_and_the_offset_is_shared_by_its_lines():
    slow = steady(0.03)
    slow[:500] = 0.09
    both, alone = recommend(profile(observation=steady(0.01), action=slow)), recommend(profile(action=slow))
    assert (both.range_s, both.replay_options["offset"]) == ((0.04, 0.1), (0, 0.015))
    assert (alone.range_s, alone.replay_options["offset"]) == ((0.03, 0.09), (0, 0.03))


def test_losses_widen_the_range_by_the_time_that_they_cost():
    advice = recommend(profile(action=steady(0.002, lost=np.arange(COUNT) % 50 < 8)))
    assert advice.range_s == (0.002, 0.082)  # one message in 50 waits for 8 periods
    assert advice.outage_s == pytest.approx(0.082)


@pytest.mark.parametrize(("lost", "needs_watchdog"), [(25, False), (35, True), (7000, True)])
def test_an_outage_needs_a_watchdog_and_does_not_set_the_range(lost, needs_watchdog):
    advice = recommend(profile(observation=steady(0.1), action=steady(0.002, lost=slice(100, 100 + lost))))
    assert advice.outage_s == pytest.approx(lost * PERIOD_S + 0.002)
    assert advice.needs_watchdog == needs_watchdog
    assert advice.range_s == (0.102, 0.122)


def test_a_slow_policy_is_no_outage():
    advice = recommend(profile(inference=steady(0.6)))
    assert (advice.range_s, advice.needs_watchdog) == ((0.6, 0.62), False)


@pytest.mark.parametrize(("weight", "high_s"), [(0.005, 0.021), (0.05, 0.07)])
def test_a_mix_counts_each_recording_by_its_weight(weight, high_s):
    mix = profile(action=steady(0.001)).mix(profile(action=steady(0.07)[:50]), weights=[1 - weight, weight])
    assert recommend(mix).range_s == (0.001, high_s)


def test_a_reduced_profile_gets_the_advice_of_the_whole_one(write):
    delays_ms = np.random.default_rng(0).uniform(5, 15, 40_000)
    delays_ms[np.arange(len(delays_ms)) % 1000 < 30] = 90
    run = truelag.load(write("sent_ms,delay_ms\n" + "".join(f"{10 * n},{d:.3f}\n" for n, d in enumerate(delays_ms))))
    picks = [Pick(("action",), run, run["delay"])]
    whole, reduced = fit(picks), fit(picks, max_bytes=60_000)
    assert reduced["action"].segments
    assert recommend(reduced).range_s == pytest.approx(recommend(whole).range_s, abs=0.002)


def test_a_dead_channel_is_refused():
    with pytest.raises(TruelagError, match="'action' loses every message"):
        recommend(profile(observation=steady(0.01), action=steady(np.nan)))


DELAYS = st.lists(st.floats(0, 0.9) | st.just(np.nan), min_size=1, max_size=40).filter(lambda d: not np.isnan(d).all())


@settings(max_examples=30)
@given(DELAYS, DELAYS)
def test_any_link_gets_advice_that_its_lines_accept(observation, action):
    link = profile(observation=observation, action=action)
    advice = recommend(link)
    assert 0 <= advice.range_s[0] <= advice.range_s[1] - 0.0199
    for channel in link.values():
        assert DelayLine(channel, 2, PERIOD_S, **advice.replay_options).step(np.ones(2)).tolist() == [1, 1]
