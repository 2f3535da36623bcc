"""Check each statistic's error bound against true delays, where a clock steps while a message waits in a queue."""

import numpy as np
import pytest
from clocks import START, wifi_world
from support import cli, cli_json

from truelag.analysis.stats.summary import describe
from truelag.core.stream import Stream, make_records
from truelag.core.units import MS, SECOND
from truelag.readers.exchanges import round_trip_stream, with_one_way_streams


def stepped_exchanges(seed):
    """Return t1 to t4 with a step of 1 s among requests that wait 40 ms, and the true forward delays."""
    world = wifi_world(seed)._replace(rate=20, steps=((90.0, 1),))
    t1, t2, t3, t4 = world.exchanges()
    waited = 40 * MS * (np.abs(t1 - START - 90 * SECOND) < 70 * MS)
    unstepped = world._replace(steps=())
    truth = unstepped.exchanges()[1] - unstepped.truth(t1) - t1 + waited
    return np.array([t1, t2 + waited, t3 + waited, t4 + waited]), truth


def save(write, stamps):
    return write("t1,t2,t3,t4\n" + "".join(",".join(map(str, row)) + "\n" for row in stamps.T))


@pytest.mark.parametrize("seed", range(10))
def test_each_statistic_is_within_its_own_bound(seed):
    stamps, truth = stepped_exchanges(seed)
    seq = np.arange(len(truth))
    stats = describe(with_one_way_streams("", round_trip_stream("", seq, stamps, details={}))["forward"])
    true = describe(Stream("", make_records(seq=seq, sent_ns=stamps[0], delay_ns=truth), "one_way", "synthetic"))
    bounds = stats["error_bounds"]
    assert max(bounds["typical_s"], bounds["p50_s"], bounds["mean_s"]) < 0.002 < 0.015 < stats["error_bound_s"]
    for key in ("min_s", "mean_s", "p50_s", "p99_s", "p999_s", "max_s"):
        assert abs(stats[key] - true[key]) <= bounds[key]
    for key, value in stats["age"].items():
        assert abs(value - true["age"][key]) <= bounds[f"age_{key}"]


def test_a_gate_allows_for_the_error_of_the_metric_that_it_judges(write, tmp_path):
    stamps, truth = stepped_exchanges(0)
    path, p50_s = save(write, stamps), np.median(truth) / SECOND
    assert "at worst" in cli("stats", path).stdout

    def verdict(limit, status):
        (budget := tmp_path / "budget.toml").write_text(f"[streams.forward]\n{limit}\n")
        return cli_json("check", path, "--budget", budget, status=status)["verdict"]

    assert verdict(f'p50 = "{p50_s + 0.003:.6f}s"', 0) == "pass"
    assert verdict(f'p50 = "{p50_s - 0.00001:.6f}s"', 3) == "inconclusive"
    assert verdict('clock_error = "5ms"', 1) == "fail"
