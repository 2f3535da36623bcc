"""Check the clock fit on simulated clocks whose truth is known."""

import numpy as np
import pytest
from clocks import START, World, random_world, wifi_world
from hypothesis import given
from hypothesis import strategies as st

import truelag
from truelag.core.units import MISSING, MS, SECOND

fit = truelag.timesync.fit
ASYMMETRIC = (0.0001, 0.003)


def assert_causal(clock, t1, t2, t3, t4):
    """Assert that the estimate gives no request and no reply a negative delay."""
    assert (t2 - clock.offset(t1) - t1).min() >= -clock.resolution_ns
    assert (t4 - (t3 - clock.offset(t4))).min() >= -clock.resolution_ns


def checked_fit(world, exchanges=None, **options):
    """Fit a world, and assert a true bound and a causal estimate. Return the fit and its relative width."""
    t1, t2, t3, t4 = exchanges or world.exchanges()
    clock = fit(t1, t2, t3, t4, **options)
    times = np.concatenate((t1, t4, np.linspace(0, t4[-1] - t1[0], 5000).astype(np.int64) + t1[0]))
    low, high = clock.bounds(times)
    truth, estimate = world.truth(times), clock.offset(times)
    assert np.all((low <= truth) & (truth <= high))
    assert np.all((low <= estimate) & (estimate <= high))
    trips = (t4 - t1) - (t3 - t2)
    assert_causal(clock, *(stamps[trips > 0] for stamps in (t1, t2, t3, t4)))
    return clock, np.median(high - low) / trips[trips > 0].min()


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(0, 200, 25))
def test_the_truth_is_inside_a_bound_little_wider_than_the_least_round_trip(seed):
    assert max(checked_fit(random_world(one))[1] for one in range(seed, seed + 25)) <= 1.1


@pytest.mark.parametrize("step_count", [0, 1, 3])
def test_on_poor_wifi_the_estimate_is_causal_and_queueing_does_not_move_it(step_count):
    for seed in range(20):
        world = wifi_world(seed, step_count=step_count)
        clock, width = checked_fit(world)
        times = world.exchanges()[0]
        errors = np.abs(clock.offset(times) - world.truth(times))
        assert width < 1.1
        assert np.quantile(errors, 0.99) < sum(world.floors) * SECOND


def test_queueing_is_not_taken_for_a_step():
    """Check the middle of each recording. In the first or last exchanges, a queue and a step do look alike."""
    doubts = [doubt for seed in range(100) for doubt in fit(*wifi_world(seed).exchanges()).doubts]
    assert [doubt for doubt in doubts if START + 5 * SECOND < doubt.begin_ns < START + 175 * SECOND] == []


@pytest.mark.parametrize("length_s", [0.6, 1, 3])
def test_a_step_that_is_soon_undone_is_still_found(length_s):
    assert checked_fit(World(steps=((200.01, 0.002), (200.01 + length_s, -0.002)), floors=ASYMMETRIC))[0].doubts


def test_a_real_recording_of_poor_wifi_has_no_step(corpus):
    stamps = np.loadtxt(corpus / "traces/four_stamps_poor_wifi.csv", np.int64, delimiter=",", skiprows=1).T
    clock = fit(*stamps)
    assert_causal(clock, *stamps)
    assert (clock.doubts, clock.resolution_ns) == ([], 0)
    assert truelag.load(corpus / "traces/four_stamps_poor_wifi.csv")["back"].error_bound_s < 0.0016


def test_a_remote_clock_that_is_behind_gives_no_negative_delay_and_is_not_dropped():
    clock = fit([0], [-18 * MS], [-17 * MS], [5 * MS])
    assert clock.offset(2 * MS) == pytest.approx(-20 * MS, abs=1000)
    assert clock.bounds(2 * MS) == pytest.approx((-22 * MS, -18 * MS), abs=2000)


def test_on_a_symmetric_path_the_estimate_follows_skew_and_wander():
    world = World(offset=-86400, skew_ppm=73, wander_ppm=1, floors=(0.002, 0.002), stalls=20, loss=0.1)
    clock, _ = checked_fit(world)
    times = world.exchanges()[0]
    assert np.abs(clock.offset(times) - world.truth(times)).max() < 20_000
    assert (clock.skew_ppm, clock.wander_ppm, clock.doubts) == (pytest.approx(73, abs=0.5), 2, [])


@pytest.mark.parametrize("size", [0.0005, -0.0005, 0.003, -5, 1.6e9])
@pytest.mark.parametrize("floors", [ASYMMETRIC, ASYMMETRIC[::-1]])
def test_a_step_is_found_and_measured(size, floors):
    clock, width = checked_fit(World(skew_ppm=-40, steps=((200.01, size),), floors=floors))
    (doubt,) = clock.doubts
    assert doubt.begin_ns <= START + 200_010 * MS <= doubt.end_ns < doubt.begin_ns + SECOND
    assert doubt.moved_ns == pytest.approx(size * SECOND, abs=50_000)
    assert width < 1.1


