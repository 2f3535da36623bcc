"""Check the streams of live ROS topics, from tables of messages whose truth is known."""

from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support import codes

from truelag.analysis.findings.analyse import analyse
from truelag.analysis.stats.summary import describe
from truelag.core import table_schemas as tables
from truelag.core.run import Run
from truelag.core.stream import make_records
from truelag.core.units import MISSING, MS, SECOND
from truelag.derive.feeds import with_feed

START_NS = 1_800_000_000 * SECOND
COUNT = 600
STAMPS = START_NS + np.arange(COUNT) * 10 * MS
NUMBERS = 1 + np.arange(COUNT)


def run_of_table(table, end_ns=0, **feed):
    """Return the run of a probe that recorded this table of the topic `/arm`."""
    info = {"feed": {"kind": "ros2", "origin": "measured", "types": {"/arm": "lab/msg/Arm"}, **feed}}
    recorded = {"topic:/arm": table, tables.ALIVE: make_records(time_ns=np.array([end_ns]))}
    return with_feed(Run("run", [], info, tables=recorded))


def run_of(received, stamps, published=0, seq=MISSING, tick=MISSING, time_ns=None, **options):
    """Return the run of a probe that took these messages in this order."""
    columns = np.broadcast_arrays(received, stamps, published, seq, tick, 100, received if time_ns is None else time_ns)
    return run_of_table(make_records(**dict(zip(tables.TOPIC_COLUMNS, columns))), **options)


def jittered(times_ns, seed=0):
    """Return when messages arrive that are sent at these times: 4 ms later, and a little more."""
    return times_ns + 4 * MS + np.random.default_rng(seed).exponential(2e5, len(times_ns)).astype(np.int64)


def test_a_recording_of_fast_dds_that_stamps_arrivals_gives_what_its_plain_subscriber_saw():
    """The first release recorded this on Kilted, while test_ros.py dropped packets and logged `seen_ns`."""
    with np.load(Path(__file__).with_name("kilted_reliable.npz")) as stored:
        table, seen_ns = stored["topic"], stored["seen_ns"]
    plain_ns = seen_ns - table["stamp_ns"]
    assert np.quantile(table["received_ns"] - table["stamp_ns"], 0.9) < 10 * MS < 250 * MS < np.quantile(plain_ns, 0.9)
    run = run_of_table(table)
    assert np.abs(run["/arm"].delay_ns - plain_ns).max() < 25 * MS
    found = codes(analyse(run).findings)
    assert ("withheld" in found, found & {"reordering", "clock-step", "bad-stamps"}) == (True, set())


@settings(max_examples=60)
@given(st.integers(0, 10**6), st.sampled_from([0.005, 0.02, 0.1]), st.sampled_from([1, 4, 30]), st.booleans())
def test_messages_wait_behind_those_that_are_sent_again(seed, share, burst, is_numbered):
    random = np.random.default_rng(seed)
    is_lost = np.convolve(random.random(COUNT) < share / burst, np.ones(burst))[:COUNT] > 0
    heartbeats = np.cumsum(random.integers(30 * MS, SECOND, 400)) + START_NS
    arrived = jittered(STAMPS, seed)
    arrived[is_lost] = heartbeats[np.searchsorted(heartbeats, arrived[is_lost])] + np.flatnonzero(is_lost)
    stream = run_of(arrived, STAMPS, STAMPS + MS, NUMBERS if is_numbered else MISSING)["/arm"]
    assert np.abs(stream.delay_ns - (np.maximum.accumulate(arrived) - STAMPS)).max() < 2 * MS
    assert (stream.reordered, stream.lost.sum()) == (0, 0)


@pytest.mark.parametrize("is_one_host", [True, False])
def test_a_clock_that_is_set_back_withholds_nothing(is_one_host):
    arrived, step = jittered(STAMPS), np.where(NUMBERS > 300, -SECOND, 0)
    stream = run_of(arrived + step, STAMPS + step * is_one_host, seq=NUMBERS, time_ns=arrived)["/arm"]
    assert stream.delay_ns.tolist() == (arrived - STAMPS + step * (not is_one_host)).tolist()


