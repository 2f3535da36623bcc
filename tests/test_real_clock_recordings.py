"""Check real logs and captures of clocks against the values that come with them."""

import json

import numpy as np
import pytest
from support import CORPUS, codes

import truelag
from truelag.analysis.clocks.quality import assess_run

approx = pytest.approx


@pytest.fixture(scope="module")
def expected(corpus):
    return {entry["file"]: entry.get("expected") for entry in json.loads((corpus / "MANIFEST.json").read_text())}


def quality(name):
    """Return the JSON of `truelag clock` for a file of the corpus, none of whose lines may be skipped."""
    result = assess_run(truelag.load(CORPUS / name)).to_json()
    assert result["skipped"] == 0
    return result


def assert_same_offsets(stats, values):
    assert stats["count"] == values["count"]
    if values["count"]:
        found = [stats[key] for key in ("rms_s", "max_abs_s", "mean_s", "p50_s")]
        assert found == approx([values[key] for key in ("rms", "max_abs", "mean", "median")], rel=1e-6, abs=1e-18)


@pytest.mark.parametrize(
    ("name", "synchronised", "findings"),
    [
        ("ptp4l_hardware_ts.log", True, set()),
        ("ptp4l_never_locks.log", False, {"not-synchronised"}),
        ("phc2sys_ts2phc_openshift.log", True, set()),
        ("phc2sys_startup.log", True, set()),
        ("phc2sys_37s.log", False, {"not-synchronised", "tai-utc"}),
    ],
)
def test_linuxptp(expected, name, synchronised, findings):
    result, values = quality(f"ptp/{name}"), expected[f"ptp/{name}"]
    assert (result["synchronised"], codes(result["findings"])) == (synchronised, findings)
    assert result["details"].get("port_state_changes", 0) == values["port_state_changes"]
    assert {clock.split()[0] for clock in result["clocks"]} == set(values) - {"port_state_changes"}
    for clock, stats in result["clocks"].items():
        own = values[clock.split()[0]]
        assert_same_offsets(stats, own["offset_s2"])
        assert_same_offsets(stats["all"], own["offset_all"])
        assert (stats["path_delay_s"], stats["duration_s"]) == approx(
            (own.get("median_delay"), own["offset_all"]["duration"])
        )
        assert stats["frequency_ppm"] * 1000 == approx(own["median_freq_ppb"])


def test_summary_lines(expected):
    result, values = quality("ptp/ptp4l_rms_summary.log"), expected["ptp/ptp4l_rms_summary.log"]["summary_lines"]
    assert (result["count"], result["max_abs_s"], result["path_delay_s"]) == (
        values["count"],
        values["worst_max"],
        -14e-9,
    )
    assert result["rms_s"] == approx(np.sqrt(np.mean(np.square(values["rms"]))))


@pytest.mark.parametrize("name", ["ptp/pmc_current_data_set.txt", "ptp/pmc_time_status_np.txt"])
def test_pmc_gives_the_lidars_offset_and_none_for_the_grandmaster(expected, name):
    result = quality(name)
    (master, _), (lidar, values) = expected[name]["responses_raw_ns"].items()
    assert (result["clock"], result["clocks"][master[:-2]]["offset_s"]) == (lidar[:-2], None)
    assert result["offset_s"] * 1e9 == approx(float(values.get("master_offset") or values["offsetFromMaster"]))


def test_chronys_logs(expected):
    assert_same_offsets(pps := quality("ntp/chrony_tracking_pps.log"), expected["ntp/chrony_tracking_pps.log"])
    assert (pps["frequency_ppm"], pps["findings"]) == (expected["ntp/chrony_tracking_pps.log"]["median_freq_ppm"], [])
    sources = quality("ntp/chrony_statistics_pps.log")
    for source, values in expected["ntp/chrony_statistics_pps.log"]["offset_by_source"].items():
        assert_same_offsets(sources["clocks"][f"chrony {source}"]["all"], values)

    boot, values = quality("ntp/chrony_tracking_boot_step.log"), expected["ntp/chrony_tracking_boot_step.log"]
    read = values["count"] - values["unsynchronised_rows"]  # whose offset of 0 means nothing
    assert (boot["all"]["count"], boot["all"]["max_abs_s"], boot["duration_s"]) == (read, 47.83, values["duration"])
    assert boot["all"]["rms_s"] == approx(values["rms"] * np.sqrt(values["count"] / read))
    assert (boot["count"], boot["max_abs_s"], boot["time_to_lock_s"]) == (read - 1, values["max"], 83)


