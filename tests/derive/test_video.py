"""Derive a camera's streams from simulated frames, whose true exposures, drops and repeats are known."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support import ROOT, cli, cli_json, refusal
from videos import film, unreadable, video_run

import truelag
from truelag.analysis.findings.analyse import analyse
from truelag.analysis.profiling.build import make_profile
from truelag.analysis.report.timeline.lanes import stream_lane
from truelag.core.table_schemas import NOT_READ
from truelag.core.units import MISSING, MS

PERIOD_MS = 1000 / 30.02
EXPOSED_MS = 1000 + PERIOD_MS * np.arange(900)


def analysed(table, **options):
    """Return the statistics of `glass_to_glass`, and the codes of the warnings."""
    analysis = analyse(video_run(table, **options))
    return analysis.streams["glass_to_glass"], {one.code for one in analysis.findings if one.is_warning}


@settings(max_examples=60)
@given(
    rate_hz=st.floats(8, 125),
    refresh_hz=st.sampled_from([30, 60, 75, 144, 240]),
    step_ms=st.sampled_from([15, 15, 8, 40]),
    exposure_share=st.floats(0.01, 1),
    loss=st.sampled_from([0, 0.02, 0.2]),
    hidden=st.sampled_from([0, 0.3]),
    seed=st.integers(0, 99),
)
def test_each_interval_holds_the_truth_and_drops_are_counted(
    rate_hz, refresh_hz, step_ms, exposure_share, loss, hidden, seed
):
    rng = np.random.default_rng(seed)
    numbers = np.flatnonzero(rng.random(400) >= loss)
    exposed_ms = 1000 + (numbers + rng.random()) * 1000 / rate_hz
    received_ms = np.maximum.accumulate(exposed_ms + 90 + rng.exponential(8, len(numbers)))
    exposure_ms = exposure_share * min(1000 / rate_hz, 2 * step_ms)
    table = film(exposed_ms, received_ms, step_ms, refresh_hz, exposure_ms)
    table = unreadable(table, rng.random(len(table)) < hidden)
    stream, is_read = video_run(table)["glass_to_glass"], table["codes"] > 0

    true_ns, arrived = ((received_ms - exposed_ms) * MS)[is_read], ~stream.lost
    low, estimate, high = (stream.column(name)[arrived] for name in ("low_ns", "delay_ns", "high_ns"))
    assert np.all((low <= true_ns + 1000) & (true_ns - 1000 <= high))
    assert np.all(np.abs(estimate - true_ns) <= stream.error_bound_s * 1e9 + 1000)
    first, last = np.flatnonzero(is_read)[[0, -1]]
    assert "lost" not in stream.blind_to
    assert stream.lost.sum() == numbers[last] - numbers[first] - (last - first)
    assert (stream.info.video.repeated, stream.info.video.unreadable) == (0, np.count_nonzero(~is_read))
    assert stream.info.video.frame_period_s == pytest.approx(1 / rate_hz, rel=0.02)


def test_a_steady_camera_is_fine_and_the_step_of_the_codes_adds_no_jitter():
    stats, warnings = analysed(film(EXPOSED_MS, EXPOSED_MS + 100))
    assert not warnings
    assert stats["p50_s"] == pytest.approx(0.1, abs=0.002)
    assert stats["max_s"] - stats["min_s"] < 0.002
    assert 0.016 < stats["error_bound_s"] < 0.026
    assert (stats["lost"], stats["duplicates"], stats["stalls"]["count"]) == (0, 0, 0)


def test_a_camera_that_changes_its_rate_is_not_forced_onto_one():
    exposed_ms = 1000 + np.cumsum(np.repeat([33.3, 37.0], 450))
    stats, _ = analysed(film(exposed_ms, exposed_ms + 100))
    assert stats["p50_s"] == pytest.approx(0.1, abs=0.003)
    assert stats["lost"] == 0


@pytest.mark.parametrize("how", ["dropped", "repeated", "encoded again", "numbered on arrival", "no timestamps"])
def test_a_freeze_is_a_stall_that_a_profile_replays(how):
    exposed_ms, received_ms, frozen = EXPOSED_MS.copy(), EXPOSED_MS + 100, np.arange(400, 420)
    exposed_ms[frozen] = exposed_ms[399]
    table = film(exposed_ms, received_ms)
    table["stamp_ns"] = table["time_ns"]
    if how == "encoded again":
        table["checksum"] = np.arange(len(table))
    elif how != "repeated":
        table = np.delete(table, frozen)
    if how in ("numbered on arrival", "no timestamps"):
        table["stamp_ns"] = MISSING if how == "no timestamps" else table["stamp_ns"][0] + np.arange(880) * 33_333_333
    stats, warnings = analysed(table)
    assert warnings & {"stalls", "loss-burst", "silence"}
    assert stats["stalls"]["count"] == 1
    assert stats["age"]["max_s"] == pytest.approx((100 + 21 * PERIOD_MS) / 1000, abs=0.005)
    assert stats["lost"] == (None if how == "no timestamps" else 20)
    assert stats["details"]["video"]["repeated"] == (20 if how in ("repeated", "encoded again") else 0)
    (channel,) = make_profile([video_run(table)]).profile.values()
    assert np.count_nonzero(channel.delays_ns == MISSING) == 20
    assert channel.assumed.startswith("the screen had no delay")


@pytest.mark.parametrize(("rate_hz", "every"), [(30, 50), (30, 600), (60, 300)])
def test_timestamps_that_skip_nothing_for_a_dropped_frame_leave_loss_unknown(rate_hz, every):
    exposed_ms = np.delete(EXPOSED_MS * 30 / rate_hz, np.s_[every::every])
    table = film(exposed_ms, exposed_ms + 100)
    assert analysed(table)[0]["lost"] == len(EXPOSED_MS) - len(table)
    table["stamp_ns"] = np.arange(len(table)) * (10**9 // rate_hz)
    assert analysed(table)[0]["lost"] is None


def test_a_wrong_schedule_that_fits_the_intervals_adds_no_periodic_stall():
    exposed_ms = np.delete(EXPOSED_MS, np.s_[6::7])
    table = film(exposed_ms, exposed_ms + 100, refresh_hz=999, exposure_ms=0)
    table["refresh_ns"], table["stamp_ns"] = 33 * MS, MISSING  # a screen that is faster than it says
    stats, warnings = analysed(table)
    assert not warnings
    assert stats["max_s"] - stats["min_s"] < 0.02


def test_a_camera_that_halves_its_rate_is_told_to_fix_its_exposure():
    exposed_ms = np.delete(EXPOSED_MS, np.s_[501::2])
    findings = analyse(video_run(film(exposed_ms, exposed_ms + 100))).findings
    assert ["dim light" in one.remedy for one in findings if one.code == "periodic-stall"] == [True]


def test_a_freeze_that_holds_back_its_last_frame_keeps_the_drops_that_the_timestamps_show():
    exposed_ms = np.delete(EXPOSED_MS, np.s_[400:420])
    table = film(exposed_ms, exposed_ms + 100 + 680 * (exposed_ms == EXPOSED_MS[399]))
    table["stamp_ns"][400:] -= round(3 * PERIOD_MS * MS)  # an encoder that makes up for most of the time
    assert analysed(table)[0]["lost"] == 17


def test_frames_that_wait_and_come_in_a_burst_are_late_and_not_dropped():
    received_ms = np.maximum(EXPOSED_MS + 100, np.where(EXPOSED_MS > 10_000, 10_800, 0))
    table = film(EXPOSED_MS, received_ms)
    table["stamp_ns"] = table["time_ns"]  # as from a driver that sets it on arrival
    stats, _ = analysed(table)
    assert (stats["lost"], stats["stalls"]["count"]) == (0, 1)
    assert stats["max_s"] == pytest.approx((received_ms - EXPOSED_MS).max() / 1000, abs=0.012)


def test_a_slow_camera_behind_a_faster_publisher_repeats_and_drops_nothing():
    table = film(np.repeat(EXPOSED_MS[::2], 2), EXPOSED_MS + 100)[:-1]
    table["stamp_ns"] = table["time_ns"]
    stats, warnings = analysed(table)
    assert warnings == {"repeated-frames"}
    assert (stats["count"], stats["duplicates"], stats["lost"]) == (450, 449, 0)
    assert stats["details"]["video"]["frame_period_s"] == pytest.approx(2 * PERIOD_MS / 1000, rel=0.01)


@pytest.mark.parametrize("has_noise", [True, False])
def test_a_stall_of_the_screen_is_not_blamed_on_the_camera(has_noise):
    table = film(EXPOSED_MS, EXPOSED_MS + 100, screen_stalls=[(5000, 700), (5020, 90), (12_000, 20)])
    if not has_noise:
        table["checksum"] = table["newest_ns"]
    stats, warnings = analysed(table)
    assert not warnings
    assert stats["max_s"] < 0.125
    assert (stats["lost"], stats["duplicates"], stats["stalls"]["count"]) == (0, 0, 0)
    assert 23 <= stats["details"]["video"]["screen_late"] <= 32


def test_unreadable_frames_are_unknown_and_neither_lost_nor_a_stall():
    table = unreadable(film(EXPOSED_MS, EXPOSED_MS + 100), np.r_[300:500, 800:900])
    run = video_run(table)
    stats, warnings = analysed(table)
    assert warnings == {"unreadable-frames"}
    assert (stats["count"], stats["lost"], stats["stalls"]["count"]) == (800, 0, 0)
    assert stats["age"]["max_s"] < 0.14
    assert len(run["frame_period"]) == 899
    assert "in focus" in run["glass_to_glass"].notes[-1].remedy
    table["codes"][300:500] = NOT_READ
    assert "fell behind" in video_run(table)["glass_to_glass"].notes[-1].remedy


def test_unreadable_frames_do_not_raise_the_share_of_dropped_ones():
    exposed_ms = np.delete(EXPOSED_MS, np.s_[5::100])
    run = video_run(unreadable(film(exposed_ms, exposed_ms + 100), np.s_[100:700]))
    assert run["glass_to_glass"].loss_share == pytest.approx(0.01)


def test_a_damaged_frame_that_keeps_an_old_code_is_not_blamed_on_the_screen():
    table = film(EXPOSED_MS, EXPOSED_MS + 100)
    table["oldest_ns"][300:500] = table["oldest_ns"][290]
    stream = video_run(table)["glass_to_glass"]
    assert (stream.info.video.unreadable, stream.info.video.screen_late) == (200, 0)
    assert "loses packets" in stream.notes[-1].remedy


def test_codes_that_stand_still_until_the_end_are_blamed_on_neither_and_pass_no_gate():
    run = video_run(film(np.minimum(EXPOSED_MS, EXPOSED_MS[800]), EXPOSED_MS + 100))
    stream = run["glass_to_glass"]
    assert stream.delay_ns.max() < 110 * MS
    assert not stream.lost.any()
    assert any(note.marks_incomplete and "Either" in note.message for note in stream.notes)


def test_a_camera_that_stops_for_good_is_a_stall():
    stats, warnings = analysed(film(EXPOSED_MS, EXPOSED_MS + 100), listened_ms=3000)
    assert "silence" in warnings
    assert (stats["lost"], stats["stalls"]["count"]) == (89, 1)


def test_the_display_delay_is_taken_out_unless_it_is_impossible():
    table = film(EXPOSED_MS, EXPOSED_MS + 100)
    stats, warnings = analysed(table, display_delay_ms=30)
    assert (stats["p50_s"], warnings) == (pytest.approx(0.07, abs=0.002), set())
    assert "assumed" not in stats["details"]
    stats, warnings = analysed(table, display_delay_ms=300)
    assert (stats["p50_s"], warnings) == (pytest.approx(0.1, abs=0.002), {"unused-option"})


def test_a_screen_on_another_host_is_unbounded_without_a_bound_on_its_clock():
    table = film(EXPOSED_MS, EXPOSED_MS + 100, screen_ahead_ms=5000)
    stats, warnings = analysed(table)
    assert (stats["error_bound_s"], warnings) == (None, {"clock-offset"})
    local, _ = analysed(film(EXPOSED_MS, EXPOSED_MS + 100))
    stats, warnings = analysed(table, wall_offset=lambda times: [0 * times + ms * MS for ms in (5000, 4993, 5007)])
    assert (stats["p50_s"], warnings) == (local["p50_s"], set())
    assert stats["error_bound_s"] == pytest.approx(local["error_bound_s"] + 0.007)


def test_codes_from_the_probes_own_host_overrule_a_labs_publisher():
    table = film(EXPOSED_MS, EXPOSED_MS + 100)
    stats, _ = analysed(table, wall_offset=lambda times: [0 * times + ms * MS for ms in (50, 49, 51)])
    assert stats["p50_s"] == pytest.approx(0.1, abs=0.002)


@pytest.mark.parametrize("step_ms", [-4000, 4000])
def test_a_step_of_the_hosts_clock_is_no_stall(step_ms):
    table = film(EXPOSED_MS, EXPOSED_MS + 100)
    for column in ("wall_ns", "oldest_ns", "newest_ns"):
        table[column] += np.where(table[column] > table["time_ns"][450], step_ms * MS, 0)
    stats, _ = analysed(table)
    assert stats["max_s"] - stats["min_s"] < 0.004
    assert (stats["lost"], stats["stalls"]["count"]) == (0, 0)


@pytest.mark.parametrize("count", [0, 1, 2, 3, 25])
def test_a_very_short_recording_gives_an_answer(count):
    run = video_run(film(EXPOSED_MS, EXPOSED_MS + 100)[:count])
    assert [note.code for note in run.notes] == ["no-replies"] * (count < 2)
    assert count < 2 or analyse(run).streams["glass_to_glass"]["count"] == count


def test_a_stored_run_opens_in_every_command(tmp_path):
    run = ROOT / "tests/formats/video-1"
    stats = cli_json("stats", run)["streams"]["glass_to_glass"]
    assert (stats["count"], stats["lost"], stats["stalls"]["count"]) == (86, 36, 2)
    assert "error bound" in cli("stats", run, "--start", "1s").stdout
    assert list(cli_json("profile", run, "-o", tmp_path / "camera.json")["channels"]) == ["glass_to_glass"]
    cli("report", run, "-o", tmp_path / "report.html")
    assert "clock" not in stream_lane(truelag.load(run)["glass_to_glass"], stats, None, is_shown=True).remark


def test_a_camera_s_delay_is_never_recommended_for_the_actuators(tmp_path):
    camera, lab = tmp_path / "camera.json", tmp_path / "lab.json"
    cli("profile", ROOT / "tests/formats/video-1", "--channel", "image=glass_to_glass", "-o", camera)
    assert "Give profile['image'] to a DelayLine on your image observations" in refusal("export", camera)
    exported = cli_json("export", camera, "--format", "mjlab", "--dt", "20ms")
    assert exported == cli_json("export", camera, "--format", "mjlab", "--dt", "20ms", "--observation")
    assert exported["recommendation"] is None
    link = truelag.Profile.from_delays({"link": [0.01, 0.02]}, period=0.02)["link"]
    truelag.Profile([truelag.Profile.load(camera)["image"], link]).save(lab)
    assert cli_json("export", lab)["recommendation"]["channels"] == {"action": "link"}