@pytest.mark.parametrize("is_numbered", [True, False])
def test_a_slow_publisher_does_not_hold_up_a_fast_one_on_its_topic(is_numbered):
    arrived = jittered(STAMPS) + NUMBERS % 2 * 15 * MS
    taken = np.lexsort((STAMPS, arrived // (20 * MS + 777_777)))  # each fetch is in the order of publishing
    seq = NUMBERS // 2 + NUMBERS % 2 * 40 if is_numbered else np.full(COUNT, MISSING)
    stream = run_of(arrived[taken], STAMPS[taken], STAMPS[taken] + MS, seq[taken])["/arm"]
    assert (stream.delay_ns.tolist(), stream.notes) == ((arrived - STAMPS).tolist(), ())


DAMAGES = {
    "zero": lambda stamps: 0 * stamps,
    "frozen": lambda stamps: np.full(len(stamps), stamps[0] - 10 * MS),
    "stale": lambda stamps: stamps - 4 * SECOND,
    "early": lambda stamps: stamps - 300 * MS,
    "late": lambda stamps: stamps + SECOND,
    "1980": lambda stamps: stamps - START_NS + 315_532_800 * SECOND,
}


@settings(max_examples=150)
@given(
    st.sampled_from(list(DAMAGES)),
    st.integers(20, 400),
    st.integers(4, 120),
    st.booleans(),
    st.sampled_from(["in order", "restart", "wrap", "none"]),
)
def test_damaged_stamps_lose_nothing_and_stay_out_of_the_delays(damage, first, length, is_published, counter):
    rows, stamps, arrived = slice(first, first + length), STAMPS.copy(), jittered(STAMPS, first)
    stamps[rows] = DAMAGES[damage](stamps[rows])
    seq = {
        "in order": NUMBERS,
        "restart": np.where(first >= NUMBERS, NUMBERS, NUMBERS - first),
        "wrap": (NUMBERS - first - 2) % 2**32,
        "none": MISSING,
    }[counter]
    run = run_of(arrived, stamps, (STAMPS + MS) * is_published, seq)
    stream, stats = run["/arm"], describe(run["/arm"])
    assert (stats["count"], stats["lost"], stats["reordered"]) == (COUNT, None if counter == "none" else 0, 0)
    assert stream.delay_ns.tolist() == np.delete(arrived - STAMPS, rows).tolist()
    assert (codes(stream.notes), stats["stalls"]["count"], len(run["/arm:period"])) == ({"bad-stamps"}, 0, COUNT - 1)


@settings(max_examples=60)
@given(
    st.lists(st.tuples(st.sampled_from(list(DAMAGES)), st.integers(0, COUNT - 1), st.integers(1, COUNT)), max_size=4)
)
def test_no_damage_to_the_stamps_invents_loss_or_silence(damages):
    stamps = STAMPS.copy()
    for damage, first, length in damages:
        stamps[first : first + length] = DAMAGES[damage](STAMPS[first : first + length])
    stream = run_of(jittered(STAMPS), stamps, STAMPS + MS, NUMBERS)["/arm"]
    stats = describe(stream)
    assert (stats["count"], stats["lost"], stream.lost.sum()) == (COUNT, 0, 0)


def test_real_losses_still_count_beside_bad_stamps():
    kept, stamps = ~np.isin(NUMBERS, (50, 110, 111, 112)), np.where((NUMBERS > 100) & (NUMBERS < 130), 0, STAMPS)
    stats = describe(run_of(jittered(STAMPS)[kept], stamps[kept], seq=NUMBERS[kept])["/arm"])
    assert (stats["count"], stats["lost"], stats["details"]["bad_stamps"]) == (COUNT - 4, 4, 26)


def test_an_overtaken_message_is_no_restart_and_no_loss():
    arrived = jittered(STAMPS) + (NUMBERS == 200) * 12 * MS
    order = np.argsort(arrived)
    stats = describe(run_of(arrived[order], STAMPS[order], seq=NUMBERS[order])["/arm"])
    assert (stats["count"], stats["lost"], stats["reordered"]) == (COUNT, 0, 1)


@pytest.mark.parametrize("seed", range(30))
def test_a_stall_whose_burst_arrives_out_of_order_has_no_bad_timestamps(seed):
    arrived = jittered(STAMPS, seed)
    arrived[250:270] += np.arange(20, 0, -1) * 10 * MS
    order = np.argsort(arrived)
    stream = run_of(arrived[order], STAMPS[order])["/arm"]
    assert (stream.delay_ns.tolist(), codes(stream.notes)) == ((arrived - STAMPS).tolist(), set())


def test_a_stamp_that_never_changes_is_named():
    stream = run_of(jittered(STAMPS), START_NS, STAMPS, NUMBERS)["/arm"]
    assert (stream.info.covers, codes(stream.notes)) == ("publish_to_receipt", {"bad-stamps"})


def test_a_topic_that_stays_silent_to_the_end_has_stale_data_and_unknown_loss():
    stream = run_of(jittered(STAMPS), STAMPS, seq=NUMBERS, end_ns=int(STAMPS[-1]) + 3 * SECOND)["/arm"]
    stats = describe(stream)
    assert (stats["count"], stats["lost"], codes(stream.notes)) == (COUNT, None, {"silence"})
    assert stats["age"]["max_s"] == pytest.approx(3, abs=0.02)


def test_simulated_stamps_give_no_delay_to_the_wall_clock():
    arrived = jittered(STAMPS)
    run = run_of(arrived, (STAMPS - START_NS) // 2 + SECOND, STAMPS, NUMBERS)
    assert list(run) == ["/arm", "/arm:publish_to_receipt", "/arm:period"]
    assert run["/arm"].delay_ns.tolist() == (arrived - STAMPS).tolist()
    assert [(one.code, one.severity) for one in run["/arm"].notes] == [("sim-time", "info")]


def test_the_frames_of_a_live_topic_of_transforms_are_told_apart():
    lag_ns = NUMBERS % 2 * 60 * MS
    run = run_of(jittered(STAMPS), STAMPS - lag_ns, STAMPS, NUMBERS, NUMBERS % 2, frames={"/arm": ["base", "tag"]})
    medians = [np.median(run[f"/arm:frame/{name}"].delay_ns) / MS for name in ("base", "tag")]
    assert medians == pytest.approx([4.1, 64.1], abs=0.1)
    warnings = codes(one for one in analyse(run).findings if one.is_warning)
    assert (len(run["/arm"]), warnings - {"short-recording"}) == (COUNT, set())


def test_the_remedy_for_a_topic_s_stalls_names_loss_though_the_timestamps_show_no_retransmission():
    arrived = jittered(STAMPS) + np.where(np.isin(NUMBERS, (100, 330)), 700 * MS, 0)
    findings = analyse(run_of(np.maximum.accumulate(arrived), STAMPS, STAMPS + MS, NUMBERS)).findings
    assert "best-effort" in next(one.remedy for one in findings if one.code == "stalls")
