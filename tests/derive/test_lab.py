"""Check parallel links and the shared timeline, on simulated labs whose truth is known."""

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st
from labs import EPOCH_NS, simulated_lab
from support import codes

from truelag.derive.streams import derive_streams

CLOCKS = st.tuples(st.floats(0, 3 * 86400), st.floats(-100, 100))
FLOORS_MS = st.floats(0.01, 20)
ENDS = st.sampled_from([("a", "b"), ("b", "a"), ("a", "c"), ("c", "b")])


@settings(max_examples=40)
@given(st.tuples(CLOCKS, CLOCKS, CLOCKS), st.lists(st.tuples(ENDS, FLOORS_MS, FLOORS_MS), min_size=2, max_size=4))
def test_every_delay_and_every_time_is_within_its_bound(clocks, paths):
    links = {f"link{at}": (*ends, out, back) for at, (ends, out, back) in enumerate(paths)}
    stored, truths = simulated_lab(dict(zip("abc", clocks)), links, seconds=5)
    run = derive_streams(stored)
    for name, (t1, t2, t3, t4) in truths.items():
        skew_ns = 2e-4 * (t4 - t1) * 1e9  # a delay is in its own hosts' seconds
        for direction, truth_ns in (("forward", (t2 - t1) * 1e9), ("back", (t4 - t3) * 1e9)):
            rows = run[f"{name}/{direction}"].records
            assert np.all((rows["low_ns"] - skew_ns <= truth_ns) & (truth_ns <= rows["high_ns"] + skew_ns))
        best_ms = min(out + back for ends, out, back in paths if set(ends) == set(links[name][:2]))
        assert np.median(rows["high_ns"] - rows["low_ns"]) < (1.1 * best_ms + 0.05) * 1e6
        off_s = np.abs((run[f"{name}/rtt"].sent_ns - EPOCH_NS) / 1e9 - t1).max()
        assert off_s <= run.info["hosts"][links[name][0]]["timeline_error_s"] < 0.0025
    assert "paths-disagree" not in codes(run.notes)


def test_a_cable_shows_that_the_wifi_beside_it_is_lopsided():
    clocks, wifi = {"a": (0, 0), "b": (500, 80)}, {"wifi": ("a", "b", 9, 1)}
    alone, beside = (
        derive_streams(simulated_lab(clocks, wifi | more)[0])["wifi/forward"]
        for more in ({}, {"cable": ("b", "a", 0.1, 0.1)})
    )
    assert (round(np.median(alone.delay_ns) / 1e6), round(alone.error_bound_s * 1e3)) == (5, 5)
    assert abs(np.median(beside.delay_ns) / 1e9 - 0.009) < beside.error_bound_s < 0.00015
    assert beside.details["clock"]["tightened_by"] == "cable"


def test_an_address_of_another_host_is_found_out_and_tightens_nothing():
    links = {"wifi": ("a", "b", 9, 1), "cable": ("a", "c", 0.1, 0.1)}
    stored, _ = simulated_lab({"a": (0, 0), "b": (500, 80), "c": (500.1, 0)}, links)
    stored.info["lab"]["probes"]["cable"]["to"] = "b"
    run = derive_streams(stored)
    assert "paths-disagree" in codes(run.notes)
    assert run["wifi/forward"].error_bound_s > 0.005
