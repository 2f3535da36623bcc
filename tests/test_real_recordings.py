"""Analyse, profile and replay real recordings, from the command line as a user would."""

import json

import numpy as np
import pytest
from support import cli, cli_json, codes, refusal

import truelag
from truelag import Profile, TruelagWarning
from truelag.core.units import format_duration
from truelag.injectors import DelayLine

HEALTHY, RURAL, WIFI = "5g_vehicle_n8_run01.txt", "5g_vehicle_rural_outages.txt", "ros2_wifi_robot_moving.csv"
OPTIONS = {HEALTHY: (), RURAL: (), WIFI: ("--unit", "ms", "--period", "100ms"), "ros2_lidar_stamp_age.csv": ()}
KEYS = {"count": "count", "min": "min_s", "median": "p50_s", "p99": "p99_s", "max": "max_s"}


def profile_of(path, tmp_path, *options):
    """Run `truelag profile`, and return the profile's one channel and the command's JSON."""
    result = cli_json("profile", path, *options, "-o", tmp_path / "lab.json")
    return Profile.load(tmp_path / "lab.json")["delay"], result


def expected_of(corpus, file):
    """Return the statistics that the corpus's manifest gives for a file."""
    (entry,) = (entry for entry in json.loads((corpus / "MANIFEST.json").read_text()) if entry["file"] == file)
    return entry["expected"]


def ages(line, steps):
    """Send a counter through the line, and return its age in steps, with shape (steps, environments)."""
    count = len(line.age)
    return np.array([step - line.step(np.full(count, step)) for step in range(steps)])


@pytest.mark.parametrize("name", OPTIONS)
def test_stats_profile_and_report_give_the_expected_values(corpus, tmp_path, name):
    path, options, expected = corpus / "traces" / name, OPTIONS[name], expected_of(corpus, f"traces/{name}")
    wanted = {ours: expected[theirs] for theirs, ours in KEYS.items()}

    stats = cli_json("stats", path, *options)["streams"]["delay"]
    assert {key: stats[key] for key in wanted} == pytest.approx(wanted, rel=1e-9)
    assert (stats["mean_s"], stats["lost"]) == (pytest.approx(expected["mean"], rel=1e-9), None)
    if expected["sample_period"]:
        assert (stats["period_s"], stats["duration_s"]) == pytest.approx(
            (expected["sample_period"], expected["duration"])
        )
        assert stats["pauses"]["count"] == expected.get("send_gaps_over_1s", stats["pauses"]["count"])

    summary = profile_of(path, tmp_path, *options)[0].summary()
    assert {key: summary[key] for key in wanted} == pytest.approx(wanted, abs=1e-9)

    cli("report", path, *options, "-o", tmp_path / "report.html")
    page = (tmp_path / "report.html").read_text(encoding="utf-8")
    assert all(f"<td>{format_duration(expected[key])}</td>" in page for key in ("min", "median", "p99", "max"))


def test_a_consumer_is_starved_in_replay_as_long_as_on_the_rural_road(corpus, tmp_path):
    sent, received = np.loadtxt(corpus / "traces" / RURAL, skiprows=1, usecols=(0, 1), dtype=np.int64).T
    reads = np.arange(received[0], received[-1], 20)
    recorded = np.mean([now - sent[received <= now].max() > 200 for now in reads])

    channel, result = profile_of(corpus / "traces" / RURAL, tmp_path)
    assert {"short-recording", "held-out-mismatch"} <= codes(result["findings"])
    with pytest.warns(TruelagWarning, match="later than max_delay"):
        line = DelayLine(channel, 256, 0.02)
    for replay in (line, DelayLine(channel, 256, 0.02, max_delay=15)):
        assert (ages(replay, len(reads)) > 10).mean() == pytest.approx(recorded, rel=0.1)


def test_the_healthy_recordings_pauses_are_not_replayed(corpus, tmp_path):
    channel, result = profile_of(corpus / "traces" / HEALTHY, tmp_path)
    assert "pauses" in codes(result["findings"])
    age_s = ages(DelayLine(channel, 256, 0.01), 3000) * 0.01
    assert (np.median(age_s), age_s.max()) == pytest.approx((0.03, 0.28), abs=0.02)


def test_the_wifi_log_needs_a_unit_looks_closed_and_regains_its_stalls(corpus, tmp_path):
    path = corpus / "traces" / WIFI
    assert "--unit" in refusal("stats", path)
    assert "closed-loop" in codes(cli_json("stats", path, "--unit", "ms")["findings"])

    delays = np.loadtxt(path) / 1000
    # The share of the time in which the newest data is over 1 s old.
    starved = np.maximum(delays - 1, 0).sum() / np.maximum(delays, 0.1).sum()
    shares = {}
    for flags in ((), ("--closed-loop",)):
        channel, result = profile_of(path, tmp_path, *OPTIONS[WIFI], *flags)
        assert ("closed-loop" in codes(result["findings"])) != bool(flags)
        shares[flags] = (ages(DelayLine(channel, 2048, 0.1, max_delay=15), 2000) > 10).mean()
    assert shares[()] < starved / 100
    assert shares[("--closed-loop",)] == pytest.approx(starved, rel=0.15)


