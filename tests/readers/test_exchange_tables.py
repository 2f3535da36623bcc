"""Damage the timestamps of a table of exchanges, and check that no loss and no wrong round trip comes of it."""

import numpy as np
import pytest
from clocks import World
from support import codes

import truelag
from truelag.analysis.stats.summary import describe
from truelag.core.units import MISSING, MS, SECOND

ROWS = slice(300, 340)
HOLD_NS = 15 * MS


def exchanges():
    """Return t1 to t4, of shape (4, 1000), and the true round trips."""
    t1, t2, t3, t4 = World(duration=50, offset=-1000, skew_ppm=20).exchanges()
    return np.array([t1, t2, t3 + HOLD_NS, t4 + HOLD_NS]), (t4 - t1) - (t3 - t2)


def load(write, stamps, status=None):
    rows = [[seq, *("" if ns == MISSING else ns for ns in row)] for seq, row in enumerate(stamps.T.tolist())]
    rows = [["seq", "t1", "t2", "t3", "t4"], *rows]
    if status is not None:
        rows = [[*row, word] for row, word in zip(rows, ["status", *status])]
    return truelag.load(write("".join(",".join(map(str, row)) + "\n" for row in rows)))


DAMAGE = {
    "stale": lambda stamps: stamps - SECOND,
    "from 1980": lambda stamps: stamps - 47 * 365 * 86400 * SECOND,
    "frozen": lambda stamps: stamps[:, :1],
}


@pytest.mark.parametrize("columns", [[0], [1], [2], [3], [1, 2], [0, 3]], ids=str)
@pytest.mark.parametrize("damage", DAMAGE)
def test_a_counter_that_runs_on_has_lost_nothing(write, damage, columns):
    stamps, trips = exchanges()
    stamps[columns, ROWS] = DAMAGE[damage](stamps[columns, ROWS])
    run = load(write, stamps)
    for stats in map(describe, run.values()):
        assert (stats["count"], stats["lost"], stats["reordered"] or 0) == (1000, 0, 0)
        assert 0 <= stats["min_s"] <= stats["max_s"] <= trips.max() / SECOND
    assert run["rtt"].delay_ns.tolist() == trips[run["rtt"].column("seq")].tolist()
    assert "bad-stamps" in codes(run["rtt"].notes) or "clock-step" in codes(run.notes)


def test_a_reply_without_a_send_time_has_arrived(write):
    stamps, _ = exchanges()
    stamps[0, ROWS] = MISSING
    rtt = load(write, stamps)["rtt"]
    assert (describe(rtt)["count"], describe(rtt)["lost"], rtt.info.bad_stamps) == (1000, 0, 40)


def test_a_step_back_of_the_senders_clock_reorders_nothing(write):
    stamps, trips = exchanges()
    stamps[[0, 3], 500:] -= 5 * SECOND
    rtt = load(write, stamps)["rtt"]
    assert (rtt.delay_ns.tolist(), rtt.reordered) == (trips.tolist(), 0)


def test_a_status_column_marks_losses(write):
    stamps, _ = exchanges()
    status = np.where(np.arange(1000) % 50 == 7, "timeout", "ok")
    stamps[3, status == "timeout"] += SECOND
    stats = describe(load(write, stamps, status)["rtt"])
    assert (stats["lost"], stats["max_s"] < 0.01) == (20, True)


@pytest.mark.parametrize("factor", [1000, 0.001])
def test_a_far_end_that_counts_in_another_unit_is_refused_with_remedies_that_work(write, factor):
    stamps, _ = exchanges()
    stamps[1:3] = SECOND + (stamps[1:3] - stamps[1, 0]) * factor
    rows = "".join(",".join(map(str, row)) + "\n" for row in stamps.T.tolist())
    path = write(f"t1,t2,t3,t4\n{rows}")
    with pytest.raises(truelag.TruelagError, match=r"1,000 times as fast.*header.*--sent"):
        truelag.load(path, unit="ns")
    (alone,) = truelag.load(path, sent="t1", received="t4", unit="ns").values()
    assert alone.delay_ns.tolist() == (stamps[3] - stamps[0]).tolist()
    if factor < 1:
        assert truelag.load(write(f"t1_ns,t2_us,t3_us,t4_ns\n{rows}"))["forward"].error_bound_s < 0.01
