"""Read other tools' output. The files in samples/ are those of fping 5.1, sockperf 3.7 and cyclictest 2.4."""

import json
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import cli, cli_json, codes, refusal

import truelag
from truelag.analysis.findings.analyse import analyse
from truelag.analysis.stats.summary import describe
from truelag.core.run import save_run

SAMPLES = Path(__file__).parent / "samples"
EPOCH, MS = 1_721_642_269_447_000_001, 10**6


def microseconds(stream):
    """Return a stream's delays in microseconds, with -1 for a loss."""
    return (stream.to_pandas().delay_s * 1e6).round(3).fillna(-1).tolist()


def test_fping():
    run = truelag.load(SAMPLES / "fping-c.txt")
    assert microseconds(run["127.0.0.1/rtt"]) == [96, 38, 44, 44, 39, 45]
    assert microseconds(run["127.0.0.2/rtt"]) == [104, -1, 38, 41, -1, 38]
    assert microseconds(truelag.load(SAMPLES / "fping-q.txt")["rtt"]) == [36, -1, 32, 34, -1, 34]
    stamped = truelag.load(SAMPLES / "fping-D.txt")["rtt"]
    assert microseconds(stamped) == [27, -1, 35, 87, -1, 40]
    assert describe(stamped)["period_s"] == pytest.approx(0.05, rel=0.01)


def test_fping_as_a_web_page_has_it_or_with_a_line_missing(write):
    text = (SAMPLES / "fping-D.txt").read_text()
    assert microseconds(truelag.load(write(text.replace(" ", "\xa0")))["rtt"]) == [27, -1, 35, 87, -1, 40]
    assert codes(truelag.load(write(text.partition("\n")[2]))["rtt"].notes) == {"skipped-lines"}


@pytest.mark.parametrize("ending", ["\r", "\r\n"])
@pytest.mark.parametrize("name", ["sockperf.csv", "cyclictest-H.txt", "cyclictest-v.txt", "fping-c.txt"])
def test_any_line_end_reads_the_same(write, name, ending):
    saved, plain = truelag.load(write((SAMPLES / name).read_text().replace("\n", ending))), truelag.load(SAMPLES / name)
    assert [describe(one) for one in saved.values()] == [describe(one) for one in plain.values()]


def test_fping_run_again_and_again(write):
    text = "robot : [0], 64 bytes, 2.00 ms (2.00 avg, 0% loss)\nrobot : [0], timed out (NaN avg, 100% loss)\n"
    assert microseconds(truelag.load(write(text * 2))["rtt"]) == [2000, -1, 2000, -1]


def test_sockperf_gives_twice_what_it_calls_latency(write):
    text = (SAMPLES / "sockperf.csv").read_text()
    halves = [float(line.rpartition(",")[2]) for line in text.splitlines() if line[0].isdigit()]
    stream = truelag.load(SAMPLES / "sockperf.csv")["rtt"]
    assert np.array(microseconds(stream)) / 2 == pytest.approx(halves, abs=0.002)
    assert (codes(stream.notes), describe(stream)["lost"]) == ({"whole-round-trips"}, None)
    assert "--full-log" in refusal("stats", write(text.partition("packet, ")[0]))


def test_cyclictest_s_every_cycle():
    run = truelag.load(SAMPLES / "cyclictest-v.txt")
    assert microseconds(run["thread1"]) == [67, 7749, 63, 64]
    assert [len(run[name]) for name in ("all", "thread0")] == [16, 12]


def test_cyclictest_s_summary_column_is_not_counted_twice():
    analysis = analyse(truelag.load(SAMPLES / "cyclictest-H.txt"))
    assert {name: one["count"] for name, one in analysis.streams.items()} == {
        "all": 796,
        "thread0": 400,
        "thread1": 396,
    }
    keys = ("min_s", "p50_s", "p99_s", "p999_s", "max_s", "jitter_s", "rate_hz")
    assert [analysis.streams["thread0"][key] for key in keys] == [6e-6, 10e-6, 21e-6, 73e-6, 73e-6, None, None]
    assert codes(analysis.findings) == {"no-order", "no-percentiles"}


def test_cyclictest_in_nanoseconds_must_be_named():
    assert "--unit ns" in refusal("stats", SAMPLES / "cyclictest-N.txt")
    figures = cli_json("stats", SAMPLES / "cyclictest-N.txt", "--unit", "ns")["streams"]["all"]
    assert [figures[key] for key in ("count", "min_s", "p50_s", "max_s")] == [369, 58_137e-9, None, 19_981_341e-9]


