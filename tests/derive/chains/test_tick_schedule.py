"""Check skipped against lost, waiting against transport, and the age at each actuation."""

import numpy as np
import pytest
from chains import MS, STAGES, Marks, followed, program, robot, source, ticks_of
from hypothesis import given, settings
from hypothesis import strategies as st
from support import codes


def skipped_and_lost(stream):
    return int(stream.column("skipped").sum()), int(stream.lost.sum())


def median_ms(stream):
    return np.median(stream.delay_ns[~stream.lost]) / MS


@settings(max_examples=40)
@given(st.sampled_from([2.01, 8.33, 17.9]), st.sampled_from([1, 10, 20]), st.booleans(), st.integers(0, 2**32))
def test_skipped_and_lost_are_as_defined(sensor_ms, loop_ms, again, seed):
    """Count a message as skipped if a newer one waited at the first tick that it was, or would be, in time for."""
    sent, ticks = source(sensor_ms, 30), ticks_of(loop_ms, 30, 0.3)
    dropped = (np.random.default_rng(seed).random(len(sent.ids)) < 0.03) & (abs(sent.ids / len(sent.ids) - 0.5) < 0.45)
    arrived = sent.later(np.where(dropped, np.nan, 6))
    taken, held = arrived.taken_at(ticks, again), arrived.taken_at(ticks, again=True)
    newest = held.ids[np.searchsorted(held.times[:-1], sent.times + 6 * MS)]
    hop = followed("a,b", program("a", a=sent), program("b", ticks, b=taken))["b"]
    skipped, lost = np.count_nonzero(newest > sent.ids), np.count_nonzero(dropped & (newest < sent.ids))
    assert skipped_and_lost(hop) == (pytest.approx(skipped, abs=12 + lost / 20), pytest.approx(lost, abs=3 + lost / 20))
    assert dropped[hop.column("seq")[hop.lost]].all()


def test_jitter_is_no_loss_and_no_waiting():
    sent, ticks = source(8.33, 60), ticks_of(20, 60)
    arrived = sent.later(3 + np.random.default_rng(0).exponential(0.6, len(sent.ids)))
    taken = arrived.taken_at(ticks)
    run = followed("a,b", program("a", a=sent), program("b", ticks, b=taken))
    waits = taken.times - arrived.times[np.searchsorted(arrived.times, taken.times, "right") - 1]
    assert skipped_and_lost(run["b"])[1] <= 1
    assert median_ms(run["b:waiting"]) == pytest.approx(np.median(waits) / MS, abs=0.3)
    assert median_ms(run["b:transport"]) == pytest.approx(3.5, abs=0.3)


@pytest.mark.parametrize("ticks_for_each", [False, True])
def test_a_stage_that_takes_each_message_as_it_comes_skips_none(ticks_for_each):
    sent = source(10)
    received = sent.later(np.where(sent.ids % 10 == 5, np.nan, 2 + np.random.default_rng(0).random(2000)))
    ticks = received.times - 1000 if ticks_for_each else ()
    run = followed("a,b", program("a", a=sent), program("b", ticks, planned=False, b=received))
    assert skipped_and_lost(run["b"]) == (0, 200)
    assert run["b"].details["parts"] == ["transport"]


def test_with_its_arrival_marked_a_stall_is_transport_and_loses_nothing():
    sent, ticks = source(5), ticks_of(20, phase_ms=1)
    arrived = sent.later(3 + np.maximum(100 - (sent.ids - 200) % 400 * 5, 0) * 0.999)
    taken = arrived.taken_at(ticks)
    run = followed("a,in,b", program("a", a=sent), program("b", ticks, b=taken.later(0.5), **{"in": arrived}))
    assert run["in"].details["parts"] == ["transport"]
    assert run["in"].delay_ns.max() > 100 * MS
    assert skipped_and_lost(run["in"]) == (0, 0)
    assert skipped_and_lost(run["b"]) == (taken.ids[-1] + 1 - len(taken.ids), 0)
    assert (median_ms(run["b:waiting"]), median_ms(run["b:compute"])) == (3, 0.5)


def test_rates_in_step_are_pointed_out():
    sent, ticks = source(5), ticks_of(20, phase_ms=1)
    run = followed("a,b", program("a", a=sent), program("b", ticks, b=sent.later(3).taken_at(ticks)))
    assert codes(run["b"].notes) == {"in-step"}
    assert skipped_and_lost(run["b"])[1] == 0


def test_a_robot_with_three_rates():
    runs = robot(loss=0.02)
    run, marks = followed(STAGES, *runs), {name: table for one in runs for name, table in one.tables.items()}
    sensed, decided, applied = (
        marks[name] for name in ("sensor:mark:sensed", "policy:mark:decided", "motors:mark:applied")
    )
    np.testing.assert_array_equal(run["age"].delay_ns, applied["time_ns"] - sensed["time_ns"][applied["id"]])
    whole = run["end_to_end"]
    ids, first = np.unique(applied["id"], return_index=True)
    np.testing.assert_array_equal(whole.delay_ns[~whole.lost], applied["time_ns"][first] - sensed["time_ns"][ids])
    assert skipped_and_lost(run["applied"]) == (0, len(decided) - len(ids))
    assert skipped_and_lost(run["observed"]) == (decided["id"][-1] + 1 - len(decided), 0)
    parts = ("observed:transport", "observed:waiting", "decided", "applied:transport", "applied:waiting")
    assert [median_ms(run[name]) for name in parts] == pytest.approx([3.03, 2.5, 4, 2, 0.5], abs=0.15)
    assert run["decided"].kind == "compute"
    assert whole.details["policy"] == "observed"
    assert not [note for stream in run.values() for note in stream.notes]