def assert_agrees(stats, expected, **tolerance):
    """Assert that a stream's statistics match the manifest's, and that at least four were compared."""
    keys = {**KEYS, "mean": "mean_s", "lost": "lost", "sample_period": "period_s", "duration": "duration_s"}
    wanted = {ours: expected[theirs] for theirs, ours in keys.items() if theirs in expected}
    for key, value in wanted.items():
        assert stats[key] == (value and pytest.approx(value, **tolerance or {"rel": 1e-9, "abs": 1e-12})), key
    assert len(wanted) > 3


def test_two_taps_of_a_tsn_bridge(corpus):
    ingress, egress = (corpus / f"traces/tsn_bridge_{end}.csv" for end in ("ingress", "egress"))
    stats = cli_json("stats", ingress, "--join", egress)["streams"]["delay"]
    assert_agrees(stats, expected_of(corpus, "traces/tsn_bridge_egress.csv"))


def test_flent(corpus):
    streams = cli_json("stats", corpus / (file := "traces/wired_voip_rrul.flent.gz"))["streams"]
    series = expected_of(corpus, file)["series"]
    assert list(streams) == list(series)
    for name, expected in series.items():
        timing = [expected.pop(key) for key in ("sample_period", "duration")]  # from arrival times, not send times
        assert [streams[name][key] for key in ("period_s", "duration_s")] == pytest.approx(timing, rel=0.005)
        assert_agrees(streams[name], expected, abs=1e-9)


def test_irtt_between_clocks_that_are_seconds_apart(corpus):
    result = cli_json("stats", corpus / (file := "traces/irtt_lens_5packets.json"))
    expected, forward = expected_of(corpus, file), result["streams"]["forward"]
    assert_agrees(result["streams"]["rtt"], expected, rel=1e-6)
    unshifted_s = expected["send_delay"]["median"] - expected["median_clock_offset"]
    assert abs(forward["p50_s"] - unshifted_s) < 0.001 < forward["error_bound_s"] < expected["min"] * 0.6


def test_irtt_on_one_clock(corpus):
    run, document = truelag.load(path := corpus / "local/irtt.json"), json.loads(path.read_text())
    assert run["rtt"].delay_ns.tolist() == [trip["delay"]["rtt"] for trip in document["round_trips"]]
    for name, key in (("forward", "send"), ("back", "receive")):
        true_ns = np.array([trip["delay"][key] for trip in document["round_trips"]])
        assert np.all((run[name].column("low_ns") <= true_ns) & (true_ns <= run[name].column("high_ns")))


def test_twamp_light(corpus):
    (delay_ns,) = truelag.load(corpus / (file := "captures/twamp_light_one_exchange.pcap.gz"))["rtt"].delay_ns
    assert delay_ns / 1e9 == pytest.approx(expected_of(corpus, file)["exchange"]["delay"], abs=2e-9)


def test_rttest(corpus):
    path, expected = corpus / (file := "loops/ros2_pendulum_rpi4_stress.txt"), expected_of(corpus, file)
    assert_agrees(cli_json("stats", path)["streams"]["lateness"], expected)
    assert np.count_nonzero(truelag.load(path)["lateness"].delay_ns > 100_000) == expected["over_100us"]


def test_cyclictest(corpus):
    result = cli_json("stats", corpus / (file := "loops/cyclictest_footer_only.txt"))
    assert_agrees(result["streams"]["all"], expected := expected_of(corpus, file))
    assert (len(result["streams"]), codes(result["findings"])) == (1 + expected["threads"], {"no-percentiles"})

    stated = json.loads((corpus / "local/cyclictest.json").read_text())["thread"]["0"]
    late_us = np.repeat(*np.array([(int(us), count) for us, count in stated["histogram"].items()]).T)
    expected = {"count": stated["cycles"], "median": late_us[1499] / 1e6, "p99": late_us[2969] / 1e6}
    for name in ("cyclictest.json", "cyclictest_hist.txt"):
        stats = cli_json("stats", corpus / "local" / name)["streams"]["thread0"]
        assert_agrees(stats, {**expected, "min": stated["min"] / 1e6, "max": stated["max"] / 1e6})
        assert (stats["mean_s"], stats["p999_s"]) == (pytest.approx(stated["avg"] / 1e6, abs=1e-6), None)
