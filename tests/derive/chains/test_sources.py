"""Check stages on several hosts, in bags and in motion capture."""

import numpy as np
import pytest
from bags import POINT, START_NS, Message, write_mcap
from chains import MS, followed, program, source, ticks_of
from hypothesis import given, settings
from hypothesis import strategies as st
from labs import simulated_lab
from support import codes

import truelag
from truelag.core.chain import Chain
from truelag.core.run import Run
from truelag.core.stream import make_records
from truelag.derive.streams import derive_streams

CLOCKS = {"pc": (0, 0), "robot": (-86_400, 90), "server": (37, -60), "aside": (5, 30)}
LINKS = {"wifi": ("pc", "robot", 4, 1), "cable": ("server", "pc", 0.1, 0.3)}


def lab_with(stages, seed=0, chain=None):
    """Return a simulated lab's run with one chain. `stages` gives each one's host and delay from the first in ms."""
    run, _ = simulated_lab(CLOCKS, LINKS, seed)
    true_s, tables = np.arange(0.5, 9.5, 0.01), dict(run.tables)

    def monotonic(host, times_s):  # slewed, unlike the raw clock
        return np.rint((times_s * (1 + 2e-4) + 1000 * len(host)) * 1e9).astype(np.int64)

    for host, (offset_s, ppm) in CLOCKS.items():
        heartbeats = tables[f"{host}:clock"]
        heartbeats["monotonic_ns"] = monotonic(
            host, ((heartbeats["t2_ns"] - 10**15) / 1e9 - offset_s) / (1 + ppm * 1e-6)
        )
    for stage, (host, delay_ms) in stages.items():
        run.info["lab"]["probes"][host] = {"from": host, "to": None, "target": "loop:x", "state": "measured"}
        times = monotonic(host, true_s + delay_ms / 1000)
        tables[f"{host}/x:mark:{stage}"] = make_records(time_ns=times, id=np.arange(len(times)))
    run.info["lab"]["chains"] = {"way": Chain(chain or list(stages), {}, {})._asdict()}
    return derive_streams(Run("lab", run.values(), run.info, tables=tables))


@settings(max_examples=5)
@given(st.integers(0, 2**32))
def test_bounds_hold_across_hosts_and_cancel_on_return(seed):
    stages = {"a": ("robot", 0), "b": ("server", 3), "c": ("server", 8), "d": ("aside", 12), "e": ("robot", 20)}
    run = lab_with(stages, seed)
    for stage, true_ms, most_ms in (("b", 3, 3), ("d", 4, 8), ("e", 8, 8)):
        stream = run[f"way/{stage}"]
        assert np.all((stream.column("low_ns") <= true_ms * MS) & (true_ms * MS <= stream.column("high_ns")))
        assert 0 < stream.error_bound_s < most_ms / 1000
    assert abs(np.median(run["way/b"].delay_ns) - 3 * MS) > MS  # the lopsided link does mislead
    for name, true_ms in (("c", 5), ("end_to_end", 20)):
        assert run[f"way/{name}"].error_bound_s == 0
        assert run[f"way/{name}"].delay_ns == pytest.approx(true_ms * MS, rel=1e-4)
    stages_ns = sum(run[f"way/{stage}"].delay_ns for stage in "bcde")
    assert stages_ns == pytest.approx(run["way/end_to_end"].delay_ns, abs=0.1 * MS)


def test_a_chain_that_cannot_be_followed_leaves_the_lab_whole():
    run = lab_with({"a": ("pc", 0), "b": ("robot", 3)}, chain=["a", "c"])
    (note,) = [note for note in run.notes if note.code == "partial-run"]
    assert "no stage 'c'. Choose from: a, b." in note.message
    assert len(run["wifi/forward"]) == 1000


def test_a_bag_is_followed_by_its_header_stamps(tmp_path):
    stamps = source(5.03)
    imu = stamps.later(2)
    state = imu.later(np.where(imu.ids % 100 == 50, np.nan, 1))
    command = state.taken_at(ticks_of(20), again=True).later(4)

    def messages(topic, marks):
        for time, number in zip((marks.times + START_NS).tolist(), marks.ids):
            yield Message(topic, POINT, {"header": {"stamp": stamps.times[number] + START_NS}}, time, time - 300_000)

    topics = {"/imu": imu, "/state": state, "/command": command}
    everything = sorted((one for topic in topics.items() for one in messages(*topic)), key=lambda one: one.received_ns)
    write_mcap(tmp_path / "walk.mcap", everything)
    run = followed("/imu,/state,/command", bag := truelag.load(tmp_path / "walk.mcap"))
    np.testing.assert_array_equal(
        run["end_to_end"].delay_ns[~run["end_to_end"].lost], command.times - imu.times[command.ids]
    )
    assert (run["end_to_end"].error_bound_s, run["/state"].lost.sum(), run["/command"].lost.sum()) == (0, 40, 0)
    assert np.median(run["/command:compute"].delay_ns) / MS == pytest.approx(4, abs=0.1)

    stages = "/imu:stamp,/imu:published,/imu,/command"
    assert followed(stages, bag)["end_to_end"].error_bound_s is None
    trusted = followed(stages, truelag.load(tmp_path / "walk.mcap", clock_offset=0))
    assert trusted["end_to_end"].error_bound_s == 0
    assert [set(trusted[name].delay_ns) for name in ("/imu:published", "/imu")] == [{1_700_000}, {300_000}]


def test_frames_of_a_real_capture(corpus):
    (path,) = corpus.glob("mocap/natnet3/*.pcap*")
    capture = truelag.load(path)
    frames = capture["frames"]
    hop = followed("exposure,frames", capture)["frames"]
    np.testing.assert_array_equal(hop.delay_ns, frames.delay_ns[~frames.lost])
    assert hop.error_bound_s == pytest.approx(frames.error_bound_s, rel=0.01)
    assert np.all(hop.column("low_ns") <= frames.column("low_ns")[~frames.lost])


def test_a_vicon_exposure_lacks_its_floor():
    sent = source(10)
    received = sent.later(4 + (sent.ids % 7 == 3) * 2.0)
    frames = make_records(
        time_ns=received.times + 10**18, row=received.ids, frame=received.ids + 500, connection=0 * received.ids
    )
    mocap = derive_streams(
        Run("mocap", [], {"feed": {"kind": "vicon", "origin": "measured"}}, tables={"frames": frames})
    )
    estimator = program("estimator", pose=received.later(1).with_ids(lambda ids: ids + 500))
    assert codes(followed("exposure,pose", mocap, estimator)["end_to_end"].notes) == {"above-floor"}
    whole = followed("floor=4ms,exposure,frames,pose", mocap, estimator)["end_to_end"]
    assert whole.delay_ns == pytest.approx(received.later(1).times - sent.times, abs=1000)
    assert codes(whole.notes) == {"assumed"}
