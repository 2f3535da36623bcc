"""Test a lab's statistics and findings."""

import numpy as np
import pytest
from labs import simulated_lab
from support import ROOT, cli, cli_json, codes, refusal, stream_of

import truelag
from truelag.analysis.findings.analyse import analyse
from truelag.analysis.stats.control_rates import control_rates
from truelag.core.table_schemas import INTERFACE_COLUMNS
from truelag.core.units import MISSING
from truelag.derive.streams import derive_streams

STORED = ROOT / "tests/formats/run-1-lab"
CLOCKS = {"desk": (0, 0), "robot": (99, 50), "mocap": (7, -20)}


@pytest.mark.parametrize(
    ("phases", "rate"),
    [
        ([[0.9] * 300], 1000),
        ([[1.1] * 300], 500),
        ([[3] * 990 + [30] * 10], 200),
        ([[3] * 989 + [30] * 11], 20),
        ([[3] * 989 + [np.nan] * 11], 0),
        ([[3] * 9000, [15] * 300], 50),
        ([[3] * 9000, [3] * 298], None),
    ],
)
def test_a_control_rate_is_carried_if_its_cycle_holds_99_round_trips_in_100_in_every_phase(phases, rate):
    assert control_rates([stream_of(delays) for delays in phases])["max_rate_hz"] == rate


def test_stalls_are_matched_across_hosts_whose_clocks_differ():
    starts = np.array([3.1, 11.7, 17.2, 29.9, 36.4, 48.8, 55.3])

    def stalling(sent):
        since = sent - starts[np.maximum(np.searchsorted(starts, sent) - 1, 0)]
        return 2 + np.where((since > 0) & (since < 0.15), 150 - 1000 * since, 0)

    links = {"wifi": ("desk", "robot", stalling, 2), "poses": ("robot", "mocap", stalling, 2)}
    run, _ = simulated_lab(CLOCKS, links | {"wired": ("desk", "mocap", 1, 1)}, seconds=60)
    (shared,) = [one.message for one in analyse(derive_streams(run)).findings if one.code == "shared-stall"]
    assert [word in shared for word in ("wifi", "poses", "robot", "wired")] == [True, True, True, False]


@pytest.mark.parametrize(
    ("signal_dbm", "errors", "found"),
    [(MISSING, 0, set()), (-55, 0, set()), (-78, 0, {"weak-signal"}), (MISSING, 3, {"interface-errors"})],
)
def test_an_interface_counts_from_the_start_of_the_run(signal_dbm, errors, found):
    run, _ = simulated_lab(CLOCKS, {"wifi": ("desk", "robot", 1, 1)})
    rows = [(0, 5000, 7000, 40, 0, 0, 0, signal_dbm), (1, 5100, 7200, 40 + errors, 0, 0, 0, signal_dbm)]
    run.tables["robot:interface:wlan0"] = np.array(rows, [(name, "<i8") for name in INTERFACE_COLUMNS])
    result = analyse(derive_streams(run)).to_json()
    wlan = result["lab"]["hosts"]["robot"]["interfaces"]["wlan0"]
    assert (wlan["received_bytes"], wlan["sent_bytes"], wlan["errors"]) == (100, 200, errors)
    assert codes(result["findings"]) & {"weak-signal", "interface-errors"} == found


def test_format_1_of_a_lab_opens_whole_or_by_phase():
    result = cli_json("stats", STORED)
    assert {name: host["state"] for name, host in result["lab"]["hosts"].items()} == {"a": "measured", "b": "measured"}
    (load,) = result["lab"]["phases"]["busy"]["loads"]
    assert load["arrived_bits_per_s"] == pytest.approx(1e6, rel=0.05)
    whole, busy = (truelag.load(STORED, **options)["link/forward"] for options in ({}, {"phase": "busy"}))
    assert 0 < len(busy) == whole.column("loaded").sum() < len(whole) == 10
    assert "Control rates" in cli("stats", STORED).stdout
    assert "Did you mean 'busy'" in refusal("stats", STORED, "--phase", "bsy")