def test_a_longer_path_one_way_is_no_step():
    world = World()
    t1, t2, t3, t4 = world.exchanges()
    longer = 2 * MS * (t1 > START + 300 * SECOND)
    clock, _ = checked_fit(world, (t1, t2 + longer, t3 + longer, t4 + longer))
    assert (clock.doubts, clock.skew_ppm) == ([], pytest.approx(0, abs=0.1))


@pytest.mark.parametrize("slew", [(100, 120, 500e-6), (100, 101, -0.083), (100.02, 160, 0.01), (300, 600, 20e-6)])
def test_slewing(slew):
    assert checked_fit(World(slews=(slew,), floors=ASYMMETRIC))[1] < 1.1


@pytest.mark.parametrize("seed", range(8))
def test_a_hard_slew_amid_heavy_queueing(seed):
    world = World(seed, 60, 50, slews=((30.01, 30.6, 0.083),), floors=(0.001, 0.0015), jitters=(0.004, 0.004))
    assert checked_fit(world)[0].resolution_ns == 0


@pytest.mark.parametrize("steered", [True, False])
def test_more_wander_than_allowed_widens_the_bound(steered):
    clock, _ = checked_fit(World(wander_ppm=50, floors=(0.0001, 0.0001)), steered=steered)
    assert clock.wander_ppm >= 50


def test_a_short_recording_leaves_the_skew_open():
    """Check that the bound does not mistake a queue that fills one way and drains the other for skew."""
    world = World(duration=1, rate=10, floors=(0.0001, 0.0001), jitters=(1e-6, 1e-6))
    t1, t2, t3, t4 = world.exchanges()
    filling = (t1 - t1[0]) // 2500
    checked_fit(world, (t1, t2 + filling, t3 + filling, t4 + filling[-1]), steered=False)


def test_a_coarse_remote_clock_is_noticed():
    world = World(floors=(0.0002, 0.0002), skew_ppm=30)
    t1, t2, t3, t4 = world.exchanges()
    tick = 15_625_000
    clock = fit(t1, t2 // tick * tick, t3 // tick * tick, t4)
    low, high = clock.bounds(t1)
    assert np.all((low <= world.truth(t1)) & (world.truth(t1) <= high))
    assert tick / 2 < clock.resolution_ns < 2 * tick


def test_a_local_step_back_gives_both_offsets_for_the_times_that_came_twice():
    t1, t2, t3, t4 = World().exchanges()
    back = 5 * SECOND * (t1 >= START + 300 * SECOND)
    low, high = fit(t1 - back, t2, t3, t4 - back).bounds(START + np.array([100, 297, 500]) * SECOND + 20 * MS)
    assert ((low <= 0) & (high >= 0)).tolist() == [True, True, False]
    assert ((low <= 5 * SECOND) & (high >= 5 * SECOND)).tolist() == [False, True, True]


def test_lost_and_impossible_exchanges_are_left_out():
    world = World(duration=10)
    t1, t2, t3, t4 = world.exchanges()
    t4[5], t3[9] = MISSING, t3[9] + SECOND
    clock = fit(t1, t2, t3, t4)
    assert (clock.impossible, clock.offset(t1[9])) == (1, pytest.approx(MS, abs=50_000))


@given(st.lists(st.tuples(*[st.integers(0, 10**8)] * 4), min_size=1, max_size=60), st.integers(-(10**18), 10**18))
def test_whatever_the_delays_a_constant_offset_is_inside_and_the_estimate_is_causal(spans, offset):
    t1 = START + np.cumsum([gap for gap, *_ in spans])
    t2, t3, t4 = t1 + np.cumsum([legs for _, *legs in spans], axis=1).T
    clock = fit(t1, t2 + offset, t3 + offset, t4)
    low, high = clock.bounds(np.concatenate((t1, t4)))
    assert np.all((low <= offset) & (offset <= high))
    assert_causal(clock, t1, t2 + offset, t3 + offset, t4)


@pytest.mark.parametrize(
    ("stamps", "message"),
    [
        ([[1.8e18], [1], [2], [3]], "t1 must be a sequence of int64"),
        ([[0], [0.5], [2], [3]], "t2 must be a sequence of int64"),
        ([[0], [1], [2], [3, 4]], "equally long"),
        ([[], [], [], []], "at least one exchange"),
        ([[0], [1], [9], [3]], "order of the arguments"),
    ],
)
def test_bad_input(stamps, message):
    with pytest.raises(truelag.TruelagError, match=message):
        fit(*stamps)
