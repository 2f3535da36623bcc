"""Causes that take more than one stream."""

import numpy as np
import pytest
from analysis.findings.links import anywhere, directions, every, healthy, held, link, phase_of, star, times
from analysis.findings.trials import durations

from truelag.analysis.findings.directions import one_direction_worse
from truelag.analysis.findings.queueing import queueing
from truelag.analysis.findings.shared import shared_stalls

RANDOM = np.random.default_rng(0)
SENT = times(RANDOM)
OUT, BACK, LATER_OUT, LATER_BACK = (healthy(RANDOM, SENT) for _ in range(4))


def test_floors_differ_only_where_the_bounds_prove_it():
    assert list(one_direction_worse(*directions(SENT, OUT + 4, BACK, bound=3))) == []
    (finding,) = one_direction_worse(*directions(SENT, OUT + 4, BACK, bound=0.5))
    assert (finding.stream, durations(finding)) == ("forward", [6.5, 3.5])


def test_a_tail_is_told_whatever_the_offset():
    jitter = np.random.default_rng(1).exponential(5, len(SENT))
    for offset in (-2.9, 2.9):
        (finding,) = one_direction_worse(*directions(SENT, OUT, BACK + jitter, bound=3, offset=offset))
        assert durations(finding) == pytest.approx([19.6, 1.2], rel=0.15)
        assert "both directions" not in finding.message


def test_stalls_on_the_way_out_may_be_of_both_directions():
    (finding,) = one_direction_worse(*directions(SENT, OUT + held(SENT, np.arange(1, 20) * 3000, 200), BACK))
    assert "stops both directions" in finding.message


def test_losses_of_unknown_direction_and_one_outage_prove_nothing():
    rows = np.arange(len(SENT))
    lost, unknown = (np.where(flags, np.nan, 0) for flags in (rows % 100 == 7, rows % 100 == 50))
    (finding,) = one_direction_worse(*directions(SENT, OUT + lost, BACK))
    assert "it lost 30 probes, against 0" in finding.message
    assert list(one_direction_worse(*directions(SENT, OUT + lost + unknown, BACK + unknown))) == []
    assert list(one_direction_worse(*directions(SENT, np.where(rows // 200 == 3, np.nan, OUT), BACK))) == []


def under_load(out, back, ways=("rtt", "forward", "back")):
    phases = phase_of(SENT, OUT, BACK), phase_of(SENT, LATER_OUT + out, LATER_BACK + back)
    return list(queueing(*({way: phase[way] for way in ways} for phase in phases), "camera"))


@pytest.mark.parametrize(
    ("out", "back", "words"), [(20, 0, "way out"), (0, 20, "way back"), (10, 10, "both directions")]
)
def test_a_steady_queue_and_its_direction(out, back, words):
    (finding,) = under_load(out, back)
    assert words in finding.message
    assert "'camera'" in finding.message
    assert durations(finding)[:2] == pytest.approx([6.5, 26.5], rel=0.01)


def test_no_direction_is_told_without_one_way_streams_or_if_the_clocks_moved():
    for (finding,) in (under_load(20, 0, ["rtt"]), under_load(12, -2.9 - 3.1)):
        assert "behind the load. " in finding.message


def test_frames_delay_a_share_of_the_probes():
    (finding,) = under_load(held(SENT, np.arange(0, 6e4, 33.37), 10), 0)
    assert float(finding.message.partition("About ")[2].partition("%")[0]) == pytest.approx(30, abs=4)
    assert "Pace" in finding.message


def test_a_load_that_costs_little_is_not_told():
    assert under_load(0.3, 0) == []


def together(hosts, stalls):
    random = np.random.default_rng(2)
    links = {name: link(SENT, healthy(random, SENT) + held(SENT, stalls(name), 150)) for name in hosts}
    return sorted(one.message for one in shared_stalls(links, hosts))


def test_each_group_is_told_once_with_its_host():
    random = np.random.default_rng(3)
    of_host = {"a": anywhere(random, SENT, 9), "b": anywhere(random, SENT, 9)}
    hosts = {"ax": ("a", "x"), "ay": ("a", "y"), "ab": ("a", "b"), "bx": ("b", "x"), "xy": ("x", "y")}
    first, second = together(hosts, lambda name: np.concatenate([of_host.get(host, []) for host in name]))
    assert first.startswith("The links ab and bx stall together")
    assert "have b in common. Look at that host" in first
    assert second.startswith("The links ax, ay and ab stall together")
    assert "have a in common. Look at that host" in second


def test_a_host_is_not_blamed_for_what_the_network_may_have_done():
    starts = anywhere(np.random.default_rng(4), SENT, 8)
    (message,) = together(star(6), lambda name: starts)
    assert "no host in common" in message
    hub = {name: ("desk", name) for name in "abc"}
    assert "the network that all share" in together(hub, lambda name: starts)[0]
    assert "its link c does not stall" in together(hub, lambda name: starts[: 99 * (name != "c")])[0]


@pytest.mark.parametrize("period", [5000, 20_000, 30_000])
def test_links_with_one_rhythm_and_their_own_phases_share_nothing(period):
    random = np.random.default_rng(5)
    assert sum(bool(together(star(32), lambda name: every(random, SENT, period))) for _ in range(5)) == 0
