"""Check the streams of simulated motion capture frames, whose truth is known."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support import cli_json, codes

import truelag
from truelag.analysis.stats.summary import describe
from truelag.core import table_schemas as tables
from truelag.core.run import Run
from truelag.core.units import MISSING
from truelag.derive.feeds import with_feed


def table(names, *columns):
    return np.rec.fromarrays(np.broadcast_arrays(*columns), [(name, "<i8") for name in names]).view(np.ndarray)


def derived_run(**recorded):
    """Return the run that is derived from these motion capture tables."""
    return with_feed(Run("run", [], {"feed": {"kind": "vicon", "origin": "measured"}}, tables=recorded))


@settings(max_examples=25)
@given(st.integers(0, 10**6), st.floats(-100, 100), st.sampled_from([1, 5, 2**31, 90_000]))
def test_delays_above_the_floor_through_drops_a_stall_and_a_restart(seed, ppm, restart_number):
    random = np.random.default_rng(seed)
    count = np.delete(np.arange(6000), [*range(500, 503), *range(3000, 3400)])
    extra = random.exponential(3e5, len(count)) + np.where((count > 1000) & (count < 1030), (1030 - count) * 1e7, 0)
    sent = 10**18 + (count * 1e7 * (1 + ppm * 1e-6)).astype(np.int64)
    times = np.maximum.accumulate(sent + extra.astype(np.int64))
    numbers = np.where(count < 3000, 700 + count, restart_number + count - 3400)
    frames = derived_run(frames=table(tables.FRAME_COLUMNS, times, np.arange(len(count)), numbers, count > 3000))[
        "frames"
    ]
    assert np.abs(frames.delay_ns[~frames.lost] - (times - sent)).max() < 50_000
    assert (frames.lost.sum(), codes(frames.notes)) == (pytest.approx(403, abs=1), {"server-restart"})


@settings(max_examples=25)
@given(st.integers(0, 10**6), st.floats(-100, 100), st.floats(1e5, 5e6), st.floats(1e5, 5e6))
def test_exposure_to_arrival_is_within_its_bound_on_any_path(seed, ppm, out_ns, back_ns):
    random = np.random.default_rng(seed)

    def after(times, floor_ns):
        return times + (floor_ns + random.exponential(1e5, len(times))).astype(np.int64)

    def server_time(times):
        return 10**14 + times + (times * ppm * 1e-6).astype(np.int64)

    exposed, requested = np.arange(2000) * 10**7, np.arange(10**8, 2 * 10**10, 47 * 10**6)
    received, echoed, rows = after(exposed + 5_000_000, back_ns), after(requested, out_ns), np.arange(2000)
    stamps = (server_time(exposed + later) for later in (0, 4_000_000, 5_000_000))
    run = derived_run(
        frames=table(tables.NATNET_COLUMNS, received, rows, rows, 1, received, *stamps),
        echoes=table(tables.ECHO_COLUMNS, requested, server_time(echoed), after(echoed, back_ns)),
    )
    frames = run["frames"]
    assert np.all(
        (frames.column("low_ns") <= received - exposed + 1000) & (received - exposed <= frames.column("high_ns"))
    )
    assert (
        np.abs(frames.delay_ns - (received - exposed)).max() / 1e9
        < frames.error_bound_s
        < (out_ns + back_ns + 2e5) / 1e9
    )
    assert np.median(run["server"].delay_ns) == pytest.approx(5e6, abs=600)


def frames_stream(times, numbers, connection=1, **more):
    """Return the `frames` stream of frames with these arrival times and numbers."""
    return derived_run(frames=table(tables.FRAME_COLUMNS, times, np.arange(len(times)), numbers, connection), **more)[
        "frames"
    ]


def test_a_stray_frame_number_is_junk():
    frames = frames_stream(np.arange(500) * 10**7, np.where(np.arange(500) == 99, 5000, np.arange(500)))
    assert (frames.lost.sum(), frames.delay_ns.max(), codes(frames.notes)) == (1, 0, {"junk"})


def test_a_frame_that_reports_no_latency_is_neither_timed_nor_lost_in_the_server_s_streams():
    rows = np.arange(500)
    frames = table(tables.FRAME_COLUMNS, (rows + (rows > 450)) * 10**7, rows, rows + (rows > 450), 1)
    stages = {"stage:Camera": (np.delete(rows, np.s_[100:400]), 2_000_000), "stage:Retiming": (rows[400:], 1_000_000)}
    run = derived_run(frames=frames, **{name: table(tables.STAGE_COLUMNS, *one) for name, one in stages.items()})
    keys = ("count", "lost", "min_s", "max_s")
    assert [describe(run["server"])[key] for key in keys] == [200, 1, 0.002, 0.003]
    assert [describe(run["server/Retiming"])[key] for key in keys] == [200, 1, 0, 0.001]
    assert (describe(run["frames"])["count"], codes(run["server"].notes)) == (500, {"not-recorded"})


def test_a_change_of_the_frame_rate_is_allowed_for_if_it_is_stated_and_else_suspected():
    count = np.arange(1000)
    times = np.cumsum(np.where(count < 400, 10**7, 5 * 10**6))
    assert frames_stream(times, count, count >= 400).delay_ns.max() < 1000
    assert "frame rate was changed" in frames_stream(times, count).notes[0].message


def test_a_server_that_pauses_loses_nothing_and_one_that_dies_the_frames_that_were_due():
    count = np.arange(500)
    frames = frames_stream((count + 100 * (count > 250)) * 10**7, count, alive=table(["time_ns"], [899 * 10**7]))
    assert (frames.lost.sum(), frames.lost[-1], codes(frames.notes)) == (100 + 299, True, {"silence"})
    stats = describe(frames)
    assert (stats["count"], stats["lost"], stats["stalls"]["count"]) == (500, 299, 2)


@pytest.mark.parametrize("has_echoes", [True, False])
@pytest.mark.parametrize(
    "damage",
    [
        lambda ns: 0 * ns + MISSING,
        lambda ns: 0 * ns,
        lambda ns: ns - 10**9,
        lambda ns: ns + 10**9,
        lambda ns: ns[0] + 0 * ns,
    ],
    ids=["missing", "zero", "early", "late", "frozen"],
)
def test_a_frame_with_bad_timestamps_is_received_and_has_no_delay(damage, has_echoes):
    rows, requested = np.arange(1000), np.arange(0, 10**10, 47 * 10**6)
    received = rows * 10**7
    stamps = [received + 10**14 - ns for ns in (5_100_000, 10**6, 10**5)]
    for column in stamps:
        column[301:340] = damage(column[300:340])[1:]
    echoes = table(tables.ECHO_COLUMNS, requested - 10**5, requested + 10**14, requested + 10**5)
    frames = table(tables.NATNET_COLUMNS, received, rows, rows, 1, received, *stamps)
    run = derived_run(frames=frames, echoes=echoes[: len(echoes) * has_echoes])
    stats = describe(run["frames"])
    assert (stats["count"], stats["lost"], stats["stalls"]["count"]) == (1000, 0, 0)
    assert (codes(run["frames"].notes), run["frames"].info.bad_stamps) == ({"bad-stamps"}, 39)
    assert stats["max_s"] == pytest.approx(0.0051 * has_echoes, abs=1e-5)
    assert set(run["server"].delay_ns) == {5_000_000}


def test_motive_s_clock_may_begin_anew():
    rows, requested = np.arange(2000), np.arange(0, 2 * 10**10, 47 * 10**6)
    received = rows * 10**7
    server_time, echoed = (times + np.where(times < 10**10, 10**14, 0) + 10**9 for times in (received, requested))
    frames = derived_run(
        frames=table(
            tables.NATNET_COLUMNS,
            received,
            rows,
            rows,
            1,
            received,
            server_time - 5_100_000,
            server_time - 10**6,
            server_time - 10**5,
        ),
        echoes=table(tables.ECHO_COLUMNS, requested - 10**5, echoed, requested + 10**5),
    )["frames"]
    assert (np.abs(frames.delay_ns - 5_100_000).max() < 1000, frames.error_bound_s < 2e-4) == (True, True)


def test_a_real_capture_of_motive(corpus):
    streams = cli_json("stats", corpus / "mocap/natnet3/traffic.pcapng")["streams"]
    frames, server = streams["frames"], streams["server"]
    assert (frames["count"], frames["lost"], round(frames["rate_hz"])) == (518, 0, 120)
    assert [server[key] for key in ("min_s", "p50_s", "max_s")] == pytest.approx([5.086e-3, 5.4e-3, 5.894e-3], abs=1e-6)
    assert frames["p50_s"] == pytest.approx(6.24e-3, abs=1e-4)
    table = truelag.load(corpus / "mocap/natnet3/traffic.pcapng")["frames"].to_pandas()
    assert (table.high_s - table.low_s).min() / 2 == pytest.approx(0.43e-3, abs=1e-5)
    assert frames["error_bound_s"] > 1e-3  # its client stops echoing halfway