def test_a_loop_that_marks_only_new_commands_still_acts_in_every_cycle():
    sent, ticks = source(20), ticks_of(1, phase_ms=0.5)
    ages = [
        followed("a,b", program("a", a=sent), program("b", ticks, b=sent.later(2).taken_at(ticks, again)))["age"]
        for again in (False, True)
    ]
    np.testing.assert_array_equal(ages[0].delay_ns, ages[1].delay_ns)
    assert np.ptp(ages[0].delay_ns) == 19 * MS


def test_constants_are_added_and_named():
    plain, added = (followed(stages, *robot(5)) for stages in (STAGES, f"floor=4ms,{STAGES},dead_time=1.5ms"))
    for name, ms in {"end_to_end": 5.5, "age": 5.5, "observation": 4, "action": 1.5, "decided": 0}.items():
        assert set((added[name].delay_ns - plain[name].delay_ns)[~plain[name].lost]) == {ms * MS}
    assert "floor of 4 ms, dead_time of 1.5 ms" in added["end_to_end"].notes[0].message


@pytest.mark.parametrize("stall_ms", [12, 45])
def test_with_only_its_output_marked_a_stall_is_compute_and_reaches_the_profile(stall_ms):
    sent, ticks = source(5.03), ticks_of(20, phase_ms=1)
    stalls = np.arange(len(ticks)) % 40 == 20
    missed = np.convolve(stalls, [0] + [1] * (stall_ms // 20))[: len(ticks)] > 0
    taken = sent.later(3).taken_at(ticks[~missed])
    out = taken.later(4 + stall_ms * np.isin(taken.times, ticks[stalls]))
    run = followed("a,b", program("a", a=sent), program("b", b=out))
    assert skipped_and_lost(run["b"])[1] <= (0 if stall_ms < 20 else 25)
    assert np.sort(run["b:compute"].delay_ns)[-25:] / MS == pytest.approx(stall_ms, abs=5.1 * (stall_ms > 20) + 0.1)
    assert np.count_nonzero(run["action"].delay_ns > (stall_ms - 5) * MS) == 25
    assert codes(run["action"].notes) == {"no-actuator"}


@pytest.mark.parametrize("in_a_row", [False, True])
def test_loss_before_a_slower_stage_keeps_its_share_in_the_whole(in_a_row):
    sent, ticks = source(5.03, 100), ticks_of(20, 100)
    dropped = sent.ids % 2000 // 100 == 7 if in_a_row else np.random.default_rng(0).random(len(sent.ids)) < 0.05
    arrived = sent.later(np.where(dropped, np.nan, 2))
    runs = program("a", a=sent), program("b", b=arrived), program("c", ticks, c=arrived.later(1).taken_at(ticks))
    for stages in ("a,b,c", "a,c"):
        assert followed(stages, *runs)["end_to_end"].lost.mean() == pytest.approx(0.05, abs=0.012)


def test_a_queue_is_waiting_and_stays_in_the_profile():
    sent, ticks = source(20.01), ticks_of(20, 21, phase_ms=70)
    arrived = sent.later(1 + np.random.default_rng(0).uniform(0, 15, len(sent.ids)))
    taken = Marks(ticks[: len(sent.ids)], sent.ids)
    run = followed("in,b,c", program("b", ticks, b=taken, c=taken.later(1), **{"in": arrived}), policy="b")
    assert run["b:compute"].delay_ns.max() == 0
    assert median_ms(run["b:waiting"]) == pytest.approx(56.5, abs=1)
    until_first_tick = (ticks[0] - arrived.times) % (20 * MS)
    true_ns = taken.times - until_first_tick - sent.times - MS  # the floor of 1 ms cannot be seen
    assert run["observation"].delay_ns[3:] == pytest.approx(true_ns[3:], abs=0.5 * MS)


def test_heavy_loss_is_no_pace():
    sent = source(10, 60)
    dropped = np.random.default_rng(0).random(len(sent.ids)) < 0.85
    hop = followed("a,b", program("a", a=sent), program("b", b=sent.later(np.where(dropped, np.nan, 2))))["b"]
    assert skipped_and_lost(hop) == (0, pytest.approx(dropped.sum(), abs=30))


def test_a_loop_at_its_input_s_rate_may_mark_after_uneven_work():
    sent, ticks = source(20.1, 60), ticks_of(20, 60)
    taken = sent.later(3).taken_at(ticks)
    out = taken.later(np.random.default_rng(0).uniform(1, 14, len(taken.ids)))
    run = followed("a,b", program("a", a=sent), program("b", ticks, b=out))
    parts = [median_ms(run[f"b:{part}"]) for part in ("transport", "waiting", "compute")]
    assert parts == pytest.approx([3, 10, 7.5], abs=0.5)


def test_a_policy_that_is_faster_than_its_camera_is_pointed_out():
    sent, ticks = source(33.3), ticks_of(20)
    taken = sent.later(3).taken_at(ticks, again=True)
    run = followed("a,b,c", program("a", a=sent), program("b", ticks, b=taken, c=taken.later(4)))
    assert codes(run["action"].notes) == {"shared-ids"}