@pytest.mark.parametrize("name", ["ntp", "pps", "unsynchronised"])
def test_chronyc(expected, name):
    result, values = quality(f"ntp/chronyc_tracking_{name}.txt"), expected[f"ntp/chronyc_tracking_{name}.txt"]
    if values["leap"] != "Normal":
        assert (result["synchronised"], result["offset_s"], result["rms_s"]) == (False, None, None)
        return
    assert (result["offset_s"], result["frequency_ppm"]) == (values["system_minus_ntp"], values["freq_ppm_fast"])
    assert result["error_s"] == approx(abs(result["offset_s"]) + values["root_dispersion"] + values["root_delay"] / 2)


@pytest.mark.parametrize(
    "name", ["centos-7.7_ntpq-pn", "ubuntu-18.04_ntpq-pn", "freebsd12_ntpq-p", "timedatectl_timesync-status"]
)
def test_ntpq_and_timedatectl(expected, name):
    result, values = quality(f"ntp/{name}.txt"), expected[f"ntp/{name}.txt"]
    assert (result["synchronised"], result["details"].get("peers")) == ("offset" in values, values.get("count"))
    if "offset" in values:
        assert (-result["offset_s"], 2 * result["path_delay_s"]) == approx((values["offset"], values["delay"]))
        assert result["grandmaster"] == values.get("selected", result["grandmaster"])
    else:
        assert (result["count"], codes(result["findings"]) >= {"not-synchronised", "clock-offset"}) == (0, True)


def test_captures(expected):
    names = [name for name in expected if name.startswith("captures/") and "ptp_v1" not in name]
    assert len(names) == len(list((CORPUS / "captures").iterdir())) - 1
    for name in names:
        result, values = quality(name), expected[name]
        details = result["details"]
        counts = {kind: one["count"] for kind, one in details["messages"].items()}
        assert (details["frames"], details["duration_s"]) == (values["frames"], approx(values["duration"], abs=2e-6))
        if "ptp_messages" in values:
            assert counts == values["ptp_messages"]
            found = [details[key] for key in ("two_step_syncs", "major_sdo_ids", "utc_offsets_s", "corrected_messages")]
            keys = ("sync_two_step", "major_sdo_id", "announce_utc_offsets", "nonzero_correction_fields")
            assert found == [values[key] for key in keys]
            assert details["messages"]["Sync"]["median_interval_s"] == approx(
                values.get("median_sync_interval"), abs=0.002
            )
        elif "ntp_modes" in values:
            assert counts == {"NTP client": values["ntp_modes"]["3"], "NTP server": values["ntp_modes"]["4"]}
        if exchange := values.get("exchange"):
            assert (-result["offset_s"], 2 * result["path_delay_s"]) == approx(
                (exchange["offset"], exchange["delay"]), abs=1e-8
            )


def test_stability_agrees_with_nist_and_stable32(expected):
    result = quality("stability/nbs1000_phase.dat")["stability"]
    curves = {
        name: {point["tau_s"]: point["value"] for point in result[name]}
        for name in ("adev", "oadev", "mdev", "tdev", "mtie")
    }
    for tau, values in expected["stability/nbs1000_phase.dat"]["by_tau"].items():
        assert {name: curves[name][int(tau)] for name in values} == approx(values, rel=1e-9)
    for name in ("oadev", "mdev", "tdev", "mtie"):
        values = expected[f"stability/nbs1000_stable32_{name}.txt"]["value_by_af"]
        assert {factor: curves[name][int(factor)] for factor in values} == approx(values, rel=1e-4)


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("captures/ptp_v1.pcap", "PTP version 1"),
        *((f"stability/nbs1000_stable32_{name}.txt", "results") for name in ("oadev", "mdev", "tdev", "mtie")),
    ],
)
def test_refusals(corpus, name, message):
    with pytest.raises(truelag.TruelagError, match=message):
        truelag.load(corpus / name)


@pytest.mark.parametrize(
    ("name", "state", "offset_s"),
    [
        ("chrony_measurements.log", "locked", 0),
        ("chronyc_tracking.csv", "locked", 0),
        ("pmc_master_lost.txt", "lost its master", 0),
        ("ptp4l_master_lost.log", "lost its master", 0),
        ("ptp4l_asymmetric_3ms_1ms.log", "not locked", 0.001),
        ("ntp_interleaved.pcap", "observed", 0),
        ("ptp_l2_p2p.pcap", "observed", 0),
        ("ptp_udp_e2e.pcap", "observed", 0),
    ],
)
def test_recordings_between_namespaces_whose_true_offset_is_0(corpus, name, state, offset_s):
    result = quality(f"local/{name}")
    assert (result["state"], result["all"]["p50_s"]) == (state, approx(offset_s, abs=5e-6))
    assert abs(result["all"]["p50_s"]) < result["path_delay_s"]
    assert (result["offset_s"] is None) == (state == "lost its master")
    assert ("not-synchronised" in codes(result["findings"])) == (state not in ("locked", "observed"))