def test_options_that_a_source_cannot_take_are_named(tmp_path):
    (note,) = truelag.load(SAMPLES / "fping-c.txt", delay="2", unit="us", period=0.1).notes
    assert (note.code, note.severity) == ("unused-option", "warning")
    assert "fping-c.txt was read without --delay, --unit, which" in note.message
    assert "unused-option" not in codes(truelag.load(SAMPLES / "cyclictest-N.txt", unit="ns").notes)
    save_run(truelag.load(SAMPLES / "sockperf.csv"), tmp_path / "run", force=False)
    assert "unused-option" not in codes(truelag.load(tmp_path / "run").notes)
    assert "without --closed-loop" in cli("stats", tmp_path / "run", "--closed-loop").stdout


def test_options_that_a_table_or_a_daemon_s_log_cannot_take_are_named(write):
    times = "".join(f"{at},{at / 100}\n" for at in range(20))
    sent, received = write(f"id,sent_s\n{times}", "sent.csv"), write(f"id,received_s\n{times}", "received.csv")
    assert "without --delay, which" in truelag.load(sent, join=received, delay="2").notes[0].message
    assert "without --sheet, which" in truelag.load(write("rtt_ms\n1\n2\n"), sheet="Data").notes[0].message
    assert "Leave out --delay" in refusal("stats", sent, "--stamps", "1,2,3,4", "--delay", "2")
    assert "a folder, where a table is needed" in refusal("stats", sent.parent, "--join", received)
    log = write("".join(f"ptp4l[{at}.000]: master offset 5 s2 freq +1 path delay 900\n" for at in range(9)), "ptp.log")
    assert "without --unit" in cli("clock", log, "--unit", "ns").stdout


def test_two_runs_of_cyclictest_in_one_file_are_refused(write):
    text = (SAMPLES / "cyclictest-N.txt").read_text()
    assert "several runs" in refusal("stats", write(text + text.replace("(115", "(116")), "--unit", "ns")


def histogram(late_us, size):
    """Return what `cyclictest -h SIZE` prints for these values."""
    counts = np.bincount(np.minimum(late_us, size), minlength=size + 1)
    footer = {"Total": counts[:-1].sum(), "Min Latencies": min(late_us), "Avg Latencies": int(np.mean(late_us))}
    footer |= {"Max Latencies": max(late_us), "Histogram Overflows": counts[-1]}
    rows = "".join(f"{value:06} {count:06}\n" for value, count in enumerate(counts[:-1]))
    return f"# Histogram\n{rows}" + "".join(f"# {key}: {value:05}\n" for key, value in footer.items())


@given(st.lists(st.integers(1, 60), min_size=1, max_size=300), st.integers(1, 70))
def test_a_histogram_s_percentiles_are_right_or_unknown(write, late_us, size):
    figures, ranked = describe(truelag.load(write(histogram(late_us, size)))["all"]), sorted(late_us)
    for key, per_mille in (("p50_s", 500), ("p99_s", 990), ("p999_s", 999)):
        true_us = ranked[-(-per_mille * len(ranked) // 1000) - 1]
        assert figures[key] == true_us / 1e6 or (figures[key] is None and true_us >= size)
    assert (figures["count"], figures["max_s"]) == (len(ranked), ranked[-1] / 1e6)


def test_gates_and_profiles_claim_no_more_than_a_histogram_holds(write, tmp_path):
    path = write(histogram([10] * 9950 + [500] * 49 + [900], 100), "hist.txt")
    limits = 'p99 = "10us"\np999 = "2ms"\nmax = "1ms"\njitter = "1ms"\ndeadline = "50us"\nmisses = "0.4%"'
    budget = write(f"[streams.all]\n{limits}\nconsecutive_misses = 99\n", "budget.toml")
    results = cli_json("check", path, "--budget", budget, status=1)["results"]
    assert {one["metric"]: one["verdict"] for one in results} == {
        **dict.fromkeys(("p99", "max"), "pass"),
        **dict.fromkeys(("p999", "jitter", "consecutive_misses"), "inconclusive"),
        "misses": "fail",
    }
    made = cli_json("profile", path, "--period", "1ms", "-o", tmp_path / "profile.json")
    assert list(made["channels"]) == ["all"]
    assert "no order" in truelag.Profile.load(tmp_path / "profile.json")["all"].assumed
    assert "inconclusive" in cli("drift", tmp_path / "profile.json", path, "--period", "1ms", status=3).stdout
    cli("report", path, "-o", tmp_path / "report.html")
    assert "holds no order" in (tmp_path / "report.html").read_text()
    totals = SAMPLES / "cyclictest-N.txt", "--unit", "ns"
    assert "no percentiles" in refusal("profile", *totals, "--period", "1ms", "-o", tmp_path / "other.json")
    cli("report", *totals, "-o", tmp_path / "report.html")


def exchanges(ahead_ns, count=400):
    """Return timestamps of shape (4, count) over a path of 3 ms forward and 1 ms back, and the forward delays."""
    rng, t1 = np.random.default_rng(0), EPOCH + np.arange(count) * 10 * MS
    out, back = (floor * MS + rng.exponential(MS / 5, count).astype(np.int64) for floor in (3, 1))
    return np.array([t1, t1 + out + ahead_ns, t1 + out + ahead_ns + 50_000, t1 + out + 50_000 + back]), out


def bounds_hold(run, stamps, out):
    """Check the round trips, and return whether every true forward delay lies within its bounds."""
    forward, (t1, t2, t3, t4), received = run["forward"].to_pandas().dropna(), stamps, ~run["rtt"].lost
    np.testing.assert_array_equal(run["rtt"].delay_ns[received], (t4 - t1 - (t3 - t2))[received])
    return np.all((forward.low_s <= out[received] / 1e9) & (out[received] / 1e9 <= forward.high_s))


@pytest.mark.parametrize(
    ("header", "options"),
    [
        ("T1,T2,T3,T4\n", {}),
        ("client_send,server_recv,server_send,client_recv\n", {}),
        ("", {}),
        ("a,b,c,d\n", {"stamps": "a,b,c,d"}),
    ],
)
def test_four_stamps_go_through_the_clock_fit(write, header, options):
    stamps, out = exchanges(37 * 10**9)
    run = truelag.load(write(header + "".join(",".join(map(str, row)) + "\n" for row in stamps.T)), **options)
    assert bounds_hold(run, stamps, out)
    assert run["forward"].error_bound_s < 0.0025
    assert describe(run["forward"])["lost"] is None


def test_a_row_without_its_stamps_is_not_lost_in_silence(write):
    rows = "".join(",".join(map(str, row)) + "\n" for row in exchanges(0, 9)[0].T)
    assert "empty-cells" in codes(truelag.load(write(f"t1,t2,t3,t4\n-,-,-,-\n{rows}"))["rtt"].notes)


def test_four_stamps_in_another_order_are_refused(write):
    stamps, _ = exchanges(0)
    assert "four columns" in refusal("stats", write("1,2,3,4\n"), "--stamps", "1,2,none,4")
    assert "--stamps" in refusal("stats", write("".join(",".join(map(str, row[::-1])) + "\n" for row in stamps.T)))


def test_irtt_s_wall_clock_may_step_and_its_losses_have_a_direction(write):
    (stamps, out), outcomes = exchanges(10**9), {100: "true_up", 200: "true_down", 201: "true_down"}

    def trip(seq, *times):
        t1, t2, t3, t4 = ({"wall": int(ns) + 10**8 * (seq > 300), "monotonic": int(ns - EPOCH)} for ns in times)
        t2, t3, t4 = ({},) * 3 if seq in outcomes else (t2, t3, t4)
        hosts = {"client": {"send": t1, "receive": t4}, "server": {"receive": t2, "send": t3}}
        return {"seqno": seq, "lost": outcomes.get(seq, "false"), "timestamps": hosts}

    document = {"version": {"irtt": "0.9.0"}, "round_trips": [trip(seq, *row) for seq, row in enumerate(stamps.T)]}
    run = truelag.load(write(json.dumps(document)))
    assert bounds_hold(run, stamps, out)
    assert [describe(run["rtt"])[key] for key in ("lost", "lost_forward", "lost_back")] == [3, 1, 2]
    del document["round_trips"][7]["seqno"]
    assert "'seqno' is missing" in refusal("stats", write(json.dumps(document)))


@pytest.mark.parametrize(
    ("sample", "save"),
    [
        ("sockperf.csv", lambda text: text.replace(", ", ";")),
        ("sockperf.csv", lambda text: text.replace("txTime", "TXTIME").replace("rxTime", "RXTIME")),
        ("sockperf.csv", lambda text: "".join('"' + line.replace(", ", '","') + '"\n' for line in text.splitlines())),
        ("cyclictest-H.txt", lambda text: text.replace("\t", ",")),
        ("cyclictest-v.txt", str.rstrip),
    ],
    ids=["semicolons", "capitals", "quotes", "commas", "no last line end"],
)
def test_a_log_that_an_editor_or_a_spreadsheet_saved(write, sample, save):
    plain, saved = truelag.load(SAMPLES / sample), truelag.load(write(save((SAMPLES / sample).read_text())))
    assert [describe(one) for one in saved.values()] == [describe(one) for one in plain.values()]
    assert saved.notes == plain.notes


def test_cyclictests_json_says_that_it_ignores_a_unit(write):
    thread = {"histogram": {"5": 2}, "cycles": 2, "min": 5, "max": 5, "avg": 5}
    run = truelag.load(write(json.dumps({"resolution_in_ns": 0, "thread": {"0": thread}})), unit="ns")
    assert ("unit-ignored" in codes(run.notes), microseconds(run["all"])) == (True, [5, 5])
